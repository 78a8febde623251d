"""The register-tiled matrix kernel that dense layers, convolutions and attention all stand on.

The right operand comes in panels, a few vectors wide. A tile is a few rows of the left operand times one panel.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from unflow.backends.native.codegen.language import Code, Int, Pointer, Routine, Val, Variable
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels.dots import Dot
from unflow.core.dtypes import FLOAT32, INT64, UINT8, Array
from unflow.ir.dims import Size

IN_FLIGHT = 8  # independent sums that it takes to keep the multipliers busy
TALLEST = 8  # more rows would need more pointers than there are registers


class Tile(NamedTuple):
    target: Target
    vectors: int
    dot: Dot | None = None  # if the lanes hold small integers

    @classmethod
    def for_columns(cls, target: Target, columns: Size) -> Tile:
        """The shape that wastes the least on padding and on loads."""
        shapes = [cls(target, n) for n in ((4, 3, 5, 2, 1) if target.registers == 32 else (2, 3, 1))]
        if not isinstance(columns, int):
            return shapes[0]
        return min(
            shapes, key=lambda tile: -(-columns // tile.width) * tile.width * (1, 1.25, 1.03, 1, 1, 1)[tile.vectors]
        )

    @property
    def width(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def height(self) -> int:
        return min(TALLEST, (self.target.registers - self.vectors - 1) // self.vectors)

    def pack(self, matrices: Array) -> Array:
        """[..., depth, columns] as [..., panels, depth, width]."""
        *batch, depth, columns = matrices.shape
        packed = np.zeros((*batch, -(-columns // self.width), depth, self.width), np.float32)
        for panel, first in enumerate(range(0, columns, self.width)):
            packed[..., panel, :, : columns - first] = matrices[..., first : first + self.width]
        return packed

    @contextmanager
    def rows(self, k: Code, count: Int) -> Iterator[tuple[Val, Val]]:
        """Loops over tiles: their first row and their height. The last two share what is left, so neither is flat."""
        position = k.variable(0)
        with k.repeat() as done:
            left = count - (first := position.get())
            k.jump(done, left <= 0)
            height = k.select(left <= self.height, left, k.min((left + 1) >> 1, self.height))
            yield first, height
            position.set(first + height)

    def multiply(
        self,
        k: Code,
        rows: Pointer,
        height: Int,
        left: Reach,
        panel: Pointer,
        panel_stride: Int,
        result: Pointer,
        *,
        accumulate: Int = 0,
        ahead: Ahead | None = None,
    ) -> None:
        """result[height, width] = left rows @ panel. `rows` points to the addresses of the rows."""
        taps = left.taps or _no_taps(k)
        ahead = ahead or Ahead(panel, 0)
        k.run(
            _routine(self),
            rows,
            height,
            taps,
            left.tap_count,
            left.first,
            left.run,
            panel,
            panel_stride,
            result,
            accumulate,
            *ahead,
        )


class Reach(NamedTuple):
    """What is read of each row: `run` elements, from `first` plus each of the offsets in `taps`."""

    run: Int
    first: Int = 0
    taps: Pointer | None = None
    tap_count: Int = 1


class Ahead(NamedTuple):
    """Memory to fetch meanwhile, and the bytes to move on by at each step of the depth."""

    start: Pointer
    pace: Int

    @classmethod
    def spread(cls, k: Code, tile: Tile, following: Pointer, depth: Int, row: Val, pace: Val) -> Ahead:
        """The share of the next panel for the tile at `row`, so that a panel's tiles fetch all of it."""
        return cls(following + (row // tile.height * depth * pace >> 2), pace)

    @staticmethod
    def pace_for(k: Code, tile: Tile, rows: Int) -> Val:
        tiles = (k.integer(rows) + (tile.height - 1)) // tile.height
        return k.min((tiles + (tile.width * 4 - 1)) // k.max(tiles, 1), 64)


def _no_taps(k: Code) -> Pointer:
    zero = k.stack(INT64, 1)
    with k.at_entry():
        zero[0] = 0
    return zero


@cache
def _routine(tile: Tile) -> Routine:
    pointer = [FLOAT32]
    k = Code(
        tile.target, [[INT64], INT64, [INT64], INT64, INT64, INT64, pointer, INT64, pointer, INT64, pointer, INT64]
    )
    for height in k.cases(k.parameters[1], range(1, tile.height + 1)):
        _multiply(k, tile, height)
    return k.finish(tile.dot.features if tile.dot else "")


def _multiply(k: Code, tile: Tile, height: int) -> None:
    rows, _, taps, tap_count, first, run, panel, stride, result, accumulate, ahead, pace = k.parameters
    fma, add = (tile.dot.multiply_add, tile.dot.add) if tile.dot else (k.fma, operator.add)
    lanes, zero = k.lanes, k.const(0, FLOAT32, k.lanes)
    places = [(row, vector) for row in range(height) for vector in range(tile.vectors)]
    chains = [{place: k.variable(zero) for place in places} for _ in range(2 if len(places) < IN_FLIGHT else 1)]
    with k.when(accumulate.ne(0)):
        for (row, vector), total in chains[0].items():
            total.set((result + (row * tile.width + vector * lanes)).load(lanes))
    right, fetch = k.pointer_variable(panel), k.pointer_variable(ahead.of(UINT8))

    def step(lefts: list[Pointer], depth: Val, sums: dict[tuple[int, int], Variable]) -> None:
        weights = [(right.get() + vector * lanes).load(lanes) for vector in range(tile.vectors)]
        right.set(right.get() + stride)
        if height > 2:
            fetch.get().prefetch()
            fetch.set(fetch.get() + pace)
        for row, left in enumerate(lefts):
            x = left[depth].splat(lanes)
            for vector, weight in enumerate(weights):
                sums[row, vector].set(fma(x, weight, sums[row, vector].get()))

    with k.loop(0, tap_count) as tap:
        offset = taps[tap] + first
        lefts = [rows[row].pointer(FLOAT32) + offset for row in range(height)]
        even = run & -len(chains)
        with k.loop(0, even, len(chains)) as depth:
            for shift, sums in enumerate(chains):
                step(lefts, depth + shift, sums)
        if len(chains) > 1:
            with k.when(even < run):
                step(lefts, even, chains[0])
    for row, vector in places:
        parts = [sums[row, vector].get() for sums in chains]
        (result + (row * tile.width + vector * lanes)).store(reduce(add, parts))
