"""Turns what callers give into the arrays that a signature wants, or says what it wants."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.specs import RaggedTensor, SignatureSpec, SparseTensor, TensorSpec

BYTES_ONLY = {bytes}


def to_tensors(name: str, signature: SignatureSpec, feeds: Mapping[str, Any]) -> dict[str, tuple[TensorSpec, Array]]:
    """The dense arrays to feed, by the graph's tensor names, in the signature's order."""
    tensors = {}
    try:
        if unknown := feeds.keys() - signature.inputs.keys():
            raise InvalidArgumentError(f"there is no input {', '.join(sorted(map(repr, unknown)))}")
        for key, spec in signature.inputs.items():
            if key in feeds or key in signature.defaults:
                given = feeds[key] if key in feeds else signature.defaults[key]
                for part, value in zip(spec.parts, _components(key, spec, given)) if spec.parts else [(spec, given)]:
                    tensors[part.tensor] = part, _checked(key, part, value)
            elif not spec.optional:
                raise InvalidArgumentError(f"the input '{key}' is missing")
    except InvalidArgumentError as error:
        wanted = ", ".join(f"{key}: {spec}{' (optional)' * spec.optional}" for key, spec in signature.inputs.items())
        raise error.add_context(f"signature '{name}' takes {wanted or 'no inputs'}") from None
    return tensors


def from_tensors(outputs: Mapping[str, TensorSpec], arrays: Sequence[Array]) -> dict[str, Any]:
    remaining = iter(arrays)
    results: dict[str, Any] = {}
    for key, spec in outputs.items():
        first, *rest = [next(remaining) for _ in spec.parts or (spec,)]
        if spec.kind == "sparse":
            results[key] = SparseTensor(first, *rest)
        elif spec.kind == "ragged":
            results[key] = RaggedTensor(first, tuple(rest))
        else:
            results[key] = (first, *rest) if spec.parts else first
    return results


def to_array(value: Any, dtype: DType) -> Array:
    """Converts only where the values keep their meaning; floats may round."""
    if dtype == dtypes.STRING:
        return _strings(value)
    if type(value) is np.ndarray and value.dtype == dtype:
        return value
    array = (
        np.from_dlpack(value) if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") else np.asarray(value)
    )
    if array.dtype == object:
        array = np.array(array.tolist())
    kind = "f" if dtypes.is_float(array.dtype) else array.dtype.kind
    allowed = "b" if dtype == dtypes.BOOL else "biu" if dtypes.is_integer(dtype) else "biuf"
    if array.size and kind not in allowed + "c" * dtypes.is_complex(dtype):
        raise TypeError(f"it holds {'strings' if kind in 'SUT' else array.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtypes.is_integer(dtype) and (converted != array).any():
        raise ValueError(f"{array[converted != array].flat[0]} is out of range")
    return converted


def _strings(value: Any) -> Array:
    array = np.asarray(value, object)
    items = array.ravel().tolist()
    if set(map(type, items)) <= BYTES_ONLY:
        return array
    return np.fromiter(map(_bytes, items), object, array.size).reshape(array.shape)


def _bytes(item: Any) -> bytes:
    if isinstance(item, (str, os.PathLike)):
        return str(item).encode()
    if isinstance(item, (bytes, bytearray, memoryview)):
        return bytes(item)
    raise TypeError("its rows differ in length" if isinstance(item, list) else f"it holds {type(item).__name__}")


def _checked(key: str, spec: TensorSpec, value: Any) -> Array:
    try:
        array = to_array(value, spec.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"the input '{key}' must be {spec}, but {error}") from None
    if spec.strict and spec.shape is not None and spec.shape != array.shape and not _fits(spec.shape, array.shape):
        raise InvalidArgumentError(f"the input '{key}' must be {spec}, but its shape is {list(array.shape)}")
    return array


def _components(key: str, spec: TensorSpec, value: Any) -> Sequence[Any]:
    if spec.kind == "sparse" and hasattr(value, "dense_shape"):
        value = value.indices, value.values, value.dense_shape
    elif spec.kind == "sparse" and hasattr(value, "tocoo"):  # SciPy's
        matrix = value.tocsr().sorted_indices().tocoo()
        value = np.stack([matrix.row, matrix.col], 1), matrix.data, matrix.shape
    elif spec.kind == "ragged" and hasattr(value, "nested_row_splits"):
        value = value.flat_values, *value.nested_row_splits
    elif spec.kind == "ragged" and isinstance(value, (list, np.ndarray)):
        value = _flatten_rows(key, spec, list(value))
    if not isinstance(value, tuple) or len(value) != len(spec.parts):
        form = {"sparse": "a SparseTensor", "ragged": "a RaggedTensor or nested lists"}.get(spec.kind, "a tuple")
        raise InvalidArgumentError(f"the input '{key}' must be {form}, of {len(spec.parts)} tensors")
    if spec.kind == "sparse":
        shape = _checked(key, spec.parts[2], value[2])
        if spec.shape is not None and not _fits(spec.shape, tuple(shape.flat)):
            raise InvalidArgumentError(f"the input '{key}' must be {spec}, but its shape is {shape.tolist()}")
        no_indices = isinstance(value[0], (list, tuple)) and not value[0]
        return np.empty((0, shape.size), np.int64) if no_indices else value[0], value[1], shape
    if spec.kind == "ragged":
        value = [_checked(key, *part) for part in zip(spec.parts, value)]
        counts = [*(splits.size - 1 for splits in value[2:]), *value[0].shape[:1]]
        for splits, count in zip(value[1:], counts):
            if splits.ndim != 1 or not splits.size or splits[0] or splits[-1] != count or (np.diff(splits) < 0).any():
                raise InvalidArgumentError(
                    f"the input '{key}' must be {spec}, but its row splits do not fit its values"
                )
    return value


def _fits(wanted: Sequence[int | None], shape: Sequence[int]) -> bool:
    return len(wanted) == len(shape) and all(want in (None, have) for want, have in zip(wanted, shape))


def _flatten_rows(key: str, spec: TensorSpec, rows: list[Any]) -> tuple[Any, ...]:
    splits = []
    for _ in spec.parts[1:]:
        if not all(isinstance(row, (list, tuple, np.ndarray)) for row in rows):
            raise InvalidArgumentError(f"the input '{key}' must be {spec}, but it is not nested as deeply")
        splits.append(np.cumsum([0, *map(len, rows)]))
        rows = [item for row in rows for item in row]
    inner = [size or 0 for size in (spec.parts[0].shape or ())[1:]]
    return (rows or np.empty((0, *inner), spec.dtype), *splits)
