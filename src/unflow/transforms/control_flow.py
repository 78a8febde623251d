"""TensorFlow 1's dataflow control flow, turned into If, Case and While nodes."""

from collections.abc import Container, Iterable

from unflow.core.errors import UnflowError
from unflow.graph import Function, Graph, Library, Node, Tensor
from unflow.graph.order import needed
from unflow.transforms.branches import structure_branches
from unflow.transforms.loops import structure_loops
from unflow.transforms.prune import with_placeholders
from unflow.transforms.wiring import Scope

V1_OPS = frozenset(
    prefix + op for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration") for prefix in ("", "Ref")
) | {"LoopCond", "_SwitchN"}


def functionalize(
    graph: Graph, fetches: Iterable[Tensor], targets: Iterable[str] = (), fed: Container[Tensor] = ()
) -> Graph:
    """The part of the graph that the fetches and targets need, without v1 control flow.

    Fed and fetched tensors keep their names, and so do the nodes that move into functions.
    A graph that has no v1 control flow is returned as it is.
    """
    affected = {name for name, function in graph.functions.items() if not V1_OPS.isdisjoint(function.ops)}
    if not affected and not any(node.op in V1_OPS for node in graph.nodes.values()):
        return graph
    fetches, targets, library = list(fetches), list(targets), graph.functions.copy()
    nodes = needed(graph.nodes, fetches, targets, fed)
    for name in library.reachable(nodes) if affected else ():
        if name in affected and not library[name].is_template:
            library.add(_structured_function(library[name], library))
    read = {tensor for tensor in (*fetches, *(tensor for node in nodes for tensor in node.inputs)) if tensor in fed}
    nodes = _structured(Scope(library, graph.nodes), nodes, fetches, targets, fed)
    return graph.with_nodes(with_placeholders(graph, nodes, read), library)


def _structured_function(function: Function, library: Library) -> Function:
    arguments = dict(zip(function.argument_tensors, function.argument_types))
    results, targets = list(function.results), list(function.control_results)
    try:
        nodes = needed(function.nodes, results, targets, arguments)
        nodes = _structured(Scope(library, function.nodes, arguments), nodes, results, targets, arguments)
    except UnflowError as error:
        raise error.add_context(f"in function '{function.name}'") from None
    return function.with_body(nodes, results, targets)


def _structured(
    scope: Scope, nodes: list[Node], fetches: list[Tensor], targets: list[str], fed: Container[Tensor]
) -> list[Node]:
    if any(node.op in ("Enter", "RefEnter", "Exit", "RefExit") for node in nodes):
        nodes = structure_loops(scope, nodes, fetches, targets, fed)
    return structure_branches(scope, nodes, fetches, targets, fed)
