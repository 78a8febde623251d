"""Opens a file, a folder or standard input, and picks the reader for it."""

import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.core.extras import require
from unflow.core.limits import MAX_RECORD_BYTES
from unflow.data import arrays, delimited, json_rows, media
from unflow.data.table import VALUE, CellError, Request, Table, only_required
from unflow.formats import tfrecord
from unflow.formats.tables import ArrowColumns, ColumnNames, fold, objects

STDIN = "-"
_TEXT_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".tab": "csv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_MAGIC = {b"\x93NUMPY": "npy", b"PK\x03\x04": "npz", b"PAR1\x15": "parquet"}
_JSON_TEXT = re.compile(r'[\s\[{]*("|$)')
_SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


def read_tables(path: str | os.PathLike[str], request: Request) -> Iterator[Table]:
    name = "standard input" if path == STDIN else os.fspath(path)
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    try:
        if path != STDIN and (Path(path).is_dir() or suffix in media.SUFFIXES):
            yield from media.read_media(Path(path), request)
        elif suffix in _SPREADSHEETS:
            raise InvalidArgumentError(f"{name} is a spreadsheet; save it as CSV UTF-8")
        else:
            with ExitStack() as stack:
                file: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
                size = 0 if path == STDIN else os.fstat(file.fileno()).st_size
                for table in _read_stream(file, name, suffix, request, stack):
                    table.progress = table.progress or (file.tell() / size if size else 0.0)
                    yield table
    except UnicodeError as error:
        raise InvalidArgumentError(
            f"{name} is not {getattr(error, 'encoding', request.options.encoding).upper()} text; "
            "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidArgumentError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _read_stream(file: Any, name: str, suffix: str, request: Request, stack: ExitStack) -> Iterator[Table]:
    if not hasattr(file, "peek"):
        file = io.BufferedReader(file)
        stack.callback(file.detach)
    head = file.peek(tfrecord.HEADER_BYTES)
    if compressed := tfrecord.is_compressed(head):
        file = stack.enter_context(gzip.open(file))  # noqa: SIM115
        head = file.peek(tfrecord.HEADER_BYTES)
    kind = request.options.format or next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)
    kind = kind or (suffix[1:] if suffix[1:] in _MAGIC.values() else None)
    if kind == "tfrecord" or (not kind and (tfrecord.starts_record(head) or suffix.startswith(".tfrec"))):
        return _read_records(file, name, request)
    if kind == "npy":
        return arrays.read_npy(file, name, request)
    if kind in ("npz", "parquet"):
        if compressed or not file.seekable():  # their index is at the end
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, copy)
            file = copy
        return (arrays.read_npz if kind == "npz" else _read_parquet)(file, name, request)
    text = io.TextIOWrapper(file, request.options.encoding)
    stack.callback(text.detach)
    return _read_text(_lines(text, name), name, kind or _TEXT_SUFFIXES.get(suffix), suffix, request)


def _lines(text: IO[str], name: str) -> Iterator[str]:
    for line in iter(partial(text.readline, MAX_RECORD_BYTES), ""):
        if len(line) == MAX_RECORD_BYTES:
            raise LimitError(f"{name} has a line of over {MAX_RECORD_BYTES:,} characters")
        yield line


def _read_text(lines: Iterator[str], name: str, kind: str | None, suffix: str, request: Request) -> Iterator[Table]:
    blank = 0
    while (first := next(lines, "")).isspace():
        blank += 1
    if not first:
        raise InvalidArgumentError(f"{name} is empty")
    if kind != "lines" and (first.startswith("```") or "\0" in first):
        found = "starts with a Markdown code fence" if first[0] == "`" else "is in no known format (is it UTF-16?)"
        raise InvalidArgumentError(f"{name} {found}")
    lines = chain(("\n" for _ in range(blank)), [first], lines)
    field = only_required(request.fields)
    takes_text = field is not None and field.is_text
    if not kind and first.lstrip()[0] in "{[" and (not takes_text or (suffix != ".txt" and _JSON_TEXT.match(first))):
        kind = "json"
    if not kind and takes_text and not request.options.mapping and request.options.header_row is None:
        cells = {fold(cell.strip('" ')) for cell in first.translate({9: ",", 59: ","}).split(",")}
        named = suffix != ".txt" and cells & {fold(name) for name in request.names() if name != VALUE}
        kind = "csv" if named else "lines"
    if kind == "lines":
        return _read_lines(lines, name, field.name if field and request.features else VALUE, request)
    if kind in ("json", "jsonl"):
        return json_rows.read_json(lines, name, request, one_row_a_line=kind == "jsonl")
    return delimited.read_delimited(lines, name, request)


def _read_lines(lines: Iterator[str], name: str, column: str, request: Request) -> Iterator[Table]:
    """Every line is a row, an empty one too, so that line N of the output belongs to line N of the input."""
    start = 1
    for chunk in request.chunks(lines):
        cells = objects([line.removesuffix("\n").encode() for line in chunk])
        yield Table(name, {column: cells}, range(start, start + len(chunk)), "line")
        start += len(chunk)


def _read_records(file: IO[bytes], name: str, request: Request) -> Iterator[Table]:
    from unflow.data import examples

    field, start = only_required(request.inputs), 1
    takes_records = field is not None and field.is_text
    for chunk in request.chunks(tfrecord.records_in(file, name)):
        table = Table(name, {VALUE: objects(chunk)}, range(start, start + len(chunk)), "record")
        if not request.features or request.options.keep or request.options.mapping:
            try:
                columns = examples.parse(chunk)
            except CellError as error:
                if not takes_records:
                    raise InvalidArgumentError(f"{table.place(error.row)}: {error.reason}") from None
            else:
                by_name = request.options.mapping or (field and ColumnNames(columns).find(field.name))
                if takes_records and (request.features or not by_name) and not request.options.mapping:
                    table.serialized = True
                    columns[VALUE] = table.columns[VALUE]
                table.columns = columns
        yield table
        start += len(chunk)


def _read_parquet(file: IO[bytes], name: str, request: Request) -> Iterator[Table]:
    arrow, parquet = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")
    try:
        reader = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        total, start = reader.metadata.num_rows, 1
        names = [name for name in reader.schema_arrow.names if not name.startswith("__index_level_")]
        for batch in reader.iter_batches(min(request.rows, max(total, 1)), columns=names, use_threads=False):
            end = start + batch.num_rows
            yield Table(name, ArrowColumns(batch, batch.schema.names), range(start, end), progress=(end - 1) / total)
            start = end
    except arrow.ArrowException as error:
        raise InvalidArgumentError(f"cannot read {name}: {error}") from None
