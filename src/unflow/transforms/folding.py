"""Nodes that depend on constants only, replaced by their values."""

from collections.abc import Container

from unflow.core import dtypes
from unflow.graph import Graph, Node, Tensor
from unflow.graph.order import needed
from unflow.ir.types import TensorType
from unflow.ops.lowering import Lowering
from unflow.ops.registry import rules
from unflow.transforms.wiring import Names, constant, forward


def fold_constants(graph: Graph, fed: Container[Tensor] = ()) -> Graph:
    """The values are the lowering's, so a result that it finds too large to fold is left to compute."""
    foldable: dict[str, Node] = {}
    for node in needed(graph.nodes, (), graph.nodes):
        if _is_pure(node) and all(tensor.node in foldable and tensor not in fed for tensor in node.inputs):
            foldable[node.name] = node
    outputs = [Tensor(name, port) for name, node in foldable.items() for port in range(node.output_count or 0)]
    b = Lowering(graph.functions)
    b.faults = {}  # an op that cannot be lowered stays as it is
    values = {
        tensor: value.const
        for tensor, value in zip(outputs, b.run(foldable, {}, outputs))
        if isinstance(value.type, TensorType) and value.const is not None and value.dtype != dtypes.VARIANT
    }
    names, nodes = Names(graph.nodes), []
    for node in graph.nodes.values():
        ports = [Tensor(node.name, port) for port in range(node.output_count or 0)] if node.name in foldable else []
        if node.op == "Const" or not ports or not all(port in values for port in ports):
            nodes.append(node)
        elif len(ports) == 1:
            nodes.append(constant(graph.functions, node.name, values[ports[0]], node.output_types[0]))
        else:
            typed = zip(ports, node.output_types)
            parts = [constant(graph.functions, names.fresh(f"{node.name}/value"), values[p], enum) for p, enum in typed]
            nodes += [*parts, forward(graph.functions, node.name, [Tensor(p.name) for p in parts], node.output_types)]
    return graph.with_nodes(nodes)


def _is_pure(node: Node) -> bool:
    signature = node.signature
    if signature is None or signature.stateful or signature.function_attrs or node.controls:
        return False
    return node.op in rules() and not node.op.startswith("Placeholder") and node.op != "LegacyFedInput"
