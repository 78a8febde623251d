"""Maximum and average pooling, morphology, and their gradients."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims, windows
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.ir.windows import Placement
from unflow.ops.families.convolution import transposed
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.sliding import LAYOUTS, PADDINGS, Sliding

Ints = Sequence[int]


@lowers("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D", data_format=LAYOUTS, padding=PADDINGS)
def pool(
    b: Lowering, x: Value, *given: Value,
    op: str, padding: str, data_format: str, ksize: Ints = (), strides: Ints = (), explicit_paddings: Ints = (),
) -> Value:  # fmt: skip
    ksize, strides = map(b.ints, given) if given else (ksize, strides)
    sliding = Sliding(data_format, strides, padding, (), explicit_paddings)
    x = sliding.channels_last(b, x)
    *others, depth = sliding.reordered(ksize, "ksize")
    if depth > 1 and op.startswith("Max") and set(others) == {1} and tuple(ksize) == tuple(strides):
        b.require(dims.divides(depth, x.shape[-1]), "{} channels do not split into windows of {}", x.shape[-1], depth)
        by_window = b.reshape(x, (*x.shape[:-1], x.shape[-1] // depth, depth))
        return sliding.restored(b, b.reduce("max", by_window, [-1]))
    window = sliding.spatial(ksize, "ksize")
    at = sliding.place(b, x.shape[1:-1], window)
    if any(pad >= taps for pad, taps in zip(explicit_paddings, (taps for taps in ksize for _ in range(2)))):
        raise InvalidArgumentError(f"explicit_paddings {list(explicit_paddings)} must be smaller than the window")
    return sliding.restored(
        b, b.emit(p.Pool(*at, "max" if op.startswith("Max") else "mean", window, op.startswith("Max")), x)
    )


@lowers("AvgPoolGrad", "AvgPool3DGrad", data_format=LAYOUTS)
def avg_pool_grad(
    b: Lowering, image_shape: Value, gradient: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Value:
    sliding = Sliding(data_format, strides, padding)
    gradient = sliding.channels_last(b, gradient)
    shape = sliding.reordered(b.dims(b.with_shape(image_shape, [gradient.rank])), "orig_input_shape")
    window = sliding.spatial(ksize, "ksize")
    at = sliding.place(b, shape[1:-1], window)
    shares = b.widen(b.with_shape(gradient, (shape[0], *at.size, shape[-1])))
    for axis, taps in enumerate(window):
        start = b.iota(at.size[axis], trailing=len(window) - axis) * at.strides[axis] - at.padding[axis]
        shares /= b.cast(b.minimum(start + taps, shape[axis + 1]) - b.maximum(start, 0), shares.dtype)
    ones = b.full((*window, 1, shares.shape[-1]), 1, shares.dtype)
    result = transposed(b, shares, ones, at._replace(size=shape[1:-1]), shares.shape[-1])
    return sliding.restored(b, b.cast(result, gradient.dtype))


@lowers(
    "MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad",
    data_format=LAYOUTS,
)  # fmt: skip
def max_pool_grad(
    b: Lowering, x: Value, pooled: Value, gradient: Value, *given: Value,
    op: str, padding: str, data_format: str, ksize: Ints = (), strides: Ints = (), explicit_paddings: Ints = (),
) -> Value:  # fmt: skip
    ksize, strides = map(b.ints, given) if given else (ksize, strides)
    sliding = Sliding(data_format, strides, padding, (), explicit_paddings)
    x, pooled, gradient = (sliding.channels_last(b, operand) for operand in (x, pooled, gradient))
    window = sliding.spatial(ksize, "ksize")
    winners = _max_positions(b, x, window, sliding.place(b, x.shape[1:-1], window), with_batch=True)
    b.with_shape(pooled, winners.shape)
    if "GradGrad" in op:
        return sliding.restored(b, b.take(b.reshape(b.with_shape(gradient, x.shape), (x.size,)), winners))
    return sliding.restored(b, add_at(b, x.shape, winners, gradient))


@lowers("MaxPoolWithArgmax")
def max_pool_with_argmax(
    b: Lowering, x: Value, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool, Targmax: DType
) -> tuple[Value, Value]:
    sliding = Sliding("NHWC", strides, padding)
    x, window = b.with_rank(x, 4), sliding.spatial(ksize, "ksize")
    at = sliding.place(b, x.shape[1:-1], window)
    winners = _max_positions(b, x, window, at, include_batch_in_index)
    return b.emit(p.Pool(*at, "max", window), x), b.cast(winners, Targmax)


@lowers("MaxPoolGradWithArgmax", "MaxPoolGradGradWithArgmax")
def max_pool_grad_with_argmax(
    b: Lowering, x: Value, gradient: Value, argmax: Value, *,
    op: str, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool,
) -> Value:  # fmt: skip
    sliding = Sliding("NHWC", strides, padding)
    x = b.with_rank(x, 4)
    at = sliding.place(b, x.shape[1:-1], sliding.spatial(ksize, "ksize"))
    winners = b.cast(b.with_shape(argmax, (x.shape[0], *at.size, x.shape[-1])), dtypes.INT64)
    if not include_batch_in_index:
        winners += b.iota(x.shape[0], trailing=3) * dims.product(x.shape[1:])
    winners = b.checked(winners, x.size, "argmax")
    if "GradGrad" in op:
        return b.take(b.reshape(b.with_shape(gradient, x.shape), (x.size,)), winners)
    return add_at(b, x.shape, winners, gradient)


@lowers("Dilation2D", "Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilation(
    b: Lowering, x: Value, weights: Value, *gradient: Value, op: str, strides: Ints, rates: Ints, padding: str
) -> Value:
    x = b.with_rank(x, 4)
    weights = b.with_shape(weights, (None, None, x.shape[-1]))
    window, channels = weights.shape[:2], weights.shape[2]
    at = Sliding("NHWC", strides, padding, rates).place(b, x.shape[1:-1], window)
    places = _places(b, x.shape[1:-1], window, at)
    sums = windows.patches(b, x, window, at) + b.reshape(weights, (dims.product(window), channels))
    sums = b.select(places >= 0, sums, dtypes.lowest(x.dtype))
    if not gradient:
        return b.reduce("max", sums, [-2])
    taps = b.emit(p.ArgReduce("max", 3), sums)
    if op.endswith("Filter"):
        return add_at(b, weights.shape, b.squeeze(taps, [3]) * channels + b.iota(channels), gradient[0])
    return add_at(b, x.shape, _flat_index(b, x.shape, places, taps, with_batch=True), gradient[0])


def add_at(b: Lowering, shape: Shape, flat_index: Value, amounts: Value) -> Value:
    """Zeros of a shape, with each amount added at its row-major position."""
    amounts = b.with_shape(amounts, flat_index.shape)
    operands = (b.reshape(operand, (flat_index.size,)) for operand in (flat_index, amounts))
    return b.reshape(b.emit(p.Scatter("add"), b.zeros((dims.product(shape),), amounts.dtype), *operands), shape)


def _places(b: Lowering, extent: Shape, window: Shape, at: Placement) -> Value:
    """The pixel that each tap meets, or -1 for padding, as [1, *size, taps, 1]."""
    return windows.patches(b, b.reshape(b.iota(dims.product(extent)), (1, *extent, 1)), window, at, -1)


def _max_positions(b: Lowering, x: Value, window: Shape, at: Placement, with_batch: bool) -> Value:
    """The row-major position in x of the first maximum in each window."""
    seen = windows.patches(b, x, window, at, dtypes.lowest(x.dtype))
    places = _places(b, x.shape[1:-1], window, at)
    wins = b.equal(seen, b.reduce("max", seen, [-2], keep=True)) | b.map("not_equal", seen, seen)
    taps = b.emit(p.ArgReduce("max", seen.rank - 2), b.cast(wins & (places >= 0), dtypes.INT32))
    return _flat_index(b, x.shape, places, taps, with_batch)


def _flat_index(b: Lowering, shape: Shape, places: Value, taps: Value, with_batch: bool) -> Value:
    pixels = b.maximum(b.squeeze(b.take_along(places, taps, -2), [-2]), 0)
    index = pixels * shape[-1] + b.iota(shape[-1])
    return index + b.iota(shape[0], trailing=len(shape) - 1) * dims.product(shape[1:]) if with_batch else index
