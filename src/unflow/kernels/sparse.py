"""Sparse tensors: a matrix of indices, a vector of values and the dense shape."""

import math
from collections.abc import Sequence

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.kernels import rows
from unflow.kernels.rows import expect

Sparse = tuple[Array, Array, Array]


def check_bounds(indices: Array, shape: Array) -> None:
    expect(shape.min(initial=0) >= 0, f"shape {shape.tolist()} has a negative size")
    if (outside := ((indices < 0) | (indices >= shape)).any(1)).any():
        raise InvalidArgumentError(f"the index {indices[outside][0].tolist()} is outside the shape {shape.tolist()}")


def check_order(indices: Array) -> None:
    steps = np.diff(indices, axis=0)
    if steps.size and (wrong := steps[np.arange(len(steps)), (steps != 0).argmax(1)] <= 0).any():
        raise InvalidArgumentError(f"the index {indices[1:][wrong][0].tolist()} is repeated or out of order")


def _order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def group_starts(ordered: Array) -> Array:
    """Where each run of equal rows begins."""
    return np.flatnonzero(np.append(True, (ordered[1:] != ordered[:-1]).any(1))[: len(ordered)])


def _flat(indices: Array, shape: Sequence[int]) -> Array:
    return indices.astype(np.int64) @ np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def to_dense(indices: Array, values: Array, shape: Array, default: Array, *, ordered: bool) -> Array:
    check_bounds(indices, shape)
    if ordered:
        check_order(indices)
    dense = rows.filled(shape.tolist(), default, values.dtype)
    dense.reshape(-1)[_flat(indices, dense.shape)] = values
    return dense


def reorder(indices: Array, values: Array) -> tuple[Array, Array]:
    order = _order(indices)
    return indices[order], values[order]


def reshape(indices: Array, shape: Array, wanted: Array) -> tuple[Array, Array]:
    old, new = shape.tolist(), wanted.tolist()
    complaint = f"cannot reshape a sparse tensor of shape {old} to {new}"
    expect(min(old, default=0) >= 0 and min(new, default=0) >= -1 and new.count(-1) <= 1, complaint)
    if -1 in new:
        expect(0 not in new, complaint)
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    expect(math.prod(new) == math.prod(old) < 1 << 63, complaint)
    if new == old:
        return indices, shape
    expect(0 not in new or not len(indices), complaint)
    rest, result = _flat(indices, old), np.empty((len(indices), len(new)), np.int64)
    for axis in range(len(new)):
        result[:, axis], rest = np.divmod(rest, max(math.prod(new[axis + 1 :]), 1))
    return result, np.array(new, np.int64)


def fill_empty_rows(indices: Array, values: Array, default: Array, *, height: int) -> tuple[Array, ...]:
    """The indices and values, which rows were empty, and where each given value went."""
    empty = rows.counts_of(indices[:, 0], height) == 0
    added = np.zeros((empty.sum(), indices.shape[1]), np.int64)
    added[:, 0] = np.flatnonzero(empty)
    all_indices = np.concatenate([indices, added])
    order = np.argsort(all_indices[:, 0], kind="stable")
    all_values = np.concatenate([values, np.broadcast_to(default, len(added))])
    return all_indices[order], all_values[order], empty, np.argsort(order)[: len(indices)]


def concat(*parts: Array, axis: int) -> Sparse:
    shapes = np.stack(parts[2::3])
    expect((np.delete(shapes - shapes[0], axis, 1) == 0).all(), f"cannot join {shapes.tolist()} along axis {axis}")
    starts, along = rows.splits_of(shapes[:, axis]), np.arange(shapes.shape[1]) == axis
    indices = np.concatenate([part + start * along for part, start in zip(parts[::3], starts)])
    return *reorder(indices, np.concatenate(parts[1::3])), np.where(along, starts[-1], shapes[0])


def window(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Sparse:
    inside = ((indices >= start) & (indices - start < size)).all(1)
    return indices[inside] - start, values[inside], np.maximum(np.minimum(size, shape - start), 0)


def split(indices: Array, values: Array, shape: Array, axis: Array, *, count: int) -> list[Array]:
    """The first parts are longer by one where the axis does not divide evenly."""
    expect(-len(shape) <= axis < len(shape), f"axis {axis} is out of range for rank {len(shape)}")
    expect(1 <= count <= shape[axis], f"an axis of size {shape[axis]} does not split into {count} parts")
    check_bounds(indices, shape)
    along = np.arange(len(shape)) == axis % len(shape)
    sizes = shape[axis] // count + (np.arange(count) < shape[axis] % count)
    starts = rows.splits_of(sizes)
    parts = [window(indices, values, shape, at * along, np.where(along, n, shape)) for at, n in zip(starts, sizes)]
    return [array for part in parts for array in part]


def _merged(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The union of two ordered lists of indices, and each one's position in both, or -1."""
    left, right, pairs = first.tolist(), second.tolist(), []
    i = j = 0
    while i < len(left) or j < len(right):
        takes_left = i < len(left) and (j == len(right) or left[i] <= right[j])
        takes_right = j < len(right) and (i == len(left) or right[j] <= left[i])
        pairs.append((i if takes_left else -1, j if takes_right else -1))
        i, j = i + takes_left, j + takes_right
    in_first, in_second = np.array(pairs, np.int64).reshape(-1, 2).T
    return (
        np.concatenate([first, second])[np.where(in_first < 0, len(first) + in_second, in_first)],
        in_first,
        in_second,
    )


def combine(*operands: Array, op: str) -> tuple[Array, Array]:
    """`add`, `maximum` or `minimum` of two sparse tensors. A sum below the threshold that follows them is dropped."""
    a_indices, a_values, a_shape, b_indices, b_values, b_shape, *threshold = operands
    expect((a_shape == b_shape).all(), f"the shapes {a_shape.tolist()} and {b_shape.tolist()} differ")
    indices, in_a, in_b = _merged(a_indices, b_indices)
    zero = np.zeros(1, a_values.dtype)
    values = getattr(np, op)(np.append(a_values, zero)[in_a], np.append(b_values, zero)[in_b])
    kept = (in_a < 0) | (in_b < 0) | (threshold[0] <= abs(values)) if threshold else slice(None)
    return indices[kept], values[kept]


def reduce(indices: Array, values: Array, shape: Array, *, op: str, axes: tuple[int, ...]) -> Sparse:
    """The reduced axes stay, with size 1."""
    check_bounds(indices, shape)
    kept = ~np.isin(np.arange(len(shape)), axes)
    indices, values = reorder(indices * kept, values)
    starts = group_starts(indices)
    return indices[starts], getattr(np, op).reduceat(values, starts, dtype=values.dtype), np.where(kept, shape, 1)


def softmax(indices: Array, values: Array) -> Array:
    """Over the last axis. The results are in the indices' sorted order."""
    indices, values = reorder(indices, values)
    starts = group_starts(indices[:, :-1])
    lengths = np.diff(starts, append=len(values))
    powers = np.exp(values - np.repeat(np.maximum.reduceat(values, starts), lengths))
    return powers / np.repeat(np.add.reduceat(powers, starts), lengths)


def dense_at(indices: Array, shape: Array, dense: Array) -> Array:
    """The elements of a dense tensor, broadcast to a sparse one's shape, at that one's indices."""
    check_bounds(indices, shape)
    return np.broadcast_to(dense, shape.tolist())[tuple(indices.T)]


def bincount(row_ids: Array, values: Array, weights: Array, *, height: int, size: int, binary: bool) -> Array:
    rows.counts_of(row_ids, height)
    expect(values.min(initial=0) >= 0, "the counted values must not be negative")
    expect(weights.size in (0, values.size), "there must be no weights, or one for each value")
    result, kept = rows.filled((height, size), 0, weights.dtype), values < size
    np.add.at(result, (row_ids[kept], values[kept]), weights.ravel()[kept] if weights.size and not binary else 1)
    return np.minimum(result, 1) if binary else result


def sparse_count(
    row_ids: Array, values: Array, weights: Array, *, height: int, least: int, most: int, binary: bool
) -> Sparse:
    """`bincount` as a sparse matrix, whose width follows from the data within `least` and `most`."""
    expect(row_ids.min(initial=0) >= 0 and row_ids.max(initial=-1) < height, f"a row index is not in [0, {height})")
    expect(values.min(initial=0) >= 0, "the counted values must not be negative")
    expect(weights.size in (0, values.size), "there must be no weights, or one for each value")
    kept = values < most if most >= 0 else np.full(len(values), True)
    amounts = weights.ravel() if weights.size and not binary else np.ones(len(values), weights.dtype)
    shape = np.array([height, max(values[kept].max(initial=0) + 1, least) if most < 0 else most])
    indices, counts, _ = reduce(np.stack([row_ids, values], 1)[kept], amounts[kept], shape, op="add", axes=())
    return indices, np.minimum(counts, 1) if binary else counts, shape


def row_ids(splits: Array, values: Array) -> Array:
    return rows.positions(rows.lengths_of(splits, len(values)))[0]


def unstack(indices: Array, values: Array, shape: Array) -> list[Sparse]:
    check_bounds(indices, shape)
    check_order(indices)
    bounds = rows.splits_of(rows.counts_of(indices[:, 0], int(shape[0]))).tolist()
    return [(indices[start:end, 1:], values[start:end], shape[1:]) for start, end in zip(bounds, bounds[1:])]  # noqa: RUF007


def stack(parts: Sequence[Sparse], outer: tuple[int, ...]) -> Sparse:
    """Sparse tensors of one rank as one with the further axes `outer`, each size being the largest."""
    for indices, values, shape in parts:
        fits = indices.dtype == shape.dtype == dtypes.INT64 and values.ndim == shape.ndim == 1
        expect(fits and indices.shape == (len(values), len(shape)), "the parts of a sparse tensor do not fit")
        expect(len(shape) == len(parts[0][2]), "the sparse tensors differ in rank")
    all_indices, all_values, shapes = zip(*parts)
    owners = np.repeat(np.arange(len(parts)), list(map(len, all_values)))
    places = np.unravel_index(owners, outer) if outer else ()
    shape = np.append(np.array(outer, np.int64), np.max(shapes, 0))
    return np.column_stack([*places, np.concatenate(all_indices)]), np.concatenate(all_values), shape
