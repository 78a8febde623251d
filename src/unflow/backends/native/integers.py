"""Splits each quantized product into rounding, a product of integers, and scaling.

The first and the last are elementwise, so they join the kernels around them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.backends.native.kernels.dots import INT8, Dot
from unflow.core.dtypes import FLOAT32, INT32, UINT8, Array
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.quantized import Grid, levels
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType
from unflow.ir.windows import Placement

QUANTIZED = (p.QuantizedMatMul, p.QuantizedConv)
KEEP_NAN = ("add", "sub", "mul", "max", "min", "sigmoid", "tanh", "gelu", "gelu_tanh")


class _OfIntegers:
    """Small integers, of which whole lanes lie along the last axis, times constant int8 weights; as int32."""

    def infer(self, *types: TensorType) -> TensorType:
        return super().infer(*(type.with_dtype(INT32) for type in types))  # type: ignore[misc]

    def conditions(self, *types: TensorType) -> tuple[()]:
        return ()  # those of the quantized product have been checked

    def evaluate(self, *arrays: Array) -> Array:
        return super().evaluate(*(array.astype(INT32) for array in arrays))  # type: ignore[misc]


class IntegerMatMul(_OfIntegers, p.MatMul):
    dot: tuple[Any, ...]


class IntegerConv(_OfIntegers, p.Conv):
    """Every tap is inside the image."""

    dot: tuple[Any, ...] = ()


class _Splitter(Rebuilder):
    def __init__(self, dot: Dot) -> None:
        super().__init__()
        self.dot = dot
        # Integers cannot hold NaN, so it goes around them: for each row or image, NaN if it has any, and else zero.
        self.flags: dict[Value, Value] = {}

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        primitive = node.primitive
        if isinstance(primitive, QUANTIZED):
            return [self._split(primitive, *inputs)]
        outputs = super().visit(node, inputs)
        is_elementwise = isinstance(primitive, p.Elementwise) and primitive.op in KEEP_NAN
        if is_elementwise or isinstance(primitive, (p.Pool, p.Slice)):
            self._pass_flag([x for x in inputs if x.const is None or not np.isfinite(x.const).all()], outputs[0])
        return outputs

    def _pass_flag(self, sources: Sequence[Value], y: Value) -> None:
        flags = list(dict.fromkeys(self.flags.get(x) for x in sources))
        if not flags or any(flag is None or flag.shape != flags[0].shape for flag in flags):  # type: ignore[union-attr]
            return
        first, *others = (flag for flag in flags if flag is not None)
        if y.made_by(p.Elementwise):
            fits = first.rank == y.rank and all(x.shape == y.shape for x in sources)
        else:  # the flag of an image holds for any part of it
            cut = y.made_by(p.Slice)
            keeps_batch = y.shape[0] == sources[0].shape[0] and (cut is None or cut.steps[0] == 1)
            fits = keeps_batch and set(first.shape[1:]) == {1}
        if fits:
            self.flags[y] = sum(others, first)

    def _split(self, primitive: p.QuantizedMatMul | p.QuantizedConv, x: Value, weights: Value, scales: Value) -> Value:
        b, dot = self.b, self.dot
        axes = x.rank - 1 if isinstance(primitive, p.QuantizedConv) else 1
        if primitive.grid:
            grid = Grid(*primitive.grid)
            offset = grid.zero if dot.left == UINT8 else grid.zero - 128 if dot.left == INT8 else 0
            small, factor, flag = self._on_grid(x, grid, offset), scales * grid.step, self._flag(x, axes)
        else:
            offset = 128 if dot.left == UINT8 else 0
            whole, step = levels(b, x, (), axes)
            small, factor, flag = b.cast(whole + offset if offset else whole, dot.left), scales, None

        spare = -int(x.shape[-1]) % dot.per_lane
        pads: list[Any] = [*[(0, 0)] * (x.rank - 1), (0, spare)]
        padded = (
            b.const(np.pad(b.static(weights), [*[(0, 0)] * (weights.rank - 2), (0, spare), (0, 0)]))
            if spare
            else weights
        )
        product: p.MatMul | p.Conv = IntegerMatMul(tuple(dot))
        if isinstance(primitive, p.QuantizedConv):
            at = Placement(*primitive.attrs[:4])
            pads[1:-1] = at.pads(x.shape[1:-1], weights.shape[:-2])
            product = IntegerConv(*at[:3], (0,) * len(at.size), 1, tuple(dot))
        sums = b.emit(product, b.pad(small, pads, offset), padded)
        if offset:
            sums -= offset * b.static(weights).reshape(-1, int(weights.shape[-1])).sum(0, np.int32)
        y = b.cast(sums, FLOAT32) * factor
        if flag is None:
            return y * (step + step * 0)  # an infinite step gives NaN
        y += flag
        self.flags[y] = flag
        return y

    def _on_grid(self, x: Value, grid: Grid, offset: int) -> Value:
        b = self.b
        if grid.low == 0 and not grid.divides:  # as after a rectifier. Nothing is negative, so the cast rounds down
            rectified = x.made_by(p.Elementwise) == p.Elementwise("max") and x.inputs[1] is b.const(0, FLOAT32)
            steps = b.minimum(x if rectified else b.maximum(x, 0), grid.high) * grid.inverse + 0.5
            return b.cast(b.cast(steps, INT32) + offset, self.dot.left)
        return b.cast(b.cast(levels(b, x, grid, 0)[0], INT32) + offset, self.dot.left)

    def _flag(self, x: Value, axes: int) -> Value:
        shape = (*x.shape[: x.rank - axes], *[1] * axes)
        if x in self.flags and self.flags[x].shape == shape:
            return self.flags[x]
        return self.b.clip(self.b.reduce("max", x, range(x.rank - axes, x.rank), keep=True), 0, 0)


def split_quantized(function: Function, dot: Dot) -> Function:
    return (
        _Splitter(dot).run(function) if any(isinstance(n.primitive, QUANTIZED) for n in function.walk()) else function
    )
