"""Nodes moved into functions of their own."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping

from unflow.core.errors import InvalidArgumentError, InvalidModelError
from unflow.graph import Function, Graph, Node, Tensor
from unflow.graph.order import PLACEHOLDERS, needed
from unflow.transforms.control_flow import V1_OPS
from unflow.transforms.wiring import Scope, forward, rewired


def can_move(node: Node) -> bool:
    """Inputs, v1 control flow and whatever makes or takes a v1 reference must stay in the graph."""
    signature = node.signature
    if signature is None or node.op in PLACEHOLDERS or node.op in V1_OPS or node.attr("shared_name") is not None:
        return False
    return not any(port.is_ref for port in (*signature.inputs, *signature.outputs))


def encapsulate(graph: Graph, groups: Mapping[str, Collection[str]], kept: Iterable[Tensor] = ()) -> Graph:
    """Turn each named group of nodes into a function and a call. What is read outside a group keeps its name."""
    group_of = {name: group for group, names in groups.items() for name in names}
    for name in group_of:
        if name not in graph.nodes:
            raise InvalidArgumentError(f"the graph has no node '{name}'")
        if not can_move(graph.nodes[name]):
            raise graph.nodes[name].error("cannot be moved into a function", InvalidArgumentError)
    ordered = needed(graph.nodes, (), graph.nodes)
    ports: dict[str, int] = defaultdict(int)  # how many of a moved node's outputs the rest of the graph needs
    members: dict[str, list[Node]] = defaultdict(list)
    read = {name for node in ordered for name in (*(tensor.node for tensor in node.inputs), *node.controls)}
    outside = list(kept)
    for node in ordered:
        own = group_of.get(node.name)
        outside += [tensor for tensor in node.inputs if group_of.get(tensor.node) != own]
        ports.update((name, ports[name]) for name in node.controls if group_of.get(name) != own)
        if own is not None:
            members[own].append(node)
            if node.name not in read:
                ports[node.name] = node.output_count or 0
    for tensor in outside:
        ports[tensor.node] = max(ports[tensor.node], tensor.port + 1)

    scope = Scope(graph.functions.copy(), graph.nodes)
    nodes = [node for node in ordered if node.name not in group_of]
    for group, moved in members.items():
        nodes += _call(scope, group, moved, {node.name: ports[node.name] for node in moved if node.name in ports})
    result = graph.with_nodes(nodes, scope.library)
    try:
        return result.with_nodes(needed(result.nodes, (), result.nodes))
    except InvalidModelError as error:
        raise InvalidArgumentError(f"a path leaves the chosen nodes and comes back, so {error.message}") from None


def _call(scope: Scope, stem: str, moved: list[Node], exposed: dict[str, int]) -> list[Node]:
    library, names = scope.library, {node.name for node in moved}
    captured = dict.fromkeys(tensor for node in moved for tensor in node.inputs if tensor.node not in names)
    arguments = {tensor: scope.argument(scope.type_of(tensor)) for tensor in captured}
    body = [rewired(node, arguments).replace(controls=tuple(c for c in node.controls if c in names)) for node in moved]
    results = scope.typed(Tensor(name, port) for name, count in exposed.items() for port in range(count))
    parameters = [(argument.node, enum) for argument, enum in scope.typed(arguments.values())]
    effects = [node.name for node in moved if node.signature and node.signature.stateful]
    function = Function.create(library, library.unused_name(stem), parameters, body, results, effects)
    library.add(function)

    attrs = {"f": function.name, "Tin": function.argument_types, "Tout": function.result_types}
    waits = dict.fromkeys(name for node in moved for name in node.controls if name not in names)
    op = "StatefulPartitionedCall" if effects else "PartitionedCall"
    call = Node.create(library, scope.names.fresh(f"{stem}_call"), op, arguments, attrs, waits)
    nodes, start = [call], 0
    for name, count in exposed.items():
        outputs = [Tensor(call.name, port) for port in range(start, start + count)]
        nodes.append(forward(library, name, outputs, function.result_types[start : start + count], [call.name][count:]))
        start += count
    return nodes


def clusters(graph: Graph, on_host: Container[str]) -> dict[str, list[str]]:
    """The largest groups of other nodes that no path through the host's nodes leaves and enters again."""
    level: dict[str, int] = {}
    groups: dict[str, list[str]] = defaultdict(list)
    for node in needed(graph.nodes, (), graph.nodes):
        stays = node.name in on_host or not can_move(node)
        upstream = max((level.get(name, 0) for name in (*(t.node for t in node.inputs), *node.controls)), default=0)
        level[node.name] = upstream + (upstream % 2 == stays)  # even for the host
        if not stays:
            groups[f"cluster_{level[node.name] // 2}"].append(node.name)
    return {name: nodes for name, nodes in groups.items() if any(graph.nodes[node].op != "Const" for node in nodes)}
