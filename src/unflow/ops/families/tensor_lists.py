"""TensorLists and optionals: values that hold other values."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import dims
from unflow.ir.containers import OptionalType
from unflow.ir.nodes import Value
from unflow.ir.types import HandleType, TensorType, Type
from unflow.kernels import lists as kernels
from unflow.ops import lists
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse

refuse("TensorListPushBackBatch", "TensorListConcatLists", because="it works on tensors whose elements are lists")


@lowers("TensorListReserve")
def reserve(b: Lowering, shape: Value, length: Value, *, element_dtype: DType) -> Value:
    return lists.new(b, element_dtype, b.dim(lists.scalar(b, length)), lists.pattern_of(b, shape))


@lowers("EmptyTensorList")
def empty(b: Lowering, shape: Value, most: Value, *, element_dtype: DType) -> Value:
    return lists.new(b, element_dtype, 0, lists.pattern_of(b, shape))


@lowers("TensorListFromTensor")
def from_tensor(b: Lowering, rows: Value, shape: Value) -> Value:
    return lists.unstack(b, lists.new(b, rows.dtype, 0, lists.pattern_of(b, shape)), rows, grow=True)


@lowers("TensorListScatter", "TensorListScatterV2")
def scatter(b: Lowering, rows: Value, indices: Value, shape: Value, length: Value | None = None) -> Value:
    wanted = -1 if length is None else b.dim(lists.scalar(b, length))
    items = lists.new(b, rows.dtype, dims.maximum(wanted, 0), lists.pattern_of(b, shape))
    items = lists.scatter(b, items, indices, rows, grow=not dims.proved(dims.nonnegative(wanted)))
    fits = dims.equal(wanted, -1) | dims.equal(wanted, lists.type_of(items).length)
    b.require(fits, "the indices do not fit a list of {} items", wanted)
    return items


@lowers("TensorListScatterIntoExistingList")
def scatter_into(b: Lowering, items: Value, rows: Value, indices: Value) -> Value:
    return lists.scatter(b, items, indices, rows, grow=True)


@lowers("TensorListSplit")
def split(b: Lowering, x: Value, shape: Value, lengths: Value) -> Value:
    return lists.split(b, lists.new(b, x.dtype, 0, lists.pattern_of(b, shape)), x, lengths)


@lowers("TensorListSetItem")
def set_item(b: Lowering, items: Value, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool) -> Value:
    return lists.put(b, items, index, item, resize_if_index_out_of_bounds)


@lowers("TensorListPushBack")
def push(b: Lowering, items: Value, item: Value) -> Value:
    return lists.push(b, items, item)


@lowers("TensorListPopBack")
def pop(b: Lowering, items: Value, shape: Value, *, element_dtype: DType) -> tuple[Value, Value]:
    lists.type_of(items, element_dtype)
    return lists.pop(b, items, lists.pattern_of(b, shape))


@lowers("TensorListResize")
def resize(b: Lowering, items: Value, length: Value) -> Value:
    return lists.resize(b, items, b.dim(lists.scalar(b, length)))


@lowers("TensorListGetItem")
def get_item(b: Lowering, items: Value, index: Value, shape: Value, *, element_dtype: DType) -> Value:
    lists.type_of(items, element_dtype)
    return lists.get(b, items, index, lists.pattern_of(b, shape))


@lowers("TensorListGather")
def gather(b: Lowering, items: Value, indices: Value, shape: Value, *, element_dtype: DType) -> Value:
    lists.type_of(items, element_dtype)
    return lists.gather(b, items, indices, lists.pattern_of(b, shape))


@lowers("TensorListStack")
def stack(b: Lowering, items: Value, shape: Value, *, element_dtype: DType, num_elements: int) -> Value:
    length = lists.type_of(items, element_dtype).length
    if num_elements != -1:
        b.require(dims.equal(length, num_elements), "expected a list of {} items, got {}", num_elements, length)
        length = num_elements
    return lists.gather(b, items, b.iota(length, dtypes.INT32), lists.pattern_of(b, shape))


@lowers("TensorListConcat")
def concat(
    b: Lowering, items: Value, *, element_dtype: DType, element_shape: tuple[int | None, ...] | None
) -> Sequence[Value]:
    lists.type_of(items, element_dtype)
    return lists.concat(b, items, lists.pattern_from(element_shape))


@lowers("TensorListConcatV2")
def concat_v2(b: Lowering, items: Value, shape: Value, leading: Value, *, element_dtype: DType) -> Sequence[Value]:
    lists.type_of(items, element_dtype)
    unused = leading.is_ranked and leading.size == 0
    return lists.concat(b, items, lists.pattern_of(b, shape), None if unused else leading)


@lowers("TensorListLength")
def length(b: Lowering, items: Value) -> Value:
    return b.from_dims(lists.type_of(items).length, dtypes.INT32)


@lowers("TensorListElementShape")
def element_shape(b: Lowering, items: Value, *, shape_type: DType) -> Value:
    declared = lists.type_of(items).declared
    return b.from_dims(-1 if declared is None else declared, shape_type)


@lowers("OptionalFromValue", "OptionalNone")
def optional(b: Lowering, parts: Sequence[Value] | None = None) -> Value:
    if any(isinstance(part.type, HandleType) for part in parts or ()):
        raise UnsupportedError("an optional cannot hold variables or other resources")
    type = OptionalType(None if parts is None else tuple(part.type for part in parts))
    return b.kernel(kernels.wrap, *parts or (), results=[type], present=parts is not None)[0]


@lowers("OptionalHasValue")
def has_value(b: Lowering, optional: Value) -> Value:
    _parts(optional)
    return b.kernel(kernels.has_value, optional, results=[(dtypes.BOOL, ())])[0]


@lowers("OptionalGetValue", ignores=["output_shapes"])
def get_value(b: Lowering, optional: Value, *, output_types: tuple[DType, ...]) -> Sequence[Value]:
    parts = _parts(optional)
    if parts is None:
        raise InvalidArgumentError("the optional has no value")
    if tuple(part.dtype for part in parts) != output_types:
        raise InvalidArgumentError(f"{optional.type} does not hold {', '.join(map(dtypes.name_of, output_types))}")
    return b.kernel(kernels.unwrap, optional, results=parts)


@lowers("FakeParam")
def fake_parameter(b: Lowering, *, dtype: DType, shape: tuple[int | None, ...] | None) -> Value:
    """Stands in for a result that only the other branch makes."""
    return b.zeros([size or 0 for size in shape or ()], dtype)


def _parts(optional: Value) -> tuple[Type, ...] | None:
    if not isinstance(optional.type, OptionalType):
        kind = UnsupportedError if isinstance(optional.type, TensorType) else InvalidArgumentError
        raise kind(f"expected an optional, got {optional.type}")
    return optional.type.parts
