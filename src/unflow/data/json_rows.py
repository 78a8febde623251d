"""JSON and JSON Lines: rows, columns, and the request bodies of TensorFlow Serving."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.core.limits import MAX_RECORD_BYTES
from unflow.data.cells import fits
from unflow.data.table import VALUE, Request, Table, only_required
from unflow.formats.tables import fold, objects

_BODY_KEYS = {"instances", "inputs", "examples"}


class OtherSignatureError(InvalidArgumentError):
    """A request body names another signature than the one in use."""

    signature: str


def read_json(lines: Iterator[str], name: str, request: Request, one_row_a_line: bool) -> Iterator[Table]:
    opening: list[str] = []
    filled: list[str] = []
    for line in lines:
        opening.append(line)
        if not line.isspace():
            filled.append(line)
            if len(filled) == 2:
                break
    lines = chain(opening, lines)
    try:
        first = _decode(filled[0], name)
    except InvalidArgumentError:
        if one_row_a_line and len(filled[0].strip()) > 1 and filled[0].rstrip().endswith("}"):
            return _read_lines(lines, name, request)  # which fails, with the line's number
        return _read_document(_decode(_joined(lines, name), name), name, request)
    is_rows = type(first) is list and first and _is_named(first[0])
    if len(filled) == 1 and (is_rows or not one_row_a_line):
        return _read_document(first, name, request)
    return _read_lines(lines, name, request)


def _joined(lines: Iterator[str], name: str) -> str:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_RECORD_BYTES:
            raise LimitError(f"{name} is one JSON value of over {MAX_RECORD_BYTES:,} characters; use JSON Lines")
    return "".join(parts)


def _decode(text: str, name: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        before, after = text[: error.pos].rstrip()[-1:], text[error.pos :].lstrip()[:1]
        cause = ""
        if after in ("/", "#"):
            cause = " (JSON has no comments)"
        elif (before == "," and after in ("]", "}")) or after == ",":
            cause = " (a comma too many?)"
        where = f"line {line + text.rstrip().count(chr(10), 0, error.pos)}, column {error.colno}"
        raise InvalidArgumentError(f"{name}, {where} is not valid JSON: {error.msg}{cause}") from None
    except ValueError, RecursionError:
        raise LimitError(f"{name}, line {line}: the JSON is nested too deeply, or a number is too long") from None


def _read_lines(lines: Iterator[str], name: str, request: Request) -> Iterator[Table]:
    start = 1
    for chunk in request.chunks(lines):
        rows: list[Any] = []
        places: list[int] = []
        for number, line in enumerate(chunk, start):
            if line.isspace():
                continue
            value = _decode(line, name, number)
            if _is_body(value, request, in_lines=True):
                yield from _rows(rows, places, name, "line")
                yield from _read_body(value, f"{name}, line {number}", request)
                rows, places = [], []
            else:
                rows.append(value)
                places.append(number)
        yield from _rows(rows, places, name, "line")
        start += len(chunk)


def _read_document(value: Any, name: str, request: Request) -> Iterator[Table]:
    if _is_body(value, request, in_lines=False):
        return _read_body(value, name, request)
    if type(value) is list and (not value or _is_named(value[0])):
        return _listed_rows(value, name, request)
    if _is_named(value) and (request.features or not any(type(item) is list for item in value.values())):
        lengths = {len(item) if type(item) is list else None for item in value.values()}
        if None in lengths or len(lengths) != 1 or any(field.size != 1 for field in request.fields):
            return _rows([value], [1], name, "row")
    return _tensors(value, name)


def _is_body(value: Any, request: Request, in_lines: bool) -> bool:
    if type(value) is not dict or _BODY_KEYS.isdisjoint(value):
        return False
    (key, *_) = sorted(_BODY_KEYS.intersection(value), reverse=True)
    content = value[key]
    if "signature_name" in value or _is_named(content) or (type(content) is list and any(map(_is_named, content[:1]))):
        return True
    if key not in {fold(name) for name in request.names()}:
        return type(content) is list or (len(value) == 1 and not in_lines)
    # An input has the key's name, so this is a row unless its value has a batch axis.
    field = only_required(request.inputs)
    return (
        len(value) == 1
        and field is not None
        and field.shape is not None
        and fits(nesting(content)[1:], field.shape)
        and type(content) is list
    )


def nesting(value: Any) -> tuple[int, ...]:
    """The shape of nested lists, if they are even."""
    shape = []
    while type(value) is list and value:
        shape.append(len(value))
        value = value[0]
    return tuple(shape)


def _read_body(body: dict[str, Any], name: str, request: Request) -> Iterator[Table]:
    if (signature := body.get("signature_name") or request.signature) != request.signature:
        error = OtherSignatureError(f"{name} is for the signature '{signature}', not for '{request.signature}'")
        error.signature = str(signature)
        raise error
    if len(keys := _BODY_KEYS.intersection(body)) > 1:
        raise InvalidArgumentError(f"{name} has both {' and '.join(map(repr, sorted(keys)))}; a request has one")
    if "inputs" in body:
        return _tensors(body["inputs"], name)
    rows, context = body[keys.pop()], body.get("context")
    if type(rows) is not list:
        raise InvalidArgumentError(f"the instances or examples in {name} must be a list")
    if "examples" in body and _is_named(context):
        rows = [context | row if _is_named(row) else row for row in rows]
    return _listed_rows(rows, name, request)


def _tensors(value: Any, name: str) -> Iterator[Table]:
    yield Table(name, value if _is_named(value) else {VALUE: value}, [1], layout="whole")


def _listed_rows(rows: list[Any], name: str, request: Request) -> Iterator[Table]:
    for start in range(0, len(rows), request.rows):
        part = rows[start : start + request.rows]
        for table in _rows(part, list(range(start + 1, start + len(part) + 1)), name, "row"):
            table.progress = (start + len(part)) / len(rows)
            yield table


def _rows(rows: list[Any], places: list[int], name: str, unit: str) -> Iterator[Table]:
    if rows:
        rows = [row if _is_named(row) else {VALUE: row} for row in rows]
        keys = dict.fromkeys(chain.from_iterable(rows))
        if len(keys) * len(rows) > 64 * sum(map(len, rows)) + 4096:
            raise LimitError(f"{name}, from {unit} {places[0]}: the rows have hardly any keys in common")
        yield Table(name, {key: objects([row.get(key) for row in rows]) for key in keys}, places, unit)


def _is_named(value: Any) -> bool:
    return type(value) is dict and not (len(value) == 1 and "b64" in value)
