"""Ops that round floats to a grid and back. The arithmetic is in TensorFlow's order, which decides ties."""

from typing import NamedTuple

from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.ir.primitives import FakeQuantize
from unflow.ir.sampling import round_half_away
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


class Grid(NamedTuple):
    """A range, moved so that zero is on it."""

    low: Value
    high: Value
    step: Value
    inverse_step: Value
    unset: Value  # a range of variables that is still [0, 0]


def _grid(
    b: Lowering, op: str, x: Value, given: tuple[Value, ...], ends: tuple[float, float], bits: int, narrow: bool
) -> Grid:
    if not 2 <= bits <= 16 or not (given or ends[0] < ends[1]):
        raise InvalidArgumentError(
            f"cannot quantize {list(ends)} to {bits} bits" if not given else f"num_bits {bits} is not in [2, 16]"
        )
    shape = x.shape[-1:] if "PerChannel" in op else ()
    low, high = (b.with_shape(end, shape) for end in given) if given else (b.const(end, FLOAT32) for end in ends)
    first, last = int(narrow), (1 << bits) - 1
    step = (high - low) / (last - first)
    zero = round_half_away(b, b.clip(first - low / step, first, last))
    unset = b.equal(low, 0) & b.equal(high, 0)
    return Grid((first - zero) * step, (last - zero) * step, step, (last - first) / (high - low), unset)


@lowers("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    b: Lowering, x: Value, *given: Value, op: str, num_bits: int, narrow_range: bool, min: float = 0, max: float = 0
) -> Value:
    grid = _grid(b, op, x, given, (min, max), num_bits, narrow_range)
    fixed = all(part.const is not None and not part.rank for part in grid)
    if fixed and x.is_ranked and 0 < b.scalar(grid.step) < float("inf"):
        return b.emit(FakeQuantize((*map(b.scalar, grid[:4]), op.endswith("Vars"))), x)
    zero = b.map("floor", -grid.low * grid.inverse_step + 0.5)
    above = b.maximum(b.minimum(x, grid.high), grid.low) - grid.low
    steps = above / grid.step if op.endswith("Vars") else above * grid.inverse_step
    return b.select(grid.unset, 0, b.map("floor", steps - zero + 0.5) * grid.step)


@lowers(
    "FakeQuantWithMinMaxArgsGradient", "FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient"
)
def fake_quant_grad(
    b: Lowering, gradient: Value, x: Value, *given: Value,
    op: str, num_bits: int, narrow_range: bool, min: float = 0, max: float = 0,
) -> list[Value]:  # fmt: skip
    grid, gradient = _grid(b, op, x, given, (min, max), num_bits, narrow_range), b.with_shape(gradient, x.shape)
    passed = gradient * b.cast((x >= grid.low) & (x <= grid.high) | grid.unset, FLOAT32)
    clipped = [x < grid.low, x > grid.high] if given else []
    axes = range(x.rank - grid.low.rank)
    return [passed, *(b.reduce("sum", gradient * b.cast(side, FLOAT32), axes) for side in clipped)]


def along(b: Lowering, x: Value, parameter: Value, axis: int) -> Value:
    """A scalar, or with an axis other than -1 a vector, shaped to broadcast against x."""
    if axis == -1:
        return b.reshape(parameter, ()) if parameter.is_ranked else b.with_rank(parameter, 0)
    if not 0 <= axis < x.rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for {x.type}")
    return b.reshape(b.with_shape(parameter, [x.shape[axis]]), (x.shape[axis], *[1] * (x.rank - axis - 1)))


@lowers(
    "QuantizeAndDequantize", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4",
    round_mode={"HALF_TO_EVEN", "HALF_UP"},
)  # fmt: skip
def quantize_and_dequantize(
    b: Lowering, x: Value, *given: Value, signed_input: bool, range_given: bool, num_bits: int = 8, axis: int = -1,
    round_mode: str = "HALF_TO_EVEN", narrow_range: bool = False, input_min: float = 0, input_max: float = 0,
) -> Value:  # fmt: skip
    bits = b.dim(given[2]) if len(given) == 3 else num_bits
    fits = dims.nonnegative(bits - 1) & dims.nonnegative(62 - signed_input - bits)
    b.require(fits, "cannot quantize to {} bits", bits)
    levels = b.const(1, dtypes.INT64) << bits - signed_input
    first, last = (b.cast(end, x.dtype) for end in ((int(narrow_range) - levels) * int(signed_input), levels - 1))
    if not range_given:
        others = [other for other in range(x.rank) if axis == -1 or other != b.axis(axis, x.rank)]
        low, high = (b.reduce(op, x, others, keep=True) for op in ("min", "max"))
    else:
        ends = given[:2] or [b.const(end, x.dtype) for end in (input_min, input_max)]
        low, high = (along(b, x, end, axis) for end in ends)
        b.check(low <= high, "input_min {} is above input_max {}", low, high)
    largest = dtypes.largest_finite(x.dtype)
    scales = [b.select(level * end > 0, level / end, largest) for level, end in ((first, low), (last, high))]
    by_low = scales[0] < scales[1]
    step = b.select(by_low, low / first, high / last)
    if range_given:
        x = b.maximum(b.minimum(x, b.select(by_low, last * step, high)), b.select(by_low, low, first * step))
    scaled = x * b.select(by_low, *scales)
    return (b.map("floor", scaled + 0.5) if round_mode == "HALF_UP" else b.map("round", scaled)) * step


@lowers("QuantizeAndDequantizeV4Grad")
def quantize_and_dequantize_grad(
    b: Lowering, gradient: Value, x: Value, low: Value, high: Value, *, axis: int
) -> list[Value]:
    inside = (x >= along(b, x, low, axis)) & (x <= along(b, x, high, axis))
    return [b.with_shape(gradient, x.shape) * b.cast(inside, x.dtype), *[b.zeros(low.shape, x.dtype)] * 2]
