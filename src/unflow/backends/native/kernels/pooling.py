"""Max and mean over sliding windows."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from unflow.backends.native.codegen.language import Int, Val
from unflow.backends.native.kernels import loops, scalar
from unflow.backends.native.kernels.base import Output
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor, all_reshaped
from unflow.ir import dims
from unflow.ir.primitives import Pool

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner


class Pooling:
    def __init__(self, image: Tensor, pool: Pool) -> None:
        self.image, self.pool = image, pool

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        image, pool = self.image, self.pool
        *grid, channels = shape = (image.shape[0], *pool.size, image.shape[-1])
        if not (outputs := all_reshaped(shape, value, destination)):
            return False
        k = plan.kernel()
        lanes = k.lanes_for(channels, most=4 if value.expr.weight < 6 else 1)
        functions = scalar.functions(image.dtype)

        def combine(total: Val, x: Val) -> Val:
            if pool.op == "max" and pool.finite:
                return k.select(functions["less"](total, x), x, total)
            return functions["max" if pool.op == "max" else "add"](total, x)

        with k.tasks(*grid) as (number, *position):
            ranges = []
            for axis, (at, taps) in enumerate(zip(position, pool.window)):
                start = at * pool.strides[axis] - k.size(pool.padding[axis])
                ranges.append((k.max(start, 0), k.min(start + taps, k.size(image.shape[axis + 1]))))
            count: Int = 1
            for start, stop in ranges:
                count = k.max(stop - start, 0) * count
            output = Output(k, outputs[0], outputs[1], [number, *position])
            for column, mask in k.spans(0, k.size(channels), lanes, k.divides(lanes, channels)):
                total = k.variable(k.const(pool.start(image.dtype), image.dtype, lanes))
                with ExitStack() as nest:
                    pixel = k.locate(image, [number, *(nest.enter_context(k.loop(*span)) for span in ranges)])
                    total.set(combine(total.get(), (pixel + column).load(lanes, mask)))
                output.write(
                    column, total.get() if pool.op == "max" else total.get() / k.integer(count).to(image.dtype), mask
                )
        reads = dims.product(shape) * dims.product(pool.window)
        moved = loops.traffic(image) + loops.traffic(destination)
        plan.launch(
            k, dims.product(grid), Cost(f"{pool.op} pool", 2 * reads // k.lanes + 10 * dims.product(grid), reads, moved)
        )
        return True
