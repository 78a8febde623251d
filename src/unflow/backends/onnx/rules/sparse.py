"""Sparse tensors, ragged tensors and sets."""

from collections.abc import Sequence
from typing import Any

from unflow.backends.onnx.emitter import Emitter, emits
from unflow.backends.onnx.graph import Graph, Tensor
from unflow.backends.onnx.rules.elementwise import apply
from unflow.backends.onnx.rules.searching import (
    columns,
    counts_of,
    distinct,
    indices_of,
    largest,
    lengths_of,
    positions,
    sort,
    splits_of,
)
from unflow.core import dtypes
from unflow.core.dtypes import INT64, STRING
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.nodes import Node, Value


def _strides(g: Graph, shape: Tensor, rank: Size) -> tuple[Tensor, Tensor]:
    """Of a dense tensor, and its size."""
    products = [g.vector(1)]
    if not isinstance(rank, int):
        (all_,) = g.loop(shape.length, products, lambda n, rest: [g.concat(rest[:1] * shape[-1 - n], rest)])
        return all_[1:], all_[:1]
    for axis in reversed(range(rank)):
        products.insert(0, products[0] * shape[axis])
    return g.concat(*products)[1:], products[0]


def _flat(g: Graph, indices: Tensor, strides: Tensor) -> Tensor:
    return g.running_sum(g.op("Pad", indices * strides, [0, 1, 0, 0]), 1).take(-1, 1)


def _unflat(g: Graph, flat: Tensor, shape: Tensor, strides: Tensor) -> Tensor:
    return flat.unsqueeze(1) / g.maximum(strides, 1) % g.maximum(shape, 1)


def _places(g: Graph, indices: Tensor, shape: Tensor, strides: Tensor, ordered: bool) -> Tensor:
    g.check(shape >= 0, "a size is negative")
    g.check((indices >= 0) & (indices < shape), "an index is outside the shape")
    flat = _flat(g, indices, strides)
    if ordered:
        g.check(flat[1:] > flat[:-1], "an index is repeated or out of order")
    return flat


@emits("sparse.to_dense")
def to_dense(
    e: Emitter, node: Node, indices: Value, values: Value, shape: Value, default: Value, *, ordered: bool
) -> Any:
    g, sizes = e.g, e[shape].cast(INT64)
    strides, size = _strides(g, sizes, shape.size)
    flat = _places(g, e[indices].cast(INT64), sizes, strides, ordered)
    return g.scatter(e[default].expand(size), flat, e[values].expand(flat.shape)).reshape(sizes)


@emits("sparse.reshape")
def reshape(e: Emitter, node: Node, indices: Value, shape: Value, wanted: Value) -> Any:
    g = e.g
    strides, size = _strides(g, e[shape], shape.size)
    _, known = _strides(g, g.op("Abs", e[wanted]), wanted.size)
    sizes = g.where(e[wanted].equals(-1), size / g.maximum(known, 1), e[wanted])
    new_strides, new_size = _strides(g, sizes, wanted.size)
    g.check((sizes >= 0) & new_size.equals(size), "the shapes of a sparse reshape differ in size")
    limits = (
        g.concat(e.sizes((1 << 62,)), sizes[1:]) if wanted.size != 0 else sizes
    )  # TensorFlow lets the first overflow
    return [_unflat(g, _flat(g, e[indices], strides), limits, new_strides), sizes]


@emits("sparse.fill_empty_rows")
def fill_empty_rows(e: Emitter, node: Node, indices: Value, values: Value, default: Value, *, height: Size) -> Any:
    g = e.g
    empty = counts_of(g, e[indices].take(0, 1), e.scalar(height)).equals(0)
    added = g.op("Pad", indices_of(g, empty), e.sizes((0, 0, 0, indices.shape[1] - 1)))
    all_indices, all_values = g.concat(e[indices], added), g.concat(e[values], e[default].expand(added.length))
    _, order = sort(g, all_indices.take(0, 1))
    return [all_indices[order], all_values[order], empty, sort(g, order)[1][: e[indices].length]]


@emits("sets.all_indices")
def all_indices(e: Emitter, node: Node, dense: Value) -> Any:
    return indices_of(e.g, e.g.constant(True).expand(e[dense].shape))


@emits("sets.operate")
def operate(e: Emitter, node: Node, *operands: Value, operation: str, ordered: bool) -> Any:
    """Each member becomes one number, which sorts by its set and then by its value."""
    g, rank = e.g, int(operands[2].size)
    outer = e[operands[2]][:-1]
    g.check(outer.equals(e[operands[5]][:-1]), "the tensors of sets differ in shape")
    outer_strides, count = _strides(g, outer, rank - 1)
    sets = []
    for indices, shape in ((e[operands[0]], e[operands[2]]), (e[operands[3]], e[operands[5]])):
        _places(g, indices, shape, _strides(g, shape, rank)[0], ordered)
        sets.append(_flat(g, indices.part(1, 0, -1), outer_strides))
    members, _, numbers = distinct(g, g.concat(e[operands[1]], e[operands[4]]), ordered=True)
    width = g.maximum(members.length, 1)
    keys, _, which = distinct(g, g.concat(*sets) * width + numbers, ordered=True)
    a, b = (counts_of(g, part, keys.length) > 0 for part in (which[: sets[0].length], which[sets[0].length :]))
    chosen = {"a-b": a & ~b, "b-a": b & ~a, "intersection": a & b, "union": a | b}[operation]
    kept = g.op("Compress", keys, chosen, axis=0)
    lengths = counts_of(g, kept / width, count)
    rows, places = positions(g, lengths)
    indices = g.concat(_unflat(g, rows, outer, outer_strides), places.unsqueeze(1), axis=1)
    return [indices, members[kept % width], g.vector(outer, largest(g, lengths))]


def _rows(g: Graph, x: Tensor, index: Tensor, rank: int) -> Tensor:
    if x.dtype == STRING and rank > 1:  # see `moves.take`
        return x.flat()[g.iota(g.op("Size", x)).reshape(x.shape)[index]]
    return x[index]


@emits("ragged.to_tensor")
def to_tensor(
    e: Emitter, node: Node, shape: Value, values: Value, default: Value, *partitions: Value, kinds: tuple[str, ...]
) -> Any:
    g, depth = e.g, len(partitions) - 1
    height, levels = e[partitions[0]].cast(INT64), []
    for partition, kind in zip(partitions[1:], kinds):
        ids = e[partition].cast(INT64)
        if kind == "ROW_SPLITS":
            levels.append(positions(g, lengths_of(g, ids, ids[-1])))
        else:
            g.check(ids[1:] >= ids[:-1], "row indices must be sorted")
            levels.append(positions(g, counts_of(g, ids, largest(g, ids) + 1)))
    inner = e.sizes(values.shape[1:])
    natural = g.vector(height, *(largest(g, place + 1) for _, place in levels), inner)
    wanted = e[shape].cast(INT64)
    sizes = g.where(wanted >= 0, wanted, natural)
    g.check(sizes[depth + 1 :].equals(inner), "the values do not fit the shape")
    target = g.iota(height)  # where each row goes, or -1
    target = g.where(target < sizes[0], target, -1)
    for axis, (row, place) in enumerate(levels, 1):
        target = g.where((target[row] >= 0) & (place < sizes[axis]), target[row] * sizes[axis] + place, -1)
    g.check(target.length <= e[values].length, "the rows need more values than there are")
    spare = _strides(g, sizes, depth + 1)[1] + 1  # -1 names this last place
    source = g.scatter(g.constant(-1, INT64).expand(spare), target, g.iota(target.length))[:-1]
    table = g.concat(e[values], e[default].expand(1, inner))
    return _rows(g, table, source, values.rank).reshape(sizes)


def _nested_lengths(e: Emitter, values: Value, splits: Sequence[Value]) -> list[Tensor]:
    totals = [*(level.size - 1 for level in splits[1:]), values.shape[0]]
    return [lengths_of(e.g, e[level], e.scalar(total)) for level, total in zip(splits, totals)]


@emits("ragged.to_sparse")
def to_sparse(e: Emitter, node: Node, values: Value, *splits: Value) -> Any:
    g, shape = e.g, values.shape
    lengths = _nested_lengths(e, values, splits)
    uniform = [e.scalar(shape[axis]).expand(e.size(dims.product(shape[:axis]))) for axis in range(1, len(shape))]
    indices = [g.iota(lengths[0].length)]
    for level in (*lengths, *uniform):
        row, place = positions(g, level)
        indices = [*(column[row] for column in indices), place]
    return [columns(g, *indices), g.vector(lengths[0].length, *(largest(g, x) for x in lengths), e.sizes(shape[1:]))]


@emits("ragged.gather")
def gather(e: Emitter, node: Node, indices: Value, values: Value, *splits: Value) -> Any:
    g, index, results = e.g, e[indices].cast(INT64), []
    lengths = _nested_lengths(e, values, splits)
    g.check((index >= 0) & (index < lengths[0].length), "a row index is out of range")
    for bounds, level in zip(splits, lengths):
        row, place = positions(g, level[index])
        results.append(splits_of(g, level[index]))
        index = e[bounds].cast(INT64)[index][row] + place
    return [*results, _rows(g, e[values], index, values.rank)]


@emits("ragged.ranges")
def ranges(e: Emitter, node: Node, starts: Value, ends: Value, steps: Value) -> Any:
    g, whole = e.g, dtypes.is_integer(starts.dtype)
    start, end, step = (e[x].cast(INT64) if whole else e[x] for x in (starts, ends, steps))
    g.check(~step.equals(0), "a range's step must not be 0")
    counts = -apply(g, "floordiv", start - end, step) if whole else g.op("Ceil", (end - start) / step)
    g.check(g.op("Abs", counts) < 1 << 31, "a range is too long")
    lengths = g.maximum(counts.cast(INT64), 0)
    row, place = positions(g, lengths)
    return [splits_of(g, lengths), start[row] + place.cast(start.dtype) * step[row]]
