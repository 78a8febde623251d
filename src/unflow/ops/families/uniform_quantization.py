"""Quantized ops whose integers stand for `(code - zero_point) * scale`, by tensor or along one axis."""

import math
from typing import NamedTuple

from unflow.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from unflow.ir.nodes import Value
from unflow.ir.sampling import round_half_away
from unflow.ops.families.fake_quantization import along
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

MULTIPLIER_BITS = 31


class Affine(NamedTuple):
    scale: Value
    zero: Value


def _affine(b: Lowering, x: Value, scale: Value, zero: Value, axis: int) -> Affine:
    b.check(scale > 0, "the scales {} must be positive", scale)
    return Affine(along(b, x, scale, axis), b.cast(along(b, x, zero, axis), INT64))


def _read(b: Lowering, x: Value) -> Value:
    """TensorFlow reads its quantized types by way of float32, which rounds the largest."""
    return b.cast(b.cast(x, FLOAT32), INT64)


def _centred(b: Lowering, x: Value, affine: Affine) -> Value:
    return _read(b, x) - affine.zero


def _rescaled(b: Lowering, x: Value, scale: Value, target: Affine) -> Value:
    """Centred int64 codes of one scale as codes of another, with the ratio in fixed point."""
    ratio = b.cast(scale, FLOAT64) / b.cast(target.scale, FLOAT64)
    exponent = b.map("floor", b.map("log", ratio) / math.log(2) + 1e-12) + 1
    shift = b.cast(b.clip(MULTIPLIER_BITS - exponent, 1, 62), INT64)
    one = b.const(1, INT64) << shift
    multiplier = b.cast(round_half_away(b, ratio * b.cast(one, FLOAT64)), INT64)
    return ((x * multiplier + (one >> 1)) >> shift) + target.zero


@lowers("UniformQuantize")
def quantize(
    b: Lowering, x: Value, scale: Value, zero: Value, *,
    Tout: DType, quantization_axis: int, quantization_min_val: int, quantization_max_val: int,
) -> Value:  # fmt: skip
    affine = _affine(b, x, scale, zero, quantization_axis)
    codes = b.cast(b.map("floor", x * (1 / affine.scale) + 0.5), INT64) + affine.zero
    return b.cast(b.clip(codes, quantization_min_val, quantization_max_val), Tout)


@lowers("UniformDequantize")
def dequantize(b: Lowering, x: Value, scale: Value, zero: Value, *, quantization_axis: int) -> Value:
    affine = _affine(b, x, scale, zero, quantization_axis)
    return b.cast(_centred(b, x, affine), FLOAT32) * affine.scale


@lowers("UniformRequantize")
def requantize(
    b: Lowering, x: Value, scale: Value, zero: Value, new_scale: Value, new_zero: Value, *, Tout: DType,
    input_quantization_axis: int, output_quantization_axis: int,
    output_quantization_min_val: int, output_quantization_max_val: int,
) -> Value:  # fmt: skip
    old = _affine(b, x, scale, zero, input_quantization_axis)
    codes = _rescaled(b, _centred(b, x, old), old.scale, _affine(b, x, new_scale, new_zero, output_quantization_axis))
    return b.cast(b.clip(codes, output_quantization_min_val, output_quantization_max_val), Tout)


@lowers("UniformQuantizedClipByValue")
def clip(b: Lowering, x: Value, low: Value, high: Value, *affine: Value, quantization_axis: int) -> Value:
    return b.clip(x, along(b, x, low, quantization_axis), along(b, x, high, quantization_axis))


@lowers("UniformQuantizedAdd")
def add(
    b: Lowering, x: Value, y: Value, *parameters: Value,
    lhs_quantization_axis: int, rhs_quantization_axis: int, output_quantization_axis: int,
    output_quantization_min_val: int, output_quantization_max_val: int,
) -> Value:  # fmt: skip
    x_scale, x_zero, y_scale, y_zero, scale, zero = parameters
    target = _affine(b, x + y, scale, zero, output_quantization_axis)
    affines = (
        _affine(b, x, x_scale, x_zero, lhs_quantization_axis),
        _affine(b, y, y_scale, y_zero, rhs_quantization_axis),
    )
    first, second = (
        _read(b, _rescaled(b, _centred(b, codes, own), own.scale, target) - target.zero)
        for codes, own in zip((x, y), affines)
    )
    return b.cast(b.clip(first + second + target.zero, output_quantization_min_val, output_quantization_max_val), INT32)


@lowers("UniformQuantizedDot", lhs_quantization_axis={-1}, rhs_quantization_axis={-1, 1})
def dot(
    b: Lowering, x: Value, y: Value, *parameters: Value, rhs_quantization_axis: int, output_quantization_axis: int,
    output_quantization_min_val: int, output_quantization_max_val: int,
) -> Value:  # fmt: skip
    x_scale, x_zero, y_scale, y_zero, scale, zero = parameters
    x, y = b.with_rank(x, 2), b.with_rank(y, 2)
    left, right = _affine(b, x, x_scale, x_zero, -1), _affine(b, y, y_scale, y_zero, rhs_quantization_axis)
    sums = _exact_product(b, _centred(b, x, left), _centred(b, y, right))
    joint = b.cast(left.scale, FLOAT64) * b.cast(right.scale, FLOAT64)
    codes = _rescaled(b, b.cast(sums, INT64), joint, _affine(b, sums, scale, zero, output_quantization_axis))
    return b.cast(b.clip(codes, output_quantization_min_val, output_quantization_max_val), INT32)


@lowers("UniformQuantizedDotHybrid", rhs_quantization_axis={-1, 1})
def hybrid_dot(b: Lowering, x: Value, y: Value, scale: Value, zero: Value, *, rhs_quantization_axis: int) -> Value:
    """Each row of x is first quantized to eight bits over its own range."""
    x, y = b.with_rank(x, 2), b.with_rank(y, 2)
    right = _affine(b, y, scale, zero, rhs_quantization_axis)
    low = b.cast(b.minimum(b.reduce("min", x, [1], keep=True), 0), FLOAT64)
    width = b.cast(b.maximum(b.reduce("max", x, [1], keep=True), 0), FLOAT64) - low
    width = b.select(b.equal(width, 0), 255, width)
    step = b.cast(width / 255, FLOAT32)
    own_zero = b.cast(round_half_away(b, -128 - low / b.cast(step, FLOAT64)), FLOAT32)
    codes = b.clip(b.map("floor", x * b.cast(255 / width, FLOAT32) + 0.5) + own_zero, -128, 127)
    return b.cast(_exact_product(b, codes - own_zero, _centred(b, y, right)), FLOAT32) * step * right.scale


def _exact_product(b: Lowering, x: Value, y: Value) -> Value:
    return b.cast(x, FLOAT64) @ b.cast(y, FLOAT64)
