"""Reductions. ONNX Runtime's skip NaN, and round integers through float64."""

import math
from collections.abc import Sequence
from typing import Any

from unflow.backends.onnx.emitter import Emitter, Ordered, emits, permuted
from unflow.backends.onnx.graph import Tensor
from unflow.backends.onnx.rules.moves import padded
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, FLOAT32, INT64
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Node, Value


@emits(p.Reduce)
def reduce_(e: Emitter, node: Node, x: Value) -> Any:
    g, reduction, order = e.g, node.typed(p.Reduce), e.order_of(x)
    op, axes = reduction.op, sorted(map(order.index, reduction.axes))
    tensor, shape = e.ordered(x, order), permuted(x.shape, order)
    count = dims.product(shape[axis] for axis in axes)
    some = dims.proved(dims.nonnegative(count - 1))
    if op in ("max", "min"):
        return Ordered(_extreme(e, op, tensor, shape, axes), order)
    if dtypes.is_integer(x.dtype):
        for axis in axes:
            tensor = _bordered(e, tensor, x.rank, axis, int(op == "prod"))
            tensor = _running(e, op, tensor, axis, x.rank).part(axis, -1, None)
    elif op == "mean" and some and x.dtype == FLOAT32 and x.rank > 2 and axes == list(range(2, x.rank)):
        tensor = g.op("GlobalAveragePool", tensor)
    elif op == "mean" and not some:
        wide = FLOAT32 if dtypes.is_half(x.dtype) else x.dtype
        tensor = (g.reduce("Sum", tensor.cast(wide), axes, True) / e.scalar(count).cast(wide)).cast(x.dtype)
    else:
        tensor = g.reduce(op.title(), tensor, axes, True)
    return Ordered(tensor, order)


def _bordered(e: Emitter, x: Tensor, rank: int, axis: int, fill: float) -> Tensor:
    return padded(e, x, [(0, int(other == axis)) for other in range(rank)], fill)


def _extreme(e: Emitter, op: str, x: Tensor, shape: Shape, axes: Sequence[int]) -> Tensor:
    g = e.g
    if x.dtype == BOOL:
        hits = g.reduce("Sum", (x if op == "max" else ~x).cast(FLOAT32), axes, True)
        return hits > 0 if op == "max" else hits.equals(0)
    for axis in axes:
        if not dims.proved(dims.nonnegative(shape[axis] - 1)) and not dtypes.is_float(x.dtype):
            x = _bordered(e, x, len(shape), axis, (dtypes.lowest if op == "max" else dtypes.highest)(x.dtype))
    if x.dtype in (INT64, dtypes.UINT32):
        for axis in axes:
            x = g.ops("TopK", [None, INT64], x, [1], axis=axis, largest=int(op == "max"))[0]
        return x
    result = g.reduce(op.title(), x, axes, True)
    if not dtypes.is_float(x.dtype):
        return result
    return g.where(g.op("IsNaN", g.reduce("Sum", g.op("Abs", x), axes, True)), math.nan, result)


def _running(e: Emitter, op: str, x: Tensor, axis: int, rank: int) -> Tensor:
    g = e.g
    if op == "sum":
        return g.running_sum(x, axis)
    rows = _bordered(e, x, rank, axis, 1)  # so that there is always a step, and a shape

    def step(number: Tensor, product: Tensor) -> list[Tensor]:
        return [product * rows.take(number, axis)] * 2

    stack = g.loop(rows.shape[axis], [rows.take(-1, axis)], step)[1][:-1]
    return g.op("Transpose", stack, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank)]) if axis else stack


@emits(p.Cumulate)
def cumulate(e: Emitter, node: Node, x: Value) -> Any:
    running = node.typed(p.Cumulate)
    if dtypes.is_half(x.dtype) and not e.exporting:
        raise UnsupportedError("ONNX Runtime would not round each step to half precision")
    return _running(e, running.op, e[x], running.axis, x.rank)


@emits(p.ArgReduce)
def arg_reduce(e: Emitter, node: Node, x: Value) -> Any:
    g, search, order = e.g, node.typed(p.ArgReduce), e.order_of(x)
    tensor, axis = e.ordered(x, order), order.index(search.axis)
    if dtypes.is_float(x.dtype):
        tensor = g.where(g.op("IsNaN", tensor), -math.inf if search.op == "max" else math.inf, tensor)
    if x.dtype in (INT64, dtypes.UINT32):
        return Ordered(g.ops("TopK", [None, INT64], tensor, [1], axis=axis, largest=int(search.op == "max"))[1], order)
    return Ordered(g.op(f"Arg{search.op.title()}", tensor, axis=axis), order)


@emits(p.TopK)
def top_k(e: Emitter, node: Node, x: Value) -> Any:
    g = e.g
    keys = g.where(g.op("IsNaN", e[x]), math.inf, e[x]) if dtypes.is_float(x.dtype) else e[x]
    _, positions = g.ops("TopK", [None, INT64], keys, e.size(node.typed(p.TopK).k))
    return [g.op("GatherElements", e[x], positions, axis=-1), positions]


@emits("Sum", "Any", "All")
def reduce_over_any_axes(e: Emitter, node: Node, x: Value, axes: Value) -> Any:
    """The axes are data, but their number is known, and with it the rank."""
    g, deferred = e.g, node.typed(p.Deferred)
    keep = bool(dict(deferred.options)["keep_dims"])
    if dtypes.is_integer(x.dtype):
        raise UnsupportedError("its axes are not constant")
    e.ranks[node.output] = x.rank - (0 if keep else int(axes.size))
    terms = e[x] if deferred.op == "Sum" else (e[x] if deferred.op == "Any" else ~e[x]).cast(FLOAT32)
    total = g.op("ReduceSum", terms, e[axes].cast(INT64).flat(), keepdims=int(keep), noop_with_empty_axes=1)
    g.check(g.op("Size", total.shape).equals(e.ranks[node.output]), "an axis is repeated")
    return total if deferred.op == "Sum" else total > 0 if deferred.op == "Any" else total.equals(0)
