"""Groups the nodes that a backend takes into clusters, and leaves the rest on the host.

A node's level counts the crossings between host and backend upstream of it: even levels are the host's, and each odd
one is a cluster. So clusters cannot form a cycle.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from unflow.backends import Backend
from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import DimsType

# Not worth a cluster of their own.
TRIVIAL = (p.FromDims, p.Reshape, p.Iota, p.BroadcastTo, p.Slice)


def declined(node: Node, backend: Backend) -> str | None:
    """Why a node, with its regions, stays on the host."""
    if reason := backend.decline(node):
        return reason
    inner = (backend.decline(inner) for region in node.regions for inner in region.walk())
    return next((f"inside it, {reason}" for reason in inner if reason), None)


def levels(function: Function, backend: Backend) -> dict[Node, int]:
    definer = {symbol: node for node in function.nodes for symbol in node.defines}
    sources: dict[Node, list[Node]] = {}
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in function.nodes:
        sources[node] = [value.node for value in node.operands if value.node in sources]
        sources[node] += [definer[symbol] for symbol in node.symbols if symbol in definer]
        for source in sources[node]:
            users[source].append(node)

    hosted = {node for node in function.nodes if declined(node, backend)}
    idle: set[Node] = set()
    for node in function.nodes:
        if isinstance(node.primitive, TRIVIAL) and all(source in hosted or source in idle for source in sources[node]):
            idle.add(node)
    for node in reversed(function.nodes):
        if node in idle and (not users[node] or not hosted.isdisjoint(users[node])):
            hosted.add(node)

    level: dict[Node, int] = {}
    checks = [node for node in function.nodes if isinstance(node.primitive, p.Require)]
    for node in function.nodes:
        upstream = max((level[source] for source in sources[node]), default=0)
        level[node] = upstream + (upstream % 2 == (node in hosted))
    for node in reversed(function.nodes):  # as late as it can be, where that saves handing a value over
        latest = min((level[user] for user in users[node]), default=0)
        if level[node] % 2 and latest % 2 and not node.defines:
            level[node] = latest
    # A check has no users, so it goes with the first nodes that can rely on it.
    occupied = {level[node] for node in function.nodes if not isinstance(node.primitive, p.Require)}
    for node in checks:
        upstream = max((level[source] for source in sources[node]), default=0)
        level[node] = upstream + upstream % 2 if node in hosted else upstream if upstream in occupied else 1
        level[node] = level[node] if level[node] in occupied or level[node] % 2 == 0 else 0
    return level


class _Clusterer(Rebuilder):
    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend = backend
        self.clusters: list[Function] = []
        self.payloads: list[dict[str, Any]] = []  # filled in once all clusters are known

    def inline(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        self.mapped.update(zip(function.parameters, arguments, strict=True))
        level = levels(function, self.backend)
        groups: dict[int, list[Node]] = defaultdict(list)
        for node in function.nodes:
            groups[level[node]].append(node)
        shared = {value for node in function.nodes for value in node.operands if level.get(value.node) != level[node]}  # type: ignore[arg-type]
        shared.update(function.results)
        for number, nodes in sorted(groups.items()):
            if number % 2:
                self._cluster(nodes, shared)
            else:
                self.replay(nodes)
        return [self.new(value) for value in function.results]

    def _cluster(self, nodes: list[Node], shared: set[Value]) -> None:
        defines = frozenset().union(*(node.defines for node in nodes))
        outputs = [value for node in nodes for value in node.outputs if value in shared or node.defines]
        group = Function((), frozenset(), nodes, tuple(outputs))
        shown = {dims.as_symbol(size) for value in group.captures for size in value.type.sizes}
        symbols = _free_symbols(group)
        told = tuple(symbol.dim for symbol in sorted(symbols - shown, key=lambda symbol: symbol.serial))

        inner = Rebuilder()
        inner.mapped.update((value, inner.b.parameter(value.type, symbols)) for value in group.captures)
        inputs = [self.new(value) for value in group.captures]
        if told:
            inner.b.parameter(DimsType(told), symbols)
            inputs.append(self.b.from_dims(told, dtypes.INT64))
        self.clusters.append(inner.b.finish(inner.inline(group, ())))
        self.payloads.append({})

        types = tuple(value.type for value in outputs)
        call = Node(p.Compiled(types, self.backend.loader, self.payloads[-1]), tuple(inputs), (), None)
        self.mapped.update(zip(outputs, self.b.append(call, types, defines)))


def _free_symbols(group: Function) -> frozenset[Atom]:
    """Those of the types too, since a backend sizes its buffers by them."""
    values: Iterable[Value] = [*group.captures, *(value for node in group.walk() for value in node.outputs)]
    inside = group.defines.union(*(region.defines for node in group.walk() for region in node.regions))
    return group.free_symbols.union(*(dims.symbols_of(value.type.sizes) for value in values)) - inside


def compile_clusters(function: Function, backend: Backend) -> Function:
    clusterer = _Clusterer(backend)
    result = clusterer.run(function)
    for payload, compiled in zip(clusterer.payloads, backend.compile(clusterer.clusters), strict=True):
        payload.update(compiled)
    return result
