"""Ops that read and write tensors at indices that come from data."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.ops.families.shapes import sizes_in
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

COMBINERS = {"Update": "set", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


@lowers("Gather", "GatherV2", ignores=["validate_indices"])
def gather(b: Lowering, x: Value, indices: Value, along: Value | None = None, *, batch_dims: int = 0) -> Value:
    axis = b.axis(0 if along is None else b.scalar(along), x.rank)
    if batch_dims == 0:
        return b.take(x, b.checked(indices, x.shape[axis]), axis)
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not 0 <= batch_dims <= min(axis, indices.rank):
        raise InvalidArgumentError(f"batch_dims={batch_dims} does not fit axis {axis} and the indices {indices.type}")
    batch, outer, size, inner = x.shape[:batch_dims], x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    picked = indices.shape[batch_dims:]
    indices = b.cast(b.checked(b.with_shape(indices, batch + picked), size), dtypes.INT64)
    starts = b.reshape(b.iota(dims.product(outer)), (*outer, *[1] * len(picked))) * size
    rows = starts + b.reshape(indices, (*batch, *[1] * (axis - batch_dims), *picked))
    return b.take(b.reshape(x, (dims.product(outer) * size, *inner)), rows)


def _rows(b: Lowering, indices: Value, shape: Shape, ignore_bad: bool = False) -> tuple[Value, Value, int]:
    """The row that each coordinate names once the first axes are merged, whether it exists, and how many axes merge."""
    if indices.rank == 0 or (depth := int(indices.shape[-1])) > len(shape):
        raise InvalidArgumentError(f"the indices {indices.type} do not fit a tensor of rank {len(shape)}")
    rows, inside = b.zeros(indices.shape[:-1], dtypes.INT64), b.full(indices.shape[:-1], True, dtypes.BOOL)
    for axis, size in enumerate(shape[:depth]):
        index = b.cast(b.pick(indices, -1, axis), dtypes.INT64)
        if ignore_bad:
            inside &= (index >= 0) & (index < size)
        else:
            index = b.checked(index, size)
        rows = rows * size + index if axis else index
    return rows, inside, depth


def _with_spare_row(b: Lowering, table: Value) -> Value:
    return b.pad(table, [(0, 1), *[(0, 0)] * (table.rank - 1)])


@lowers("GatherNd", bad_indices_policy={"", "DEFAULT", "ERROR", "IGNORE"})
def gather_nd(b: Lowering, x: Value, indices: Value, *, bad_indices_policy: str) -> Value:
    if x.rank == 0:
        raise InvalidArgumentError("cannot gather from a scalar")
    rows, inside, depth = _rows(b, indices, x.shape, bad_indices_policy == "IGNORE")
    table = b.reshape(x, (dims.product(x.shape[:depth]), *x.shape[depth:]))
    if bad_indices_policy == "IGNORE":
        return b.take(_with_spare_row(b, table), b.select(inside, rows, table.shape[0]))
    return b.take(table, rows)


def scatter_rows(
    b: Lowering, combine: str, table: Value, rows: Value, updates: Value, kept: Value | None = None
) -> Value:
    """Combine updates into a table's rows, leaving out those that are not `kept`. The rows may have any shape."""
    updates = b.reshape(b.with_shape(updates, rows.shape + table.shape[1:]), (rows.size, *table.shape[1:]))
    if table.dtype == dtypes.BOOL and combine == "add":
        combine = "max"
    if kept is None:
        return b.emit(p.Scatter(combine), table, b.reshape(rows, [rows.size]), updates)
    rows = b.reshape(b.select(kept, b.cast(rows, dtypes.INT64), table.shape[0]), [rows.size])
    return b.slice_axis(b.emit(p.Scatter(combine), _with_spare_row(b, table), rows, updates), 0, 0, table.shape[0])


@lowers(
    *(f"TensorScatter{name}" for name in COMBINERS), "ScatterNdNonAliasingAdd",
    bad_indices_policy={"", "DEFAULT", "ERROR", "IGNORE"},
)  # fmt: skip
def tensor_scatter(b: Lowering, x: Value, indices: Value, updates: Value, *, op: str, bad_indices_policy: str) -> Value:
    if x.rank == 0:
        raise InvalidArgumentError("cannot scatter into a scalar")
    if dims.proved(dims.equal(indices.size, 0) & dims.equal(updates.size, 0)):
        return x
    ignore_bad = bad_indices_policy == "IGNORE"
    rows, inside, depth = _rows(b, b.expand(indices, 1) if indices.rank == 1 else indices, x.shape, ignore_bad)
    table = b.reshape(x, (dims.product(x.shape[:depth]), *x.shape[depth:]))
    combine = COMBINERS.get(op.removeprefix("TensorScatter"), "add")
    updates = -updates if op == "TensorScatterSub" else updates
    if combine in ("max", "min") and dtypes.is_float(x.dtype):  # an update of NaN changes nothing
        updates = b.select(b.map("is_nan", updates), float("-inf" if combine == "max" else "inf"), updates)
    return b.reshape(scatter_rows(b, combine, table, rows, updates, inside if ignore_bad else None), x.shape)


@lowers("ScatterNd", bad_indices_policy={"", "DEFAULT", "ERROR", "IGNORE"})
def scatter_nd(b: Lowering, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str) -> Value:
    zeros = b.zeros(sizes_in(b, shape), updates.dtype)
    return tensor_scatter(b, zeros, indices, updates, op="TensorScatterAdd", bad_indices_policy=bad_indices_policy)


@lowers("InplaceUpdate", "InplaceAdd", "InplaceSub")
def inplace(b: Lowering, x: Value, rows: Value, updates: Value, *, op: str) -> Value:
    rows = b.with_rank(rows, 1) % dims.maximum(x.shape[0], 1)  # TensorFlow wraps these indices
    b.require((x.shape[0] > 0) | dims.equal(rows.size, 0), "cannot update the rows of {}", x.shape)
    return scatter_rows(b, COMBINERS[op[7:]], x, rows, -updates if op == "InplaceSub" else updates)


@lowers("DynamicPartition")
def dynamic_partition(b: Lowering, x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    inner = x.shape[partitions.rank :]
    table = b.reshape(b.with_shape(x, partitions.shape + inner), (partitions.size, *inner))
    chosen = b.reshape(b.checked(partitions, num_partitions, "partition"), [partitions.size])
    return [b.take(table, b.squeeze(b.op("Where", b.equal(chosen, part)), [1])) for part in range(num_partitions)]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(b: Lowering, indices: Sequence[Value], parts: Sequence[Value]) -> Value:
    inner = parts[0].shape[indices[0].rank :]
    rows = b.concat([b.reshape(index, [index.size]) for index in indices], 0)
    flat = [b.reshape(b.with_shape(part, i.shape + inner), (i.size, *inner)) for i, part in zip(indices, parts)]
    updates = b.concat(flat, 0)
    if rows.const is not None and rows.const.size:  # as gradients compute shapes: a gather keeps the sizes symbolic
        last = {row: position for position, row in enumerate(b.ints(rows))}
        if last.keys() == set(range(len(last))):
            return b.take(updates, b.const([last[row] for row in range(len(last))], dtypes.INT64))
    count = b.dim(b.cast(b.maximum(b.reduce("max", rows), -1), dtypes.INT64)) + 1
    return scatter_rows(b, "set", b.zeros((count, *inner), updates.dtype), b.checked(rows, count), updates)


@lowers("InvertPermutation")
def invert_permutation(b: Lowering, x: Value) -> Value:
    (size,) = b.with_rank(x, 1).shape
    inverse = scatter_rows(b, "set", b.full([size], -1, x.dtype), b.checked(x, size), b.iota(size, x.dtype))
    b.check(inverse >= 0, "the permutation holds an index twice")
    return inverse


@lowers("UnravelIndex")
def unravel_index(b: Lowering, indices: Value, shape: Value) -> Value:
    if indices.rank > 1:
        raise InvalidArgumentError(f"expected a scalar or a vector of indices, got {indices.type}")
    sizes = sizes_in(b, shape)
    b.require(dims.product(size > 0 for size in sizes), "the shape {} must be positive", sizes)
    b.check(indices < dims.product(sizes), "an index is out of range for the shape")
    strides = [dims.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return b.stack([b.map("rem", indices, stride * size) / stride for size, stride in zip(sizes, strides)])
