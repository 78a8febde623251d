"""Finds the values whose last bit matters.

`floor(x / 7)` is wrong for some x once the division is a multiplication. But after a matrix product or an `exp`, no two
implementations agree on the last bit, so no model can rely on it.
"""

from unflow.core import dtypes
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import Composite
from unflow.ir.primitives.control import Typed

JUMPS = frozenset({"floor", "ceil", "round", "sign", "floordiv", "mod", "rem"})
BOUNDED_DOMAINS = frozenset({"asin", "acos", "acosh", "atanh"})  # one bit past 1 gives NaN
APPROXIMATE = frozenset({
    "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh",
    "asinh", "acosh", "atanh", "sigmoid", "erf", "erfc", "gelu", "gelu_tanh", "atan2",
})  # fmt: skip


def delicate_values(function: Function) -> set[Value]:
    """The floats that every implementation computes alike, and that reach something discontinuous."""
    nodes = list(function.walk())
    approximate: set[Value] = set()
    for node in nodes:
        if _approximates(node) or not approximate.isdisjoint(node.inputs):
            approximate.update(value for value in node.outputs if dtypes.is_float(value.dtype))
    delicate: set[Value] = set()
    for node in reversed(nodes):
        if _jumps(node) or not delicate.isdisjoint(node.outputs):
            read = (*node.inputs, *(value for region in node.regions for value in region.results))
            delicate.update(value for value in read if value not in approximate and dtypes.is_float(value.dtype))
    return delicate


def _approximates(node: Node) -> bool:
    primitive = node.primitive
    if isinstance(primitive, p.Elementwise):
        return primitive.op in APPROXIMATE
    return isinstance(primitive, (p.MatMul, p.Conv, p.ConvTranspose, p.FFT, Composite))


def _jumps(node: Node) -> bool:
    primitive = node.primitive
    if isinstance(primitive, p.Elementwise) and (primitive.op in JUMPS or primitive.op in BOUNDED_DOMAINS):
        return True
    opaque = isinstance(primitive, Typed)
    return opaque or not all(dtypes.is_float(value.dtype) for value in node.outputs)
