"""Turns counted loops over lists into scans over tensors, and moves work out of loops."""

from unflow.ir.containers import ListType
from unflow.ir.nodes import Function
from unflow.passes.loops.batching import batch_steps
from unflow.passes.loops.counting import count_loops
from unflow.passes.loops.dense import read_lists_as_tensors
from unflow.passes.loops.indices import keep_indices_as_values
from unflow.passes.loops.unused import drop_unused


def simplify_loops(function: Function) -> Function:
    if any(node.regions for node in function.nodes):
        function = read_lists_as_tensors(count_loops(keep_indices_as_values(drop_unused(function))))
        return drop_unused(batch_steps(drop_unused(function)))
    has_lists = any(isinstance(value.type, ListType) for node in function.nodes for value in node.outputs)
    return read_lists_as_tensors(function) if has_lists else function
