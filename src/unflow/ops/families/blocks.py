"""Ops that move blocks of an image into its channels or its batch, and back."""

from collections.abc import Sequence

from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.ops.families.shapes import sizes_in
from unflow.ops.families.slicing import paddings_in
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("SpaceToDepth", data_format={"NHWC", "NCHW"})
def space_to_depth(b: Lowering, x: Value, *, block_size: int, data_format: str) -> Value:
    x = b.relayout(x, data_format, "NHWC")
    (n, h, w, c), k = x.shape, block_size
    b.require(dims.divides(k, h) & dims.divides(k, w), "{}x{} does not split into {}x{} blocks", h, w, k, k)
    tiles = b.transpose(b.reshape(x, (n, h // k, k, w // k, k, c)), (0, 1, 3, 2, 4, 5))
    return b.relayout(b.reshape(tiles, (n, h // k, w // k, k * k * c)), "NHWC", data_format)


@lowers("DepthToSpace", data_format={"NHWC", "NCHW"})
def depth_to_space(b: Lowering, x: Value, *, block_size: int, data_format: str) -> Value:
    x = b.relayout(x, data_format, "NHWC")
    (n, h, w, c), k = x.shape, block_size
    b.require(dims.divides(k * k, c), "{} channels do not split into {}x{} blocks", c, k, k)
    tiles = b.transpose(b.reshape(x, (n, h, w, k, k, c // (k * k))), (0, 1, 3, 2, 4, 5))
    return b.relayout(b.reshape(tiles, (n, h * k, w * k, c // (k * k))), "NHWC", data_format)


def _block(b: Lowering, x: Value, sizes: Sequence[Size]) -> Sequence[Size]:
    if x.rank <= len(sizes):
        raise InvalidArgumentError(f"a block of {len(sizes)} axes does not fit {x.type}")
    b.require(dims.product(size > 0 for size in sizes), "the block {} must be positive", tuple(sizes))
    return sizes


def _to_batch(b: Lowering, x: Value, block: Sequence[Size], paddings: Value) -> Value:
    count = len(block)
    x = b.pad(x, [(0, 0), *paddings_in(b, paddings, count), *[(0, 0)] * (x.rank - count - 1)])
    batch, extent, rest = x.shape[0], x.shape[1 : count + 1], x.shape[count + 1 :]
    for size, step in zip(extent, block):
        b.require(dims.divides(step, size), "the padded size {} does not split into blocks of {}", size, step)
    coarse = [size // step for size, step in zip(extent, block)]
    tiles = b.reshape(x, (batch, *(size for pair in zip(coarse, block) for size in pair), *rest))
    perm = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, tiles.rank))
    return b.reshape(b.transpose(tiles, perm), (dims.product(block) * batch, *coarse, *rest))


def _to_space(b: Lowering, x: Value, block: Sequence[Size], crops: Value) -> Value:
    count, cells = len(block), dims.product(block)
    b.require(dims.divides(cells, x.shape[0]), "a batch of {} does not split into blocks of {}", x.shape[0], cells)
    batch, coarse, rest = x.shape[0] // cells, x.shape[1 : count + 1], x.shape[count + 1 :]
    tiles = b.reshape(x, (*block, batch, *coarse, *rest))
    interleaved = (axis for inner in range(count) for axis in (count + 1 + inner, inner))
    tiles = b.transpose(tiles, (count, *interleaved, *range(2 * count + 1, tiles.rank)))
    x = b.reshape(tiles, (batch, *(size * step for size, step in zip(coarse, block)), *rest))
    for axis, (low, high) in enumerate(paddings_in(b, crops, count), 1):
        b.require((low >= 0) & (high >= 0), "the crops {} and {} must not be negative", low, high)
        x = b.slice_axis(x, axis, low, x.shape[axis] - low - high)
    return x


@lowers("SpaceToBatchND", "BatchToSpaceND")
def move_blocks(b: Lowering, x: Value, block: Value, margins: Value, *, op: str) -> Value:
    return (_to_batch if op == "SpaceToBatchND" else _to_space)(b, x, _block(b, x, sizes_in(b, block)), margins)


@lowers("SpaceToBatch", "BatchToSpace")
def move_square_blocks(b: Lowering, x: Value, margins: Value, *, op: str, block_size: int) -> Value:
    x = b.with_rank(x, 4)
    return (_to_batch if op == "SpaceToBatch" else _to_space)(b, x, _block(b, x, [block_size] * 2), margins)
