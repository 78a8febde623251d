"""The arithmetic of TensorFlow's old quantized tensors, whose integers span a range of floats.

TensorFlow has a scalar version of each conversion in float64 and a vector version in float32. They round differently,
and each op uses a particular one.
"""

from typing import NamedTuple

import numpy as np

from unflow.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from unflow.ir.builder import Builder
from unflow.ir.nodes import Value
from unflow.ir.sampling import round_half_away

LARGEST_INT32_AS_FLOAT = 2147483520
FRACTION_BITS = 16


class Range(NamedTuple):
    """`low` and `high` are the float32 values of the least and the greatest integer of `dtype`."""

    low: Value
    high: Value
    dtype: DType

    @property
    def b(self) -> Builder:
        return self.low.builder

    @property
    def first(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def last(self) -> int:
        return int(np.iinfo(self.dtype).max)

    @property
    def steps(self) -> int:
        return self.last - self.first

    @property
    def is_flat(self) -> Value:
        return self.b.equal(self.low, self.high)

    @property
    def _width(self) -> Value:
        return self.b.cast(self.high - self.low, FLOAT64)

    @property
    def _extended_width(self) -> Value:
        return self._width * ((self.steps + 1) / self.steps)

    def code(self, x: Value | float) -> Value:
        """The int64 that stands for x, which may be outside the type."""
        b, scale = self.b, (self.steps + 1) / self._extended_width
        value, low = (round_half_away(b, b.cast(b.operand(end, FLOAT32), FLOAT64) * scale) for end in (x, self.low))
        return b.cast(b.select(self.is_flat, 0, value - low), INT64) + self.first

    def clamped(self, code: Value) -> Value:
        return self.b.cast(self.b.clip(code, self.first, self.last), self.dtype)

    def value(self, code: Value) -> Value:
        b, step = self.b, self._extended_width / (self.steps + 1)
        low = round_half_away(b, self.low / b.cast(step, FLOAT32)) * b.cast(step, FLOAT32)
        exact = b.cast(low, FLOAT64) + (b.cast(code, FLOAT64) - self.first) * step
        return b.select(self.is_flat, self.low, b.cast(exact, FLOAT32))

    def codes(self, x: Value) -> Value:
        b = self.b
        scale = b.cast(b.select(self.is_flat, 0, self.steps / self._width), FLOAT32)
        shifted = round_half_away(b, x * scale) - (round_half_away(b, self.low * scale) - self.first)
        return b.cast(b.clip(shifted, self.first, min(self.last, LARGEST_INT32_AS_FLOAT)), self.dtype)

    def values(self, codes: Value) -> Value:
        b, step = self.b, self.b.cast(self._width / self.steps, FLOAT32)
        low = b.select(self.is_flat, self.low, round_half_away(b, self.low / step) * step)
        return (low - self.first * step) + b.cast(codes, FLOAT32) * step

    def centred(self, codes: Value, dtype: DType) -> Value:
        """The codes, less that of zero."""
        return self.b.cast(codes, dtype) - self.b.cast(self.code(0), dtype)

    def times(self, other: Range) -> Range:
        step = (self.high - self.low) / self.steps * ((other.high - other.low) / other.steps)
        return Range(step * -(1 << 31), step * ((1 << 31) - 1), INT32)

    def narrowed(self, codes: Value, low: Value, high: Value) -> Value:
        """int32 codes as uint8 codes of another range, in fixed point."""
        b, target = self.b, Range(low, high, UINT8)

        def fixed(x: Value) -> Value:
            return b.cast(b.select(target.is_flat, 0, x), INT64)

        one = 1 << FRACTION_BITS
        scale = fixed(255.0 * one * self._width / target._width)
        middle = fixed((self.low + self.high) / 2 * b.cast(255 / target._width, FLOAT32) * one)
        start = fixed(round_half_away(b, one * (b.cast(low, FLOAT64) * 255) / target._width))
        return target.clamped(((b.cast(codes, INT64) * scale >> 32) + (middle - start + one // 2)) >> FRACTION_BITS)
