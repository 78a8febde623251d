"""A pandas or Arrow table as the feeds of a signature."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.specs import TensorSpec
from unflow.formats.tables import ColumnNames


def table_feeds(columns: Mapping[str, Array], inputs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """Columns match inputs by name. If the only input has none, all the columns fill it, in order."""
    names = ColumnNames(columns)
    feeds = {key: _feed(_filled(columns, name), spec) for key, spec in inputs.items() if (name := names.find(key))}
    required = [key for key, spec in inputs.items() if not spec.optional] or list(inputs)
    if not feeds and len(required) == 1 and columns:
        parts = [_filled(columns, name) for name in columns]
        spec = inputs[required[0]]
        if len(parts) == 1:
            return {required[0]: _feed(parts[0], spec)}
        if text := [name for name, part in zip(columns, parts) if part.dtype.kind not in "biuf" or part.ndim > 1]:
            raise InvalidArgumentError(f"no column is named '{required[0]}', and '{text[0]}' is no number to fill it")
        return {required[0]: _feed(np.stack(parts, axis=1), spec)}
    return feeds


def _filled(columns: Mapping[str, Array], name: str) -> Array:
    column = columns[name]
    if column.dtype == object and type(None) in set(map(type, cells := column.reshape(-1).tolist())):
        position = next(index for index, cell in enumerate(cells) if cell is None)
        raise InvalidArgumentError(f"the column '{name}' is empty in row {position * len(column) // len(cells)}")
    return column


def _feed(column: Array, spec: TensorSpec) -> Any:
    if spec.kind != "dense":
        return list(column)
    if column.dtype == object and len(column) and isinstance(column[0], list | np.ndarray):
        try:
            column = np.array(column.tolist(), object if spec.dtype == dtypes.STRING else None)
        except ValueError:
            return column  # its rows differ in length, which the check of the feeds reports
    row = [dim or -1 for dim in (spec.shape or ())[1:]]
    if spec.shape and column.ndim < len(spec.shape) and column.ndim <= 2 and row.count(-1) <= 1:
        try:
            return column.reshape(len(column), *row)
        except ValueError:
            return column
    return column
