import numpy as np
import pytest

from tests.passes.rewrites import floats, only, rewritten, steps
from unflow.ir import primitives as p
from unflow.ir.windows import place
from unflow.passes.integers import as_integers

GRID = (-2.0, 1.984375, 1 / 64, 64.0)


def on_grid(*shape, top=127):
    whole = np.random.default_rng(0).integers(-top, top + 1, shape)
    return (whole * abs(floats(shape[-1])) / 100).astype(np.float32)


@pytest.mark.parametrize("rows", [1, 9, 300])
@pytest.mark.parametrize("top", [0, 5, 127])
def test_weights_on_a_grid_are_found(rows, top):
    weights = on_grid(rows, 40, top=top)
    whole, scales = as_integers(weights)
    np.testing.assert_allclose(whole * scales, weights, rtol=1e-5)


@pytest.mark.parametrize("fault", [0.123, np.nan, np.inf])
def test_one_weight_off_the_grid_is_noticed(fault):
    weights = on_grid(300, 4)
    weights[7, 2] += fault * abs(weights[:, 2]).max() / 127
    assert as_integers(weights) is None


@pytest.mark.parametrize("rounding", [p.FakeQuantize(GRID), p.FakeQuantize((), 1)])
def test_integer_products_are_merged_folded_and_narrowed(rounding):
    def body(b, x):
        rounded = b.emit(rounding, x) if rounding.grid else rounding.decompose(b, x)
        first, second = (rounded @ b.const(on_grid(8, width)) * floats(width) + floats(width) for width in (3, 4))
        return b.pick(b.concat([first, second], 2), 1, 0)

    function = rewritten(body, ("n", 5, 8))
    assert steps(function) == "Slice QuantizedMatMul add Slice Slice Concat Reshape"
    assert only(function, p.QuantizedMatMul).inputs[1].dtype == np.int8


@pytest.mark.parametrize(
    ("rounding", "weights", "wanted"),
    [
        (p.FakeQuantize(GRID), on_grid(3, 3, 4, 2), "QuantizedConv"),
        (p.FakeQuantize((), 3), on_grid(3, 3, 4, 2), "QuantizedConv"),
        (p.FakeQuantize((), 1), on_grid(3, 3, 4, 2), "FakeQuantize Conv"),
        (p.FakeQuantize((-4.0, 4.0, 1 / 64, 64.0)), on_grid(3, 3, 4, 2), "FakeQuantize Conv"),
        (p.FakeQuantize(GRID), floats(3, 3, 4, 2), "FakeQuantize Conv"),
    ],
)
def test_convolutions(rounding, weights, wanted):
    def body(b, x):
        return b.emit(p.Conv(*place((5, 5), (3, 3), (1, 1), (1, 1), "SAME")), b.emit(rounding, x), b.const(weights))

    assert steps(rewritten(body, ("n", 5, 5, 4))) == wanted


def test_a_grid_outlasts_a_reshape():
    def body(b, x):
        return b.reshape(b.emit(p.FakeQuantize(GRID), x), (x.shape[0], 8)) @ b.const(on_grid(8, 3))

    assert steps(rewritten(body, ("n", 2, 4))) == "FakeQuantize Reshape QuantizedMatMul"
