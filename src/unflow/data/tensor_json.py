"""Tensors in the JSON of TensorFlow Serving's REST API: the signature gives the dtype, the nesting gives the shape."""

import base64
import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.core.limits import MAX_RANK

if TYPE_CHECKING:
    from unflow.core.specs import TensorSpec

_ACCEPTED: dict[str, set[type]] = {
    "f": {float, int},
    "V": {float, int},
    "i": {int},
    "u": {int},
    "b": {bool},
    "O": {str, dict},
}
_TOKEN_NAMES = {
    float: "a fractional number",
    int: "an integer",
    bool: "a boolean",
    str: "a string",
    dict: "an object",
    type(None): "null",
}


def parse(text: bytes) -> Any:
    """The first JSON value in `text`. NaN and Infinity are numbers, and what follows the value is ignored."""
    try:
        return json.JSONDecoder().raw_decode(text.decode("utf-8-sig").lstrip())[0]
    except RecursionError:
        raise InvalidArgumentError("JSON Parse error: the nesting is too deep") from None
    except ValueError as error:
        raise InvalidArgumentError(f"JSON Parse error: {error}") from None


def request_feeds(request: Mapping[str, Any], inputs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    """The feeds in a predict request, which has either "instances" (rows) or "inputs" (columns)."""
    if ("instances" in request) == ("inputs" in request):
        raise InvalidArgumentError("a predict request must have exactly one of the keys 'instances' and 'inputs'")
    in_rows = "instances" in request
    columns = _row_columns(request["instances"], inputs) if in_rows else _named_columns(request["inputs"], inputs)
    feeds = {}
    for name, column in columns.items():
        dtype = inputs[name].dtype
        if dtype.kind == "c":
            error = InvalidArgumentError if in_rows else UnsupportedError
            raise error(f"input '{name}' is {dtype}, which JSON cannot hold")
        feeds[name] = to_array(column, dtype, name)
    return feeds


def _row_columns(rows: Any, inputs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if type(rows) not in (list, np.ndarray) or not len(rows):
        raise InvalidArgumentError("'instances' must be a list that is not empty")
    if type(rows[0]) is list or not _is_named(rows[0]):
        return {_only_input(inputs): rows}
    names = rows[0].keys()
    if not {name for name, spec in inputs.items() if not spec.optional} <= names <= inputs.keys():
        raise InvalidArgumentError(f"an instance has the keys {sorted(names)}, but the inputs are {sorted(inputs)}")
    if set(map(type, rows)) == {dict} and set(map(len, rows)) == {len(names)}:
        with suppress(KeyError):
            return {name: list(map(itemgetter(name), rows)) for name in names}
    index = next(index for index, row in enumerate(rows) if type(row) is not dict or row.keys() != names)
    raise InvalidArgumentError(f"instance {index} is not an object with the keys {sorted(names)}")


def _named_columns(columns: Any, inputs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if not _is_named(columns):
        return {_only_input(inputs): columns}
    for name, spec in inputs.items():
        if name not in columns and not spec.optional:
            raise InvalidArgumentError(f"Missing named input: {name} in 'inputs' object")
    return {name: columns[name] for name in inputs if name in columns}


def _only_input(inputs: Mapping[str, TensorSpec]) -> str:
    if len(inputs) == 1:
        return next(iter(inputs))
    names = [name for name, spec in inputs.items() if not spec.optional]
    if len(names) != 1:
        raise InvalidArgumentError(f"the inputs are {sorted(inputs)}: give an object with those keys, not a bare value")
    return names[0]


def _is_named(value: Any) -> bool:
    return type(value) is dict and not (len(value) == 1 and type(value.get("b64")) is str)


def to_array(value: Any, dtype: DType, name: str) -> Array:
    """Evenly nested lists as an array. A parser may already have turned lists of numbers into arrays."""
    shape: list[int] = []
    items = [value]
    while len(items) == 1 and type(items[0]) is list:  # most requests are one row, which cannot be uneven
        [items] = items
        shape.append(len(items))
    types = set(map(type, items))
    while list in types:
        if not types <= {list, np.ndarray} or len(set(map(len, items))) > 1:
            raise _uneven(name, len(shape))
        shape.append(len(items[0]))
        items = list(chain.from_iterable(map(_as_list, items) if np.ndarray in types else items))
        types = set(map(type, items))
    if len(shape) > MAX_RANK:
        raise InvalidArgumentError(f"input '{name}' is nested more than {MAX_RANK} lists deep")
    if dtype == dtypes.FLOAT32 and types <= _ACCEPTED["f"]:  # the usual case, in half of NumPy's time
        array: Any = np.empty(shape, dtype)
        try:
            struct.pack_into(f"={len(items)}f", array, 0, *items)
            return array
        except OverflowError, struct.error:
            pass
    elif types == {str} and dtype.kind == "O":
        try:
            return np.fromiter(map(str.encode, items), dtype, len(items)).reshape(shape)
        except UnicodeEncodeError:
            pass
    return _filled(items, types, shape, dtype, name)


@np.errstate(over="ignore")  # as in TensorFlow, a number too large for a float is infinite
def _filled(items: list[Any], types: set[type], shape: list[int], dtype: DType, name: str) -> Array:
    if np.ndarray in types:
        if len(types) > 1 or len({item.shape for item in items}) > 1 or len(shape) + items[0].ndim > MAX_RANK:
            raise _uneven(name, len(shape))
        parts = [_convert_numbers(item, dtype, name) for item in items]
        return (parts[0] if len(parts) == 1 else np.stack(parts)).reshape(*shape, *parts[0].shape)
    _check_types(types, dtype, name)
    if dtype.kind == "O":
        items = [to_bytes(item) for item in items]
    try:
        return np.fromiter(items, dtype, len(items)).reshape(shape)
    except OverflowError, TypeError:
        raise _out_of_range(name, dtype) from None


def _as_list(item: Any) -> Any:
    return item if type(item) is list else item.tolist()


def _convert_numbers(numbers: Array, dtype: DType, name: str) -> Array:
    if numbers.size:
        _check_types({float if numbers.dtype.kind == "f" else int}, dtype, name)
        if dtype.kind in "iu" and not np.iinfo(dtype).min <= numbers.min() <= numbers.max() <= np.iinfo(dtype).max:
            raise _out_of_range(name, dtype)
    return numbers.astype(dtype, copy=False)


def _check_types(types: set[type], dtype: DType, name: str) -> None:
    if not types <= _ACCEPTED[dtype.kind]:
        found = min(_TOKEN_NAMES[token] for token in types - _ACCEPTED[dtype.kind])
        raise InvalidArgumentError(f"input '{name}' holds {found}, which is not of type {dtypes.name_of(dtype)}")


def _uneven(name: str, axis: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"input '{name}' is ragged: its lists differ in length or depth at axis {axis}")


def _out_of_range(name: str, dtype: DType) -> InvalidArgumentError:
    return InvalidArgumentError(f"input '{name}' holds a number outside the range of {dtype}")


def to_bytes(value: str | dict[str, Any]) -> bytes:
    """A JSON string, or a {"b64": ...} object."""
    if _is_named(value):
        raise InvalidArgumentError(f'expected a string or {{"b64": string}}, not an object with keys {sorted(value)}')
    try:
        if isinstance(value, str):
            return value.encode()
        text = "".join(value["b64"].split())
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise InvalidArgumentError(f"a string is not valid Unicode or base64: {error}") from None


def from_bytes(value: bytes, binary: bool = False) -> str | dict[str, str]:
    """The inverse of `to_bytes`: text where it can be, unless `binary`."""
    if not binary:
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(value).decode()}
