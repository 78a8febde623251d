"""3x3 convolution by Winograd's minimal filtering: F(4x4, 3x3) needs a quarter of the multiplications."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from unflow.backends.native.codegen.language import Code, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels import loops
from unflow.backends.native.kernels.base import Kernel, Output
from unflow.backends.native.kernels.product import panel_masks, write_tile
from unflow.backends.native.kernels.tiles import Ahead, Reach, Tile
from unflow.backends.native.schedule import Cost, estimate
from unflow.backends.native.tensors import Tensor
from unflow.core.dtypes import FLOAT32, INT64, UINT64, Array
from unflow.ir import dims
from unflow.ir.dims import Shape, Size

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

# With their negatives, zero and infinity. These give a fifth of the error of the usual 1 and 2.
POINTS = {2: (1.0,), 4: (0.6875, 1.5)}
TRANSFORMED_BYTES = 500_000  # of one block's inputs and sums
STREAMED_BYTES_A_CYCLE = 6


def best_side(target: Target, size: Shape, inputs: int, outputs: int) -> int | None:
    """The side of the output tile that is quickest for one image, or None if a direct convolution is."""
    height, width = (estimate(side, 64) for side in size)
    lanes = target.lanes
    tile = Tile.for_columns(target, outputs)
    padded_in, padded_out = -(-inputs // lanes) * lanes, -(-outputs // tile.width) * tile.width

    def cycles(side: int | None) -> float:
        tiles, points = (
            (height * width, 9) if side is None else (-(-height // side) * -(-width // side), (side + 2) ** 2)
        )
        multiplying = tiles * points * inputs * padded_out / (2 * lanes)
        streaming = points * inputs * padded_out * 4 / STREAMED_BYTES_A_CYCLE
        transforming = 0 if side is None else tiles * points * (4 * (padded_in + padded_out) / lanes + 4)
        return max(multiplying, streaming) + min(multiplying, streaming) / 4 + transforming

    return min((None, *POINTS), key=cycles)


@cache
def _matrices(side: int) -> tuple[Array, Array, Array]:
    """The transforms of the input, the filter and the output, by the Cook-Toom construction."""
    points = [0.0, *(sign * point for point in POINTS[side] for sign in (1, -1))]
    others = [[other for other in points if other != point] for point in points]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    filters = [
        [point**n / np.prod([point - root for root in roots]) for n in range(3)] for point, roots in zip(points, others)
    ]
    outputs = [[point**n for point in points] + [float(n == side - 1)] for n in range(side)]
    return np.array(inputs).round(12), np.array([*filters, [0, 0, 1]]), np.array(outputs)


def _combination(k: Code, factors: Sequence[float], values: Sequence[Val]) -> Val:
    terms = sorted(((float(f), v) for f, v in zip(factors, values) if f), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        total = total + value if factor == 1 else total - value if factor == -1 else k.fma(value, factor, total)
    return total


def _spread(k: Code, side: int, line: Sequence[Val]) -> list[Val]:
    """The input transform of one line. A point and its negative share their even and odd terms."""
    matrix = _matrices(side)[0]
    result = [_combination(k, matrix[0], line)]
    for row in matrix[1:-1:2]:
        even, odd = (_combination(k, row[parity::2], line[parity::2]) for parity in (0, 1))
        result += even + odd, even - odd
    return [*result, _combination(k, matrix[-1], line)]


def _gathered(k: Code, side: int, line: Sequence[Val]) -> list[Val]:
    """The output transform of one line."""
    pairs = list(zip(line[1:-1:2], line[2:-1:2]))
    sums, differences = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _combination(k, [row[0], *row[1:-1:2], row[-1]], [line[0], *(differences if n % 2 else sums), line[-1]])
        for n, row in enumerate(_matrices(side)[2])
    ]


@cache
def _input_routine(target: Target, side: int) -> Routine:
    """Transforms one tile, all channels. Positions outside the image read from a row of zeros."""
    k = Code(target, [[FLOAT32], *[INT64] * 6, [FLOAT32], INT64, [FLOAT32], INT64])
    image, top, left, height, width, row_stride, pixel_stride, zeros, channels, destination, plane = k.parameters
    span = range(side + 2)
    corner = image + (top * row_stride + left * pixel_stride)
    places, halfway = k.stack(INT64, len(span) ** 2), k.stack(FLOAT32, len(span) ** 2 * k.lanes)
    offsets = k.vector(range(8), INT64)
    inside = (offsets + left).to(UINT64) < width.to(UINT64)
    for y in span:
        addresses = offsets * (pixel_stride * 4) + (corner + row_stride * y).address
        chosen = k.select(inside & ((top + y).to(UINT64) < height.to(UINT64)), addresses, zeros.address)
        (places + y * len(span)).store(chosen.shuffle(span))
    for channel, mask in k.spans(0, channels, k.lanes):
        with k.loop(0, len(span)) as x:
            column = [(places[x + y * len(span)].pointer(FLOAT32) + channel).load(k.lanes, mask) for y in span]
            for y, value in enumerate(_spread(k, side, column)):
                (halfway + (x + y * len(span)) * k.lanes).store(value)
        with k.loop(0, len(span)) as y:
            row = [(halfway + (y * len(span) + x) * k.lanes).load(k.lanes) for x in span]
            for x, value in enumerate(_spread(k, side, row)):
                (destination + ((y * len(span) + x) * plane + channel)).store(value)
    return k.finish()


@cache
def _output_routine(tile: Tile, side: int) -> Routine:
    """From one tile's sums, a plane apart, to [side, side, width]."""
    k = Code(tile.target, [[FLOAT32], INT64, [FLOAT32]])
    sums, plane, result = k.parameters
    span = range(side + 2)
    with k.loop(0, tile.width, k.lanes) as channel:
        place = k.pointer_variable(sums + channel)
        rows = []
        for _ in span:
            rows.append(_gathered(k, side, [(place.get() + plane * x).load(k.lanes) for x in span]))
            place.set(place.get() + plane * len(span))
        for x, column in enumerate(zip(*rows)):
            for y, value in enumerate(_gathered(k, side, column)):
                (result + (channel + (y * side + x) * tile.width)).store(value)
    return k.finish()


class Winograd:
    """Produces [batch, height, width, outputs] from a stored image. A task is a block of tiles and some panels."""

    def __init__(self, plan: Planner, image: Tensor, weights: Array, size: Shape, padding: Shape, side: int) -> None:
        self.image, self.size, self.padding, self.side = image, size, padding, side
        self.inputs, self.outputs = weights.shape[2:]
        self.points = (side + 2) ** 2
        self.tile = tile = Tile.for_columns(plan.target, self.outputs)
        transform = np.kron(*[_matrices(side)[1]] * 2).astype(np.float32)
        panels = tile.pack(weights.reshape(9 * self.inputs, self.outputs))
        self.weights = plan.constant(transform @ panels.reshape(len(panels), 9, -1))
        self.zeros = plan.constant(np.zeros(self.inputs, np.float32))

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        shape = (self.image.shape[0], *self.size, self.outputs)
        outputs = value.reshaped(shape), destination.reshaped(shape)
        if outputs[0] is None or outputs[1] is None:
            return False
        side, tile, panels = self.side, self.tile, self.weights.shape[0]
        extents = (shape[0], *(dims.ceildiv(length, side) for length in self.size))
        tiles, lanes = dims.product(extents), plan.target.lanes
        channels = -(-self.inputs // lanes) * lanes
        block, group = self._blocking(tiles, channels, plan.threads)
        grid = dims.ceildiv(tiles, block), dims.ceildiv(panels, group)

        k = plan.kernel()
        # An odd number of cache lines between planes keeps them out of one cache set.
        planes = [(block * width + 31) // 32 * 32 + 16 for width in (channels, tile.width)]
        spread, sums = (k.scratch(FLOAT32, self.points * plane) for plane in planes)
        table, (spread_plane, sums_plane) = k.scratch(INT64, block), map(k.size, planes)
        with k.tasks(*grid) as (tile_block, panel_group):
            first = tile_block * k.size(block)
            stop = k.min(first + k.size(block), k.size(tiles))
            for number, (image, y, x) in self._each(k, extents, first, stop):
                table[number] = (row := spread + number * k.size(channels)).address
                k.run(
                    _input_routine(plan.target, side),
                    k.locate(self.image, [image]),
                    *(at * side - k.size(pad) for at, pad in zip((y, x), self.padding)),
                    *map(k.size, (*self.image.shape[1:3], *self.image.strides[1:3])),
                    *(k.address(self.zeros), k.size(self.inputs), row, spread_plane),
                )
            start = panel_group * k.size(group)
            with k.loop(start, k.min(start + k.size(group), k.size(panels))) as panel:
                self._multiply(k, table, stop - first, spread_plane, k.locate(self.weights, [panel]), sums, sums_plane)
                masks = panel_masks(k, tile, self.outputs, column := panel * tile.width)
                square = k.stack(FLOAT32, side * side * tile.width)
                for number, (image, y, x) in self._each(k, extents, first, stop):
                    k.run(_output_routine(tile, side), sums + number * tile.width, sums_plane, square)
                    height, width = (k.min(k.size(n) - at * side, side) for n, at in zip(self.size, (y, x)))
                    with k.loop(0, height) as dy, k.loop(0, width) as dx:
                        output = Output(k, outputs[0], outputs[1], [image, y * side + dy, x * side + dx])
                        write_tile(k, tile, square + (dy * side + dx) * tile.width, output, column, masks)
        flops, weight_bytes = 2 * tiles * self.points * self.inputs * self.outputs, self.weights.size * 4
        moved = loops.traffic(self.image) + loops.traffic(value) + loops.traffic(destination) + weight_bytes
        plan.launch(k, dims.product(grid), Cost(f"winograd {side}x{side}", flops // (3 * lanes), flops, moved))
        plan.weights.append((estimate(weight_bytes), flops))
        return True

    def _blocking(self, tiles: Size, channels: int, threads: Size) -> tuple[Size, Size]:
        """The tiles and the panels of one task. Few tiles are not split; threads then share the panels."""
        height, panels = self.tile.height, self.weights.shape[0]
        fitting = TRANSFORMED_BYTES // (4 * self.points * (channels + self.tile.width) * height)
        largest = height * max(min(fitting, 4), 4 if self.weights.size > 100_000 else 1)
        blocks = dims.maximum(dims.ceildiv(tiles, largest + height // 2), 1)
        by_panels = (blocks < 2 * threads) & dims.divides(threads, panels)
        blocks = dims.select(by_panels, blocks, dims.ceildiv(blocks, threads) * threads)
        return dims.maximum(dims.ceildiv(tiles, blocks), 1), dims.select(
            by_panels, dims.floordiv(panels, threads), panels
        )

    @staticmethod
    def _each(k: Kernel, extents: Shape, first: Val, stop: Val) -> Iterator[tuple[Val, list[Val]]]:
        number = k.variable(0)
        with k.grid([0, *map(k.size, extents[1:])], first, stop) as indices:
            yield number.get(), indices
            number.set(number.get() + 1)

    def _multiply(
        self, k: Kernel, table: Pointer, count: Val, plane: Val, weights: Pointer, sums: Pointer, sums_plane: Val
    ) -> None:
        tile, depth = self.tile, k.size(self.inputs)
        pace = Ahead.pace_for(k, tile, count)
        with k.loop(0, self.points) as point, tile.rows(k, count) as (row, height):
            panel, result = weights + point * depth * tile.width, sums + (point * sums_plane + row * tile.width)
            ahead = Ahead.spread(k, tile, panel + depth * tile.width, depth, row, pace)
            tile.multiply(k, table + row, height, Reach(depth, point * plane), panel, tile.width, result, ahead=ahead)
