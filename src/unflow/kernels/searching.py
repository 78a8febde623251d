"""Finding and grouping elements."""

import math
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.kernels.elementwise import widened


def nonzero(x: Array) -> Array:
    return np.argwhere(x)


def bisect(rows: Array, values: Array, *, upper: bool) -> Array:
    """A binary search of each row, which also fixes the answers for NaN and for rows that are not sorted."""
    first, count = np.zeros(values.shape, np.intp), np.full(values.shape, rows.shape[1])
    while count.any():
        half = count // 2
        middle = np.take_along_axis(rows, np.minimum(first + half, rows.shape[1] - 1), 1)
        beyond = (~(values < middle) if upper else middle < values) & (count > 0)
        first, count = np.where(beyond, first + half + 1, first), np.where(beyond, count - half - 1, half)
    return first


def group_equal(x: Array) -> tuple[Array, Array]:
    """Where each distinct row first occurs, and each row's number in that order. NaN equals nothing."""
    if x.ndim == 1 and x.dtype != dtypes.STRING:
        _, first, groups = np.unique(widened(x), return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(first)
        return first[order], np.argsort(order)[groups]
    seen: dict[Any, int] = {}
    rows = x.tolist() if x.ndim == 1 else map(tuple, x.reshape(len(x), math.prod(x.shape[1:])).tolist())
    groups = np.fromiter((seen.setdefault(row, len(seen)) for row in rows), np.intp, len(x))
    return np.unique(groups, return_index=True)[1], groups


def absent_from(x: Array, y: Array) -> list[int]:
    excluded = set(y.tolist())
    return [position for position, item in enumerate(x.tolist()) if item not in excluded]


def fit_decreasing(x: Array) -> tuple[Array, Array]:
    """The closest rows that never rise, and the number of the run of pooled elements that each belongs to."""
    fitted, runs = np.empty(x.shape), np.empty(x.shape, np.int32)
    for row in np.ndindex(x.shape[:-1]):
        sums: list[float] = []
        counts: list[int] = []
        for total in x[row].astype(np.float64).tolist():
            count = 1
            while sums and sums[-1] / counts[-1] <= total / count:
                total, count = total + sums.pop(), count + counts.pop()
            sums.append(total)
            counts.append(count)
        fitted[row], runs[row] = np.repeat(np.divide(sums, counts), counts), np.repeat(range(len(counts)), counts)
    return fitted, runs
