"""The quantized ops of TensorFlow 1, which pass a range along with each integer tensor."""

from collections.abc import Sequence
from functools import reduce

from unflow.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, largest_finite
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.ir.sampling import round_half_away
from unflow.ops.families.fake_quantization import along
from unflow.ops.lowering import Lowering
from unflow.ops.ranges import Range
from unflow.ops.registry import lowers

Ints = Sequence[int]
Quantized = tuple[Value, Value, Value]
MODES = {"MIN_COMBINED", "MIN_FIRST", "SCALED"}


def _range(b: Lowering, x: Value, low: Value, high: Value, axis: int = -1) -> Range:
    return Range(along(b, x, low, axis), along(b, x, high, axis), x.dtype)


@lowers("QuantizeV2", mode=MODES)
def quantize(
    b: Lowering, x: Value, low: Value, high: Value, *,
    T: DType, mode: str, round_mode: str, narrow_range: bool, axis: int, ensure_minimum_range: float,
) -> Quantized:  # fmt: skip
    if (round_mode == "HALF_TO_EVEN" and mode != "SCALED") or (mode == "MIN_FIRST" and axis != -1):
        raise InvalidArgumentError(f"mode {mode} does not go with round_mode {round_mode} and axis {axis}")
    low, high, _ = _range(b, x, low, high, axis)
    b.check(~(high < low), "min_range {} is above max_range {}", low, high)
    least_width = b.maximum(b.maximum(b.map("abs", low), b.map("abs", high)), 1) * ensure_minimum_range
    low = b.minimum(low, 0)
    high = b.maximum(b.maximum(high, low + least_width), 0)
    span = Range(low, high, T)
    if mode == "MIN_FIRST":
        codes = span.codes(x)
    elif mode == "MIN_COMBINED":
        steps = (b.clip(x, low, high) - low) * b.cast(span.steps / b.cast(high - low, FLOAT64), FLOAT32)
        codes = round_half_away(b, steps + span.first) if span.first else steps + 0.5
    else:
        levels = span.first + narrow_range, span.last
        largest = largest_finite(FLOAT32)
        scale = b.minimum(*(b.select(level * end > 0, level / end, largest) for level, end in zip(levels, (low, high))))
        low, high = (level / scale for level in levels)
        steps = b.clip(x, low, high) * scale
        codes = b.map("round", steps) if round_mode == "HALF_TO_EVEN" else round_half_away(b, steps)
    return b.cast(codes, T), b.reshape(low, low.shape[:1]), b.reshape(high, high.shape[:1])


@lowers("Dequantize", mode=MODES)
def dequantize(
    b: Lowering, x: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Value:
    span, codes = _range(b, x, low, high, axis), b.cast(x, FLOAT32)
    if mode == "MIN_FIRST":
        values = span.values(x)
    elif mode == "MIN_COMBINED":
        values = (codes - span.first) * ((span.high - span.low) / span.steps) + span.low
    else:
        step = span.high / span.last
        values = codes * (b.maximum(span.low / (span.first + narrow_range), step) if span.first else step)
    return b.cast(values, dtype)


@lowers("RequantizationRange")
def used_range(b: Lowering, x: Value, low: Value, high: Value) -> tuple[Value, Value]:
    span = _range(b, x, low, high)
    return b.minimum(span.value(b.reduce("min", x)), 0), span.value(b.reduce("max", x))


@lowers("Requantize", "QuantizeDownAndShrinkRange", Tinput={INT32}, out_type={UINT8})
def requantize(b: Lowering, x: Value, low: Value, high: Value, *requested: Value) -> Quantized:
    new_low, new_high = (along(b, x, end, -1) for end in requested or used_range(b, x, low, high))
    if requested:
        b.check((new_low <= 0) & (new_low <= new_high), "cannot requantize to [{}, {}]", new_low, new_high)
    return _range(b, x, low, high).narrowed(x, new_low, new_high), new_low, new_high


def _pair(b: Lowering, x: Value, y: Value, ends: Sequence[Value]) -> tuple[Range, Range]:
    return _range(b, x, ends[0], ends[1]), _range(b, y, ends[2], ends[3])


@lowers(
    "QuantizedMatMul", "QuantizedConv2D", "QuantizedMul", Toutput={INT32}, out_type={INT32}, ignores=["Tactivation"]
)
def product(
    b: Lowering, x: Value, y: Value, *ends: Value,
    op: str, transpose_a: bool = False, transpose_b: bool = False, strides: Ints = (), padding: str = "",
) -> Quantized:  # fmt: skip
    """The sums are exact in float64, for which there are fast kernels."""
    first, second = _pair(b, x, y, ends)
    for span in (first, second) if op == "QuantizedMatMul" else ():
        b.check(span.low < span.high, "the range [{}, {}] is empty", span.low, span.high)
    result = b.op(
        op.removeprefix("Quantized"), first.centred(x, FLOAT64), second.centred(y, FLOAT64),
        transpose_a=transpose_a, transpose_b=transpose_b, strides=strides, padding=padding,
    )  # fmt: skip
    low, high, _ = first.times(second)
    return b.cast(b.cast(result, INT64), INT32), low, high


def _symmetric(b: Lowering, spans: Sequence[Range], headroom: int, dtype: DType) -> Range:
    reach = reduce(b.maximum, (end for span in spans for end in (-span.low, span.high))) * headroom
    return Range(-reach, reach, dtype)


@lowers("QuantizedBiasAdd", out_type={INT32})
def bias_add(b: Lowering, x: Value, bias: Value, *ends: Value) -> Quantized:
    spans = _pair(b, x, bias, ends)
    total = _symmetric(b, spans, 1 << 17, INT32)
    x, bias = (total.codes(span.values(codes)) for span, codes in zip(spans, (x, bias)))
    return b.op("BiasAdd", x, bias + total.clamped(total.code(0))), total.low, total.high


@lowers("QuantizedAdd", Toutput={INT32})
def add(b: Lowering, x: Value, y: Value, *ends: Value) -> Quantized:
    spans = _pair(b, x, y, ends)
    total = _symmetric(b, spans, 1 << 14, INT32)

    def widened(span: Range, codes: Value, exactly: Size) -> Value:
        """TensorFlow converts one lone operand exactly, and the others in whole steps."""
        start, second = (total.code(span.value(b.const(code))) for code in (0, 1))
        stepped = start + b.cast(codes, INT64) * (second - start)
        return total.clamped(b.select(b.from_dims(exactly, BOOL), total.code(span.value(codes)), stepped))

    lone = dims.equal(x.size, 1)
    return widened(spans[0], x, lone) + widened(spans[1], y, (1 - lone) & dims.equal(y.size, 1)), total.low, total.high


@lowers("QuantizedRelu", "QuantizedRelu6")
def relu(b: Lowering, x: Value, low: Value, high: Value, *, op: str, out_type: DType) -> Quantized:
    span = _range(b, x, low, high)
    x = b.maximum(x, span.clamped(span.code(0)))
    return b.cast(b.minimum(x, span.clamped(span.code(6))) if op.endswith("6") else x, out_type), span.low, span.high


@lowers("QuantizedMaxPool", "QuantizedAvgPool")
def pool(
    b: Lowering, x: Value, low: Value, high: Value, *, op: str, ksize: Ints, strides: Ints, padding: str
) -> Quantized:
    """The mean is truncated; the nudge keeps one that is whole from being computed just below that."""
    pooled = b.op(op.removeprefix("Quantized"), b.cast(x, FLOAT64), ksize=ksize, strides=strides, padding=padding)
    return b.cast(pooled * (1 + 1e-12), x.dtype), *_range(b, x, low, high)[:2]


@lowers("QuantizedReshape")
def reshape(b: Lowering, x: Value, shape: Value, low: Value, high: Value) -> Quantized:
    return b.op("Reshape", x, shape), *_range(b, x, low, high)[:2]


@lowers("QuantizedConcat")
def concat(
    b: Lowering, axis: Value, parts: Sequence[Value], lows: Sequence[Value], highs: Sequence[Value]
) -> Quantized:
    spans = [_range(b, *operands) for operands in zip(parts, lows, highs)]
    if spans[0].first:
        total = _symmetric(b, spans, 1, parts[0].dtype)
    else:
        low, high = reduce(b.minimum, (span.low for span in spans)), reduce(b.maximum, (span.high for span in spans))
        total = Range(b.minimum(low, 0), high, parts[0].dtype)
    moved = [
        b.select(b.equal(span.low, total.low) & b.equal(span.high, total.high), part, total.codes(span.values(part)))
        for span, part in zip(spans, parts)
    ]
    return b.op("ConcatV2", moved, axis), total.low, total.high
