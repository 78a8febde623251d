import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

from tests.ops.test_lists import nested_gradient, version_1
from tests.oracle import Traced, assert_same, case, check, execute, floats, ints, lower
from unflow.core.errors import InvalidArgumentError
from unflow.ir import primitives as p
from unflow.ir.containers import ListType
from unflow.ir.verify import verify
from unflow.passes.loops import simplify_loops
from unflow.passes.loops.buffers import lists_as_buffers

F = tf.float32
i32, rows, weights = np.int32, floats(4, 2, 3), floats(3, 3)
mask = np.array([[1, 1, 0, 1], [1, 0, 0, 0]], bool)


def simplified(row, then=lambda function: function):
    """The function after the pass, whose results or error have been compared with TensorFlow's."""
    traced = Traced(row, modes=("dynamic", "static"))
    patterns = [(None,) * min(array.ndim, 2) + array.shape[2:] for array in traced.feeds.values()]
    function, arguments = lower(traced.frontend(), traced.feeds, patterns)
    verify(function := then(simplify_loops(function)))
    expected = traced.expected()
    assert isinstance(expected, Exception) == row.raises
    if row.raises:
        with pytest.raises(InvalidArgumentError):
            execute(function, arguments)
    else:
        for result, wanted in zip(execute(function, arguments), expected):
            assert_same(result, wanted)
    return function


def count(function, kind):
    return sum(isinstance(node.primitive, kind) for node in function.walk())


def has_lists(function):
    return any(isinstance(value.type, ListType) for node in function.walk() for value in node.outputs)


def scans(function):
    assert not count(function, p.While)
    assert not has_lists(function)
    return [node for node in function.walk() if isinstance(node.primitive, p.Scan)]


def recurrent(library, kind, **options):
    def layer(x, mask=None):
        x, mask = tf.ensure_shape(x, [None, None, 3]), mask if mask is None else tf.ensure_shape(mask, [None, None])
        initializers = {f"{name}_initializer": library.initializers.Constant(0.3) for name in ("kernel", "recurrent")}
        return getattr(library.layers, kind)(5, **initializers, **options)(x, mask=mask)

    return layer


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
@pytest.mark.parametrize(
    ("kind", "options", "masked", "carried"),
    [
        ("GRU", {"return_sequences": True}, False, 1),
        ("LSTM", {"go_backwards": True}, True, 2),
        ("SimpleRNN", {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}, True, 1),
    ],
)
def test_a_recurrent_layer_becomes_a_scan_with_one_product(library, kind, options, masked, carried):
    function = simplified(case(recurrent(library, kind, **options), floats(2, 4, 3), *[mask] * masked))
    (scan,) = scans(function)
    body = scan.regions[0]
    assert (count(body, p.MatMul), count(body, p.Require), scan.primitive.carried) == (1, 0, carried)
    assert not body.binds


@version_1
def dynamic_rnn(x, lengths):
    cell = legacy_cells.LSTMCell(5, initializer=tf.constant_initializer(0.2))
    x = tf.ensure_shape(x, [None, None, 3])
    return tf.compat.v1.nn.dynamic_rnn(cell, x, tf.ensure_shape(lengths, [None]), dtype=F)


def test_a_product_of_joined_input_and_state_is_split():
    (scan,) = scans(simplified(case(dynamic_rnn, floats(2, 4, 3), i32([3, 1]))))
    (product,) = [node for node in scan.regions[0].nodes if isinstance(node.primitive, p.MatMul)]
    assert product.inputs[1].shape == (5, 20)


def test_a_map_of_elementwise_work_needs_no_loop():
    assert not scans(simplified(case(lambda x: tf.map_fn(lambda row: tf.tanh(row) * 2, x), rows)))


def loop(x, start, limit, stride, most=None, array=None, at=lambda i: i):
    source = tf.TensorArray(F, tf.shape(x)[0]).unstack(x)

    def body(i, total, written):
        total += source.read(i) @ weights
        return i + stride, total, written.write(at(i), total)

    array = tf.TensorArray(F, 4, element_shape=[2, 3]) if array is None else array()
    test = (lambda i, *_: i < limit) if stride > 0 else (lambda i, *_: i >= limit)
    i, total, written = tf.while_loop(test, body, (start, tf.zeros_like(x[0]), array), maximum_iterations=most)
    return i, total, written.stack()


def growing():
    return tf.TensorArray(F, 0, dynamic_size=True, element_shape=[2, 3])


def unshaped():
    return tf.TensorArray(F, 4, infer_shape=False)


@pytest.mark.parametrize(
    "row",
    [
        case(lambda x: tf.scan(lambda h, row: tf.tanh(h @ weights + row), x), rows),
        case(lambda x: tf.scan(lambda h, row: h * row, x, tf.ones_like(x[0]), reverse=True), rows),
        case(lambda x: tf.foldr(lambda h, row: h - row * 2, x), rows),
        case(lambda x: tf.map_fn(lambda matrix: tf.scan(tf.add, matrix, tf.zeros([3])), x), rows),
        case(lambda x, at: tf.map_fn(lambda i: tf.gather(x, i) @ weights, at, F), rows, ints(3, 2, high=4)),
        case(lambda x, at: tf.map_fn(lambda i: tf.gather(x, i) @ weights, at, F), rows, i32([[4]])).failing(),
        case(loop, rows, 0, i32(4), 1),
        case(loop, rows, i32(1), i32(4), 2),
        case(loop, rows, i32(3), i32(1), -1),
        case(loop, rows, 0, i32(4), 1, i32(2)),
        case(loop, rows, 0, i32(0), 1),
        case(loop, rows, 9, i32(-3), 1),
        case(loop, rows, 0, i32(5), 1).failing(),
        case(loop, rows, i32(-1), i32(2), 1).failing(),
        case(loop, rows, 0, i32(4), 1, at=lambda i: i + 1).failing(),
        case(loop, rows, 0, i32(3), 1, at=lambda i: 2),
        case(loop, rows, 0, i32(0), 1, at=lambda i: 7),
        case(loop, rows, 0, i32(1), 1, at=lambda i: 7).failing(),
        case(loop, rows, 0, i32(3), 1, array=growing),
        case(loop, rows, 1, i32(4), 2, array=growing),
        case(loop, rows, 0, i32(0), 1, array=growing),
        case(loop, rows, 0, i32(2), 1, array=unshaped),
    ],
)
def test_counted_loops_keep_their_results_and_errors(row):
    scans(simplified(row))


def doubtful(x, y, index, n):
    return tf.while_loop(
        lambda i, _: i < n, lambda i, s: (i + 1, s + tf.reduce_sum(x + y) + x[index // index]), (0, 0.0)
    )


def test_a_loop_that_never_starts_does_not_fail():
    simplified(case(doubtful, floats(2), floats(3), i32(0), i32(0)))
    check(case(doubtful, floats(2), floats(3), i32(0), i32(0)))
    check(case(doubtful, floats(2), floats(2), i32(0), i32(1)).failing())


def test_invariant_work_leaves_the_loop():
    row = case(lambda x: tf.while_loop(lambda s: tf.reduce_sum(s) < 99, lambda s: (s + tf.exp(x),), (x,)), floats(3))
    (node,) = [node for node in simplified(row).nodes if node.regions]
    assert isinstance(node.primitive, p.While)
    assert p.Elementwise("exp") not in [inner.primitive for inner in node.regions[0].nodes]


def test_what_is_recorded_for_gradients_is_dropped():
    def forward_only(x):
        y = tf.scan(lambda h, row: tf.tanh(h * row), x, tf.ones_like(x[0]))
        tf.gradients(y, x)
        return y[-1]

    (scan,) = scans(simplified(case(forward_only, rows)))
    assert len(scan.outputs) == 1


@tf.function
def by_hand(x, first, extra):
    h = tf.zeros_like(x[:, 0])
    for t in tf.range(first, tf.shape(x)[1] + extra):
        h = tf.tanh(x[:, t] @ weights + h @ -weights) + tf.slice(x, [0, tf.abs(t) // 2, 0], [-1, 1, 3])[:, 0]
    return h


def test_a_slice_at_the_counter_is_a_row():
    (scan,) = scans(simplified(case(by_hand, floats(2, 4, 3), -2, 0)))
    assert (count(scan.regions[0], p.MatMul), count(scan.regions[0], p.ToDims)) == (1, 0)
    simplified(case(by_hand, floats(2, 4, 3), 0, 1).failing())


def test_a_read_that_cannot_work_fails_only_in_its_branch():
    def guarded(flag, x):
        items = tf.TensorArray(F, 2).unstack(tf.ensure_shape(x, [2]))
        return tf.cond(flag, lambda: items.read(2), lambda: items.read(1))

    simplified(case(guarded, np.False_, floats(2)))
    simplified(case(guarded, np.True_, floats(2)).failing())


def decode(x, grows):
    def body(i, total, written):
        total += tf.reshape(tf.cond(i > 0, lambda: written.read(i - 1), lambda: tf.abs(x)), tf.shape(x))
        return i + 1, total, written.write(i, total)

    written = tf.TensorArray(F, 0 if grows else 9, dynamic_size=grows, clear_after_read=False)
    return tf.while_loop(lambda i, total, _: tf.reduce_sum(total) < 30, body, (0, x * 0, written))[2].stack()


@pytest.mark.parametrize("row", [case(decode, floats(3), False), case(decode, floats(3), True)])
def test_the_remaining_lists_become_buffers_for_export(row):
    assert has_lists(simplified(row))
    assert not has_lists(simplified(row, lists_as_buffers))


def test_buffers_keep_the_meaning_of_gradient_stacks():
    simplified(case(version_1(nested_gradient), floats(3)), lists_as_buffers)


def test_random_counters_and_tests_keep_their_meaning():
    """The limit and the flag of the first test need not be those of the later ones."""
    random = np.random.default_rng(0)

    def counting(stride, gain, strict, *numbers):
        start, limit, later_limit, flag, later_flag = numbers

        def test(i, limit, flag, total):
            low, high = (i * gain, limit) if stride > 0 else (limit, i * gain)
            return (low < high if strict else low <= high) & (flag > -3)

        def body(i, limit, flag, total):
            return i + stride, later_limit, later_flag, total * 3 + i

        i, _, _, total = tf.while_loop(test, body, (start, limit, flag, 1))
        return i, total

    for _ in range(40):
        numbers = [i32(n) if random.random() < 0.5 else int(n) for n in random.integers(-4, 8, 5)]
        stride, gain, strict = (int(random.choice(options)) for options in ([-2, -1, 1, 3], [1, 2], [0, 1]))
        assert not count(simplified(case(counting, stride, gain, strict, *numbers)), p.While)
