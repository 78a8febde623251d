"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

FUNCTIONS = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "sub",
    "Mul": "mul",
    "RealDiv": "div",
    "Maximum": "max",
    "Minimum": "min",
    "Less": "less",
    "Neg": "neg",
    "Sqrt": "sqrt",
}


@lowers(*FUNCTIONS)
def elementwise(b: Lowering, *operands: Value, op: str) -> Value:
    return b.map(FUNCTIONS[op], *operands)
