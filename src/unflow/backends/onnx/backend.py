"""The `onnxruntime` backend: each cluster is an ONNX model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.backends import Backend
from unflow.backends.onnx.model import build
from unflow.backends.onnx.support import DEFAULT_OPSET, obstacle
from unflow.core import dtypes
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node
from unflow.ir.types import DimsType
from unflow.runtime.onnxruntime import providers_for


def create(device: str) -> Backend:
    providers_for(device)
    return OnnxRuntime()


class OnnxRuntime(Backend):
    loader = "onnxruntime"

    def decline(self, node: Node) -> str | None:
        """Much of what a file must imitate, at length, is exact and quicker on the host."""
        if isinstance(node.primitive, (p.Kernel, p.Deferred)):
            return "it is a host kernel"
        for value in (*node.operands, *node.outputs, *(value for region in node.regions for value in region.results)):
            if not value.is_ranked and not isinstance(value.type, DimsType):
                return f"{value.type} is no tensor of known rank"
            if value.dtype.kind not in "biuf":
                return f"{dtypes.name_of(value.dtype)} stays on the host"
        return obstacle(node, exporting=False)

    def compile(self, clusters: Sequence[Function]) -> list[dict[str, Any]]:
        return [self._payload(cluster) for cluster in clusters]

    def _payload(self, cluster: Function) -> dict[str, Any]:
        inputs = [f"input{position}" for position in range(len(cluster.parameters))]
        outputs = [f"output{position}" for position in range(len(cluster.results))]
        if not outputs:  # it only checks, and a model must give something
            return {"function": cluster}
        model = build(cluster, inputs, outputs, DEFAULT_OPSET, exporting=False)
        serialized = model.refer("memory", dict.fromkeys(model.weights, 0)).SerializeToString()
        weights = {name: np.ascontiguousarray(array) for name, array in model.weights.items()}
        return {"function": cluster, "model": np.frombuffer(serialized, np.uint8), "weights": weights}
