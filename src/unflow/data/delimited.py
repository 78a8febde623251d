"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.core.limits import MAX_RECORD_BYTES
from unflow.data.header import SAMPLE_LINES, Header, find_header
from unflow.data.numbers import NumberFormat, is_number
from unflow.data.table import Request, Table
from unflow.formats.tables import objects

_TOTALS = re.compile(rb"(grand )?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


def read_delimited(lines: Iterator[str], source: str, request: Request) -> Iterator[Table]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    sample = list(islice(lines, SAMPLE_LINES))
    if not sample:
        raise InvalidArgumentError(f"{source} is empty")
    header = find_header(sample, source, request)
    positions = _positions(header.names)
    numbers = NumberFormat(request.options.decimal, header.separator)
    splitter = _Splitter(header, source, request.options.verbatim)
    lines = chain(sample[header.lines :], lines)
    # One table is held back, to look at the file's last row before it is scored.
    table = Table(source, {name: objects([]) for name in positions}, range(0), numbers=numbers)
    last_row: list[bytes] = []
    for chunk in request.chunks(lines):
        cells, places = splitter.split(chunk, lines)
        if len(cells):
            if last_row:
                yield table
            table = Table(source, {name: cells[:, at] for name, at in positions.items()}, places, numbers=numbers)
            last_row = cells[-1].tolist()
    if not request.options.verbatim and _is_totals(last_row):
        raise InvalidArgumentError(f"{table.place(-1)} looks like a row of totals; remove it, or pass --verbatim")
    yield table


def _positions(names: list[str]) -> dict[str, int]:
    """Each named column's position. Spaces tell repeated names apart, so that none is taken for the only one."""
    counts = Counter(names)
    seen: Counter[str] = Counter()
    positions = {}
    for position, name in enumerate(names):
        if name:
            seen[name] += counts[name] > 1
            positions[name + " " * seen[name]] = position
    return positions


def _is_totals(row: list[bytes]) -> bool:
    filled = [cell for cell in row if cell]
    return len(filled) > 1 and bool(_TOTALS.fullmatch(filled[0])) and all(map(is_number, filled[1:]))


class _Splitter:
    """Turns lines into a matrix of `bytes`, and numbers its rows as a spreadsheet would."""

    def __init__(self, header: Header, source: str, verbatim: bool) -> None:
        self._separator = header.separator
        self._width = len(header.names)
        self._named_width = max(position for position, name in enumerate(header.names, 1) if name)
        self._next_row = header.rows + 1
        self._source = source
        self._verbatim = verbatim
        self._spaces = " \xa0" + "\t" * (header.separator != "\t")
        edge, spaces = re.escape(header.separator) + "\n", self._spaces
        in_quotes = r'"(?:[^"]++|"")*+"'
        self._padding = re.compile(
            rf"(?<![^{edge}])(?:[{spaces}]*+({in_quotes})|[{spaces}]++)|(?<![{spaces}])[{spaces}]++(?![^{edge}])"
        )

    def split(self, lines: list[str], following: Iterator[str]) -> tuple[Array, Sequence[int]]:
        text = "".join(lines)
        if '"' not in text and (cells := self._split_even(self._tidy(text), len(lines))) is not None:
            self._next_row += len(cells)
            return cells, range(self._next_row - len(cells), self._next_row)
        while (rows := self._parse(self._tidy(text))) is None:
            lines = list(islice(following, len(lines))) if len(text) < MAX_RECORD_BYTES else []
            text += "".join(lines)
            lines *= 2
            if not lines:
                raise self._unclosed(text)
        return self._even_out(rows)

    def _tidy(self, text: str) -> str:
        """Without the spaces around cells, which quotes protect, and with accents in their composed form."""
        if self._verbatim:
            return text
        for space in self._spaces:
            if space in text:
                edges = (self._separator + space, space + self._separator, "\n" + space, space + "\n")
                if text[0] == space or text[-1] == space or any(edge in text for edge in edges):
                    text = self._padding.sub(r"\1", text)
                    break
        return text if text.isascii() else unicodedata.normalize("NFC", text)

    def _split_even(self, text: str, rows: int) -> Array | None:
        """Three times as fast as the csv module, for lines without quotes that all have the header's width."""
        separator = self._separator.encode()
        data = text.encode() if text.endswith("\n") else text.encode() + b"\n"
        items = data.replace(b"\n", separator + b"\n" + separator).split(separator)
        if len(items) != rows * (self._width + 1) + 1:
            return None
        cells = np.fromiter(items, object, len(items) - 1).reshape(rows, -1)
        if cells[:, -1].tolist().count(b"\n") != rows:
            return None
        maybe_blank = cells[~cells[:, 0].astype(bool), :-1]
        return cells[:, :-1] if maybe_blank.astype(bool).any(axis=1).all() else None

    def _parse(self, text: str) -> list[list[str]] | None:
        """None if the text ends inside quotes."""
        self._rows: list[list[str]] = []
        try:
            self._rows.extend(csv.reader(io.StringIO(text), delimiter=self._separator, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                return None
            raise InvalidArgumentError(
                f"{self._source}, row {self._next_row + len(self._rows)}: {error}; "
                'inside a quoted cell, a quote is written twice ("")'
            ) from None
        return self._rows

    def _unclosed(self, text: str) -> InvalidArgumentError | LimitError:
        error = InvalidArgumentError if len(text) < MAX_RECORD_BYTES else LimitError
        return error(f"{self._source}, row {self._next_row + len(self._rows)}: a quote opens and never closes")

    def _even_out(self, rows: list[list[str]]) -> tuple[Array, Sequence[int]]:
        kept, places = [], []
        for number, row in enumerate(rows, self._next_row):
            if not any(row):
                continue
            if len(row) != self._width:
                if len(row) < self._named_width or any(row[self._width :]):
                    raise InvalidArgumentError(
                        f"{self._source}, row {number} has {len(row)} cells, but the table has {self._named_width} "
                        f"columns (a cell that holds {self._separator!r} needs quotes)"
                    )
                row = (row + [""] * self._width)[: self._width]
            kept.append(row)
            places.append(number)
        self._next_row += len(rows)
        cells = np.fromiter(map(str.encode, chain.from_iterable(kept)), object, len(kept) * self._width)
        return cells.reshape(-1, self._width), places
