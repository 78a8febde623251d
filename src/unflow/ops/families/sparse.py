"""Ops on sparse tensors, and on the sets and sequences that they hold."""

from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.kernels import sets, sparse
from unflow.kernels.rows import expect
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse

Sparse = tuple[Value, Value, Value]


def checked(b: Lowering, indices: Value, values: Value, shape: Value) -> Sparse:
    """The parts of a sparse tensor, required to fit one another."""
    indices = b.with_shape(indices, (None, b.with_rank(shape, 1).shape[0]))
    return indices, b.with_shape(values, indices.shape[:1]), b.with_shape(shape, indices.shape[1:])


def result_types(dtype: DType, rank: Size | None) -> list[Any]:
    return [(dtypes.INT64, (None, rank)), (dtype, (None,)), (dtypes.INT64, (rank,))]


def _sizes(b: Lowering, shape: Value) -> tuple[Size, ...]:
    sizes = b.dims(shape)
    for size in sizes:
        b.require(dims.nonnegative(size), "shape {} has a negative size", sizes)
    return sizes


def _column(b: Lowering, indices: Value, axis: int, limit: Size) -> Value:
    return b.checked(b.pick(indices, 1, axis), limit, "the sparse index")


@lowers("SparseToDense")
def to_dense(
    b: Lowering, indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool
) -> Value:
    indices = indices if indices.rank >= 2 else b.reshape(indices, (indices.size, 1))
    values = values if values.rank else b.broadcast_to(values, indices.shape[:1])
    parts, default = checked(b, indices, values, shape), b.with_rank(default, 0)
    results = [(values.dtype, _sizes(b, parts[2]))]
    return b.kernel(sparse.to_dense, *parts, default, results=results, ordered=validate_indices)[0]


@lowers("SparseReorder")
def reorder(b: Lowering, *tensor: Value) -> tuple[Value, ...]:
    indices, values, _ = checked(b, *tensor)
    return b.kernel(sparse.reorder, indices, values, results=[indices.type, values.type])


@lowers("SparseReshape")
def reshape(b: Lowering, indices: Value, shape: Value, wanted: Value) -> tuple[Value, ...]:
    indices, wanted = b.with_shape(indices, (None, b.with_rank(shape, 1).shape[0])), b.with_rank(wanted, 1)
    results: Any = [(dtypes.INT64, (indices.shape[0], wanted.shape[0])), wanted.type]
    return b.kernel(sparse.reshape, indices, shape, wanted, results=results)


@lowers("SparseFillEmptyRows")
def fill_empty_rows(b: Lowering, indices: Value, values: Value, shape: Value, default: Value) -> tuple[Value, ...]:
    indices, values, shape = checked(b, indices, values, shape)
    (height,) = _sizes(b, b.pick(shape, 0, 0))
    results = [*result_types(values.dtype, shape.shape[0])[:2], (dtypes.BOOL, (height,)), (dtypes.INT64, values.shape)]
    return b.kernel(sparse.fill_empty_rows, indices, values, b.with_rank(default, 0), results=results, height=height)


@lowers("RaggedFillEmptyRows")
def fill_ragged_rows(b: Lowering, row_ids: Value, values: Value, height: Value, default: Value) -> tuple[Value, ...]:
    indices, *rest = fill_empty_rows(b, b.expand(b.with_rank(row_ids, 1), 1), values, b.reshape(height, (1,)), default)
    return b.squeeze(indices, [1]), *rest


@lowers("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows_gradient(b: Lowering, places: Value, gradient: Value) -> tuple[Value, Value]:
    gradient = b.with_rank(gradient, 1)
    places = b.checked(b.with_rank(places, 1), gradient.shape[0])
    of_default = b.emit(p.Scatter("set"), gradient, places, b.zeros(places.shape, gradient.dtype))
    return b.take(gradient, places), b.reduce("sum", of_default)


@lowers("SparseConcat")
def concat(b: Lowering, indices: list[Value], values: list[Value], shapes: list[Value], *, concat_dim: int) -> Any:
    parts = [part for tensor in zip(indices, values, shapes) for part in checked(b, *tensor)]
    rank = int(parts[2].shape[0])
    return b.kernel(sparse.concat, *parts, results=result_types(parts[1].dtype, rank), axis=b.axis(concat_dim, rank))


@lowers("SparseSlice")
def window(b: Lowering, indices: Value, values: Value, shape: Value, start: Value, size: Value) -> tuple[Value, ...]:
    parts = checked(b, indices, values, shape)
    bounds = (b.with_shape(bound, parts[2].shape) for bound in (start, size))
    return b.kernel(sparse.window, *parts, *bounds, results=result_types(values.dtype, parts[2].shape[0]))


@lowers("SparseSplit")
def split(b: Lowering, axis: Value, *tensor: Value, num_split: int) -> Any:
    parts = checked(b, *tensor)
    results = result_types(parts[1].dtype, parts[2].shape[0]) * num_split
    pieces = b.kernel(sparse.split, *parts, b.with_rank(axis, 0), results=results, count=num_split)
    return pieces[::3], pieces[1::3], pieces[2::3]


@lowers("SparseAdd", "SparseSparseMaximum", "SparseSparseMinimum")
def combine(b: Lowering, *operands: Value, op: str) -> tuple[Value, ...]:
    first, second = checked(b, *operands[:3]), checked(b, *operands[3:6])
    shape, threshold = b.with_shape(first[2], second[2].shape), [b.with_rank(x, 0) for x in operands[6:]]
    results, name = result_types(first[1].dtype, shape.shape[0])[:2], op.replace("Sparse", "").lower()
    combined = b.kernel(sparse.combine, *first, *second, *threshold, results=results, op=name)
    return (*combined, shape) if threshold else combined


@lowers("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def reduce(b: Lowering, indices: Value, values: Value, shape: Value, axes: Value, *, op: str, keep_dims: bool) -> Any:
    parts = checked(b, indices, values, shape)
    rank = int(parts[2].shape[0])
    reduced = tuple(b.axis(axis, rank) for axis in b.ints(axes))
    name = "add" if "Sum" in op else "maximum"
    indices, values, shape = b.kernel(
        sparse.reduce, *parts, results=result_types(values.dtype, rank), op=name, axes=reduced
    )
    kept = b.const([axis for axis in range(rank) if keep_dims or axis not in reduced], dtypes.INT64)
    indices, shape = b.take(indices, kept, 1), b.take(shape, kept)
    if op.endswith("Sparse"):
        return indices, values, shape
    return to_dense(b, indices, shape, values, b.zeros((), values.dtype), validate_indices=False)


@lowers("SparseSoftmax")
def softmax(b: Lowering, *tensor: Value) -> Value:
    indices, values, shape = checked(b, *tensor)
    b.require(dims.nonnegative(shape.shape[0] - 2), "a sparse softmax needs at least two axes")
    return b.cast(b.kernel(sparse.softmax, indices, wide := b.widen(values), results=[wide.type])[0], values.dtype)


@lowers("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def with_dense(b: Lowering, indices: Value, values: Value, shape: Value, dense: Value, *, op: str) -> Value:
    indices, values, shape = checked(b, indices, values, shape)
    return b.op(op[-3:], values, b.kernel(sparse.dense_at, indices, shape, dense, results=[values.type])[0])


@lowers("SparseTensorDenseAdd")
def add_to_dense(b: Lowering, indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    indices, values, shape = checked(b, indices, values, b.with_shape(shape, (dense.rank,)))
    dense, flat = b.with_shape(dense, b.dims(shape)), b.zeros(values.shape, dtypes.INT64)
    for axis, size in enumerate(dense.shape):
        flat = flat * size + b.cast(_column(b, indices, axis, size), dtypes.INT64)
    return b.reshape(b.emit(p.Scatter("add"), b.reshape(dense, (dense.size,)), flat, values), dense.shape)


@lowers("SparseTensorDenseMatMul")
def matmul(
    b: Lowering, indices: Value, values: Value, shape: Value, dense: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    indices, values, shape = checked(b, indices, values, b.with_shape(shape, (2,)))
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    sizes, dense = _sizes(b, shape), b.with_rank(dense, 2)
    if dtypes.is_complex(values.dtype):
        values, dense = (b.map("conj", x) if flag else x for x, flag in ((values, adjoint_a), (dense, adjoint_b)))
    dense = b.with_shape(b.transpose(dense, (1, 0)) if adjoint_b else dense, (sizes[inner], None))
    terms = b.widen(b.take(dense, _column(b, indices, inner, sizes[inner]))) * b.widen(b.expand(values, 1))
    start, targets = b.zeros((sizes[outer], dense.shape[1]), terms.dtype), _column(b, indices, outer, sizes[outer])
    return b.cast(b.emit(p.Scatter("add"), start, targets, terms), values.dtype)


@lowers(
    *(f"SparseSegment{kind}{suffix}" for kind in ("Sum", "Mean", "SqrtN") for suffix in ("", "WithNumSegments")),
    ignores=["sparse_gradient"],
)
def segments(b: Lowering, data: Value, indices: Value, ids: Value, count: Value | None = None, *, op: str) -> Value:
    ids = b.with_rank(ids, 1)
    indices, length = b.with_shape(indices, ids.shape), ids.shape[0]
    before = b.slice_axis(b.pad(ids, [(1, 0)]), 0, 0, length)
    b.check(before <= ids, "segment ids must be sorted and not negative")
    (height,) = _sizes(b, b.maximum(b.reduce("max", ids), -1) + 1 if count is None else b.with_rank(count, 0))
    ids, picked = b.checked(ids, height, "segment"), b.widen(b.take(data, b.checked(indices, data.shape[0])))
    sums = b.emit(p.Scatter("add"), b.zeros((height, *data.shape[1:]), picked.dtype), ids, picked)
    return b.cast(_averaged(b, sums, ids, op), data.dtype)


@lowers(*(f"SparseSegment{kind}Grad{version}" for kind in ("Sum", "Mean", "SqrtN") for version in ("", "V2")))
def segments_gradient(b: Lowering, gradient: Value, indices: Value, ids: Value, count: Value, *, op: str) -> Any:
    (height,) = _sizes(b, b.with_rank(count, 0))
    ids = b.checked(b.with_rank(ids, 1), gradient.shape[0], "segment")
    indices = b.checked(b.with_shape(indices, ids.shape), height)
    terms = b.take(_averaged(b, b.widen(gradient), ids, op), ids)
    sums = b.emit(p.Scatter("add"), b.zeros((height, *gradient.shape[1:]), terms.dtype), indices, terms)
    if not op.endswith("V2"):
        return b.cast(sums, gradient.dtype)
    used = b.emit(p.Scatter("set"), b.zeros((height,), dtypes.BOOL), indices, b.full(ids.shape, True, dtypes.BOOL))
    distinct = b.squeeze(b.op("Where", used), [1])
    return b.cast(b.take(sums, distinct), gradient.dtype), b.cast(distinct, indices.dtype)


def _averaged(b: Lowering, sums: Value, ids: Value, op: str) -> Value:
    if "Sum" in op:
        return sums
    counts = b.emit(p.Scatter("add"), b.zeros(sums.shape[:1], sums.dtype), ids, b.full(ids.shape, 1, sums.dtype))
    counts = b.reshape(b.maximum(counts, 1), (sums.shape[0], *[1] * (sums.rank - 1)))
    return sums / (counts if "Mean" in op else b.map("sqrt", counts))


def _by_row(b: Lowering, op: str, *tensor: Value) -> tuple[Value, Value, Size | None]:
    """The row of each value, the values, and the number of rows, or None for a vector."""
    if op.startswith("Ragged"):
        splits, values = b.with_rank(tensor[0], 1), b.reshape(tensor[1], (tensor[1].size,))
        return (
            b.kernel(sparse.row_ids, splits, values, results=[(dtypes.INT64, values.shape)])[0],
            values,
            splits.size - 1,
        )
    if op.startswith("Sparse"):
        indices, values, shape = checked(b, *tensor)
        if int(shape.shape[0]) > 1:
            return b.pick(indices, 1, 0), values, _sizes(b, shape)[0]
    elif (values := tensor[0]).rank != 1:
        row_ids = b.broadcast_to(b.iota(b.with_rank(values, 2).shape[0], trailing=1), values.shape)
        return b.reshape(row_ids, (values.size,)), b.reshape(values, (values.size,)), values.shape[0]
    return b.zeros(values.shape, dtypes.INT64), values, None


@lowers("SparseBincount", "RaggedBincount")
def bincount(b: Lowering, *inputs: Value, op: str, binary_output: bool) -> Value:
    *tensor, size, weights = inputs
    row_ids, values, height = _by_row(b, op, *tensor)
    shape = (1 if height is None else height, *_sizes(b, b.with_rank(size, 0)))
    options: Any = {"height": shape[0], "size": shape[1], "binary": binary_output}
    (counts,) = b.kernel(sparse.bincount, row_ids, values, weights, results=[(weights.dtype, shape)], **options)
    return b.squeeze(counts, [0]) if height is None else counts


@lowers("DenseCountSparseOutput", "SparseCountSparseOutput", "RaggedCountSparseOutput")
def count(b: Lowering, *inputs: Value, op: str, minlength: int, maxlength: int, binary_output: bool) -> Sparse:
    row_ids, values, height = _by_row(b, op, *inputs[:-1])
    indices, counts, shape = b.kernel(
        sparse.sparse_count, row_ids, values, inputs[-1], results=result_types(inputs[-1].dtype, 2),
        height=1 if height is None else height, least=minlength, most=maxlength, binary=binary_output,
    )  # fmt: skip
    if height is None:
        return b.slice_axis(indices, 1, 1, 1), counts, b.slice_axis(shape, 0, 1, 1)
    return indices, counts, shape


@lowers("SetSize")
def set_size(b: Lowering, *tensor: Value, validate_indices: bool) -> Value:
    parts = checked(b, *tensor)
    return b.kernel(sets.sizes, *parts, results=[(dtypes.INT32, _sizes(b, parts[2])[:-1])], ordered=validate_indices)[0]


@lowers("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def set_operation(b: Lowering, *inputs: Value, op: str, set_operation: str, validate_indices: bool) -> Any:
    def as_sparse(tensor: tuple[Value, ...]) -> Sparse:
        if len(tensor) == 3:
            return checked(b, *tensor)
        (dense,) = tensor
        (indices,) = b.kernel(sets.all_indices, dense, results=[(dtypes.INT64, (dense.size, dense.rank))])
        return indices, b.reshape(dense, (dense.size,)), b.from_dims(dense.shape, dtypes.INT64)

    operation, middle = set_operation.lower(), 1 if op.startswith("Dense") else 3
    expect(operation in sets.OPERATIONS, f"there is no set operation '{set_operation}'")
    first, second = as_sparse(inputs[:middle]), as_sparse(inputs[middle:])
    results = result_types(first[1].dtype, first[2].shape[0])
    return b.kernel(sets.operate, *first, *second, results=results, operation=operation, ordered=validate_indices)


@lowers("EditDistance")
def edit_distance(b: Lowering, *inputs: Value, normalize: bool) -> Value:
    guesses, truths = checked(b, *inputs[:3]), checked(b, *inputs[3:])
    rank = int(b.with_shape(guesses[2], truths[2].shape).shape[0])
    expect(rank >= 2, "the sequences need at least two axes")
    results = [(dtypes.FLOAT32, (None,) * (rank - 1))]
    return b.kernel(sets.edit_distance, *guesses, *truths, results=results, normalize=normalize)[0]


refuse(
    "AddSparseToTensorsMap", "AddManySparseToTensorsMap", "TakeManySparseFromTensorsMap",
    because="it carries sparse tensors through the input queues of training",
)  # fmt: skip
