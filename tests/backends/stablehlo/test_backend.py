import jax
import numpy as np
import pytest
import tensorflow as tf

import unflow
from tests import oracle
from tests.oracle import case, floats, ints, raw
from tests.random_graphs.steps import draw
from unflow.ir import primitives as p

ODD = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 2.5, -np.nan, -1.5], np.float32)
TAKEN = {
    "a quotient that is whole": case(lambda x: tf.floor(x / 49.0), np.arange(9, dtype=np.float32) * 49),
    "a product and a sum before a comparison": case(
        lambda x, y, z: tf.equal(x * y + z, 0), floats(99), floats(99, seed=1), -floats(99) * floats(99, seed=1)
    ),
    "two constants before rounding": case(lambda x: tf.floor(x + 2.0**23 - 2.0**23), floats(99, low=0)),
    "a power beyond 63": case(tf.pow, np.array([1, -1, 3], np.int64), np.array([64, 65, 39], np.int64)),
    "a sum past 2**53": case(tf.reduce_sum, np.array([2**53, 1, 2**53], np.int64)),
    "rounding to bfloat16": case(lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32), floats(5)),
    "a maximum with NaN": case(tf.maximum, ODD, ODD[::-1].copy()),
    "repeated writes": case(tf.tensor_scatter_nd_update, floats(3), ints(20, 1, high=3), floats(20)),
    "a backward slice": case(lambda x: -x[::-2, 1:], floats(5, 3)),
    "ties in top k": case(lambda x: tuple(tf.math.top_k(x, 4)), ints(2, 9, high=3)),
    "a float64 convolution": case(
        lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), floats(1, 5, 6, 2, dtype=float), floats(3, 3, 2, 2, dtype=float)
    ),
    "a transposed convolution": case(
        lambda x, w: tf.nn.conv2d_transpose(x, w, (1, 6, 5, 3), 2), floats(1, 3, 3, 2), floats(3, 2, 3, 2)
    ),
    "a padded average": case(lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"), floats(1, 5, 4, 2)),
    "an empty product": case(tf.matmul, floats(2, 0), floats(0, 3)),
    "a slice at a computed place": case(lambda x, i: x[i], floats(4, 3), np.int32(-2)),
    "a loop that indexes": case(
        lambda x: tf.while_loop(lambda i, s: s < 3, lambda i, s: (i + 1, s + x[i]), (0, 0.0)), np.ones(5, np.float32)
    ),
    "a bad branch that is not taken": case(
        lambda c, x, y: tf.cond(c, lambda: tf.reduce_sum(x @ y), lambda: 1.0), np.False_, floats(2, 3), floats(3, 2)
    ),
}
REJECTED = {
    "a negative index": case(tf.gather, floats(4), np.array([0, -1])),
    "a division by zero": case(raw.FloorDiv, x=ints(2), y=np.array([1, 0], np.int32)),
    "a negative power": case(tf.pow, ints(2), np.array([1, -1], np.int32)),
    "a slice past the end": case(lambda x, i: x[i], floats(4, 3), np.int32(4)),
    "a loop that runs off its data": case(
        lambda x: tf.while_loop(lambda i, s: s < 9, lambda i, s: (i + 1, s + x[i]), (0, 0.0)), np.ones(5, np.float32)
    ),
}


@pytest.fixture
def on_xla(monkeypatch):
    monkeypatch.setattr(oracle, "BACKENDS", ("xla",))
    monkeypatch.setattr(oracle, "MODES", {"dynamic": oracle.MODES["dynamic"]})


def save(path, function, *specs):
    module = tf.Module()
    module.call = tf.function(function, input_signature=specs)
    tf.saved_model.save(module, str(path), module.call)
    return path


@pytest.mark.parametrize("name", TAKEN)
def test_xla_computes_it_all_as_tensorflow_does(on_xla, name):
    oracle.check(TAKEN[name].deferring())
    traced = oracle.Traced(TAKEN[name])
    function, _ = oracle.lower(traced.frontend(), traced.feeds, [x.shape for x in traced.feeds.values()])
    assert [type(node.primitive) for node in oracle.compiled(function, "xla").nodes] in ([p.Compiled], [])


@pytest.mark.parametrize("name", REJECTED)
def test_what_tensorflow_rejects_raises(on_xla, name):
    oracle.check(REJECTED[name].failing())


def test_the_host_takes_strings_and_shapes_from_data(on_xla):
    oracle.check(case(lambda x: tf.strings.as_string(tf.where(x * 2 > 1) + 1), floats(6)))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_agrees_with_tensorflow(seed):
    graph, evaluation = draw(seed)
    graph.check(["xla"], evaluation)


def test_a_cached_model_keeps_64_bits_names_its_faults_and_leaves_jax_alone(tmp_path):
    table = np.arange(300, dtype=np.int64) + 2**60
    save(tmp_path, lambda i: {"y": tf.gather(table, i, name="pick") + 1}, tf.TensorSpec([None], tf.int64, "i"))
    for _ in range(2):
        model = unflow.load(tmp_path, backend="xla")
        result = model(i=[1, 299])["y"]
        assert result.tolist() == [2**60 + 2, 2**60 + 300] and result.flags.writeable
    with pytest.raises(unflow.InvalidArgumentError, match=r"(?s)300 is not in \[0, 300\).*pick"):
        model(i=[300])
    assert not jax.config.jax_enable_x64


def test_an_endless_loop_meets_its_deadline(tmp_path):
    save(tmp_path, lambda x: tf.while_loop(lambda x: x > 0, lambda x: [x + 1], [x]), tf.TensorSpec([], name="x"))
    signature = unflow.load(tmp_path, backend="xla").default
    with pytest.raises(unflow.DeadlineError):
        signature.run({"x": 1.0}, timeout=0.05)


@pytest.mark.parametrize("device", ["abacus", "cpu:99", "cpu:x"])
def test_a_device_that_is_absent_is_named(tmp_path, device):
    save(tmp_path, lambda x: x + 1, tf.TensorSpec([], name="x"))
    with pytest.raises(unflow.UnflowError, match=device):
        unflow.load(tmp_path, backend="xla", device=device)(x=1.0)
