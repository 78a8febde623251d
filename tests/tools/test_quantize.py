import json

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import unflow
from tests.oracle import floats
from unflow.cli import cli
from unflow.compiler.frontend import Frontend
from unflow.graph.source import open_model
from unflow.passes.portable import PORTABLE
from unflow.tools.calibration import deviations, find_ranges, hold_out

FEEDS = {"image": floats(24, 6, 6, 8), "ids": np.arange(72, dtype=np.int32).reshape(24, 3) % 40}


def save(path, function, **specs):
    module = tf.Module()
    module.serve = tf.function(lambda **inputs: {"y": function(**inputs)}).get_concrete_function(**specs)
    tf.saved_model.save(module, str(path), module.serve)
    return path


def weights(*shape):
    return floats(*shape) / np.float32(np.prod(shape[:-1])) ** 0.5


def every_kind(image, ids):
    x = tf.nn.relu(tf.nn.conv2d(image, weights(3, 3, 8, 64), 1, "SAME", name="stem"))
    state = tf.reduce_mean(tf.nn.depthwise_conv2d(x, floats(3, 3, 64, 1) / 3, [1] * 4, "VALID"), [1, 2])
    cell, rows = tf.constant(weights(64, 64)), tf.gather(floats(40, 64), ids)

    def step(at, state):
        return at + 1, tf.tanh(state @ cell + rows[:, at])

    _, state = tf.while_loop(lambda at, _: at < tf.shape(ids)[1], step, (0, state))
    return tf.matmul(state, weights(64, 500), name="head")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    specs = {"image": tf.TensorSpec((None, 6, 6, 8)), "ids": tf.TensorSpec((None, None), tf.int32)}
    return save(tmp_path_factory.mktemp("float") / "model", every_kind, **specs)


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """Its first layer has one input that dwarfs the others, and that it ignores."""
    first = weights(16, 32)
    first[0] = 0

    def function(x):
        hidden = tf.matmul(tf.concat([x[:, :1] + 5000, x[:, 1:]], 1), first, name="first")
        return tf.matmul(tf.tanh(hidden), weights(32, 32), name="second")

    return save(tmp_path_factory.mktemp("fragile") / "model", function, x=tf.TensorSpec((None, 16)))


def in_tensorflow(path):
    loaded = tf.saved_model.load(str(path))
    return loaded.signatures["serving_default"](**{key: tf.constant(value) for key, value in FEEDS.items()})[
        "y"
    ].numpy()


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def primitives(path):
    frontend = Frontend(open_model(path))
    function = frontend.lower(frontend.request("serving_default")).function
    for _, run in PORTABLE:
        function = run(function)
    return {type(node.primitive).__name__ for node in function.walk()}


@pytest.mark.parametrize(
    ("mode", "smaller", "bound"),
    [("weights", 3, 0.02), ("dynamic", 3, 0.03), ("static", 3, 0.03), ("float16", 1.8, 1e-3)],
)
def test_each_mode(model, tmp_path, mode, smaller, bound):
    report = unflow.quantize(model, tmp_path / "out", mode=mode, calibration=FEEDS)
    assert report.layers == dict.fromkeys(["dense", "convolution", "depthwise", "embedding", "recurrent"], (1, 1))
    assert report.bytes[0] > smaller * report.bytes[1]
    assert (report.samples, report.made_up) == (6, False)
    want, got = in_tensorflow(model), in_tensorflow(tmp_path / "out")
    assert 0 < distance(got, want) < bound
    assert report.error == pytest.approx(distance(got[1::4], want[1::4]), rel=0.05)
    assert distance(unflow.load(tmp_path / "out")(FEEDS)["y"], got) < bound / 20
    assert ({"QuantizedMatMul", "QuantizedConv"} <= primitives(tmp_path / "out")) == (mode in ("dynamic", "static"))


def test_exclusion_by_kind_op_and_name(model, tmp_path):
    report = unflow.quantize(model, tmp_path / "out", exclude=["recurrent", "Conv2D", "head"], backend="numpy")
    assert {kind for kind, (done, _) in report.layers.items() if done} == {"depthwise", "embedding"}
    assert report.made_up


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"exclude": "nothing"}, "matches no layer"),
        ({"mode": "static"}, "needs calibration"),
        ({"mode": "int4"}, "no mode"),
        ({"percentile": 99}, "only to static"),
        ({"max_error": 0}, "positive"),
        ({"calibration": []}, "no rows"),
        ({"calibration": FEEDS, "samples": 1}, "two samples"),
        ({"calibration": {"image": FEEDS["image"]}}, "'ids' is missing"),
    ],
)
def test_bad_arguments(model, tmp_path, options, complaint):
    with pytest.raises(unflow.InvalidArgumentError, match=complaint):
        unflow.quantize(model, tmp_path / "out", backend="numpy", **options)
    assert not list(tmp_path.iterdir())


def test_a_ruined_model_is_not_written(fragile, tmp_path):
    arguments = ["quantize", str(fragile), str(tmp_path / "out"), "--backend", "numpy"]
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == 1 and "ruins this model" in result.output
    assert not list(tmp_path.iterdir())
    assert json.loads(CliRunner().invoke(cli, [*arguments, "--force", "--json"]).output)["outputs"]["y"]["error"] > 0.25


def test_sensitive_layers_stay_in_float(fragile, tmp_path):
    np.save(tmp_path / "rows.npy", floats(20, 16))
    arguments = [
        str(fragile),
        str(tmp_path / "out"),
        "--calibration",
        str(tmp_path / "rows.npy"),
        "--max-error",
        "0.02",
    ]
    lines = CliRunner().invoke(cli, ["quantize", *arguments, "--backend", "numpy"]).output.splitlines()
    assert lines[1].split() == ["dense", "1", "of", "2", "quantized"]
    assert lines[2].startswith("kept in float") and lines[2].endswith("first")
    x = floats(50, 16, seed=1)
    assert distance(*(unflow.load(path, backend="numpy")(x)["y"] for path in (tmp_path / "out", fragile))) < 0.02


def test_a_quantization_aware_model_has_integer_products(tmp_path):
    def function(x):
        kernel = tf.quantization.fake_quant_with_min_max_vars(weights(16, 8), -0.7, 0.7, narrow_range=True)
        return tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 3.0) @ kernel

    path = save(tmp_path / "model", function, x=tf.TensorSpec((None, 16)))
    assert primitives(path) == {"QuantizedMatMul"}
    np.testing.assert_allclose(unflow.load(path)(floats(5, 16))["y"], function(floats(5, 16)), atol=1e-5)


def test_a_percentile_leaves_outliers_out():
    samples = [{"x": np.linspace(-1, 2, 1000)}, {"x": np.array([20, np.nan, np.inf])}]
    assert find_ranges(dict, samples, None)["x"] == (-1, 20)
    assert find_ranges(dict, samples, 99.8)["x"] == pytest.approx((-1, 2), abs=0.02)


def test_no_sample_is_both_tuned_and_judged_on():
    assert hold_out(range(7)) == ([0, 2, 3, 4, 6], [1, 5])


@pytest.mark.parametrize(
    ("want", "got", "error"),
    [
        ([3.0, 4.0], [3.0, 4.5], 0.1),
        ([1.0], [np.nan], np.inf),
        ([np.nan, 1], [np.nan, 1], 0),
        ([1, 2], [1, 3], 0.5),
        ([1.0], [], 1),
    ],
)
def test_errors(want, got, error):
    assert deviations([{"y": np.array(want)}], [{"y": np.array(got)}])["y"].error == pytest.approx(error)
