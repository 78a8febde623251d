"""Decodes an image by its content, whichever format the op is named for."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, LimitError, UnsupportedError
from unflow.core.limits import check_image_size
from unflow.kernels import jpeg, png

SIGNATURES = {b"\xff\xd8\xff": "JPEG", png.SIGNATURE: "PNG", b"GIF8": "GIF", b"BM": "BMP", b"RIFF": "WebP"}
JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL ")


def decode(
    contents: Array, *crop: Array,
    formats: tuple[str, ...], channels: int, dtype: DType, frames: str, ratio: int, smooth: bool, fast: bool,
) -> Array:  # fmt: skip
    """`frames` says what becomes of an animation: "all" its frames, the "first", or the "only" one."""
    data = contents.item()
    kind = next((kind for signature, kind in SIGNATURES.items() if data.startswith(signature)), None)
    if data.startswith(JPEG_XL_SIGNATURES):
        raise UnsupportedError("JPEG XL images are not supported")
    if kind not in formats:
        raise InvalidArgumentError(f"expected a {' or '.join(formats)} image, got {kind or repr(data[:16])}")
    with _faults_of(kind):
        if kind == "PNG":
            pixels = png.decode(data, channels, dtypes.UINT8 if dtype == dtypes.UINT8 else dtypes.UINT16)
        elif kind == "JPEG":
            pixels = jpeg.decode(data, channels, ratio, smooth, fast, *(window.tolist() for window in crop))
        elif kind == "BMP":
            pixels = _bitmap(data, channels)
        else:
            pixels = _animation(data, kind, channels, frames)
    if formats[0] == "GIF" and pixels.ndim == 3:
        pixels = pixels[None]
    if dtype == dtypes.FLOAT32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype else pixels.astype(dtype) << 8


def jpeg_shape(contents: Array) -> Array:
    with _faults_of("JPEG"):
        file = jpeg.header(contents.item())
    return np.array([file.height, file.width, file.layers])


@contextmanager
def _faults_of(kind: str) -> Iterator[None]:
    from PIL.Image import DecompressionBombError

    try:
        yield
    except DecompressionBombError as error:
        raise LimitError(str(error)) from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, ZeroDivisionError, struct.error) as error:
        raise InvalidArgumentError(f"the {kind} image is damaged: {error}") from None


def _bitmap(data: bytes, channels: int) -> Array:
    """TensorFlow takes the rows as they lie, without a palette."""
    start, _, width, height, _, bits = struct.unpack_from("<iiiiHH", data, 10)
    stored = bits // 8
    channels = channels or stored
    if stored not in (1, 3, 4) or min(width, abs(height)) < 1 or start < 0 or channels == 1 < stored:
        raise InvalidArgumentError(f"cannot decode a {width}x{height} BMP image of {bits} bits to {channels} channels")
    check_image_size(width, abs(height))
    stride = (width * stored + 3) // 4 * 4
    rows = np.frombuffer(data, np.uint8, abs(height) * stride, start).reshape(-1, stride)[:: -1 if height > 0 else 1]
    pixels = rows[:, : width * stored].reshape(-1, width, stored)
    result = np.full((*pixels.shape[:2], channels), 255, np.uint8)
    result[..., :3] = pixels[..., 2::-1]
    if channels == stored == 4:
        result[..., 3] = pixels[..., 3]
    return result


def _animation(data: bytes, kind: str, channels: int, frames: str) -> Array:
    from PIL.GifImagePlugin import GifImageFile
    from PIL.WebPImagePlugin import WebPImageFile

    file = GifImageFile(io.BytesIO(data)) if kind == "GIF" else WebPImageFile(io.BytesIO(data))
    count = 1 if frames == "first" else file.n_frames
    stored = 3 if kind == "GIF" else 4 if file.n_frames > 1 else len(file.mode)
    if channels not in (0, stored):
        raise InvalidArgumentError(f"this {kind} image decodes to {stored} channels, not {channels}")
    if frames == "only" and count > 1:
        raise InvalidArgumentError(f"the {kind} image has {count} frames; only DecodeGif and DecodeImage read those")
    check_image_size(file.width, file.height * count)
    height, width = (0, 0) if kind == "GIF" else (file.height, file.width)  # a GIF is as large as its largest frame
    pictures, drawn = [], np.zeros((file.height, file.width, 1), bool)
    for frame in range(count):
        file.seek(frame)
        picture = np.asarray(file.convert("RGBA"))
        if isinstance(file, GifImageFile):
            left, top, right, bottom = file.dispose_extent or (0, 0, *file.size)
            height, width = max(height, bottom - top), max(width, right - left)
            drawn[top:bottom, left:right] = True
            picture = picture * (drawn & (picture[..., 3:] > 0))
            file.dispose = None  # TensorFlow draws each frame over the one before, whatever the file asks
        pictures.append(picture[..., :stored])
    return (np.stack(pictures) if frames == "all" else pictures[0])[..., :height, :width, :]
