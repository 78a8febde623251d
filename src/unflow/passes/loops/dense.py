"""Reads a list straight from the tensors that were written to it, so that the list itself is left unused."""

import functools
from collections.abc import Sequence
from contextlib import suppress

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.lists import ListGet, ListNew, ListPush, ListRead, ListScatter, ListSet
from unflow.ir.progressions import progression
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType

MAX_COPIES = 8  # writes that each copy the whole tensor
MAX_WRITES = 1024  # that one read looks through
INDEX = "list index"
UNKNOWN_SHAPE = "the shape of the list's items is not known"


class _Reader(Rebuilder):
    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        read = node.primitive
        if (
            isinstance(read, ListRead)
            and isinstance(read.item, TensorType)
            and node.output.is_ranked
            and not node.defines
        ):
            with suppress(InvalidArgumentError):  # a read that is sure to fail stays, for the run that gets there
                if (value := _read(self.b, read, read.item.shape, *inputs)) is not None:
                    return [self.b.reshape(value, node.output.shape)]
        return super().visit(node, inputs)


def read_lists_as_tensors(function: Function) -> Function:
    return (
        _Reader().run(function) if any(isinstance(node.primitive, ListRead) for node in function.walk()) else function
    )


def _read(b: Builder, read: ListRead, shape: Shape, items: Value, index: Value) -> Value | None:
    length, writes = _length(items), _writes(items, len(shape))
    if writes is None:
        return None
    positions = [_position(write) for write in writes]
    if isinstance(length, int) and length <= MAX_WRITES and None not in positions:
        written = {at: write.inputs[-1] for at, write in zip(positions, writes)}
        if written.keys() == set(range(length)) and length:
            if index.const is not None and not index.rank and int(index.const) in written:
                return b.with_shape(written[int(index.const)], shape)
            if not isinstance(read, ListGet):
                return _rows_at(b, b.stack([b.with_shape(written[at], shape) for at in range(length)]), index)
    # A single read may be in a loop, so it takes only a tensor that is there already.
    is_whole = len(writes) == 1 and _covers(writes[0], length)
    if len(writes) > MAX_COPIES or (isinstance(read, ListGet) and not is_whole and writes):
        return None
    if not is_whole:
        some = functools.reduce(dims.maximum, [0, *map(_happens, writes)])
        b.require(some | read.is_complete | _is_empty(index, length), UNKNOWN_SHAPE)
    if len(writes) == length == index.size == 1 and _position(writes[0], certain=False) == 0:
        item = b.with_shape(writes[0].inputs[-1], shape)
        if read.is_complete != 0:  # or else the write has happened, by the requirement above
            item = b.select(b.from_dims(_count(writes[0]), dtypes.BOOL), item, b.zeros((), item.dtype))
        return _rows_at(b, b.expand(item, 0), index)
    rows = b.zeros((length, *shape), read.item.dtype)
    for write in writes:
        rows = _apply(b, rows, write)
    return _rows_at(b, rows, index)


def _is_empty(index: Value, length: Size) -> Size:
    """Stacking a whole list has required already that it has items."""
    return 0 if index.size == length else dims.equal(index.size, 0)


def _length(items: Value) -> Size:
    return items.type.sizes[0]  # type: ignore[return-value]


def _writes(items: Value, rank: int) -> list[Node] | None:
    """All the writes since the list was made, in order, if they are of tensors of one rank."""
    writes: list[Node] = []
    while items.node is not None and len(writes) <= MAX_WRITES:
        node = items.node
        if isinstance(node.primitive, ListNew):
            return writes[::-1]
        if not isinstance(node.primitive, (ListSet, ListPush, ListScatter)) or not node.inputs[-1].is_ranked:
            break
        if node.inputs[-1].rank != rank + isinstance(node.primitive, ListScatter):
            break
        writes.append(node)
        items = node.inputs[0]
    return None


def _position(write: Node, certain: bool = True) -> int | None:
    """Where a write of one item goes, if that is known."""
    if isinstance(write.primitive, ListPush):
        length = _length(write.inputs[0])
        return length if isinstance(length, int) else None
    if isinstance(write.primitive, ListSet) and (write.primitive.when == 1 or not certain):
        return None if write.inputs[1].const is None else int(write.inputs[1].const)
    return None


def _count(write: Node) -> Size:
    if isinstance(write.primitive, ListScatter):
        return write.inputs[1].size
    return write.primitive.when if isinstance(write.primitive, ListSet) else 1


def _happens(write: Node) -> Size:
    return dims.nonnegative(_count(write) - 1) if isinstance(write.primitive, ListScatter) else _count(write)


def _covers(write: Node, length: Size) -> bool:
    indices = write.inputs[1]
    return isinstance(write.primitive, ListScatter) and indices.size == length and progression(indices) == (0, 1)


def _apply(b: Builder, rows: Value, write: Node) -> Value:
    primitive, given, shape = write.primitive, write.inputs[-1], rows.shape[1:]
    count = _count(write)
    if isinstance(primitive, ListScatter):
        indices = write.inputs[1]
        b.require(dims.equal(given.shape[0], count), "{} indices do not match a tensor of shape {}", count, given.shape)
    else:
        at = write.inputs[1] if isinstance(primitive, ListSet) else b.from_dims(_length(write.inputs[0]), dtypes.INT32)
        indices, given = (b.slice_axis(b.expand(x, 0), 0, 0, count) for x in (at, given))
    if given.shape[1:] != shape:
        fits = dims.same_shape(given.shape[1:], shape) | dims.equal(count, 0)
        b.require(fits, "the list holds an item of shape {}, not {}", given.shape[1:], shape)
    given, limit = b.reshape(given, (count, *shape)), _length(write.output)
    steps = progression(indices)
    if count == limit == rows.shape[0] and steps in ((0, 1), (count - 1, -1)):
        return given if steps == (0, 1) else b.reverse(given, 0)
    if steps == (0, 1):
        b.require(dims.nonnegative(limit - count), f"{INDEX} {{}} is not in [0, {{}})", limit, limit)
        return b.concat([given, b.slice_axis(rows, 0, count, rows.shape[0] - count)], 0)
    return b.emit(p.Scatter("set"), rows, b.checked(indices, limit, INDEX), given)


def _rows_at(b: Builder, rows: Value, index: Value) -> Value:
    steps = progression(index) if index.rank else None
    if steps is None or not steps[1]:
        return b.take(rows, b.checked(index, rows.shape[0], INDEX))
    return b.slice_axis(rows, 0, steps[0], index.size, steps[1])
