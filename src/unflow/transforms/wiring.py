"""Small tools that the transforms share: fresh names, rewired nodes and forwarding nodes."""

from collections.abc import Iterable, Mapping, Sequence

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.formats import tensors
from unflow.graph import Library, Node, Tensor
from unflow.graph.names import Names as Names

_VARIANT = tensors.dtype_enum(dtypes.VARIANT)


def rewired(node: Node, replacements: Mapping[Tensor, Tensor]) -> Node:
    inputs = tuple([replacements.get(tensor, tensor) for tensor in node.inputs])
    return node if inputs == node.inputs else node.replace(inputs=inputs)


def forward(
    library: Library, name: str, inputs: Sequence[Tensor], types: Sequence[int], controls: Iterable[str] = ()
) -> Node:
    """A node whose outputs are its inputs."""
    if not inputs:
        return Node.create(library, name, "NoOp", controls=controls)
    if len(inputs) == 1:
        return Node.create(library, name, "Identity", inputs, {"T": types[0]}, controls)
    return Node.create(library, name, "IdentityN", inputs, {"T": types}, controls)


def constant(library: Library, name: str, value: Array, enum: int | None = None, controls: Iterable[str] = ()) -> Node:
    proto = tensors.from_array(value, enum)
    return Node.create(library, name, "Const", (), {"dtype": proto.dtype, "value": proto}, controls)


def is_reference(nodes: Mapping[str, Node], tensor: Tensor) -> bool:
    """Whether the tensor is a v1 variable itself, and not a value read from it."""
    signature = nodes[tensor.node].signature if tensor.node in nodes else None
    return signature is not None and tensor.port < len(signature.outputs) and signature.outputs[tensor.port].is_ref


class Scope:
    """The nodes and arguments of a graph or a function that is being rewritten: their types, and unused names."""

    def __init__(self, library: Library, nodes: Mapping[str, Node], arguments: Mapping[Tensor, int] = {}) -> None:
        self.library = library
        self.names = Names([*nodes, *(argument.node for argument in arguments)])
        self._nodes = dict(nodes)
        self._arguments = dict(arguments)

    def define(self, node: Node) -> Node:
        self._nodes[node.name] = node
        return node

    def argument(self, enum: int) -> Tensor:
        tensor = Tensor(self.names.fresh("arg"), 0)
        self._arguments[tensor] = enum
        return tensor

    def type_of(self, tensor: Tensor) -> int:
        if tensor in self._arguments:
            return self._arguments[tensor]
        node = self._nodes[tensor.node]
        types = node.output_types if node.signature else ()
        # An unknown op cannot run or be written into a function; the error that says so comes later, and says more.
        return types[tensor.port] if tensor.port < len(types) else _VARIANT

    def typed(self, tensors: Iterable[Tensor]) -> list[tuple[Tensor, int]]:
        return [(tensor, self.type_of(tensor)) for tensor in tensors]


class Groups:
    """Disjoint sets of names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._leaders = {name: name for name in names}

    def leader(self, name: str) -> str:
        leaders = self._leaders
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    def join(self, name: str, other: str) -> None:
        self._leaders[self.leader(name)] = self.leader(other)
