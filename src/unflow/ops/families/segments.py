"""Reductions over the rows that share a segment id."""

from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir.nodes import Value
from unflow.ops.families.gathering import scatter_rows
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

COMBINERS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _start(combine: str, dtype: DType) -> Any:
    """What a segment without rows holds."""
    if combine in ("add", "mul"):
        return int(combine == "mul")
    import ml_dtypes

    limits = ml_dtypes.iinfo(dtype) if dtypes.is_integer(dtype) else ml_dtypes.finfo(dtype)
    return limits.min if combine == "max" else limits.max


@lowers(*(f"UnsortedSegment{name}" for name in COMBINERS), *(f"Segment{name}V2" for name in COMBINERS))
def unsorted_segments(b: Lowering, x: Value, ids: Value, num_segments: Value, *, op: str) -> Value:
    """Rows with a negative id are left out."""
    combine, count = COMBINERS[op.partition("Segment")[2].removesuffix("V2")], b.dim(b.with_rank(num_segments, 0))
    ids = b.cast(ids, dtypes.INT64)
    b.check(ids < count, "a segment id is not below the number of segments")
    table = b.full((count, *x.shape[ids.rank :]), _start(combine, x.dtype), x.dtype)
    return scatter_rows(b, combine, table, ids, x, ids >= 0)


@lowers("SegmentMean", *(f"Segment{name}" for name in COMBINERS))
def sorted_segments(b: Lowering, x: Value, ids: Value, *, op: str) -> Value:
    """The last id gives the number of segments. One without rows holds 0, or 1 for a product."""
    combine, ids = COMBINERS.get(op.removeprefix("Segment"), "add"), b.with_shape(ids, [x.shape[0]])
    b.check(b.slice_axis(b.pad(ids, [(1, 0)]), 0, 0, ids.size) <= ids, "segment ids must be sorted and not negative")
    count = b.dim(b.cast(b.maximum(b.reduce("max", ids), -1), dtypes.INT64)) + 1
    ids = b.checked(ids, count, "segment id")
    start = {"max": dtypes.lowest(x.dtype), "min": dtypes.highest(x.dtype)}.get(combine, int(combine == "mul"))
    result = scatter_rows(b, combine, b.full((count, *x.shape[1:]), start, x.dtype), ids, x)
    if op in ("SegmentSum", "SegmentProd"):
        return result
    rows = scatter_rows(b, "add", b.zeros([count], dtypes.INT32), ids, b.full(ids.shape, 1, dtypes.INT32))
    rows = b.reshape(rows, (count, *[1] * (x.rank - 1)))
    return result / b.cast(b.maximum(rows, 1), x.dtype) if op == "SegmentMean" else b.select(rows > 0, result, 0)
