"""Primitives that move elements, and those between tensors and sizes."""

import math
from collections.abc import Sequence
from typing import Any

from unflow.backends.onnx.emitter import Emitter, Ordered, channels_first, emits, permuted
from unflow.backends.onnx.graph import Tensor
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, INT32, INT64, STRING
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Node, Value

BEFORE_ALL = -(1 << 40)  # as the end of a backward slice; -1 would name the last element


@emits(p.Reshape)
def reshape(e: Emitter, node: Node, x: Value) -> Any:
    order, y = e.order_of(x), node.output
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return e.reshape(e.ordered(x, order), permuted(x.shape, order), y.shape)
    old, new = ([axis for axis, size in enumerate(value.shape) if size != 1] for value in (x, y))
    if permuted(x.shape, tuple(old)) != permuted(y.shape, tuple(new)):
        return e.reshape(e[x], x.shape, y.shape)
    # Only axes of size 1 come and go, so the others stay as they lie.
    places = iter(new[old.index(axis)] for axis in moved)
    first = channels_first(y.rank) if order == channels_first(x.rank) else range(y.rank)
    kept = tuple(axis if y.shape[axis] == 1 else next(places) for axis in first)
    return Ordered(e.reshape(e.ordered(x, order), permuted(x.shape, order), permuted(y.shape, kept)), kept)


@emits(p.Transpose)
def transpose(e: Emitter, node: Node, x: Value) -> Any:
    order = e.order_of(x)
    return Ordered(e.ordered(x, order), tuple(map(node.typed(p.Transpose).perm.index, order)))


@emits(p.BroadcastTo)
def broadcast_to(e: Emitter, node: Node, x: Value) -> Any:
    return e[x].expand(e.sizes(node.output.shape))


@emits(p.Slice)
def slice_(e: Emitter, node: Node, x: Value) -> Any:
    cut, order = node.typed(p.Slice), e.order_of(x)
    geometry = (permuted(sizes, order) for sizes in (x.shape, cut.starts, cut.shape, cut.steps))
    return Ordered(sliced(e, e.ordered(x, order), *geometry), order)


def sliced(e: Emitter, x: Tensor, extent: Shape, starts: Shape, shape: Shape, steps: Sequence[int]) -> Tensor:
    cuts = []
    for axis, (length, start, size, step) in enumerate(zip(extent, starts, shape, steps)):
        if (start, size, step) != (0, length, 1):
            end = start + size * step
            if step < 0:
                end = dims.select(dims.nonnegative(end) | dims.equal(size, 0), end, BEFORE_ALL)
            cuts.append((start, end, axis, step))
    return e.g.op("Slice", x, *map(e.sizes, zip(*cuts))) if cuts else x


@emits(p.UpdateSlice)
def update_slice(e: Emitter, node: Node, x: Value, block: Value) -> Any:
    starts = node.typed(p.UpdateSlice).starts

    def replaced(b: Builder, x: Value, block: Value) -> Value:
        pads = [(start, size - start - part) for start, size, part in zip(starts, x.shape, block.shape)]
        return b.select(b.pad(b.full(block.shape, True, BOOL), pads), b.pad(block, pads), x)

    return e.composed(replaced, x, block)


@emits(p.Concat)
def concat(e: Emitter, node: Node, *parts: Value) -> Any:
    order = e.common_order(parts, node.output.rank)
    axis = order.index(node.typed(p.Concat).axis)
    return Ordered(e.g.concat(*(e.ordered(part, order) for part in parts), axis=axis), order)


@emits(p.Pad)
def pad(e: Emitter, node: Node, x: Value, fill: Value) -> Any:
    order = e.order_of(x)
    pads, tensor = permuted(node.typed(p.Pad).pads, order), e.ordered(x, order)
    if x.dtype != STRING:
        return Ordered(padded(e, tensor, pads, e[fill]), order)
    shape = list(permuted(x.shape, order))
    for axis, (low, high) in enumerate(pads):
        before, after = (e[fill].expand(e.sizes([*shape[:axis], size, *shape[axis + 1 :]])) for size in (low, high))
        tensor = e.g.concat(before, tensor, after, axis=axis)
        shape[axis] += low + high
    return Ordered(tensor, order)


def padded(e: Emitter, x: Tensor, pads: Sequence[tuple[Size, Size]], fill: Tensor | float = 0) -> Tensor:
    """Negative amounts crop."""
    if all(amounts == (0, 0) for amounts in pads):
        return x
    return e.g.op("Pad", x, e.sizes(amounts[side] for side in (0, 1) for amounts in pads), fill)


@emits(p.Take)
def take(e: Emitter, node: Node, x: Value, index: Value) -> Any:
    axis, positions = node.typed(p.Take).axis, e[index] if index.dtype == INT32 else e[index].cast(INT64)
    if x.dtype == STRING and axis < x.rank - 1:  # ONNX Runtime's Gather copies only the first string of a block
        places = e.reshape(e.g.iota(e.size(x.size)), (x.size,), x.shape)
        return e[x].flat()[places.take(positions, axis)]
    order = e.order_of(x) if index.rank == 1 else tuple(range(x.rank))
    taken = e.ordered(x, order).take(positions, order.index(axis))
    return Ordered(taken, order) if index.rank == 1 else taken


@emits(p.Scatter)
def scatter(e: Emitter, node: Node, x: Value, index: Value, updates: Value) -> Any:
    g, combine = e.g, node.typed(p.Scatter).combine
    rows = e[index].cast(INT64)
    rows = rows.unsqueeze(*range(1, x.rank)).expand(e.sizes(updates.shape)) if x.rank > 1 else rows
    result = g.scatter(e[x], rows, e[updates], combine)
    if combine in ("max", "min") and dtypes.is_float(x.dtype):
        invalid = g.scatter(g.op("IsNaN", e[x]), rows, g.op("IsNaN", e[updates]), "add")
        return g.where(invalid, math.nan, result)
    return result


@emits(p.Iota)
def iota(e: Emitter, node: Node) -> Any:
    return e.g.op("Range", 0, e.scalar(node.typed(p.Iota).size), 1)


@emits(p.FromDims)
def from_dims(e: Emitter, node: Node) -> Any:
    elements = node.typed(p.FromDims).elements
    return e.reshape(e.sizes(elements), (len(elements),), node.output.shape)


@emits(p.ToDims)
def to_dims(e: Emitter, node: Node, x: Value) -> Any:
    return e[x].cast(INT64)


@emits(p.Refine)
def refine(e: Emitter, node: Node, x: Value) -> Any:
    if e.ranks.get(x, node.output.rank) != node.output.rank:
        raise UnsupportedError(f"it takes a tensor of rank {node.output.rank}")
    return e[x]


@emits("ExpandDims")
def expand_at_any_axis(e: Emitter, node: Node, x: Value, axis: Value) -> Any:
    e.ranks[node.output] = x.rank + 1
    return e.g.op("Unsqueeze", e[x], e.g.vector(e[axis]))
