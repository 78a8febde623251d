"""Kernels that go through a row in order: arg-max, running sums, top-k and scatter."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from unflow.backends.native.codegen.language import Val
from unflow.backends.native.kernels import loops, scalar
from unflow.backends.native.kernels.base import Row
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor, merged
from unflow.core import dtypes
from unflow.core.dtypes import INT32
from unflow.ir import dims
from unflow.ir.dims import Shape

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner


def _as_rows(axis: int, tensors: Sequence[Tensor]) -> tuple[Shape, list[Tensor]]:
    """With `axis` last. The tensors may differ in length along it."""
    others = [other for other in range(len(tensors[0].shape)) if other != axis]
    (rows, _), views = merged(tensors, others, [axis])
    return rows, views


def arg_extreme(plan: Planner, op: str, x: Tensor, axis: int, result: Tensor) -> None:
    rows, (x, result) = _as_rows(axis, [x, result])
    k = plan.kernel()
    lanes = k.lanes_for(x.shape[-1], x) if dims.proved(x.shape[-1] > 8) or not isinstance(x.shape[-1], int) else 1
    worst = (dtypes.lowest if op == "max" else dtypes.highest)(x.dtype)
    with k.tasks(*rows) as indices:
        row = Row(k, x, indices)
        best, where = k.variable(k.const(worst, x.dtype, lanes)), k.variable(k.const(0, dtypes.INT64, lanes))
        for column, mask in k.spans(0, k.size(x.shape[-1]), lanes):
            items = row.at(column, lanes, mask)
            better = items > best.get() if op == "max" else items < best.get()
            better = better if mask is None else better & mask
            best.set(k.select(better, items, best.get()))
            where.set(k.select(better, k.vector(range(lanes), dtypes.INT64) + column, where.get()))
        winners = best.get().eq(k.fold(best.get(), getattr(k, op)))
        Row(k, result, indices).store(0, k.fold(k.select(winners, where.get(), 2**62), k.min))
    plan.launch(k, dims.product(rows), Cost(f"arg{op}", loops.cycles(x, lanes) * 2, x.size, loops.traffic(x)))


def cumulate(plan: Planner, op: str, x: Tensor, axis: int, result: Tensor) -> None:
    rows, (x, result) = _as_rows(axis, [x, result])
    k = plan.kernel()
    with k.tasks(*rows) as indices:
        source, target = Row(k, x, indices), Row(k, result, indices)
        total = k.variable(k.const(op == "prod", x.dtype))
        with k.loop(0, k.size(x.shape[-1])) as column:
            item = source.at(column, 1)
            total.set(total.get() + item if op == "sum" else total.get() * item)
            target.store(column, total.get())
    plan.launch(k, dims.product(rows), Cost(f"running {op}", x.size * 3, x.size, 2 * loops.traffic(x)))


def top_k(plan: Planner, x: Tensor, values: Tensor, positions: Tensor) -> None:
    """Keeps the best so far in order. Once they are good, whole vectors of the row are passed over at a glance."""
    wanted = values.shape[-1]
    rows, (x, values, positions) = _as_rows(len(x.shape) - 1, [x, values, positions])
    k = plan.kernel()
    best, places, count = k.scratch(x.dtype, wanted + 1), k.scratch(INT32, wanted + 1), k.size(wanted)

    def beats(a: Val, b: Val) -> Val:
        return (a > b) | (a.ne(a) & b.eq(b))

    with k.tasks(*rows) as indices:
        row, length = Row(k, x, indices), k.size(x.shape[-1])
        for column, mask in k.spans(0, length, lanes := 64):
            items = row.at(column, lanes, mask)
            promising = beats(items, best[count - 1]) | (column < count)
            for lane in k.true_lanes(promising if mask is None else promising & mask):
                position = column + lane
                item, hole = row.at(position, 1), k.variable(k.min(position, count))
                with k.repeat() as placed:
                    k.jump(placed, (at := hole.get()).eq(0))
                    k.jump(placed, ~beats(item, best[at - 1]))
                    best[at], places[at] = best[at - 1], places[at - 1]
                    hole.set(at - 1)
                best[hole.get()], places[hole.get()] = item, position.to(INT32)
        for found, destination in ((best, values), (places, positions)):
            target = Row(k, destination, indices)
            with k.loop(0, count) as column:
                target.store(column, found[column])
    plan.launch(
        k, dims.product(rows), Cost("top-k", loops.cycles(x, k.lanes) + values.size * 100, x.size, loops.traffic(x))
    )


def scatter(plan: Planner, combine: str, target: Tensor, index: Tensor, updates: Tensor) -> None:
    """`target` and `updates` are matrices. It is one task, since rows may repeat."""
    k = plan.kernel()
    count, length = updates.shape
    lanes = k.lanes_for(length, updates)
    with k.loop(0, k.size(count)) as number:
        row = Row(k, target, [k.clamped(Row(k, index, []).at(number, 1), target.shape[0])])
        source = Row(k, updates, [number])
        for column, mask in k.spans(0, k.size(length), lanes, k.divides(lanes, length)):
            items = source.at(column, lanes, mask)
            if combine != "set":
                items = scalar.functions(target.dtype)[combine](row.at(column, lanes, mask), items)
            row.store(column, items, mask)
    plan.launch(k, dims.minimum(target.size, 1), Cost("scatter", 0, updates.size, 3 * loops.traffic(updates)))
