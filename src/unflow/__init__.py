"""A compiler and runtime for TensorFlow models that needs no TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from unflow.core.errors import (
    DeadlineError,
    InvalidArgumentError,
    InvalidModelError,
    LimitError,
    UnflowError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from unflow.api import Model as Model
    from unflow.api import Signature as Signature
    from unflow.api import load as load
    from unflow.core.specs import RaggedTensor as RaggedTensor
    from unflow.core.specs import SparseTensor as SparseTensor
    from unflow.core.specs import TensorSpec as TensorSpec
    from unflow.graph.builder import GraphBuilder as GraphBuilder
    from unflow.graph.registry import declare_op as declare_op
    from unflow.ops.custom import composite as composite
    from unflow.ops.custom import kernel as kernel
    from unflow.tools.checking import check as check
    from unflow.tools.converting import convert as convert
    from unflow.tools.editing import Draft as Draft
    from unflow.tools.editing import edit as edit
    from unflow.tools.inspecting import inspect as inspect
    from unflow.tools.optimize import optimize as optimize
    from unflow.tools.quantize import quantize as quantize
    from unflow.tools.to_jax import to_jax as to_jax
    from unflow.tools.verifying import verify as verify

# Imported on first use, so that a start pays only for what it calls.
_HOMES = {
    "load": "api",
    "check": "tools.checking",
    "convert": "tools.converting",
    "verify": "tools.verifying",
    "edit": "tools.editing",
    "inspect": "tools.inspecting",
    "Draft": "tools.editing",
    "GraphBuilder": "graph.builder",
    "declare_op": "graph.registry",
    "Model": "api",
    "Signature": "api",
    "composite": "ops.custom",
    "kernel": "ops.custom",
    "RaggedTensor": "core.specs",
    "SparseTensor": "core.specs",
    "TensorSpec": "core.specs",
    "optimize": "tools.optimize",
    "quantize": "tools.quantize",
    "to_jax": "tools.to_jax",
}

__all__ = [
    "DeadlineError",
    "InvalidArgumentError",
    "InvalidModelError",
    "LimitError",
    "UnflowError",
    "UnsupportedError",
]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unflow' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"unflow.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
