"""For formats that have no lists: each remaining list becomes a tensor with a row for each item.

A write then copies the tensor, and reading a list without items gives zeros where a run would fail. So unflow's own
programs keep their lists.
"""

from collections.abc import Iterator, Sequence

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.containers import ListType
from unflow.ir.dims import Shape
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.control import Typed
from unflow.ir.primitives.lists import ListNew, ListPush, ListRead, ListScatter, ListSet
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import DimsType, TensorType, Type

INDEX = "list index"


def _is_write(node: Node) -> bool:
    primitive = node.primitive
    return isinstance(primitive, (ListSet, ListPush, ListScatter)) or getattr(primitive, "name", "") == "lists.resize"


def _versions(node: Node) -> Iterator[Sequence[Value]]:
    """Groups of values that are one list at different times, if they are lists."""
    if _is_write(node):
        yield node.inputs[0], node.output
    for region in node.regions:
        is_while = isinstance(node.primitive, p.While)
        yield from zip(node.outputs, region.results[is_while:])
        given = region.parameters[isinstance(node.primitive, p.Scan) :]
        carried = node.primitive.carried if isinstance(node.primitive, p.Scan) else len(given)
        yield from zip(node.outputs[:carried], given, node.inputs[is_while:])


def _item_shapes(function: Function) -> dict[Value, Shape]:
    """Of the lists whose items all have one known shape, and which only the list primitives use."""
    families: dict[Value, list[Value]] = {}
    others: set[Value] = set()
    for node in function.walk():
        for group in (group for group in _versions(node) if isinstance(group[0].type, ListType)):
            for value in group:
                small, large = sorted((families.setdefault(x, [x]) for x in (group[0], value)), key=len)
                if small is not large:
                    large += small
                    families.update(dict.fromkeys(small, large))
        plain_read = isinstance(node.primitive, ListRead) and node.output.is_ranked and not node.defines
        if not (node.regions or plain_read or _is_write(node) or isinstance(node.primitive, ListNew)):
            others.update(node.inputs, node.outputs)
    shapes: dict[Value, Shape] = {}
    for family in {id(family): family for family in families.values()}.values():
        item, *more = {value.type.item for value in family} - {None} or [None]  # type: ignore[attr-defined]
        shape = item.known_shape if isinstance(item, TensorType) else None
        if shape is not None and None not in shape and not more and others.isdisjoint(family):
            shapes.update(dict.fromkeys(family, shape))
    return shapes


class _Buffers(Rebuilder):
    def __init__(self, shapes: dict[Value, Shape]) -> None:
        super().__init__()
        self.shapes = shapes

    def type(self, value: Value, type: Type) -> Type:
        dense = isinstance(type, ListType) and value in self.shapes
        return TensorType(type.item_dtype, (*type.sizes, *self.shapes[value])) if dense else type  # type: ignore[attr-defined]

    def new(self, value: Value) -> Value:
        if (
            value.made_by(ListNew) and value in self.shapes
        ):  # only where it is used is its items' shape sure to be known
            type = self.type(value, value.type)
            return self.b.zeros(type.sizes, type.dtype)  # type: ignore[arg-type]
        return super().new(value)

    def fill(self, function: Function) -> list[Value]:
        types = [self.type(value, value.type) for value in function.parameters]
        return self.inline(function, [self.b.parameter(type, function.binds) for type in types])

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        b, primitive = self.b, node.primitive
        if node.regions and isinstance(primitive, Typed):
            regions = tuple(map(self.region, node.regions))
            primitive = primitive.replace(results=tuple(map(self.type, node.outputs, primitive.results)))
            types = tuple(self.type(value, value.type) for value in node.outputs)
            return b.append(Node(primitive, tuple(inputs), regions, node.origin), types, node.defines)
        if not node.inputs or node.inputs[0] not in self.shapes:
            return super().visit(node, inputs)
        rows = inputs[0]
        if isinstance(primitive, ListRead):
            return [b.reshape(b.take(rows, b.checked(inputs[1], rows.shape[0], INDEX)), node.output.shape)]
        if isinstance(primitive, ListPush):
            return [b.concat([rows, b.expand(inputs[1], 0)], 0)]
        if isinstance(primitive, ListSet):
            inputs = [rows, *(b.slice_axis(b.expand(x, 0), 0, 0, primitive.when) for x in inputs[1:])]
        (length,) = node.output.type.sizes
        if node.defines:
            needed = b.maximum(b.reduce("max", b.cast(inputs[1], dtypes.INT64), keep=True) + 1, rows.shape[0])
            b.append(Node(p.ToDims(), (needed,), (), node.origin), (DimsType((length,)),), node.defines)
        assert length is not None
        room = [(0, dims.maximum(length - rows.shape[0], 0)), *[(0, 0)] * (rows.rank - 1)]
        rows = b.slice_axis(b.pad(rows, room), 0, 0, length)
        return [b.emit(p.Scatter("set"), rows, b.checked(inputs[1], length, INDEX), inputs[2]) if inputs[1:] else rows]


def lists_as_buffers(function: Function) -> Function:
    shapes = _item_shapes(function)
    return _Buffers(shapes).run(function) if shapes else function
