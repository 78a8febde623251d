"""Elementwise operations. Where TensorFlow's would raise, XLA's have a result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import only_element
from unflow.ir.symbolic import elements
from unflow.ops.lowering import Lowering

RENAMED = {
    "negate": "neg", "subtract": "sub", "power": "pow", "exponential": "exp", "exponential_minus_one": "expm1",
    "log_plus_one": "log1p", "sine": "sin", "cosine": "cos", "logistic": "sigmoid", "round_nearest_even": "round",
    "minimum": "min",
}  # fmt: skip
SAME_NAME = "abs and atan2 ceil complex floor imag log not or real rsqrt sqrt tan tanh xor"


def _as(b: Lowering, x: Value, kind: str) -> Value:
    return b.emit(p.Bitcast(np.dtype(f"{kind}{x.dtype.itemsize}")), x) if x.dtype.kind != kind else x


def _nonzero_divisor(b: Lowering, op: str, x: Value, y: Value, by_zero: Value | int) -> Value:
    zero = b.equal(y, 0)
    if elements(x) is not None and y.const is not None and (y.const > 0).all():  # sizes stay symbolic
        magnitude = b.map("floordiv" if op == "div" else "mod", b.map("abs", x), y)
        return b.select(x < 0, -magnitude, magnitude)
    if isinstance(by_zero, int):
        by_zero = b.const(np.array(by_zero).astype(x.dtype))
    return b.select(zero, by_zero, b.map(op, x, b.select(zero, 1, y)))


def _operand_of(op: str, x: Value | None, beside: int | None = None) -> Value | None:
    """The operand of a function that has one, or the other operand where one is the constant `beside`."""
    if x is None or x.made_by(p.Elementwise) != p.Elementwise(op):
        return None
    rest = [operand for operand in x.inputs if beside is None or only_element(operand) != beside]
    return rest[0] if len(rest) == 1 else None


def divide(b: Lowering, x: Value, y: Value) -> Value:
    """JAX spells the sigmoid out."""
    logit = _operand_of("neg", _operand_of("exp", _operand_of("add", y, 1)))
    if logit is not None and only_element(x) == 1 and dtypes.is_float(x.dtype):
        return b.map("sigmoid", logit)
    return _nonzero_divisor(b, "div", x, y, -1) if dtypes.is_integer(x.dtype) else x / y


def remainder(b: Lowering, x: Value, y: Value) -> Value:
    return _nonzero_divisor(b, "rem", x, y, x) if dtypes.is_integer(x.dtype) else b.map("rem", x, y)


def maximum(b: Lowering, x: Value, y: Value) -> Value:
    return y if only_element(x) == -np.inf else b.maximum(x, y)


def sign(b: Lowering, x: Value) -> Value:
    return b.map("sign", x) if elements(x) is None else b.clip(x, -1, 1)


def _shift(op: str, kind: str) -> Callable[..., Value]:
    def shift(b: Lowering, x: Value, count: Value) -> Value:
        bits, count = x.dtype.itemsize * 8, _as(b, count, "u")
        moved = b.map(op, _as(b, x, kind), _as(b, b.minimum(count, bits - 1), kind))
        return _as(b, moved if kind == "i" else b.select(count < bits, moved, 0), x.dtype.kind)

    return shift


def count_leading_zeros(b: Lowering, x: Value) -> Value:
    smeared = _as(b, x, "u")
    for power in range(x.dtype.itemsize.bit_length() + 2):
        smeared |= smeared >> (1 << power)
    return b.cast(b.op("PopulationCount", ~smeared), x.dtype)


def round_away_from_zero(b: Lowering, x: Value) -> Value:
    whole = b.map("floor", size := b.map("abs", x))
    return b.map("sign", x) * b.select(size - whole >= 0.5, whole + 1, whole)


def convert(b: Lowering, x: Value, dtype: DType) -> Value:
    """Floats saturate at the ends of an integer type, and NaN becomes zero."""
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        return b.cast(x, dtype)
    x, low, high = b.widen(x), dtypes.lowest(dtype), dtypes.highest(dtype)
    inside = b.cast(b.select(b.map("is_nan", x) | (x >= float(high)), 0, b.maximum(x, float(low))), dtype)
    return b.select(x >= float(high), high, inside)


def compare(b: Lowering, x: Value, y: Value, direction: str, total_order: bool) -> Value:
    if total_order and dtypes.is_float(x.dtype):
        signed = (_as(b, side, "i") for side in (x, y))
        x, y = (b.select(bits < 0, bits ^ dtypes.highest(bits.dtype), bits) for bits in signed)
    if direction in ("GT", "GE"):
        x, y = y, x
    return b.map({"EQ": "equal", "NE": "not_equal", "LT": "less", "GT": "less"}.get(direction, "less_equal"), x, y)


def reduce_precision(b: Lowering, x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    own = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[x.dtype.name]
    own_exponent, bits = x.dtype.itemsize * 8 - 1 - own, _as(b, x, "u")
    if (dropped := own - mantissa_bits) > 0:  # to the nearest, halves to the even
        bits = ((bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped) << dropped
    if exponent_bits < own_exponent:
        exponents = (1 << own_exponent) - 1
        exponent, sign_bit = (bits >> own) & exponents, bits & (1 << own + own_exponent)
        reach = (1 << exponent_bits - 1) - 1
        bits = b.select(exponent > exponents // 2 + reach, sign_bit | (exponents << own), bits)
        bits = b.select(exponent <= exponents // 2 - reach, sign_bit, bits)
    return b.select(b.map("is_nan", x), x, b.emit(p.Bitcast(x.dtype), bits))


def _plain(op: str) -> Callable[..., Value]:
    return lambda b, *operands: b.map(op, *operands)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(name) for name in SAME_NAME.split()},
    **{name: _plain(op) for name, op in RENAMED.items()},
    "add": lambda b, x, y: x | y if x.dtype == dtypes.BOOL else x + y,
    "multiply": lambda b, x, y: x & y if x.dtype == dtypes.BOOL else x * y,
    "divide": divide,
    "remainder": remainder,
    "maximum": maximum,
    "sign": sign,
    "select": lambda b, *operands: b.select(*operands),
    "clamp": lambda b, low, x, high: b.clip(x, low, high),
    "cbrt": lambda b, x: b.map("sign", x) * b.map("pow", b.map("abs", x), 1 / 3),
    "is_finite": lambda b, x: b.map("abs", x) < np.inf,
    "shift_left": _shift("shift_left", "u"),
    "shift_right_logical": _shift("shift_right", "u"),
    "shift_right_arithmetic": _shift("shift_right", "i"),
    "popcnt": lambda b, x: b.cast(b.op("PopulationCount", x), x.dtype),
    "count_leading_zeros": count_leading_zeros,
    "round_nearest_afz": round_away_from_zero,
}


def unbroadcast(b: Lowering, function: Callable[..., Value], *operands: Value) -> Value:
    """XLA spells every broadcast out, and the IR's rewrites expect them to be implicit."""
    result = function(*(x.inputs[0] if x.made_by(p.BroadcastTo) else _element(b, x) for x in operands))
    shape = max((x.shape for x in operands), key=len)
    return result if dims.proved(dims.same_shape(result.shape, shape)) else b.broadcast_to(result, shape)


def _element(b: Lowering, x: Value) -> Value:
    if x.const is None or not x.const.size or all(x.const.strides):
        return x
    return b.const(x.const[tuple(slice(None if stride else 1) for stride in x.const.strides)].copy())
