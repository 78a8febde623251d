"""Calls replaced by the bodies of their functions."""

from collections.abc import Container, Iterable

from unflow.core import limits
from unflow.core.errors import LimitError
from unflow.graph import Function, FunctionRef, Graph, Library, Node, Tensor
from unflow.graph.order import needed
from unflow.transforms.control_flow import V1_OPS
from unflow.transforms.wiring import Names, forward, rewired

CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def callee(node: Node, library: Library) -> FunctionRef | None:
    if node.op in library:
        return FunctionRef(node.op, node.attrs)
    return node.attrs["f"] if node.op in CALLS else None


def resolve(node: Node, reference: FunctionRef, library: Library) -> Function:
    if reference.name not in library:
        raise node.error(f"calls the function '{reference.name}', which does not exist")
    return library[reference.name].instantiate(reference.attrs)


def inline_calls(graph: Graph) -> Graph:
    """Inline every call, also those in the functions of branches and loops. Every tensor keeps its name."""
    library = graph.functions.copy()
    inliner = _Inliner(library)
    nodes = inliner.expanded(graph.nodes.values(), ())
    done: set[str] = set()
    while pending := [name for name in library.reachable(nodes) if name not in done]:
        done.update(pending)
        for function in (library[name] for name in pending if not library[name].is_template):
            if any(op in CALLS or op in library for op in function.ops):
                body = inliner.expanded(function.nodes.values(), function.argument_tensors)
                library.add(function.with_body(body, function.results, function.control_results))
    return graph.with_nodes(nodes, library.copy(library.reachable(nodes)))


class _Inliner:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.count = 0

    def expanded(self, nodes: Iterable[Node], arguments: Iterable[Tensor]) -> list[Node]:
        pending = [(node, 0) for node in reversed(list(nodes))]
        names = Names([*(node.name for node, _ in pending), *(argument.node for argument in arguments)])
        has_dead_tensors = any(node.op in V1_OPS for node, _ in pending)
        done = []
        while pending:
            node, depth = pending.pop()
            reference = callee(node, self.library)
            function = resolve(node, reference, self.library) if reference else None
            # The frames of v1 loops have names, which two copies of one function would share.
            if function is None or not V1_OPS.isdisjoint(function.ops):
                done.append(node)
                continue
            self.count += len(function.nodes) + 1
            if depth == limits.MAX_CALL_DEPTH or self.count > limits.MAX_LOWERED_NODES:
                raise node.error("is recursive, or its calls expand to too many nodes", LimitError)
            body = self._body(node, function, names, has_dead_tensors)
            pending += [(inner, depth + 1) for inner in reversed(body)]
        return done

    def _body(self, call: Node, function: Function, names: Names, has_dead_tensors: bool) -> list[Node]:
        if len(call.inputs) != len(function.argument_tensors):
            raise call.error(f"gives {len(call.inputs)} arguments to a function of {len(function.argument_tensors)}")
        nodes, inputs, waits = [], call.inputs, call.controls
        if has_dead_tensors and (inputs or waits):  # the whole body must die, and join a frame, with the call
            gate = names.fresh(f"{call.name}/arguments")
            nodes.append(forward(self.library, gate, inputs, function.argument_types, waits))
            inputs, waits = tuple(Tensor(gate, port) for port in range(len(inputs))), (gate,)
        arguments = dict(zip(function.argument_tensors, inputs))
        body = needed(function.nodes, function.results, function.control_results, arguments)
        renamed = {node.name: names.fresh(f"{call.name}/{node.name}") for node in body}

        def outer(tensor: Tensor) -> Tensor:
            return arguments[tensor] if tensor in arguments else Tensor(renamed[tensor.node], tensor.port)

        for node in body:
            controls = tuple(renamed[name] for name in node.controls if name in renamed)
            is_first = not controls and all(tensor in arguments for tensor in node.inputs)
            moved = node.replace(
                name=renamed[node.name],
                inputs=tuple(map(outer, node.inputs)),
                controls=waits if is_first else controls,
                device=node.device or call.device,
            )
            nodes.append(moved.colocate_with(renamed[name] for name in node.colocated_with if name in renamed))
        effects = [*(renamed[name] for name in function.control_results), *waits]
        results = list(map(outer, function.results))
        return [*nodes, forward(self.library, call.name, results, function.result_types, effects)]


def tidy(graph: Graph, fetches: Iterable[Tensor], targets: Iterable[str], fed: Container[Tensor]) -> Graph:
    """Drop the control edges that wait for constants only, and read past the IdentityN nodes that wait for nothing."""
    if any(node.op in V1_OPS for node in graph.nodes.values()):
        return graph
    idle: set[str] = set()
    bypassed: dict[Tensor, Tensor] = {}
    nodes = dict(graph.nodes)
    for node in needed(graph.nodes, fetches, targets, fed):
        node = rewired(node, bypassed).replace(controls=tuple(name for name in node.controls if name not in idle))
        nodes[node.name] = node
        if not node.controls and node.op in ("Const", "NoOp", "Identity", "IdentityN"):
            if all(tensor.node in idle for tensor in node.inputs):
                idle.add(node.name)
            if node.op == "IdentityN" or [nodes[tensor.node].op for tensor in node.inputs] == ["Const"]:
                ports = {Tensor(node.name, port): source for port, source in enumerate(node.inputs)}
                bypassed.update((port, source) for port, source in ports.items() if port not in fed)
    return graph.with_nodes(nodes.values())
