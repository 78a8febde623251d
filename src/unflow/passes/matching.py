"""The questions that rules ask about values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.primitive import Primitive
from unflow.ir.primitives.elementwise import only_element

PRODUCTS = (p.MatMul, p.Conv, p.ConvTranspose)


def primitive_of(y: Value) -> Any:
    return y.node.primitive if y.node is not None else None


def op_of(y: Value) -> str | None:
    """The elementwise function that computes y."""
    primitive: Primitive | None = primitive_of(y)
    return primitive.op if isinstance(primitive, p.Elementwise) else None


def with_constant(y: Value, op: str) -> tuple[Value, Array] | None:
    """x and c, if y is `op(x, c)` for a constant that does not broadcast x."""
    if op_of(y) != op:
        return None
    x, other = y.inputs
    return (x, other.const) if other.const is not None and x.shape == y.shape else None


def with_number(y: Value, op: str) -> tuple[Value, Any] | None:
    found = with_constant(y, op)
    return (found[0], found[1].item()) if found and found[1].size == 1 else None


def is_number(x: Value, number: float) -> bool:
    return x.const is not None and not x.dtype.hasobject and only_element(x) == number


def per_channel(constant: Array) -> bool:
    """Whether it varies along the last axis only."""
    return all(size == 1 for size in constant.shape[:-1])


def reduced(y: Value, op: str) -> tuple[Value, tuple[int, ...]] | None:
    """x and the axes, if y is that reduction of x."""
    made = y.made_by(p.Reduce)
    return (y.inputs[0], made.axes) if made and made.op == op else None


def is_product(y: Value) -> bool:
    return isinstance(primitive_of(y), PRODUCTS)


def may_raise(y: Value) -> bool:
    """Whether an elementwise function checks its operands, so that it matters which elements it sees."""
    return op_of(y) in ("div", "floordiv", "mod", "rem", "pow") and dtypes.is_integer(y.dtype)


def close(a: float, b: float, like: Value) -> bool:
    """Equal but for how a constant was rounded or typed in."""
    return abs(a - b) <= 10 * float(np.finfo(like.dtype).eps) * abs(b)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
