"""Results as JSON Lines, CSV, Parquet or `.npz`, written as they come."""

import csv
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import orjson

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.extras import require
from unflow.data import tensor_json
from unflow.data.scoring import Results
from unflow.formats.tables import objects

# Spreadsheets run text that starts like this, unless it is just a number.
_FORMULA = re.compile(r"(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)([\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def write_json_lines(results: Iterable[Results], file: IO[bytes]) -> None:
    for result in results:
        if result.rows:
            keys = [_dumps(name).replace(b"%", b"%%") + b":%b" for name in result.columns]
            template = b"{" + b",".join(keys) + b"}\n"
            columns = [_json_cells(column, name.endswith("_bytes")) for name, column in result.columns.items()]
            file.write(b"".join([template % cells for cells in zip(*columns)]))


def write_json(results: Iterable[Results], file: IO[bytes]) -> None:
    """One array, with a row on each line."""
    opening = b"[\n"
    for result in results:
        lines = io.BytesIO()
        write_json_lines([result], lines)
        if result.rows:
            file.write(opening + lines.getvalue()[:-1].replace(b"\n", b",\n"))
            opening = b",\n"
    file.write(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _json_cells(column: Array, binary: bool = False) -> list[bytes]:
    column = _plain_numbers(column)
    if column.dtype.kind not in "biuf" or not column.size:
        return [_dumps(cell, binary) for cell in column.tolist()]
    text = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
    if b"null" in text:  # orjson's word for NaN and infinity
        first, *rest = text.split(b"null")
        special = [json.dumps(value).encode() for value in column[~np.isfinite(column)].tolist()]
        text = first + b"".join(map(bytes.__add__, special, rest))
    opening, closing = b"[" * (column.ndim - 1), b"]" * (column.ndim - 1)
    return text[1:-1].replace(closing + b"," + opening, closing + b"\n" + opening).split(b"\n")


def _plain_numbers(column: Array) -> Array:
    if dtypes.is_complex(column.dtype):
        return np.stack([column.real, column.imag], axis=-1)
    if dtypes.is_half(column.dtype):
        return column.astype(np.float32)
    return column if column.dtype.isnative else column.astype(column.dtype.newbyteorder("="))


def _dumps(value: Any, binary: bool = False) -> bytes:
    def fallback(item: Any) -> Any:
        if isinstance(item, bytes):
            return tensor_json.from_bytes(item, binary)
        if isinstance(item, complex):
            return [item.real, item.imag]
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    try:
        if b"null" not in (text := orjson.dumps(value, default=fallback)):
            return text
    except orjson.JSONEncodeError:  # a very large integer, or half a surrogate pair
        pass
    return json.dumps(value, default=fallback, ensure_ascii=False, separators=(",", ":")).encode(
        errors="backslashreplace"
    )


def write_csv(results: Iterable[Results], file: IO[bytes], spread: set[str], separator: str = ",") -> None:
    """The outputs in `spread` get a column for each element; any other list is JSON in one cell."""
    header = None
    for result in results:
        columns: dict[str, list[str]] = {}
        for name, column in result.columns.items():
            if name in spread and not result.whole and column.ndim > 1:
                indices = list(np.ndindex(column.shape[1:]))
                for index in indices:
                    label = name if len(indices) == 1 else "_".join([name, *map(str, index)])
                    columns[_unused(label, columns)] = _csv_cells(column[(slice(None), *index)])
            else:
                columns[_unused(name, columns)] = _csv_cells(column)
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator)
        if header is None:
            writer.writerow(map(_inert, header := list(columns)))
        _check_same(header, list(columns))
        writer.writerows(zip(*columns.values()))
        file.write(text.getvalue().encode(errors="backslashreplace"))


def _unused(name: str, columns: dict[str, Any]) -> str:
    while name in columns:
        name += "_"
    return name


def _check_same(before: list[str], now: list[str]) -> None:
    if before != now:
        raise InvalidArgumentError(f"the columns change from {before} to {now}, which only JSON Lines can hold")


def _csv_cells(column: Array) -> list[str]:
    if column.ndim > 1 or column.dtype.kind in "biufcV":
        return [cell.decode() for cell in _json_cells(column)]
    texts = [tensor_json.from_bytes(cell) if isinstance(cell, bytes) else cell for cell in column.tolist()]
    return [
        "" if text is None else _dumps(text).decode() if isinstance(text, dict | list) else _inert(str(text))
        for text in texts
    ]


def _inert(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def write_parquet(results: Iterable[Results], file: IO[bytes]) -> None:
    arrow, parquet = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")
    writer: Any = None
    pending: list[Any] = []

    def flush() -> None:
        nonlocal writer
        table = arrow.concat_tables(pending, promote_options="permissive") if pending else arrow.table({})
        writer = writer or parquet.ParquetWriter(file, table.schema)
        _check_same(writer.schema.names, table.schema.names)
        writer.write_table(table.cast(writer.schema))
        pending.clear()

    try:
        size = 0
        for result in results:
            columns = {
                name: _to_arrow(arrow, column, name.endswith("_bytes")) for name, column in result.columns.items()
            }
            pending.append(arrow.table(columns))
            size += pending[-1].nbytes
            if size > 4 << 20 or len(pending) > 1024:
                flush()
                size = 0
        if pending or writer is None:
            flush()
    except (arrow.ArrowException, OverflowError) as error:
        raise InvalidArgumentError(f"the results have no one type for a Parquet column: {error}") from None
    finally:
        if writer is not None:
            writer.close()


def _to_arrow(arrow: Any, column: Array, binary: bool) -> Any:
    column = _plain_numbers(column)
    flat = column.reshape(-1)
    array = arrow.array(flat.tolist() if flat.dtype.kind in "OS" else flat)
    if arrow.types.is_binary(array.type) and not binary and all(map(_is_utf8, flat.tolist())):
        array = array.cast(arrow.string())
    for axis in reversed(range(1, column.ndim)):
        offsets = np.arange(np.prod(column.shape[:axis]) + 1) * column.shape[axis]
        array = arrow.ListArray.from_arrays(offsets.astype(np.int32), array)
    return array


def _is_utf8(cell: Any) -> bool:
    return not isinstance(cell, bytes) or isinstance(tensor_json.from_bytes(cell), str)


def write_npz(results: Iterable[Results], file: IO[bytes]) -> None:
    """An array's header holds its final size, so the parts wait in temporary files."""
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        is_whole: list[bool] = []
        for result in results:
            spools = spools or {
                name: _Spool(name, stack.enter_context(tempfile.TemporaryFile())) for name in result.columns
            }
            _check_same(list(spools), list(result.columns))
            is_whole = [*is_whole[:1], result.whole]
            for name, column in result.columns.items():
                spools[name].add(column)
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        for name, spool in spools.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                spool.write(member, without_rows=is_whole == [True])


class _Spool:
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name, self._file = name, file
        self._rows = self._parts = 0
        self._sample: Array | None = None

    def add(self, column: Array) -> None:
        column = column.astype(np.float32) if column.dtype.kind == "V" else self._without_objects(column)
        sample = column[:0] if self._sample is None else self._sample
        if sample.shape[1:] != column.shape[1:] or (sample.dtype.kind == "S") != (column.dtype.kind == "S"):
            raise self._unfit("its rows differ in shape or type")
        self._sample = np.concatenate([sample, column[:0]])
        self._rows, self._parts = self._rows + len(column), self._parts + 1
        np.save(self._file, column, allow_pickle=False)

    def _without_objects(self, column: Array) -> Array:
        if column.dtype.kind not in "OU":
            return column
        cells = [cell.encode() if isinstance(cell, str) else cell for cell in column.reshape(-1).tolist()]
        if any(isinstance(cell, bytes) and cell.endswith(b"\0") for cell in cells):
            raise self._unfit("a string ends in a zero byte, which NumPy would drop")
        try:
            array = np.array(cells, bytes if not cells else None)
        except ValueError:
            array = objects(cells)
        if array.dtype == object:
            raise self._unfit("it holds empty cells, or lists of several lengths")
        return array.reshape(column.shape + array.shape[1:])

    def _unfit(self, reason: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"'{self._name}' does not fit a NumPy array: {reason}; write JSON Lines or Parquet")

    def write(self, member: IO[bytes], without_rows: bool) -> None:
        assert self._sample is not None
        dtype, shape = self._sample.dtype, (self._rows, *self._sample.shape[1:])[without_rows:]
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        self._file.seek(0)
        for _ in range(self._parts):
            member.write(np.load(self._file).astype(dtype).tobytes())


def writer_for(kind: str, spread: set[str]) -> Callable[[Iterable[Results], IO[bytes]], None]:
    if kind in ("csv", "tsv"):
        return lambda results, file: write_csv(results, file, spread, "," if kind == "csv" else "\t")
    return {"jsonl": write_json_lines, "json": write_json, "parquet": write_parquet, "npz": write_npz}[kind]
