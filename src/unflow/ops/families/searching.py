"""Ops that rank, find and count elements."""

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.kernels import searching as kernels
from unflow.ops.families.gathering import scatter_rows
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("TopK", "TopKV2", ignores=["sorted"])
def top_k(
    b: Lowering, x: Value, count: Value | None = None, *, k: int = 0, index_type: DType = dtypes.INT32
) -> list[Value]:
    """The results are always sorted, which is one of the orders that `sorted=False` allows."""
    values, positions = b.emit_all(p.TopK(k if count is None else b.dim(b.with_rank(count, 0))), x)
    return [values, b.cast(positions, index_type)]


@lowers("ApproxTopK", aggregate_to_topk={True}, ignores=["recall_target", "reduction_input_size_override"])
def approx_top_k(b: Lowering, x: Value, *, k: int, reduction_dimension: int, is_max_k: bool) -> list[Value]:
    """Exact, as it is on TensorFlow's CPU."""
    values, positions = b.emit_all(p.TopK(k), b.move_axis(x if is_max_k else -x, reduction_dimension, -1))
    return [b.move_axis(result, -1, reduction_dimension) for result in (values if is_max_k else -values, positions)]


@lowers("NthElement")
def nth_element(b: Lowering, x: Value, n: Value, *, reverse: bool) -> Value:
    rank, size = b.dim(b.with_rank(n, 0)), x.shape[-1]
    b.require((rank >= 0) & (rank < size), "there is no element {} along the last axis of {}", rank, x.shape)
    count = rank + 1 if reverse else size - rank
    return b.pick(b.emit(p.TopK(count), x), -1, count - 1)


@lowers("InTopK", "InTopKV2")
def in_top_k(b: Lowering, scores: Value, targets: Value, count: Value | None = None, *, k: int = 0) -> Value:
    """False where the target is no class, or a score is not finite."""
    rows, classes = b.with_rank(scores, 2).shape
    is_target = b.equal(b.expand(b.with_shape(targets, [rows]), 1), b.iota(classes, targets.dtype))
    own = b.reduce("sum", b.select(is_target, scores, 0), [1], keep=True)
    better = b.reduce("sum", b.cast(scores > own, targets.dtype), [1])
    known = b.reduce("max", is_target, [1]) & b.reduce("min", b.op("IsFinite", scores), [1])
    return known & (better < (k if count is None else b.with_rank(count, 0)))


@lowers("LowerBound", "UpperBound")
def search_sorted(b: Lowering, rows: Value, values: Value, *, op: str, out_type: DType) -> Value:
    values = b.with_shape(values, [b.with_rank(rows, 2).shape[0], None])
    return b.kernel(kernels.bisect, rows, values, results=[(out_type, values.shape)], upper=op == "UpperBound")[0]


@lowers("Where")
def where(b: Lowering, x: Value) -> Value:
    return b.kernel(kernels.nonzero, x, results=[(dtypes.INT64, [None, x.rank if x.is_ranked else None])])[0]


@lowers("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(b: Lowering, x: Value, axes: Value | None = None, *, op: str, out_idx: DType) -> list[Value]:
    along = () if axes is None else b.ints(b.with_rank(axes, 1))
    if len(along) > 1:
        raise InvalidArgumentError(f"expected one axis at most, got {list(along)}")
    x = x if along else b.with_rank(x, 1)
    axis = b.axis(along[0] if along else 0, x.rank)
    results = [(dtypes.INT64, [None]), (out_idx, [x.shape[axis]])]
    first, groups = b.kernel(kernels.group_equal, b.move_axis(x, axis, 0), results=results)  # type: ignore[arg-type]
    counts = scatter_rows(b, "add", b.zeros(first.shape, out_idx), groups, b.full(groups.shape, 1, out_idx))
    return [b.take(x, first, axis), groups, counts][: 3 if "Counts" in op else 2]


@lowers("ListDiff")
def list_diff(b: Lowering, x: Value, y: Value, *, out_idx: DType) -> list[Value]:
    x, y = b.with_rank(x, 1), b.with_rank(y, 1)
    (kept,) = b.kernel(kernels.absent_from, x, y, results=[(out_idx, [None])])
    return [b.take(x, kept), kept]


@lowers("Bincount", "DenseBincount")
def bincount(b: Lowering, x: Value, size: Value, weights: Value, *, op: str, binary_output: bool = False) -> Value:
    """Without weights each element counts once. Values past the last bin are left out."""
    if op == "DenseBincount" and x.rank > 2:
        raise InvalidArgumentError(f"expected a vector or a matrix, got {x.type}")
    bins, batch = b.dim(b.with_rank(size, 0)), x.shape[:1] if op == "DenseBincount" and x.rank == 2 else ()
    fits = dims.equal(weights.size, 0) | dims.same_shape(weights.shape, x.shape)
    b.require(fits, "the weights {} do not match the values {}", weights.shape, x.shape)
    b.check(x >= 0, "the values to count must not be negative")
    given = b.zeros([0], weights.dtype) if binary_output else b.reshape(weights, [weights.size])
    weights = b.reshape(b.pad(given, [(0, x.size - given.size)], 1), x.shape)
    places = b.cast(x, dtypes.INT64) + b.iota(batch[0], trailing=1) * bins if batch else x
    zeros = b.zeros([dims.product(batch) * bins], weights.dtype)
    return b.reshape(
        scatter_rows(b, "set" if binary_output else "add", zeros, places, weights, x < bins), (*batch, bins)
    )


@lowers("HistogramFixedWidth")
def histogram(b: Lowering, x: Value, limits: Value, nbins: Value, *, dtype: DType) -> Value:
    bins = b.dim(b.with_rank(nbins, 0))
    low, high = (b.pick(b.with_shape(limits, [2]), 0, end) for end in (0, 1))
    b.require(bins > 0, "the number of bins must be positive, not {}", bins)
    b.check(low < high, "the range of values must not be empty")
    b.check(b.equal(x, x), "the values must not hold NaN")
    width = b.cast(high, dtypes.FLOAT64) / bins - b.cast(low, dtypes.FLOAT64) / bins
    places = b.cast(b.minimum(b.cast(b.maximum(x, low) - low, dtypes.FLOAT64) / width, bins - 1), dtypes.INT64)
    return scatter_rows(b, "add", b.zeros([bins], dtype), b.checked(places, bins, "bin"), b.full(x.shape, 1, dtype))


@lowers("IsotonicRegression")
def isotonic_regression(b: Lowering, x: Value, *, output_dtype: DType) -> tuple[Value, ...]:
    return b.kernel(kernels.fit_decreasing, x, results=[(output_dtype, x.shape), (dtypes.INT32, x.shape)])
