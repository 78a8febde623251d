import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import unflow
from tests.oracle import assert_same, floats
from unflow.backends.stablehlo.files import ModuleFile, is_stablehlo
from unflow.cli import cli
from unflow.compiler.frontend import Frontend
from unflow.graph.source import open_model
from unflow.tools import to_stablehlo

FILTER, TABLE, CELL = floats(3, 3, 2, 4), floats(100, 4), floats(4, 4)


class Models(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 2], name="image")])
    def vision(self, image):
        x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(image, FILTER, 2, "SAME")), 2, 2, "VALID")
        return {"y": tf.nn.softmax(tf.reduce_mean(x, [1, 2]))}

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64, "ids"), tf.TensorSpec([None, 4], name="h")])
    def text(self, ids, h):
        rows = tf.transpose(tf.gather(TABLE, ids, name="embed"), [1, 0, 2])
        return {"y": tf.scan(lambda h, row: tf.tanh(h @ CELL + row), rows, h)}

    @tf.function(input_signature=[tf.TensorSpec([2], tf.int64, "a"), tf.TensorSpec([2], tf.int64, "b")])
    def divide(self, a, b):
        return {"y": a // b}

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 4], name="x")])
    def pyramid(self, x):
        weights, skips = floats(3, 3, 4, 4) / 6, []
        for _ in range(4):
            skips.append(x)
            x = tf.nn.conv2d(x, weights, 2, "SAME") + tf.nn.max_pool2d(x, 3, 2, "SAME")
        for skip in reversed(skips):
            x = tf.image.resize(x, tf.shape(x)[1:3] * 2) + skip
        return {"y": x}

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def positions(self, x):
        count = tf.shape(x)[0]
        return {"y": x + tf.gather(tf.cumsum(x), tf.range(count)[::-1])}

    @tf.function(input_signature=[tf.TensorSpec([None, 3, 4], name="q"), tf.TensorSpec([None, 5, 4], name="k")])
    def crossed(self, q, k):
        return {"y": tf.matmul(q, tf.reshape(k, [tf.shape(q)[0], -1, 4]), transpose_b=True)}

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def ramp(self, x):
        return {"y": tf.range(tf.size(x), dtype=tf.float32)}

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def accumulate(self, x):
        return {"y": self.total.assign_add(x) * 2}

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def blocked(self, x):
        return {"where": tf.where(x > 0, name="positives"), "text": tf.strings.as_string(x, name="spell")}

    @tf.function(input_signature=[tf.TensorSpec(None, tf.float64, "x")])
    def unranked(self, x):
        return {"y": tf.reduce_sum(x * x) + 1e-12}


@pytest.fixture(scope="module")
def models():
    return Models()


@pytest.fixture(scope="module")
def path(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    names = ("vision", "pyramid", "text", "divide", "accumulate", "blocked", "unranked", "positions", "crossed", "ramp")
    tf.saved_model.save(models, str(folder), {name: getattr(models, name) for name in names})
    return folder


def command(*words):
    return CliRunner().invoke(cli, [str(word) for word in words])


def converted(path, out, signature, *options):
    result = command("convert", path, out, "--to", "stablehlo", "--signature", signature, *options)
    assert result.exit_code == 0, result.output
    assert is_stablehlo(out)
    return ModuleFile(out)


@pytest.mark.parametrize("name", ["model.mlir", "model.vhlo"])
def test_a_dynamic_file_takes_any_size(models, path, tmp_path, name):
    module = converted(path, tmp_path / name, "vision")
    assert module.inputs["image"].shape == (None, None, None, 2)
    for image in (floats(1, 7, 10, 2), floats(3, 12, 5, 2)):
        assert_same(module({"image": image})["y"], models.vision(image)["y"].numpy())
    with pytest.raises(unflow.InvalidArgumentError, match="does not take these shapes"):
        module({"image": floats(1, 1, 1, 2)})
    assert b"unflow/runtime" not in (tmp_path / name).read_bytes()


def test_sizes_that_only_a_run_can_match_convert(models, path, tmp_path):
    to_stablehlo.convert(Frontend(open_model(path)), "pyramid", tmp_path / "model.mlir")
    module, x = ModuleFile(tmp_path / "model.mlir"), floats(1, 16, 32, 4)
    assert_same(module({"x": x})["y"], models.pyramid(x)["y"].numpy())
    assert np.isnan(module({"x": floats(1, 16, 19, 4)})["y"]).all()


def test_an_axis_that_may_be_empty_stays_free(models, path, tmp_path):
    module, x = converted(path, tmp_path / "model.mlir", "positions"), floats(5, 4)
    assert_same(module({"x": x})["y"], models.positions(x)["y"].numpy())


def test_a_batch_that_is_reshaped_by_anothers_size_is_taken_to_equal_it(models, path, tmp_path):
    module, feeds = converted(path, tmp_path / "model.mlir", "crossed"), {"q": floats(2, 3, 4), "k": floats(2, 5, 4)}
    assert_same(module(feeds)["y"], models.crossed(**feeds)["y"].numpy())
    with pytest.raises(unflow.InvalidArgumentError, match="does not take these shapes"):
        module(feeds | {"k": floats(4, 5, 4)})


def test_a_refusal_says_when_shapes_may_help(path, tmp_path):
    assert "--shape" in command("convert", path, tmp_path / "m.mlir", "--to", "stablehlo", "--signature", "ramp").output
    module = converted(path, tmp_path / "m.mlir", "ramp", "--shape", "x=3")
    assert module({"x": floats(3)})["y"].tolist() == [0, 1, 2]


def test_given_shapes_make_plain_stablehlo_in_full_precision(path, tmp_path):
    converted(path, tmp_path / "model.mlir", "vision", "--shape", "image=1,8,8,2")
    text = (tmp_path / "model.mlir").read_text()
    assert "custom_call" not in text and "?" not in text and "HIGHEST" in text


def test_a_bad_index_gives_nan(models, path, tmp_path):
    module, feeds = converted(path, tmp_path / "model.mlir", "text"), {"h": floats(2, 4)}
    ids = np.array([[1, 2, 99], [0, 5, 7]])
    assert_same(module(feeds | {"ids": ids})["y"], models.text(ids, **feeds)["y"].numpy())
    assert np.isnan(module(feeds | {"ids": ids + 1})["y"]).all()


def test_a_fault_has_a_result_of_its_own_where_there_can_be_no_nan(path, tmp_path):
    module = converted(path, tmp_path / "model.mlir", "divide")
    assert module({"a": [2**62 + 1, -7], "b": [1, 2]})["y"].tolist() == [2**62 + 1, -4]
    with pytest.raises(unflow.InvalidArgumentError, match="rejects"):
        module({"a": [1, 1], "b": [1, 0]})


@pytest.mark.parametrize("name", ["model.mlir", "model.vhlo"])
def test_state_goes_in_and_out(path, tmp_path, name):
    module = converted(path, tmp_path / name, "accumulate")
    state = module.initial_state()
    for expected in ([4, 6], [6, 8]):
        state = module.step(state | {"x": [1, 1]})
        assert state["y"].tolist() == expected


def test_integer_tables_and_searches_convert(tmp_path):
    module = tf.Module()
    keys, values = tf.constant([7, -2, 2**40, 3], tf.int64), tf.constant([1.0, 2.0, 3.0, 4.0])
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1.0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "ids"), tf.TensorSpec([8], name="x")])
    def call(ids, x):
        return {
            "found": module.table.lookup(ids),
            "bits": tf.raw_ops.PopulationCount(x=ids),
            "left": tf.searchsorted([-1.0, 0.0, 0.0, 0.5, 2.0], x),
            "right": tf.searchsorted([-1.0, 0.0, 0.0, 0.5, 2.0], x, "right"),
            "running": tf.math.cumulative_logsumexp(x[:7]),
            **{f.__name__: f(x) for f in (tf.math.lgamma, tf.math.erfinv, tf.math.ndtri)},
        }

    tf.saved_model.save(module, str(tmp_path / "model"), call)
    feeds = {"ids": np.array([3, -5, 2**40, 7, 0, 2**41]), "x": np.float32([0, 0.5, -1, 1, 0.01, -2.5, 3, np.nan])}
    results = converted(tmp_path / "model", tmp_path / "model.mlir", "serving_default")(feeds)
    for name, expected in call(**feeds).items():
        assert_same(results[name], expected.numpy(), where=name)


def test_an_input_with_a_default_is_an_argument(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder_with_default(1.0, [], "scale"), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    module = converted(tmp_path / "graph.pb", tmp_path / "model.mlir", "serving_default", "--outputs", "y:0")
    assert module({"scale:0": 2.0})["y:0"] == -2


def test_every_obstacle_is_named_and_nothing_is_written(path, tmp_path):
    out = tmp_path / "model.mlir"
    refusal = command("convert", path, out, "--to", "stablehlo", "--signature", "blocked")
    report = command("check", path, "--target", "stablehlo", "--signature", "blocked")
    for result in (refusal, report):
        assert result.exit_code == 1 and "'positives'" in result.output and "'spell'" in result.output
    assert not out.exists()
    assert "--shape" in command("check", path, "--target", "stablehlo", "--signature", "unranked").output
    assert command("check", path, "--target", "stablehlo", "--signature", "divide").exit_code == 0


@pytest.mark.parametrize("content", [b"", b"module {}", b"\xff\xfe", b"ML\xefR\x00\x01"])
def test_another_file_is_refused(tmp_path, content):
    (tmp_path / "model.mlir").write_bytes(content)
    with pytest.raises(unflow.InvalidModelError):
        ModuleFile(tmp_path / "model.mlir")


def gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        loss = tf.reduce_sum(function(x)["y"] ** 2)
    return tape.gradient(loss, x).numpy()


def test_jax_jits_maps_and_differentiates(models, path):
    function, images = unflow.to_jax(path, signature="vision"), floats(2, 1, 7, 6, 2)
    expected = np.stack([models.vision(image)["y"] for image in images])
    assert_same(np.asarray(function(images[0])["y"]), expected[0])
    assert_same(np.asarray(jax.jit(jax.vmap(function))(images)["y"]), expected)
    slope = jax.jit(jax.grad(lambda x: (function(image=x)["y"] ** 2).sum()))(images[0])
    assert_same(np.asarray(slope), gradient(models.vision, images[0]))
    assert not jax.config.jax_enable_x64


def test_jax_differentiates_a_loop_and_raises_at_a_bad_index(models, path):
    function, ids, h = unflow.to_jax(path, signature="text"), np.array([[1, 2, 99], [0, 5, 7]]), floats(2, 4)
    slope = jax.jit(jax.grad(lambda h, ids: (function(ids=ids, h=h)["y"] ** 2).sum()))(h, ids)
    assert_same(np.asarray(slope), gradient(lambda h: models.text(ids, h), h))
    assert jax.vmap(lambda ids: function(ids=ids, h=h))(jnp.stack([ids, ids]))["y"].shape == (2, 3, 2, 4)
    with pytest.raises(unflow.InvalidArgumentError, match="embed"):
        function(ids=ids + 1, h=h)
    with pytest.raises(Exception, match="embed"):
        jax.block_until_ready(jax.jit(function)({"ids": ids + 1, "h": h}))


def test_jax_gets_64_bits_or_an_error(path):
    function = unflow.to_jax(path, signature="unranked")
    assert function(np.array([1.0, 2.0]))["y"].item() == 5 + 1e-12
    with pytest.raises(unflow.InvalidArgumentError, match="jax_enable_x64"):
        jax.jit(function)(np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("signature", "feeds", "reason"),
    [
        ("accumulate", {"x": floats(2)}, "pure"),
        ("blocked", {"x": floats(2)}, "positives"),
        ("divide", {"a": [1, 2]}, "the inputs are"),
        ("divide", {"a": [1, 2], "b": [1, 2, 3]}, "shape"),
    ],
)
def test_jax_refuses_with_the_reason(path, signature, feeds, reason):
    with pytest.raises(unflow.UnflowError, match=reason):
        unflow.to_jax(path, signature=signature)(feeds)
