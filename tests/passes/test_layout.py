import numpy as np
import pytest

from tests.passes.rewrites import build, conv, floats, optimized, rewritten, steps
from unflow.core import dtypes


def channels_first_conv(b, x, outputs):
    return b.relayout(conv(b, b.relayout(x, "NCHW", "NHWC"), 3, outputs, padding="VALID"), "NHWC", "NCHW")


def test_a_channels_first_network_has_transposes_only_at_its_ends():
    def body(b, x):
        x = b.maximum(channels_first_conv(b, x, 4) * floats(4, 1, 1) + floats(1, 4, 1, 1), 0)
        y = channels_first_conv(b, b.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), 4)
        y = y * b.map("sigmoid", b.reduce("mean", y, [2, 3], keep=True))
        return channels_first_conv(b, b.slice_axis(b.concat([x + y, y], 1), 1, 1, 6), 2)

    wanted = "Transpose Conv add max Conv Reduce sigmoid mul add Concat Slice Conv Transpose"
    assert steps(rewritten(body, ("n", 3, 8, 9))) == wanted


def test_a_transpose_stays_where_sinking_needs_another():
    assert steps(rewritten(lambda b, x, y: b.transpose(x, (1, 0)) + y, (3, 3), (3, 3))) == "Transpose add"


@pytest.mark.parametrize("source", [("n", "l", 8), ("n", "l", 2, 4)])
def test_dense_on_a_higher_rank_needs_no_flattening(source):
    def body(b, x):
        n, length = x.shape[:2]
        flat = b.reshape(x, (n * length, 8)) @ b.const(floats(8, 6))
        return b.maximum(b.reshape(flat, (n, length, 6)) + floats(6), 0)

    assert steps(rewritten(body, source)) == "Reshape " * (len(source) - 3) + "MatMul add max"


def test_a_bias_by_head_joins_its_product():
    def body(b, x):
        return b.reshape(x @ b.const(floats(1, 8, 6)), (*x.shape[:2], 2, 3)) + floats(2, 3)

    assert steps(rewritten(body, ("n", 5, 8))) == "MatMul add Reshape"


def test_a_constant_that_varies_by_row_stays_after_its_reshape():
    assert steps(rewritten(lambda b, x: b.reshape(x, (2, 6)) + floats(2, 6), (3, 4))) == "Reshape add"


def test_broadcasts_are_left_to_the_arithmetic():
    def body(b, x, row):
        return x * b.broadcast_to(row, x.shape) + b.full(x.shape, 2, x.dtype), -b.broadcast_to(row, x.shape)

    assert steps(rewritten(body, ("n", 4), (4,))) == "mul add neg BroadcastTo"


def test_a_division_that_sees_no_elements_does_not_fail():
    def body(b, x, divisor):
        return b.full(x.shape, 1, x.dtype) // b.broadcast_to(divisor, x.shape)

    rewritten(body, ("n",), (), dtype=np.int32, feeds=[np.zeros(0, np.int32), np.zeros((), np.int32)])


@pytest.mark.parametrize(
    ("through", "wanted"), [("float64", ""), ("float16", "Cast Cast"), ("int64", "Cast Cast"), ("bool", "Cast Cast")]
)
def test_only_lossless_casts_go(through, wanted):
    assert steps(rewritten(lambda b, x: b.cast(b.cast(x, np.dtype(through)), x.dtype), (5,))) == wanted


def test_conditions_are_simplified():
    def body(b, x):
        return b.select(
            ~b.map("not_equal", b.cast(b.select(b.const(True) & (x > 0), True, b.const(False)), x.dtype), 0),
            b.map("neg", -x),
            b.select(x > 1, x * 2, x * 2),
        )

    assert steps(rewritten(body, (5,))) == "less mul select"


@pytest.mark.parametrize(("index", "wanted"), [(2, "Slice Reshape"), ([0, 2, 4], "Slice"), ([0, 1, 3], "Take")])
def test_an_even_index_is_a_slice(index, wanted):
    assert steps(rewritten(lambda b, x: b.take(x, b.const(index), 1), (3, 5))) == wanted


@pytest.mark.parametrize(("start", "wanted"), [(4, "Slice"), (3, "Concat Slice")])
def test_a_slice_within_one_part_skips_the_join(start, wanted):
    def body(b, x, y):
        return b.slice_axis(b.concat([b.concat([x, x], 1), y], 1), 1, start, 2)

    assert steps(rewritten(body, ("n", 2), ("n", 3))) == wanted


def test_joining_strings_keeps_its_order():
    function = optimized(build(lambda b, x: b"a" + x, (2,), dtype=dtypes.STRING))
    assert function.nodes[0].inputs[1] is function.parameters[0]


@pytest.mark.parametrize(("position", "wanted"), [(1, "add"), (2, "BroadcastTo CheckIndex Take add")])
def test_a_repeated_index_is_looked_up_once(position, wanted):
    def body(b, x):
        return x + b.take(b.const(floats(2, 4)), b.checked(b.full(x.shape[:1], position, dtypes.INT32), 2))

    assert steps(rewritten(body, ("n", 4), n=3 if position < 2 else 0)) == wanted
