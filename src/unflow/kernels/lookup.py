"""Hash tables. A table is a vector of distinct keys beside a tensor with a row for each."""

import weakref
from itertools import repeat
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.kernels.rows import expect, items, like

_indexes: dict[int, dict[Any, int]] = {}  # by the identity of a vector of keys, for as long as that lives


def index_of(keys: Array, queries: Array) -> Array:
    """Each query's position among the keys, or -1."""
    index = _indexes.get(id(keys))
    if index is None:
        index = _indexes[id(keys)] = dict(zip(keys.tolist(), range(len(keys))))
        weakref.finalize(keys, _indexes.pop, id(keys), None)
    return like(queries, map(index.get, items(queries), repeat(-1)), dtypes.INT64)


def rows_or_default(values: Array, positions: Array, default: Array) -> Array:
    result = np.broadcast_to(default, positions.shape + values.shape[1:]).copy()
    found = positions >= 0
    result[found] = values[positions[found]]
    return result


def distinct(keys: Array, values: Array, *, must_agree: bool) -> tuple[Array, Array]:
    """The entries, with the last value of a key that repeats."""
    last = dict(zip(keys.tolist(), range(len(keys))))
    if must_agree and len(last) < len(keys):
        differs = values != values[[last[key] for key in keys.tolist()]]
        expect(not differs.any(), f"the table has different values for the key {keys.tolist()[differs.argmax()]!r}")
    kept = np.fromiter(last.values(), np.int64, len(last))
    return keys[kept], values[kept]


def insert(keys: Array, values: Array, new_keys: Array, new_values: Array) -> tuple[Array, Array]:
    new_keys, new_values = distinct(new_keys, new_values, must_agree=False)
    positions = index_of(keys, new_keys)
    added = positions < 0
    values = np.concatenate([values, new_values[added]])
    values[positions[~added]] = new_values[~added]
    return np.concatenate([keys, new_keys[added]]) if added.any() else keys, values


def remove(keys: Array, values: Array, removed: Array) -> tuple[Array, Array]:
    positions = index_of(keys, removed)
    found = positions[positions >= 0]
    return np.delete(keys, found), np.delete(values, found, 0)


def vectors_as_keys(vectors: Array, *, length: int) -> Array:
    """One string for each vector along the last axis, equal only for equal vectors."""
    expect(vectors.shape[-1:] == (length,), f"the table's keys are vectors of {length} elements")
    rows = vectors.reshape(-1, length).tolist()
    return np.fromiter((repr(row).encode() for row in rows), object, len(rows)).reshape(vectors.shape[:-1])
