"""The fused loops: elementwise ops, broadcasts and data movement in one pass, and reductions over them."""

from functools import cache
from typing import TYPE_CHECKING

from unflow.backends.native.codegen.language import Code, Int, Routine, Val, Variable, size_of
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels import scalar
from unflow.backends.native.kernels.base import Kernel, Output, Row
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor, all_reshaped, merged
from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32, INT64
from unflow.ir import dims
from unflow.ir.dims import Size

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

BLOCK = 2048  # the elements of a long row that make one task
SUMMED_AT_ONCE = 256  # longer float sums go block by block, which keeps their error small


def cycles(tensor: Tensor, lanes: int) -> Size:
    per_vector = 2 + sum(scalar.CYCLES.get(expr.op, 1) for expr in tensor.expr.walk())
    scattered = sum(access.strides[-1] not in (0, 1) for access in tensor.accesses if access.strides)
    return dims.ceildiv(tensor.shape[-1], lanes) * dims.product(tensor.shape[:-1]) * (per_vector + scattered * lanes)


def traffic(tensor: Tensor) -> Size:
    """The bytes that evaluating a lazy tensor reads."""
    return dims.total(
        dims.product(size for size, stride in zip(tensor.shape, expr.access.strides) if stride != 0 or expr.args)
        * size_of(expr.dtype)
        for expr in tensor.expr.walk()
        if expr.access and expr.access.buffer
    )


def fill(plan: Planner, value: Tensor, destination: Tensor) -> None:
    (shape,), (value, destination) = merged([value, destination], range(len(value.shape)))
    if _transposes(plan, value, destination):
        return
    *outer, inner = shape
    k = plan.kernel()
    lanes = k.lanes_for(inner, value)
    short = dims.proved(inner <= BLOCK)
    grid = [*outer] if short and outer else [*outer, dims.ceildiv(inner, BLOCK)]
    with k.tasks(*grid) as indices:
        start: Int = 0 if short else indices[-1] * BLOCK
        stop = k.fixed(inner) if dims.proved(inner <= lanes) else k.size(inner)
        source, target = Row(k, value, indices), Row(k, destination, indices)
        for column, mask in k.spans(
            start, stop if short else k.min(stop, start + BLOCK), lanes, k.divides(lanes, inner)
        ):
            target.store(column, source.at(column, lanes, mask), mask)
    cost = Cost("loop", cycles(value, lanes), 0, traffic(value) + traffic(destination))
    plan.launch(k, dims.product(grid), cost)


def _transposes(plan: Planner, value: Tensor, destination: Tensor) -> bool:
    """A copy whose source runs along another axis than its destination goes by squares."""
    lanes, rank = plan.target.lanes, len(value.shape)
    if (
        value.expr.op != "load"
        or size_of(value.dtype) != 4
        or destination.strides[-1] != 1
        or 1 not in value.strides[:-1]
    ):
        return False
    across = value.strides.index(1)
    if value.strides[-1] in (0, 1) or any(dims.proved(value.shape[axis] < lanes // 2) for axis in (across, -1)):
        return False
    perm = [*(axis for axis in range(rank - 1) if axis != across), across, rank - 1]
    value, destination = value.transposed(perm), destination.transposed(perm)
    *outer, rows, columns = value.shape
    grid = *outer, dims.ceildiv(rows, lanes), dims.ceildiv(columns, lanes)
    k = plan.kernel()
    with k.tasks(*grid) as (*indices, row, column):
        corner = [*indices, row * lanes, column * lanes]
        source, target = k.locate(value, corner), k.locate(destination, corner)
        height, width = (k.min(k.size(size) - at * lanes, lanes) for size, at in ((rows, row), (columns, column)))
        k.run(
            transposer(plan.target),
            source,
            k.size(value.strides[-1]),
            target,
            k.size(destination.strides[-2]),
            width,
            height,
        )
    plan.launch(k, dims.product(grid), Cost("transpose", value.size // 2, 0, value.size * 8))
    return True


@cache
def transposer(target: Target) -> Routine:
    """Copies `rows` by `columns` four-byte elements, each at most a vector's lanes, with the axes swapped."""
    k = Code(target, [[FLOAT32], INT64, [FLOAT32], INT64, INT64, INT64])
    source, source_stride, destination, destination_stride, rows, columns = k.parameters
    lanes = range(k.lanes)
    with k.when((rows + columns).eq(2 * k.lanes)):
        for n, vector in enumerate(k.transposed([(source + source_stride * n).load(k.lanes) for n in lanes])):
            (destination + destination_stride * n).store(vector)
        k.ret()
    square = k.stack(FLOAT32, k.lanes**2)
    with k.loop(0, k.lanes) as line:
        (square + line * k.lanes).store(
            (source + source_stride * k.min(line, rows - 1)).load(k.lanes, k.first_lanes(columns, k.lanes))
        )
    for row, vector in enumerate(k.transposed([(square + row * k.lanes).load(k.lanes) for row in lanes])):
        (square + row * k.lanes).store(vector)
    with k.loop(0, columns) as line:
        (destination + destination_stride * line).store(
            (square + line * k.lanes).load(k.lanes), k.first_lanes(rows, k.lanes)
        )
    return k.finish()


class Reduction:
    """Produces the kept axes of a lazy tensor."""

    def __init__(self, op: str, x: Tensor, axes: tuple[int, ...]) -> None:
        self.op, self.dtype = op, x.dtype
        self.count = dims.product(x.shape[axis] for axis in axes)
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        (self.kept, self.reduced), (self.x,) = merged([x], kept, axes)
        name = {"sum": "add", "mean": "add", "prod": "mul"}.get(op, op)
        self.combine = scalar.functions(x.dtype)[name]
        self.identity = {"add": 0, "mul": 1, "max": dtypes.lowest(x.dtype), "min": dtypes.highest(x.dtype)}[name]
        # Vectors run along the axis that is last in memory, be it kept or reduced.
        last = max((axis for axis, size in enumerate(x.shape) if size != 1), default=-1)
        self.across = last in kept

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        shape = self.kept if self.across else (*self.kept, 1)
        if not (outputs := all_reshaped(shape, value, destination)):
            return False
        k = plan.kernel()
        tasks = (self._across if self.across else self._along)(k, outputs[0], outputs[1])
        flat = self.x.size * (self.x.expr.weight + 1) // k.lanes
        plan.launch(k, tasks, Cost(f"reduce {self.op}", flat + 20 * tasks, self.x.size, traffic(self.x)))
        return True

    def _across(self, k: Kernel, value: Tensor, destination: Tensor) -> Size:
        *outer, columns = self.kept
        rank = len(self.x.shape)
        x = self.x.transposed([*range(len(outer)), *range(len(outer) + 1, rank), len(outer)])
        lanes = k.lanes_for(columns, x, most=4 if x.expr.weight < 8 else 1)
        grid = *outer, dims.ceildiv(columns, lanes)
        with k.tasks(*grid) as (*indices, block):
            column = block * lanes
            mask = None if k.divides(lanes, columns) else k.first_lanes(k.size(columns) - column, lanes)
            total, count = self._blank(k, lanes), k.size(self.count)
            with k.loop(0, count, SUMMED_AT_ONCE) as first:
                part = self._blank(k, lanes)
                with k.grid([*map(k.size, self.reduced)], first, k.min(first + SUMMED_AT_ONCE, count)) as inner:
                    self._add(part, Row(k, x, [*indices, *inner]).at(column, lanes, mask))
                self._add(total, part.get())
            Output(k, value, destination, indices).write(column, self._finished(k, total.get()), mask)
        return dims.product(grid)

    def _along(self, k: Kernel, value: Tensor, destination: Tensor) -> Size:
        *outer, columns = self.reduced
        lanes = k.lanes_for(columns, self.x, most=2)
        with k.tasks(*self.kept) as indices:
            total, length = self._blank(k, lanes), k.size(columns)
            with k.grid([*map(k.size, outer)], 0, k.size(dims.product(outer))) as inner:
                row, step = Row(k, self.x, [*indices, *inner]), SUMMED_AT_ONCE * lanes
                with k.loop(0, length, step) as first:
                    part = self._blank(k, lanes)
                    for column, mask in k.spans(first, k.min(first + step, length), lanes, k.divides(lanes, columns)):
                        items = row.at(column, lanes, mask)
                        self._add(part, items if mask is None else k.select(mask, items, self.identity))
                    self._add(total, part.get())
            Output(k, value, destination, indices).write(0, self._finished(k, k.fold(total.get(), self.combine)))
        return dims.product(self.kept)

    def _blank(self, k: Kernel, lanes: int) -> Variable:
        return k.variable(k.const(self.identity, self.dtype, lanes))

    def _add(self, total: Variable, items: Val) -> None:
        total.set(self.combine(total.get(), items))

    def _finished(self, k: Kernel, total: Val) -> Val:
        return total / k.size(self.count).to(self.dtype) if self.op == "mean" else total
