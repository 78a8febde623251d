"""Merges the matrix products of one value with several constants, such as attention's queries, keys and values."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.rebuild import Rebuilder
from unflow.passes.matching import per_channel, with_constant
from unflow.passes.rewriting import count_uses, shared_constants


class Dense(NamedTuple):
    weights: Array
    bias: Array | None
    result: Value


def _groups(function: Function, shared: set[Value]) -> dict[Node, list[Dense]]:
    """By the first product of each group."""
    users = function.users()
    by_input: dict[Value, list[tuple[Node, Dense]]] = defaultdict(list)
    for node in function.nodes:
        if not isinstance(node.primitive, p.MatMul) or node.output.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
            continue
        x, weights = node.inputs
        if weights.const is None or weights.rank != 2 or weights in shared or not weights.const.size:
            continue
        dense = Dense(weights.const, None, node.output)
        user, *others = users.get(node.output, [None])
        if user is not None and not others and len(user.outputs) == 1:
            shifted = with_constant(user.output, "add")
            if shifted and per_channel(shifted[1]):
                dense = Dense(weights.const, shifted[1].ravel(), user.output)
        by_input[x].append((node, dense))
    return {group[0][0]: [dense for _, dense in group] for group in by_input.values() if len(group) > 1}


class _Merger(Rebuilder):
    def __init__(self, groups: dict[Node, list[Dense]]) -> None:
        super().__init__()
        self.groups = groups
        self.merged: dict[Value, Value] = {}

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if group := self.groups.get(node):
            widths = [dense.weights.shape[1] for dense in group]
            joined = inputs[0] @ self.b.const(np.concatenate([dense.weights for dense in group], 1))
            if any(dense.bias is not None for dense in group):
                biases = (-0.0 if dense.bias is None else dense.bias for dense in group)
                joined += np.concatenate([np.broadcast_to(bias, width) for bias, width in zip(biases, widths)])
            self.merged.update(zip((dense.result for dense in group), self.b.split(joined, -1, widths)))
        if len(node.outputs) == 1 and node.output in self.merged:
            return [self.merged[node.output]]
        return super().visit(node, inputs)


def merge_siblings(function: Function) -> Function:
    shared = shared_constants(count_uses(function))
    regions = [function, *(region for node in function.walk() for region in node.regions)]
    groups = {node: group for region in regions for node, group in _groups(region, shared).items()}
    return _Merger(groups).run(function) if groups else function
