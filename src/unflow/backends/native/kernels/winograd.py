"""Convolution by minimal filtering along both axes. For a 3x3 filter it needs a quarter of the multiplications."""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from unflow.backends.native.codegen.language import Code, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels import filtering, loops
from unflow.backends.native.kernels.base import Kernel, Output
from unflow.backends.native.kernels.filtering import Filtering
from unflow.backends.native.kernels.product import panel_masks, write_tile
from unflow.backends.native.kernels.tiles import Ahead, Reach, Tile
from unflow.backends.native.schedule import Cost, estimate
from unflow.backends.native.tensors import Tensor, all_reshaped
from unflow.core.dtypes import BOOL, FLOAT32, INT64, UINT64, Array
from unflow.ir import dims
from unflow.ir.dims import Shape, Size
from unflow.ir.primitives import Conv

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

Axes = tuple[Filtering, Filtering]

TRANSFORMED_BYTES = 500_000  # of one block's inputs and sums
STREAMED_BYTES_A_CYCLE = 6
WORTHWHILE = 0.85  # of a direct convolution's time

# An image: its address, a window's top and left, its height and width, its two strides, the two rates, its channels.
WINDOW = [[FLOAT32], *[INT64] * 9]


def best_axes(target: Target, conv: Conv, window: tuple[int, ...], inputs: int, outputs: int) -> Axes | None:
    """The filtering that is quickest for one image, or None if a direct convolution is."""
    size = [estimate(length, 64) for length in conv.size]
    lanes, tile = target.lanes, Tile.for_columns(target, outputs)
    padded_in, padded_out = -(-inputs // lanes) * lanes, -(-outputs // tile.width) * tile.width

    def product(rows: int, matrices: int) -> float:
        multiplying = rows * matrices * inputs * padded_out / (2 * lanes)
        streaming = matrices * inputs * padded_out * 4 / STREAMED_BYTES_A_CYCLE
        return max(multiplying, streaming) + min(multiplying, streaming) / 4

    def cycles(axes: Axes) -> float:
        tiles, points = int(dims.product(_tile_counts(size, axes, conv.dilations))), axes[0].points * axes[1].points
        return product(tiles, points) + tiles * (points * (4 * (padded_in + padded_out) / lanes + 4) + 100)

    down, across = (filtering.choices(taps, 1 in window) for taps in window)
    best = min(itertools.product(down, across), key=cycles, default=None)
    return best if best and cycles(best) < WORTHWHILE * product(math.prod(size), math.prod(window)) else None


def _tile_counts(size: Shape | list[int], axes: Axes, rates: tuple[int, ...]) -> list[Size]:
    """A dilated filter's tiles interleave: each takes every `rate`-th position."""
    return [dims.ceildiv(length, axis.side * rate) * rate for length, axis, rate in zip(size, axes, rates)]


@cache
def _input_routine(target: Target, axes: Axes) -> Routine:
    """Transforms one tile, all channels. Positions outside the image read from a row of zeros."""
    k = Code(target, [*WINDOW, [FLOAT32], [FLOAT32], INT64])
    image, top, left, height, width, row_stride, pixel_stride, down, across, channels, zeros, result, plane = (
        k.parameters
    )
    rows, columns = (axis.points for axis in axes)
    places, halfway = k.stack(INT64, rows * columns), k.stack(FLOAT32, rows * columns * k.lanes)
    xs = k.vector(range(8), INT64) * across + left
    offsets, inside = xs * (pixel_stride * 4), xs.to(UINT64) < width.to(UINT64)
    for row in range(rows):
        y = top + down * row
        addresses = offsets + (image + row_stride * y).address
        chosen = k.select(inside & (y.to(UINT64) < height.to(UINT64)), addresses, zeros.address)
        (places + row * columns).store(chosen.shuffle(range(columns)) if columns > 1 else chosen.lane(0))
    for channel, mask in k.spans(0, channels, k.lanes):
        for x in k.steps(columns, unrolled=rows == 1):
            pixels = [places[x + row * columns].pointer(FLOAT32) + channel for row in range(rows)]
            line = [pixel.load(k.lanes, mask) for pixel in pixels]
            for pixel in pixels:  # the next tile's
                (pixel + pixel_stride * columns).prefetch(3)
            for row, value in enumerate(axes[0].of_input(line)):
                (halfway + (x + row * columns) * k.lanes).store(value)
        for step in k.steps(rows, unrolled=1 in (rows, columns)):
            line = [(halfway + (step * columns + x) * k.lanes).load(k.lanes) for x in range(columns)]
            for x, value in enumerate(axes[1].of_input(line)):
                (result + ((step * columns + x) * plane + channel)).store(value)
    return k.finish()


@cache
def _output_routine(tile: Tile, axes: Axes) -> Routine:
    """From one tile's sums, a plane apart, to its outputs. Tells whether they are all finite."""
    k = Code(tile.target, [[FLOAT32], INT64, [FLOAT32]], BOOL)
    sums, plane, result = k.parameters
    probe = k.variable(k.const(0, FLOAT32, k.lanes))
    with k.loop(0, tile.width, k.lanes) as channel:
        place = k.pointer_variable(sums + channel)
        rows = []
        for _ in range(axes[0].points):
            rows.append(axes[1].of_output([(place.get() + plane * x).load(k.lanes) for x in range(axes[1].points)]))
            place.set(place.get() + plane * axes[1].points)
        for x, column in enumerate(zip(*rows)):
            for y, value in enumerate(axes[0].of_output(column)):
                (result + (channel + (y * axes[1].side + x) * tile.width)).store(value)
                if x in (0, axes[1].side - 1) and y in (0, axes[0].side - 1):  # between them, these see every sum
                    probe.set(k.fma(value, 0, probe.get()))
    k.ret(~probe.get().ne(0).any())
    return k.finish()


@cache
def _direct_routine(tile: Tile, axes: Axes) -> Routine:
    """One tile the slow way. The transforms would spread a NaN or an infinity beyond the windows that hold it."""
    k = Code(tile.target, [*WINDOW, [FLOAT32], [FLOAT32]])
    image, top, left, height, width, row_stride, pixel_stride, down, across, channels, weights, result = k.parameters
    row = k.stack(INT64, 1)
    with k.loop(0, axes[0].side) as y, k.loop(0, axes[1].side) as x:
        sums = result + (y * axes[1].side + x) * tile.width
        sums.store(k.const(0, FLOAT32, tile.width))
        with k.loop(0, axes[0].taps) as dy, k.loop(0, axes[1].taps) as dx:
            at_y, at_x = top + (y + dy) * down, left + (x + dx) * across
            with k.when((at_y >= 0) & (at_y < height) & (at_x >= 0) & (at_x < width)):
                row[0] = (image + (at_y * row_stride + at_x * pixel_stride)).address
                panel = weights + (dy * axes[1].taps + dx) * channels * tile.width
                tile.multiply(k, row, 1, Reach(channels), panel, tile.width, sums, accumulate=1)
    return k.finish()


class Winograd:
    """Produces [batch, height, width, outputs] from a stored image. A task is a block of tiles and some panels."""

    def __init__(self, plan: Planner, image: Tensor, weights: Array, conv: Conv, axes: Axes) -> None:
        self.image, self.conv, self.axes = image, conv, axes
        self.inputs, self.outputs = weights.shape[-2:]
        self.points = axes[0].points * axes[1].points
        self.extents = (image.shape[0], *_tile_counts(conv.size, axes, conv.dilations))
        self.tile = tile = Tile.for_columns(plan.target, self.outputs)
        transform = np.kron(axes[0].of_filter, axes[1].of_filter).astype(np.float32)
        panels = tile.pack(weights.reshape(-1, self.outputs))
        self.weights = plan.constant(transform @ panels.reshape(len(panels), transform.shape[1], -1))
        self.plain_weights, self.zeros = plan.constant(panels), plan.constant(np.zeros(self.inputs, np.float32))

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        shape = (self.image.shape[0], *self.conv.size, self.outputs)
        if not (outputs := all_reshaped(shape, value, destination)):
            return False
        tile, panels, tiles, lanes = self.tile, self.weights.shape[0], dims.product(self.extents), plan.target.lanes
        channels = -(-self.inputs // lanes) * lanes
        block, group = self._blocking(tiles, channels, plan.threads)
        grid = dims.ceildiv(tiles, block), dims.ceildiv(panels, group)

        k = plan.kernel()
        # An odd number of cache lines between planes keeps them out of one cache set.
        planes = [(block * width + 31) // 32 * 32 + 16 for width in (channels, tile.width)]
        spread, sums = (k.scratch(FLOAT32, self.points * plane) for plane in planes)
        table, (spread_plane, sums_plane) = k.scratch(INT64, block), map(k.size, planes)
        square = k.stack(FLOAT32, self.axes[0].side * self.axes[1].side * tile.width)
        with k.tasks(*grid) as (tile_block, panel_group):
            first = tile_block * k.size(block)
            stop = k.min(first + k.size(block), k.size(tiles))
            for number, corner in self._each(k, first, stop):
                table[number] = (row := spread + number * k.size(channels)).address
                k.run(
                    _input_routine(k.target, self.axes),
                    *self._window(k, corner),
                    k.address(self.zeros),
                    row,
                    spread_plane,
                )
            start = panel_group * k.size(group)
            with k.loop(start, k.min(start + k.size(group), k.size(panels))) as panel:
                self._multiply(k, table, stop - first, spread_plane, k.locate(self.weights, [panel]), sums, sums_plane)
                masks = panel_masks(k, tile, self.outputs, column := panel * tile.width)
                for number, corner in self._each(k, first, stop):
                    with k.when(
                        ~k.run(_output_routine(tile, self.axes), sums + number * tile.width, sums_plane, square)
                    ):
                        plain = k.locate(self.plain_weights, [panel])
                        k.run(_direct_routine(tile, self.axes), *self._window(k, corner), plain, square)
                    for position, offset in self._pixels(k, corner):
                        output = Output(k, outputs[0], outputs[1], position)
                        write_tile(k, tile, square + offset * tile.width, output, column, masks)
        flops, weight_bytes = 2 * tiles * self.points * self.inputs * self.outputs, self.weights.size * 4
        moved = loops.traffic(self.image) + loops.traffic(value) + loops.traffic(destination) + weight_bytes
        kind = f"winograd {self.axes[0].side}x{self.axes[1].side}"
        plan.launch(k, dims.product(grid), Cost(kind, flops // (3 * lanes), flops, moved))
        plan.weights.append((estimate(weight_bytes), flops))
        return True

    def _blocking(self, tiles: Size, channels: int, threads: Size) -> tuple[Size, Size]:
        """The tiles and the panels of one task. Few tiles are not split; threads then share the panels."""
        height, panels = self.tile.height, self.weights.shape[0]
        fitting = TRANSFORMED_BYTES // (4 * self.points * (channels + self.tile.width) * height)
        # Weights that do not stay in cache are read again for each block, which is worth a larger one.
        largest = height * max(
            min(fitting, 4), 12 if self.weights.size > 1_000_000 else 4 if self.weights.size > 200_000 else 2
        )
        blocks = dims.maximum(dims.ceildiv(tiles, largest + height // 2), 1)
        by_panels = (blocks < 2 * threads) & dims.divides(threads, panels)
        blocks = dims.select(by_panels, blocks, dims.ceildiv(blocks, threads) * threads)
        group = dims.select(by_panels, dims.floordiv(panels, threads), panels)
        return dims.maximum(dims.ceildiv(tiles, blocks), 1), group

    def _each(self, k: Kernel, first: Val, stop: Val) -> Iterator[tuple[Val, list[Val]]]:
        """Loops over tiles: their number within the block, and the image, row and column of their first output."""
        number = k.variable(0)
        with k.grid([0, *map(k.size, self.extents[1:])], first, stop) as (image, *indices):
            steps = zip(indices, self.axes, self.conv.dilations)
            yield number.get(), [image, *(at // rate * (axis.side * rate) + at % rate for at, axis, rate in steps)]
            number.set(number.get() + 1)

    def _window(self, k: Kernel, corner: list[Val]) -> list[Pointer | Val]:
        image, conv = self.image, self.conv
        sizes = (*image.shape[1:3], *image.strides[1:3], *conv.dilations, self.inputs)
        start = (at - k.size(pad) for at, pad in zip(corner[1:], conv.padding))
        return [k.locate(image, corner[:1]), *start, *map(k.size, sizes)]

    def _pixels(self, k: Kernel, corner: list[Val]) -> Iterator[tuple[list[Val], Val]]:
        """Loops over a tile's outputs that are inside the result: their indices there, and their place in the tile."""
        (image, y, x), (down, across) = corner, self.conv.dilations
        height, width = (
            k.min((k.size(length) - at + (rate - 1)) // rate, axis.side)
            for length, at, rate, axis in zip(self.conv.size, (y, x), (down, across), self.axes)
        )
        with k.loop(0, height) as dy, k.loop(0, width) as dx:
            yield [image, y + dy * down, x + dx * across], dy * self.axes[1].side + dx

    def _multiply(
        self, k: Kernel, table: Pointer, count: Val, plane: Val, weights: Pointer, sums: Pointer, sums_plane: Val
    ) -> None:
        tile, depth = self.tile, k.size(self.inputs)
        pace = Ahead.pace_for(k, tile, count)
        with k.loop(0, self.points) as point, tile.rows(k, count) as (row, height):
            panel, result = weights + point * depth * tile.width, sums + (point * sums_plane + row * tile.width)
            ahead = Ahead.spread(k, tile, panel + depth * tile.width, depth, row, pace)
            tile.multiply(k, table + row, height, Reach(depth, point * plane), panel, tile.width, result, ahead=ahead)
