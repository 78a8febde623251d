"""Rows of different lengths, which strings, sparse tensors and ragged tensors share."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError


def expect(condition: Any, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


def shown(text: bytes) -> str:
    """The start of a string, quoted for a message."""
    return repr(text[:80].decode(errors="replace")) + "..." * (len(text) > 80)


def items(x: Array) -> list[Any]:
    return x.ravel().tolist()


def like(x: Array, results: Iterable[Any], dtype: DType = dtypes.STRING) -> Array:
    """One result for each element of x, in its shape."""
    return np.fromiter(results, dtype, x.size).reshape(x.shape)


def joined(rows: Sequence[Sequence[Any]], dtype: DType) -> tuple[Array, Array]:
    """The elements of all rows, and the rows' lengths."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), dtype, lengths.sum()), lengths


def filled(shape: Sequence[int], fill: Any, dtype: DType) -> Array:
    """A new tensor whose shape comes from data."""
    shape = [int(size) for size in shape]
    expect(min(shape, default=0) >= 0, f"shape {shape} has a negative size")
    limits.check_tensor_size(shape, dtype.itemsize)
    return np.full(shape, np.asarray(fill, dtype), dtype)


def splits_of(lengths: Array) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def lengths_of(splits: Array, total: int) -> Array:
    """The lengths of the rows into which `splits` must divide `total` values."""
    expect(splits.ndim == 1 and splits.size and splits[0] == 0, "row splits must be a vector that starts with 0")
    lengths = np.diff(splits.astype(np.int64))
    expect(splits.min() >= 0 and lengths.min(initial=0) >= 0, "row splits must not decrease")
    expect(splits[-1] == total, f"row splits end at {splits[-1]}, but there are {total} values")
    return lengths


def counts_of(row_ids: Array, rows: int) -> Array:
    expect(rows >= 0, f"there cannot be {rows} rows")
    limits.check_tensor_size([rows], 8)
    expect(row_ids.min(initial=0) >= 0 and row_ids.max(initial=-1) < rows, f"a row index is not in [0, {rows})")
    return np.bincount(row_ids, minlength=rows)


def positions(lengths: Array) -> tuple[Array, Array]:
    """Each element's row, and its place in that row."""
    limits.check_tensor_size([int(lengths.sum(dtype=np.float64))], 16)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def sparse_indices(*lengths: Array) -> tuple[Array, Array]:
    """The indices and the inner sizes of nested rows, whose lengths come outermost first."""
    columns = list(positions(lengths[0]))
    for level in lengths[1:]:
        row, place = positions(level)
        columns = [*(column[row] for column in columns), place]
    return np.stack(columns, 1), np.array([level.max(initial=0) for level in lengths])
