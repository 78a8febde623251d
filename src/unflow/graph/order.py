"""Which nodes a result depends on, and an order to run them in."""

from collections.abc import Container, Iterable, Mapping

from unflow.core.errors import InvalidModelError
from unflow.graph.node import Node, Tensor

PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "LegacyFedInput"})
BACK_EDGES = frozenset({"NextIteration", "RefNextIteration"})


def needed(
    nodes: Mapping[str, Node], fetches: Iterable[Tensor], targets: Iterable[str] = (), fed: Container[Tensor] = ()
) -> list[Node]:
    """The nodes that the fetches and targets need, each after those it needs, and otherwise in the file's order.

    The back edge of a v1 loop is no cycle: its NextIteration node comes after the Merge that reads it.
    """
    depends_on: dict[str, list[str]] = {}
    pending = _sources(nodes, None, fetches, targets, fed)
    while pending:
        name = pending.pop()
        if name not in depends_on:
            node = nodes[name]
            sources = _sources(nodes, node, node.inputs, node.controls, fed)
            pending += sources
            if node.op in ("Merge", "RefMerge"):
                sources = [source for source in sources if nodes[source].op not in BACK_EDGES]
            depends_on[name] = sources

    ordered: list[Node] = []
    finished: dict[str, bool] = {}
    for root in nodes:
        if root not in depends_on or root in finished:
            continue
        finished[root] = False
        path = [(root, iter(depends_on[root]))]
        while path:
            name, remaining = path[-1]
            for source in remaining:
                if source not in finished:
                    finished[source] = False
                    path.append((source, iter(depends_on[source])))
                    break
                if not finished[source]:
                    names = [step for step, _ in path]
                    raise InvalidModelError(describe_cycle(names[names.index(source) :]))
            else:
                path.pop()
                finished[name] = True
                ordered.append(nodes[name])
    return ordered


def describe_cycle(names: list[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:8])
    return f"these nodes form a cycle: {shown}" + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def is_fed_input(nodes: Mapping[str, Node], name: str, fed: Container[Tensor]) -> bool:
    """Whether a control edge from `name` has nothing to wait for: it is a fed placeholder or a function's argument."""
    return Tensor(name, 0) in fed and (name not in nodes or nodes[name].op in PLACEHOLDERS)


def _sources(
    nodes: Mapping[str, Node],
    user: Node | None,
    inputs: Iterable[Tensor],
    controls: Iterable[str],
    fed: Container[Tensor],
) -> list[str]:
    sources = []
    for tensor in inputs:
        if tensor not in fed:
            node = nodes.get(tensor.node)
            if node is None or ((count := node.output_count) is not None and tensor.port >= count):
                raise _dangling(user, str(tensor))
            sources.append(tensor.node)
    for name in controls:
        if not is_fed_input(nodes, name, fed):
            if name not in nodes:
                raise _dangling(user, name)
            sources.append(name)
    return sources


def _dangling(user: Node | None, name: str) -> Exception:
    if user is None:
        return InvalidModelError(f"the graph has no '{name}'")
    return user.error(f"needs '{name}', which does not exist")
