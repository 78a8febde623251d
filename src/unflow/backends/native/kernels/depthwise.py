"""Depthwise convolution. The rows that a window spans wait in a ring in cache, between zeros.

A pointwise convolution that feeds it computes straight into the ring, so its wide result never goes to memory.
"""

from typing import TYPE_CHECKING

from unflow.backends.native.codegen.language import Pointer, Val
from unflow.backends.native.kernels import loops
from unflow.backends.native.kernels.base import Kernel, Output, Row
from unflow.backends.native.kernels.product import Panels, Product, panel_masks
from unflow.backends.native.kernels.tiles import Ahead, Reach
from unflow.backends.native.schedule import Cost, estimate
from unflow.backends.native.tensors import Tensor, all_reshaped
from unflow.core.dtypes import FLOAT32, INT64
from unflow.ir import dims
from unflow.ir.primitives import Conv

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

TALLEST_BAND = 32


class Depthwise:
    """Produces [batch, height, width, channels]. A task is a band of rows and one panel of channels."""

    def __init__(self, image: Tensor, weights: Panels, window: tuple[int, ...], conv: Conv) -> None:
        self.image, self.weights, self.window = image, weights, window
        self.size, self.strides, self.dilations, self.padding = conv.size, conv.strides, conv.dilations, conv.padding
        self.tile, self.channels = weights.tile, image.shape[-1]
        self.span = [(taps - 1) * rate + 1 for taps, rate in zip(window, conv.dilations)]
        most = 8 if self.tile.target.registers == 32 else 6
        width = estimate(conv.size[1], 64)
        self.abreast = min(range(most, 0, -1), key=lambda count: -(-width // count) * (count + 2))  # outputs at once

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        shape = (self.image.shape[0], *self.size, self.channels)
        if not (outputs := all_reshaped(shape, value, destination)):
            return False
        feeder, image = self._feeder(plan)
        tile, panels, rows = self.tile, self.weights.panel_count, self.size[0]
        wanted = dims.ceildiv(4 * plan.threads - 4, dims.maximum(shape[0] * panels, 1))
        bands = dims.maximum(dims.maximum(dims.minimum(wanted, rows // 7), dims.ceildiv(rows, TALLEST_BAND)), 1)
        bands = dims.select(bands > 1, dims.ceildiv(bands, plan.threads) * plan.threads, 1)
        band = dims.maximum(dims.ceildiv(rows, bands), 1)
        grid = shape[0], dims.ceildiv(rows, band), panels

        k = plan.kernel()
        reached = (dims.ceildiv(self.size[1], self.abreast) * self.abreast - 1) * self.strides[1] + self.span[1]
        length = dims.maximum(reached, self.padding[1] + image.shape[2]) * tile.width
        ring, slot = k.scratch(FLOAT32, (self.span[0] + 1) * length), k.size(length)
        height, width, top = k.size(image.shape[1]), k.size(image.shape[2]), k.size(self.padding[0])
        margin = k.size(self.padding[1] * tile.width)
        self._clear(k, ring, slot, margin, width * tile.width)
        starts = k.stack(INT64, self.window[0])
        with k.tasks(*grid) as (number, band_number, panel):
            first = band_number * k.size(band)
            filled = k.variable(0)
            with k.loop(first, k.min(first + k.size(band), k.size(rows))) as y:
                upper = y * self.strides[0] - top
                with k.loop(k.max(filled.get(), upper), k.min(upper + self.span[0], height)) as row:
                    place = ring + (row % self.span[0] * slot + margin)
                    if feeder:
                        self._multiply_row(k, feeder, image, [number, row], panel, place)
                    else:
                        self._copy_row(k, image, [number, row], panel, place)
                    filled.set(row + 1)
                with k.loop(0, self.window[0]) as tap:
                    row = upper + tap * self.dilations[0]
                    starts[tap] = (
                        ring + k.select((row >= 0) & (row < height), row % self.span[0], self.span[0]) * slot
                    ).address
                self._convolve_row(k, starts, outputs[0], outputs[1], [number, y], panel)
        flops = 2 * dims.product(shape) * self.window[0] * self.window[1] + (feeder.flops if feeder else 0)
        moved = loops.traffic(feeder.source if feeder else image) + loops.traffic(destination)
        work = flops // (3 * k.lanes) + loops.cycles(outputs[0], k.lanes)
        plan.launch(
            k, dims.product(grid), Cost("pointwise and depthwise" if feeder else "depthwise", work, flops, moved)
        )
        plan.weights.append((estimate(feeder.right.nbytes) if feeder else 0, flops))
        return True

    def _feeder(self, plan: Planner) -> tuple[Product | None, Tensor]:
        feeder, rest = plan.split(self.image)
        if feeder is None:
            return None, self.image
        if isinstance(feeder, Product) and not feeder.batch and feeder.right.constant and len(feeder.taps) <= 9:
            same_grid = feeder.source.shape[:-1] == self.image.shape[:-1] and feeder.right.tile == self.tile
            if same_grid and feeder.source.has_dense_rows and dims.proved(feeder.run * len(feeder.taps) <= 512):
                return feeder, rest
        self.image = plan.copy(self.image)
        return None, self.image

    def _clear(self, k: Kernel, ring: Pointer, slot: Val, margin: Val, inside: Val) -> None:
        """The margins of each slot, and all of the last, which stands for the rows outside the image."""
        with k.loop(0, self.span[0] + 1) as number:
            stretches = (0, margin), (margin + k.select(number < self.span[0], inside, 0), slot)
            for start, stop in stretches:
                with k.loop(start, stop, k.lanes) as at:
                    (ring + (number * slot + at)).store(k.const(0, FLOAT32, k.lanes))

    def _copy_row(self, k: Kernel, image: Tensor, indices: list[Val], panel: Val, place: Pointer) -> None:
        masks = panel_masks(k, self.tile, self.channels, column := panel * self.tile.width)
        with k.loop(0, k.size(image.shape[2])) as x:
            self._fill_pixel(k, Row(k, image, [*indices, x]), column, masks, place + x * self.tile.width, False)

    def _multiply_row(
        self, k: Kernel, feeder: Product, rest: Tensor, indices: list[Val], panel: Val, place: Pointer
    ) -> None:
        tile, right = self.tile, feeder.right.tensor
        masks = panel_masks(k, tile, self.channels, column := panel * tile.width)
        table, weights = k.stack(INT64, tile.height), k.locate(right, [panel])
        start, step = k.locate(feeder.source, indices), k.size(feeder.source.strides[2])
        reach = Reach(k.size(feeder.run), 0, k.sizes(feeder.taps), k.size(len(feeder.taps)))
        depth, width = reach.run * reach.tap_count, k.size(rest.shape[2])
        tiles = (width + (tile.height - 1)) // tile.height
        pace = Ahead.pace_for(k, tile, tiles * tile.height * k.size(rest.shape[1]))
        with tile.rows(k, width) as (first, height):
            for line in range(tile.height):
                table[line] = (start + (first + line) * step).address
            sums = place + first * tile.width
            ahead = Ahead.spread(
                k, tile, weights + depth * tile.width, depth, indices[1] * tiles * tile.height + first, pace
            )
            tile.multiply(k, table, height, reach, weights, tile.width, sums, ahead=ahead)
            with k.loop(0, height) as x:
                self._fill_pixel(k, Row(k, rest, [*indices, first + x]), column, masks, sums + x * tile.width, True)

    @staticmethod
    def _fill_pixel(k: Kernel, row: Row, column: Val, masks: list[Val | None], pixel: Pointer, in_place: bool) -> None:
        for vector, mask in enumerate(masks):
            place = pixel + vector * k.lanes
            place.store(row.at(column + vector * k.lanes, k.lanes, mask, place.load(k.lanes) if in_place else None))

    def _convolve_row(
        self, k: Kernel, starts: Pointer, value: Tensor, destination: Tensor, indices: list[Val], panel: Val
    ) -> None:
        tile, lanes, across = self.tile, k.lanes, self.window[1]
        channels, width = k.size(self.channels), k.size(self.size[1])
        weights, tap_stride = k.locate(self.weights.tensor, [panel]), k.fixed(self.weights.tensor.strides[-2])
        first = panel * tile.width
        with k.loop(0, width, self.abreast) as x, k.loop(0, k.min(channels - first, tile.width), lanes) as offset:
            mask = None if k.divides(lanes, self.channels) else k.first_lanes(channels - first - offset, lanes)
            sums = [k.variable(k.const(0, FLOAT32, lanes)) for _ in range(self.abreast)]
            for down in k.steps(self.window[0], unrolled=self.window[0] * across <= 9):
                line = starts[down].pointer(FLOAT32) + (x * (self.strides[1] * tile.width) + offset)
                taps = [(weights + ((down * across + tap) * tap_stride + offset)).load(lanes) for tap in range(across)]
                meetings = [
                    (n * self.strides[1] + tap * self.dilations[1], n, tap)
                    for n in range(self.abreast)
                    for tap in range(across)
                ]
                pixels: dict[int, Val] = {}
                for position, n, tap in sorted(meetings):
                    if position not in pixels:
                        pixels[position] = (line + position * tile.width).load(lanes)
                    sums[n].set(k.fma(pixels[position], taps[tap], sums[n].get()))
            finished = k.label()
            for n, total in enumerate(sums):
                if n and not k.divides(self.abreast, self.size[1]):
                    k.jump(finished, x + n >= width)
                Output(k, value, destination, [*indices, x + n]).write(first + offset, total.get(), mask)
            k.fall_to(finished)
