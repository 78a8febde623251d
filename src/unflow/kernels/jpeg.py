"""JPEG, with TensorFlow's pixels.

TensorFlow has libjpeg use its fast inverse DCT and smooth upsampling. Pillow offers the fast DCT only together with
blocky upsampling, so subsampled files are decoded to their raw planes, which are smoothed and converted here.
"""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.core.limits import check_image_size

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile


def header(data: bytes) -> JpegImageFile:
    from PIL.JpegImagePlugin import JpegImageFile

    return JpegImageFile(io.BytesIO(data))


def decode(
    data: bytes, channels: int, ratio: int = 1, smooth: bool = True, fast: bool = True, crop: Sequence[int] = ()
) -> Array:
    """`crop` is the top, the left, the height and the width."""
    from PIL import Image

    file = header(data)
    check_image_size(file.width, file.height)
    channels = channels or min(file.layers, 3)
    if channels not in (1, 3):
        raise InvalidArgumentError(f"a JPEG image decodes to 1 or 3 channels, not {channels}")
    size = -(-file.width // ratio), -(-file.height // ratio)
    top, left, height, width = crop or (0, 0, size[1], size[0])
    if min(top, left, height - 1, width - 1) < 0 or top + height > size[1] or left + width > size[0]:
        raise InvalidArgumentError(f"the crop window {list(crop)} does not fit an image of {size[1]}x{size[0]}")
    # libjpeg decodes from the block that holds the left edge up to the right edge, and smooths nothing beyond them.
    lead = left % (8 // ratio * max(layer[1] for layer in file.layer))

    def read(mode: str, stored_as: str = "") -> Array:
        image = Image.frombytes(mode, size, data, "jpeg", mode, stored_as, ratio, fast)
        return np.atleast_3d(np.asarray(image))[:, left - lead : left + width]

    mode = "L" if channels == 1 else "CMYK" if file.layers == 4 else "RGB"
    factors = _upsampling(file, ratio)[: 1 if channels == 1 else None]
    if fast == smooth and ratio < 8 and any(factor != (1, 1) for factor in factors):
        if not fast:
            raise UnsupportedError("INTEGER_ACCURATE without fancy_upscaling is not supported for subsampled images")
        raw = read(mode, "" if channels == 1 else mode)
        planes = [_smoothed(raw[..., number], *factor) for number, factor in enumerate(factors)]
        if channels == 3 and _stores_luma(file):
            planes[:3] = [255 - plane if file.layers == 4 else plane for plane in _to_rgb(*planes[:3])]
        pixels = np.stack(planes, -1, dtype=np.uint8, casting="unsafe")
    else:
        pixels = read(mode)
    pixels = pixels[top : top + height, lead:]
    if mode == "CMYK":
        light = (pixels if "adobe" in file.info else 255 - pixels).astype(np.uint16)
        return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
    return pixels


def _upsampling(file: JpegImageFile, ratio: int) -> list[tuple[int, int]]:
    """How far each plane is stretched down and across. When it shrinks an image, the DCT does what it can of that."""
    widest, tallest = (max(layer[axis] for layer in file.layer) for axis in (1, 2))
    factors = []
    for _, across, down, _ in file.layer:
        down, across, room = tallest // down, widest // across, ratio
        while room > 1 and down % 2 == across % 2 == 0:
            down, across, room = down // 2, across // 2, room // 2
        factors.append((down, across))
    return factors


def _stores_luma(file: JpegImageFile) -> bool:
    if file.layers == 3 and "jfif" in file.info:
        return True
    if "adobe_transform" in file.info:
        return bool(file.info["adobe_transform"])
    return file.layers == 3 and bytes(layer[0] for layer in file.layer) != b"RGB"


def _smoothed(blocky: Array, down: int, across: int) -> Array:
    """A plane that was doubled by repetition, doubled instead with weights of 3 and 1, rounded as libjpeg does."""
    height, width = blocky.shape
    if (down, across) not in ((2, 1), (1, 2), (2, 2)) or (across == 2 and width <= 4):
        return blocky
    plane = blocky[::down, ::across].astype(np.int16)
    if down == 1:
        return (_doubled(plane, 1, 1, 2) >> 2)[:, :width]
    if across == 1:
        return (_doubled(plane, 0, 1, 2) >> 2)[:height]
    return (_doubled(_doubled(plane, 0, 0, 0), 1, 8, 7) >> 4)[:height, :width]


def _doubled(plane: Array, axis: int, even_bias: int, odd_bias: int) -> Array:
    result = np.empty(np.multiply(plane.shape, (2, 1) if axis == 0 else (1, 2)), plane.dtype)
    lines, out = plane.swapaxes(0, axis), result.swapaxes(0, axis)
    thrice = lines * 3
    out[0], out[-1] = lines[0] * 4 + even_bias, lines[-1] * 4 + odd_bias
    np.add(thrice[1:], lines[:-1] + even_bias, out=out[2::2])
    np.add(thrice[:-1], lines[1:] + odd_bias, out=out[1:-1:2])
    return result


def _to_rgb(luma: Array, blue: Array, red: Array) -> list[Array]:
    """JFIF's conversion, with 16 bits after the point."""
    blue, red = np.subtract(blue, 128, dtype=np.int32), np.subtract(red, 128, dtype=np.int32)
    planes = [91881 * red, -22554 * blue - 46802 * red, 116130 * blue]
    for plane in planes:
        plane += 1 << 15
        plane >>= 16
        plane += luma
        np.clip(plane, 0, 255, out=plane)
    return planes


def encode(
    image: Array, quality: Array, *, progressive: bool, optimize: bool, subsample: bool, density: bytes, xmp: bytes
) -> bytes:
    """`density` is the unit and the two resolutions, as the JFIF header holds them."""
    from PIL import Image

    if image.shape[2] not in (1, 3) or not image.size or not 0 <= quality <= 100:
        raise InvalidArgumentError(f"cannot encode shape {list(image.shape)} as a JPEG image of quality {quality}")
    file, grey = io.BytesIO(), image.shape[2] == 1
    Image.fromarray(image[..., 0] if grey else image).save(
        file, "JPEG", quality=int(quality), progressive=progressive, optimize=optimize, xmp=xmp,
        subsampling="4:2:0" if subsample and not grey else "4:4:4",
    )  # fmt: skip
    return file.getvalue()[:13] + density + file.getvalue()[18:]
