"""Parsing tf.Example and tf.SequenceExample records."""

import math
from collections.abc import Sequence
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.kernels import examples, rows
from unflow.kernels.rows import expect, items, shown
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse

Keys = Sequence[bytes]
Types = Sequence[DType]
Shapes = Sequence[Any]
Outputs = list[Sequence[Value]]


class Batch:
    """Serialized records. A single one is parsed as a batch of one, whose axis the results then lose."""

    def __init__(self, b: Lowering, serialized: Value) -> None:
        expect(serialized.rank <= 1, f"serialized examples must be a scalar or a vector, not {serialized.type}")
        self.b, self.outer, self.count = b, serialized.shape, serialized.size
        self.records = b.reshape(serialized, (self.count,))

    def sparse(self, keys: Keys, types: Types) -> Outputs:
        return _by_output([self._sparse(*column) for column in self._listed(keys, types)], 3)

    def ragged(self, keys: Keys, types: Types, split_types: Types) -> Outputs:
        columns = zip(self._listed(keys, types), split_types, strict=True)
        return _by_output([(values, self._splits(lengths, dtype)) for (values, lengths), dtype in columns], 2)

    def dense(self, keys: Keys, defaults: Sequence[Value], shapes: Shapes) -> list[Value]:
        b = self.b
        expect(len(keys) == len(defaults) == len(shapes), "each dense feature needs a key, a default and a shape")
        expect(all(shape is not None and None not in shape[1:] for shape in shapes), "a feature's shape is unknown")
        varying = [index for index, shape in enumerate(shapes) if None in shape]
        fixed = [index for index, shape in enumerate(shapes) if None not in shape]
        found: dict[int, Value] = {}
        if fixed:
            sizes = tuple(math.prod(shapes[index]) for index in fixed)
            matrices = b.kernel(
                examples.fixed, self.records, *(defaults[index] for index in fixed),
                results=[(defaults[index].dtype, (self.count, size)) for index, size in zip(fixed, sizes)],
                keys=tuple(keys[index] for index in fixed), sizes=sizes,
            )  # fmt: skip
            found = {index: b.reshape(matrix, self.outer + shapes[index]) for index, matrix in zip(fixed, matrices)}
        columns = self._listed([keys[index] for index in varying], [defaults[index].dtype for index in varying])
        for index, (values, lengths) in zip(varying, columns):
            found[index] = self._padded(keys[index], shapes[index][1:], values, lengths, b.reshape(defaults[index], ()))
        return [found[index] for index in range(len(keys))]

    def sparse_lists(self, keys: Keys, types: Types) -> Outputs:
        return _by_output([self._sparse(*column) for column in self._sequences(keys, types)], 3)

    def ragged_lists(self, keys: Keys, types: Types, split_types: Types) -> Outputs:
        columns = zip(self._sequences(keys, types), split_types, strict=True)
        return _by_output([(values, *(self._splits(x, dtype) for x in rest)) for (values, *rest), dtype in columns], 3)

    def dense_lists(self, keys: Keys, types: Types, shapes: Shapes, optional: Value) -> Outputs:
        b, found = self.b, []
        for key, shape, (values, steps, lengths) in zip(keys, shapes, self._sequences(keys, types, optional)):
            expect(shape is not None and None not in shape, "a feature list's shape is unknown")
            size, name = math.prod(shape), shown(key).replace("{", "{{").replace("}", "}}")
            b.check(b.equal(lengths, size), f"each step of {name} must have {size} values")
            padded = self._padded(key, shape, values, steps * size, b.zeros((), values.dtype))
            found.append((padded, b.reshape(steps, self.outer)))
        return _by_output(found, 2)

    def _listed(self, keys: Keys, types: Types) -> list[tuple[Value, ...]]:
        expect(len(keys) == len(types), "each feature needs a key and a type")
        results = [result for dtype in types for result in ((dtype, (None,)), (dtypes.INT64, (self.count,)))]
        options: Any = {"keys": tuple(keys), "types": tuple(types)}
        parts = self.b.kernel(examples.listed, self.records, results=results, **options) if keys else ()
        return list(zip(parts[::2], parts[1::2]))

    def _sequences(self, keys: Keys, types: Types, optional: Value | None = None) -> list[tuple[Value, ...]]:
        expect(len(keys) == len(types), "each feature list needs a key and a type")
        b, counts = self.b, [(dtypes.INT64, (None,)), (dtypes.INT64, (self.count,))]
        optional = b.full((len(keys),), True, dtypes.BOOL) if optional is None else b.reshape(optional, (len(keys),))
        results = [result for dtype in types for result in ((dtype, (None,)), *counts)]
        options: Any = {"keys": tuple(keys), "types": tuple(types)}
        parts = b.kernel(examples.sequences, self.records, optional, results=results, **options) if keys else ()
        return list(zip(parts[::3], parts[2::3], parts[1::3]))

    def _sparse(self, values: Value, *lengths: Value) -> tuple[Value, Value, Value]:
        b, depth = self.b, len(lengths)
        results = [(dtypes.INT64, (values.shape[0], depth + 1)), (dtypes.INT64, (depth,))]
        indices, inner = b.kernel(rows.sparse_indices, *lengths, results=results)
        indices = indices if self.outer else b.slice_axis(indices, 1, 1, depth)
        return indices, values, b.from_dims([*self.outer, *b.dims(inner)], dtypes.INT64)

    def _splits(self, lengths: Value, dtype: DType) -> Value:
        return self.b.cast(self.b.pad(self.b.emit(p.Cumulate("sum", 0), lengths), [(1, 0)]), dtype)

    def _padded(self, key: bytes, step: tuple[int, ...], values: Value, lengths: Value, fill: Value) -> Value:
        size = math.prod(step)
        expect(size > 0, f"the steps of {shown(key)} have no elements")
        results = [(values.dtype, (self.count, None, size))]
        (padded,) = self.b.kernel(examples.padded, values, lengths, fill, results=results, size=size, key=key)
        return self.b.reshape(padded, (*self.outer, padded.shape[1], *step))


def _by_output(features: Sequence[Sequence[Value]], outputs: int) -> Outputs:
    return [[feature[output] for feature in features] for output in range(outputs)]


def _keys(b: Lowering, keys: Value | Sequence[Value]) -> Keys:
    return items(b.static(keys)) if isinstance(keys, Value) else [b.scalar(key) for key in keys]


@lowers("ParseExample")
def parse_v1(
    b: Lowering, serialized: Value, names: Value, *inputs: list[Value], sparse_types: Types, dense_shapes: Shapes
) -> Outputs:
    batch, (sparse, dense, defaults) = Batch(b, b.with_rank(serialized, 1)), inputs
    return [*batch.sparse(_keys(b, sparse), sparse_types), batch.dense(_keys(b, dense), defaults, dense_shapes)]


@lowers("ParseExampleV2")
def parse(
    b: Lowering,
    serialized: Value,
    names: Value,
    sparse: Value,
    dense: Value,
    ragged: Value,
    defaults: list[Value],
    *,
    sparse_types: Types,
    ragged_value_types: Types,
    ragged_split_types: Types,
    dense_shapes: Shapes,
) -> Outputs:
    batch = Batch(b, serialized)
    values, splits = batch.ragged(_keys(b, ragged), ragged_value_types, ragged_split_types)
    return [
        *batch.sparse(_keys(b, sparse), sparse_types),
        batch.dense(_keys(b, dense), defaults, dense_shapes),
        values,
        splits if batch.outer else [b.zeros((0,), dtype) for dtype in ragged_split_types],
    ]


@lowers("ParseSingleExample")
def parse_single(
    b: Lowering,
    serialized: Value,
    defaults: list[Value],
    *,
    sparse_keys: tuple[bytes, ...],
    dense_keys: tuple[bytes, ...],
    sparse_types: Types,
    dense_shapes: Shapes,
) -> Outputs:
    batch = Batch(b, b.with_rank(serialized, 0))
    return [*batch.sparse(sparse_keys, sparse_types), batch.dense(dense_keys, defaults, dense_shapes)]


@lowers("ParseSequenceExampleV2")
def parse_sequence(
    b: Lowering,
    serialized: Value,
    names: Value,
    *inputs: Any,
    context_sparse_types: Types,
    context_ragged_value_types: Types,
    context_ragged_split_types: Types,
    context_dense_shapes: Shapes,
    feature_list_dense_types: Types,
    feature_list_sparse_types: Types,
    feature_list_ragged_value_types: Types,
    feature_list_ragged_split_types: Types,
    feature_list_dense_shapes: Shapes,
) -> Outputs:
    batch, (optional, defaults) = Batch(b, serialized), inputs[6:]
    sparse, dense, ragged, sparse_lists, dense_lists, ragged_lists = (_keys(b, keys) for keys in inputs[:6])
    return [
        *batch.sparse(sparse, context_sparse_types),
        batch.dense(dense, defaults, context_dense_shapes),
        *batch.ragged(ragged, context_ragged_value_types, context_ragged_split_types),
        *batch.sparse_lists(sparse_lists, feature_list_sparse_types),
        *batch.dense_lists(dense_lists, feature_list_dense_types, feature_list_dense_shapes, optional),
        *batch.ragged_lists(ragged_lists, feature_list_ragged_value_types, feature_list_ragged_split_types),
    ]


@lowers("ParseSequenceExample", ignores=["Ncontext_dense"])
def parse_sequence_v1(
    b: Lowering,
    serialized: Value,
    names: Value,
    defaults: list[Value],
    *,
    feature_list_dense_missing_assumed_empty: tuple[bytes, ...],
    context_sparse_keys: tuple[bytes, ...],
    context_dense_keys: tuple[bytes, ...],
    feature_list_sparse_keys: tuple[bytes, ...],
    feature_list_dense_keys: tuple[bytes, ...],
    context_sparse_types: Types,
    feature_list_dense_types: Types,
    context_dense_shapes: Shapes,
    feature_list_sparse_types: Types,
    feature_list_dense_shapes: Shapes,
) -> Outputs:
    batch = Batch(b, b.with_rank(serialized, 1))
    optional = b.const(
        [key in feature_list_dense_missing_assumed_empty for key in feature_list_dense_keys], dtypes.BOOL
    )
    return [
        *batch.sparse(context_sparse_keys, context_sparse_types),
        batch.dense(context_dense_keys, defaults, context_dense_shapes),
        *batch.sparse_lists(feature_list_sparse_keys, feature_list_sparse_types),
        *batch.dense_lists(feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes, optional),
    ]


@lowers("ParseSingleSequenceExample")
def parse_single_sequence(
    b: Lowering,
    serialized: Value,
    *inputs: Any,
    context_sparse_types: Types,
    feature_list_dense_types: Types,
    context_dense_shapes: Shapes,
    feature_list_sparse_types: Types,
    feature_list_dense_shapes: Shapes,
) -> Outputs:
    batch = Batch(b, b.with_rank(serialized, 0))
    may_lack, sparse, dense, sparse_lists, dense_lists = (_keys(b, keys) for keys in inputs[:5])
    optional = b.const([key in may_lack for key in dense_lists], dtypes.BOOL)
    return [
        *batch.sparse(sparse, context_sparse_types),
        batch.dense(dense, inputs[5], context_dense_shapes),
        *batch.sparse_lists(sparse_lists, feature_list_sparse_types),
        batch.dense_lists(dense_lists, feature_list_dense_types, feature_list_dense_shapes, optional)[0],
    ]


refuse("DecodeProtoV2", "EncodeProto", because="it depends on message types that are linked into TensorFlow")
