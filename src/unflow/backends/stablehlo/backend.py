"""What XLA takes. It compiles for fixed shapes, so a cluster is stored as IR and compiled when it is called."""

from collections.abc import Sequence
from typing import Any

from unflow.backends import Backend
from unflow.core import dtypes
from unflow.ir import primitives as p
from unflow.ir.dims import Atom
from unflow.ir.nodes import Function, Node
from unflow.runtime.xla.kernels import KERNELS
from unflow.runtime.xla.settings import find_device
from unflow.runtime.xla.sizes import shaping_symbols
from unflow.runtime.xla.tracing import TRACED

DATA_SHAPES = "a shape depends on the data"


def create(device: str) -> Backend:
    return Xla(find_device(device).platform)


class Xla(Backend):
    loader = "xla"

    def __init__(self, platform: str = "cpu", exporting: bool = False) -> None:
        self.platform, self.exporting = platform, exporting
        self.shaping: frozenset[Atom] | None = None  # known once `prepare` has seen the whole function

    def decline(self, node: Node) -> str | None:
        primitive = node.primitive
        if isinstance(primitive, p.Deferred):
            return f"it needs {primitive.reason}, which only a run can tell"
        values = [*node.operands, *node.outputs, *(value for region in node.regions for value in region.results)]
        if isinstance(primitive, p.ToDims):
            return DATA_SHAPES if self.shaping is None or node.defines & self.shaping else None
        for value in values:
            if value.dtype == dtypes.STRING:
                return "StableHLO has no strings"
            if not value.is_ranked:
                return f"{value.type} is no tensor of known rank"
            if value.dtype.kind not in "biufc" and value.dtype.name != "bfloat16":
                return f"XLA does not compute with {dtypes.name_of(value.dtype)} as TensorFlow does"
        if node.defines or any(region.binds for region in node.regions):
            return DATA_SHAPES
        if isinstance(primitive, p.Kernel) and not (self.exporting and primitive.name in KERNELS):
            return f"StableHLO has no {primitive.name}"
        if type(primitive) not in TRACED:
            return f"StableHLO has no {type(primitive).__name__}"
        return self._by_type(node)

    def _by_type(self, node: Node) -> str | None:
        primitive, kinds = node.primitive, {value.dtype.kind for value in (*node.inputs, *node.outputs)}
        if isinstance(primitive, p.Elementwise) and "c" in kinds and primitive.op == "pow":
            return "XLA defines complex powers of zero in its own way"
        if isinstance(primitive, p.Bitcast) and kinds & {"b", "c"}:
            return "XLA cannot reinterpret booleans or complex numbers"
        if isinstance(primitive, (p.Conv, p.ConvTranspose)) and self.platform != "cpu" and kinds & set("iuc"):
            return "only the CPU convolves integers and complex numbers exactly"
        return None

    def prepare(self, function: Function) -> Function:
        self.shaping = shaping_symbols(function)
        return function

    def compile(self, clusters: Sequence[Function]) -> list[dict[str, Any]]:
        return [{"function": cluster} for cluster in clusters]
