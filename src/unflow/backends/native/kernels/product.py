"""Dense layers, batched products and direct convolutions: one kernel over rows, taps and panels."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from unflow.backends.native.codegen.language import Int, Pointer, Val
from unflow.backends.native.kernels import loops
from unflow.backends.native.kernels.base import Kernel, Output, Row
from unflow.backends.native.kernels.tiles import Ahead, Reach, Tile
from unflow.backends.native.schedule import Cost, estimate
from unflow.backends.native.tensors import Tensor, merged
from unflow.core.dtypes import FLOAT32, INT64, Array
from unflow.ir import dims
from unflow.ir.dims import Shape, Size

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

PANEL_BYTES = 200_000  # a deeper panel is taken in parts, which stay in the second-level cache beside the next
RESIDENT_BYTES = 300_000  # weights up to this size stay there whole, and the rows stream past them
ROW_BLOCK_BYTES = 24_000  # of those streaming rows, in the first-level cache
TALLEST_BLOCK = 256
ONE_TASK_PRODUCTS = 8_000  # of vectors; so few are not worth sharing out


class Panels(NamedTuple):
    """The right operand as [..., panels, depth, width]."""

    tile: Tile
    tensor: Tensor
    columns: Size
    constant: bool

    @classmethod
    def of_constant(cls, plan: Planner, matrices: Array) -> Panels:
        tile = Tile.for_columns(plan.target, matrices.shape[-1])
        return cls(tile, plan.constant(tile.pack(matrices)), matrices.shape[-1], True)

    @classmethod
    def of_tensor(cls, plan: Planner, matrices: Tensor) -> Panels:
        *batch, depth, columns = matrices.shape
        tile = Tile.for_columns(plan.target, columns)
        count = dims.ceildiv(columns, tile.width)
        if not (matrices.has_dense_rows and count * tile.width == columns and dims.proved(count <= 4)):
            # The extra vector keeps the rows of a panel out of one cache set. No result depends on the padding.
            roomy = plan.buffer(FLOAT32, (*batch, depth, count * tile.width + plan.target.lanes))
            plan.store(matrices, matrices := roomy.along(len(batch) + 1, 0, columns))
        shape = (*batch, count, depth, tile.width)
        view = matrices.restride(shape, lambda a: (a.offset, (*a.strides[:-2], tile.width, a.strides[-2], 1)))
        return cls(tile, view, columns, False)

    @property
    def panel_count(self) -> Size:
        return self.tensor.shape[-3]

    @property
    def nbytes(self) -> Size:
        return dims.product(self.tensor.shape[-3:]) * 4


def write_tile(k: Kernel, tile: Tile, sums: Pointer, output: Output, column: Val, masks: Sequence[Val | None]) -> None:
    """One row of a tile."""
    for vector, mask in enumerate(masks):
        output.write(column + vector * k.lanes, (sums + vector * k.lanes).load(k.lanes), mask)


def panel_masks(k: Kernel, tile: Tile, columns: Size, column: Val) -> list[Val | None]:
    """For each vector of the panel that starts at `column`, the lanes inside the matrix."""
    sure = columns % tile.width // k.lanes if isinstance(columns, int) else 0
    if k.divides(tile.width, columns):
        return [None] * tile.vectors
    left = k.size(columns) - column
    return [
        None if vector < sure else k.first_lanes(left - vector * k.lanes, k.lanes) for vector in range(tile.vectors)
    ]


class Product:
    """`left` is [*batch, *rows, run], read at each of `taps`; it may be lazy if there is one tap.

    The result is [*batch, *rows, columns]; with `grouped`, the one batch axis is stored next to the columns.
    """

    def __init__(self, left: Tensor, right: Panels, batch: int, taps: Shape = (0,), grouped: bool = False) -> None:
        self.right, self.taps, self.grouped = right, taps, grouped
        self.batch, self.source, self.run = left.shape[:batch], left, left.shape[-1]
        self.row_count = dims.product(left.shape[batch:-1])

    @property
    def flops(self) -> Size:
        return 2 * dims.product(self.batch) * self.row_count * self.run * len(self.taps) * self.right.columns

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        if not (outputs := self._by_rows(value, destination)):
            return False
        batch, right, tile = len(self.batch), self.right, self.right.tile
        resident = estimate(right.nbytes) <= RESIDENT_BYTES
        left = self.source if self.source.has_dense_rows or resident else plan.copy(self.source)
        axes = [[axis] for axis in range(batch)], range(batch, len(left.shape) - 1), [len(left.shape) - 1]
        (*_, row_extents, _), (left,) = merged([left], *axes[0], *axes[1:])
        depth, matrices = self.run * len(self.taps), dims.product(self.batch)
        block, group = _blocking(tile, self.row_count, depth, right.panel_count, matrices, resident, plan.threads)
        grid = *self.batch, dims.ceildiv(self.row_count, block), dims.ceildiv(right.panel_count, group)

        k = plan.kernel()
        table = k.scratch(INT64, block)
        with k.tasks(*grid) as (*indices, row_block, panel_group):
            first = row_block * k.size(block)
            count = k.min(k.size(block), k.size(self.row_count) - first)
            self._list_rows(k, left, indices, row_extents, table, block, first, count)
            place_of = _row_places(k, outputs[0].shape[batch:-1], block, first, count)
            pace = Ahead.pace_for(k, tile, count)
            start = panel_group * k.size(group)
            with k.loop(start, k.min(start + k.size(group), k.size(right.panel_count))) as panel:
                if plan.step is not None and resident:
                    # Every other step goes backwards, and so starts with the weights that the first cache still holds.
                    panel = k.select((k.argument(plan.step) & 1).eq(0), panel, k.size(right.panel_count - 1) - panel)
                masks = panel_masks(k, tile, right.columns, column := panel * tile.width)
                weights = k.locate(right.tensor, [*indices, panel])
                for row, height, sums in self._tiles(k, table, block, count, weights, pace):
                    with k.loop(0, height) as line:
                        output = Output(k, outputs[0], outputs[1], [*indices, *place_of(row + line)])
                        write_tile(k, tile, sums + line * tile.width, output, column, masks)
        moved = loops.traffic(left) + loops.traffic(value) + loops.traffic(destination) + right.nbytes
        work = self.flops // (4 * k.lanes) + right.nbytes // 32 + loops.cycles(outputs[0], k.lanes)
        plan.launch(
            k, dims.product(grid), Cost("convolution" if len(self.taps) > 1 else "product", work, self.flops, moved)
        )
        plan.weights.append((estimate(right.nbytes) if right.constant else 0, self.flops))
        return True

    def _by_rows(self, *tensors: Tensor) -> list[Tensor] | None:
        """As [*batch, *rows, columns], with several axes of rows only for padding or a factor for each image."""
        views = [view for view in map(self._as_matrices, tensors) if view is not None]
        if len(views) == len(tensors):
            return views
        batch, last = len(self.batch), len(self.source.shape) - 1
        views = [view for x in tensors if (view := x.reshaped((*self.source.shape[:-1], self.right.columns)))]
        if self.grouped or len(views) < len(tensors):
            return None
        return merged(views, *([axis] for axis in range(batch)), range(batch, last), [last])[1]

    def _as_matrices(self, tensor: Tensor) -> Tensor | None:
        if not self.grouped:
            return tensor.reshaped((*self.batch, self.row_count, self.right.columns))
        view = tensor.reshaped((self.row_count, *self.batch, self.right.columns))
        return view and view.transposed((1, 0, 2))

    def _list_rows(
        self,
        k: Kernel,
        left: Tensor,
        indices: list[Val],
        extents: Shape,
        table: Pointer,
        block: Size,
        first: Val,
        count: Val,
    ) -> None:
        """Fill the table with the addresses of a block's rows. Lazy rows are computed here, into scratch memory."""
        filled = k.variable(0)
        with k.grid([0, *map(k.size, extents[1:])], first, first + count) as position:
            if left.has_dense_rows:
                start = k.locate(left, [*indices, *position])
            else:
                start = k.scratch(FLOAT32, block * self.run) + filled.get() * k.size(self.run)
                row, lanes = Row(k, left, [*indices, *position]), k.lanes_for(self.run, left)
                for column, mask in k.spans(0, k.size(self.run), lanes, k.divides(lanes, self.run)):
                    (start + column).store(row.at(column, lanes, mask), mask)
            table[filled.get()] = start.address
            filled.set(filled.get() + 1)

    def _tiles(
        self, k: Kernel, table: Pointer, block: Size, count: Val, weights: Pointer, pace: Val
    ) -> Iterator[tuple[Val, Val, Pointer]]:
        """Gives the first row, the height and the sums of each finished tile."""
        tile, deepest = self.right.tile, PANEL_BYTES // (4 * self.right.tile.width)
        taps, tap_count, run = k.sizes(self.taps), k.size(len(self.taps)), k.size(self.run)
        stride = k.size(self.right.tensor.strides[-2])

        def multiply(row: Val, height: Val, reach: Reach, panel: Pointer, sums: Pointer, accumulate: Int) -> None:
            depth = reach.run * reach.tap_count
            ahead = Ahead.spread(k, tile, panel + depth * stride, depth, row, pace) if self.right.constant else None
            tile.multiply(k, table + row, height, reach, panel, stride, sums, accumulate=accumulate, ahead=ahead)

        if dims.proved(self.run * len(self.taps) <= deepest):
            sums = k.stack(FLOAT32, tile.height * tile.width)
            with tile.rows(k, count) as (row, height):
                multiply(row, height, Reach(run, 0, taps, tap_count), weights, sums, 0)
                yield row, height, sums
            return
        partial = k.scratch(FLOAT32, block * tile.width)
        parts = dims.maximum(dims.ceildiv(self.run, deepest), 1)
        run_step = k.size(dims.maximum(dims.ceildiv(self.run, parts), 1))
        tap_step = k.size(dims.maximum(dims.floordiv(deepest, self.run), 1))
        with k.loop(0, tap_count, tap_step) as tap, k.loop(0, k.max(run, 1), run_step) as offset:
            reach = Reach(k.min(run_step, run - offset), offset, taps + tap, k.min(tap_step, tap_count - tap))
            panel = weights + (tap * run + offset) * stride
            with tile.rows(k, count) as (row, height):
                multiply(row, height, reach, panel, sums := partial + row * tile.width, tap + offset)
                with k.when((tap + tap_step >= tap_count) & (offset + run_step >= run)):
                    yield row, height, sums


def _row_places(k: Kernel, extents: Shape, block: Size, first: Val, count: Val) -> Callable[[Val], list[Val]]:
    """From the number of a row within its block to its indices. A table saves dividing for each panel."""
    if len(extents) == 1:
        return lambda row: [first + row]
    table, filled = k.scratch(INT64, block * len(extents)), k.variable(0)
    with k.grid([0, *map(k.size, extents[1:])], first, first + count) as position:
        for index in position:
            table[filled.get()] = index
            filled.set(filled.get() + 1)
    return lambda row: [table[row * len(extents) + axis] for axis in range(len(extents))]


@lru_cache(256)
def _blocking(
    tile: Tile, rows: Size, depth: Size, panels: Size, matrices: Size, resident: bool, threads: Size
) -> tuple[Size, Size]:
    """The rows and the panels of one task."""
    if resident:
        block = tile.height * max(2, min(ROW_BLOCK_BYTES // (4 * max(estimate(depth), 1) * tile.height), 8))
        small = rows * depth * panels * tile.vectors < ONE_TASK_PRODUCTS
        return block, dims.select((matrices * rows >= 4 * block * threads) | small, dims.maximum(panels, 1), 1)
    blocks = dims.maximum(dims.ceildiv(rows, TALLEST_BLOCK), 1)
    tasks = matrices * blocks * panels
    uneven = (1 - dims.divides(threads, tasks)) & (tasks < 12 * threads) & (rows >= 4 * tile.height * threads)
    blocks = blocks * dims.select(uneven, threads, 1)
    # A shallow panel is over so soon that finding its task would take as long.
    group = dims.maximum(dims.floordiv(panels, 16 * threads), 1)
    return dims.maximum(dims.ceildiv(rows, blocks * tile.height), 1) * tile.height, group
