"""The frame of every pass: read one function and build another, in linear time."""

from collections.abc import Iterable, Sequence

from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node, Value


class Rebuilder:
    """Copies a function. A pass overrides `visit`, and must keep each result's type."""

    def __init__(self) -> None:
        self.b = Builder()
        self.mapped: dict[Value, Value] = {}

    def run(self, function: Function) -> Function:
        return self.b.finish(self.fill(function))

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        """The new values for a node's outputs, given the new values for its inputs."""
        return self.b.copy(node, inputs, [self.region(region) for region in node.regions])

    def new(self, value: Value) -> Value:
        return self.b.const(value.const) if value.const is not None else self.mapped[value]

    def region(self, function: Function) -> Function:
        origin = self.b.origin
        with self.b.region() as scope:
            results = self.fill(function)
        self.b.origin = origin
        return scope.finish(results)

    def fill(self, function: Function) -> list[Value]:
        return self.inline(function, [self.b.parameter(old.type, function.binds) for old in function.parameters])

    def inline(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        """The function's nodes in the current scope. The arguments have the parameters' types."""
        self.mapped.update(zip(function.parameters, arguments, strict=True))
        self.replay(function.nodes)
        return [self.new(value) for value in function.results]

    def replay(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.b.origin = node.origin
            outputs = self.visit(node, [self.new(value) for value in node.inputs])
            self.mapped.update(zip(node.outputs, outputs, strict=True))
