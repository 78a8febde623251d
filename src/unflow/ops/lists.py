"""What TensorLists, TensorArrays and stacks share. None of it asks for a fact that only a run can tell."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import dims
from unflow.ir.builder import Builder
from unflow.ir.containers import ListType, OptionalType
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ir.primitives.lists import ListGather, ListGet, ListNew, ListPush, ListScatter, ListSet
from unflow.ir.progressions import progression
from unflow.ir.types import HandleType, TensorType, Type
from unflow.kernels import lists as kernels

Pattern = tuple[Size, ...] | None  # -1 stands for an open size, and None for an open rank


def type_of(items: Value, dtype: DType | None = None) -> ListType:
    if not isinstance(items.type, ListType):
        raise UnsupportedError(f"a list must come straight from a list op, not from {items.type}")
    if dtype is not None and dtype != items.type.item_dtype:
        raise InvalidArgumentError(f"{items.type} does not hold {dtypes.name_of(dtype)}")
    return items.type


def pattern_of(b: Builder, shape: Value) -> Pattern:
    """An `element_shape` operand. One whose own length is unknown tells nothing."""
    return b.dims(shape) if shape.is_ranked and shape.rank == 1 and isinstance(shape.shape[0], int) else None


def pattern_from(shape: Sequence[int | None] | None) -> Pattern:
    return None if shape is None else tuple(-1 if size is None else size for size in shape)


def scalar(b: Builder, x: Value) -> Value:
    return b.reshape(x, ()) if x.is_ranked else b.with_rank(x, 0)


def new(b: Builder, dtype: DType, length: Size, declared: Pattern) -> Value:
    b.require(dims.nonnegative(length), "a list cannot have {} items", length)
    return b.emit(ListNew(ListType(dtype, length, None, declared)))


def put(b: Builder, items: Value, index: Value, item: Value, grow: bool = False) -> Value:
    return b.emit(ListSet(grow), items, scalar(b, index), _fitted(b, items, item))


def push(b: Builder, items: Value, item: Value) -> Value:
    return b.emit(ListPush(), items, _fitted(b, items, item))


def pop(b: Builder, items: Value, hint: Pattern = None) -> tuple[Value, Value]:
    last = type_of(items).length - 1
    b.require(dims.nonnegative(last), "cannot pop from an empty list")
    return resize(b, items, last), get(b, items, b.from_dims(last, dtypes.INT32), hint)


def resize(b: Builder, items: Value, length: Size) -> Value:
    b.require(dims.nonnegative(length), "a list cannot have {} items", length)
    return b.kernel(kernels.resize, items, results=[type_of(items).with_sizes((length,))], length=length)[0]


def scatter(b: Builder, items: Value, indices: Value, rows: Value, grow: bool) -> Value:
    indices, length = b.with_rank(indices, 1), type_of(items).length
    rows = _fitted(b, items, rows, indices.shape)
    if grow and progression(indices) == (0, 1):
        length = dims.maximum(length, indices.shape[0])
    elif grow:
        length = dims.maximum(length, b.dim(b.reduce("max", indices)) + 1)
    return b.emit(ListScatter(length), items, indices, rows)


def unstack(b: Builder, items: Value, rows: Value, grow: bool) -> Value:
    if rows.is_ranked and not rows.rank:
        raise InvalidArgumentError("cannot make a list of a scalar's rows")
    count = (
        rows.shape[0]
        if rows.is_ranked
        else b.kernel(kernels.row_numbers, rows, results=[(dtypes.INT32, [None])])[0].size
    )
    return scatter(b, items, b.iota(count, dtypes.INT32), rows, grow)


def split(b: Builder, items: Value, x: Value, lengths: Value) -> Value:
    piece = TensorType(x.dtype, (None, *x.shape[1:]) if x.is_ranked else None)
    length = dims.maximum(type_of(items, x.dtype).length, b.with_rank(lengths, 1).shape[0])
    return b.kernel(kernels.split, items, x, lengths, results=[type_of(items).holding(piece, length)])[0]


def get(b: Builder, items: Value, index: Value, hint: Pattern = None) -> Value:
    return b.emit(ListGet(*_reading(items, hint)), items, scalar(b, index))


def gather(b: Builder, items: Value, indices: Value, hint: Pattern = None) -> Value:
    read, indices = ListGather(*_reading(items, hint)), b.with_rank(indices, 1)
    if not isinstance(read.item, TensorType):
        raise UnsupportedError(f"cannot stack {items.type} into a tensor")
    some = dims.nonnegative(indices.shape[0] - 1)
    b.require(some | read.is_complete, "cannot stack no items of a list whose item shape is not fully known")
    return b.emit(read, items, indices)


def stack(b: Builder, items: Value, hint: Pattern = None) -> Value:
    return gather(b, items, b.iota(type_of(items).length, dtypes.INT32), hint)


def concat(b: Builder, items: Value, hint: Pattern, leading: Value | None = None) -> Sequence[Value]:
    item, pattern = _reading(items, hint)
    count = type_of(items).length
    shape = item.known_shape if isinstance(item, TensorType) else None
    if shape and None not in shape and leading is None:
        joined = b.reshape(stack(b, items, (shape[0], *(pattern or shape)[1:])), (count * shape[0], *shape[1:]))
        return joined, b.full((count,), shape[0], dtypes.INT64)
    results = [(item.dtype, (None, *shape[1:]) if shape else None), (dtypes.INT64, (count,))]
    leading = b.zeros((0,), dtypes.INT64) if leading is None else leading
    return b.kernel(kernels.concat, items, leading, results=results, pattern=pattern, dtype=item.dtype)


def is_container(value: Value) -> bool:
    return isinstance(value.type, (ListType, OptionalType))


def zeros_like(b: Builder, container: Value) -> Value:
    return b.kernel(kernels.zeros_like, container, results=[container.type])[0]


def add(b: Builder, first: Value, *others: Value) -> Value:
    for other in others:
        if (joined := first.type.join(other.type)) is None:
            raise InvalidArgumentError(f"cannot add {first.type} and {other.type}")
        first = b.kernel(kernels.add, first, other, results=[joined.with_sizes(first.type.sizes)])[0]
    return first


def _known(pattern: Shape) -> list[Size | None]:
    return [size if dims.proved(dims.nonnegative(size)) else None for size in pattern]


def _fitted(b: Builder, items: Value, item: Value, leading: Shape = ()) -> Value:
    """The item, checked against the declared shape."""
    if isinstance(item.type, HandleType):
        raise UnsupportedError("a list cannot hold variables or other resources")
    declared = type_of(items, item.dtype).declared
    if declared is None or not isinstance(item.type, TensorType):
        return item
    item = b.with_shape(item, [*leading, *_known(declared)])
    for want, have in zip(declared, item.shape[len(leading) :]):
        fits = dims.equal(want, have) | dims.nonnegative(-want - 1)
        b.require(fits, "an item of shape {} does not fit a list of {}", item.shape[len(leading) :], declared)
    return item


def _reading(items: Value, hint: Pattern) -> tuple[Type, Pattern]:
    """The type of what a read gives, and the shape of unwritten items."""
    type = type_of(items)
    pattern = hint if type.declared is None else type.declared
    if hint is not None and type.declared is not None:
        if len(hint) != len(type.declared):
            raise InvalidArgumentError(f"items of shape {list(type.declared)} cannot be read as {list(hint)}")
        pattern = tuple(dims.select(dims.nonnegative(own), own, given) for own, given in zip(type.declared, hint))
    if type.item is not None and (pattern is None or not isinstance(type.item, TensorType)):
        return type.item, pattern
    if pattern is None:
        return TensorType(type.item_dtype, None), None
    written = type.item.sizes if type.item and len(type.item.sizes) == len(pattern) else [None] * len(pattern)
    shape = tuple(have if want is None else want for want, have in zip(_known(pattern), written))
    return TensorType(type.item_dtype, shape), pattern
