"""Ops that ask for a shape, change it, or make a tensor of one."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import broadcast_conditions, broadcast_shapes
from unflow.kernels import shapes as kernels
from unflow.ops import lists
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


def sizes_in(b: Lowering, vector: Value) -> Shape:
    """The elements of an operand that must be a vector."""
    return b.dims(b.with_rank(vector, 1))


@lowers("Shape")
def shape(b: Lowering, x: Value, *, out_type: DType) -> Value:
    if x.tensor_type.known_shape is None:
        return b.kernel(kernels.shape, x, results=[(out_type, [None])])[0]
    return b.from_dims(x.shape, out_type)


@lowers("ShapeN")
def shape_n(b: Lowering, tensors: Sequence[Value], *, out_type: DType) -> list[Value]:
    return [shape(b, x, out_type=out_type) for x in tensors]


@lowers("Size")
def size(b: Lowering, x: Value, *, out_type: DType) -> Value:
    return b.from_dims(x.size, out_type) if x.is_ranked else b.reduce("prod", shape(b, x, out_type=out_type))


@lowers("Rank")
def rank(b: Lowering, x: Value) -> Value:
    return b.from_dims(shape(b, x, out_type=dtypes.INT32).size, dtypes.INT32)


@lowers("EnsureShape")
def ensure_shape(b: Lowering, x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    return x if shape is None else b.with_shape(x, shape)


@lowers("Reshape")
def reshape(b: Lowering, x: Value, shape: Value) -> Value:
    if shape.rank > 1:
        raise InvalidArgumentError(f"the new shape must be a vector, got {shape.type}")
    sizes = b.dims(shape)
    # Only a 0 beside a -1 needs the old sizes themselves.
    if x.tensor_type.known_shape is None and sum(not isinstance(size, int) or size < 1 for size in sizes) <= 1:
        (x,) = b.kernel(kernels.flatten, x, results=[(x.dtype, [None])])
    if -1 in sizes:
        free: list[Size] = [int(size == -1) for size in sizes]
    else:
        complete = dims.product(sizes) == x.size
        free = [0 if complete or size in x.shape else dims.equal(size, -1) for size in sizes]
    b.require(dims.total(free) <= 1, "only one size of {} may be -1", sizes)
    given = [dims.select(is_free, 1, size) for is_free, size in zip(free, sizes)]
    missing = _missing_size(x.shape, given) if any(is_free != 0 for is_free in free) else 0
    return b.reshape(x, [dims.select(is_free, missing, size) for is_free, size in zip(free, sizes)])


def _missing_size(old: Shape, given: Sequence[Size]) -> Size:
    """If the given sizes hold a zero, the zeros on both sides are left out."""
    known = dims.product(given)
    missing = dims.exact_div(dims.product(old), known)
    if 0 not in (*old, *given) and missing * known == dims.product(old):
        return missing
    whole, part = (dims.product(dims.maximum(size, 1) for size in sizes) for sizes in (old, given))
    return dims.select(dims.equal(known, 0), whole // part, missing)


@lowers("ExpandDims")
def expand_dims(b: Lowering, x: Value, axis: Value) -> Value:
    return b.expand(x, b.scalar(axis))


@lowers("Squeeze")
def squeeze(b: Lowering, x: Value, *, squeeze_dims: tuple[int, ...]) -> Value:
    return b.squeeze(x, squeeze_dims or [axis for axis, size in enumerate(x.shape) if dims.equal(size, 1)])


@lowers("Transpose", "ConjugateTranspose")
def transpose(b: Lowering, x: Value, perm: Value, *, op: str) -> Value:
    axes = [b.axis(axis, x.rank) for axis in b.ints(b.with_rank(perm, 1))]
    return b.transpose(x if op == "Transpose" else b.op("Conj", x), axes)


@lowers("BroadcastTo")
def broadcast_to(b: Lowering, x: Value, shape: Value) -> Value:
    result = b.broadcast_to(x, sizes_in(b, shape))
    kept = [size if isinstance(size, int) and size != 1 else None for size in x.shape]
    return b.with_shape(result, [None] * (result.rank - x.rank) + kept)


def _broadcast(b: Lowering, *shapes: Shape) -> Shape:
    result = broadcast_shapes(*shapes)
    for condition, message, details in broadcast_conditions(result, *shapes):
        b.require(condition, message, *details)
    return result


@lowers("BroadcastArgs")
def broadcast_args(b: Lowering, first: Value, second: Value) -> Value:
    return b.from_dims(_broadcast(b, sizes_in(b, first), sizes_in(b, second)), first.dtype)


@lowers("BroadcastGradientArgs")
def broadcast_gradient_args(b: Lowering, first: Value, second: Value) -> list[Value]:
    """The axes to sum over, for each operand."""
    shapes = sizes_in(b, first), sizes_in(b, second)
    rank = len(_broadcast(b, *shapes))
    differ = 1 - dims.same_shape(*shapes)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    masks = [b.from_dims([dims.equal(size, 1) & differ for size in shape], dtypes.BOOL) for shape in padded]
    return [b.cast(b.squeeze(b.op("Where", mask), [1]), first.dtype) for mask in masks]


@lowers("Fill")
def fill(b: Lowering, shape: Value, value: Value) -> Value:
    if shape.rank > 1 or value.rank > 1:
        raise InvalidArgumentError(f"expected a vector of sizes and a scalar, got {shape.type} and {value.type}")
    return b.broadcast_to(b.reshape(value, ()), b.dims(shape))


@lowers("Empty", ignores=["init"])
def empty(b: Lowering, shape: Value, *, dtype: DType) -> Value:
    return b.zeros(sizes_in(b, shape), dtype)


@lowers("ZerosLike")
def zeros_like(b: Lowering, x: Value) -> Value:
    return lists.zeros_like(b, x) if lists.is_container(x) else b.zeros(x.shape, x.dtype)


@lowers("OnesLike")
def ones_like(b: Lowering, x: Value) -> Value:
    return b.full(x.shape, 1, x.dtype)


@lowers("Range")
def range_(b: Lowering, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (b.reshape(x, ()) for x in (start, limit, delta))
    complaint = "a range needs a step that leads from its start to its limit"
    if dtypes.is_integer(start.dtype):
        first, last, step = map(b.dim, (start, limit, delta))
        span = dims.select(step > 0, last - first, first - last)
        b.require((1 - dims.equal(step, 0)) & (span >= 0), complaint)
        count = dims.ceildiv(span, dims.maximum(step, -step))
    else:
        b.check(((delta > 0) & (start <= limit)) | ((delta < 0) & (start >= limit)), complaint)
        count = b.dim(b.cast(b.map("ceil", b.map("abs", (limit - start) / delta)), dtypes.INT64))
    return b.iota(count, start.dtype) * delta + start


@lowers("LinSpace")
def lin_space(b: Lowering, start: Value, stop: Value, num: Value) -> Value:
    start, stop, count = b.with_rank(start, 0), b.with_rank(stop, 0), b.dim(b.with_rank(num, 0))
    b.require(count > 0, "the number of points must be positive, not {}", count)
    position = b.iota(count)
    points = start + (stop - start) / dims.maximum(count - 1, 1) * b.cast(position, start.dtype)
    return b.select(b.equal(position, 0), start, b.select(b.equal(position, count - 1), stop, points))


@lowers("OneHot")
def one_hot(b: Lowering, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    if axis < -1:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {indices.rank + 1}")
    axis = b.axis(axis, indices.rank + 1)
    indices = indices if indices.dtype == dtypes.INT64 else b.cast(indices, dtypes.INT32)
    classes = b.iota(b.dim(b.with_rank(depth, 0)), indices.dtype, trailing=indices.rank - axis)
    return b.select(b.equal(b.expand(indices, axis), classes), b.with_rank(on, 0), b.with_rank(off, 0))
