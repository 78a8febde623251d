"""What ONNX can express, found by emitting a node into a graph that is thrown away."""

from collections.abc import Sequence
from typing import Any

from unflow.backends.onnx import rules  # noqa: F401
from unflow.backends.onnx.emitter import Emitter, Pair
from unflow.backends.onnx.graph import Graph, Tensor
from unflow.core import dtypes
from unflow.core.errors import UnsupportedError
from unflow.ir import primitives as p
from unflow.ir.dims import Atom
from unflow.ir.nodes import Function, Node, Value

OPSETS = range(14, 25)
DEFAULT_OPSET = 20  # which most runtimes and providers have
ATTENTION_OPSET = 23


class _Trial(Emitter):
    """Whatever comes from outside the node is a blank, and so is what its regions give."""

    def holder(self, x: Value) -> Any:
        if x.const is None and x not in self.held:
            blank = self.g.tensor(dtypes.real_part(x.dtype) if dtypes.is_complex(x.dtype) else x.dtype)
            self.held[x] = Pair(blank, blank) if dtypes.is_complex(x.dtype) else blank
        return super().holder(x)

    def symbol(self, atom: Atom) -> Tensor:
        return self.g.tensor(dtypes.INT64)

    def region(self, function: Function, arguments: Sequence[Tensor]) -> list[Tensor]:
        return [self[value] for value in function.results]


def obstacle(node: Node, opset: int = DEFAULT_OPSET, exporting: bool = True) -> str | None:
    """Why the node has no ONNX form, or None. The nodes in its regions are asked about on their own."""
    try:
        _Trial(Graph(opset), exporting).emit(node)
    except UnsupportedError as error:
        return error.message
    return None


def suited_opset(function: Function) -> int:
    """A newer one than usual only where it makes the file faster."""
    attends = any(isinstance(node.primitive, p.Attention) for node in function.walk())
    fits = attends and not any(obstacle(node, ATTENTION_OPSET) for node in function.walk())
    return ATTENTION_OPSET if fits else DEFAULT_OPSET
