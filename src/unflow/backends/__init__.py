"""What computes clusters of the IR. NumPy needs no backend: it is the host."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from unflow.ir.nodes import Function, Node

# Each module has `create(device) -> Backend`.
MODULES = {"native": "native.backend", "onnxruntime": "onnx.backend", "xla": "stablehlo.backend"}


class Backend(ABC):
    loader: str  # the module under `unflow.runtime` whose `load(payload, host)` gives `run(arrays, deadline)`

    @abstractmethod
    def decline(self, node: Node) -> str | None:
        """Why the node must run on the host, or None. The nodes in its regions are asked about on their own."""

    def prepare(self, function: Function) -> Function:
        """The rewrites that only this backend wants."""
        return function

    @abstractmethod
    def compile(self, clusters: Sequence[Function]) -> list[dict[str, Any]]:
        """A payload for each closed function: numbers, text, tuples, dicts and arrays, which the cache stores."""


def create(name: str, device: str = "cpu") -> Backend | None:
    return None if name == "numpy" else importlib.import_module(f"{__name__}.{MODULES[name]}").create(device)
