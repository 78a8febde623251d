"""The elementwise functions on NumPy arrays. Floats narrower than float32 arrive widened."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from unflow.core.dtypes import Array, is_half, is_integer
from unflow.core.errors import InvalidArgumentError


def widened(array: Array) -> Array:
    return array.astype(np.float32) if is_half(array.dtype) else array


def _nonzero(divisor: Array, dividend: Array) -> Array:
    if is_integer(divisor.dtype) and dividend.size and not divisor.all():
        raise InvalidArgumentError("integer division by zero")
    return divisor


def _div(x: Array, y: Array) -> Array:
    """Integers divide towards zero."""
    return (x - np.fmod(x, _nonzero(y, x))) // y if is_integer(x.dtype) else x / y


def _floordiv(x: Array, y: Array) -> Array:
    return x // _nonzero(y, x) if is_integer(x.dtype) else np.floor(x / y)


def _mod(x: Array, y: Array) -> Array:
    rest = np.fmod(x, _nonzero(y, x))
    return np.where((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)


def _pow(x: Array, y: Array) -> Array:
    if is_integer(y.dtype) and x.size and (y < 0).any():
        raise InvalidArgumentError("integers to negative integer powers are not allowed")
    return np.power(x, y)


def _shift(shift: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda x, y: shift(x, np.clip(y, 0, x.dtype.itemsize * 8 - 1))


def _complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), f"c{real.dtype.itemsize * 2}")
    result.real, result.imag = real, imaginary
    return result


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The coefficients start with the constant term."""
    result = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result *= x
        result += coefficient
    return result


_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]


@cache
def _erfc_fit(degree: int) -> list[float]:
    """`(1 + 2x) exp(x²) erfc(x)` is nearly constant, and so close to a short polynomial in `(x - 4) / (x + 4)`."""
    low, high = -1, 0.73  # erfc is still a normal float there
    t = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    x = np.round(4 * (1 + t) / (1 - t) * 2**20) / 2**20  # so that its square is exact
    scaled = (1 + 2 * x) * np.exp(x * x) * [math.erfc(point) for point in x]
    return np.linalg.solve(np.vander((x - 4) / (x + 4), increasing=True), scaled).tolist()


def erfc(x: Array) -> Array:
    size = np.minimum(np.abs(x), 28)
    scaled = polynomial(_erfc_fit(22 if x.itemsize > 4 else 10), (size - 4) / (size + 4))
    tail = scaled / (1 + 2 * size) * np.exp(-size * size)
    return np.where(x < 0, 2 - tail, np.where(x == 0, 1, tail))


def erf(x: Array) -> Array:
    size = np.abs(x)
    near_zero = x * polynomial(_ERF_SERIES[: 13 if x.itemsize > 4 else 6], x * x)
    return np.where(size < 0.5, near_zero, np.copysign(1 - erfc(size), x))


def next_after(x: Array, y: Array) -> Array:
    return np.nextafter(x, y)


def population_count(x: Array) -> Array:
    return np.bitwise_count(x.astype(f"u{x.itemsize}"))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,  # halves go to the even neighbour
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
    "erfc": erfc,
    "gelu": lambda x: 0.5 * x * erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "not": np.invert,
    "real": np.real,
    "imag": np.imag,
    "conj": np.conj,
    "add": np.add,  # joins strings too
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _div,
    "floordiv": _floordiv,
    "mod": _mod,  # has the divisor's sign
    "rem": lambda x, y: np.fmod(x, _nonzero(y, x)),  # has the dividend's sign
    "pow": _pow,
    "max": np.maximum,  # NaN wins
    "min": np.minimum,
    "atan2": np.arctan2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": _shift(np.left_shift),  # the count is clamped to the type's bits
    "shift_right": _shift(np.right_shift),
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "complex": _complex,
    "select": np.where,
}
