"""Matrix products and convolutions over any axes."""

from collections.abc import Sequence
from typing import NamedTuple

from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.windows import Pads, place, span
from unflow.ops.lowering import Lowering
from unflow.ops.xla.indexing import Axes, arranged, pad


def _widest(b: Lowering, x: Value, y: Value, result: DType) -> tuple[Value, Value]:
    dtype = max(result, x.dtype, y.dtype, key=lambda dtype: dtype.itemsize)
    return b.cast(x, dtype), b.cast(y, dtype)


def dot(b: Lowering, x: Value, y: Value, summed: tuple[Axes, Axes], batch: tuple[Axes, Axes], dtype: DType) -> Value:
    """The result has the batch axes, then the other axes of x, then those of y."""

    def sizes(value: Value, axes: Axes) -> list[dims.Size]:
        return [value.shape[axis] for axis in axes]

    x, y = _widest(b, x, y, dtype)
    rows, columns = ([a for a in range(v.rank) if a not in (*summed[i], *batch[i])] for i, v in enumerate((x, y)))
    outer, left, right = sizes(x, batch[0]), sizes(x, rows), sizes(y, columns)
    fits = dims.same_shape((*outer, *sizes(x, summed[0])), (*sizes(y, batch[1]), *sizes(y, summed[1])))
    b.require(fits, "cannot multiply {} by {}", x.shape, y.shape)
    depth = dims.product(sizes(y, summed[1]))
    x = b.transpose(x, [*batch[0], *rows, *summed[0]])
    x = b.reshape(x, (*outer, dims.product(left), depth) if outer or not left else (*left, depth))
    y = b.reshape(b.transpose(y, [*batch[1], *summed[1], *columns]), (*outer, depth, dims.product(right)))
    return b.cast(b.reshape(x @ y, (*outer, *left, *right)), dtype)


class Convolution(NamedTuple):
    image_axes: Axes  # batch, the spatial axes, channels
    filter_axes: Axes  # the spatial axes, inputs, outputs
    result_axes: Axes
    strides: Sequence[int]
    pads: Pads
    image_dilations: Sequence[int]
    filter_dilations: Sequence[int]
    groups: int
    flipped: Sequence[bool] = ()


def convolve(b: Lowering, x: Value, weights: Value, how: Convolution, dtype: DType) -> Value:
    x, weights = _widest(b, b.transpose(x, how.image_axes), b.transpose(weights, how.filter_axes), dtype)
    if min(how.groups, *how.image_dilations, 1) < 1:
        raise InvalidArgumentError("the groups and dilations of a convolution must be positive")
    for axis, flipped in enumerate(how.flipped):
        weights = b.reverse(weights, axis) if flipped else weights
    window, zero = weights.shape[:-2], b.zeros((), x.dtype)
    extent = tuple(map(span, x.shape[1:-1], how.image_dilations))
    at = place(extent, window, how.strides, how.filter_dilations, how.pads)
    at = at._replace(size=tuple(dims.maximum(size, 0) for size in at.size))
    is_spread = any(dilation > 1 for dilation in how.image_dilations)
    cropped = [span(taps, rate) - 1 - low for taps, rate, low in zip(window, at.dilations, at.padding)]
    if is_spread and how.groups == 1 and set(at.strides) == {1} and all(dims.proved(low >= 0) for low in cropped):
        for axis in range(len(window)):
            weights = b.reverse(weights, axis)
        result = b.emit(p.ConvTranspose(at.size, tuple(how.image_dilations), at.dilations, tuple(cropped)), x, weights)
    else:
        cut = [tuple(dims.minimum(side, 0) for side in sides) for sides in how.pads]
        low, high = ((0, *(sides[end] for sides in cut), 0) for end in (0, 1))
        x = pad(b, x, zero, low, high, (0, *(dilation - 1 for dilation in how.image_dilations), 0))
        at = at._replace(padding=tuple(dims.maximum(low, 0) for low in at.padding))
        result = b.emit(p.Conv(*at, how.groups), x, weights)
    return b.cast(arranged(b, result, how.result_axes), dtype)
