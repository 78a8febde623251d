"""Ragged tensors: flat values beside the splits of each level of rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array, DType
from unflow.kernels import rows
from unflow.kernels.rows import expect


class Ragged(NamedTuple):
    """What a variant holds."""

    splits: Sequence[Array]
    values: Array


def _nested_lengths(splits: Sequence[Array], values: Array) -> list[Array]:
    expect(values.ndim > 0 or not splits, "the values of a ragged tensor cannot be a scalar")
    totals = [*(level.size - 1 for level in splits[1:]), *values.shape[:1]]
    return [rows.lengths_of(level, total) for level, total in zip(splits, totals)]


def to_tensor(shape: Array, values: Array, default: Array, *partitions: Array, kinds: tuple[str, ...]) -> Array:
    """`shape` has -1 for the sizes that follow from the data. The first partition is the number of rows."""
    height, depth = int(partitions[0]), len(partitions) - 1
    levels = [_places(level, kind) for level, kind in zip(partitions[1:], kinds)]
    natural = [height, *(int(place.max(initial=-1)) + 1 for _, place in levels), *values.shape[1:]]
    sizes = [wanted if wanted >= 0 else size for wanted, size in zip(shape.tolist(), natural)]
    expect(sizes[depth + 1 :] == natural[depth + 1 :], f"the values {list(values.shape)} do not fit {shape.tolist()}")
    result = rows.filled(sizes, default, values.dtype)
    if result.size:
        target = np.arange(min(height, sizes[0]))  # where each row goes, or -1
        for (row, place), size in zip(levels, sizes[1:]):
            expect(row.max(initial=-1) < height, f"a row index is not in [0, {height})")
            base = np.append(target, -1)[np.minimum(row, len(target))]
            target, height = np.where((base >= 0) & (place < size), base * size + place, -1), len(row)
        expect(len(target) <= len(values), f"the rows need {len(target)} values, but there are {len(values)}")
        flat = result.reshape(math.prod(sizes[: depth + 1]), *sizes[depth + 1 :])
        flat[target[target >= 0]] = values[: len(target)][target >= 0]
    return result


def _places(partition: Array, kind: str) -> tuple[Array, Array]:
    if kind == "ROW_SPLITS":
        return rows.positions(rows.lengths_of(partition, partition[-1]))
    expect(partition.min(initial=0) >= 0 and (partition[1:] >= partition[:-1]).all(), "row indices must be sorted")
    return partition, np.arange(len(partition)) - np.searchsorted(partition, partition)


def to_sparse(values: Array, *splits: Array) -> tuple[Array, Array]:
    """The indices and the dense shape."""
    lengths = _nested_lengths(splits, values)
    uniform = [np.full(math.prod(values.shape[:axis]), values.shape[axis]) for axis in range(1, values.ndim)]
    indices, widths = rows.sparse_indices(*lengths, *uniform)
    return indices, np.array([len(lengths[0]), *widths[: len(lengths)], *values.shape[1:]])


def gather(indices: Array, values: Array, *splits: Array) -> list[Array]:
    """The splits and the values of the rows that a vector of indices names."""
    lengths = _nested_lengths(splits, values)
    rows.counts_of(indices, len(lengths[0]))
    results = []
    for bounds, level in zip(splits, lengths):
        row, place = rows.positions(level[indices])
        results.append(rows.splits_of(level[indices]))
        indices = bounds[indices][row] + place
    return [*results, values[indices]]


def ranges(starts: Array, ends: Array, steps: Array) -> tuple[Array, Array]:
    expect(steps.all(), "a range's step must not be 0")
    if dtypes.is_integer(starts.dtype):
        counts = -((starts.astype(object) - ends.astype(object)) // steps.astype(object))
    else:
        counts = np.ceil((ends - starts) / steps).astype(np.float64)
        expect(np.isfinite(counts).all(), "a range's length is not finite")
    counts = np.maximum(counts, 0)
    limits.check_tensor_size([int(counts.sum())], 8)
    lengths = counts.astype(np.int64)
    splits, (row, place) = rows.splits_of(lengths), rows.positions(lengths)
    if dtypes.is_integer(starts.dtype):
        return splits, starts[row] + place * steps[row]
    values = np.where(place == 0, starts[row], steps[row])  # TensorFlow adds up the steps, rounding each time
    for start, end in zip(splits, splits[1:]):  # noqa: RUF007
        values[start:end] = np.cumsum(values[start:end])
    return splits, values


def to_variant(values: Array, *splits: Array, batched: bool) -> Array:
    lengths = _nested_lengths(splits, values)
    if not batched:
        return variants([Ragged(splits, values)]).reshape(())
    expect(values.ndim > 0, "a scalar cannot be split into rows")
    parts = []
    for start in range(len(lengths[0]) if splits else len(values)):
        end, inner = start + 1, []
        for level in splits:
            inner.append(level[start : end + 1] - level[start])
            start, end = level[start], level[end]
        parts.append(Ragged(inner[1:], values[start:end] if splits else values[start, ...]))
    return variants(parts)


def variants(contents: Sequence[object]) -> Array:
    result = np.empty(len(contents), dtypes.VARIANT)
    result["variant"] = np.fromiter(contents, object, len(contents))
    return result


def from_variant(encoded: Array, *, depth: int, total_depth: int, dtype: DType) -> Array | list[Array]:
    """Stacks ragged tensors of `depth` levels into one of `total_depth`."""
    parts = rows.items(encoded["variant"])
    for part in parts:
        fits = isinstance(part, Ragged) and len(part.splits) == depth and part.values.dtype == dtype
        expect(fits, f"a variant does not hold a ragged {dtypes.name_of(dtype)} tensor of {depth} levels")
    if encoded.ndim == 0:
        results = [*parts[0].splits, parts[0].values]
    elif total_depth == 0:
        results = [np.stack([part.values for part in parts]) if parts else np.empty(0, dtype)]
    else:
        results = [
            np.arange(math.prod(encoded.shape[:axis]) + 1) * encoded.shape[axis] for axis in range(1, encoded.ndim)
        ]
        heights = [len(part.splits[0]) - 1 if depth else len(part.values) for part in parts]
        results.append(rows.splits_of(np.array(heights, np.int64)))
        for level in range(depth):
            results.append(
                rows.splits_of(rows.joined([np.diff(part.splits[level]) for part in parts], dtypes.INT64)[0])
            )
        results.append(np.concatenate([part.values for part in parts]) if parts else np.empty(0, dtype))
    return results if total_depth else results[0]
