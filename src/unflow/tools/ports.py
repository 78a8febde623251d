"""The inputs and outputs of an exported file."""

from collections.abc import Mapping

from unflow.compiler.frontend import Frontend
from unflow.compiler.signatures import HAVE_DEFAULTS
from unflow.core.specs import TensorSpec
from unflow.graph import Tensor
from unflow.graph.order import needed
from unflow.runtime.program import Pattern


def ports(specs: Mapping[str, TensorSpec]) -> list[tuple[str, str]]:
    """The name and the tensor of each. Sparse and ragged tensors come in numbered parts."""
    return [
        (f"{key}/{number}" if spec.parts else key, part.tensor)
        for key, spec in specs.items()
        for number, part in enumerate(spec.parts or (spec,))
    ]


def replaceable(frontend: Frontend, signature: str) -> dict[str, Pattern]:
    """The inputs that have a default. The file asks for them, since few runtimes list an optional input."""
    spec, nodes = frontend.signatures[signature], frontend.source.graph.nodes
    fed, fetches = ({Tensor.parse(name) for _, name in ports(side)} for side in (spec.inputs, spec.outputs))
    read = fetches.union(*(node.inputs for node in needed(nodes, fetches, (), fed)))
    shapes = {}
    for key, port in spec.inputs.items():
        node = nodes[(tensor := Tensor.parse(port.tensor)).node]
        if port.optional and not port.parts and tensor in read and node.op in HAVE_DEFAULTS:
            source = nodes[node.inputs[0].node] if node.inputs else node
            rank = source.attr("value").ndim if source.op == "Const" else 0
            shapes[key] = (None,) * rank if port.shape is None else port.shape
    return shapes
