"""PNG, with the conversions between depths and channel counts that TensorFlow asks of libpng."""

import io
import struct
import zlib
from typing import Any

import numpy as np

from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_image_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
PALETTE = 3
LUMA = np.array([9797, 19234, 3737])  # 15 bits after the point
CHUNK_BYTES = 8192


def decode(data: bytes, channels: int, dtype: DType) -> Array:
    pixels, key, info = _stored(data)
    channels = channels or pixels.shape[2]
    has_alpha, opaque = pixels.shape[2] % 2 == 0, int(np.iinfo(pixels.dtype).max)
    colours = pixels[..., :-1] if has_alpha else pixels
    if channels < 3 <= colours.shape[2]:
        colours = _grey(colours, 0.45455 if "srgb" in info else info.get("gamma", 1))
    parts = [colours] * (3 if channels >= 3 > colours.shape[2] else 1)
    if channels % 2 == 0:
        shown = np.ones_like(colours[..., :1], bool) if key is None else (pixels != key).any(-1, keepdims=True)
        if key is None and data[24] < 8:
            opaque = 2 ** data[24] - 1  # TensorFlow fills in the greatest value of the file's own depth
        parts.append(pixels[..., -1:] if has_alpha else (shown * opaque).astype(pixels.dtype))
    pixels = np.concatenate(parts, -1)
    if pixels.dtype == dtype:
        return pixels
    return (pixels >> 8).astype(dtype) if dtype == np.uint8 else pixels.astype(dtype) * 257


def _stored(data: bytes) -> tuple[Array, Any, dict[Any, Any]]:
    """The file's own channels, of 8 or 16 bits; the colour that stands for transparency, if any; the metadata."""
    from PIL.PngImagePlugin import PngImageFile

    def read(unpacker: str) -> Array:
        again = PngImageFile(io.BytesIO(data))
        again.tile = [tile._replace(args=unpacker) for tile in again.tile]
        return np.asarray(again)

    file = PngImageFile(io.BytesIO(data))
    check_image_size(file.width, file.height)
    depth, kind, key = data[24], data[25], file.info.get("transparency")
    if kind == PALETTE:
        return np.asarray(file.convert("RGBA" if file.has_transparency_data else "RGB")), None, file.info
    # Pillow keeps only the upper bytes of 16-bit colours, so the lower ones take a second reading.
    if depth == 16 and kind == COLOUR_TYPES[2]:
        pixels = read("RGBA").view(">u2").astype(np.uint16)
    elif depth == 16 and kind != COLOUR_TYPES[1]:
        pixels = np.asarray(file).astype(np.uint16) << 8 | read(f"{file.mode};16L")
    else:
        pixels = np.atleast_3d(np.asarray(file.convert("L") if depth == 1 else file))
    return pixels, key, file.info


def _grey(colours: Array, gamma: float) -> Array:
    """In linear light if the file says how it is encoded."""
    top = np.iinfo(colours.dtype).max
    if abs(gamma - 1) < 0.05 or gamma <= 0:
        grey = (colours @ LUMA + (top > 255) * (1 << 14)) >> 15
    else:
        levels = np.arange(top + 1) / top
        linear, encoded = (np.floor(top * levels**power + 0.5).astype(np.int64) for power in (1 / gamma, gamma))
        grey = np.where(np.ptp(colours, -1) > 0, encoded[(linear[colours] @ LUMA + (1 << 14)) >> 15], colours[..., 0])
    return grey.astype(colours.dtype)[..., None]


def encode(images: Array, *, compression: int) -> Array:
    """Pillow cannot write 16-bit colours, and the format is short enough to spell out."""
    if images.shape[-1] not in COLOUR_TYPES or not images.size or not -1 <= compression <= 9:
        raise InvalidArgumentError(f"cannot encode shape {list(images.shape)} as PNG with compression {compression}")
    height, width, channels = images.shape[-3:]
    head = struct.pack(">IIBB3x", width, height, images.itemsize * 8, COLOUR_TYPES[channels])
    files = np.empty(images.shape[:-3], object)
    for index in np.ndindex(*files.shape):
        rows = np.ascontiguousarray(images[index], images.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
        window = min((rows.size + height + 261).bit_length(), 15)
        packer = zlib.compressobj(compression, wbits=window, memLevel=9, strategy=zlib.Z_FILTERED)
        packed = packer.compress(_filtered(rows, channels * images.itemsize)) + packer.flush()
        body = [_chunk(b"IDAT", packed[start : start + CHUNK_BYTES]) for start in range(0, len(packed), CHUNK_BYTES)]
        files[index] = b"".join([SIGNATURE, _chunk(b"IHDR", head), *body, _chunk(b"IEND", b"")])
    return files


def _chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def _filtered(rows: Array, pixel_bytes: int) -> bytes:
    """Each row under the filter that leaves the smallest differences."""
    padded = np.pad(rows, [(1, 0), (pixel_bytes, 0)]).astype(np.int16)
    left, up, corner = padded[1:, :-pixel_bytes], padded[:-1, pixel_bytes:], padded[:-1, :-pixel_bytes]
    nearest = np.argmin([np.abs(left + up - corner - neighbour) for neighbour in (left, up, corner)], 0)
    guesses = 0, left, up, (left + up) >> 1, np.choose(nearest, (left, up, corner))
    differences = np.stack([(rows - guess).astype(np.int8) for guess in guesses])
    best = np.abs(differences, dtype=np.int16).sum(-1).argmin(0)
    return np.column_stack([best.astype(np.int8), differences[best, np.arange(len(rows))]]).tobytes()
