"""WAV files, and the mel filter bank of Mfcc."""

import io
import struct
import wave

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size

FULL_SCALE = 1 << 15


def decode_wav(contents: Array, *, channels: int, samples: int) -> tuple[Array, int]:
    """-1 keeps the file's own count. Missing samples are silent, and missing channels repeat the last."""
    try:
        with wave.open(io.BytesIO(contents.item())) as file:
            stored_channels, width, rate, frames, *_ = file.getparams()
            data = file.readframes(frames)
    except (wave.Error, EOFError, RuntimeError, struct.error) as error:
        raise InvalidArgumentError(f"not a WAV file of PCM samples: {error or 'it is cut short'}") from None
    if width != 2:
        raise InvalidArgumentError(f"a WAV file must have 16 bits a sample, not {width * 8}")
    if len(data) < frames * stored_channels * width:
        raise InvalidArgumentError("the WAV file is cut short")
    stored = np.frombuffer(data, np.int16).reshape(frames, stored_channels)
    shape = frames if samples == -1 else samples, stored_channels if channels == -1 else channels
    check_tensor_size(shape, 4)
    audio = np.zeros(shape, np.float32)
    audio[:frames] = stored[: len(audio), np.minimum(np.arange(shape[1]), stored_channels - 1)]
    return audio / FULL_SCALE, rate


def encode_wav(audio: Array, rate: Array) -> bytes:
    if rate < 1 or not 0 < audio.shape[1] < 1 << 15:
        raise InvalidArgumentError(f"cannot write {audio.shape[1]} channels at {rate} Hz as a WAV file")
    scaled = audio.astype(np.float64) * FULL_SCALE
    samples = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    buffer = io.BytesIO()
    try:
        with wave.open(buffer, "wb") as file:
            file.setparams((audio.shape[1], 2, int(rate), len(audio), "NONE", ""))
            file.writeframes(samples.tobytes())
    except struct.error:
        raise InvalidArgumentError(f"shape {list(audio.shape)} at {rate} Hz is too much for a WAV file") from None
    return buffer.getvalue()


def mel_weights(rate: Array, *, bins: int, bands: int, low: float, high: float) -> Array:
    """[bins, bands]: triangles that are evenly spaced on the mel scale."""
    if rate < 1 or bins < 2 or bands < 1 or not 0 <= low < high:
        raise InvalidArgumentError(
            f"no filter bank has {bands} bands from {low} to {high} Hz, {bins} bins at {rate} Hz"
        )
    check_tensor_size((bins, bands), 8)
    spacing = 0.5 * int(rate) / (bins - 1)
    first, last = int(1.5 + low / spacing), int(high / spacing)
    if last >= bins:
        raise InvalidArgumentError(f"upper_frequency_limit {high} is above half the sample rate, {rate}")
    weights = np.zeros((bins, bands))
    start, stop, mels = (np.log1p(hertz / 700) for hertz in (low, high, np.arange(first, last + 1) * spacing))
    position = (mels - start) / (stop - start) * (bands + 1)
    weights[first : last + 1] = np.maximum(1 - np.abs(position[:, None] - np.arange(1, bands + 1)), 0)
    return weights
