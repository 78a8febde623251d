"""Values, nodes and functions. Only the builder creates them, and nothing changes them afterwards."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Atom, Shape, Size
from unflow.ir.primitive import Primitive, symbols_in
from unflow.ir.types import TensorType, Type

if TYPE_CHECKING:
    from unflow.ir.builder import Builder, Operand


class Origin(NamedTuple):
    """The model's node that an IR node came from."""

    name: str
    op: str
    function: str = ""
    caller: Origin | None = None

    def trail(self) -> list[str]:
        lines: list[str] = []
        at: Origin | None = self
        while at is not None:
            inside = f" in function '{at.function}'" if at.function else ""
            lines.append(f"{'called from' if lines else 'at'} node '{at.name}' ({at.op}){inside}")
            at = at.caller
        return lines


def _operator(op: str, reflected: bool = False) -> Any:
    def apply(self: Value, other: Operand) -> Value:
        return self.builder.map(op, other, self) if reflected else self.builder.map(op, self, other)

    return apply


class Value:
    """A parameter, a constant or a node's output. Arithmetic on values builds nodes."""

    __slots__ = ("builder", "const", "node", "type")
    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, builder: Builder, type: Type, node: Node | None = None, const: Array | None = None) -> None:
        self.builder, self.type, self.node, self.const = builder, type, node, const

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise InvalidArgumentError(f"expected a tensor, got {self.type}")
        return self.type

    @property
    def shape(self) -> Shape:
        return self.tensor_type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    @property
    def is_ranked(self) -> bool:
        return isinstance(self.type, TensorType) and self.type.known_shape is not None

    def made_by[P: Primitive](self, kind: type[P]) -> P | None:
        """The primitive that computes this value, if it is of that kind."""
        return self.node.primitive if self.node is not None and isinstance(self.node.primitive, kind) else None

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.node.inputs if self.node is not None else ()

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    def __neg__(self) -> Value:
        return self.builder.map("neg", self)

    def __invert__(self) -> Value:
        return self.builder.map("not", self)

    def __matmul__(self, other: Value) -> Value:
        return self.builder.matmul(self, other)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth; use `is None`, or the builder's `static`")

    def __repr__(self) -> str:
        return f"<{self.type}{' constant' if self.const is not None else ''}>"


class Node:
    """`operands` are the inputs and the outer values that regions read; `symbols` the sizes that it must be told."""

    __slots__ = ("defines", "inputs", "operands", "origin", "outputs", "primitive", "regions", "symbols")

    def __init__(
        self, primitive: Primitive, inputs: tuple[Value, ...], regions: tuple[Function, ...], origin: Origin | None
    ) -> None:
        self.primitive, self.inputs, self.regions, self.origin = primitive, inputs, regions, origin
        self.outputs: tuple[Value, ...] = ()
        self.defines: frozenset[Atom] = frozenset()
        self.operands = inputs
        self.symbols = frozenset(symbols_in(primitive.attrs))
        for region in regions:
            self.operands += region.captures
            self.symbols |= region.free_symbols

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def typed[P: Primitive](self, kind: type[P]) -> P:
        """The primitive, which the caller knows to be of that kind."""
        assert isinstance(self.primitive, kind)
        return self.primitive

    @property
    def has_effect(self) -> bool:
        return self.primitive.has_effect or any(node.has_effect for region in self.regions for node in region.nodes)

    def __repr__(self) -> str:
        return f"<{self.primitive}>"


class Function:
    """A program, or a region of a node. A region may read the values and symbols around it.

    `binds` are the symbols that the parameters define, and `defines` those and all that its nodes define.
    """

    __slots__ = ("binds", "captures", "defines", "free_symbols", "nodes", "parameters", "results")

    def __init__(
        self, parameters: tuple[Value, ...], binds: frozenset[Atom], nodes: list[Node], results: tuple[Value, ...]
    ) -> None:
        self.parameters, self.binds, self.nodes, self.results = parameters, binds, nodes, results
        inside = {*parameters, *(value for node in nodes for value in node.outputs)}
        read = [*(value for node in nodes for value in node.operands), *results]
        self.captures = tuple(dict.fromkeys(value for value in read if value.const is None and value not in inside))
        self.defines = binds.union(*(node.defines for node in nodes))
        self.free_symbols = frozenset().union(*(node.symbols for node in nodes)) - self.defines

    def walk(self) -> Iterator[Node]:
        """Every node, those of regions included."""
        for node in self.nodes:
            for region in node.regions:
                yield from region.walk()
            yield node

    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes at this level that read each value, once for each reading; None stands for a result."""
        users: dict[Value, list[Node | None]] = {}
        for node in self.nodes:
            for value in node.operands:
                users.setdefault(value, []).append(node)
        for value in self.results:
            users.setdefault(value, []).append(None)
        return users

    def __str__(self) -> str:
        from unflow.ir.text import to_text

        return to_text(self)
