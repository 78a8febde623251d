"""The part of a graph between chosen tensors."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from unflow.core.errors import InvalidArgumentError
from unflow.formats.tensors import Shape
from unflow.graph import Function, Graph, Node, Tensor
from unflow.graph.order import PLACEHOLDERS, needed
from unflow.transforms.wiring import Names, forward


def prune(graph: Graph, fetches: Iterable[Tensor], targets: Iterable[str] = (), fed: Collection[Tensor] = ()) -> Graph:
    """Only the nodes and functions that the fetches and targets need. A fed tensor comes from a placeholder."""
    nodes = with_placeholders(graph, needed(graph.nodes, fetches, targets, set(fed)), fed)
    return graph.with_nodes(nodes, graph.functions.copy(graph.functions.reachable(nodes)))


def with_placeholders(graph: Graph, nodes: list[Node], fed: Iterable[Tensor]) -> list[Node]:
    """Add a stand-in, under the same name, for each of the graph's nodes that is only there to be fed."""
    present = {node.name for node in nodes}
    ports: dict[str, set[int]] = defaultdict(set)
    for tensor in sorted(fed):
        node = graph.nodes.get(tensor.node)
        if node is None or tensor.port >= len(node.output_types):
            raise InvalidArgumentError(f"the graph has no tensor '{tensor}'")
        if tensor.node not in present:
            ports[tensor.node].add(tensor.port)
    names = Names([*graph.nodes, *present])
    added = []
    for name, wanted in ports.items():
        node = graph.nodes[name]
        types = node.output_types
        if node.op in PLACEHOLDERS:
            added.append(node.replace(controls=()))
        elif wanted == {0}:
            added.append(placeholder(graph, name, types[0]))
        else:  # a placeholder has one output, so a later port needs a node in front
            parts = [placeholder(graph, names.fresh(f"{name}/port"), enum) for enum in types[: max(wanted) + 1]]
            added += [
                *parts,
                forward(graph.functions, name, [Tensor(part.name) for part in parts], types[: len(parts)]),
            ]
    return added + nodes


def placeholder(graph: Graph, name: str, enum: int, shape: Shape = None) -> Node:
    return Node.create(graph.functions, name, "Placeholder", attrs={"dtype": enum, "shape": shape})


def shaped(graph: Graph, shapes: Mapping[Tensor, Shape]) -> Graph:
    """The graph with these shapes on its placeholders."""
    nodes, is_widened = dict(graph.nodes), False
    for tensor, shape in shapes.items():
        node = nodes.get(tensor.node)
        if node is None or node.op not in (*PLACEHOLDERS, "PlaceholderWithDefault"):
            raise InvalidArgumentError(f"'{tensor}' is no placeholder, so its shape cannot be set")
        old = node.attr("shape")
        if old is not None and shape is not None and not _compatible(old, shape):
            raise node.error(f"has the shape {list(old)}, which {list(shape)} contradicts", InvalidArgumentError)
        nodes[node.name] = node.with_attrs({"shape": shape}, without=["_output_shapes"])
        is_widened |= old is not None and (
            shape is None or any(a is not None and b is None for a, b in zip(old, shape))
        )
    graph = graph.with_nodes(nodes.values())
    return _without_recorded_shapes(graph) if is_widened else graph


def _without_recorded_shapes(graph: Graph) -> Graph:
    """TensorFlow trusts the shapes noted on nodes and functions, and folds them into constants."""

    def plain(node: Node) -> Node:
        notes = ["_output_shapes", *["output_shapes"] * node.op.endswith(("If", "Case", "While"))]
        return node.with_attrs({}, without=notes) if any(note in node.proto.attr for note in notes) else node

    library = graph.functions.copy()
    for name, function in graph.functions.items():
        if not function.is_template:
            arguments = [
                (tensor.node, enum) for tensor, enum in zip(function.argument_tensors, function.argument_types)
            ]
            results = list(zip(function.results, function.result_types))
            body = map(plain, function.nodes.values())
            library.add(Function.create(library, name, arguments, body, results, function.control_results))
    return graph.with_nodes(map(plain, graph.nodes.values()), library)


def _compatible(old: tuple[int | None, ...], new: tuple[int | None, ...]) -> bool:
    return len(old) == len(new) and all(a is None or b is None or a == b for a, b in zip(old, new))
