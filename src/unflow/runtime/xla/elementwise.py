"""The elementwise functions and casts in JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from unflow.core import dtypes
from unflow.core.dtypes import DType


def widened(x: Any) -> Any:
    return x.astype(np.float32) if dtypes.is_half(x.dtype) else x


def true_quotient(x: Any, y: Any) -> Any:
    """XLA would multiply by the reciprocal of a divisor that repeats, and so miss whole numbers."""
    return lax.div(x, lax.optimization_barrier(y))


def settled(x: Any) -> Any:
    """Rounded on its own. XLA would fuse a product with a sum, or regroup constants, but not across a choice."""
    return lax.select(jnp.isnan(x), jnp.full_like(x, np.nan), x)


def _floordiv(x: Any, y: Any) -> Any:
    return jnp.floor_divide(x, y) if dtypes.is_integer(x.dtype) else lax.floor(true_quotient(x, y))


def _mod(x: Any, y: Any) -> Any:
    rest = lax.rem(x, y)
    return lax.select((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)


def _pow(x: Any, y: Any) -> Any:
    if not dtypes.is_integer(x.dtype):
        return lax.pow(x, y)
    result = jnp.ones_like(x)
    for bit in range(y.dtype.itemsize * 8 - (y.dtype.kind == "i")):  # jnp.power reads only six bits of y
        result, x = lax.select((y >> bit) & 1 != 0, result * x, result), x * x
    return result


def _shift(shift: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: shift(x, jnp.clip(y, 0, x.dtype.itemsize * 8 - 1))


_LAX = "neg sign floor ceil sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in (*_LAX.split(), "erf", "erfc", "sub", "div", "rem", "max", "min", "atan2")},
    **{name: getattr(jnp, name) for name in ("abs", "add", "real", "imag", "conj", "less", "less_equal")},
    "round": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "sigmoid": lax.logistic,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "is_nan": jnp.isnan,
    "is_inf": jnp.isinf,
    "not": lax.bitwise_not,
    "mul": jnp.multiply,
    "floordiv": _floordiv,
    "mod": _mod,
    "pow": _pow,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "shift_left": _shift(lax.shift_left),
    "shift_right": _shift(jnp.right_shift),
    "equal": lax.eq,
    "not_equal": lax.ne,
    "complex": lax.complex,
    "select": lax.select,
}
ROUNDINGS = ("floor", "ceil", "round")


def rejected(op: str, *operands: Any) -> Any:
    """Where TensorFlow raises an error, or None."""
    if not dtypes.is_integer(operands[-1].dtype):
        return None
    if op in ("div", "floordiv", "mod", "rem"):
        return operands[1] == 0
    return operands[1] < 0 if op == "pow" else None


def cast(x: Any, dtype: DType) -> Any:
    x = widened(x.real if dtypes.is_complex(x.dtype) and not dtypes.is_complex(dtype) else x)
    if dtypes.is_float(x.dtype) and dtypes.is_integer(dtype) and dtype != dtypes.UINT64:
        # XLA saturates. A processor gives the lowest number for what does not fit, and narrower types wrap.
        through = dtypes.INT32 if np.can_cast(dtype, dtypes.INT32) else dtypes.INT64
        lowest = np.iinfo(through).min
        x = jnp.where(jnp.abs(x) < -float(lowest), x.astype(through), lowest)
    result = x.astype(dtype)
    return lax.optimization_barrier(result) if dtypes.is_half(dtype) else result  # or XLA may skip the rounding
