"""The gamma family and other special functions, computed in float64."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.kernels.elementwise import erfc, polynomial

BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
SHIFT = 10  # from here on, the asymptotic series are exact to the last bit
MAX_TERMS = 2000
PRECISION = 4e-16


def _in_double(function: Callable[..., Array]) -> Callable[..., Array]:
    """The function sees flat float64 arrays."""

    @functools.wraps(function)
    def widened(*operands: Array) -> Array:
        return function(*(x.astype(np.float64).ravel() for x in operands)).reshape(operands[0].shape)

    return widened


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def _stirling(x: Array) -> Array:
    """The logarithm of the gamma function, right of the imaginary axis."""
    far = x + SHIFT
    tail = polynomial([number / (n * (n - 1)) for n, number in BERNOULLI.items()], 1 / (far * far)) / far
    return (far - 0.5) * np.log(far) - far + math.log(2 * math.pi) / 2 + tail - sum(np.log(x + k) for k in range(SHIFT))


@_in_double
def log_gamma(x: Array) -> Array:
    result = _stirling(np.where(x > 0, x, 1 - x))
    result = np.where(x > 0, result, np.log(np.pi / np.abs(np.sin(np.pi * (x - np.round(x))))) - result)
    return np.select([np.isinf(x), (x == 1) | (x == 2)], [np.inf, 0], result)


@_in_double
def digamma(x: Array) -> Array:
    near = np.where(x > 0, x, 1 - x)
    far = near + SHIFT
    tail = polynomial([0, *(number / n for n, number in BERNOULLI.items())], 1 / (far * far))
    result = np.log(far) - 0.5 / far - tail - sum(1 / (near + k) for k in range(SHIFT))
    reflected = result - np.pi / np.tan(np.pi * (x - np.round(x)))
    return np.select([x > 0, x == 0, _is_pole(x)], [result, -np.inf, np.nan], reflected)


@_in_double
def zeta(x: Array, q: Array) -> Array:
    """Hurwitz's: the sum of `(q + k) ** -x`."""
    # For a negative q the terms come in two series, which run away from zero on either side.
    below = np.maximum(np.ceil(-q), 0)
    result = _zeta(x, q + below)
    if below.any():
        result += np.where(below > 0, (-1.0) ** x * (_zeta(x, 1 - q - below) - _zeta(x, 1 - q)), 0)
    return np.select([x == 1, x < 1, _is_pole(q)], [np.inf, np.nan, np.where(x % 2 == 0, np.inf, np.nan)], result)


def _zeta(x: Array, q: Array) -> Array:
    far = q + SHIFT
    tail, factor = far / (x - 1) + 0.5, x / far
    for n, number in BERNOULLI.items():
        tail += number / math.factorial(n) * factor
        factor = factor * (x + n - 1) * (x + n) / (far * far)
    scale = far**-x
    return sum((q + k) ** -x for k in range(SHIFT)) + np.where(scale == 0, 0, scale * tail)


@_in_double
def polygamma(n: Array, x: Array) -> Array:
    derivative = (-1.0) ** (n + 1) * np.exp(log_gamma(n + 1)) * zeta(n + 1, x)
    return np.select([(n < 0) | (n != np.floor(n)) | ((n == 0) & (x == 0)), n == 0], [np.nan, digamma(x)], derivative)


def _continued_fraction(first: Array, term: Callable[[int], tuple[Any, Any]]) -> Array:
    """`first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `term(k)` gives `ak` and `bk`."""
    value = upper = np.where(first == 0, 1e-150, first)
    lower = np.zeros_like(value)
    for k in range(1, MAX_TERMS):
        a, b = term(k)
        upper, lower = (np.where(part == 0, 1e-150, part) for part in (b + a / upper, b + a * lower))
        lower = 1 / lower
        value = value * upper * lower
        if not (np.abs(upper * lower - 1) > PRECISION).any():
            break
    return value


def _incomplete_gamma(a: Array, x: Array) -> tuple[Array, Array]:
    """The regularized lower and upper parts. The operands may be complex."""
    near = np.abs(x) < np.abs(a) + 1
    part = np.exp(a * np.log(x) - x - _stirling(a))
    shape, point = a[near], x[near]
    total = term = 1 / shape
    for k in range(1, MAX_TERMS):
        term = term * point / (shape + k)
        total = total + term
        if not (np.abs(term) > PRECISION * np.abs(total)).any():
            break
    part[near] *= total
    shape, point = a[~near], x[~near]
    part[~near] /= _continued_fraction(point + 1 - shape, lambda k: (k * (shape - k), point + 2 * k + 1 - shape))
    part[np.isinf(x) | (x == 0)] = 0
    return np.where(near, part, 1 - part), np.where(near, 1 - part, part)


@_in_double
def lower_gamma(a: Array, x: Array) -> Array:
    return np.select([x == 0, (x > 0) & (a > 0)], [0, _incomplete_gamma(a, x)[0]], np.nan)


@_in_double
def upper_gamma(a: Array, x: Array) -> Array:
    return np.where((x >= 0) & (a > 0), _incomplete_gamma(a, x)[1], np.nan)


@_in_double
def lower_gamma_by_shape(a: Array, x: Array) -> Array:
    """The derivative, from a tiny imaginary step."""
    step = 1e-8 * a
    return np.select([x == 0, (x > 0) & (a > 0)], [0, _incomplete_gamma(a + 1j * step, x)[0].imag / step], np.nan)


@_in_double
def incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    edges = [(a < 0) | (b < 0) | (x < 0) | (x > 1) | ((a == 0) & (b == 0)), a == 0, (b == 0) | (x == 0), x == 1]
    mirrored = x > (a + 1) / (a + b + 2)
    a, b, x = (
        np.where(mirrored, b, a),
        np.where(mirrored, a, b),
        np.where(np.any(edges, 0), 0, np.where(mirrored, 1 - x, x)),
    )

    def term(k: int) -> tuple[Array, int]:
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k)), 1

    front = np.exp(a * np.log(x) + b * np.log1p(-x) + _stirling(a + b) - _stirling(a) - _stirling(b)) / a
    part = front / _continued_fraction(np.ones_like(x), term)
    return np.select([*edges, mirrored], [np.nan, 1, 0, 1, 1 - part], part)


@_in_double
def normal_quantile(p: Array) -> Array:
    """Halley's method on the smaller tail, from a rough start."""
    tail = np.minimum(p, 1 - p)
    t = np.sqrt(-2 * np.log(tail))
    z = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))  # Abramowitz and Stegun, 26.2.22
    for _ in range(3):
        step = (erfc(z * math.sqrt(0.5)) / 2 / tail - 1) * math.sqrt(2 * math.pi) * np.exp((z * z - t * t) / 2)
        z += step / (1 - z * step / 2)
    return np.where(tail == 0, np.inf, z) * np.sign(p - 0.5)


@_in_double
def inverse_erf(x: Array) -> Array:
    return normal_quantile(x / 2 + 0.5) * math.sqrt(0.5)


@_in_double
def dawson(x: Array) -> Array:
    near = x * np.exp(-x * x) * polynomial([1 / (math.factorial(k) * (2 * k + 1)) for k in range(110)], x * x)
    far = polynomial(np.cumprod([1.0, *range(1, 60, 2)]).tolist(), 0.5 / (x * x)) / (2 * x)
    return np.where(np.abs(x) < 6, near, far)


@_in_double
def exponential_integral(x: Array) -> Array:
    near = np.euler_gamma + np.log(x) + polynomial([0, *(1 / (k * math.factorial(k)) for k in range(1, 120))], x)
    return np.where(x < 40, near, np.exp(x) / x * polynomial([float(math.factorial(k)) for k in range(36)], 1 / x))


def _fresnel(x: Array) -> Array:
    """Both integrals as one complex number: an error function along the diagonal."""
    return (
        np.sign(x)
        * (0.5 + 0.5j)
        * _incomplete_gamma(np.full_like(x, 0.5), -1j * np.minimum(np.pi / 2 * x * x, 1e40))[0]
    )


@_in_double
def fresnel_cosine(x: Array) -> Array:
    return _fresnel(x).real


@_in_double
def fresnel_sine(x: Array) -> Array:
    return _fresnel(x).imag


@_in_double
def spence(x: Array) -> Array:
    """The dilogarithm of `1 - x`. Two reflections bring x into [1/2, 1], where a series in its logarithm is quick."""
    inner = np.where(x > 1, 1 / x, x)
    u = -np.log(np.maximum(inner, 1 - inner))
    terms = [1, *(number / math.factorial(n + 1) for n, number in BERNOULLI.items())]
    result = u * polynomial(terms, u * u) - u * u / 4
    result = np.where(inner < 0.5, np.pi**2 / 6 + np.where(inner == 0, 0, u * np.log(inner)) - result, result)
    return np.select([x == np.inf, x > 1], [np.nan, -result - np.log(x) ** 2 / 2], result)
