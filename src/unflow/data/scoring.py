"""Calls a signature on batches, and gives each row its results."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnflowError, UnsupportedError
from unflow.core.specs import RaggedTensor, SparseTensor, TensorSpec
from unflow.data.batches import Batch
from unflow.formats.tables import objects

if TYPE_CHECKING:
    from unflow.api import Signature


@dataclass
class Results:
    columns: dict[str, Array]  # the kept columns, then the outputs, each with an entry for each row
    whole: bool = False  # the only row holds the outputs of one call, which have no rows of their own
    progress: float = 0.0

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def score(signature: Signature, batches: Iterable[Batch]) -> Iterator[Results]:
    for batch in batches:
        yield from _score(signature, batch)


def score_once(signature: Signature) -> Iterator[Results]:
    """For a signature that needs no input."""
    yield Results({name: _as_one_row(name, value) for name, value in signature().items()}, whole=True)


def _score(signature: Signature, batch: Batch) -> Iterator[Results]:
    can_split = batch.layout == "rows" and batch.rows > 1 and not batch.size and not signature.stateful
    try:
        outputs = signature(batch.feeds)
    except UnflowError as error:
        if not (can_split and isinstance(error, InvalidArgumentError)):
            raise error.add_context(f"for {batch.place()}") from None
        outputs = None  # row by row, the error will name its row
    columns = None if outputs is None else _by_row(signature, batch, outputs)
    if columns is not None:
        yield _results(batch, columns)
    elif can_split or outputs is None:
        for index in range(batch.rows):
            yield from _score(signature, batch.row(index))
    elif batch.layout == "whole":
        whole = {name: _as_one_row(name, value) for name, value in outputs.items()}
        batch.kept = {name: column[None] for name, column in batch.kept.items()}
        yield _results(batch, whole, whole=True)
    else:
        advice = "--batch-size 0 makes one call of a whole file, and --batch-size 1 a call of each row"
        raise InvalidArgumentError(f"the outputs for {batch.place()} do not have an entry for each row; {advice}")


def _by_row(signature: Signature, batch: Batch, outputs: dict[str, Any]) -> dict[str, Array] | None:
    size, columns = batch.size or batch.rows, {}
    if batch.layout == "whole" and any(len(column) != size for column in batch.kept.values()):
        return None
    for name, value in outputs.items():
        rows = _rows_of(value, signature.outputs[name], batch, size)
        if rows is None and (size > 1 or batch.layout == "whole"):
            return None
        columns[name] = _as_one_row(name, value) if rows is None else rows[: batch.rows]
    return columns


def _rows_of(value: Any, spec: TensorSpec, batch: Batch, size: int) -> Array | None:
    """The output, if its first axis is the batch's."""
    lead = spec.shape[0] if spec.shape else None
    if batch.layout == "single" and lead != 1:
        return None
    if isinstance(value, RaggedTensor):
        value = objects(value.to_list())
    elif isinstance(value, SparseTensor) and len(value.dense_shape) > 1 and value.dense_shape[0] == size:
        rows: list[dict[str, list[Any]]] = [{"indices": [], "values": []} for _ in range(size)]
        for (row, *index), item in zip(value.indices.tolist(), value.values.tolist()):
            rows[row]["indices"].append(index)
            rows[row]["values"].append(item)
        value = objects(rows)
    has_rows = isinstance(value, np.ndarray) and value.shape[:1] == (size,)
    return value if has_rows and (lead is None or batch.size or batch.layout != "rows" or size == 1) else None


def _as_one_row(name: str, value: Any) -> Array:
    if isinstance(value, RaggedTensor):
        return objects([value.to_list()])
    if isinstance(value, SparseTensor):
        return objects([{key: part.tolist() for key, part in value._asdict().items()}])
    if isinstance(value, tuple):
        raise UnsupportedError(f"the output '{name}' is a composite tensor, which only Python can receive")
    return np.asarray(value)[None]


def _results(batch: Batch, outputs: dict[str, Array], whole: bool = False) -> Results:
    kept = {f"input_{name}" if name in outputs else name: column for name, column in batch.kept.items()}
    return Results(kept | outputs, whole, batch.progress)
