import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, raw, table

REAL, COMPLEX = floats(2, 4, 5, 6), floats(2, 4, 5, 6, dtype=np.complex64)
RANKS = {1: "", 2: "2D", 3: "3D"}

test_complex = table(
    [
        case(getattr(raw, kind + name), input=COMPLEX).within(1e-4)
        for kind in ("FFT", "IFFT")
        for name in RANKS.values()
    ],
    case(raw.FFT, input=floats(0, 4, dtype=np.complex128)),
    case(raw.FFT2D, input=floats(4, dtype=np.complex64)).failing(),
    may_defer=False,
)

test_real = table(
    [
        case(getattr(raw, kind + name), input=x, fft_length=[4, 3, length][-rank:]).within(1e-4)
        for kind, x, length in [("RFFT", REAL, 5), ("IRFFT", COMPLEX, 10)]
        for rank, name in RANKS.items()
    ],
    case(raw.IRFFT, input=COMPLEX, fft_length=np.int32([7])),
    case(tf.signal.rfft, floats(3, 8, dtype=np.float64), [16]),
    case(raw.RFFT, input=REAL, fft_length=[8]).failing(),
    case(lambda x: tf.signal.stft(x, 16, 8), floats(2, 50)).deferring(),
    may_defer=False,
)

test_any_axes = table(
    [
        case(getattr(raw, f"{kind}ND"), input=x, fft_length=[5, length], axes=[-2, -1])
        .within(1e-4)
        .like(
            lambda input, fft_length, axes, kind=kind: getattr(tf.signal, f"{kind.lower()}2d")(
                input, *[fft_length] * ("R" in kind)
            )
        )
        for kind, x, length in [("FFT", COMPLEX, 6), ("IFFT", COMPLEX, 6), ("RFFT", REAL, 6), ("IRFFT", COMPLEX, 10)]
    ]
)
