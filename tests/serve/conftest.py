import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.serve.harness import Server, config_text
from tests.serve.models import save, spec

ECHOED = (tf.float32, tf.float64, tf.float16, tf.int64, tf.uint8, tf.bool, tf.string, tf.complex64)


def parsed(serialized):
    features = {
        "x": tf.io.FixedLenFeature([], tf.float32),
        "n": tf.io.FixedLenFeature([], tf.int64, 0),
        "s": tf.io.FixedLenFeature([], tf.string, "low"),
    }
    example = tf.io.parse_example(serialized, features)
    return example["x"] + tf.cast(example["n"], tf.float32), example["s"]


def times(weight):
    return lambda x: {"y": x * weight}


def classify(inputs):
    x, s = parsed(inputs)
    return {"scores": tf.stack([x, 1 - x], 1), "classes": tf.stack([s, tf.fill(tf.shape(s), "high")], 1)}


def spin(n):
    return {"y": tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.cos(y)), (np.int64(0), 0.5))[1]}


def with_default(x, step=tf.constant(10.0)):  # noqa: B008
    return {"y": x + step}


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """SavedModels by name: `times2` and `times3` multiply, `counter` has state, `many` has many signatures."""
    root = tmp_path_factory.mktemp("saved")
    for factor in (2, 3):
        weight = tf.Variable(float(factor))
        save(root / f"times{factor}", [weight], serving_default=(times(weight), spec("x")))
    count = tf.Variable(0.0)
    save(root / "counter", [count], serving_default=(lambda x: {"y": x * 0 + count.assign_add(1.0)}, spec("x")))
    pair = (spec("a"), spec("s", tf.string))
    save(
        root / "many",
        serving_default=(lambda x: {"y": x * 2}, spec("x", shape=(None, None))),
        pair=(lambda a, s: {"twice": a * 2, "text": s, "raw_bytes": s}, *pair),
        binary=(lambda s: {"image_bytes": s}, spec("s", tf.string)),
        total=(lambda x: {"y": tf.reduce_sum(x)}, spec("x")),
        centred=(lambda x: {"y": x - tf.reduce_mean(x)}, spec("x")),
        lookup=(lambda i: {"y": tf.gather(tf.range(10.0) * 10, i)}, spec("i", tf.int32)),
        eight=(lambda x: {"y": x + 1}, spec("x", shape=(8,))),
        ragged=(lambda n: {"y": tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(n)), n)}, spec("n", tf.int64)),
        imaginary=(lambda x: {"y": tf.complex(x, x)}, spec("x")),
        defaulted=(with_default, spec("x"), spec("step", shape=())),
        spin=(spin, spec("n", tf.int64, ())),
        classify=(classify, spec("inputs", tf.string)),
        regress=(lambda inputs: {"outputs": parsed(inputs)[0]}, spec("inputs", tf.string)),
        **{dtype.name: (lambda x: {"y": tf.identity(x)}, spec("x", dtype, None)) for dtype in ECHOED},
    )
    return root


@pytest.fixture(scope="session")
def publish(saved):
    def publish(name, folder):
        shutil.copytree(saved / name, folder)
        return folder.parent

    return publish


@pytest.fixture(scope="session")
def server(publish, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    publish("times2", root / "times/00000001")
    publish("times3", root / "times/2")
    (root / "times/notes").mkdir()
    policy = 'model_version_policy { all {} } version_labels { key: "old one" value: 1 }'
    models = {"times": (root / "times", policy), "many": publish("many", root / "many/7"), "absent": root / "absent"}
    (root / "config").write_text(config_text(**models, **{"a b": publish("counter", root / "counter/1")}))
    limits = ["--max_request_size=1Mi", "--max_tensor_size=64Mi", "--rest_api_enable_cors_support"]
    with Server(f"--model_config_file={root / 'config'}", *limits) as running:
        yield running
