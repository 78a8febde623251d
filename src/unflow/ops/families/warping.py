"""Ops that read an image at computed places: crops, projective transforms, glimpses and patches."""

from collections.abc import Sequence
from typing import NamedTuple

from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32, DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims, sampling, windows
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ops.families.pooling import add_at
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.sliding import Sliding

Ints = Sequence[int]


@lowers("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: Lowering, x: Value, *, op: str, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()
) -> Value:
    sliding = Sliding("NHWC" if "Image" in op else "NDHWC", strides, padding, rates)
    x, window = sliding.channels_last(b, x), sliding.spatial(ksizes, "ksizes")
    seen = windows.patches(b, x, window, sliding.place(b, x.shape[1:-1], window))
    return b.reshape(seen, (*seen.shape[:-2], dims.product(seen.shape[-2:])))


class Crops(NamedTuple):
    """Where crops read their images. The parts broadcast to [boxes, height, width]."""

    image: Value
    y: Value
    x: Value
    inside: Value


def _crops(b: Lowering, shape: Shape, boxes: Value, box_index: Value, size: Shape) -> Crops:
    for length in (*shape[1:3], *size):
        b.require(dims.nonnegative(length - 1), "cannot crop {} to {}", shape, size)
    boxes = b.with_shape(boxes, (None, 4))
    count = boxes.shape[0]
    b.check(b.map("abs", boxes) < float("inf"), "the boxes {} are not all finite", boxes)
    image = b.checked(b.with_shape(box_index, [count]), shape[0], "box index")
    places, inside = [], []
    for axis in (0, 1):
        start, stop = (b.reshape(b.pick(boxes, 1, corner), (count, 1, 1)) for corner in (axis, axis + 2))
        last = shape[axis + 1] - 1
        spaced = start * last + b.iota(size[axis], FLOAT32, 1 - axis) * ((stop - start) * last / (size[axis] - 1))
        at = b.select(b.from_dims(dims.equal(size[axis], 1), dtypes.BOOL), (start + stop) * 0.5 * last, spaced)
        inside.append((at >= 0) & (at <= last))
        places.append(b.select(inside[-1], at, 0))
    return Crops(b.reshape(b.cast(image, dtypes.INT64), (count, 1, 1)), places[0], places[1], inside[0] & inside[1])


def _pixel_number(shape: Shape, image: Value, y: Value, x: Value) -> Value:
    return (image * shape[1] + y) * shape[2] + x


def _read(b: Lowering, images: Value, image: Value, y: Value, x: Value) -> Value:
    pixels = b.reshape(images, (dims.product(images.shape[:3]), images.shape[3]))
    return b.take(pixels, _pixel_number(images.shape, image, y, x))


def _neighbours(b: Lowering, at: Value, extent: Size, method: str) -> tuple[Value, Value, Value]:
    return sampling.between(b, sampling.round_half_away(b, at) if method == "nearest" else at, extent)


@lowers("CropAndResize", method={"bilinear", "nearest"})
def crop_and_resize(
    b: Lowering, images: Value, boxes: Value, box_index: Value, size: Value, *, method: str, extrapolation_value: float
) -> Value:
    images = b.with_rank(images, 4)
    crops = _crops(b, images.shape, boxes, box_index, b.dims(b.with_shape(size, [2])))
    top, bottom, down = _neighbours(b, crops.y, images.shape[1], method)
    left, right, across = _neighbours(b, crops.x, images.shape[2], method)

    def read(y: Value, x: Value) -> Value:
        return b.cast(_read(b, images, crops.image, y, x), FLOAT32)

    def blend(first: Value, second: Value, share: Value) -> Value:
        return first + (second - first) * b.expand(share, -1)

    if method == "nearest":
        result = read(top, left)
    else:
        upper, lower = (blend(read(y, left), read(y, right), across) for y in (top, bottom))
        result = blend(upper, lower, down)
    return b.select(b.expand(crops.inside, -1), result, extrapolation_value)


@lowers("CropAndResizeGradImage", method={"bilinear", "nearest"})
def crop_and_resize_grad_image(
    b: Lowering, gradient: Value, boxes: Value, box_index: Value, image_size: Value, *, method: str, T: DType
) -> Value:
    shape = b.dims(b.with_shape(image_size, [4]))
    gradient = b.with_shape(gradient, (None, None, None, shape[3]))
    crops = _crops(b, shape, b.with_shape(boxes, (gradient.shape[0], 4)), box_index, gradient.shape[1:3])
    gradient = b.select(b.expand(crops.inside, -1), gradient, 0)
    top, bottom, down = _neighbours(b, crops.y, shape[1], method)
    left, right, across = _neighbours(b, crops.x, shape[2], method)
    corners = [
        (y, x, high * wide)
        for y, high in ((top, 1 - down), (bottom, down))
        for x, wide in ((left, 1 - across), (right, across))
    ]
    pixels = b.stack([_pixel_number(shape, crops.image, y, x) for y, x, _ in corners])
    shares = b.expand(b.stack([share for _, _, share in corners]), -1) * gradient
    return b.cast(add_at(b, shape, b.expand(pixels, -1) * shape[3] + b.iota(shape[3]), shares), T)


@lowers("CropAndResizeGradBoxes", method={"bilinear"})
def crop_and_resize_grad_boxes(b: Lowering, gradient: Value, images: Value, boxes: Value, box_index: Value) -> Value:
    images = b.cast(b.with_rank(images, 4), FLOAT32)
    gradient = b.with_shape(gradient, (None, None, None, images.shape[3]))
    crops = _crops(b, images.shape, b.with_shape(boxes, (gradient.shape[0], 4)), box_index, gradient.shape[1:3])
    gradient = b.select(b.expand(crops.inside, -1), gradient, 0)
    *rows, down = sampling.between(b, crops.y, images.shape[1])
    *columns, across = sampling.between(b, crops.x, images.shape[2])
    top_left, top_right, bottom_left, bottom_right = (
        b.reduce("sum", _read(b, images, crops.image, y, x) * gradient, [3]) for y in rows for x in columns
    )
    slopes = (
        (1 - across) * (bottom_left - top_left) + across * (bottom_right - top_right),
        (1 - down) * (top_right - top_left) + down * (bottom_right - bottom_left),
    )
    starts, stops = [], []
    for axis, (slope, size, extent) in enumerate(zip(slopes, gradient.shape[1:], images.shape[1:])):
        lone = b.from_dims(dims.equal(size, 1), dtypes.BOOL)
        share = b.select(lone, 0.5, b.iota(size, FLOAT32, 1 - axis) / (size - 1))
        starts.append(b.reduce("sum", slope * (1 - share), [1, 2]) * (extent - 1))
        stops.append(b.reduce("sum", slope * share, [1, 2]) * (extent - 1))
    return b.stack(starts + stops, 1)


@lowers(
    "ImageProjectiveTransformV2",
    "ImageProjectiveTransformV3",
    interpolation={"NEAREST", "BILINEAR"},
    fill_mode={"CONSTANT", "REFLECT", "WRAP", "NEAREST"},
)
def projective_transform(
    b: Lowering, images: Value, transforms: Value, output_shape: Value, *fill: Value, interpolation: str, fill_mode: str
) -> Value:
    images, transforms = b.with_rank(images, 4), b.with_shape(transforms, (None, 8))
    (batch, height, width, _), count = images.shape, transforms.shape[0]
    b.require(dims.equal(count, batch) | dims.equal(count, 1), "{} transforms do not fit {} images", count, batch)
    size = b.dims(b.with_shape(output_shape, [2]))
    b.require(dims.nonnegative(dims.minimum(*size) - 1), "the output shape {} must be positive", size)
    outside = b.cast(b.with_rank(fill[0], 0), images.dtype) if fill else b.zeros((), images.dtype)
    t = [b.reshape(b.pick(transforms, 1, entry), (count, 1, 1)) for entry in range(8)]
    row, column = b.iota(size[0], FLOAT32, 1), b.iota(size[1], FLOAT32)
    projection = t[6] * column + t[7] * row + 1
    x = _folded(b, (t[0] * column + t[1] * row + t[2]) / projection, width, fill_mode)
    y = _folded(b, (t[3] * column + t[4] * row + t[5]) / projection, height, fill_mode)

    def read(y: Value, x: Value) -> Value:
        return _read_or(b, images, y, x, outside)

    if interpolation == "NEAREST":
        result = read(sampling.round_half_away(b, y), sampling.round_half_away(b, x))
    else:
        top, left = b.map("floor", y), b.map("floor", x)

        def blend(first: Value, second: Value, start: Value, at: Value) -> Value:
            weighted = b.expand(start + 1 - at, -1) * b.cast(first, FLOAT32)
            return weighted + b.expand(at - start, -1) * b.cast(second, FLOAT32)

        upper, lower = (blend(read(line, left), read(line, left + 1), left, x) for line in (top, top + 1))
        result = b.cast(blend(upper, lower, top, y), images.dtype)
    result = b.select(b.expand(b.equal(projection, 0), -1), outside, result)
    return b.reshape(result, (batch, *size, images.shape[3]))


def _read_or(b: Lowering, images: Value, y: Value, x: Value, outside: Value) -> Value:
    """Each image at whole coordinates of its own."""
    batch, height, width, _ = images.shape
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    y, x = (b.cast(b.select(inside, at, 0), dtypes.INT64) for at in (y, x))
    return b.select(b.expand(inside, -1), _read(b, images, b.iota(batch, trailing=2), y, x), outside)


def _folded(b: Lowering, at: Value, extent: Size, mode: str) -> Value:
    """Coordinates outside an axis, brought into it. Wrapping counts its turns by `extent - 1`, as TensorFlow's does."""
    if mode == "CONSTANT":
        return at
    if mode == "REFLECT":
        turns = b.map("floor", b.map("abs", at) / (2 * extent)) * (2 * extent)
        raised, lowered = at + turns, at - turns
        below = b.select(raised < -extent, raised + 2 * extent, -raised - 1)
        above = b.select(lowered >= extent, 2 * extent - lowered - 1, lowered)
        at = b.select(at < 0, below, b.select(at > extent - 1, above, at))
    elif mode == "WRAP":
        turns = b.map("floor", b.map("abs", at) / dims.maximum(extent - 1, 1))
        at = b.select(at < 0, at + (turns + 1) * extent, b.select(at > extent - 1, at - turns * extent, at))
    return b.clip(at, 0, extent - 1)


@lowers("ExtractGlimpse", "ExtractGlimpseV2", noise={"", "zero", "uniform", "gaussian"})
def extract_glimpse(
    b: Lowering, images: Value, size: Value, offsets: Value, *,
    op: str, centered: bool, normalized: bool, uniform_noise: bool, noise: str,
) -> Value:  # fmt: skip
    if uniform_noise and noise not in ("", "uniform"):
        raise InvalidArgumentError(f"uniform_noise contradicts noise={noise!r}")
    images = b.with_rank(images, 4)
    wanted, offsets = b.dims(b.with_shape(size, [2])), b.with_shape(offsets, (images.shape[0], 2))
    places = []
    for axis, (extent, length) in enumerate(zip(images.shape[1:3], wanted)):
        at = b.reshape(b.pick(offsets, 1, axis), (images.shape[0], 1, 1))
        at = at * extent if normalized else at
        by_centre = op == "ExtractGlimpse" or (normalized and centered)
        if centered:
            at = (at / 2 if by_centre else at) + b.operand(extent, FLOAT32) / 2
        at = at - b.operand(length, FLOAT32) / 2 if by_centre else at
        places.append(b.cast(at, dtypes.INT64) + b.iota(length, trailing=1 - axis))
    shape = (images.shape[0], *wanted, images.shape[3])
    return _read_or(
        b, images, places[0], places[1], _noise(b, images, shape, noise or ("uniform" if uniform_noise else "gaussian"))
    )


def _noise(b: Lowering, images: Value, shape: Shape, kind: str) -> Value:
    """Noise like each image: uniform over its range, or normal with the moments of each channel."""
    if kind == "zero":
        return b.zeros((), FLOAT32)
    axes = [1, 2, 3] if kind == "uniform" else [1, 2]
    low, high, mean = (b.reduce(op, images, axes, keep=True) for op in ("min", "max", "mean"))
    draw = "RandomUniform" if kind == "uniform" else "RandomStandardNormal"
    drawn = b.op(draw, b.from_dims(shape, dtypes.INT64), dtype=FLOAT32)
    if kind == "uniform":
        return low + drawn * (high - low)
    deviation = b.map("sqrt", b.reduce("mean", (images - mean) * (images - mean), axes, keep=True))
    return b.clip(mean + drawn * deviation, low, high)
