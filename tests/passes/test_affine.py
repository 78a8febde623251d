import numpy as np
import pytest

from tests.passes.rewrites import build, conv, dense, floats, optimized, rewritten, steps
from unflow.ir import primitives as p
from unflow.ir.text import to_text


def batch_norm(x):
    channels = x.shape[-1]
    return (x - floats(channels, seed=1)) / (floats(channels, seed=2) ** 2 + 1) * floats(channels, seed=3) + 0.5


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_batch_norm_folds_into_a_convolution(groups):
    def body(b, x):
        return b.maximum(batch_norm(conv(b, x * floats(4), 3, 8, groups=groups) + floats(8)), 0)

    assert steps(build(body, ("n", 5, 5, 4))) == "mul Conv add sub div mul add max"
    assert steps(rewritten(body, ("n", 5, 5, 4))) == "Conv add max"


def test_batch_norm_folds_into_a_transposed_convolution():
    def body(b, x):
        return batch_norm(b.emit(p.ConvTranspose((6, 6), (2, 2), (1, 1), (0, 0)), x, b.const(floats(2, 2, 4, 5))))

    assert steps(rewritten(body, ("n", 3, 3, 4))) == "ConvTranspose add"


def test_the_folded_form():
    def body(b, x):
        return 3 - (x @ b.const([[1, 2]], x.dtype) + 1) * np.float32([2, 4])

    assert to_text(rewritten(body, ("n", 1))).splitlines()[1:] == [
        "  %1: float32[s0,2] = MatMul(%0, float32[1,2]([[-2.0, -8.0]]))",
        "  %2: float32[s0,2] = add(%1, float32[2]([1.0, -1.0]))",
        "  return %2",
    ]


def test_a_product_that_is_read_twice_is_computed_once():
    def body(b, x):
        y = x @ b.const(floats(4, 4))
        return y * floats(4), y

    assert steps(rewritten(body, ("n", 4))) == "MatMul mul"


def test_shared_weights_are_not_copied():
    def body(b, x, y):
        weights = b.const(floats(32, 32))
        return x @ weights * 3, y @ weights * 5

    assert steps(rewritten(body, ("n", 32), ("m", 32))) == "MatMul mul MatMul mul"


@pytest.mark.parametrize("factor", [floats(3, 1), np.float32([np.inf, 1, 1, 1]), np.float32(1e-38)])
def test_factors_that_stay_out_of_weights(factor):
    assert steps(rewritten(lambda b, x: x @ b.const(floats(4, 4)) * factor, (3, 4))) == "MatMul mul"


def test_centering_a_large_input_stays_exact():
    def body(b, x):
        return dense(b, (x - 1e7) / 3, 2)

    assert steps(rewritten(body, (1, 2), feeds=[np.float32([[1e7 + 1, 1e7 - 2]])])) == "add MatMul add"


def test_steps_on_an_input_merge():
    def body(b, x):
        return (x / 255 - floats(3)) / (floats(3) ** 2 + 1)

    assert steps(rewritten(body, ("n", 3))) == "mul add"


@pytest.mark.parametrize("source", [lambda b, x: x, lambda b, x: x @ b.const(floats(4, 4))])
def test_rounding_by_a_large_offset_survives(source):
    assert steps(rewritten(lambda b, x: source(b, x) + 3 * 2**22 - 3 * 2**22, (3, 4))).endswith("add add")


def test_a_small_offset_after_cancellation_survives():
    rewritten(lambda b, x: b.map("log", x + 1 + 1e-9), (1,), feeds=[np.float32([-1])])


@pytest.mark.parametrize("jump", [lambda b, x: b.map("floor", x + 1), lambda b, x: b.cast(x, np.dtype(np.int32))])
def test_a_division_before_a_jump_stays_one(jump):
    feeds = [np.arange(0, 41000, 41, dtype=np.float32)]
    assert "div" in steps(rewritten(lambda b, x: jump(b, x / 41), ("n",), feeds=feeds, tolerance=0))


def test_a_comparison_after_a_product_does_not_stop_folding():
    def body(b, x):
        y = batch_norm(dense(b, x, 4))
        return b.select(y > 0, y, y * 0.1)

    assert steps(rewritten(body, ("n", 4))) == "MatMul add less mul select"


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_other_types_keep_their_arithmetic(dtype):
    assert steps(optimized(build(lambda b, x: x / 3 * 5 * 7, (4,), dtype=dtype))) == "div mul mul"
