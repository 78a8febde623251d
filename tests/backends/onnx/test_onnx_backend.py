"""The `onnxruntime` backend. UNFLOW_TEST_BACKENDS=onnxruntime runs all the op tables on it."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import unflow
from tests.oracle import floats
from tests.random_graphs.steps import draw
from unflow.core.errors import DeadlineError, InvalidArgumentError, UnsupportedError


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "words"), tf.TensorSpec([], tf.int32, "shift")])
    def embed(words, shift):
        ids = tf.cast(tf.strings.to_hash_bucket_fast(words, 60), tf.int32) + shift
        return {"y": tf.tanh(tf.gather(floats(64, 32), ids, name="lookup") @ floats(32, 40))}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32, "x")])
    def forever(x):
        return {"y": tf.while_loop(lambda y: y < 2, lambda y: [tf.sin(y)], [x])[0]}

    path = tmp_path_factory.mktemp("onnx") / "model"
    tf.saved_model.save(tf.Module(), str(path), signatures={"serving_default": embed, "forever": forever})
    return path, embed


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    graph, expected = draw(seed)
    graph.check(["onnxruntime"], expected)


@pytest.mark.parametrize("start", ["cold", "cached"])
def test_host_ops_stay_outside_the_cluster(model, start):
    path, embed = model
    if start == "cached":
        unflow.load(path, backend="onnxruntime").default.compile()
    signature = unflow.load(path, backend="onnxruntime").default
    feeds = {"words": ["a", "b"], "shift": 1}
    np.testing.assert_allclose(signature(feeds)["y"], embed(**feeds)["y"], atol=1e-5)
    (cluster,) = signature.program_for(feeds)[0].run.clusters.values()
    assert cluster.session is not None and not cluster.repeated
    assert signature(words=np.array([], object), shift=0)["y"].shape == (0, 40)


def test_errors_name_the_models_node(model):
    with pytest.raises(InvalidArgumentError, match=r"(?s)is not in \[0, 64\).*lookup"):
        unflow.load(model[0], backend="onnxruntime")(words=["a"], shift=-60)


def test_a_deadline_ends_a_loop(model):
    with pytest.raises(DeadlineError):
        unflow.load(model[0], backend="onnxruntime").signatures["forever"].run({"x": 1.0}, timeout=0.05)


def test_an_unknown_device_is_refused(model):
    with pytest.raises(InvalidArgumentError, match="no device 'tpu'"):
        unflow.load(model[0], backend="onnxruntime", device="tpu").default.compile()


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is there")
def test_an_absent_device_is_no_reason_to_use_the_cpu(model):
    with pytest.raises(UnsupportedError, match="onnxruntime-gpu"):
        unflow.load(model[0], backend="onnxruntime", device="cuda").default.compile()
