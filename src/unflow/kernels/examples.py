"""Batches of tf.Example and tf.SequenceExample records as tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.kernels import example_wire as wire
from unflow.kernels import rows

Records = Sequence[dict[bytes, bytes]]


def fixed(serialized: Array, *defaults: Array, keys: tuple[bytes, ...], sizes: tuple[int, ...]) -> Any:
    """A matrix for each key, with `size` values a record. An empty default means that the feature is required."""
    records = [wire.features(record) for record in serialized.tolist()]
    columns = [_fixed(records, *feature) for feature in zip(keys, sizes, defaults)]
    return columns[0] if len(columns) == 1 else columns


def _fixed(records: Records, key: bytes, size: int, default: Array) -> Array:
    fallback = rows.items(default)
    flat: list[Any] = []
    for record in records:
        feature = record.get(key)
        if not feature and not fallback:
            raise InvalidArgumentError(missing(key))
        values = wire.values(feature, default.dtype, key) if feature else fallback
        if len(values) != size:
            raise InvalidArgumentError(wrong_size(key, size))
        flat += values
    return np.array(flat, default.dtype).reshape(len(records), size)


def missing(key: bytes) -> str:
    return f"an example lacks the required feature {rows.shown(key)}"


def wrong_size(key: bytes, size: int) -> str:
    return f"the feature {rows.shown(key)} must have {size} value{'s' * (size != 1)} in each example"


def listed(serialized: Array, *, keys: tuple[bytes, ...], types: tuple[DType, ...]) -> list[Array]:
    """For each key, the values of all records and how many each record has."""
    records = [dict(wire.entries(record, wire.FIRST)) for record in serialized.tolist()]
    columns = ([wire.values(record.get(key, b""), dtype, key) for record in records] for key, dtype in zip(keys, types))
    return [part for column, dtype in zip(columns, types) for part in rows.joined(column, dtype)]


def lengths(serialized: Array, *, keys: tuple[bytes, ...], dtype: DType) -> Array:
    """The first half of `listed` for compiled code, which must know the sizes before it has the values."""
    return np.stack(listed(serialized, keys=keys, types=(dtype,) * len(keys))[1::2])


def concatenated(serialized: Array, lengths: Array, ends: Array, *, keys: tuple[bytes, ...], dtype: DType) -> Array:
    """The second half: the values of one key after another. `ends` is the running sum of `lengths`."""
    return np.concatenate(listed(serialized, keys=keys, types=(dtype,) * len(keys))[::2])


def sequences(serialized: Array, optional: Array, *, keys: tuple[bytes, ...], types: tuple[DType, ...]) -> list[Array]:
    """For each feature list: all values, how many each step has, and how many steps each record has."""
    records = [dict(wire.entries(record, wire.SECOND)) for record in serialized.tolist()]
    results: list[Array] = []
    for key, dtype, may_lack in zip(keys, types, optional):
        rows.expect(may_lack or all(key in record for record in records), f"the list {rows.shown(key)} is required")
        steps = [wire.repeated(record.get(key, b"")) for record in records]
        results += rows.joined([wire.values(feature, dtype, key) for row in steps for feature in row], dtype)
        results.append(np.fromiter(map(len, steps), np.int64, len(steps)))
    return results


def padded(values: Array, lengths: Array, fill: Array, *, size: int, key: bytes) -> Array:
    """Each record's values in steps of `size`, up to the most steps that any record has."""
    rows.expect(not (lengths % size).any(), f"the values of {rows.shown(key)} do not divide into groups of {size}")
    result = rows.filled((len(lengths), lengths.max(initial=0)), fill, values.dtype)
    result[rows.positions(lengths)] = values
    return result.reshape(len(lengths), result.shape[1] // size, size)
