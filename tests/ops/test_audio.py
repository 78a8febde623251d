import io
import wave

import numpy as np

from tests.oracle import case, floats, ints, raw, strings, table


def wav(width=2):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((2, width, 8000, 10, "NONE", ""))
        file.writeframes(ints(20 * width, dtype=np.uint8, high=256).tobytes())
    return buffer.getvalue()


POWER = floats(1, 3, 129, low=0, high=9)

test_wav = table(
    case(raw.DecodeWav, contents=strings(wav())),
    case(raw.DecodeWav, contents=strings(wav()), desired_channels=3, desired_samples=14),
    case(raw.DecodeWav, contents=strings(wav()), desired_channels=1, desired_samples=4),
    [case(raw.DecodeWav, contents=strings(data)).failing() for data in (b"", wav()[:30], wav()[:-4], wav(1))],
    case(raw.EncodeWav, audio=floats(9, 2), sample_rate=np.int32(16000)),
    case(raw.EncodeWav, audio=floats(0, 1), sample_rate=44100),
    may_defer=False,
)

test_features = table(
    case(raw.AudioSpectrogram, input=floats(100, 2), window_size=30, stride=7),
    case(raw.AudioSpectrogram, input=floats(64, 1), window_size=16, stride=20, magnitude_squared=True),
    case(raw.AudioSpectrogram, input=floats(5, 1), window_size=16, stride=4),
    case(raw.Mfcc, spectrogram=POWER, sample_rate=16000),
    case(
        raw.Mfcc,
        spectrogram=POWER * 0,
        sample_rate=np.int32(8000),
        filterbank_channel_count=10,
        dct_coefficient_count=10,
    ),
    case(raw.Mfcc, spectrogram=POWER, sample_rate=16000, dct_coefficient_count=50).failing(),
    may_defer=False,
)
