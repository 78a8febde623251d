"""Rules that fold padding, cropping and block shuffles into the attributes of convolutions and pools."""

import math

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.passes.matching import is_number, op_of, primitive_of
from unflow.passes.rewriting import Rewriting, rewrite

Pads = tuple[tuple[Size, Size], ...]


def _unpadded(b: Rewriting, x: Value) -> tuple[Value, Pads, Value] | None:
    """An image, its spatial pads and their fill. A 1-D convolution's extra axis may come after the padding."""
    padded = x.inputs[0] if x.made_by(p.Reshape) else x
    if not (pad := padded.made_by(p.Pad)):
        return None
    pads, (image, fill) = pad.pads, padded.inputs
    if padded is not x:
        axis = _inserted_axis(padded.shape, x.shape)
        if axis is None:
            return None
        pads, image = (*pads[:axis], (0, 0), *pads[axis:]), b.expand(image, axis)
    return (image, pads[1:-1], fill) if pads[0] == pads[-1] == (0, 0) else None


def _inserted_axis(shape: Shape, longer: Shape) -> int | None:
    return next((axis for axis in range(1, len(shape)) if (*shape[:axis], 1, *shape[axis:]) == longer), None)


@rewrite(p.Conv, needs=[p.Pad])
def pad_into_conv(b: Rewriting, y: Value) -> Value | None:
    conv, (x, weights) = primitive_of(y), y.inputs
    if not (found := _unpadded(b, x)) or not is_number(found[2], 0):
        return None
    image, pads, _ = found
    padding = tuple(before + low for before, (low, _) in zip(conv.padding, pads))
    return b.emit(conv.replace(padding=padding), image, weights)


@rewrite(p.Pool, needs=[p.Pad])
def pad_into_max_pool(b: Rewriting, y: Value) -> Value | None:
    """Where the fill cannot win, and every window holds some of the image."""
    pool = primitive_of(y)
    if pool.op != "max" or set(pool.dilations) != {1} or not (found := _unpadded(b, y.inputs[0])):
        return None
    image, pads, fill = found
    if not (is_number(fill, -math.inf) or (is_number(fill, 0) and never_negative(image))):
        return None
    padding = tuple(before + low for before, (low, _) in zip(pool.padding, pads))
    for extent, size, stride, window, before in zip(image.shape[1:], pool.size, pool.strides, pool.window, padding):
        margins = (extent - 1, window - 1 - before, extent - 1 - ((size - 1) * stride - before))
        if not all(dims.proved(dims.nonnegative(margin)) for margin in margins):
            return None
    return b.emit(pool.replace(padding=padding), image)


def never_negative(x: Value, depth: int = 4) -> bool:
    if x.const is not None:
        return not dtypes.is_complex(x.dtype) and bool((x.const >= 0).all())
    op = op_of(x)
    if op in ("sigmoid", "exp"):
        return True
    operands = (never_negative(operand, depth - 1) for operand in reversed(x.inputs))
    if depth and op == "max":
        return any(operands)
    return bool(depth and (op == "min" or isinstance(primitive_of(x), (p.Reshape, p.Transpose))) and all(operands))


@rewrite(p.Slice, needs=[p.Conv])
def crop_into_conv(b: Rewriting, y: Value) -> Value | None:
    cut, (x,) = primitive_of(y), y.inputs
    result = x.inputs[0] if x.made_by(p.Reshape) else x
    if not (conv := result.made_by(p.Conv)) or not b.single_use(x) or not b.single_use(result):
        return None
    shape = y.shape
    if result is not x:
        if (axis := _inserted_axis(x.shape, result.shape)) is None:
            return None
        shape = (*shape[:axis], 1, *shape[axis:])
    whole = shape[0] == result.shape[0] and shape[-1] == result.shape[-1]
    if not whole or any(start != 0 for start in cut.starts) or set(cut.steps) != {1}:
        return None
    b.take_origin(result)
    return b.reshape(b.emit(conv.replace(size=shape[1:-1]), *result.inputs), y.shape)


@rewrite(p.Transpose, needs=[p.Conv])
def blocks_into_dilation(b: Rewriting, y: Value) -> Value | None:
    """Blocks of space moved into the batch, convolved and moved back."""
    (blocks,), axes = y.inputs, (y.rank - 2) // 2
    result = blocks.inputs[0] if blocks.made_by(p.Reshape) else blocks
    if not (conv := result.made_by(p.Conv)) or set(conv.strides) != {1} or not b.single_use(result):
        return None
    batched, weights = result.inputs
    shuffled = batched.inputs[0] if batched.made_by(p.Reshape) else batched
    to_batch = (*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), 2 * axes + 1)
    to_space = (axes, *(axis for at in range(axes) for axis in (axes + 1 + at, at)), 2 * axes + 1)
    if shuffled.made_by(p.Transpose) != p.Transpose(to_batch) or primitive_of(y).perm != to_space:
        return None
    (tiles,) = shuffled.inputs
    rates = tiles.shape[2:-1:2]
    if not dims.is_static(rates) or min(map(int, rates), default=0) < 1:
        return None
    if blocks.shape[: axes + 1] != shuffled.shape[: axes + 1]:
        return None
    image, count = _untiled(b, tiles), dims.product(shuffled.shape[: axes + 1])
    before, after = (count, *shuffled.shape[axes + 1 :]), (count, *blocks.shape[axes + 1 :])
    if batched.rank == len(before) + 1 and (axis := _inserted_axis(before, batched.shape)) is not None:
        before, after = batched.shape, (*after[:axis], 1, *after[axis:])
        image, rates = b.expand(image, axis), (*rates[: axis - 1], 1, *rates[axis - 1 :])
    if (before, after) != (batched.shape, result.shape):
        return None
    scaled = {
        name: tuple(item * rate for item, rate in zip(getattr(conv, name), rates))
        for name in ("size", "dilations", "padding")
    }
    b.take_origin(result)
    return b.reshape(b.emit(conv.replace(**scaled), image, weights), y.shape)


def _untiled(b: Rewriting, tiles: Value) -> Value:
    """[n, h / r, r, ..., c] as [n, h, ..., c]."""
    counts, rates = tiles.shape[1:-1:2], tiles.shape[2:-1:2]
    if tiles.made_by(p.Reshape) and (image := tiles.inputs[0]).rank == len(rates) + 2:
        divided = (image.shape[0], *(size // rate for size, rate in zip(image.shape[1:], rates)), image.shape[-1])
        if divided == (tiles.shape[0], *counts, tiles.shape[-1]):
            return image
    return b.reshape(tiles, (tiles.shape[0], *(count * rate for count, rate in zip(counts, rates)), tiles.shape[-1]))


RULES = (blocks_into_dilation, pad_into_conv, pad_into_max_pool, crop_into_conv)
