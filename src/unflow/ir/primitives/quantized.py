"""Rounding to 8 bits, and the products that a backend can therefore compute in integers. Values stay float32."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from unflow.ir.primitive import Composite, Condition
from unflow.ir.primitives.neural import Conv, MatMul, Windowed
from unflow.ir.types import TensorType

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value

PEAK_LEVEL = 127
LEAST_STEP = 1e-30  # for a row of zeros


class Grid(NamedTuple):
    """Evenly spaced float32 numbers from `low` to `high`, zero among them. `inverse` is `1 / step`, as rounded."""

    low: float
    high: float
    step: float
    inverse: float
    divides: bool = False  # by the step, in place of multiplying by its inverse; that decides some ties

    @property
    def zero(self) -> int:
        """How many of the numbers are negative."""
        return int(np.floor(np.float32(-self.low) * np.float32(self.inverse) + np.float32(0.5)))

    @property
    def count(self) -> int:  # type: ignore[override]
        return round((self.high - self.low) * self.inverse) + 1


def levels(b: Builder, x: Value, grid: tuple[Any, ...], axes: int) -> tuple[Value, Value]:
    """Whole numbers, and the step that takes them back to about x.

    Without a grid, each block of the last `axes` axes has its own step, and its largest element has level 127 or -127.
    """
    if grid:
        at = Grid(*grid)
        above = b.clip(x, at.low, at.high) - at.low
        steps = above / at.step if at.divides else above * at.inverse
        return b.map("floor", steps - at.zero + 0.5), b.const(at.step, x.dtype)
    peak = b.reduce("max", b.map("abs", x), range(x.rank - axes, x.rank), keep=True)
    step = b.maximum(peak * (1 / PEAK_LEVEL), LEAST_STEP)
    return b.map("round", x * (1 / step)), step


class FakeQuantize(Composite):
    """The nearest point of a `Grid`. With none, see `levels`."""

    grid: tuple[Any, ...]
    axes: int = 0

    def infer(self, x: TensorType) -> TensorType:
        return x

    def decompose(self, b: Builder, x: Value) -> Value:
        whole, step = levels(b, x, self.grid, self.axes)
        return whole * step


class QuantizedMatMul(Composite):
    """`FakeQuantize(x) @ (weights * scales)`, for int8 weights[k, n] and float32 scales[n], both constant.

    The grid has at most 256 points. With none, each row of x has its own step.
    """

    grid: tuple[Any, ...]

    def infer(self, x: TensorType, weights: TensorType, scales: TensorType) -> TensorType:
        return MatMul().infer(x, weights.with_dtype(x.dtype))

    def conditions(self, x: TensorType, weights: TensorType, scales: TensorType) -> Iterable[Condition]:
        return MatMul().conditions(x, weights.with_dtype(x.dtype))

    def decompose(self, b: Builder, x: Value, weights: Value, scales: Value) -> Value:
        return b.emit(FakeQuantize(self.grid, 0 if self.grid else 1), x) @ (b.cast(weights, x.dtype) * scales)


class QuantizedConv(Windowed, Composite):
    """As `QuantizedMatMul`, for a convolution without groups. With no grid, each image has its own step."""

    grid: tuple[Any, ...]

    @property
    def conv(self) -> Conv:
        return Conv(self.size, self.strides, self.dilations, self.padding)

    def infer(self, x: TensorType, weights: TensorType, scales: TensorType) -> TensorType:
        return self.conv.infer(x, weights.with_dtype(x.dtype))

    def conditions(self, x: TensorType, weights: TensorType, scales: TensorType) -> Iterable[Condition]:
        return self.conv.conditions(x, weights.with_dtype(x.dtype))

    def decompose(self, b: Builder, x: Value, weights: Value, scales: Value) -> Value:
        rounded = b.emit(FakeQuantize(self.grid, 0 if self.grid else x.rank - 1), x)
        return b.emit(self.conv, rounded, b.cast(weights, x.dtype) * scales)
