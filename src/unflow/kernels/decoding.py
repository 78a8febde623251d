"""Strings that hold something else: CSV records, base64, raw numbers, and compressed data."""

import base64
import re
import zlib

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.kernels import numerals
from unflow.kernels.rows import expect, items, like, shown

WEB_SAFE_BASE64 = re.compile(rb"[\w-]*={0,2}")
QUOTED_FIELD = re.compile(rb'"((?:[^"]|"")*+)"')
WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}


def csv(
    records: Array, *defaults: Array, delimiter: bytes, quotes: bool, missing: bytes, selected: tuple[int, ...]
) -> Array | list[Array]:
    """A column for each default. An empty default means that the field is required."""
    table = [_fields(record, delimiter, quotes, selected) for record in items(records)]
    for position, fields in enumerate(table):
        if len(fields) != len(defaults):
            raise InvalidArgumentError(f"record {position} has {len(fields)} fields, not {len(defaults)}")
    columns = []
    for number, default in enumerate(defaults):
        expect(default.size <= 1, f"field {number} has more than one default")
        cells = like(records, (fields[number] for fields in table))
        absent = like(records, (fields[number] in (b"", missing) for fields in table), dtypes.BOOL)
        expect(default.size or not absent.any(), f"a record lacks field {number}, which is required")
        column, given = np.empty(records.shape, default.dtype), cells[~absent]
        column[~absent] = given if default.dtype == dtypes.STRING else numerals.to_number(given, dtype=default.dtype)
        column[absent] = default.ravel()
        columns.append(column)
    return columns[0] if len(columns) == 1 else columns


def _fields(record: bytes, delimiter: bytes, quotes: bool, selected: tuple[int, ...]) -> list[bytes]:
    """Nothing after the last selected field is read."""
    fields: list[bytes] = []
    position, wanted = 0, selected[-1] + 1 if selected else -1
    while position < len(record) and len(fields) != wanted:
        if record[position] in b"\r\n":
            position += 1
            continue
        if quotes and (quoted := QUOTED_FIELD.match(record, position)):
            field, end = quoted[1].replace(b'""', b'"'), quoted.end()
            well_formed = record[end : end + 1] in (b"", delimiter)
        else:
            end = found if (found := record.find(delimiter, position)) >= 0 else len(record)
            field = record[position:end]
            well_formed = field.translate(None, b'\r\n"' if quotes else b"\r\n") == field
        if not well_formed:
            raise InvalidArgumentError(f"a quote or a line break is out of place in {shown(record)}")
        fields.append(field)
        position = end + 1
    if record.endswith(delimiter):
        fields.append(b"")
    return [fields[number] for number in selected if number < len(fields)] if selected else fields


def encode_base64(x: Array, *, pad: bool) -> Array:
    return like(x, (base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"=") for text in items(x)))


def decode_base64(x: Array) -> Array:
    def decoded(text: bytes) -> bytes:
        bare = text.rstrip(b"=")
        if not WEB_SAFE_BASE64.fullmatch(text) or len(bare) % 4 == 1 or (bare != text and len(text) % 4):
            raise InvalidArgumentError(f"{shown(text)} is not web-safe base64, which has - and _ in place of + and /")
        return base64.urlsafe_b64decode(bare + b"==")

    return like(x, map(decoded, items(x)))


def raw(x: Array, *, dtype: DType, little_endian: bool, length: int | None = None) -> Array:
    """A row of numbers for each string. Given a length, the strings are cut or padded to it."""
    texts = items(x)
    if length is None:
        expect(len(set(map(len, texts))) <= 1, "the strings to decode differ in length")
        length = len(texts[0]) if texts else 0
    expect(length % dtype.itemsize == 0, f"{length} bytes do not divide into elements of {dtype.itemsize}")
    limits.check_tensor_size([len(texts), length], 1)
    data = np.frombuffer(b"".join(text[:length].ljust(length, b"\0") for text in texts), np.uint8)
    numbers = data != 0 if dtype == dtypes.BOOL else data.view(dtype)
    return (numbers if little_endian else numbers.byteswap()).reshape(*x.shape, length // dtype.itemsize)


def decompress(x: Array, *, method: str) -> Array:
    allowance = min(limits.MAX_RECORD_BYTES, limits.MAX_TENSOR_BYTES)

    def expanded(data: bytes) -> bytes:
        nonlocal allowance
        parts = []
        while data:  # a gzip file may have several members
            stream = zlib.decompressobj(WINDOW_BITS[method])
            try:
                parts.append(stream.decompress(data, allowance + 1))
            except zlib.error as error:
                raise InvalidArgumentError(f"the data is not valid {method}: {error}") from None
            if (allowance := allowance - len(parts[-1])) < 0:
                raise LimitError(f"the data expands to more than {limits.MAX_RECORD_BYTES:,} bytes")
            expect(stream.eof, f"the {method} data ends early")
            data = stream.unused_data if method == "GZIP" else b""
        return b"".join(parts)

    return like(x, map(expanded, items(x)))
