"""Kernels that pass over each row several times while it is in cache: softmax and normalization."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from unflow.backends.native.codegen import mathlib
from unflow.backends.native.codegen.language import Code, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels import loops
from unflow.backends.native.kernels.base import Kernel, Output
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor, all_reshaped, merged
from unflow.core.dtypes import FLOAT32, INT64
from unflow.ir import dims

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

# Given a row and its length, does the passes, and gives the function from a position and a mask to the results.
Passes = Callable[[Kernel, Pointer, Val], Callable[[Val, Val | None], Val]]


def _over_row(
    k: Code,
    length: Val,
    lanes: int,
    identity: float,
    combine: Callable[[Val, Val], Val],
    term: Callable[[Val, Val | None], Val],
) -> Val:
    total = k.variable(k.const(identity, FLOAT32, lanes))
    for column, mask in k.spans(0, length, lanes):
        items = term(column, mask)
        total.set(combine(total.get(), items if mask is None else k.select(mask, items, identity)))
    return k.fold(total.get(), combine)


@cache
def exponentials(target: Target) -> Routine:
    """Writes exp(row - its maximum), and gives one over their sum."""
    k = Code(target, [[FLOAT32], [FLOAT32], INT64], FLOAT32)
    row, powers, length = k.parameters
    peak = _over_row(k, length, k.lanes, -math.inf, k.max, lambda at, mask: (row + at).load(k.lanes, mask))

    def power(at: Val, mask: Val | None) -> Val:
        (powers + at).store(result := mathlib.exp_nonpositive((row + at).load(k.lanes, mask) - peak), mask)
        return result

    k.ret(1 / _over_row(k, length, k.lanes, 0, operator.add, power))
    return k.finish()


def softmax(length: dims.Size) -> Passes:
    def passes(k: Kernel, row: Pointer, count: Val) -> Callable[[Val, Val | None], Val]:
        powers = k.scratch(FLOAT32, length)
        scale = k.run(exponentials(k.target), row, powers, count)
        return lambda at, mask: (powers + at).load(k.lanes, mask) * scale

    return passes


def normalization(epsilon: float, centered: bool) -> Passes:
    def passes(k: Kernel, row: Pointer, count: Val) -> Callable[[Val, Val | None], Val]:
        wide = 4 * k.lanes

        def average(term: Callable[[Val], Val]) -> Val:
            total = _over_row(k, count, wide, 0, operator.add, lambda at, mask: term((row + at).load(wide, mask)))
            return total / count.to(FLOAT32)

        mean = average(lambda x: x) if centered else 0
        scale = 1 / k.intrinsic("sqrt", average(lambda x: (x - mean) * (x - mean)) + epsilon)
        return lambda at, mask: ((row + at).load(k.lanes, mask) - mean) * scale

    return passes


class RowPasses:
    def __init__(self, kind: str, x: Tensor, passes: Passes) -> None:
        self.kind, self.x, self.passes = kind, x, passes

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        if not (tensors := all_reshaped(self.x.shape, self.x, value, destination)):
            return False
        last = len(self.x.shape) - 1
        (rows, (length,)), (x, value, destination) = merged(tensors, range(last), [last])
        k = plan.kernel()
        with k.tasks(*rows) as indices:
            results = self.passes(k, k.locate(x, indices), count := k.size(length))
            output = Output(k, value, destination, indices)
            for column, mask in k.spans(0, count, k.lanes, k.divides(k.lanes, length)):
                output.write(column, results(column, mask), mask)
        work = loops.cycles(value, k.lanes) + 6 * x.size // k.lanes + 60 * dims.product(rows)
        plan.launch(
            k, dims.product(rows), Cost(self.kind, work, 8 * x.size, loops.traffic(x) + loops.traffic(destination))
        )
        return True
