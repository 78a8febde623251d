"""Convolution, pooling and resizing, with the channels first."""

import math
from functools import partial
from typing import Any

import numpy as np

from unflow.backends.onnx.emitter import Emitter, Ordered, channels_first, emits, permuted
from unflow.backends.onnx.graph import Tensor
from unflow.backends.onnx.rules.moves import padded, sliced
from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32, Array
from unflow.core.errors import UnsupportedError
from unflow.ir import dims, windows
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Node, Value

WIDE = 16  # channels; fewer do not fill the blocks in which runtimes convolve


def _pads(at: windows.Placement, extent: Shape, window: Shape) -> list[tuple[Size, Size]]:
    """Numbers wherever they give the same size as the least padding does."""
    pads = at.pads(extent, window)
    for axis, (before, after) in enumerate(pads):
        if isinstance(before, int) and not isinstance(after, int):
            tried = range(int(windows.span(window[axis], at.dilations[axis])))
            fitting = (n for n in tried if _fitted(at, axis, extent, window, before + n) == at.size[axis])
            pads[axis] = before, next(fitting, after)
    return pads


def _fitted(at: windows.Placement, axis: int, extent: Shape, window: Shape, border: Size) -> Size:
    return (extent[axis] + border - windows.span(window[axis], at.dilations[axis])) // at.strides[axis] + 1


def _geometry(at: windows.Placement, extent: Shape, window: Shape) -> tuple[dict[str, Any] | None, Shape]:
    """The attributes for the padding, if they can state it, and the sizes that ONNX then gives."""
    pads = _pads(at, extent, window)
    sizes = tuple(_fitted(at, axis, extent, window, sum(amounts)) for axis, amounts in enumerate(pads))
    amounts = [pair[side] for side in (0, 1) for pair in pads]
    if all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        return {"pads": amounts}, sizes
    overlapping = all(int(taps) >= stride for taps, stride in zip(window, at.strides))
    if (
        set(at.dilations) == {1}
        and overlapping
        and at == windows.place(extent, window, at.strides, at.dilations, "SAME")
    ):
        return {"auto_pad": "SAME_UPPER"}, at.size
    return None, sizes


def _cropped(e: Emitter, x: Tensor, have: Shape, y: Value) -> Ordered:
    order = channels_first(y.rank)
    shape = permuted(y.shape, order)
    return Ordered(sliced(e, x, (*shape[:2], *have), (0,) * y.rank, shape, (1,) * y.rank), order)


def _is_empty(node: Node) -> bool:
    return any(value.size == 0 for value in (*node.inputs, node.output))


def _blank(e: Emitter, y: Value) -> Tensor:
    return e.g.constant(0, y.dtype).expand(e.sizes(y.shape))


def take_bias(e: Emitter, y: Value) -> tuple[Value, Array | None]:
    if y.dtype != FLOAT32 or not isinstance(channels := y.shape[-1], int):
        return y, None
    y, bias = e.absorb(y, "add", lambda bias: math.prod(bias.shape[:-1]) == 1)
    return y, None if bias is None else np.broadcast_to(bias.ravel(), channels)


@emits(p.Conv)
def conv(e: Emitter, node: Node, x: Value, weights: Value) -> Any:
    if _is_empty(node):
        return _blank(e, node.output)
    made, rank = node.typed(p.Conv), x.rank
    if x.dtype != FLOAT32 and not dtypes.is_half(x.dtype) and e.exporting:
        return e.composed(partial(_conv_by_patches, made), x, weights)
    if not dtypes.is_float(x.dtype):
        raise UnsupportedError("ONNX Runtime convolves only floats")
    order = (rank - 1, rank - 2, *range(rank - 2))
    terms = [(e.ordered(x, channels_first(rank)), e.ordered(weights, order))]
    if made.groups == 1 and weights.const is not None and len(e.readers(weights)) == 1 and _is_wide_join(e, x):
        parts = np.split(weights.const.transpose(order), [int(x.inputs[0].shape[-1])], 1)
        terms = [(e.ordered(image, channels_first(rank)), e.g.constant(part)) for image, part in zip(x.inputs, parts)]
    return convolve(e, made, terms, x.shape[1:-1], weights.shape[:-2], node.output)


def _is_wide_join(e: Emitter, x: Value) -> bool:
    """Two images side by side for one reader, as in a U-Net. Adding their convolutions saves copying them."""
    widths = [part.shape[-1] for part in x.inputs] if x.made_by(p.Concat) == p.Concat(x.rank - 1) else []
    is_wide = len(widths) == 2 and all(isinstance(width, int) and width >= WIDE for width in widths)
    return is_wide and x.dtype == FLOAT32 and len(e.readers(x)) == 1


def convolve(
    e: Emitter, made: p.Conv, terms: list[tuple[Tensor, Tensor]], extent: Shape, window: Shape, y: Value
) -> Any:
    """The sum of each image's convolution with its filters."""
    at = windows.Placement(*made.attrs[:4])
    padding, sizes = _geometry(at, extent, window) if dims.is_static(window) else (None, ())
    if padding is None:
        pads = at.pads(extent, window)
        terms = [(padded(e, x, [(0, 0), (0, 0), *pads]), filters) for x, filters in terms]
        sizes = tuple(_fitted(at, axis, extent, window, sum(amounts)) for axis, amounts in enumerate(pads))
    attrs: dict[str, Any] = (padding or {}) | ({"kernel_shape": window} if dims.is_static(window) else {})
    y, bias = take_bias(e, y)
    attrs |= {"strides": at.strides, "dilations": at.dilations, "group": made.groups}
    first, *others = terms
    result = e.g.op("Conv", *first, *([] if bias is None else [bias]), **attrs)
    result = sum((e.g.op("Conv", *term, **attrs) for term in others), result)
    return e.hold(y, _cropped(e, result, sizes, y))


def _conv_by_patches(made: p.Conv, b: Builder, x: Value, weights: Value) -> Value:
    seen = windows.patches(b, x, weights.shape[:-2], windows.Placement(*made.attrs[:4]))
    *outer, taps, _ = seen.shape
    rows, depth, width = dims.product(outer), weights.shape[-2], weights.shape[-1] // made.groups
    left = b.transpose(b.reshape(seen, (rows, taps, made.groups, depth)), (2, 0, 1, 3))
    right = b.transpose(b.reshape(weights, (taps * depth, made.groups, width)), (1, 0, 2))
    product = b.reshape(left, (made.groups, rows, taps * depth)) @ right
    return b.reshape(b.transpose(product, (1, 0, 2)), (*outer, weights.shape[-1]))


@emits(p.ConvTranspose)
def conv_transpose(e: Emitter, node: Node, x: Value, weights: Value) -> Any:
    made, rank, y = node.typed(p.ConvTranspose), x.rank, node.output
    if _is_empty(node):
        return _blank(e, y)
    if not dtypes.is_float(x.dtype):
        raise UnsupportedError("ONNX Runtime convolves only floats")
    spans = map(windows.span, weights.shape[:-2], made.dilations)
    whole = [(length - 1) * stride + span for length, stride, span in zip(x.shape[1:-1], made.strides, spans)]
    crops = [(before, full - before - size) for before, full, size in zip(made.padding, whole, made.size)]
    amounts = [pair[side] for side in (0, 1) for pair in crops]
    operands: list[Any] = [
        e.ordered(x, channels_first(rank)),
        e.ordered(weights, (rank - 2, rank - 1, *range(rank - 2))),
    ]
    attrs: dict[str, Any] = {"strides": made.strides, "dilations": made.dilations}
    if all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        y, bias = take_bias(e, y)
        result = e.g.op("ConvTranspose", *operands, *([] if bias is None else [bias]), pads=amounts, **attrs)
    else:
        grown = [(0, 0), (0, 0), *((dims.maximum(-low, 0), dims.maximum(-high, 0)) for low, high in crops)]
        result = padded(e, e.g.op("ConvTranspose", *operands, **attrs), grown)
        starts = e.sizes(dims.maximum(low, 0) for low, _ in crops)
        result = e.g.op("Slice", result, starts, starts + e.sizes(made.size), list(range(2, rank)))
    return e.hold(y, Ordered(result, channels_first(rank)))


@emits(p.Pool)
def pool(e: Emitter, node: Node, x: Value) -> Any:
    g, made, y = e.g, node.typed(p.Pool), node.output
    if y.size == 0:
        return _blank(e, y)
    at = windows.Placement(*made.attrs[:4])
    padding, sizes = _geometry(at, x.shape[1:-1], made.window)
    inside = padding is not None and all(a < taps for a, taps in zip(padding.get("pads", ()), made.window * 2))
    usual = (x.dtype == FLOAT32 or dtypes.is_half(x.dtype)) and x.rank <= 5 and set(made.dilations) == {1}
    if padding is None or not inside or not usual or (made.op == "max" and not made.finite):
        return e.composed(partial(_pool_by_patches, made), x)
    for size in made.size:
        e.require(dims.nonnegative(size - 1), "the image is smaller than the window")
    image = e.ordered(x, channels_first(x.rank))
    is_activated = x.made_by(p.Elementwise) in (p.Elementwise("max"), p.Elementwise("min"))
    if made.op == "max" and e.exporting and is_activated and x.dtype == FLOAT32 and e.order_of(x)[1] == x.rank - 1:
        # TensorFlow skips NaN. Among convolutions, replacing it would cost far more than looking for it.
        g.check(g.op("GlobalAveragePool", image) > -math.inf, "ONNX Runtime cannot pool NaN as TensorFlow does")
    elif made.op == "max":
        image = g.where(image > made.start(x.dtype), image, made.start(x.dtype))
    op = "MaxPool" if made.op == "max" else "AveragePool"
    return _cropped(e, g.op(op, image, kernel_shape=made.window, strides=made.strides, **padding), sizes, y)


def _pool_by_patches(made: p.Pool, b: Builder, x: Value) -> Value:
    at, start = windows.Placement(*made.attrs[:4]), made.start(x.dtype)
    if made.op == "max":
        x = b.select(x > start, x, start) if made.finite else x
        return b.reduce("max", windows.patches(b, x, made.window, at, start), [-2])
    wide = b.widen(x)
    ones = b.full((1, *x.shape[1:-1], 1), 1, wide.dtype)
    total, count = (b.reduce("sum", windows.patches(b, image, made.window, at), [-2]) for image in (wide, ones))
    return b.cast(total / count, x.dtype)


@emits(p.Resize)
def resize(e: Emitter, node: Node, x: Value) -> Any:
    """ONNX Runtime divides by the scale where TensorFlow multiplies, which picks the same pixels only for some."""
    made = node.typed(p.Resize)
    factors = [dims.exact_div(size, length) for size, length in zip(made.size, x.shape[1:3])]
    doubling = all(k in (1, 2, 4, 8, 16) and k * n == size for k, n, size in zip(factors, x.shape[1:3], made.size))
    if x.dtype != FLOAT32 or not doubling or made.pixels == "align_corners":
        return e.decomposed(node)
    nearest, order = made.method == "nearest", channels_first(4)
    attrs = {"mode": "nearest", "nearest_mode": "floor"} if nearest else {"mode": "linear"}
    attrs["coordinate_transformation_mode"] = "asymmetric" if nearest else made.pixels
    scales = np.array([1, 1, *factors], np.float32)
    return Ordered(e.g.op("Resize", e.ordered(x, order), None, scales, dtype=None, **attrs), order)
