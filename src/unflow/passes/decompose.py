"""Replaces composite primitives with their decompositions."""

from collections.abc import Callable, Sequence

from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import Composite
from unflow.ir.rebuild import Rebuilder


class _Decomposer(Rebuilder):
    def __init__(self, unwanted: Callable[[Node], bool]) -> None:
        super().__init__()
        self.unwanted = unwanted

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if not (isinstance(node.primitive, Composite) and self.unwanted(node)):
            return super().visit(node, inputs)
        made = node.primitive.decompose(self.b, *inputs)
        values = made if isinstance(made, tuple) else (made,)
        return [self.b.reshape(new, old.shape) for new, old in zip(values, node.outputs, strict=True)]


def decompose(function: Function, keep: Callable[[Node], bool]) -> Function:
    def unwanted(node: Node) -> bool:
        return isinstance(node.primitive, Composite) and not keep(node)

    while any(map(unwanted, function.walk())):  # a decomposition may hold simpler composites
        function = _Decomposer(unwanted).run(function)
    return function
