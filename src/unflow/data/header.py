"""Finds the separator and the header row among the first lines of a CSV file."""

import csv
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from unflow.core.errors import InvalidArgumentError
from unflow.data.numbers import is_number
from unflow.data.table import Request, listed
from unflow.formats.tables import fold

SAMPLE_LINES = 100
NO_SEPARATOR = "\x1f"  # for a file of one column, whose cells may hold any of the others
_SEPARATORS = "\t;,|"  # commas come late: they are decimal marks too


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]  # "" for a column without one
    rows: int  # above the data
    lines: int  # the same, unless a quoted cell holds a line break


@dataclass(frozen=True)
class _Row:
    number: int
    end: int  # the line after it
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def find_header(lines: list[str], source: str, request: Request) -> Header:
    declared = len(lines[0].rstrip("\n")) == 5 and lines[0].lower().startswith("sep=")  # a hint for Excel
    readings = {
        separator: _parse(lines, separator)[declared:] for separator in (lines[0][4] if declared else _SEPARATORS)
    }
    wanted = {fold(name) for name in request.names()}
    given = request.options.header_row
    best, most = None, (0, 0)
    for separator, rows in readings.items():
        for index, row in enumerate(rows):
            score = len(wanted.intersection(map(fold, row.cells))), len(row.filled) + (not row.cells[0])
            is_data = given is None and score[0] == 1 and _continues_table(rows, index)
            if given in (None, row.number) and score[0] and score > most and not is_data:
                best, most = (separator, row), score
    if best:
        return _header(*best)

    separator = max(readings, key=lambda separator: _evenness(readings[separator]))
    if not _evenness(readings[separator]):
        separator = NO_SEPARATOR
    rows = readings.get(separator) or _parse(lines, separator)[declared:]
    if not rows:
        raise InvalidArgumentError(f"{source} is empty")
    if given:
        for row in rows:
            if row.number == given:
                return _header(separator, row)
        raise InvalidArgumentError(f"row {given} of {source} is empty, or not among its first {SAMPLE_LINES} lines")
    return _headerless(separator, rows, rows[0]) if given == 0 else _guess(separator, rows, source, request)


def _continues_table(rows: list[_Row], index: int) -> bool:
    """Whether the row lies straight under one like it, so that a cell that spells a name may do so by chance."""
    row, above = rows[index], rows[index - 1]
    is_under_title = index == 1 and len(row.cells) == 1
    is_alike = len(above.cells) == len(row.cells) and len(above.filled) >= len(row.filled)
    return above.number == row.number - 1 and is_alike and not is_under_title


def _parse(lines: list[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for number, cells in enumerate(reader, 1):
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(number, reader.line_num, stripped))
    return rows


def _evenness(rows: list[_Row]) -> int:
    """How many rows have the most common number of cells, if that is more than one."""
    widths = Counter(len(row.cells) for row in rows)
    if (
        len(rows) > 1
        and len(rows[0].cells) == 1
        and set(widths) <= {1, 2}
        and all(is_number(",".join(row.cells)) for row in rows[1:])
    ):
        return 0  # one column with decimal commas
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count if width > 1 else 0


def _guess(separator: str, rows: list[_Row], source: str, request: Request) -> Header:
    """No name is known, so the header is the first row that spans the table, unless that holds numbers."""
    spanned = Counter(len(row.filled) for row in rows).most_common(1)[0][0]
    # One cell may be missing: the name of an index column.
    spanning = [row for row in rows if len(row.filled) >= spanned - (spanned > 2 and not row.cells[0])]
    first, second = spanning[0], spanning[min(1, len(spanning) - 1)]
    numbers = sum(map(is_number, first.filled))
    if not numbers and (any(map(is_number, second.filled)) or len(first.filled) > 1 or first is second):
        return _header(separator, first)
    counts_up = len(first.filled) > 2 and first.filled == [str(index) for index in range(len(first.filled))]
    if counts_up and any(not cell.isdigit() for cell in second.filled):  # the names that pandas gives
        return _header(separator, first)
    if numbers == len(first.filled) and not counts_up:
        # A row above may be data with empty cells, which must not be dropped.
        start = next(row for row in rows if all(map(is_number, row.filled)) and len(row.cells) == len(first.cells))
        return _headerless(separator, rows, start)
    raise InvalidArgumentError(
        f"row {first.number} of {source} may be a header or data: it holds {listed(first.filled, 4)}, "
        f"and the model takes {listed(request.fields, 4)}"
    ).add_context(f"say which, with --header-row {first.number} or --header-row 0")


def _header(separator: str, row: _Row) -> Header:
    return Header(separator if len(row.cells) > 1 else NO_SEPARATOR, row.cells, row.number, row.end)


def _headerless(separator: str, rows: list[_Row], first: _Row) -> Header:
    """Columns are named by their position, from 1."""
    used = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    last = len(first.cells) - 1
    names = [str(index + 1) if index < last or index in used else "" for index in range(len(first.cells))]
    above = [row for row in rows if row.number < first.number]
    return Header(separator, names, above[-1].number if above else 0, above[-1].end if above else 0)
