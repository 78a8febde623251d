"""Rules that give one spelling to what has several, and drop steps that do nothing."""

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import broadcast_shapes
from unflow.passes.matching import close, is_number, may_raise, op_of, primitive_of, reduced, with_number
from unflow.passes.rewriting import Rewriting, rewrite

MAX_SEARCHED_PARTS = 64
MAX_SCANNED_ELEMENTS = 1 << 14


@rewrite("add", "mul", "max", "min", "equal", "not_equal", "and", "or")
def constant_last(b: Rewriting, y: Value) -> Value | None:
    first, second = y.inputs
    if first.const is None or second.const is not None or first.dtype == dtypes.STRING:
        return None
    return b.emit(primitive_of(y), second, first)


@rewrite(p.Elementwise, p.Cast, needs=[p.BroadcastTo])
def broadcast_afterwards(b: Rewriting, y: Value) -> Value | None:
    operands = [_unbroadcast(x) for x in y.inputs]
    if all(new is old for new, old in zip(operands, y.inputs)) or may_raise(y):
        return None
    return b.broadcast_to(b.emit(primitive_of(y), *operands), y.shape)


def _unbroadcast(x: Value) -> Value:
    if not x.made_by(p.BroadcastTo):
        return x
    source = x.inputs[0]
    return source if all(size in (1, full) for size, full in zip(source.shape[::-1], x.shape[::-1])) else x


@rewrite(p.Elementwise)
def shrink_constants(b: Rewriting, y: Value) -> Value | None:
    """A constant that repeats along an axis, or has leading axes of size 1, can leave that to broadcasting."""
    operands = list(y.inputs)
    for position, x in enumerate(operands):
        if x.const is not None and x.rank and (small := _without_repeats(x.const)).shape != x.shape:
            others = (other.shape for at, other in enumerate(operands) if at != position)
            if broadcast_shapes(small.shape, *others) == y.shape:
                operands[position] = b.const(small)
    return b.emit(primitive_of(y), *operands) if any(new is not old for new, old in zip(operands, y.inputs)) else None


def _without_repeats(array: Array) -> Array:
    if not array.size or array.dtype.hasobject:
        return array
    array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    if array.size <= MAX_SCANNED_ELEMENTS:
        for axis, size in enumerate(array.shape):
            if size > 1 and np.repeat(first := array.take([0], axis), size, axis).tobytes() == array.tobytes():
                array = first
    while array.ndim and len(array) == 1:
        array = array[0, ...]
    return array


@rewrite(p.Cast)
def skip_lossless_cast(b: Rewriting, y: Value) -> Value | None:
    (x,) = y.inputs
    if not x.made_by(p.Cast) or not _holds(x.dtype, x.inputs[0].dtype) or y.dtype.kind not in "biuf":
        return None
    return b.cast(x.inputs[0], y.dtype)


def _holds(wide: DType, narrow: DType) -> bool:
    if narrow == dtypes.BOOL:
        return wide.kind in "iuf"
    alike = {wide.kind, narrow.kind} <= {"i", "u"} or wide.kind == narrow.kind == "f"
    return alike and bool(np.can_cast(narrow, wide))


@rewrite("not_equal", needs=[p.Cast])
def truth_of_cast(b: Rewriting, y: Value) -> Value | None:
    x, other = y.inputs
    return x.inputs[0] if x.made_by(p.Cast) and x.inputs[0].dtype == dtypes.BOOL and is_number(other, 0) else None


@rewrite("not", "neg")
def undo_twice(b: Rewriting, y: Value) -> Value | None:
    return y.inputs[0].inputs[0] if op_of(y.inputs[0]) == op_of(y) else None


@rewrite("select")
def plain_select(b: Rewriting, y: Value) -> Value | None:
    condition, yes, no = y.inputs
    if yes is no:
        return b.broadcast_to(yes, y.shape)
    if y.dtype == dtypes.BOOL and is_number(yes, True) and is_number(no, False):
        return b.broadcast_to(condition, y.shape)
    return b.select(condition.inputs[0], no, yes) if op_of(condition) == "not" else None


@rewrite("and", "or")
def neutral_condition(b: Rewriting, y: Value) -> Value | None:
    x, other = y.inputs
    return b.broadcast_to(x, y.shape) if y.dtype == dtypes.BOOL and is_number(other, op_of(y) == "and") else None


@rewrite("pow")
def square(b: Rewriting, y: Value) -> Value | None:
    x, power = y.inputs
    return x * x if is_number(power, 2) and y.dtype.kind in "iuf" else None


@rewrite("pow", exact=False)
def cube(b: Rewriting, y: Value) -> Value | None:
    x, power = y.inputs
    return x * x * x if is_number(power, 3) else None


@rewrite("div", needs=["sqrt"], exact=False)
def divide_by_root(b: Rewriting, y: Value) -> Value | None:
    x, divisor = y.inputs
    return x * b.map("rsqrt", divisor.inputs[0]) if op_of(divisor) == "sqrt" and b.single_use(divisor) else None


@rewrite("mul", needs=[p.Reduce], exact=False)
def mean_of_sum(b: Rewriting, y: Value) -> Value | None:
    if not (scaled := with_number(y, "mul")) or not (summed := reduced(scaled[0], "sum")):
        return None
    x, axes = summed
    count = dims.product(x.shape[axis] for axis in axes)
    if not isinstance(count, int) or not b.single_use(scaled[0]) or not close(scaled[1] * count, 1, y):
        return None
    return b.reduce("mean", x, axes, keep=True)


@rewrite(p.Take)
def take_as_slice(b: Rewriting, y: Value) -> Value | None:
    """For an index that counts evenly."""
    x, index = y.inputs
    axis = primitive_of(y).axis
    if index.const is None or not 0 < index.const.size <= MAX_SCANNED_ELEMENTS:
        return None
    positions = index.const.ravel().astype(np.int64)
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step <= 0 or (np.diff(positions) != step).any():
        return None
    if positions[0] < 0 or dims.nonnegative(x.shape[axis] - 1 - int(positions[-1])) == 0:
        return None  # the index's own check fails when the node runs
    return b.reshape(b.slice_axis(x, axis, int(positions[0]), len(positions), step), y.shape)


@rewrite(p.CheckIndex, p.Take, needs=[p.BroadcastTo])
def repeated_index(b: Rewriting, y: Value) -> Value | None:
    """A constant index that is broadcast is checked and used once."""
    *table, index = y.inputs
    primitive, positions = primitive_of(y), _unbroadcast(index).const
    if positions is None or not index.made_by(p.BroadcastTo) or not positions.size:
        return None
    limit = table[0].shape[primitive.axis] if table else primitive.limit
    if not isinstance(limit, int) or positions.min() < 0 or positions.max() >= limit:
        return None
    once = b.const(positions.reshape((1,) * (index.rank - positions.ndim) + positions.shape))
    return b.broadcast_to(b.emit(primitive, *table, once), y.shape) if table else index


@rewrite(p.Concat)
def flatten_joins(b: Rewriting, y: Value) -> Value | None:
    joining = primitive_of(y)
    nested = [
        x.made_by(p.Concat) == joining and b.single_use(x) and len(x.inputs) < MAX_SEARCHED_PARTS for x in y.inputs
    ]
    if not any(nested):
        return None
    return b.emit(joining, *(part for x, opened in zip(y.inputs, nested) for part in (x.inputs if opened else (x,))))


@rewrite(p.Slice, needs=[p.Concat])
def slice_of_one_part(b: Rewriting, y: Value) -> Value | None:
    (x,), cut = y.inputs, primitive_of(y)
    if not (joined := x.made_by(p.Concat)) or len(x.inputs) > MAX_SEARCHED_PARTS or cut.steps[joined.axis] < 0:
        return None
    axis = joined.axis
    start = cut.starts[axis]
    for part in x.inputs:
        last = start + (cut.shape[axis] - 1) * cut.steps[axis]
        if dims.proved(dims.nonnegative(start) & dims.nonnegative(part.shape[axis] - 1 - last)):
            return b.slice(part, (*cut.starts[:axis], start, *cut.starts[axis + 1 :]), cut.shape, cut.steps)
        start -= part.shape[axis]
    return None


RULES = (
    constant_last, shrink_constants, broadcast_afterwards, skip_lossless_cast, truth_of_cast, undo_twice, plain_select,
    neutral_condition, square, cube, divide_by_root, mean_of_sum, take_as_slice, repeated_index, flatten_joins,
    slice_of_one_part,
)  # fmt: skip
