"""What a signature takes and gives."""

from typing import Any, NamedTuple

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType


class TensorSpec(NamedTuple):
    dtype: DType
    shape: tuple[int | None, ...] | None  # None for a size, or a rank, that is free
    tensor: str = ""  # its name in the graph
    optional: bool = False  # the model has a default, or does not read it
    kind: str = "dense"  # or "sparse" or "ragged"
    parts: tuple[TensorSpec, ...] = ()  # the dense tensors behind a sparse or ragged one
    strict: bool = True  # false if the shape is only what the signature claims, and the graph takes others too

    def __str__(self) -> str:
        return ("" if self.kind == "dense" else f"{self.kind} ") + dtypes.describe(self.dtype, self.shape)


class SparseTensor(NamedTuple):
    indices: Array
    values: Array
    dense_shape: Array


class RaggedTensor(NamedTuple):
    flat_values: Array
    nested_row_splits: tuple[Array, ...]  # outermost first

    def to_list(self) -> list[Any]:
        rows = self.flat_values.tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:stop] for start, stop in zip(splits, splits[1:])]  # noqa: RUF007
        return rows


class SignatureSpec(NamedTuple):
    method: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    defaults: dict[str, Array]
    stateful: bool  # a call may write variables or tables


def dense_parts(specs: dict[str, TensorSpec]) -> list[TensorSpec]:
    return [part for spec in specs.values() for part in spec.parts or (spec,)]
