"""Elementwise functions and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from unflow.backends.onnx.emitter import Emitter, Ordered, emits
from unflow.backends.onnx.graph import Graph, Tensor
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, UINT64, Array
from unflow.core.errors import UnsupportedError
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value
from unflow.kernels.elementwise import _erfc_fit

DIRECT = {
    name.lower(): name
    for names in (
        "Neg Floor Ceil Round Sqrt Exp Log Sigmoid Sub Mul Less",
        "Sin Cos Tan Asin Acos Atan",
        "Sinh Cosh Tanh Asinh Acosh Atanh",
    )
    for name in names.split()
} | {"is_nan": "IsNaN", "less_equal": "LessOrEqual", "select": "Where"}


@emits(p.Elementwise)
def elementwise(e: Emitter, node: Node, *inputs: Value) -> Any:
    op, y = node.typed(p.Elementwise).op, node.output
    order = e.common_order([x for x in inputs if x.size == y.size], y.rank)
    operands, restore = e.rowwise(y, inputs, order)
    if op == "max" and y.dtype == FLOAT32 and inputs[0].shape == y.shape and _is_number(low := inputs[1].const):
        y, high = e.absorb(y, "min", lambda high: _is_number(high) and high.item() >= low.item())  # type: ignore[union-attr]
        if high is not None:
            return e.hold(y, restore(e.g.op("Clip", operands[0], low.item(), high.item())))  # type: ignore[union-attr]
        if low == 0:
            return restore(e.g.op("Relu", operands[0]))
    if dtypes.is_half(inputs[-1].dtype) and op != "select":
        operands = [x.cast(FLOAT32) for x in operands]
    return restore(apply(e.g, op, *operands).cast(y.dtype))


def _is_number(constant: Array | None) -> bool:
    return constant is not None and constant.size == 1 and bool(np.isfinite(constant))


def apply(g: Graph, op: str, *operands: Tensor) -> Tensor:
    """One of `kernels.elementwise.FUNCTIONS`, on real numbers."""
    x = operands[-1]
    kind = "b" if x.dtype == BOOL else "s" if x.dtype == STRING else "i" if dtypes.is_integer(x.dtype) else "f"
    special = {"b": ON_BOOLEANS, "s": ON_STRINGS, "i": ON_INTEGERS, "f": ON_FLOATS}[kind]
    if x.dtype == FLOAT64 and op in ON_DOUBLES:
        return ON_DOUBLES[op](g, *operands)
    if op in special or op in ON_ANY:
        return (special.get(op) or ON_ANY[op])(g, *operands)
    if op not in DIRECT:
        raise UnsupportedError(f"ONNX has no {op} for {dtypes.name_of(x.dtype)}")
    return g.op(DIRECT[op], *operands)


def _plain(op: str) -> Callable[..., Tensor]:
    return lambda g, *operands: g.op(op, *operands)


def _same(g: Graph, x: Tensor) -> Tensor:
    return x


def _divide(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """Towards zero. The processor traps on a divisor of 0, and on -1 under the least integer."""
    if (known := g.constants.get(y.name)) is not None and (known > 0).all():
        return x / y
    g.check(~y.equals(0) | g.op("Size", x).equals(0), "integer division by zero")
    quotient = x / g.where(y.equals(0) if x.dtype.kind == "u" else y.equals(0) | y.equals(-1), 1, y)
    return quotient if x.dtype.kind == "u" else g.where(y.equals(-1), -x, quotient)


def _remainder(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    return x - _divide(g, x, y) * y if dtypes.is_integer(x.dtype) else g.op("Mod", x, y, fmod=1)


def _rounded_up(g: Graph, rest: Tensor, y: Tensor) -> Tensor:
    return ~rest.equals(0) & g.op("Xor", y < 0, rest < 0)


def _modulo(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    rest = _remainder(g, x, y)
    return g.where(_rounded_up(g, rest, y), rest + y, rest)


def _integer_power(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """By squaring, since Pow goes through float64."""
    g.check((y >= 0) | g.op("Size", x).equals(0), "integers to negative integer powers are not allowed")

    def step(_: Tensor, product: Tensor, square: Tensor, rest: Tensor) -> list[Tensor]:
        return [g.where((rest % 2).equals(1), product * square, product), square * square, rest / 2]

    one = g.constant(1, x.dtype).expand((x + y).shape)
    return g.loop(g.constant(x.dtype.itemsize * 8, INT64), [one, x, y], step)[0]


def _shift(direction: str, g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """BitShift takes only unsigned types."""
    count = g.minimum(g.maximum(y, 0), x.dtype.itemsize * 8 - 1).cast(UINT64)

    def shifted(value: Tensor) -> Tensor:
        return g.op("BitShift", value.cast(UINT64), count, direction=direction).cast(x.dtype)

    if direction == "LEFT" or x.dtype.kind == "u":
        return shifted(x)
    return g.where(x < 0, -1 - shifted(-1 - x), shifted(x))


def _expm1(g: Graph, x: Tensor) -> Tensor:
    """Near zero, dividing by the logarithm cancels the rounding of the power."""
    power = g.op("Exp", x)
    near = g.where(power.equals(1), x, (power - 1) * x / g.op("Log", power))
    return g.where(g.op("Abs", x) < 1, near, power - 1)


def _log1p(g: Graph, x: Tensor) -> Tensor:
    whole = x + 1
    logarithm = g.op("Log", whole)
    return g.where(g.op("Abs", x) < 0.5, g.where(whole.equals(1), x, logarithm * (x / (whole - 1))), logarithm)


def _erfc(g: Graph, x: Tensor) -> Tensor:
    """The host's formula: `1 - erf` would lose the tail."""
    size = g.minimum(g.op("Abs", x), 28)
    at = (size - 4) / (size + 4)
    *lower, highest = _erfc_fit(22 if x.dtype == FLOAT64 else 10)
    scaled = reduce(lambda total, term: total * at + term, lower[::-1], g.constant(highest, x.dtype))
    tail = scaled / (size * 2 + 1) * g.op("Exp", -size * size)
    return g.where(x < 0, 2 - tail, tail)


def _gelu(approximate: str, g: Graph, x: Tensor) -> Tensor:
    if x.dtype == FLOAT32 and g.opset >= 20:
        return g.op("Gelu", x, approximate=approximate)
    if approximate == "tanh":
        return x * 0.5 * (g.op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * (apply(g, "erf", x / math.sqrt(2)) + 1) * 0.5


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)  # -0.0 too


def _atan2(g: Graph, y: Tensor, x: Tensor) -> Tensor:
    height, width = g.op("Abs", y), g.op("Abs", x)
    slope = g.where(height.equals(width), (height > 0).cast(x.dtype), height / width)
    angle = g.where(_is_negative(x), math.pi - g.op("Atan", slope), g.op("Atan", slope))
    return g.where(_is_negative(y), -angle, angle)


def _equal_strings(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    g.need("Equal on strings", 19)
    return x.equals(y)


Table = dict[str, Callable[..., Tensor]]
ON_ANY: Table = {
    "add": _plain("Add"),
    "equal": _plain("Equal"),
    "not_equal": lambda g, x, y: ~apply(g, "equal", x, y),
    "max": Graph.maximum,
    "min": Graph.minimum,
    "mod": _modulo,
    "rem": _remainder,
    "real": _same,
    "conj": _same,
}
ON_STRINGS: Table = {"add": _plain("StringConcat"), "equal": _equal_strings}
ON_BOOLEANS: Table = {
    "not": _plain("Not"),
    "and": _plain("And"),
    "or": _plain("Or"),
    "xor": _plain("Xor"),
    "select": lambda g, condition, a, b: (condition & a) | (~condition & b),
}
ON_INTEGERS: Table = {
    **dict.fromkeys(["floor", "ceil", "round"], _same),
    "abs": lambda g, x: x if x.dtype.kind == "u" else g.op("Abs", x),
    "sign": lambda g, x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "not": _plain("BitwiseNot"),
    "and": _plain("BitwiseAnd"),
    "or": _plain("BitwiseOr"),
    "xor": _plain("BitwiseXor"),
    "div": _divide,
    "floordiv": lambda g, x, y: _divide(g, x, y) - _rounded_up(g, _remainder(g, x, y), y).cast(x.dtype),
    "pow": _integer_power,
    "shift_left": partial(_shift, "LEFT"),
    "shift_right": partial(_shift, "RIGHT"),
}
ON_FLOATS: Table = {
    "abs": _plain("Abs"),
    "sign": lambda g, x: g.where(g.op("IsNaN", x), x, g.op("Sign", x)),
    "div": _plain("Div"),
    "floordiv": lambda g, x, y: g.op("Floor", x / y),
    "pow": _plain("Pow"),
    "rsqrt": lambda g, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "is_inf": _plain("IsInf"),
    "expm1": _expm1,
    "log1p": _log1p,
    "erf": _plain("Erf"),
    "erfc": _erfc,
    "gelu": partial(_gelu, "none"),
    "gelu_tanh": partial(_gelu, "tanh"),
    "atan2": _atan2,
}
ON_DOUBLES: Table = {
    "tan": lambda g, x: g.op("Sin", x) / g.op("Cos", x),
    "sinh": lambda g, x: (_expm1(g, x) - _expm1(g, -x)) * 0.5,
    "cosh": lambda g, x: (g.op("Exp", x) + g.op("Exp", -x)) * 0.5,
    "erf": lambda g, x: g.where(g.op("Abs", x) < 1e-5, x * (2 / math.sqrt(math.pi)), 1 - _erfc(g, x)),
}


@emits(p.Cast)
def cast(e: Emitter, node: Node, x: Value) -> Any:
    order = e.order_of(x)
    return Ordered(e.ordered(x, order).cast(node.output.dtype), order)


@emits(p.Bitcast)
def bitcast(e: Emitter, node: Node, x: Value) -> Any:
    y = node.output
    if x.dtype.itemsize != y.dtype.itemsize or not (dtypes.is_integer(x.dtype) and dtypes.is_integer(y.dtype)):
        raise UnsupportedError(f"ONNX cannot read the bytes of {dtypes.name_of(x.dtype)} as {dtypes.name_of(y.dtype)}")
    return e[x].cast(y.dtype)


@emits(p.CheckIndex)
def check_index(e: Emitter, node: Node, index: Value) -> Any:
    check, wide = node.typed(p.CheckIndex), e[index].cast(INT64)
    e.g.check((wide >= 0) & (wide < e.scalar(check.limit)), f"{check.what} is out of range")
    return e[index]
