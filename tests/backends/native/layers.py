"""Functions that reach each kernel, at sizes that leave every kind of remainder."""

import numpy as np

from tests.backends.native.harness import normal
from unflow.core.dtypes import COMPLEX64, FLOAT32, INT32
from unflow.ir import primitives as p
from unflow.ir.types import TensorType


def windowed(x, window, stride=1, rate=1, same=True):
    spans = [(taps - 1) * rate + 1 for taps in window]
    size = tuple(
        (n + stride - 1) // stride if same else (n - span) // stride + 1 for n, span in zip(x.shape[1:-1], spans)
    )
    return size, (stride,) * len(window), (rate,) * len(window), tuple((span - 1) // 2 * same for span in spans)


def conv(b, x, window, outputs, groups=1, **geometry):
    weights = normal(*window, x.shape[-1] // groups, outputs, scale=0.2)
    return b.emit(p.Conv(*windowed(x, window, **geometry), groups), x, b.const(weights)) + normal(outputs)


def dense(b, x, outputs):
    return x @ b.const(normal(x.shape[-1], outputs, scale=0.2)) + normal(outputs)


def swish(b, x):
    return x * b.map("sigmoid", x)


def inverted_residual(b, x, window, stride):
    wide = swish(b, conv(b, x, (1, 1), 52))
    wide = b.clip(conv(b, wide, window, 52, groups=52, stride=stride), 0, 6)
    gate = b.map("sigmoid", dense(b, b.reduce("mean", wide, (1, 2), keep=True), 52))
    return conv(b, wide * gate, (1, 1), 9)


def skip_connection(b, x):
    skip = b.maximum(conv(b, x, (3, 3), 20), 0)
    pooled = b.emit(p.Pool(*windowed(skip, (2, 2), 2, same=False), "max", (2, 2)), skip)
    up = p.ConvTranspose(x.shape[1:3], (2, 2), (1, 1), (1, 1))
    return conv(b, b.concat([b.emit(up, pooled, b.const(normal(3, 3, 20, 7))) + normal(7), skip], -1), (1, 1), 2)


def attention(b, x, mask):
    batch, length, _ = x.shape
    parts = b.split(dense(b, x, 3 * 40), -1, [40] * 3)
    q, k, v = (b.transpose(b.reshape(part, (batch, length, 2, 20)), (0, 2, 1, 3)) for part in parts)
    heads = b.emit(p.Attention(0.3), q, k, v, b.reshape(mask, (batch, 1, 1, length)))
    merged = b.reshape(b.transpose(heads, (0, 2, 1, 3)), (batch, length, 40))
    return b.emit(p.Normalize(1e-5), b.map("gelu", dense(b, merged, x.shape[-1])) + x) * normal(x.shape[-1])


def recurrent(b, x):
    steps = b.reverse(b.transpose(dense(b, x, 21), (1, 0, 2)), 0)
    start = b.zeros(steps.shape[1:], FLOAT32)
    with b.region() as scope:
        step = b.parameter(TensorType(INT32, ()))
        state, row = b.parameter(start.type), b.parameter(start.type)
        new = b.map("tanh", dense(b, state, 21) + row + b.cast(step, FLOAT32) * 0.01)
    scan = p.Scan((start.type, steps.type), steps.shape[0], 1)
    last, stacked = b.emit_all(scan, start, steps, regions=[scope.finish([new, new])])
    return last, b.transpose(stacked, (1, 0, 2))


def embedding_bag(b, ids):
    return b.reduce("sum", b.take(b.const(normal(50, 19)), b.checked(ids, 50)), [1])


def spectrum(b, x):
    bins = b.emit(p.FFT("rfft", 64), x * normal(64))
    assert bins.dtype == COMPLEX64
    return bins


def layer(build, *arrays, free=(0,), tolerance=1e-5):
    return build, arrays, {"free": free, "tolerance": tolerance}


IDS = np.arange(35, dtype=np.int32).reshape(5, 7)
LAYERS = {
    "one row": layer(lambda b, x: dense(b, x, 70), normal(1, 33)),
    "one column": layer(lambda b, x: dense(b, x - 1, 1), normal(301, 33)),
    "deep product": layer(lambda b, x: b.maximum(dense(b, x, 130), 0), normal(29, 3301)),
    "tall product": layer(lambda b, x: dense(b, x, 333) + x, normal(541, 333), free=()),
    "two operands": layer(
        lambda b, x, y: x @ b.transpose(y, (0, 2, 1)), normal(3, 17, 23), normal(1, 37, 23), free=(1, 2)
    ),
    "no depth": layer(lambda b, x, y: x @ y + 1, normal(3, 0), normal(0, 5), free=(0, 1)),
    "stem": layer(lambda b, x: conv(b, x * 0.5, (7, 7), 24, stride=2), normal(2, 21, 18, 3), free=(0, 1, 2)),
    "dilated": layer(lambda b, x: conv(b, x, (3, 2), 5, rate=2, same=False), normal(2, 9, 11, 6)),
    "deep taps": layer(lambda b, x: conv(b, x, (5, 5), 64, stride=2), normal(1, 7, 7, 180)),
    "grouped": layer(lambda b, x: conv(b, x, (3, 3), 18, groups=3), normal(2, 6, 5, 12)),
    "line": layer(lambda b, x: conv(b, conv(b, x, (5,), 11), (9,), 22, groups=11), normal(3, 37, 4), free=(0, 1)),
    "volume": layer(lambda b, x: conv(b, x, (2, 3, 2), 6), normal(2, 4, 5, 6, 3)),
    "winograd": layer(lambda b, x: b.maximum(conv(b, x, (3, 3), 37) + x, 0), normal(3, 30, 27, 37), free=(0, 1, 2)),
    "small winograd": layer(lambda b, x: conv(b, x, (3, 3), 256), normal(2, 8, 7, 200)),
    "wide winograd": layer(lambda b, x: conv(b, conv(b, x, (5, 5), 125), (1, 7), 128), normal(2, 24, 26, 128)),
    "dilated winograd": layer(lambda b, x: conv(b, conv(b, x, (3,), 130, rate=5), (2,), 200), normal(2, 311, 120)),
    "depthwise": layer(lambda b, x: conv(b, x, (3, 4), 19, groups=19, rate=2), normal(2, 40, 13, 19), free=(0, 1, 2)),
    "inverted residual": layer(lambda b, x: inverted_residual(b, x, (3, 3), 1), normal(4, 15, 14, 9)),
    "strided residual": layer(lambda b, x: inverted_residual(b, x, (5, 5), 2), normal(1, 35, 19, 9), free=(0, 1, 2)),
    "skip connection": layer(skip_connection, normal(2, 10, 12, 3)),
    "mean pool": layer(lambda b, x: b.emit(p.Pool(*windowed(x, (3, 3), 2), "mean", (3, 3)), x), normal(2, 9, 8, 21)),
    "attention": layer(attention, normal(2, 203, 30), normal(2, 203), free=(0, 1)),
    "softmax": layer(lambda b, x: b.softmax(x * 30), normal(7, 101), free=(0, 1)),
    "recurrent": layer(recurrent, normal(50, 13, 5), free=(0, 1)),
    "embedding bag": layer(embedding_bag, IDS, free=(0, 1)),
    "spectrum": layer(spectrum, normal(3, 7, 64)),
    "long sum": layer(lambda b, x: b.reduce("sum", x * x, (0, 2)), normal(3, 2, 9001)),
    "transpose": layer(lambda b, x: b.transpose(x, (2, 0, 1)), normal(19, 3, 35), free=(0, 2)),
    "pad": layer(lambda b, x: b.pad(b.reverse(x, 1), [(1, 0), (2, 3)], 7), normal(4, 21), free=(0, 1)),
    "top": layer(lambda b, x: b.emit_all(p.TopK(5), b.map("round", x * 4)), normal(6, 203), free=(0, 1)),
    "argmax": layer(lambda b, x: b.emit(p.ArgReduce("max", 1), b.map("round", x)), normal(6, 77, 3), free=(0, 1)),
    "running sum": layer(lambda b, x: b.emit(p.Cumulate("sum", 0), x), IDS),
    "scatter": layer(lambda b, x, at: b.emit(p.Scatter("add"), x, at, x * 2), normal(5, 21), IDS[:, 0] % 3),
}
