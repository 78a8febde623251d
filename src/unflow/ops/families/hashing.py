"""Ops that put features into buckets: by hash, by boundaries, and by crossing them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.kernels import hashing, rows
from unflow.kernels.rows import expect
from unflow.ops.families.strings import each
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

Column = tuple[Value, Value]  # values in row order, and the rows' lengths
COMPARED_BOUNDARIES = 64  # with more, a binary search beats comparing with each
CROSS_SEPARATOR = b"_X_"


@lowers("StringToHashBucketFast", "StringToHashBucket")
def hash_bucket(b: Lowering, x: Value, *, op: str, num_buckets: int) -> Value:
    expect(num_buckets > 0, "there must be at least one bucket")
    kernel = hashing.fast_bucket if op.endswith("Fast") else hashing.murmur_bucket
    return each(b, kernel, x, dtype=dtypes.INT64, buckets=num_buckets)


@lowers("StringToHashBucketStrong")
def strong_hash_bucket(b: Lowering, x: Value, *, num_buckets: int, key: tuple[int, ...]) -> Value:
    expect(num_buckets > 0 and len(key) == 2, "there must be at least one bucket, and a key of two numbers")
    return each(b, hashing.strong_bucket, x, dtype=dtypes.INT64, buckets=num_buckets, key=key)


@lowers("Fingerprint")
def fingerprint(b: Lowering, data: Value, method: Value) -> Value:
    b.check(b.equal(b.with_rank(method, 0), b"farmhash64"), "the method must be farmhash64")
    expect(data.rank > 0, "the data must have at least one axis")
    matrix = b.reshape(data, (data.shape[0], dims.product(data.shape[1:])))
    return b.kernel(hashing.row_fingerprints, matrix, results=[(dtypes.UINT8, (data.shape[0], 8))])[0]


@lowers("Bucketize")
def bucketize(b: Lowering, x: Value, *, boundaries: tuple[float, ...]) -> Value:
    expect(list(boundaries) == sorted(boundaries), "the boundaries must be sorted")
    x = x if x.dtype == dtypes.FLOAT64 else b.cast(x, dtypes.FLOAT32)
    limits = b.const(np.array(boundaries, np.float32), x.dtype)
    if len(boundaries) > COMPARED_BOUNDARIES:
        return b.reshape(b.op("UpperBound", b.expand(limits, 0), b.reshape(x, (1, x.size))), x.shape)
    return _count(b, ~(b.expand(x, -1) < limits))


@lowers("BoostedTreesBucketize")
def quantile_buckets(b: Lowering, features: list[Value], boundaries: list[Value]) -> list[Value]:
    """A bucket includes its upper boundary, and the last one has none."""
    buckets = []
    for x, limits in zip(features, boundaries):
        below = _count(b, b.with_rank(limits, 1) < b.reshape(x, (x.size, 1)))
        buckets.append(b.maximum(b.minimum(below, limits.shape[0] - 1), 0))
    return buckets


def _count(b: Lowering, truths: Value) -> Value:
    return b.reduce("sum", b.cast(truths, dtypes.INT32), [-1])


@lowers("SparseCross", ignores=["internal_type"])
def sparse_cross(b: Lowering, *inputs: list[Value], hashed_output: bool, num_buckets: int, hash_key: int) -> Any:
    return _as_sparse(b, *_cross(b, _columns(b, *inputs), hashed_output, num_buckets, hash_key))


@lowers("SparseCrossV2")
def text_cross(
    b: Lowering, indices: list[Value], values: list[Value], shapes: list[Value], dense: list[Value], separator: Value
) -> Any:
    columns = _columns(b, indices, values, shapes, dense)
    return _as_sparse(b, *_crossed(b, hashing.text_cross, [b.with_rank(separator, 0)], columns, dtypes.STRING))


@lowers("SparseCrossHashed")
def salted_cross(b: Lowering, *inputs: Any) -> Any:
    buckets, strong, salt = inputs[4:]
    settings = [b.with_rank(buckets, 0), b.with_rank(strong, 0), b.with_shape(salt, (2,))]
    columns = _columns(b, *inputs[:4])
    return _as_sparse(b, *_crossed(b, hashing.salted_cross, settings, columns, dtypes.INT64, sparse=len(inputs[0])))


@lowers("RaggedCross")
def ragged_cross(
    b: Lowering,
    values: list[Value],
    splits: list[Value],
    *others: list[Value],
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: DType,
) -> tuple[Value, Value]:
    columns = _columns(b, *others)
    kinds = "S" * len(others[0]) + "D" * len(others[3]) + "R" * len(values)
    for flat, bounds in zip(values, splits, strict=True):
        flat, bounds = b.with_rank(flat, 1), b.with_rank(bounds, 1)
        columns.append((flat, b.kernel(hashing.ragged_lengths, flat, bounds, results=[(dtypes.INT64, (None,))])[0]))
    expect(sorted(kinds) == sorted(input_order), "the order of the inputs does not match them")
    queues = {kind: iter([column for column, its in zip(columns, kinds) if its == kind]) for kind in kinds}
    crossed, lengths = _cross(b, [next(queues[kind]) for kind in input_order], hashed_output, num_buckets, hash_key)
    return crossed, b.cast(b.pad(b.op("Cumsum", lengths, b.const(0)), [(1, 0)]), out_row_splits_type)


def _columns(b: Lowering, *inputs: list[Value]) -> list[Column]:
    columns = []
    for indices, values, shape in zip(*inputs[:3], strict=True):
        sparse = b.with_shape(indices, (None, 2)), b.with_rank(values, 1), b.with_shape(shape, (2,))
        columns.append((sparse[1], b.kernel(hashing.sparse_lengths, *sparse, results=[(dtypes.INT64, (None,))])[0]))
    for dense in inputs[3]:
        height, width = (dense := b.with_rank(dense, 2)).shape
        columns.append((b.reshape(dense, (height * width,)), b.full((height,), width, dtypes.INT64)))
    return columns


def _cross(b: Lowering, columns: Sequence[Column], hashed: bool, buckets: int, key: int) -> tuple[Value, ...]:
    if hashed:
        return _crossed(b, hashing.hashed_cross, [], columns, dtypes.INT64, buckets=buckets, key=key)
    return _crossed(b, hashing.text_cross, [b.const(CROSS_SEPARATOR)], columns, dtypes.STRING)


def _crossed(
    b: Lowering,
    kernel: Callable[..., Any],
    settings: Sequence[Value],
    columns: Sequence[Column],
    dtype: DType,
    **options: Any,
) -> tuple[Value, ...]:
    expect(columns, "a cross needs at least one feature")
    results = [(dtype, (None,)), (dtypes.INT64, columns[-1][1].shape)]
    return b.kernel(kernel, *settings, *(part for column in columns for part in column), results=results, **options)


def _as_sparse(b: Lowering, values: Value, lengths: Value) -> tuple[Value, Value, Value]:
    results = [(dtypes.INT64, (values.shape[0], 2)), (dtypes.INT64, (1,))]
    indices, width = b.kernel(rows.sparse_indices, lengths, results=results)
    return indices, values, b.concat([b.from_dims(lengths.shape, dtypes.INT64), width], 0)
