"""What readers hand over, and what they are told."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from unflow.core.specs import TensorSpec
    from unflow.data.numbers import NumberFormat

VALUE = "value"  # the column of a source that has no names: an array, lines, records, images
TABLE_BYTES = 16 << 20

type Shape = tuple[int | None, ...] | None
# rows: each stands alone. slice: part of an array that is too large for one call. whole: tensors, for one call.
# single: one row, for a signature that has no batch axis.
type Layout = Literal["rows", "slice", "whole", "single"]


@dataclass(frozen=True)
class Field:
    """What the model takes from one row: an input, or a feature of a tf.Example."""

    name: str
    dtype: DType
    shape: Shape
    optional: bool = False
    shared: bool = False  # has no batch axis, so the rows of a batch must agree on it

    @property
    def size(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(dim for dim in self.shape if dim is not None)

    @property
    def is_text(self) -> bool:
        return self.dtype == dtypes.STRING

    def __str__(self) -> str:
        return (
            f"'{self.name}' ({dtypes.describe(self.dtype, self.shape) if self.shape else dtypes.name_of(self.dtype)})"
        )


def only_required(fields: Sequence[Field]) -> Field | None:
    candidates = fields if len(fields) == 1 else [field for field in fields if not field.optional]
    return candidates[0] if len(candidates) == 1 else None


@dataclass(frozen=True)
class Options:
    """The options of `unflow run` that say how to read; docs/running.md describes them."""

    batch_size: int | None = None
    mapping: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keep: Sequence[str] = ()
    defaults: Mapping[str, str] = field(default_factory=dict)
    format: str | None = None
    encoding: str = "utf-8-sig"
    header_row: int | None = None
    decimal: str | None = None
    verbatim: bool = False
    pixel_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Request:
    """What a reader needs to know of the model."""

    signature: str
    specs: Mapping[str, TensorSpec]
    inputs: Sequence[Field]
    features: Sequence[Field]  # of the tf.Example that the only input is, if it is one
    rows: int  # in a table
    splittable: bool  # every output has a batch axis
    options: Options

    @property
    def fields(self) -> Sequence[Field]:
        return self.features or self.inputs

    def names(self) -> list[str]:
        """The names that a header would hold."""
        mapped = [column for columns in self.options.mapping.values() for column in columns]
        return [*(field.name for field in (*self.inputs, *self.features)), *mapped, *self.options.keep]

    def chunks[Item: Sized](self, items: Iterable[Item]) -> Iterator[list[Item]]:
        """Lines or records, a table's worth at a time."""
        chunk: list[Item] = []
        size, limit = 0, TABLE_BYTES if self.options.batch_size is None else math.inf
        for item in items:
            chunk.append(item)
            size += len(item)
            if len(chunk) == self.rows or size > limit:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk


@dataclass
class Table:
    """Some rows of a source. An empty cell is None, or b"" if all the cells are text."""

    source: str
    columns: Mapping[str, Array]
    places: Sequence[int] | Sequence[str]  # each row's number or file name
    unit: str = "row"
    numbers: NumberFormat | None = None  # set if all the cells are text, as `bytes`
    layout: Layout = "rows"
    keep: Sequence[str] = ()  # columns that go to the output unasked
    serialized: bool = False  # the VALUE column holds the records that the other columns come from
    progress: float = 0.0  # the share of the source that has been read

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.places[row]}"


class CellError(Exception):
    """A fault in one row of a column. Whoever knows the column's name turns it into an `InvalidArgumentError`."""

    def __init__(self, row: int, reason: str) -> None:
        self.row = row
        self.reason = reason

    def located(self, table: Table, column: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{table.place(self.row)}, column '{column}': {self.reason}")


def quoted(cell: bytes | str) -> str:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(names: Iterable[object], most: int = 12) -> str:
    texts = [quoted(name) if isinstance(name, str) else str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "") or "none"
