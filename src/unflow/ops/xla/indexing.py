"""Padding, slices at computed places, gather and scatter. XLA moves a read into range, and skips such a write."""

from collections.abc import Sequence
from typing import NamedTuple

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ir.symbolic import elements
from unflow.ops.families.gathering import scatter_rows
from unflow.ops.lowering import Lowering

Axes = Sequence[int]


def arranged(b: Lowering, x: Value, places: Axes) -> Value:
    """Axis i of x goes to `places[i]`, or to its rank among them."""
    return b.transpose(x, sorted(range(len(places)), key=places.__getitem__))


def along(b: Lowering, vector: Value, axis: int, rank: int) -> Value:
    return b.reshape(vector, [vector.size if other == axis else 1 for other in range(rank)])


def broadcast_in(b: Lowering, x: Value, shape: Shape, axes: Axes) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    if not shape:
        return x
    x = b.reshape(
        arranged(b, x, axes), [sizes.get(axis, 1) for axis in range(min(axes, default=len(shape)), len(shape))]
    )
    return b.broadcast_to(x, shape)


def pad(b: Lowering, x: Value, fill: Value, low: Shape, high: Shape, interior: Shape) -> Value:
    """Negative padding cuts."""
    for axis, gap in enumerate(interior):
        if gap != 0:
            size, pads = x.shape[axis], [(0, gap if other == axis + 1 else 0) for other in range(x.rank + 1)]
            spread = (*x.shape[:axis], size * (gap + 1), *x.shape[axis + 1 :])
            x = b.reshape(b.pad(b.expand(x, axis + 1), pads, fill), spread)
            x = b.slice_axis(x, axis, 0, dims.maximum(x.shape[axis] - gap, 0))
    shape = [before + size + after for before, size, after in zip(low, x.shape, high, strict=True)]
    x = b.pad(x, [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in zip(low, high)], fill)
    return b.slice(x, [dims.maximum(-before, 0) for before in low], shape)


def _clamped(b: Lowering, start: Value, most: Size) -> Value:
    b.require(dims.nonnegative(most), "a slice is larger than its tensor")
    return b.clip(start if start.dtype == dtypes.INT32 else b.cast(start, dtypes.INT64), 0, most)


def dynamic_slice(b: Lowering, x: Value, starts: Sequence[Value], shape: Shape) -> Value:
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        if size != x.shape[axis]:
            start = _clamped(b, start, x.shape[axis] - size)
            if elements(start) is None:
                x = b.take(x, b.expand(start, 0) + b.iota(size, start.dtype), axis)
            else:
                x = b.slice_axis(x, axis, b.dim(start), size)
    return x


def dynamic_update_slice(b: Lowering, x: Value, block: Value, starts: Sequence[Value]) -> Value:
    starts = [
        b.const(0) if size == limit else _clamped(b, start, limit - size)
        for start, size, limit in zip(starts, block.shape, x.shape, strict=True)
    ]
    if x.rank and block.shape[1:] == x.shape[1:] and elements(starts[0]) is None:
        return b.emit(p.Scatter("set"), x, b.expand(starts[0], 0) + b.iota(block.shape[0], starts[0].dtype), block)
    return b.emit(p.UpdateSlice(tuple(map(b.dim, starts))), x, block)


class Windows(NamedTuple):
    """How gather and scatter cut windows out of an operand."""

    window_axes: Axes  # in the tensor of windows
    collapsed: Axes  # the operand's axes that windows lack
    indexed: Axes  # the operand's axis for each component of an index
    index_axis: int  # of the indices, along which the components lie
    operand_batch: Axes = ()
    index_batch: Axes = ()

    def kept(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis not in (*self.collapsed, *self.operand_batch)]


class _Rows(NamedTuple):
    """Windows as rows of the operand, once its `leading` axes are one. The rows are [*batch, *leading window axes]."""

    leading: list[int]
    whole: list[int]
    numbers: Value
    inside: Value
    places: list[int]  # in the tensor of windows, of the rows' axes and then of the whole ones


def _rows(b: Lowering, shape: Shape, indices: Value, sizes: Shape, layout: Windows) -> _Rows:
    indices = (
        b.expand(indices, -1) if layout.index_axis == indices.rank else b.move_axis(indices, layout.index_axis, -1)
    )
    indices = indices if indices.dtype == dtypes.INT32 and len(layout.indexed) == 1 else b.cast(indices, dtypes.INT64)
    kept, batch = layout.kept(len(shape)), indices.shape[:-1]
    if len(kept) != len(layout.window_axes) or indices.shape[-1] != len(layout.indexed):
        raise InvalidArgumentError(f"{layout} does not fit indices {indices.type} into shape {list(shape)}")
    whole = [axis for axis in kept if axis not in layout.indexed and sizes[axis] == shape[axis]]
    leading = [axis for axis in range(len(shape)) if axis not in whole]
    partial = [axis for axis in leading if axis in kept]
    rank, dtype = len(batch) + len(partial), indices.dtype if len(leading) == 1 else dtypes.INT64
    index, inside = None, b.const(True)
    for axis in leading:
        position = b.const(0, dtype)
        b.require(dims.nonnegative(shape[axis] - sizes[axis]), "a window is larger than its tensor")
        if axis in layout.indexed:
            start = b.reshape(b.pick(indices, -1, list(layout.indexed).index(axis)), (*batch, *[1] * len(partial)))
            position = b.cast(_clamped(b, start, shape[axis] - sizes[axis]), dtype)
            inside &= b.equal(position, b.cast(start, dtype))
        elif axis in layout.operand_batch:
            source = layout.index_batch[list(layout.operand_batch).index(axis)]
            position = along(b, b.iota(shape[axis], dtype), source - (source > layout.index_axis), rank)
        if axis in partial:
            position += along(b, b.iota(sizes[axis], dtype), len(batch) + partial.index(axis), rank)
        index = position if index is None else index * shape[axis] + position
    index = b.broadcast_to(b.const(0) if index is None else index, (*batch, *(sizes[axis] for axis in partial)))
    places = [axis for axis in range(len(batch) + len(kept)) if axis not in layout.window_axes]
    places += [layout.window_axes[kept.index(axis)] for axis in partial + whole]
    return _Rows(leading, whole, index, inside, places)


def _table(b: Lowering, x: Value, rows: _Rows) -> Value:
    count = dims.product(x.shape[axis] for axis in rows.leading)
    return b.reshape(b.transpose(x, rows.leading + rows.whole), (count, *(x.shape[axis] for axis in rows.whole)))


def gather(b: Lowering, x: Value, indices: Value, sizes: Shape, layout: Windows) -> Value:
    if len(sizes) != x.rank or any(sizes[axis] == 0 for axis in layout.collapsed):
        raise InvalidArgumentError(f"cannot gather windows of shape {list(sizes)} from {x.type}")
    rows = _rows(b, x.shape, indices, sizes, layout)
    if len(rows.leading) != 1:
        return arranged(b, b.take(_table(b, x, rows), rows.numbers), rows.places)
    (axis,), own, others = rows.leading, rows.places[: rows.numbers.rank], rows.places[rows.numbers.rank :]
    return arranged(b, b.take(x, rows.numbers, axis), others[:axis] + own + others[axis:])


def scatter(b: Lowering, x: Value, indices: Value, updates: Value, combine: str, layout: Windows) -> Value:
    given = dict(zip(layout.kept(x.rank), (updates.shape[axis] for axis in layout.window_axes), strict=True))
    if x.size == 0:
        return x
    rows = _rows(b, x.shape, indices, tuple(given.get(axis, 1) for axis in range(x.rank)), layout)
    updates, combine = (-updates, "add") if combine == "sub" else (updates, combine)
    kept = None if rows.inside.const is not None and rows.inside.const.all() else rows.inside
    table = scatter_rows(b, combine, _table(b, x, rows), rows.numbers, b.transpose(updates, rows.places), kept)
    order = rows.leading + rows.whole
    return arranged(b, b.reshape(table, [x.shape[axis] for axis in order]), order)
