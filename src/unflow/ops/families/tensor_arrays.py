"""TensorFlow 1's TensorArrays and stacks. Each is a list in a slot of state; the flow only orders the nodes."""

from collections.abc import Callable, Sequence
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.kernels import lists as kernels
from unflow.ops import lists
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.state import PART, handle_type

Shape = tuple[int | None, ...] | None
GRADIENTS = "gradients"  # the part that each gradient array starts as


def _versions(name: str, **options: Any) -> Callable[[Any], Any]:
    return lowers(*(f"TensorArray{name}{version}" for version in ("", "V2", "V3")), passes_handles=True, **options)


def _flow(b: Lowering) -> Value:
    return b.const(0, dtypes.FLOAT32)


def _details(array: Value) -> tuple[bool, str | None]:
    """Whether writes may lengthen it, and the slot of the array whose gradient it is."""
    grows, forward = handle_type(array).details
    return grows, forward


def _contents(b: Lowering, array: Value, dtype: DType | None = None) -> Value:
    items, forward = b.state.read(array), _details(array)[1]
    lists.type_of(items, dtype)
    return items if forward is None else _sum(b, lists.zeros_like(b, b.state.current[forward]), items)


def _sum(b: Lowering, total: Value, more: Value) -> Value:
    type, other = lists.type_of(total), lists.type_of(more)
    return b.kernel(kernels.accumulate, total, more, results=[type.holding(other.item, None)])[0]


def _update(b: Lowering, array: Value, write: Callable[[Value, bool], Value]) -> Value:
    """Writes to a gradient add up."""
    items, (grows, forward) = b.state.read(array), _details(array)
    if forward is None:
        b.state.write(array, write(items, grows))
    else:
        b.state.write(array, _sum(b, items, write(lists.new(b, lists.type_of(items).item_dtype, 0, None), True)))
    return _flow(b)


@_versions("", ignores=["clear_after_read", "identical_element_shapes", "tensor_array_name"])
def create(b: Lowering, size: Value, *, op: str, dtype: DType, element_shape: Shape, dynamic_size: bool) -> list[Value]:
    array = b.handle(b.local_slot(), dynamic_size, None)
    length = b.dim(lists.scalar(b, b.dereference(size)))
    b.state.discard(array)
    b.state.write(array, lists.new(b, dtype, length, lists.pattern_from(element_shape)))
    b.state.write(array, lists.new(b, dtype, 0, None), GRADIENTS)
    return [array, _flow(b)] if op.endswith("V3") else [array]


@_versions("Grad")
def gradient(b: Lowering, array: Value, flow: Value, *, op: str, source: str) -> list[Value]:
    forward = _details(array)[1] or handle_type(array).slot
    handle = b.handle(PART.join([forward, GRADIENTS, source.replace(PART, "")]), True, forward)
    return [handle, _flow(b)] if op.endswith("V3") else [handle]


@_versions("Write")
def write(b: Lowering, array: Value, index: Value, item: Value, flow: Value) -> Value:
    index, item = b.dereference(index), b.dereference(item)
    return _update(b, array, lambda items, grows: lists.put(b, items, index, item, grows))


@_versions("Scatter")
def scatter(b: Lowering, array: Value, indices: Value, rows: Value, flow: Value) -> Value:
    indices, rows = b.dereference(indices), b.dereference(rows)
    return _update(b, array, lambda items, grows: lists.scatter(b, items, indices, rows, grows))


@lowers("TensorArrayUnpack", passes_handles=True)
def unpack(b: Lowering, array: Value, rows: Value, flow: Value) -> Value:
    return _update(b, array, lambda items, grows: lists.unstack(b, items, b.dereference(rows), grows))


@_versions("Split")
def split(b: Lowering, array: Value, x: Value, lengths: Value, flow: Value) -> Value:
    x, lengths = b.dereference(x), b.with_rank(b.dereference(lengths), 1)

    def write(items: Value, grows: bool) -> Value:
        length = lists.type_of(items).length
        b.require(grows or dims.equal(length, lengths.size), "{} pieces do not fill {} items", lengths.size, length)
        return lists.split(b, items, x, lengths)

    return _update(b, array, write)


@_versions("Read")
def read(b: Lowering, array: Value, index: Value, flow: Value, *, dtype: DType) -> Value:
    items, forward, index = b.state.read(array), _details(array)[1], lists.scalar(b, b.dereference(index))
    if forward is None or (item := lists.type_of(b.state.current[forward]).item) is None:
        return lists.get(b, _contents(b, array, dtype), index)
    return b.kernel(kernels.gradient_item, items, b.state.current[forward], index, results=[item])[0]


@_versions("Gather")
def gather(b: Lowering, array: Value, indices: Value, flow: Value, *, dtype: DType, element_shape: Shape) -> Value:
    return lists.gather(b, _contents(b, array, dtype), b.dereference(indices), lists.pattern_from(element_shape))


@lowers("TensorArrayPack", passes_handles=True)
def pack(b: Lowering, array: Value, flow: Value, *, dtype: DType, element_shape: Shape) -> Value:
    return lists.stack(b, _contents(b, array, dtype), lists.pattern_from(element_shape))


@_versions("Concat")
def concat(b: Lowering, array: Value, flow: Value, *, dtype: DType, element_shape_except0: Shape) -> Sequence[Value]:
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    return lists.concat(b, _contents(b, array, dtype), lists.pattern_from(shape))


@_versions("Size")
def size(b: Lowering, array: Value, flow: Value) -> Value:
    forward = _details(array)[1]
    items = b.state.read(array) if forward is None else b.state.current[forward]
    return b.from_dims(lists.type_of(items).length, dtypes.INT32)


@lowers("TensorArrayClose", "TensorArrayCloseV2", "TensorArrayCloseV3", "StackClose", "StackCloseV2")
def close(b: Lowering, handle: Value) -> None:
    return None


@lowers("Stack", "StackV2", ignores=["stack_name"])
def stack(b: Lowering, most: Value | None = None, *, elem_type: DType) -> Value:
    handle = b.handle(b.local_slot())
    b.state.write(handle, lists.new(b, elem_type, 0, None))
    return handle


@lowers("StackPush", "StackPushV2", ignores=["swap_memory"])
def push(b: Lowering, stack: Value, item: Value) -> Value:
    b.state.write(stack, lists.push(b, b.state.read(stack), item))
    return item


@lowers("StackPop", "StackPopV2")
def pop(b: Lowering, stack: Value) -> Value:
    rest, item = lists.pop(b, b.state.read(stack))
    b.state.write(stack, rest)
    return item
