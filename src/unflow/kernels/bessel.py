"""Bessel functions of order 0 and 1: a power series near zero, and an asymptotic one far from it."""

import math

import numpy as np

from unflow.core.dtypes import Array
from unflow.kernels.elementwise import polynomial

TERMS = range(40)
DIGAMMAS = np.cumsum([-np.euler_gamma, *(1 / (k + 1) for k in TERMS)]).tolist()  # at 1, 2, ...


def bessel(x: Array, *, kind: str, order: int, scaled: bool) -> Array:
    """`scaled` takes the exponential growth out of I, and the decay out of K."""
    x = x.astype(np.float64)
    size = np.abs(x)
    if kind == "I":
        far = _asymptotic(order, -1 / size) / np.sqrt(2 * np.pi * size)
        result = np.where(size < 18, _first_kind(order, size, 1) * np.exp(-size), far)
        result = result if scaled else result * np.exp(size)
    elif kind == "K":
        result = np.where(x <= 2, (-1) ** (order + 1) * _second_kind(order, x, 1) * np.exp(x), _scaled_k(order, x))
        result = result if scaled else result * np.exp(-x)
    else:
        phase = np.exp(1j * size) * np.exp(-0.25j * np.pi * (2 * order + 1))
        hankel = np.sqrt(2 / (np.pi * size)) * phase * _asymptotic(order, 1j / size)
        near = _first_kind(order, size, -1) if kind == "J" else 2 / np.pi * _second_kind(order, x, -1)
        result = np.where(size < 13, near, hankel.real if kind == "J" else hankel.imag)
    if kind in "IJ":
        return result * np.sign(x) if order else result
    return np.where(x <= 0, np.inf if kind == "K" else -np.inf, result)


def _series(order: int, x: Array, sign: int, weights: list[float]) -> Array:
    terms = [weight / (math.factorial(k) * math.factorial(k + order)) for k, weight in enumerate(weights)]
    return (x / 2) ** order * polynomial(terms, sign * x * x / 4)


def _first_kind(order: int, x: Array, sign: int) -> Array:
    """I for a positive sign, and J for a negative one."""
    return _series(order, x, sign, [1.0 for _ in TERMS])


def _second_kind(order: int, x: Array, sign: int) -> Array:
    """K for a positive sign, and Y for a negative one, up to a constant factor."""
    rest = _series(order, x, sign, [(DIGAMMAS[k] + DIGAMMAS[k + order]) / 2 for k in TERMS])
    return np.log(x / 2) * _first_kind(order, x, sign) - rest + (sign / x if order else 0)


def _asymptotic(order: int, inverse: Array) -> Array:
    ratios = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 26)]
    return polynomial(np.cumprod([1, *ratios]).tolist(), inverse)


def _scaled_k(order: int, x: Array) -> Array:
    """The trapezoid rule on the integral of `exp(x - x cosh t) cosh(order t)`, which converges geometrically."""
    step = 2 * np.arcsinh(np.sqrt(20 / x)) / 24
    total = 0.5 + sum(np.exp(-2 * x * np.sinh(k * step / 2) ** 2) * np.cosh(order * k * step) for k in range(1, 25))
    return np.where(x == np.inf, 0, step * total)
