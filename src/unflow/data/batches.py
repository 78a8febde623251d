"""Turns files into the feeds of a signature."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.core.specs import TensorSpec
from unflow.data.cells import Cells, fits, read_default, read_field, tensor
from unflow.data.json_rows import nesting
from unflow.data.matching import Match, Matcher, Plan
from unflow.data.table import CellError, Field, Layout, Options, Request, Table, only_required
from unflow.formats.tables import objects

if TYPE_CHECKING:
    from unflow.api import Signature

_BATCH_ELEMENTS = 1 << 16
_GUESSED_DIM = 128


@dataclass
class Batch:
    feeds: dict[str, Any]
    rows: int  # fewer than the feeds hold if a fixed batch size was filled up with copies of the last row
    kept: dict[str, Array]
    layout: Layout
    table: Table
    start: int = 0  # the first row's index in the table
    shared: frozenset[str] = frozenset()  # the feeds without a batch axis
    size: int | None = None  # the signature's batch size, if it is fixed
    progress: float = 0.0

    def row(self, index: int) -> Batch:
        cut = slice(index, index + 1)
        feeds = {name: value if name in self.shared else value[cut] for name, value in self.feeds.items()}
        kept = {name: column[cut] for name, column in self.kept.items()}
        return replace(self, feeds=feeds, rows=1, kept=kept, start=self.start + index)

    def place(self) -> str:
        if self.layout == "whole":
            return self.table.source
        last = self.table.places[self.start + self.rows - 1]
        return self.table.place(self.start) + (f" to {last}" if self.rows > 1 else "")


def read_batches(
    signature: Signature,
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    batch_size: int | None = None,
    mapping: Mapping[str, str | Sequence[str]] | None = None,
    keep: Sequence[str] = (),
    **options: Any,
) -> Iterator[Batch]:
    """The feeds for `signature` in some files, a batch at a time and in order. The path `-` is standard input.

    A `batch_size` of 0 means all the rows of a file at once, and None a size that suits the inputs. `mapping` gives
    an input's column or columns, `keep` names columns to carry along, and `options` are the others in `Options`.
    """
    from unflow.data.sources import read_tables

    columns = {name: [column] if isinstance(column, str) else column for name, column in (mapping or {}).items()}
    batcher = _Batcher(signature, Options(batch_size, columns, keep, **options))
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    for done, path in enumerate(paths):
        for table in read_tables(path, batcher.request):
            for batch in batcher.batches(table):
                batch.progress = (done + table.progress) / len(paths)
                yield batch


def _batch_axis(inputs: Mapping[str, TensorSpec]) -> tuple[set[str], int | None]:
    """The inputs that have a batch axis, and its size if that is fixed."""
    leads = {name: spec.shape[0] if spec.shape else None for name, spec in inputs.items() if spec.shape != ()}
    required = {name: lead for name, lead in leads.items() if not inputs[name].optional} or leads
    if all(spec.shape == () for spec in inputs.values() if not spec.optional) and required is leads:
        required = {} if any(not spec.optional for spec in inputs.values()) else leads
    sizes = set(required.values())
    size = None if None in sizes or len(sizes) != 1 else next(iter(sizes))
    is_vector = size != 1 and all(len(inputs[name].shape or ()) == 1 for name in required)
    if None not in sizes and (not size or is_vector):
        return set(), 1
    return {name for name, lead in leads.items() if lead in (size, None)}, size


class _Batcher:
    def __init__(self, signature: Signature, options: Options) -> None:
        self._specs = signature.inputs
        for name, spec in self._specs.items():
            if spec.kind not in ("dense", "ragged") and not spec.optional:
                raise UnsupportedError(f"the input '{name}' is {spec.kind}, so it can be fed only from Python")
        self._batched, self._fixed = _batch_axis(self._specs)
        inputs = [
            Field(
                name,
                spec.dtype,
                spec.shape and spec.shape[name in self._batched :],
                spec.optional,
                name not in self._batched,
            )
            for name, spec in self._specs.items()
        ]
        self._serialized = only_required(inputs)
        features = []
        if self._serialized and self._serialized.is_text:
            from unflow.data.examples import features_of

            features = features_of(signature)
        elements = sum(math.prod(dim or _GUESSED_DIM for dim in field.shape or ()) for field in inputs)
        usual = min(1024, max(8, _BATCH_ELEMENTS // max(elements, 1)))
        self._size = self._fixed or (usual if options.batch_size is None else options.batch_size or sys.maxsize)
        splittable = all(
            spec.shape is None or spec.shape[:1] in ((None,), (self._fixed,)) for spec in signature.outputs.values()
        )
        rows = self._size * max(1, usual // self._size)
        self.request = Request(signature.name, self._specs, inputs, features, rows, splittable, options)
        self._matcher = Matcher(self.request)

    def batches(self, table: Table) -> Iterator[Batch]:
        plan = self._matcher.plan(table)
        if table.layout in ("whole", "single"):
            if batch := self._whole(table, plan):
                yield batch
                return
            table = self._as_rows(table, plan)
        if table.places:
            yield from self._cut(table, plan, self._read(table, plan))

    def _whole(self, table: Table, plan: Plan) -> Batch | None:
        """None if the columns are not the signature's tensors as they stand."""
        if plan.as_examples or any(len(match.columns) > 1 for match in plan.matches):
            return None
        feeds: dict[str, Any] = {}
        for match in plan.matches:
            name, spec = match.field.name, self._specs[match.field.name]
            if not match.columns:
                if not match.field.shared:
                    return None
                feeds[name] = read_default(match.field, match.defaults[0] or "")
            elif spec.kind == "ragged":
                return None
            else:
                try:
                    feeds[name] = tensor(table.columns[match.columns[0]], match.field)
                except CellError:
                    return None
                if not fits(feeds[name].shape, spec.shape if spec.strict else spec.shape and (None,) * len(spec.shape)):
                    return None
        kept = {name: _as_column(table.columns[column]) for name, column in plan.kept.items()}
        lengths = {len(value) for name, value in feeds.items() if name in self._batched and value.ndim}
        layout = table.layout if len(lengths) == 1 or table.layout == "single" else "whole"
        return Batch(feeds, lengths.pop() if len(lengths) == 1 and layout == "whole" else 1, kept, layout, table)

    def _as_rows(self, table: Table, plan: Plan) -> Table:
        """Tensors that do not fit as they stand are one row if they fit that way, and else a row for each entry."""
        fields = {name: match.field for match in plan.matches for name in match.columns}
        columns = {name: table.columns[name] for name in (*fields, *plan.kept.values())}
        shapes = {name: _shape(value) for name, value in columns.items()}
        is_one_row = all(
            field.shape is not None and (fits(shapes[name], field.shape) or math.prod(shapes[name]) == field.size)
            for name, field in fields.items()
        )
        lengths = {shape[0] for shape in shapes.values() if shape}
        if table.layout == "single" or is_one_row or not lengths:
            rows = {
                name: value[None] if isinstance(value, np.ndarray) else objects([value])
                for name, value in columns.items()
            }
            return replace(table, columns=rows, layout="rows")
        if len(lengths) > 1:
            found = ", ".join(f"'{name}' is {list(shape)}" for name, shape in shapes.items())
            wanted = ", ".join(f"'{name}' as {spec}" for name, spec in self._specs.items())
            raise InvalidArgumentError(f"in {table.source}, {found}; the model takes {wanted}")
        (count,) = lengths
        rows = {
            name: np.repeat(_as_column(value), 1 if shapes[name] else count, axis=0) for name, value in columns.items()
        }
        return replace(table, columns=rows, places=range(1, count + 1), layout="rows")

    def _read(self, table: Table, plan: Plan) -> dict[Field, Cells]:
        if table.numbers and table.numbers.mark is None:
            numeric = [match for match in plan.matches if not match.field.is_text]
            single = [match for match in numeric if len(match.columns) > 1 or match.field.size in (1, None)]
            table.numbers.settle(table, {name: table.columns[name] for match in single for name in match.columns})
        cells = {match.field: _read_match(table, match) for match in plan.matches}
        if plan.as_examples and self._serialized:
            from unflow.data.examples import serialize

            records = serialize(cells, len(table.places))
            return {self._serialized: Cells(records.reshape(-1, *[1] * len(self._serialized.shape or ())))}
        return cells

    def _cut(self, table: Table, plan: Plan, cells: dict[Field, Cells]) -> Iterator[Batch]:
        kept = {name: table.columns[column] for name, column in plan.kept.items()}
        shared = frozenset(field.name for field in cells if field.shared)
        layout = table.layout if self._batched else "single"
        for first, end in self._runs(cells, len(table.places)):
            for start in range(first, end, self._size):
                stop = min(start + self._size, end)
                feeds = {
                    field.name: self._feed(field, column.values[start:stop])
                    for field, column in cells.items()
                    if column.empty is None or not column.empty[start]
                }
                part = {name: column[start:stop] for name, column in kept.items()}
                yield Batch(feeds, stop - start, part, layout, table, start, shared, self._fixed)

    def _runs(self, cells: dict[Field, Cells], count: int) -> Iterator[tuple[int, int]]:
        """Stretches of rows that can share a call. Rows are never padded to one length: that could change answers."""
        keys: list[Sequence[object]] = []
        for field, column in cells.items():
            if column.empty is not None:  # the model's default may suit only one row
                keys.append([row if is_empty else None for row, is_empty in enumerate(column.empty.tolist())])
            if field.shared:
                keys.append([np.asarray(value, field.dtype).tolist() for value in column.values])
            elif isinstance(column.values, list) and self._specs[field.name].kind == "dense":
                keys.append([value.shape for value in column.values])
        start = 0
        for length in [len(list(run)) for _, run in groupby(zip(*keys))] if keys else [count]:
            yield start, start + length
            start += length

    def _feed(self, field: Field, values: Array | list[Array]) -> Any:
        if field.shared:
            return np.asarray(values[0], field.dtype)
        if self._specs[field.name].kind == "ragged":
            return list(values)
        array = np.stack(values) if isinstance(values, list) else values
        if self._fixed and len(array) < self._fixed:
            return np.concatenate([array, np.repeat(array[-1:], self._fixed - len(array), axis=0)])
        return array


def _read_match(table: Table, match: Match) -> Cells:
    if match.columns:
        return read_field(table, match.field, match.columns, match.defaults)
    return Cells(np.repeat(read_default(match.field, match.defaults[0] or "")[None], len(table.places), axis=0))


def _as_column(value: Any) -> Array:
    return np.atleast_1d(value) if isinstance(value, np.ndarray) else objects(value if type(value) is list else [value])


def _shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else nesting(value)
