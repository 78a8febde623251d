"""Tensors, sparse tensors and examples as protobuf messages."""

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, InvalidModelError
from unflow.formats import schema, tensors
from unflow.kernels import ragged, sparse
from unflow.kernels.rows import expect, items, like


def serialize(x: Array) -> bytes:
    return tensors.from_array(x).SerializeToString() if x.dtype == dtypes.STRING else _with_content(x)


def _with_content(x: Array) -> bytes:
    proto = schema.TensorProto(dtype=tensors.dtype_enum(x.dtype), tensor_shape=tensors.from_shape(x.shape))
    if x.dtype == dtypes.STRING:
        proto.tensor_content = b"".join([*(tensors.varint(len(text)) for text in items(x)), *items(x)])
    else:
        proto.tensor_content = x.tobytes()
    return proto.SerializeToString()


def parse(serialized: Array, *, dtype: DType) -> Array:
    return _parsed(serialized.item(), dtype)


def _parsed(item: object, dtype: DType) -> Array:
    try:
        array = tensors.to_array(schema.TensorProto.FromString(item)) if isinstance(item, bytes) else item
    except (DecodeError, InvalidModelError) as error:
        raise InvalidArgumentError(f"the input is not a serialized tensor: {error}") from None
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        raise InvalidArgumentError(f"the serialized tensor is not {dtypes.name_of(dtype)}")
    return array


def serialize_sparse(indices: Array, values: Array, shape: Array, *, many: bool, dtype: DType) -> Array:
    parts = [
        x for tensor in (sparse.unstack(indices, values, shape) if many else [(indices, values, shape)]) for x in tensor
    ]
    encoded = np.array(list(map(_with_content, parts)), object) if dtype == dtypes.STRING else ragged.variants(parts)
    return encoded.reshape(-1, 3) if many else encoded


def parse_sparse(serialized: Array, *, dtype: DType) -> sparse.Sparse:
    expect(serialized.shape[-1:] == (3,) and serialized.size, "sparse tensors are serialized as one or more triples")
    triples = (serialized if serialized.dtype == dtypes.STRING else serialized["variant"]).reshape(-1, 3)
    parts = [(_parsed(at, dtypes.INT64), _parsed(x, dtype), _parsed(size, dtypes.INT64)) for at, x, size in triples]
    return sparse.stack(parts, serialized.shape[:-1])


def examples_from_json(x: Array) -> Array:
    try:
        parsed = [json_format.Parse(text, schema.Example()) for text in items(x)]
    except json_format.ParseError as error:
        raise InvalidArgumentError(f"the input is not a tf.Example in JSON: {error}") from None
    return like(x, (example.SerializeToString(deterministic=True) for example in parsed))
