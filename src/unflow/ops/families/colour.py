"""Colour spaces and colour adjustments."""

from unflow.core.errors import InvalidArgumentError
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("RGBToHSV")
def rgb_to_hsv(b: Lowering, images: Value) -> Value:
    hue, low, high = _hue_and_range(b, _three_channels(b, images, 1))
    return b.concat([hue, _saturation(b, low, high), high], -1)


@lowers("HSVToRGB")
def hsv_to_rgb(b: Lowering, images: Value) -> Value:
    hue, saturation, value = b.split(_three_channels(b, images, 1), -1, [1, 1, 1])
    return (1 - saturation + saturation * _pure_colour(b, hue)) * value


@lowers("AdjustHue")
def adjust_hue(b: Lowering, images: Value, delta: Value) -> Value:
    hue, low, high = _hue_and_range(b, b.widen(_three_channels(b, images, 3)))
    turned = hue + b.with_rank(delta, 0)
    return b.cast(low + (high - low) * _pure_colour(b, turned - b.map("floor", turned)), images.dtype)


@lowers("AdjustSaturation")
def adjust_saturation(b: Lowering, images: Value, scale: Value) -> Value:
    hue, low, high = _hue_and_range(b, b.widen(_three_channels(b, images, 3)))
    chroma = b.clip(_saturation(b, low, high) * b.with_rank(scale, 0), 0, 1) * high
    return b.cast(high - chroma + chroma * _pure_colour(b, hue), images.dtype)


@lowers("AdjustContrastv2")
def adjust_contrast(b: Lowering, images: Value, factor: Value) -> Value:
    wide = b.widen(_at_least(images, 3))
    mean = b.reduce("mean", wide, [-3, -2], keep=True)
    return b.cast((wide - mean) * b.with_rank(factor, 0) + mean, images.dtype)


def _at_least(images: Value, rank: int) -> Value:
    if images.rank < rank:
        raise InvalidArgumentError(f"the images must have at least {rank} axes, but they are {images.type}")
    return images


def _three_channels(b: Lowering, images: Value, rank: int) -> Value:
    return b.with_shape(images, (*_at_least(images, rank).shape[:-1], 3))


def _hue_and_range(b: Lowering, images: Value) -> tuple[Value, Value, Value]:
    """The hue in [0, 1], and the least and the greatest channel."""
    red, green, blue = b.split(images, -1, [1, 1, 1])
    low, high = b.minimum(b.minimum(red, green), blue), b.maximum(b.maximum(red, green), blue)
    sixth = 1 / (high - low) * (1 / 6)
    not_red = b.select(b.equal(green, high), sixth * (blue - red) + 2 / 6, sixth * (red - green) + 4 / 6)
    hue = b.select(high > low, b.select(b.equal(red, high), sixth * (green - blue), not_red), 0)
    return b.select(hue < 0, hue + 1, hue), low, high


def _saturation(b: Lowering, low: Value, high: Value) -> Value:
    return b.select(high > 0, (high - low) / high, 0)


def _pure_colour(b: Lowering, hue: Value) -> Value:
    """Red dips around the middle of the six sectors; green and blue peak on either side of it."""
    centres, slopes, heights = (b.const(row, hue.dtype) for row in ([3, 2, 4], [1, -1, -1], [-1, 2, 2]))
    return b.clip(b.map("abs", hue * 6 - centres) * slopes + heights, 0, 1)
