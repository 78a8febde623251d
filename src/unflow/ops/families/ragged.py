"""Ops on ragged tensors."""

from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.kernels import ragged
from unflow.kernels.rows import expect
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("RaggedTensorToTensor")
def to_tensor(
    b: Lowering,
    shape: Value,
    values: Value,
    default: Value,
    levels: list[Value],
    *,
    row_partition_types: tuple[str, ...],
) -> Value:
    kinds = row_partition_types
    expect(len(kinds) == len(levels), "each row partition needs a type")
    if kinds[0] == "FIRST_DIM_SIZE":
        height, kinds, levels = b.dim(levels[0]), kinds[1:], levels[1:]
    else:
        expect(kinds[0] == "ROW_SPLITS", "the first partition must tell the number of rows")
        height = b.with_rank(levels[0], 1).shape[0] - 1
    expect(kinds and set(kinds) <= {"ROW_SPLITS", "VALUE_ROWIDS"}, f"cannot partition rows by {kinds}")
    expect(default.rank < values.rank, f"the default {default.type} does not fit the values {values.type}")
    natural: list[Size | None] = [height, *[None] * len(levels), *values.shape[1:]]
    wanted = b.dims(b.with_shape(shape, (len(natural),))) if shape.rank else (-1,) * len(natural)
    sizes = [_chosen(*pair) for pair in zip(wanted, natural)]
    partitions = [b.from_dims(height, dtypes.INT64), *(b.with_rank(level, 1) for level in levels)]
    inputs = b.from_dims(wanted, dtypes.INT64), values, default, *partitions
    return b.kernel(ragged.to_tensor, *inputs, results=[(values.dtype, sizes)], kinds=kinds)[0]


def _chosen(wanted: Size, natural: Size | None) -> Size | None:
    """The size of an axis, where that is plain before the op runs."""
    size = natural if wanted == -1 else wanted
    return size if size is not None and dims.proved(dims.nonnegative(size)) else None


@lowers("RaggedTensorToSparse")
def to_sparse(b: Lowering, splits: list[Value], values: Value) -> tuple[Value, Value, Value]:
    rank = len(splits) + values.rank
    results = [(dtypes.INT64, (values.size, rank)), (dtypes.INT64, (rank,))]
    indices, shape = b.kernel(ragged.to_sparse, values, *splits, results=results)
    return indices, b.reshape(values, (values.size,)), shape


@lowers("RaggedGather")
def gather(b: Lowering, splits: list[Value], values: Value, indices: Value) -> list[Value]:
    dtype, shape = splits[0].dtype, indices.shape
    uniform = [b.iota(dims.product(shape[:axis]) + 1, dtype) * shape[axis] for axis in range(1, indices.rank)]
    results: Any = [(dtype, (indices.size + 1,)), *[(dtype, (None,))] * (len(splits) - 1)]
    results.append((values.dtype, (None, *values.shape[1:])))
    gathered = b.kernel(ragged.gather, b.reshape(indices, (indices.size,)), values, *splits, results=results)
    return [*uniform, *gathered[0 if indices.rank else 1 :]]


@lowers("RaggedRange")
def ranges(b: Lowering, *bounds: Value, Tsplits: DType) -> tuple[Value, ...]:
    count = next((bound.shape[0] for bound in bounds if bound.rank), 1)
    vectors = [b.with_shape(bound, (count,)) if bound.rank else b.broadcast_to(bound, (count,)) for bound in bounds]
    return b.kernel(ragged.ranges, *vectors, results=[(Tsplits, (count + 1,)), (bounds[0].dtype, (None,))])


@lowers("RaggedTensorToVariant")
def to_variant(b: Lowering, splits: list[Value], values: Value, *, batched_input: bool) -> Value:
    results = [(dtypes.VARIANT, (None,) if batched_input else ())]
    return b.kernel(ragged.to_variant, values, *splits, results=results, batched=batched_input)[0]


@lowers("RaggedTensorFromVariant")
def from_variant(
    b: Lowering, encoded: Value, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType, Tsplits: DType
) -> tuple[Value, ...]:
    depth = max(output_ragged_rank - encoded.rank, 0) if input_ragged_rank == -1 else input_ragged_rank
    stacks_dense = output_ragged_rank == depth == 0 and encoded.rank == 1
    expect(stacks_dense or output_ragged_rank == depth + encoded.rank, "the ragged ranks do not fit the variants")
    results: Any = [*[(Tsplits, (None,))] * output_ragged_rank, (Tvalues, None)]
    options: Any = {"depth": depth, "total_depth": output_ragged_rank, "dtype": Tvalues}
    return b.kernel(ragged.from_variant, encoded, results=results, **options)
