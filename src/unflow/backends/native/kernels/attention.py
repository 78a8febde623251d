"""Attention in one kernel: a few rows of scores at a time, which never leave the cache."""

from typing import TYPE_CHECKING

from unflow.backends.native.codegen.language import Pointer, Val
from unflow.backends.native.kernels import loops, rows
from unflow.backends.native.kernels.base import Kernel, Row
from unflow.backends.native.kernels.product import panel_masks
from unflow.backends.native.kernels.tiles import Reach, Tile
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor
from unflow.core.dtypes import FLOAT32, INT64
from unflow.ir import dims

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

QUERIES_AT_ONCE = 24
QUERIES_A_TASK = 192


def attend(plan: Planner, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """All but the bias are stored with dense rows, as [batch, heads, length, depth]."""
    batch, heads, length, depth = queries.shape
    *_, reach, width = values.shape
    # Heads lie side by side, as the layer that follows wants them.
    result = plan.buffer(FLOAT32, (batch, length, heads, width)).transposed((0, 2, 1, 3))
    across, down = Tile.for_columns(plan.target, reach), Tile.for_columns(plan.target, width)
    key_panels, value_panels = dims.ceildiv(reach, across.width), dims.ceildiv(width, down.width)
    stride = key_panels * across.width + plan.target.lanes
    grid = batch, heads, dims.ceildiv(length, QUERIES_A_TASK)

    k = plan.kernel()
    packed_keys = k.scratch(FLOAT32, key_panels * depth * across.width)
    packed_values = k.scratch(FLOAT32, value_panels * reach * down.width)
    scores, scales = k.scratch(FLOAT32, QUERIES_AT_ONCE * stride), k.stack(FLOAT32, QUERIES_AT_ONCE)
    query_rows, score_rows = k.stack(INT64, QUERIES_AT_ONCE), k.stack(INT64, QUERIES_AT_ONCE)
    sums = k.stack(FLOAT32, max(tile.height * tile.width for tile in (across, down)))
    key_count, key_depth, score_stride = k.size(reach), k.size(depth), k.size(stride)
    with k.tasks(*grid) as (*head, part):
        _pack_keys(k, across, keys, head, packed_keys)
        _pack_values(k, down, values, head, packed_values)
        stop = k.min((part + 1) * QUERIES_A_TASK, k.size(length))
        with k.loop(part * QUERIES_A_TASK, stop, QUERIES_AT_ONCE) as first:
            count = k.min(stop - first, QUERIES_AT_ONCE)
            with k.loop(0, count) as row:
                query_rows[row] = k.locate(queries, [*head, first + row]).address
                score_rows[row] = (scores + row * score_stride).address
            with k.loop(0, key_count, across.width) as column, across.rows(k, count) as (top, height):
                masks = panel_masks(k, across, reach, column)
                panel = packed_keys + column * key_depth
                across.multiply(k, query_rows + top, height, Reach(key_depth), panel, across.width, sums)
                with k.loop(0, height) as line:
                    added = bias and Row(k, bias, [*head, first + top + line])
                    for vector, mask in enumerate(masks):
                        at = vector * k.lanes
                        score = (sums + (line * across.width + at)).load(k.lanes) * scale
                        score = score + added.at(column + at, k.lanes, mask) if added else score
                        (scores + ((top + line) * score_stride + column + at)).store(score)
            with k.loop(0, count) as row:
                line_of_scores = scores + row * score_stride
                scale_of_row = k.run(rows.exponentials(k.target), line_of_scores, line_of_scores, key_count)
                scales[row] = k.select(key_count > 0, scale_of_row, 0)
            with k.loop(0, k.size(width), down.width) as column, down.rows(k, count) as (top, height):
                masks = panel_masks(k, down, width, column)
                panel = packed_values + column * key_count
                down.multiply(k, score_rows + top, height, Reach(key_count), panel, down.width, sums)
                with k.loop(0, height) as line:
                    target = k.locate(result, [*head, first + top + line]) + column
                    for vector, mask in enumerate(masks):
                        total = (sums + (line * down.width + vector * k.lanes)).load(k.lanes)
                        (target + vector * k.lanes).store(total * scales[top + line], mask)
    flops = 2 * batch * heads * length * reach * (depth + width)
    moved = dims.total(map(loops.traffic, (queries, keys, values, result)))
    plan.launch(k, dims.product(grid), Cost("attention", flops // (3 * k.lanes) + moved // 32, flops, moved))
    plan.weights.append((0, flops))
    return result


def _pack_keys(k: Kernel, tile: Tile, keys: Tensor, head: list[Val], packed: Pointer) -> None:
    count, depth, stride = (k.size(size) for size in (*keys.shape[2:], keys.strides[2]))
    with k.loop(0, count, k.lanes) as key, k.loop(0, depth, k.lanes) as at:
        target = packed + (key // tile.width * (depth * tile.width) + at * tile.width + key % tile.width)
        extents = k.min(count - key, k.lanes), k.min(depth - at, k.lanes)
        k.run(loops.transposer(k.target), k.locate(keys, [*head, key]) + at, stride, target, tile.width, *extents)


def _pack_values(k: Kernel, tile: Tile, values: Tensor, head: list[Val], packed: Pointer) -> None:
    count = k.size(values.shape[2])
    with k.loop(0, k.size(values.shape[3]), tile.width) as column:
        masks = panel_masks(k, tile, values.shape[3], column)
        with k.loop(0, count) as key:
            source, target = k.locate(values, [*head, key]) + column, packed + (column * count + key * tile.width)
            for vector, mask in enumerate(masks):
                (target + vector * k.lanes).store((source + vector * k.lanes).load(k.lanes, mask))
