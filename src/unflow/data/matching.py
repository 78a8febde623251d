"""Which columns feed which field."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number

import numpy as np

from unflow.core.errors import InvalidArgumentError
from unflow.data.numbers import is_number
from unflow.data.table import VALUE, Field, Request, Table, listed, only_required
from unflow.formats.tables import ColumnNames, fold, objects

log = logging.getLogger("unflow")
_NUMBERED = re.compile(r"(.*?)[_.\[]?(\d{1,9})\]?")


@dataclass(frozen=True)
class Match:
    field: Field
    columns: list[str]  # none if the field has only a default
    defaults: list[str | None]  # for each column, or for the field


@dataclass(frozen=True)
class Plan:
    matches: list[Match]
    kept: dict[str, str]  # the column for each name, as the user spelled it
    as_examples: bool


class Matcher:
    """Makes a plan for each set of column names that it meets."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._plans: dict[frozenset[str], Plan] = {}
        self._filled: dict[str, list[str]] = {}  # so that the columns of a later file keep their order
        self._warned: set[str] = set()
        known = ColumnNames({field.name for field in (*request.inputs, *request.features)})
        self._mapping = {}
        for name, columns in request.options.mapping.items():
            if (found := known.find(name)) is None:
                raise InvalidArgumentError(f"--map names '{name}', but the model takes {listed(request.fields)}")
            self._mapping[found] = list(columns)
        self._defaults = {fold(name): value for name, value in request.options.defaults.items()}

    def plan(self, table: Table) -> Plan:
        key = frozenset(table.columns)
        if key not in self._plans or len(key) < len(table.columns):
            if len(self._plans) > 64:  # JSON rows can bring new keys without end
                self._plans.clear()
            self._plans[key] = self._make_plan(table)
        return self._plans[key]

    def _make_plan(self, table: Table) -> Plan:
        names = ColumnNames(table.columns)
        kept = {name: self._named(table, names, name, "--keep") for name in (*table.keep, *self._request.options.keep)}
        as_examples = self._builds_examples(table, names)
        fields = self._request.features if as_examples else self._request.inputs
        found = {field.name: self._by_name(table, names, field) for field in fields}
        unmatched = [field for field in fields if not found[field.name] and fold(field.name) not in self._defaults]
        used = {column for columns in found.values() for column in columns} | ({*kept.values()} - {VALUE})
        lone = only_required(unmatched)
        if lone and (not lone.optional or len(fields) == 1):
            others = [field for field in fields if fold(field.name) not in self._defaults or found[field.name]]
            spare = [name for name in table.columns if name not in used]
            found[lone.name] = self._fill(table, lone, spare, alone=only_required(others) is lone)
        absent = [field for field in unmatched if not found[field.name]]
        required = [field for field in absent if not field.optional]
        if required or (fields and len(absent) == len(fields)):
            raise InvalidArgumentError(f"{table.source} has no column for {listed(required or absent)}").add_context(
                f"its columns are {listed(table.columns)}",
                f"name the column with --map '{(required or absent)[0].name}=COLUMN'",
            )
        if as_examples and (new := [field.name for field in absent if field.name not in self._warned]):
            self._warned.update(new)
            log.warning("%s has no column for %s, which take the model's defaults", table.source, listed(new))
        left_out = {field.name for field in absent}
        matches = [self._match(field, found[field.name]) for field in fields if field.name not in left_out]
        return Plan(matches, kept, as_examples)

    def _builds_examples(self, table: Table, names: ColumnNames) -> bool:
        """False if the model takes no tf.Example, or the table holds serialized ones."""
        serialized = only_required(self._request.inputs)
        if serialized is None or not self._request.features or table.serialized:
            return False
        if any(names.find(feature.name) or feature.name in self._mapping for feature in self._request.features):
            return True
        return not (serialized.name in self._mapping or names.find(serialized.name) or VALUE in table.columns)

    def _match(self, field: Field, columns: list[str]) -> Match:
        fallback = self._defaults.get(fold(field.name))
        return Match(field, columns, [self._defaults.get(fold(name), fallback) for name in columns] or [fallback])

    def _named(self, table: Table, names: ColumnNames, name: str, option: str) -> str:
        if (found := names.find(name)) is None:
            raise InvalidArgumentError(
                f"{option} names the column '{name}', but {table.source} has {listed(table.columns)}"
            )
        return found

    def _by_name(self, table: Table, names: ColumnNames, field: Field) -> list[str]:
        if field.name in self._mapping:
            return [self._named(table, names, name, "--map") for name in self._mapping[field.name]]
        if table.serialized:
            return [] if field.optional else [VALUE]
        if column := names.find(field.name):
            return [column]
        filled = [names.find(name) for name in self._filled.get(field.name, ())]
        if filled and all(filled):
            return [name for name in filled if name]
        if field.size == 1:
            return []
        stem = fold(field.name)
        numbered = _in_number_order([name for name in table.columns if _numbered(name)[0] == stem])
        return numbered if field.size in (None, len(numbered)) else []

    def _fill(self, table: Table, field: Field, spare: list[str], alone: bool) -> list[str]:
        """The columns for an input that none is named after."""
        if alone and ((VALUE in spare and table.numbers is None) or len(spare) == 1):
            return [VALUE] if VALUE in spare else spare
        if field.is_text or not (alone or (field.size or 0) > 1):
            return []
        columns = spare if len(spare) == field.size else [name for name in spare if _is_numeric(table, name)]
        if len(columns) == 1 and alone:
            return columns
        if not columns or field.size not in (None, len(columns)):
            raise InvalidArgumentError(
                f"{table.source} has no column for {field}, and its {len(columns)} numeric columns do not fill it"
            ).add_context(
                f"its columns are {listed(table.columns)}",
                f"set some aside with --keep, or list them with --map '{field.name}=A,B,...'",
            )
        if (ordered := _in_number_order(columns)) and ordered != columns:
            log.warning("the columns of %s fill '%s' in the order of their numbers", table.source, field.name)
            columns = ordered
        self._filled[field.name] = columns
        return columns


def _numbered(name: str) -> tuple[str | None, int]:
    match = _NUMBERED.fullmatch(fold(name))
    return (match[1], int(match[2])) if match else (None, 0)


def _in_number_order(names: Sequence[str]) -> list[str]:
    """Names such as x_0, x_1, x_2 in that order; nothing unless they share a stem and count up from 0 or 1."""
    ordered = sorted(names, key=lambda name: _numbered(name)[1])
    stem, first = _numbered(ordered[0]) if ordered else (None, 0)
    counted = all(_numbered(name) == (stem, first + index) for index, name in enumerate(ordered))
    return ordered if stem is not None and first <= 1 and counted else []


def _is_numeric(table: Table, name: str) -> bool:
    """Whether the column is meant for numbers. A few empty or mistyped cells must not let another take its place."""
    column = table.columns[name]
    if not isinstance(column, np.ndarray):  # a whole tensor, in JSON
        column = objects([column])
    if column.dtype != object:
        return column.dtype.kind in "biuf"
    cells = [cell for cell in column.reshape(-1).tolist() if cell is not None and cell != b""]
    return not cells or any(
        is_number(cell) if isinstance(cell, bytes | str) else isinstance(cell, Number | list) for cell in cells
    )
