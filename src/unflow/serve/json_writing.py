"""Writes predictions as TensorFlow Serving's JSON."""

import math
import struct
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.specs import RaggedTensor
from unflow.data.tensor_json import from_bytes
from unflow.serve.execution import Tensors

_LARGE = 256  # from this many finite floats on, each gets its shortest exact form, which is many times faster
_FLOAT32 = struct.Struct("f")


def predictions(outputs: Tensors, in_rows: bool) -> bytes:
    if len(outputs) == 1:
        [(name, tensor)] = outputs.items()
        if type(tensor) is np.ndarray and tensor.dtype is dtypes.FLOAT32 and (text := _blanks(tensor.shape, in_rows)):
            return (text % tuple(map(_digits, tensor.ravel().tolist()))).encode()
        result = _plain(name, tensor, whole=True)
        has_rows = type(tensor) is not np.ndarray or tensor.ndim > 0
    else:
        result = {name: _plain(name, tensor, whole=not in_rows) for name, tensor in outputs.items()}
        lengths = set(map(_length, outputs.values()))
        has_rows = len(lengths) == 1 and None not in lengths
        if in_rows and has_rows:
            result = [dict(zip(result, row)) for row in zip(*result.values())]
    if in_rows and not has_rows:
        raise InvalidArgumentError("the outputs do not share a batch dimension: ask with 'inputs', not 'instances'")
    return orjson.dumps({_key(in_rows): result}, option=orjson.OPT_SERIALIZE_NUMPY)


@lru_cache(maxsize=256)
def _blanks(shape: tuple[int, ...], in_rows: bool) -> str | None:
    """The answer for a few scores, as most small models give, with a blank for each."""
    if not shape or not 0 < math.prod(shape) < _LARGE:
        return None
    text = "%s"
    for size in reversed(shape):
        text = f"[{','.join([text] * size)}]"
    return f'{{"{_key(in_rows)}":{text}}}'


def _key(in_rows: bool) -> str:
    return "predictions" if in_rows else "outputs"


def _length(tensor: Any) -> int | None:
    if type(tensor) is RaggedTensor:
        return len(tensor.nested_row_splits[0]) - 1
    return len(tensor) if tensor.ndim else None


def _plain(name: str, tensor: Any, whole: bool) -> Any:
    """What orjson can write. Unless `whole`, it must be possible to take it apart along axis 0."""
    if type(tensor) is not np.ndarray:
        if type(tensor) is not RaggedTensor:
            raise InvalidArgumentError(f"the output '{name}' is sparse, which JSON cannot hold")
        rows = list(_plain(name, tensor.flat_values, whole=False))
        for splits in reversed(tensor.nested_row_splits):
            rows = [rows[start:stop] for start, stop in pairwise(splits)]
        return rows
    dtype, size = tensor.dtype, tensor.size
    kind = dtype.kind
    if kind in "iub":
        return np.ascontiguousarray(tensor) if whole and size >= _LARGE else tensor.tolist()
    if kind == "O":
        binary = name.endswith("_bytes")
        items: list[Any] = [from_bytes(item, binary) for item in tensor.ravel().tolist()]
    elif kind == "f" or dtypes.is_float(dtype):
        narrow = dtype.itemsize < 8
        if size >= _LARGE and np.isfinite(tensor).all():
            return np.ascontiguousarray(tensor, dtypes.FLOAT32 if narrow else dtype)
        items = [number(value, narrow) for value in tensor.ravel().tolist()]
    else:
        raise InvalidArgumentError(f"the output '{name}' is {dtypes.name_of(dtype)}, which JSON cannot hold")
    return _nested(items, tensor)


def _nested(items: list[Any], like: Array) -> Any:
    if not items:
        return like.tolist()
    for size in like.shape[:0:-1]:
        items = [items] if size == len(items) else [items[at : at + size] for at in range(0, len(items), size)]
    return items if like.ndim else items[0]


def number(value: float, narrow: bool = True) -> orjson.Fragment:
    return orjson.Fragment(_digits(value, narrow))


def _digits(value: float, narrow: bool = True) -> str:
    """Six digits if they read back the same, or else all that a float32 (`narrow`) or a float64 needs."""
    if narrow and 1e-4 <= abs(value) < 1e5:
        # Six digits can do only if the last three of nine are within a float32's rounding, 60, of a thousand.
        text = "%#.9g" % value  # noqa: UP031
        if text[-3] not in "09":
            return text.rstrip("0")
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    text = f"{value:g}"
    if (_FLOAT32.unpack(_FLOAT32.pack(float(text)))[0] if narrow else float(text)) != value:
        text = f"{value:.9g}" if narrow else f"{value:.17g}"
    return text if "." in text or "e" in text else text + ".0"
