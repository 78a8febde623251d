"""pandas and Arrow tables as NumPy columns, and the way that column names are compared."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError

_GAPS = re.compile(r"[\s_-]+")


def fold(name: str) -> str:
    """What is left of a name without letter case, stray spaces, the kind of gap between words and a tensor's `:0`."""
    name = unicodedata.normalize("NFKC", name).casefold().strip("\ufeff\u200b").strip()
    return _GAPS.sub("_", name.removesuffix(":0"))


class ColumnNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_folded: dict[str, list[str]] = {}
        for name in names:
            self._by_folded.setdefault(fold(name), []).append(name)

    def find(self, name: str) -> str | None:
        """The column of exactly this name, else the only one that differs from it as `fold` allows."""
        alike = self._by_folded.get(fold(name), [])
        if alike.count(name) == 1:
            return name
        if len(alike) > 1:
            raise InvalidArgumentError(f"{len(alike)} columns could be '{name}': {', '.join(map(repr, alike))}")
        return alike[0] if alike else None


def as_columns(value: object) -> Mapping[str, Array] | None:
    """The columns of a pandas or Arrow table, with None in empty cells; None if `value` is no table."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(value, pandas.DataFrame):
        return _PandasColumns(value, [str(name) for name in value.columns])
    if arrow and isinstance(value, arrow.Table | arrow.RecordBatch):
        return ArrowColumns(value, value.schema.names)
    return None


def objects(items: list[Any]) -> Array:
    """One element for each item, even if the items are lists."""
    return np.fromiter(items, object, len(items))


class _Columns(Mapping[str, Array]):
    """Converts only the columns that are asked for."""

    def __init__(self, table: Any, names: list[str]) -> None:
        self._table = table
        self._names = names
        self._positions = {name: position for position, name in enumerate(names)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _PandasColumns(_Columns):
    def __getitem__(self, name: str) -> Array:
        series = self._table.iloc[:, self._positions[name]]
        # In a NumPy float column NaN is a value, as it is in an array.
        plain = isinstance(series.dtype, np.dtype) and series.dtype != object
        if plain or not series.hasnans:
            return series.to_numpy()
        return series.astype(object).to_numpy(na_value=None)


class ArrowColumns(_Columns):
    def __getitem__(self, name: str) -> Array:
        return _from_arrow(self._table.column(self._positions[name]))


def _from_arrow(column: Any) -> Array:
    import pyarrow as arrow

    if isinstance(column, arrow.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, arrow.FixedShapeTensorArray) and not column.null_count:
        return column.to_numpy_ndarray()
    if isinstance(column, arrow.ExtensionArray):
        column = column.storage
    if isinstance(column, arrow.DictionaryArray):
        column = column.dictionary_decode()
    if isinstance(column, arrow.StringArray | arrow.LargeStringArray | arrow.BinaryArray | arrow.LargeBinaryArray):
        return column.cast(arrow.large_binary()).to_numpy(zero_copy_only=False)
    if len(column) and not column.null_count:
        if isinstance(column, arrow.BooleanArray | arrow.lib.IntegerArray | arrow.FloatingPointArray):
            return column.to_numpy(zero_copy_only=False)
        if isinstance(column, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
            lengths = column.value_lengths().to_numpy()
            if lengths.min() == lengths.max() > 0:
                values = _from_arrow(column.flatten())
                return values.reshape(len(column), lengths[0], *values.shape[1:])
    return objects(column.to_pylist())
