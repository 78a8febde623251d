"""Recognizes integers that step evenly: along a vector, or from one round of a loop to the next."""

from collections.abc import Callable

import numpy as np

from unflow.core import dtypes
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.ir.symbolic import elements

Progression = tuple[Size, int]  # the first number, and the stride
MAX_DEPTH = 8


def progression(value: Value) -> Progression | None:
    """Of a vector's elements."""
    return traced(value, _along_vector)


def traced(value: Value, known: Callable[[Value], Progression | None], depth: int = MAX_DEPTH) -> Progression | None:
    """Follows sums and constant multiples back to the values whose progression is `known`."""
    if value.dtype not in (dtypes.INT32, dtypes.INT64) or not value.is_ranked or not depth:
        return None
    if (found := known(value)) is not None:
        return found
    function = value.made_by(p.Elementwise)
    if not (value.made_by(p.Cast) or value.made_by(p.Reshape) or (function and function.op in ("add", "sub", "mul"))):
        return None
    parts = [part for x in value.inputs if (part := traced(x, known, depth - 1)) is not None]
    if len(parts) != len(value.inputs) or function is None:
        return parts[0] if len(parts) == len(value.inputs) else None
    (a, a_stride), (b, b_stride) = parts
    if any(stride and x.size != value.size for x, (_, stride) in zip(value.inputs, parts)):
        return None
    if function.op != "mul":
        return (a + b, a_stride + b_stride) if function.op == "add" else (a - b, a_stride - b_stride)
    stride = a * b_stride + b * a_stride
    return (a * b, stride) if isinstance(stride, int) and not a_stride * b_stride else None


def numbers(b: Builder, steps: Progression, count: Size) -> Value:
    start, stride = steps
    return b.iota(count, dtypes.INT32) * stride + start


def _along_vector(value: Value) -> Progression | None:
    if value.made_by(p.Iota):
        return 0, 1
    if value.const is not None and value.rank == 1:
        strides = np.unique(np.diff(value.const)).tolist() or [1]
        return (int(value.const[0]) if value.const.size else 0, strides[0]) if len(strides) == 1 else None
    known = elements(value) if value.size == 1 else None
    return None if known is None else (known.item(), 0)
