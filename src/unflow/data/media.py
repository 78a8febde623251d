"""Folders of images and WAV files: each file is a row."""

import logging
import os
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.data.table import VALUE, Request, Table, listed, only_required
from unflow.formats.tables import objects

log = logging.getLogger("unflow")
SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp", ".wav"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DECODED_AT_ONCE = 32

Dims = tuple[int | None, ...]


def read_media(path: Path, request: Request) -> Iterator[Table]:
    root, names = (path, _file_names(path)) if path.is_dir() else (path.parent, [path.name])
    if not names:
        raise InvalidArgumentError(f"{path} holds no images or WAV files")
    field = only_required(request.fields)
    if field is None and not request.options.mapping:
        raise InvalidArgumentError(
            f"the model takes {listed(request.fields)}; say which gets the files, with --map NAME={VALUE}"
        )
    column = field.name if field and request.features and not request.options.mapping else VALUE
    mapped = [each for each in request.fields if VALUE in request.options.mapping.get(each.name, ())]
    field = mapped[0] if mapped else field or request.fields[0]
    shape = field.shape if request.features else request.specs[field.name].shape
    decoder = _Decoder(field.dtype, shape, request)
    step = request.options.batch_size or _DECODED_AT_ONCE
    for start in range(0, len(names), step):
        part = names[start : start + step]
        cells: list[Any] = [
            (root / name).read_bytes() if field.is_text else decoder.decode(root / name) for name in part
        ]
        labels = objects([os.fsencode(name) for name in part])
        if decoder.has_batch_axis or request.features:
            table = Table(str(root), {column: objects(cells), "file": labels}, part, "file", keep=["file"])
            table.progress = (start + len(part)) / len(names)
            yield table
        else:
            for row, cell in enumerate(cells):
                table = Table(str(root), {column: cell, "file": labels[row : row + 1]}, [part[row]], "file")
                table.layout, table.keep, table.progress = "single", ["file"], (start + row + 1) / len(names)
                yield table


def _file_names(root: Path) -> list[str]:
    names = []
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        wanted = [name for name in files if name[0] != "." and Path(name).suffix.lower() in SUFFIXES]
        names += [Path(folder, name).relative_to(root).as_posix() for name in wanted]
    return sorted(names)


class _Decoder:
    """The input's shape says how large an image or a sound must be, and whether it has a batch axis."""

    def __init__(self, dtype: dtypes.DType, shape: Dims | None, request: Request) -> None:
        self._dtype, self._shape = dtype, shape
        self._pixel_range = request.options.pixel_range
        self._batch_axes = 0 if request.features else 1
        self._said: set[str] = set()
        self._rate: int | None = None
        self.has_batch_axis = True

    def decode(self, path: Path) -> Array:
        return self._sound(path) if path.suffix.lower() == ".wav" else self._image(path)

    def _row_shape(self, is_whole: bool, free: Dims) -> Dims:
        self.has_batch_axis = not is_whole
        return free if self._shape is None else self._shape[0 if is_whole else self._batch_axes :]

    def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            log.warning("%s", note)

    def _image(self, path: Path) -> Array:
        from PIL import Image, ImageOps

        given = self._shape or ()
        shape = self._row_shape(len(given) == 3 and given[-1] in _MODES, (None, None, 3))
        channels_first = len(shape) == 3 and shape[0] in _MODES and shape[2] not in _MODES
        height, width, channels, *rest = (
            (*shape[1:], shape[0]) if channels_first else (*shape, 1, 1, 1)[: max(3, len(shape))]
        )
        if len(shape) < 2 or rest or (channels or 3) not in _MODES:
            raise InvalidArgumentError(
                f"{path} is an image, but the model takes {dtypes.describe(self._dtype, self._shape)}"
            )
        try:
            with Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
                if image.mode.startswith("I;16"):  # Pillow's conversion would clip it to white
                    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                image = image.convert(_MODES[channels or 3])
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InvalidArgumentError(f"cannot read the image {path}: {error}") from None
        pixels = np.atleast_3d(np.asarray(image))
        if pixels.shape[:2] != (size := (height or image.height, width or image.width)):
            pixels = _resized(pixels, size)
        if self._pixel_range:
            low, high = self._pixel_range
            pixels = pixels.astype(np.float32) / 255 * (high - low) + low
        elif dtypes.is_float(self._dtype):
            self._say("pixels go in as 0 to 255; if the model wants others, pass --pixel-range 0,1 or -1,1")
        if dtypes.is_integer(self._dtype):
            pixels = np.rint(pixels)
        return pixels.transpose(2, 0, 1) if channels_first else pixels if len(shape) == 3 else pixels[..., 0]

    def _sound(self, path: Path) -> Array:
        given = self._shape or ()
        shape = self._row_shape(len(given) == 1 or (len(given) == 2 and given[1] in (1, 2)), (None,))
        if len(shape) not in (1, 2):
            raise InvalidArgumentError(
                f"{path} is a sound, but the model takes {dtypes.describe(self._dtype, self._shape)}"
            )
        samples = self._samples(path)
        if len(shape) == 1 or shape[1] == 1:
            samples = samples.mean(axis=1, keepdims=True)
        if shape[0] not in (None, len(samples)):
            self._say(f"sounds are cut, or padded with silence, to the model's {shape[0]:,} samples")
            samples = np.pad(samples[: shape[0]], [(0, max(0, (shape[0] or 0) - len(samples))), (0, 0)])
        if dtypes.is_integer(self._dtype):
            samples = np.floor(samples * 32768)
        return samples if len(shape) == 2 else samples[:, 0]

    def _samples(self, path: Path) -> Array:
        """From -1 to 1, a column for each channel."""
        try:
            with wave.open(str(path)) as sound:
                width, channels, rate = sound.getsampwidth(), sound.getnchannels(), sound.getframerate()
                raw = np.frombuffer(sound.readframes(sound.getnframes()), np.uint8).reshape(-1, channels, width)
            wide = np.zeros((len(raw), channels, 4), np.uint8)
            wide[..., 4 - width :] = raw ^ 128 if width == 1 else raw  # only 8-bit samples are unsigned
        except (wave.Error, EOFError, ValueError, RuntimeError) as error:
            raise InvalidArgumentError(f"{path} is not a WAV file of integer (PCM) samples: {error}") from None
        self._rate = self._rate or rate
        if rate != self._rate:
            raise InvalidArgumentError(f"{path} is sampled at {rate} Hz, but the files before it at {self._rate} Hz")
        return wide.view("<i4")[..., 0].astype(np.float32) / 2**31


def _resized(pixels: Array, size: tuple[int, int]) -> Array:
    """As `tf.image.resize` does by default. Pillow's bilinear filter blurs when it shrinks, so it differs."""
    for axis, new in enumerate(size):
        old = pixels.shape[axis]
        centres = np.clip((np.arange(new, dtype=np.float32) + 0.5) * np.float32(old / new) - 0.5, 0, old - 1)
        below = centres.astype(np.intp)
        low, high = (pixels.take(index, axis).astype(np.float32) for index in (below, np.minimum(below + 1, old - 1)))
        pixels = low + (high - low) * (centres - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    return pixels
