import math

import numpy as np
import pytest

from tests.passes.rewrites import dense, floats, only, rewritten, steps
from unflow.ir import primitives as p

GAMMA, BETA = floats(8, seed=5), floats(8, seed=6)


def mean(b, x, axis=-1):
    return b.reduce("mean", x, [axis], keep=True)


def moments(b, x, axis=-1):
    m = mean(b, x, axis)
    return m, mean(b, (x - m) * (x - m), axis)


def scale_and_shift(b, x):
    m, variance = moments(b, x)
    inv = b.map("rsqrt", variance + 1e-3) * GAMMA
    return x * inv + (BETA - m * inv)


def negated_mean(b, x):
    m = mean(b, x)
    inv = b.map("rsqrt", b.maximum(mean(b, x * x) - m * m, 0) + 1e-3) * GAMMA
    return x * inv + (-m * inv + BETA)


def shifted_moments(b, x):
    m = mean(b, x)
    rest = mean(b, x - m)
    inv = b.map("rsqrt", b.maximum(mean(b, (x - m) * (x - m)) - rest * rest, 0) + 1e-3) * GAMMA
    return x * inv + (BETA - m * inv)


def divided(b, x):
    centered = x - b.reduce("sum", x, [-1], keep=True) / 8
    return GAMMA * centered / b.map("sqrt", 1e-3 + mean(b, b.map("pow", centered, 2))) + BETA


def as_batch_norm(b, x):
    rows = x.shape[0] * x.shape[1]
    image = b.relayout(b.reshape(x, (1, rows, 8, 1)), "NCHW", "NHWC")
    centered = image - b.reduce("mean", image, range(3))
    scale = b.map("rsqrt", b.reduce("mean", centered * centered, range(3)) + 1e-3) * b.full([rows], 1, x.dtype)
    y = b.relayout(centered * scale + b.zeros([rows], x.dtype), "NHWC", "NCHW")
    return b.reshape(y, x.shape) * GAMMA + BETA


@pytest.mark.parametrize("shape", [("n", "l", 8), (2, 3, 8)])
@pytest.mark.parametrize("body", [scale_and_shift, negated_mean, shifted_moments, divided, as_batch_norm])
def test_layer_normalization(body, shape):
    function = rewritten(body, shape)
    assert steps(function) == "Normalize mul add"
    assert only(function, p.Normalize).primitive.epsilon == pytest.approx(1e-3)


def test_rms_normalization():
    function = rewritten(lambda b, x: GAMMA * (x * b.map("rsqrt", mean(b, x * x) + 1e-6)), ("n", 8))
    assert steps(function) == "Normalize mul"
    assert not only(function, p.Normalize).primitive.centered


@pytest.mark.parametrize(
    "body",
    [
        lambda b, x: (x - moments(b, x, 0)[0]) * b.map("rsqrt", moments(b, x, 0)[1] + 1e-3),
        lambda b, x: (x - mean(b, x, 0)) * b.map("rsqrt", moments(b, x)[1] + 1e-3),
        lambda b, x: (x + mean(b, x)) * b.map("rsqrt", moments(b, x)[1] + 1e-3),
        lambda b, x: x * b.map("rsqrt", moments(b, x)[1] + 1e-3),
        lambda b, x: (x - mean(b, x)) / (b.map("sqrt", moments(b, x)[1]) + 1e-3),
        lambda b, x: x * b.map("rsqrt", b.reduce("mean", x * x, [-1]) + 1e-3),
    ],
)
def test_not_quite_normalization(body):
    assert "Normalize" not in steps(rewritten(body, (8, 8)))


def curve(b, x, cubic=0.044715):
    return b.map("tanh", math.sqrt(2 / math.pi) * (x + cubic * b.map("pow", x, 3)))


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (lambda b, x: 0.5 * x * (1 + b.map("erf", x / math.sqrt(2))), "gelu"),
        (lambda b, x: x * (0.5 + 0.5 * b.map("erf", x * math.sqrt(0.5))), "gelu"),
        (lambda b, x: x * (b.map("erf", x / 1.4142135) + 1) / 2, "gelu"),
        (lambda b, x: 0.5 * x * b.map("erfc", -x * math.sqrt(0.5)), "gelu"),
        (lambda b, x: x * (0.5 * (1 + curve(b, x))), "gelu_tanh"),
        (lambda b, x: 0.5 * x * (1 + b.map("tanh", x * 0.7978845608 * (1 + 0.044715 * x * x))), "gelu_tanh"),
    ],
)
def test_gelu(body, wanted):
    assert steps(rewritten(lambda b, x: body(b, dense(b, x, 8)), ("n", 8))) == f"MatMul add {wanted}"


@pytest.mark.parametrize(
    "body",
    [
        lambda b, x: 0.5 * x * (1 + b.map("erf", x / 1.4)),
        lambda b, x: 0.5 * x * (1 - b.map("erf", x / math.sqrt(2))),
        lambda b, x: 0.5 * x * b.map("erfc", x * math.sqrt(0.5)),
        lambda b, x: 0.5 * x * (1 + curve(b, x, 0.04)),
    ],
)
def test_not_quite_gelu(body):
    assert "gelu" not in steps(rewritten(body, ("n", 8)))


def spelled_softmax(b, x, axis=-1, peak="max"):
    powers = b.map("exp", x - b.reduce(peak, x, [axis], keep=True))
    return powers / b.reduce("sum", powers, [axis], keep=True)


def test_softmax():
    feeds = [np.float32([[1, 2, 300], [np.nan, 0, 0], [-np.inf, 0, 1], [np.inf, 0, 0]])]
    assert steps(rewritten(spelled_softmax, ("n", 3), feeds=feeds)) == "Softmax"
    assert steps(rewritten(lambda b, x: b.softmax(x - b.reduce("max", x, [1], keep=True)), ("n", 3))) == "Softmax"


@pytest.mark.parametrize("change", [{"axis": 0}, {"peak": "min"}])
def test_not_quite_softmax(change):
    assert "Softmax" not in steps(rewritten(lambda b, x: spelled_softmax(b, x, **change), (3, 3)))
