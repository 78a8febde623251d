"""Gives a column the type and the shape that a field wants."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import MAX_RANK
from unflow.data import tensor_json
from unflow.data.numbers import NumberFormat
from unflow.data.table import CellError, Field, Shape, Table, quoted
from unflow.formats.tables import objects

_POINT = NumberFormat(".")


@dataclass
class Cells:
    """A field's value in each row: one array if they all have the same shape, else a list of arrays."""

    values: Array | list[Array]
    empty: Array | None = None  # true in the rows that leave the field to the model's default


def read_field(table: Table, field: Field, columns: list[str], defaults: list[str | None]) -> Cells:
    if len(columns) == 1:
        return _read_column(table, field, columns[0], defaults[0])
    element = replace(field, shape=(), optional=False)
    parts = [_read_column(table, element, column, default).values for column, default in zip(columns, defaults)]
    try:
        return Cells(shaped(np.stack(parts, axis=1), field.shape))
    except CellError as error:
        raise InvalidArgumentError(f"{table.source}: {len(columns)} columns do not fill {field}") from error


def read_default(field: Field, text: str) -> Array:
    """The value of `--default`, for one row."""
    try:
        return np.asarray(_convert(objects([text]), field, None)[0], field.dtype)
    except CellError as error:
        raise InvalidArgumentError(f"--default for '{field.name}': {error.reason}") from None


def _read_column(table: Table, field: Field, name: str, default: str | None) -> Cells:
    column = table.columns[name]
    empty = _find_empty(column, field, table)
    if empty is not None and default is None and not field.optional:
        reason = f"the cell is empty, and the model has no default for it (give one with --default '{name}=VALUE')"
        raise CellError(int(empty.argmax()), reason).located(table, name)
    try:
        values = _convert(column if empty is None else column[~empty], field, table.numbers)
    except CellError as error:
        if empty is not None:
            error.row = int(np.flatnonzero(~empty)[error.row])
        raise error.located(table, name) from None
    if empty is None:
        return Cells(values)
    if default is not None:
        return Cells(_spread(values, empty, read_default(field, default)))
    blank = dtypes.zeros(values.shape[1:] if isinstance(values, np.ndarray) else (), field.dtype)
    return Cells(_spread(values, empty, blank), empty)


def _find_empty(column: Array, field: Field, table: Table) -> Array | None:
    if column.dtype != object or column.ndim > 1:
        return None
    items = column.tolist()
    if table.numbers:
        return None if all(items) else ~column.astype(bool)
    kinds = set(map(type, items))
    if type(None) not in kinds and (field.is_text or str not in kinds):
        return None
    empty = np.array([item is None or (not field.is_text and type(item) is str and not item.strip()) for item in items])
    return empty if empty.any() else None


def _spread(values: Array | list[Array], empty: Array, filler: Array) -> Array | list[Array]:
    if isinstance(values, np.ndarray) and values.shape[1:] == filler.shape:
        spread = np.empty((len(empty), *filler.shape), filler.dtype)
        spread[empty] = filler
        spread[~empty] = values
        return spread
    given = (values[row, ...] if isinstance(values, np.ndarray) else values[row] for row in range(len(values)))
    return [filler if is_empty else next(given) for is_empty in empty.tolist()]


def _convert(column: Array, field: Field, numbers: NumberFormat | None) -> Array | list[Array]:
    if not len(column):
        return []
    if column.dtype != object or column.ndim > 1:
        return shaped(typed(column, field.dtype), field.shape)
    items = column.tolist()
    if field.is_text and (numbers or set(map(type, items)) == {bytes}):
        if field.size == 1 or not any(item.startswith(b"[") for item in items):
            return shaped(np.ascontiguousarray(column), field.shape)
    elif numbers:
        if field.size == 1 and not items[0].startswith(b"["):
            return shaped(numbers.parse(column, field.dtype), field.shape)
        with suppress(CellError):
            return shaped(numbers.parse(column, field.dtype), field.shape)
    elif field.dtype.kind != "c" and (not field.is_text or field.size == 1):
        with suppress(InvalidArgumentError):
            return shaped(tensor_json.to_array(items, field.dtype, field.name), field.shape)
    rows = []
    for row, item in enumerate(items):
        try:
            rows.append(shaped(typed(_nested(item, field)[None], field.dtype, numbers), field.shape)[0, ...])
        except CellError as error:
            raise CellError(row, error.reason) from None
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows


def _nested(item: Any, field: Field) -> Array:
    """One cell as an array. Text may hold a list: in JSON, or numbers with spaces between them."""
    if isinstance(item, np.ndarray):
        return item
    if isinstance(item, str | bytes) and not (field.is_text and field.size == 1):
        text = item.encode(errors="replace") if isinstance(item, str) else item
        if text.startswith(b"["):
            with suppress(ValueError, RecursionError):
                item = json.loads(text)
        if not field.is_text and not isinstance(item, list) and (field.size != 1 or text.startswith(b"[")):
            parts = re.split(rb"\s*[,;]\s+|[\s;]+", text.strip(b"[] "))
            item = parts[0].split(b",") if len(parts) == 1 and (field.size or 0) > 1 else parts
            item = item[0] if len(item) == 1 else item
    shape: list[int] = []
    items = [item]
    while items and all(type(item) is list for item in items):
        if len(set(map(len, items))) > 1 or len(shape) == MAX_RANK:
            raise CellError(0, "its lists differ in length, or are nested too deeply")
        shape.append(len(items[0]))
        items = [inner for outer in items for inner in outer]
    return objects(items).reshape(shape)


def tensor(value: Any, field: Field) -> Array:
    """A whole tensor, from an array or from JSON."""
    if not isinstance(value, np.ndarray):
        if field.dtype.kind != "c":
            with suppress(InvalidArgumentError):
                return tensor_json.to_array(value, field.dtype, field.name)
        value = _nested(value, field)
    return typed(value[None], field.dtype)[0, ...]


def typed(rows: Array, dtype: DType, numbers: NumberFormat | None = None) -> Array:
    """`rows` as `dtype`, where that loses nothing but a float's last digits."""
    if rows.dtype.kind in "biufc" and np.can_cast(rows.dtype, dtype, "same_kind") and dtype.kind in "fc":
        with np.errstate(over="ignore"):
            return rows.astype(dtype, copy=False)
    if rows.dtype.kind in "biuf" and dtype != dtypes.STRING:
        with np.errstate(invalid="ignore", over="ignore"):
            cast = rows.astype(dtype, copy=False)
        if cast is rows or dtypes.is_float(dtype) or np.array_equal(cast, rows):
            return cast
    if rows.dtype.kind == "V":
        raise CellError(0, f"an array of {rows.dtype} is not of type {dtypes.name_of(dtype)}")
    per_row = math.prod(rows.shape[1:])
    leaves = rows.reshape(-1).tolist()
    try:
        text = objects([_as_text(index, leaf) for index, leaf in enumerate(leaves)])
        if dtype == dtypes.STRING:
            return text.reshape(rows.shape)
        as_typed = numbers if numbers and all(type(leaf) is bytes for leaf in leaves) else _POINT
        return as_typed.parse(text, dtype).reshape(rows.shape)
    except CellError as error:
        raise CellError(error.row // per_row, error.reason) from None


def _as_text(index: int, leaf: Any) -> bytes:
    if isinstance(leaf, bytes):
        return leaf
    if leaf is None:
        raise CellError(index, "it holds a null")
    if isinstance(leaf, list):
        raise CellError(index, "its lists differ in depth")
    if isinstance(leaf, dict) and isinstance(leaf.get("bytes"), bytes):  # how data set hubs store images in Parquet
        return leaf["bytes"]
    try:
        return tensor_json.to_bytes(leaf if isinstance(leaf, str | dict) else json.dumps(leaf, default=str).strip('"'))
    except InvalidArgumentError as error:
        raise CellError(index, f"{quoted(str(leaf))}: {error.message}") from None


def fits(actual: tuple[int, ...], wanted: Shape) -> bool:
    return wanted is None or (len(actual) == len(wanted) and all(w in (None, a) for a, w in zip(actual, wanted)))


def shaped(rows: Array, wanted: Shape) -> Array:
    """`rows` with each row in the wanted shape: a flat row is folded up, and axes of size 1 come and go."""
    actual = rows.shape[1:]
    if wanted is None or fits(actual, wanted):
        return rows
    long_axes = tuple(dim for dim in actual if dim != 1)
    size, known = math.prod(actual), math.prod(dim for dim in wanted if dim is not None)
    unknown = wanted.count(None)
    if len(long_axes) <= 1 and (size == known or (unknown == 1 and known and size % known == 0)):
        return rows.reshape(len(rows), *(size // known if dim is None else dim for dim in wanted))
    if fits(long_axes, tuple(dim for dim in wanted if dim != 1)):
        sizes = iter(long_axes)
        return rows.reshape(len(rows), *(1 if dim == 1 else next(sizes) for dim in wanted))
    described = ",".join("?" if dim is None else str(dim) for dim in wanted)
    raise CellError(0, f"its shape is {list(actual)}, but the model takes [{described}] from each row")
