"""Lowers a graph only as far as it can be raised again.

Arithmetic becomes IR, for the passes to work on. Every other node, such as a lookup, a loop or a write to a variable,
stays TensorFlow's own inside a `Foreign` primitive.
"""

from collections.abc import Collection, Mapping, Sequence

from unflow.core import dtypes
from unflow.core.errors import UnsupportedError
from unflow.core.specs import TensorSpec
from unflow.formats import tensors
from unflow.graph import Graph, Node, Tensor
from unflow.graph.order import PLACEHOLDERS, needed
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Size
from unflow.ir.nodes import Function, Origin, Value
from unflow.ir.primitives.control import Typed
from unflow.ir.types import TensorType, Type
from unflow.ops.lowering import Lowering
from unflow.ops.registry import rules
from unflow.transforms.spelling import can_spell

Types = Mapping[Origin, Sequence[Type]]  # of each node's outputs, as lowering the whole graph found them

PASSED_ON = ("Identity", "IdentityN", "NoOp")
# Other ops are opened only if they come back as about one node.
WORTH_OPENING = frozenset({
    "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "Einsum", "SpaceToBatchND", "BatchToSpaceND", "Conv2D",
    "DepthwiseConv2dNative", "Conv2DBackpropInput", "MaxPool",
})  # fmt: skip
MAX_OPENED_NODES = 3
SMALL_BYTES = 1 << 10


class Foreign(Typed):
    """A TensorFlow node as it is, but for its name and inputs. One that is `ordered` sees or changes state."""

    node: Node
    ordered: bool = False

    @property
    def has_effect(self) -> bool:
        return self.ordered

    @property
    def is_repeatable(self) -> bool:
        return not self.ordered and not self.node.op.startswith("Placeholder")


class Opaque(Type):
    """What only foreign nodes can read: a handle, a list, a reference, or a tensor of a quantized type."""

    __slots__ = ("is_reference",)
    dtype = dtypes.VARIANT

    def __init__(self, is_reference: bool) -> None:
        self.is_reference = is_reference


def open_graph(
    graph: Graph, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], types: Types, given: Sequence[Tensor]
) -> Function:
    """A graph whose calls are inlined, as a function without parameters.

    Its results are a placeholder for each input, then the outputs.

    `given` are the constants that TensorFlow replaces when it loads the model.
    """
    specs = {Tensor.parse(spec.tensor): spec for spec in inputs}
    fetches = [Tensor.parse(spec.tensor) for spec in outputs]
    required = {tensor for tensor in specs if not _has_default(graph, tensor, specs)}
    # What computes a default must not run, nor be checked, when the input is fed.
    closed = graph.nodes.keys() - {node.name for node in needed(graph.nodes, fetches, (), specs)}
    b = _Opening(graph, specs, types, closed | {tensor.node for tensor in given})
    feeds = {tensor: b.placeholder(tensor) for tensor in specs if tensor in required}
    return b.finish(b.run(graph.nodes, feeds, [*(Tensor.parse(spec.tensor) for spec in inputs), *fetches]))


def _has_default(graph: Graph, tensor: Tensor, inputs: Collection[Tensor]) -> bool:
    """Whether the graph computes an input that is left out, from constants and the other inputs."""
    if graph.nodes[tensor.node].op in PLACEHOLDERS:
        return False
    upstream = needed(graph.nodes, [tensor], (), {other for other in inputs if other.node != tensor.node})
    if graph.nodes[tensor.node].op == "PlaceholderWithDefault":
        return not any(node.op in PLACEHOLDERS for node in upstream)
    return all(node.op in rules() and node.op not in PLACEHOLDERS and not _is_ordered(node, []) for node in upstream)


class _Opening(Lowering):
    def __init__(self, graph: Graph, inputs: Mapping[Tensor, TensorSpec], types: Types, closed: set[str]) -> None:
        super().__init__(graph.functions)
        self.graph, self.inputs, self.types, self.closed = graph, inputs, types, closed
        self.sizes: dict[Size, Size] = {}  # those of `types` that have a counterpart here
        self.observer = self.observe

    def placeholder(self, tensor: Tensor, *default: Value) -> Value:
        spec, original = self.inputs[tensor], self.graph.nodes[tensor.node]
        shape = spec.shape if spec.strict else None
        attrs = {"dtype": original.output_types[tensor.port], "shape": shape}
        node = Node.create(self.library, tensor.node, "PlaceholderWithDefault" if default else "Placeholder", (), attrs)
        outer, self.origin = self.origin, Origin(node.name, node.op)
        type = TensorType(spec.dtype, shape) if _is_plain(original.output_types[tensor.port]) else Opaque(False)
        value = self.emit(Foreign((type,), node), *default)
        self.origin = outer
        return value

    def _node(self, node: Node, inputs: list[Value]) -> list[Value]:
        if node.op == "PlaceholderWithDefault" and Tensor(node.name) in self.inputs:
            return [self.placeholder(Tensor(node.name), *inputs)]
        if node.op in PASSED_ON and not any(map(_is_reference, inputs)):
            outputs = inputs
        elif node.name in self.closed or (opened := self._opened_node(node, inputs)) is None:
            outputs = self._foreign(node, inputs)
        else:
            outputs = opened
        ports = (Tensor(node.name, port) for port in range(len(outputs)))
        return [self.placeholder(at, value) if at in self.inputs else value for at, value in zip(ports, outputs)]

    def _opened_node(self, node: Node, inputs: list[Value]) -> list[Value] | None:
        if _is_ordered(node, inputs) or any(node.called_functions()) or not all(map(_is_plain, node.output_types)):
            return None
        if any(isinstance(x.type, Opaque) for x in inputs):
            return None
        try:
            with self.region() as trial:
                outputs = super()._node(node, inputs)
        except UnsupportedError:
            return None
        made = sum(not isinstance(step.primitive, (p.Require, p.FromDims, p.ToDims)) for step in trial.nodes)
        if (made > MAX_OPENED_NODES and node.op not in WORTH_OPENING) or not all(map(can_spell, trial.nodes)):
            return None
        if _inflates(node, inputs, outputs):
            return None
        scope = self.scopes[-1]
        scope.nodes += trial.nodes
        scope.shared |= trial.shared
        scope.required |= trial.required
        return outputs

    def _foreign(self, node: Node, inputs: list[Value]) -> list[Value]:
        assert self.origin is not None and node.signature is not None
        found: Sequence[Type | None] = self.types.get(self.origin) or [None] * len(node.output_types)
        references = [port.is_ref for port in node.signature.outputs for _ in range(node.length_of(port))]
        results: list[Type] = []
        for enum, is_reference, type in zip(node.output_types, references, found):
            if is_reference or not _is_plain(enum):
                results.append(Opaque(is_reference))
            elif isinstance(type, TensorType):
                results.append(
                    type.with_sizes(tuple(self.sizes.get(s) if isinstance(s, dims.Dim) else s for s in type.sizes))
                )
            else:
                results.append(TensorType(tensors.numpy_dtype(enum), None))
        return list(self.emit_all(Foreign(tuple(results), node, _is_ordered(node, inputs)), *inputs))

    def observe(self, origin: Origin, outputs: Sequence[Value]) -> None:
        for type, value in zip(self.types.get(origin, ()), outputs):
            if isinstance(type, TensorType) and len(type.sizes) == len(value.type.sizes):
                for found, own in zip(type.sizes, value.type.sizes):
                    if isinstance(found, dims.Dim) and own is not None:
                        self.sizes.setdefault(found, own)


def _is_plain(enum: int) -> bool:
    dtype = tensors.numpy_dtype(enum)
    return dtype not in (dtypes.RESOURCE, dtypes.VARIANT) and tensors.dtype_enum(dtype) == enum


def _is_reference(x: Value) -> bool:
    return isinstance(x.type, Opaque) and x.type.is_reference


def with_callees(node: Node) -> list[Node]:
    """The node, and those of the functions that it calls."""
    library = node.library
    called = library.reachable([node]) if any(node.called_functions()) else ()
    return [node, *(inner for name in called for inner in library[name].unwired_nodes())]


def _is_ordered(node: Node, inputs: Sequence[Value]) -> bool:
    return any(map(_is_reference, inputs)) or any(map(_is_stateful, with_callees(node)))


def _is_stateful(node: Node) -> bool:
    if node.signature is None:
        raise node.error("has an unknown op: declare it first", UnsupportedError)
    return node.signature.stateful or (node.op in rules() and rules()[node.op].writes)


def _inflates(node: Node, inputs: Sequence[Value], outputs: Sequence[Value]) -> bool:
    """Whether folding would make the file larger, as it would for a fill or for weights that are stored narrow."""
    made = [x.const for x in outputs if x.const is not None and x.const.nbytes > SMALL_BYTES]
    if node.op == "Const":
        return any(not any(array.strides) for array in made)
    return sum(array.nbytes for array in made) >= 2 * max(1, sum(x.const.nbytes for x in inputs if x.const is not None))
