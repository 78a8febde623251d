"""The elementwise functions, on scalars and vectors alike."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from unflow.backends.native.codegen import mathlib
from unflow.backends.native.codegen.language import Val
from unflow.backends.native.tensors import Expr
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, COMPLEX64, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType

if TYPE_CHECKING:
    from unflow.backends.native.kernels.base import Kernel

Function = Callable[..., Val]
DIVISIONS = ("div", "floordiv", "mod", "rem")


def _intrinsic(name: str) -> Function:
    return lambda *args: args[0].code.intrinsic(name, *args)


def _from_c(name: str) -> Function:
    """The C library's function, lane by lane."""

    def call(*args: Val) -> Val:
        k = args[0].code
        first, *_ = args = tuple(k.unify(*args))
        callee, result = name + "f" * (first.dtype == FLOAT32), k.variable(first)
        with k.loop(0, first.lanes) as lane:
            one = k.call(callee, first.dtype, 1, *(arg.lane(lane) for arg in args))
            result.set(one if first.lanes == 1 else result.get().with_lane(lane, one))
        return result.get()

    return call


def _extreme(pick: str) -> Function:
    def choose(a: Val, b: Val) -> Val:
        a, b = (b, a) if a.text[0] != "%" else (a, b)
        result = getattr(a.code, pick)(a, b)
        return result if b.text[0] != "%" and "0x7ff8" not in b.text else a.code.select(b.ne(b), b, result)

    return choose


def _sign(x: Val) -> Val:
    return x.code.select(x > 0, 1, x.code.select(x < 0, -1, x))


def _floor_adjusted(rest: Val, divisor: Val) -> Val:
    """Whether a truncating division has to be stepped down to be a flooring one."""
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


def _mod(rest: Val, divisor: Val) -> Val:
    return rest.code.select(_floor_adjusted(rest, divisor), rest + divisor, rest)


def _shift(direction: Function) -> Function:
    return lambda x, y: direction(x, x.code.min(x.code.max(y, 0), x.dtype.itemsize * 8 - 1))


def real(z: Val) -> Val:
    return z.to(UINT32).view(FLOAT32)


def imaginary(z: Val) -> Val:
    return (z.to(UINT64) >> 32).to(UINT32).view(FLOAT32)


def complex_of(re: Val, im: Val) -> Val:
    return (re.view(UINT32).to(UINT64) | im.view(UINT32).to(UINT64) << 32).to(COMPLEX64)


def _magnitude(z: Val) -> Val:
    """In float64, where the squares cannot overflow."""
    re, im = real(z).to(FLOAT64), imaginary(z).to(FLOAT64)
    return z.code.intrinsic("sqrt", re * re + im * im).to(FLOAT32)


COMMON: dict[str, Function] = {
    "equal": Val.eq,
    "not_equal": Val.ne,
    "select": lambda condition, a, b: a.code.select(condition, a, b),
}
LOGICAL: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "max": lambda a, b: a.code.max(a, b),
    "min": lambda a, b: a.code.min(a, b),
}
ARITHMETIC: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "sign": _sign,
}
INTEGER = COMMON | LOGICAL | ARITHMETIC
INTEGER |= {
    "abs": lambda x: x.code.select(x < 0, -x, x),
    "div": operator.floordiv,
    "floordiv": lambda x, y: x // y - _floor_adjusted(x % y, y).to(x.dtype),
    "rem": operator.mod,
    "mod": lambda x, y: _mod(x % y, y),
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
}
C_FUNCTIONS = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc pow atan2"
DOUBLE = COMMON | ARITHMETIC | {name: _from_c(name) for name in C_FUNCTIONS.split()}
DOUBLE |= {
    "div": operator.truediv,
    "floordiv": lambda x, y: x.code.intrinsic("floor", x / y),
    "rem": _from_c("fmod"),
    "mod": lambda x, y: _mod(_from_c("fmod")(x, y), y),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "abs": mathlib.absolute,
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round": _intrinsic("roundeven"),
    "sqrt": _intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.code.intrinsic("sqrt", x),
    "sigmoid": lambda x: 1 / (_from_c("exp")(-x) + 1),
    "is_nan": lambda x: x.ne(x),
    "is_inf": lambda x: mathlib.absolute(x).eq(math.inf),
}
OWN_FUNCTIONS = "exp expm1 log log1p tanh sigmoid erf erfc gelu gelu_tanh"
SINGLE = DOUBLE | {name: getattr(mathlib, name) for name in OWN_FUNCTIONS.split()}
SINGLE |= {"complex": complex_of, "swish": lambda x: mathlib.sigmoid(x, x)}
COMPLEX: dict[str, Function] = {"real": real, "imag": imaginary, "abs": _magnitude, "select": COMMON["select"]}

# The relative cost of those that take more than a few instructions.
CYCLES = dict.fromkeys(C_FUNCTIONS.split(), 200) | dict.fromkeys([*OWN_FUNCTIONS.split(), "swish", *DIVISIONS], 8)


def functions(dtype: DType) -> dict[str, Function]:
    """The functions whose last operand has this type."""
    if dtypes.is_integer(dtype):
        return INTEGER
    tables = {BOOL: COMMON | LOGICAL, FLOAT32: SINGLE, FLOAT64: DOUBLE, COMPLEX64: COMPLEX}
    return tables.get(dtype, {})


def apply(k: Kernel, expr: Expr, args: list[Val], mask: Val | None) -> Val:
    def among_used(condition: Val) -> Val:
        return condition if mask is None or condition.lanes == 1 else condition & mask

    x = args[-1]
    if callable(expr.detail):
        return expr.detail(k, *args)
    if expr.op == "cast":
        return _cast(x, expr.dtype)
    if expr.op == "bitcast":
        return x.view(expr.dtype)
    if expr.op == "check":
        fault, limit = expr.detail
        k.fail(among_used(x.to(INT64).to(UINT64) >= k.size(limit).to(UINT64)), fault, x)
        return x
    if expr.op in DIVISIONS and dtypes.is_integer(x.dtype):
        if expr.detail:
            k.fail(among_used(x.eq(0)), expr.detail)
        # Dividing the lowest number by -1 would trap as dividing by zero does.
        overflows: Any = args[0].eq(dtypes.lowest(x.dtype)) & x.eq(-1) if x.dtype.kind == "i" else x.eq(0)
        args[-1] = x if x.text[0] != "%" and x.text not in ("0", "-1") else k.select(x.eq(0) | overflows, 1, x)
    return functions(x.dtype)[expr.op](*args)


def _cast(x: Val, dtype: DType) -> Val:
    if x.dtype.kind == "f" and dtypes.is_integer(dtype) and dtype != UINT64:
        return x.to(INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64).to(dtype)  # narrow types wrap, as in C
    return x.to(dtype)
