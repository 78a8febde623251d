"""The rewrites that only native code wants."""

from collections.abc import Sequence

import numpy as np

from unflow.core.dtypes import FLOAT32, Array
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.rebuild import Rebuilder


def _is_phased(node: Node | None) -> bool:
    if node is None or not isinstance(node.primitive, p.ConvTranspose):
        return False
    weights = node.inputs[1]
    padded = all(dims.proved(pad >= 0) for pad in node.primitive.padding)
    return padded and weights.dtype == FLOAT32 and weights.const is not None and weights.const.size > 0


def by_phases(b: Builder, conv: p.ConvTranspose, x: Value, weights: Array, bias: Array | None = None) -> Value:
    """A transposed convolution as a plain one with a set of output channels for each position within a stride."""
    *window, inputs, outputs = weights.shape
    rank = len(window)
    taps = [((size - 1) * rate) // step + 1 for size, rate, step in zip(window, conv.dilations, conv.strides)]
    spread = np.zeros([*(count * step for count, step in zip(taps, conv.strides)), inputs, outputs], np.float32)
    spread[tuple(slice(0, (size - 1) * rate + 1, rate) for size, rate in zip(window, conv.dilations))] = weights
    split = spread.reshape([*(n for pair in zip(taps, conv.strides) for n in pair), inputs, outputs])
    ordered = split.transpose([*range(0, 2 * rank + 1, 2), *range(1, 2 * rank + 2, 2)])
    filters = np.flip(ordered, tuple(range(rank))).reshape(*taps, inputs, -1)

    size = tuple(dims.ceildiv(n + pad, step) for n, pad, step in zip(conv.size, conv.padding, conv.strides))
    phases = b.emit(p.Conv(size, (1,) * rank, (1,) * rank, tuple(count - 1 for count in taps)), x, b.const(filters))
    phases = phases if bias is None else phases + np.resize(bias, filters.shape[-1])
    phases = b.reshape(phases, (x.shape[0], *size, *conv.strides, outputs))
    woven = b.transpose(
        phases, [0, *(axis + side * rank for axis in range(1, rank + 1) for side in (0, 1)), 2 * rank + 1]
    )
    whole = b.reshape(woven, (x.shape[0], *(n * step for n, step in zip(size, conv.strides)), outputs))
    return b.slice(whole, (0, *conv.padding, 0), (x.shape[0], *conv.size, outputs))


class _Preparer(Rebuilder):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.users = function.users()

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if _is_phased(node):
            return [self._phased(node)]
        if node.primitive == p.Elementwise("add") and _is_phased((x := node.inputs[0]).node):
            bias = inputs[1].const
            if bias is not None and bias.shape == x.shape[-1:] and len(self.users.get(x, ())) == 1:
                return [self._phased(x.node, bias)]  # type: ignore[arg-type]
        return super().visit(node, inputs)

    def _phased(self, node: Node, bias: Array | None = None) -> Value:
        x, weights = node.inputs
        return by_phases(self.b, node.primitive, self.new(x), weights.const, bias)  # type: ignore[arg-type]


def prepare(function: Function) -> Function:
    return _Preparer(function).run(function) if any(map(_is_phased, function.walk())) else function
