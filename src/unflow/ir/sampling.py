"""Where the pixels of a resized image come from. Coordinates are float32, as in TensorFlow, since they get rounded."""

from typing import TYPE_CHECKING

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir.dims import Size

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value


def round_half_away(b: Builder, x: Value) -> Value:
    magnitude = b.map("abs", x)
    whole = b.map("floor", magnitude)
    rounded = b.select(magnitude - whole >= 0.5, whole + 1, whole)
    return b.select(x < 0, -rounded, rounded)


def step(b: Builder, extent: Size, size: Size, pixels: str) -> Value:
    """The distance between neighbouring results, in pixels of the image."""
    if pixels == "align_corners":
        ends = dims.nonnegative(size - 2)
        extent, size = extent - ends, size - ends
    return b.operand(extent, dtypes.FLOAT32) / size


def coordinates(b: Builder, extent: Size, size: Size, pixels: str) -> Value:
    positions = b.iota(size, dtypes.FLOAT32)
    distance = step(b, extent, size, pixels)
    return (positions + 0.5) * distance - 0.5 if pixels == "half_pixel" else positions * distance


def clamped(b: Builder, whole: Value, extent: Size) -> Value:
    """Whole floats as indices into an axis."""
    return b.clip(b.cast(whole, dtypes.INT64), 0, extent - 1)


def nearest(b: Builder, extent: Size, size: Size, pixels: str) -> Value:
    at = (b.iota(size, dtypes.FLOAT32) + (0.5 if pixels == "half_pixel" else 0)) * step(b, extent, size, pixels)
    return clamped(b, round_half_away(b, at) if pixels == "align_corners" else b.map("floor", at), extent)


def between(b: Builder, at: Value, extent: Size) -> tuple[Value, Value, Value]:
    """The pixels before and after each coordinate, and the weight of the second."""
    before = b.map("floor", at)
    return clamped(b, before, extent), clamped(b, b.map("ceil", at), extent), at - before
