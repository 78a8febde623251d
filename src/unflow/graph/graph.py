"""A graph: named nodes, and a library of functions."""

from collections.abc import Iterable, Iterator

from unflow.formats import schema
from unflow.formats.schema import Message
from unflow.graph.library import Library
from unflow.graph.node import Node, Tensor, by_name


class Graph:
    def __init__(
        self, nodes: Iterable[Node] = (), functions: Library | None = None, origin: Message | None = None
    ) -> None:
        self.nodes = by_name(nodes)
        self.functions = Library() if functions is None else functions
        self._origin = origin  # holds the versions, the gradients and whatever this schema does not know

    @classmethod
    def from_proto(cls, proto: Message, described_ops: Iterable[Message] = ()) -> Graph:
        """Read a GraphDef. `described_ops` are the OpDefs that its meta graph lists."""
        library = read_library(proto, described_ops)
        return cls(read_nodes(proto, library), library, proto)

    @property
    def producer(self) -> int:
        return self.functions.producer

    def with_nodes(self, nodes: Iterable[Node], functions: Library | None = None) -> Graph:
        return Graph(nodes, self.functions if functions is None else functions, self._origin)

    def to_proto(self) -> Message:
        proto = schema.GraphDef()
        if self._origin is None:
            proto.versions.producer = self.producer
        else:
            proto.CopyFrom(self._origin)
            del proto.node[:]
        for node in self.nodes.values():
            node.write(proto.node.add(), _spelled_inputs(node), self.nodes)
        if self.functions or proto.HasField("library"):
            library = proto.library
            dropped = {function.signature.name for function in library.function} - set(self.functions)
            del library.function[:]
            library.function.extend(function.to_proto() for function in self.functions.values())
            for index, gradient in reversed(list(enumerate(library.gradient))):
                if {gradient.function_name, gradient.gradient_func} & dropped:
                    del library.gradient[index]
        return proto

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes):,} nodes and {len(self.functions):,} functions>"


def read_library(proto: Message, described_ops: Iterable[Message] = ()) -> Library:
    return Library(proto.library.function, proto.versions.producer, described_ops)


def read_nodes(proto: Message, library: Library) -> Iterator[Node]:
    for node in proto.node:
        names = node.input[:]
        inputs = tuple([Tensor.parse(name) for name in names if not name.startswith("^")])
        controls = tuple([name[1:] for name in names if name.startswith("^")]) if len(inputs) < len(names) else ()
        yield Node(node, library, inputs, controls)


def _spelled_inputs(node: Node) -> list[str]:
    """`x` and `x:0` mean the same; an input that has not changed keeps the file's spelling."""
    original = {Tensor.parse(name): name for name in node.proto.input}
    return [original.get(tensor) or (str(tensor) if tensor.port else tensor.node) for tensor in node.inputs]
