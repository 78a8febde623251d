"""The signatures that callers see: the model's own, or one made of the tensors that they name."""

from collections.abc import Sequence

from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.core.specs import SignatureSpec, TensorSpec, dense_parts
from unflow.graph import Graph, Node, Tensor
from unflow.graph.order import PLACEHOLDERS, needed
from unflow.graph.source import Source, TensorInfo
from unflow.ops.registry import rules

HAVE_DEFAULTS = ("PlaceholderWithDefault", "Const")


def describe(
    source: Source, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> dict[str, SignatureSpec]:
    graph = source.graph
    if source.signatures and inputs is None and outputs is None:
        return {
            name: _completed(
                graph,
                SignatureSpec(
                    signature.method,
                    {key: _declared(graph, info) for key, info in signature.inputs.items()},
                    {key: _declared(graph, info) for key, info in signature.outputs.items()},
                    signature.defaults,
                    stateful=False,
                ),
            )
            for name, signature in source.signatures.items()
        }
    outputs = likely_outputs(graph) if outputs is None else outputs
    fetched = {name: _named(graph, name) for name in outputs}
    if inputs is None:
        used = needed(graph.nodes, map(Tensor.parse, outputs))
        inputs = [f"{node.name}:0" for node in used if node.op in PLACEHOLDERS or node.op == HAVE_DEFAULTS[0]]
    fed = {name: _named(graph, name) for name in inputs}
    return {DEFAULT_SIGNATURE: _completed(graph, SignatureSpec("", fed, fetched, {}, stateful=False))}


def likely_outputs(graph: Graph) -> list[str]:
    """The results of the nodes that nothing reads."""
    read = {
        name for node in graph.nodes.values() for name in (*(tensor.node for tensor in node.inputs), *node.controls)
    }
    ends = [node for node in graph.nodes.values() if node.name not in read and node.output_count != 0]
    ends = [node for node in ends if not _writes(node)]
    return [f"{node.name}:0" for node in [node for node in ends if node.inputs] or ends]


def reachable_nodes(graph: Graph, used: Sequence[Node]) -> list[Node]:
    """These nodes, and those of the functions that they call."""
    library = graph.functions
    return [*used, *(node for name in library.reachable(used) for node in library[name].unwired_nodes())]


def _completed(graph: Graph, signature: SignatureSpec) -> SignatureSpec:
    fed = {Tensor.parse(part.tensor) for part in dense_parts(signature.inputs)}
    fetches = [Tensor.parse(part.tensor) for part in dense_parts(signature.outputs)]
    derived = _derived(graph, fed)
    used = needed(graph.nodes, fetches, (), fed - derived)
    read = {*fetches, *(tensor for node in used for tensor in node.inputs)}
    read.update(Tensor(name) for node in used for name in node.controls)

    def is_optional(key: str, spec: TensorSpec) -> bool:
        tensors = [Tensor.parse(part.tensor) for part in spec.parts or (spec,)]
        return key in signature.defaults or all(
            t not in read or t in derived or graph.nodes[t.node].op in HAVE_DEFAULTS for t in tensors
        )

    return signature._replace(
        inputs={key: spec._replace(optional=is_optional(key, spec)) for key, spec in signature.inputs.items()},
        stateful=any(map(_writes, reachable_nodes(graph, used))),
    )


def _derived(graph: Graph, fed: set[Tensor]) -> set[Tensor]:
    """The inputs that the graph computes from the others, as it does the features that it parses from examples."""
    computed = {tensor for tensor in fed if graph.nodes[tensor.node].op not in (*PLACEHOLDERS, *HAVE_DEFAULTS)}
    given = fed - computed
    upstream = needed(graph.nodes, computed, (), given) if computed and given else []
    reads_given = any(tensor in given for node in upstream for tensor in node.inputs)
    return computed if reads_given and not any(node.op in PLACEHOLDERS for node in upstream) else set()


def _writes(node: Node) -> bool:
    return node.op in rules() and rules()[node.op].writes


def _declared(graph: Graph, info: TensorInfo) -> TensorSpec:
    if info.kind != "dense":
        parts = tuple(_named(graph, str(tensor)) for tensor in info.tensors)
        return TensorSpec(info.dtype, info.shape, parts[0].tensor, kind=info.kind, parts=parts)
    spec = _named(graph, str(info.tensors[0]), info.dtype)
    return spec if spec.shape is not None else spec._replace(shape=info.shape, strict=False)


def _named(graph: Graph, name: str, dtype: DType | None = None) -> TensorSpec:
    tensor = Tensor.parse(name)
    node = graph.nodes.get(tensor.node)
    if node is None or tensor.port >= (node.output_count if node.output_count is not None else tensor.port + 1):
        raise InvalidArgumentError(f"the graph has no tensor '{name}'")
    shape = node.attr("shape") if node.op.startswith("Placeholder") else None
    return TensorSpec(node.output_dtypes[tensor.port] if dtype is None else dtype, shape, str(tensor))
