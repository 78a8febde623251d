"""Rules that find the products in which both operands have 8 bits, in quantized and quantization-aware models."""

from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.primitives.quantized import LEAST_STEP, PEAK_LEVEL, Grid
from unflow.passes.matching import close, is_number, op_of, primitive_of, reduced, with_number
from unflow.passes.rewriting import Rewriting, rewrite

OFF_GRID = 2e-4  # in steps; what rounding to float32 a few times explains
SAMPLED = 16
MAX_STEPS = 6
MAX_DEPTH = (1 << 31) // (255 * 128)  # longer sums could overflow int32


@rewrite("mul", needs=["round"])
def rounding_by_block(b: Rewriting, y: Value) -> Value | None:
    """What `FakeQuantize` without a grid decomposes to."""
    whole, step = y.inputs
    if op_of(whole) != "round" or op_of(whole.inputs[0]) != "mul" or y.dtype != dtypes.FLOAT32:
        return None
    x, inverse = whole.inputs[0].inputs
    if op_of(inverse) != "div" or not is_number(inverse.inputs[0], 1) or inverse.inputs[1] is not step:
        return None
    if not (least := with_number(step, "max")) or not (share := with_number(least[0], "mul")):
        return None
    sizes, axes = reduced(share[0], "max") or (share[0], (x.rank - 1,) if x.shape[-1:] == (1,) else ())
    if not axes or op_of(sizes) != "abs" or sizes.inputs[0] is not x or axes != tuple(range(axes[0], x.rank)):
        return None
    if not close(least[1], LEAST_STEP, y) or not close(share[1], 1 / PEAK_LEVEL, y):
        return None
    return b.emit(p.FakeQuantize((), len(axes)), x)


def _grid_of(x: Value, steps: int = MAX_STEPS) -> tuple[Any, ...]:
    """A grid that every element is on, or none."""
    primitive = primitive_of(x)
    if isinstance(primitive, p.FakeQuantize):
        return primitive.grid
    keeps_elements = isinstance(primitive, (p.Reshape, p.Transpose, p.Slice)) or (
        isinstance(primitive, p.Pool) and primitive.op == "max"
    )
    return _grid_of(x.inputs[0], steps - 1) if steps and keeps_elements else ()


@rewrite(p.MatMul, p.Conv, needs=[p.FakeQuantize])
def integer_product(b: Rewriting, y: Value) -> Value | None:
    (x, weights), conv = y.inputs, y.made_by(p.Conv)
    if weights.const is None or (conv.groups != 1 if conv else weights.rank != 2) or y.dtype != dtypes.FLOAT32:
        return None
    grid, rounding = _grid_of(x), x.made_by(p.FakeQuantize)
    if not (Grid(*grid).count <= 256 if grid else rounding and rounding.axes == (x.rank - 1 if conv else 1)):
        return None
    if not weights.const.size or weights.const.size > MAX_DEPTH * weights.const.shape[-1]:
        return None
    if not (found := as_integers(weights.const.reshape(-1, weights.const.shape[-1]))):
        return None
    primitive = (
        p.QuantizedConv(conv.size, conv.strides, conv.dilations, conv.padding, grid)
        if conv
        else p.QuantizedMatMul(grid)
    )
    whole = b.const(found[0].reshape(weights.const.shape))
    return b.emit(primitive, x.inputs[0] if rounding else x, whole, b.const(found[1]))


def as_integers(matrix: Array) -> tuple[Array, Array] | None:
    """int8 weights and a scale for each column, if the matrix is their product."""
    peaks = np.maximum(matrix.max(0), -matrix.min(0))
    if not np.isfinite(peaks).all():
        return None
    peaks = np.where(peaks == 0, np.float32(1), peaks)
    whole, scales = np.empty(matrix.shape, np.int8), np.zeros_like(peaks)
    sample = matrix[:: max(1, len(matrix) // SAMPLED)] / peaks
    for top in (PEAK_LEVEL, PEAK_LEVEL + 1, *range(PEAK_LEVEL - 1, 0, -1)):  # the level of the column's peak
        likely = (scales == 0) & (np.abs(sample * top - np.rint(sample * top)) <= OFF_GRID).all(0)
        columns = slice(None) if likely.all() else np.flatnonzero(likely)
        exact = matrix[:, columns] * (top / peaks[columns])
        nearest = np.rint(exact)
        exact -= nearest
        fits = (np.abs(exact, out=exact).max(0) <= OFF_GRID) & (nearest.max(0) <= PEAK_LEVEL)
        whole[:, columns], scales[columns] = nearest.clip(max=PEAK_LEVEL, out=nearest), fits * peaks[columns] / top
        if scales.all():
            return whole, scales
    return None
