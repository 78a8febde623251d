import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import unflow
from tests.tools.test_quantize import save
from unflow.cli import cli
from unflow.formats import schema, tensors

X = tf.TensorSpec([None, 4], tf.float32)
WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")


def network(slope=0.2):
    def function(x):
        hidden = tf.nn.leaky_relu(tf.matmul(x, WEIGHTS, name="first"), slope, name="activation")
        return tf.matmul(hidden, WEIGHTS, name="second")

    return function


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"), network(), x=X)


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    return save(tmp_path_factory.mktemp("changed"), network(0.25), x=X)


def run(*words):
    return CliRunner().invoke(cli, ["verify", *map(str, words), "--backend", "numpy"])


def test_a_difference_names_the_node_where_it_starts(model, changed):
    result = run(model, changed)
    assert result.exit_code == 1
    assert "output 'y'" in result.output and "/activation' (LeakyRelu)" in result.output
    assert run(model, changed, "--tolerance", "0.5").exit_code == 0


def test_data_decides(model, changed, tmp_path):
    np.save(tmp_path / "zeros.npy", np.zeros((5, 4), "float32"))
    result = run(model, changed, tmp_path / "zeros.npy", "--batch-size", "2")
    assert result.exit_code == 0 and "3 calls" in result.output
    verdict = unflow.verify(model, changed, [{"x": [[0, 0, 0, 0]]}, {"x": [[1, -2, 3, 4]]}], backend="numpy")
    assert (verdict.ok, verdict.calls, verdict.feeds["x"].tolist()) == (False, 2, [[1, -2, 3, 4]])
    with pytest.raises(unflow.InvalidArgumentError, match="no rows"):
        unflow.verify(model, changed, [], backend="numpy")


def test_warm_up_requests_come_before_generated_inputs(model, tmp_path):
    other = save(tmp_path, network(0.25), x=X)
    log = schema.message("tensorflow.serving.PredictionLog")()
    log.predict_log.request.inputs["x"].CopyFrom(tensors.from_array(np.zeros((1, 4), "float32")))
    (other / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(other / "assets.extra/tf_serving_warmup_requests")) as writer:
        writer.write(log.SerializeToString())
    verdict = unflow.verify(other, model, backend="numpy")
    assert (verdict.ok, verdict.calls, verdict.inputs) == (True, 1, "the warm-up requests")


@pytest.mark.parametrize(("to", "name"), [("onnx", "m.onnx"), ("stablehlo", "m.mlir"), ("frozen", "m.pb")])
def test_any_written_format_can_be_compared(model, changed, tmp_path, to, name):
    unflow.convert(model, tmp_path / name, to)
    assert unflow.verify(model, tmp_path / name, backend="numpy").ok
    assert unflow.verify(tmp_path / name, tmp_path / name, backend="numpy").ok
    assert not unflow.verify(changed, tmp_path / name, backend="numpy").ok
    assert not unflow.verify(tmp_path / name, changed, backend="numpy").ok


def test_engines_are_compared_with_state_strings_and_all(classifier):
    assert unflow.verify(classifier, "numpy", signature="count").calls == 3
    verdict = unflow.verify(classifier, "tensorflow", backend="numpy")
    assert verdict.ok and verdict.calls == 3


def test_models_with_other_inputs_are_refused(model, tmp_path):
    other = save(tmp_path, lambda a, b: a + b, a=X, b=X)
    with pytest.raises(unflow.InvalidArgumentError, match="one model takes a, b, and the other x"):
        unflow.verify(model, other, backend="numpy")


def test_random_outputs_are_compared_by_type_only(tmp_path):
    noisy = save(tmp_path, lambda x: x + tf.random.normal(tf.shape(x)), x=X)
    verdict = unflow.verify(noisy, "numpy", backend="numpy")
    assert verdict.ok and verdict.random == {"y"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: (x + 1e4) - 1e4 - x, lambda x: (x + 2e4) - 2e4 - x),
        (lambda x: tf.argmax([x * 0.1 * 3.0, x * 0.3]), lambda x: tf.argmax([x * 3.0 * 0.1, x * 0.3])),
    ],
)
def test_what_only_rounding_decides_is_no_difference(tmp_path, one, other):
    for name in "ab":
        (tmp_path / name).mkdir()
    first, second = save(tmp_path / "a", one, x=X), save(tmp_path / "b", other, x=X)
    data = {"x": np.random.default_rng(0).normal(size=(50, 4))}
    verdict = unflow.verify(first, second, data, backend="numpy")
    assert verdict.ok and verdict.unstable == {"y"}


def test_a_wrong_choice_is_not_taken_for_a_tie(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    first = save(tmp_path / "a", lambda x: tf.argmax(x @ WEIGHTS, 1), x=X)
    second = save(tmp_path / "b", lambda x: tf.argmax(x @ WEIGHTS + [0.1, 0, 0, 0], 1), x=X)
    assert not unflow.verify(first, second, backend="numpy", batch_size=200).ok
