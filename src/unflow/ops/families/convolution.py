"""Convolutions, and their gradients, which also serve as transposed convolutions."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims, windows
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ir.windows import Placement
from unflow.ops.lowering import Lowering
from unflow.ops.regions import branch
from unflow.ops.registry import lowers
from unflow.ops.sliding import LAYOUTS, PADDINGS, Sliding

Ints = Sequence[int]


@lowers("Conv2D", "Conv3D", "DepthwiseConv2dNative", data_format=LAYOUTS, padding=PADDINGS)
def conv(
    b: Lowering, x: Value, weights: Value, *,
    op: str, strides: Ints, padding: str, data_format: str, dilations: Ints, explicit_paddings: Ints = (),
) -> Value:  # fmt: skip
    sliding = Sliding(data_format, strides, padding, dilations, explicit_paddings)
    x = sliding.channels_last(b, x)
    weights = b.with_rank(weights, x.rank)
    at = sliding.place(b, x.shape[1:-1], weights.shape[:-2])
    if op.startswith("Depthwise"):
        x = b.with_shape(x, (None, None, None, weights.shape[2]))
        return sliding.restored(b, convolve(b, x, _as_grouped(b, weights), at, x.shape[-1]))
    groups = _groups(b, x.shape[-1], weights.shape)
    if isinstance(groups, int):
        return sliding.restored(b, convolve(b, x, weights, at, groups))
    # Only a run tells whether the convolution is grouped. It seldom is, so the plain one keeps its own fast branch.
    plain = b.from_dims(dims.equal(x.shape[-1], weights.shape[-2]), dtypes.BOOL)
    (result,) = branch(
        b,
        plain,
        [
            lambda: [convolve(b, x, weights, at, groups)],
            lambda: [convolve(b, b.reshape(x, (*x.shape[:-1], weights.shape[-2])), weights, at, 1)],
        ],
    )
    return sliding.restored(b, result)


@lowers("Conv", data_format={"CHANNELS_LAST", "CHANNELS_FIRST"}, padding=PADDINGS, ignores=["groups"])
def conv_nd(
    b: Lowering, x: Value, weights: Value, *,
    strides: Ints, padding: str, data_format: str, dilations: Ints, explicit_paddings: Ints, batch_dims: int,
) -> Value:  # fmt: skip
    """The groups follow from the shapes, as in TensorFlow's kernel."""
    if not 3 <= len(strides) <= 5 or batch_dims < 0:
        raise InvalidArgumentError(f"cannot convolve with strides {list(strides)} and {batch_dims} batch axes")
    spatial = "DHW"[5 - len(strides) :]
    layout = f"N{spatial}C" if data_format == "CHANNELS_LAST" else f"NC{spatial}"
    x = b.with_rank(x, batch_dims + len(spatial) + 1)
    batch = x.shape[:batch_dims]
    result = conv(
        b, b.reshape(x, (dims.product(batch), *x.shape[batch_dims:])), weights, op="Conv", strides=strides,
        padding=padding, data_format=layout, dilations=dilations, explicit_paddings=explicit_paddings,
    )  # fmt: skip
    return b.reshape(result, (*batch, *result.shape[1:]))


@lowers(
    "Conv2DBackpropInput", "Conv2DBackpropInputV2", "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput", data_format=LAYOUTS, padding=PADDINGS,
)  # fmt: skip
def conv_backprop_input(
    b: Lowering, image: Value, weights: Value, gradient: Value, *,
    op: str, strides: Ints, padding: str, dilations: Ints, data_format: str, explicit_paddings: Ints = (),
) -> Value:  # fmt: skip
    sliding = Sliding(data_format, strides, padding, dilations, explicit_paddings)
    gradient = sliding.channels_last(b, gradient)
    weights = b.with_rank(weights, gradient.rank)
    shape = _shape_given_by(b, image, gradient.rank, partial=op == "Conv2DBackpropInput")
    if len(shape) == 2:
        shape = (gradient.shape[0], *shape, weights.shape[-2])
    else:
        shape = sliding.reordered(shape, "input_sizes")
    if op.startswith("Depthwise"):
        groups, weights = weights.shape[2], _as_grouped(b, weights)
    elif isinstance(shape[-1], int):
        groups = _groups(b, shape[-1], weights.shape)
    else:
        groups = 1  # TensorFlow's own kernel for the CPU has no groups
    fits = dims.equal(shape[-1], weights.shape[-2] * groups)
    b.require(fits, "filter {} does not fit the channels of {}", weights.shape, shape)
    at = sliding.place(b, shape[1:-1], weights.shape[:-2])
    expected = (shape[0], *at.size, weights.shape[-1])
    b.require(dims.same_shape(gradient.shape, expected), "out_backprop is {}, not {}", gradient.shape, expected)
    gradient = b.with_shape(gradient, (*gradient.shape[:-1], weights.shape[-1]))
    return sliding.restored(b, transposed(b, gradient, weights, at._replace(size=shape[1:-1]), groups))


@lowers(
    "Conv2DBackpropFilter", "Conv2DBackpropFilterV2", "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter", data_format=LAYOUTS, padding=PADDINGS,
)  # fmt: skip
def conv_backprop_filter(
    b: Lowering, x: Value, weights: Value, gradient: Value, *,
    op: str, strides: Ints, padding: str, dilations: Ints, data_format: str, explicit_paddings: Ints = (),
) -> Value:  # fmt: skip
    sliding = Sliding(data_format, strides, padding, dilations, explicit_paddings)
    x, gradient = sliding.channels_last(b, x), sliding.channels_last(b, gradient)
    shape = _shape_given_by(b, weights, x.rank)
    window, (inputs, outputs) = shape[:-2], shape[-2:]
    if op.startswith("Depthwise"):
        groups, inputs, outputs = inputs, 1, inputs * outputs
    else:
        groups = _groups(b, x.shape[-1], shape)
    at = sliding.place(b, x.shape[1:-1], window)
    gradient = b.with_shape(gradient, (x.shape[0], *at.size, outputs))
    seen = _patches_by_group(b, x, window, at, groups, inputs)
    by_group = b.reshape(gradient, (seen.shape[1], groups, dims.exact_div(outputs, groups)))
    result = b.transpose(seen, (0, 2, 1)) @ b.transpose(by_group, (1, 0, 2))
    return b.reshape(b.transpose(result, (1, 0, 2)), shape)


def convolve(b: Lowering, x: Value, weights: Value, at: Placement, groups: Size) -> Value:
    if isinstance(groups, int):
        return b.emit(p.Conv(*at, max(groups, 1)), x, weights)
    window, (inputs, outputs) = weights.shape[:-2], weights.shape[-2:]
    seen = _patches_by_group(b, x, window, at, groups, inputs)
    by_group = b.reshape(weights, (seen.shape[-1], groups, dims.exact_div(outputs, groups)))
    result = seen @ b.transpose(by_group, (1, 0, 2))
    return b.reshape(b.transpose(result, (1, 0, 2)), (x.shape[0], *at.size, outputs))


def transposed(b: Lowering, x: Value, weights: Value, at: Placement, groups: Size) -> Value:
    """The transpose of a convolution with these weights, whose input had the size `at.size`."""
    window, (inputs, outputs) = weights.shape[:-2], weights.shape[-2:]
    if groups == 1:
        return b.emit(p.ConvTranspose(*at), x, b.move_axis(weights, -1, -2))
    width = dims.exact_div(outputs, groups)
    weights = b.transpose(b.reshape(weights, (dims.product(window), inputs, groups, width)), (0, 3, 2, 1))
    weights = b.reshape(b.reverse(weights, 0), (*window, width, groups * inputs))
    ones = (1,) * len(window)
    reach = tuple(windows.span(taps, dilation) - 1 for taps, dilation in zip(window, at.dilations))
    whole = Placement(tuple(size + before for size, before in zip(at.size, at.padding)), ones, at.dilations, reach)
    result = convolve(b, windows.spread(b, x, at.strides), weights, whole, groups)
    return b.slice(result, (0, *at.padding, 0), (x.shape[0], *at.size, result.shape[-1]))


def _groups(b: Lowering, channels: Size, filter_shape: Shape) -> Size:
    inputs, outputs = filter_shape[-2:]
    groups = 1 if channels == inputs or outputs == 1 else channels // inputs
    fits = dims.nonnegative(channels - 1) & dims.equal(channels, inputs * groups) & dims.divides(groups, outputs)
    b.require(fits, "filter {} does not fit {} channels", filter_shape, channels)
    return groups


def _as_grouped(b: Lowering, weights: Value) -> Value:
    return b.reshape(weights, (*weights.shape[:2], 1, weights.shape[2] * weights.shape[3]))


def _patches_by_group(b: Lowering, x: Value, window: Shape, at: Placement, groups: Size, inputs: Size) -> Value:
    """[groups, positions, taps * inputs]"""
    positions, taps = x.shape[0] * dims.product(at.size), dims.product(window)
    seen = b.reshape(windows.patches(b, x, window, at), (positions, taps, groups, inputs))
    return b.reshape(b.transpose(seen, (2, 0, 1, 3)), (groups, positions, taps * inputs))


def _shape_given_by(b: Lowering, operand: Value, rank: int, partial: bool = False) -> Shape:
    """Some versions of the gradient ops take a tensor, and the others its shape; `partial` allows height and width."""
    if not dtypes.is_integer(operand.dtype):
        return b.with_rank(operand, rank).shape
    return b.dims(operand if partial and operand.is_ranked and operand.shape == (2,) else b.with_shape(operand, [rank]))
