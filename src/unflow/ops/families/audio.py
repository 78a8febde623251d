"""WAV files, spectrograms and cepstral coefficients. The last two compute in float64, as TensorFlow's do."""

import math

from unflow.core.dtypes import FLOAT32, FLOAT64, INT32, STRING
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.kernels import audio as kernels
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

LEAST_BAND_ENERGY = 1e-12


@lowers("DecodeWav")
def decode_wav(b: Lowering, contents: Value, *, desired_channels: int, desired_samples: int) -> tuple[Value, ...]:
    if min(desired_channels, desired_samples) < -1:
        raise InvalidArgumentError(f"cannot decode {desired_samples} samples of {desired_channels} channels")
    results = [(FLOAT32, [None if size == -1 else size for size in (desired_samples, desired_channels)]), (INT32, [])]
    contents = b.with_rank(contents, 0)
    return b.kernel(kernels.decode_wav, contents, results=results, channels=desired_channels, samples=desired_samples)


@lowers("EncodeWav")
def encode_wav(b: Lowering, audio: Value, rate: Value) -> tuple[Value, ...]:
    return b.kernel(kernels.encode_wav, b.with_rank(audio, 2), b.with_rank(rate, 0), results=[(STRING, [])])


@lowers("AudioSpectrogram")
def spectrogram(b: Lowering, audio: Value, *, window_size: int, stride: int, magnitude_squared: bool) -> Value:
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(f"no spectrogram has a window of {window_size} and a stride of {stride}")
    channels = b.transpose(b.with_rank(audio, 2), (1, 0))
    count = dims.maximum((channels.shape[1] - window_size) // stride + 1, 0)
    frames = b.take(channels, b.iota(count, trailing=1) * stride + b.iota(window_size), 1)
    hann = 0.5 - 0.5 * b.map("cos", b.iota(window_size, FLOAT64) * (2 * math.pi / window_size))
    length = 1 << (window_size - 1).bit_length()
    padded = b.pad(b.cast(frames, FLOAT64) * hann, [(0, 0), (0, 0), (0, length - window_size)])
    spectrum = b.emit(p.FFT("rfft", length), padded)
    real, imaginary = b.map("real", spectrum), b.map("imag", spectrum)
    power = b.cast(real * real + imaginary * imaginary, FLOAT32)
    return power if magnitude_squared else b.map("sqrt", power)


@lowers("Mfcc")
def mfcc(
    b: Lowering, power: Value, rate: Value, *, upper_frequency_limit: float, lower_frequency_limit: float,
    filterbank_channel_count: int, dct_coefficient_count: int,
) -> Value:  # fmt: skip
    power, bands = b.with_rank(power, 3), filterbank_channel_count
    if not 0 < dct_coefficient_count <= bands:
        raise InvalidArgumentError(f"cannot take {dct_coefficient_count} coefficients from {bands} bands")
    (weights,) = b.kernel(
        kernels.mel_weights, b.with_rank(rate, 0), results=[(FLOAT64, [power.shape[2], bands])],
        bins=power.shape[2], bands=bands, low=lower_frequency_limit, high=upper_frequency_limit,
    )  # fmt: skip
    energies = b.map("sqrt", b.cast(power, FLOAT64)) @ weights
    angles = (b.iota(bands, FLOAT64, 1) + 0.5) * b.iota(dct_coefficient_count, FLOAT64) * (math.pi / bands)
    cosines = b.map("cos", angles) * math.sqrt(2 / bands)
    return b.cast(b.map("log", b.maximum(energies, LEAST_BAND_ENERGY)) @ cosines, FLOAT32)
