"""Reductions and running totals."""

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Dim, Size
from unflow.ir.nodes import Value
from unflow.ir.symbolic import elements
from unflow.kernels import reductions as kernels
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

COMBINERS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "Any": "max", "All": "min"}


def _axes(b: Lowering, x: Value, axes: Value) -> list[int]:
    chosen = [b.axis(axis, x.rank) for axis in b.ints(axes)]
    if len(set(chosen)) < len(chosen):
        raise InvalidArgumentError(f"the axes {list(b.ints(axes))} name one axis twice")
    return chosen


def _axes_that_matter(x: Value, axes: Value) -> list[int] | None:
    """Gradients pick their axes by conditions on sizes. Reducing an axis of size 1 changes nothing, picked or not."""
    while axes.made_by(p.Cast) or axes.made_by(p.Reshape):
        axes = axes.inputs[0]
    made = axes.made_by(p.Kernel)
    picked = elements(axes.inputs[0]) if made and made.name == "searching.nonzero" else None
    if picked is None or picked.shape != (x.rank,):
        return None
    decided = [_unless_one(condition, size) for condition, size in zip(picked, x.shape)]
    return [axis for axis, flag in enumerate(decided) if flag] if dims.is_static(decided) else None


def _unless_one(condition: Size, size: Size) -> Size:
    """The condition, given that the size is not 1."""
    is_one = dims.equal(size, 1)
    if isinstance(is_one, Dim) and is_one.atom:
        return dims.substitute(condition, {is_one.atom: 0})
    return 0 if size == 1 else condition


@lowers(*COMBINERS)
def reduce(b: Lowering, x: Value, axes: Value, *, op: str, keep_dims: bool) -> Value:
    chosen = _axes_that_matter(x, axes) if keep_dims else None
    return b.reduce(COMBINERS[op], x, _axes(b, x, axes) if chosen is None else chosen, keep_dims)


@lowers("Mean")
def mean(b: Lowering, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    chosen = _axes(b, x, axes)
    if not dtypes.is_integer(x.dtype):
        return b.reduce("mean", x, chosen, keep_dims)
    total = b.reduce("sum", b.cast(x, dtypes.UINT64 if x.dtype.kind == "u" else dtypes.INT64), chosen, keep_dims)
    return b.cast(total / dims.maximum(dims.product(x.shape[axis] for axis in chosen), 1), x.dtype)


@lowers("EuclideanNorm")
def euclidean_norm(b: Lowering, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    wide = b.widen(x)
    total = b.reduce("sum", wide * b.op("Conj", wide), _axes(b, x, axes), keep_dims)
    return b.cast(b.map("sqrt", b.cast(total, dtypes.FLOAT64) if dtypes.is_integer(x.dtype) else total), x.dtype)


@lowers("ArgMax", "ArgMin")
def arg_extreme(b: Lowering, x: Value, dimension: Value, *, op: str, output_type: DType) -> Value:
    axis = b.axis(b.scalar(dimension), x.rank)
    return b.cast(b.squeeze(b.emit(p.ArgReduce(op[3:].lower(), axis), x), [axis]), output_type)


@lowers("Cumsum", "Cumprod", "CumulativeLogsumexp")
def cumulate(b: Lowering, x: Value, along: Value, *, op: str, exclusive: bool, reverse: bool) -> Value:
    axis = b.axis(b.scalar(b.with_rank(along, 0)), x.rank)
    x = b.reverse(x, axis) if reverse else x
    if exclusive:
        identity = {"Cumsum": 0, "Cumprod": 1}.get(op, -float("inf"))
        shifted = b.pad(x, [(int(other == axis), 0) for other in range(x.rank)], identity)
        x = b.slice_axis(shifted, axis, 0, x.shape[axis])
    if op == "CumulativeLogsumexp":
        result = b.cast(
            b.kernel(kernels.running_logsumexp, b.widen(x), results=[b.widen(x).type], axis=axis)[0], x.dtype
        )
    else:
        result = b.emit(p.Cumulate(op[3:], axis), x)
    return b.reverse(result, axis) if reverse else result
