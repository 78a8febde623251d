"""The elementwise functions on NumPy arrays. Floats narrower than float32 arrive widened."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.core.dtypes import Array, is_integer
from unflow.core.errors import InvalidArgumentError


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


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


erf, erfc = _each(math.erf), _each(math.erfc)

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
