"""Resizing in every mode, and its gradients. Each result is a weighted sum of taps, along one axis at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims, sampling
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

CUBIC_TABLE_SIZE = 1024  # TensorFlow looks its bicubic weights up, so the coordinates are rounded to this grid
LEAST_TOTAL = 1000 * float(np.finfo(np.float32).tiny)  # weights that sum to less are not normalized


class Taps(NamedTuple):
    """For each result along an axis, the pixels that it reads and their weights: both [size, taps]."""

    sources: Value
    weights: Value


@lowers("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic", "ResizeArea")
def resize(
    b: Lowering, x: Value, size: Value, *, op: str, align_corners: bool, half_pixel_centers: bool = False
) -> Value:
    x, pixels = b.with_rank(x, 4), _convention(align_corners, half_pixel_centers)
    wanted = _size(b, size, x.shape)
    if op == "ResizeNearestNeighbor":
        return b.emit(p.Resize("nearest", wanted, pixels), x)
    if op == "ResizeBilinear":
        return b.emit(p.Resize("bilinear", wanted, pixels), b.cast(x, FLOAT32))
    return _resample(b, x, [_TAPS[op](b, *sizes, pixels) for sizes in zip(x.shape[1:], wanted)])


@lowers("ResizeNearestNeighborGrad", "ResizeBilinearGrad", "ResizeBicubicGrad")
def resize_grad(
    b: Lowering, gradient: Value, image: Value, *, op: str, align_corners: bool, half_pixel_centers: bool
) -> Value:
    gradient, pixels = b.with_rank(gradient, 4), _convention(align_corners, half_pixel_centers)
    if "Nearest" in op:
        extent, dtype = _size(b, image, gradient.shape), gradient.dtype
    else:
        extent, dtype = b.with_rank(image, 4).shape[1:3], image.dtype
    taps = [_TAPS[op.removesuffix("Grad")](b, *sizes, pixels) for sizes in zip(extent, gradient.shape[1:])]
    return b.cast(_distribute(b, b.widen(gradient), taps, extent), dtype)


def _convention(align_corners: bool, half_pixel_centers: bool) -> str:
    if align_corners and half_pixel_centers:
        raise InvalidArgumentError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


def _size(b: Lowering, size: Value, image: Shape) -> Shape:
    wanted = b.dims(b.with_shape(size, [2]))
    for length in (*wanted, *image[1:]):
        b.require(dims.nonnegative(length - 1), "cannot resize {} to {}", image, wanted)
    return wanted


def _resample(b: Lowering, x: Value, taps: Sequence[Taps]) -> Value:
    x = b.cast(x, FLOAT32)
    for axis, (index, weights) in enumerate(taps, 1):
        weighted = b.take(x, index, axis) * b.reshape(weights, (*weights.shape, *[1] * (3 - axis)))
        x = b.reduce("sum", weighted, [axis + 1])
    return x


def _distribute(b: Lowering, x: Value, taps: Sequence[Taps], extent: Shape) -> Value:
    """The transpose of `_resample`."""
    for axis, (index, weights), length in zip((1, 2), taps, extent):
        rows = b.move_axis(x, axis, 0)
        shares = b.expand(rows, 1) * b.reshape(b.cast(weights, x.dtype), (*weights.shape, 1, 1, 1))
        operands = b.reshape(index, [index.size]), b.reshape(shares, (index.size, *rows.shape[1:]))
        x = b.move_axis(b.emit(p.Scatter("add"), b.zeros((length, *rows.shape[1:]), x.dtype), *operands), 0, axis)
    return x


def _nearest_gradient_taps(b: Lowering, extent: Size, size: Size, pixels: str) -> Taps:
    return Taps(b.expand(sampling.nearest(b, extent, size, pixels), 1), b.full((size, 1), 1, FLOAT32))


def _bilinear_taps(b: Lowering, extent: Size, size: Size, pixels: str) -> Taps:
    before, after, share = sampling.between(b, sampling.coordinates(b, extent, size, pixels), extent)
    return Taps(b.stack([before, after], 1), b.stack([1 - share, share], 1))


def _bicubic_taps(b: Lowering, extent: Size, size: Size, pixels: str) -> Taps:
    at = b.expand(sampling.coordinates(b, extent, size, pixels), 1)
    whole, offsets = b.map("floor", at), b.const([-1, 0, 1, 2], FLOAT32)
    distance = b.map("abs", b.map("round", (at - whole) * CUBIC_TABLE_SIZE) / CUBIC_TABLE_SIZE - offsets)
    taps = whole + offsets
    if pixels == "half_pixel":
        weights = _normalized(b, b.select((taps >= 0) & (taps < extent), _keys(b, distance), 0))
    else:
        weights = _keys(b, distance, -0.75)
    return Taps(sampling.clamped(b, taps, extent), weights)


def _area_taps(b: Lowering, extent: Size, size: Size, pixels: str) -> Taps:
    step, cells = sampling.step(b, extent, size, pixels), b.iota(size, FLOAT32, 1)
    start, stop = cells * step, (cells + 1) * step
    count = dims.ceildiv(extent, dims.maximum(size - (pixels == "align_corners"), 1)) + 1
    taps = b.map("floor", start) + b.iota(count, FLOAT32)
    overlap = b.maximum(b.minimum(taps + 1, stop) - b.maximum(taps, start), 0)
    # A spare tap repeats the last real one, so that it brings in no NaN from outside the cell.
    return Taps(sampling.clamped(b, b.minimum(taps, b.map("ceil", stop) - 1), extent), overlap / step)


_TAPS = {
    "ResizeNearestNeighbor": _nearest_gradient_taps,
    "ResizeBilinear": _bilinear_taps,
    "ResizeBicubic": _bicubic_taps,
    "ResizeArea": _area_taps,
}


def _normalized(b: Lowering, weights: Value) -> Value:
    total = b.reduce("sum", weights, [1], keep=True)
    return b.select(b.map("abs", total) >= LEAST_TOTAL, weights * (1 / total), 0)


def _keys(b: Lowering, x: Value, a: float = -0.5) -> Value:
    far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return b.select(x >= 2, 0, b.select(x >= 1, far, ((a + 2) * x - (a + 3)) * x * x + 1))


def _mitchell(b: Lowering, x: Value) -> Value:
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return b.select(x >= 2, 0, b.select(x >= 1, far, (7 / 6 * x - 2) * x * x + 8 / 9))


def _lanczos(radius: int, b: Lowering, x: Value) -> Value:
    angle = x * math.pi
    ripple = radius * b.map("sin", angle) * b.map("sin", angle / radius) / (angle * angle)
    return b.select(x > radius, 0, b.select(x <= 1e-3, 1, ripple))


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Lowering, Value], Value]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda b, x: b.select(x >= 1.5, 0, b.map("exp", x * x * -2))),
    "box": (1, lambda b, x: (b.cast(x < 0.5, FLOAT32) + b.cast(x <= 0.5, FLOAT32)) * 0.5),
    "triangle": (1, lambda b, x: b.maximum(1 - x, 0)),
    "keyscubic": (2, _keys),
    "mitchellcubic": (2, _mitchell),
}


@lowers("ScaleAndTranslate", "ScaleAndTranslateGrad")
def scale_and_translate(
    b: Lowering, x: Value, target: Value, scale: Value, translation: Value, *,
    op: str, kernel_type: str, antialias: bool,
) -> Value:  # fmt: skip
    """The target is the new size, or for the gradient the original image."""
    if kernel_type.lower() not in FILTERS:
        raise InvalidArgumentError(f"kernel_type {kernel_type!r} is not one of {', '.join(FILTERS)}")
    radius, weight_at = FILTERS[kernel_type.lower()]
    x, scale, translation = b.with_rank(x, 4), b.with_shape(scale, [2]), b.with_shape(translation, [2])
    b.check(scale > 0, "the scale {} must be greater than zero", scale)

    def taps(axis: int, extent: Size, size: Size) -> Taps:
        step = 1 / b.pick(scale, 0, axis)
        width = b.maximum(step, 1) if antialias else b.const(1, FLOAT32)
        reach = width * radius
        count = b.dim(b.cast(b.minimum(b.map("ceil", reach) * 2 + 1, extent), dtypes.INT64))
        at = (b.iota(size, FLOAT32, 1) + 0.5) * step - step * b.pick(translation, 0, axis)
        first = b.clip(b.map("ceil", at - reach - 0.5), 0, extent - 1)
        last = b.clip(b.map("floor", at + reach - 0.5), 0, extent - 1)
        sources = first + b.iota(count, FLOAT32)
        weights = weight_at(b, b.map("abs", (sources + 0.5 - at) * (1 / width)))
        weights = b.select((sources <= last) & (at >= 0) & (at <= extent), weights, 0)
        return Taps(sampling.clamped(b, sources, extent), _normalized(b, weights))

    if op.endswith("Grad"):
        extent = b.with_rank(target, 4).shape[1:3]
        return _distribute(b, x, list(map(taps, (0, 1), extent, x.shape[1:3])), extent)
    return _resample(b, x, list(map(taps, (0, 1), x.shape[1:3], _size(b, target, x.shape))))
