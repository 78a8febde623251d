"""Biases, batch normalization and local response normalization, with their gradients."""

from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.sliding import LAYOUTS, Sliding


@lowers("BiasAdd", "BiasAddV1", data_format={"NHWC", "NCHW"})
def bias_add(b: Lowering, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = _channel_axis(x, data_format)
    bias = b.with_rank(bias, 1)
    b.require(dims.equal(bias.shape[0], x.shape[axis]), "a bias of {} does not fit {}", bias.shape, x.shape)
    x = b.with_shape(x, (*x.shape[:axis], bias.shape[0], *x.shape[axis + 1 :]))
    return x + b.reshape(bias, (x.shape[axis], *[1] * (x.rank - axis - 1)))


@lowers("BiasAddGrad", data_format={"NHWC", "NCHW"})
def bias_add_grad(b: Lowering, gradient: Value, *, data_format: str) -> Value:
    return b.reduce("sum", gradient, set(range(gradient.rank)) - {_channel_axis(gradient, data_format)})


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", data_format=LAYOUTS)
def batch_norm(
    b: Lowering, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, *,
    op: str, epsilon: float, exponential_avg_factor: float, data_format: str, is_training: bool,
) -> list[Value]:  # fmt: skip
    sliding = _layout(x, data_format)
    image, (scale, offset) = _per_channel(b, b.cast(sliding.channels_last(b, x), scale.dtype), scale, offset)
    if not is_training or exponential_avg_factor != 1:
        image, (mean, variance) = _per_channel(b, image, mean, variance)
    if is_training:
        pixels, count = range(image.rank - 1), dims.product(image.shape[:-1])
        used_mean = b.reduce("mean", image, pixels)
        centered = image - used_mean
        used_variance = b.reduce("mean", centered * centered, pixels)
        y = centered * (b.map("rsqrt", used_variance + epsilon) * scale) + offset
        unbiased = used_variance * (b.operand(count, scale.dtype) / dims.maximum(count - 1, 1))
        new = exponential_avg_factor
        mean, variance = (
            seen if new == 1 else kept * (1 - new) + seen * new
            for kept, seen in ((mean, used_mean), (variance, unbiased))
        )
    else:
        used_mean, used_variance = mean, variance
        y = normalized(b, image, scale, offset, mean, variance, epsilon)
    outputs = [sliding.restored(b, b.cast(y, x.dtype)), mean, variance, used_mean, used_variance]
    return [*outputs, b.zeros((), scale.dtype)] if op.endswith("V3") else outputs


def normalized(
    b: Lowering, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    """One product and one sum over x, so that constant statistics fold."""
    factor = b.map("rsqrt", variance + epsilon) * scale
    return x * factor + (offset - mean * factor)


@lowers("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", data_format=LAYOUTS)
def batch_norm_grad(
    b: Lowering, gradient: Value, x: Value, scale: Value, mean: Value, variance: Value, *unused: Value,
    epsilon: float, data_format: str, is_training: bool,
) -> list[Value]:  # fmt: skip
    sliding = _layout(x, data_format)
    image, gradient = (b.cast(sliding.channels_last(b, operand), scale.dtype) for operand in (x, gradient))
    image, (scale, mean, variance) = _per_channel(b, image, scale, mean, variance)
    gradient = b.with_shape(gradient, image.shape)
    pixels, count = range(image.rank - 1), dims.product(image.shape[:-1])
    inverse_deviation = b.map("rsqrt", variance + epsilon)
    standard = (image - mean) * inverse_deviation
    by_scale, by_offset = b.reduce("sum", gradient * standard, pixels), b.reduce("sum", gradient, pixels)
    if is_training:
        gradient = gradient - by_offset / count - standard * (by_scale / count)
    by_x = sliding.restored(b, b.cast(gradient * (scale * inverse_deviation), x.dtype))
    return [by_x, by_scale, by_offset, *[b.zeros((0,), scale.dtype)] * 2]


@lowers("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Lowering, x: Value, mean: Value, variance: Value, offset: Value, scale: Value, *,
    variance_epsilon: float, scale_after_normalization: bool,
) -> Value:  # fmt: skip
    x, (mean, variance, offset) = _per_channel(b, b.with_rank(x, 4), mean, variance, offset)
    scale = b.with_shape(scale, mean.shape) if scale_after_normalization else b.const(1, x.dtype)
    return normalized(b, x, scale, offset, mean, variance, variance_epsilon)


@lowers("LRN")
def lrn(b: Lowering, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    wide = b.widen(b.with_rank(x, 4))
    norm = _sum_of_neighbours(b, wide * wide, depth_radius) * alpha + bias
    return b.cast(wide * b.map("pow", norm, -beta), x.dtype)


@lowers("LRNGrad")
def lrn_grad(
    b: Lowering, gradient: Value, x: Value, y: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    image = b.widen(b.with_rank(x, 4))
    gradient, y = (b.widen(b.with_shape(operand, image.shape)) for operand in (gradient, y))
    norm = _sum_of_neighbours(b, image * image, depth_radius) * alpha + bias
    indirect = image * _sum_of_neighbours(b, gradient * y / norm, depth_radius) * (-2 * alpha * beta)
    return b.cast(gradient * b.map("pow", norm, -beta) + indirect, x.dtype)


def _sum_of_neighbours(b: Lowering, x: Value, radius: int) -> Value:
    channels = x.shape[-1]
    radius = min(radius, channels) if isinstance(channels, int) else radius
    padded = b.pad(x, [(0, 0)] * 3 + [(radius, radius)])
    return b.reduce("sum", b.take(padded, b.iota(2 * radius + 1, trailing=1) + b.iota(channels), 3), [3])


def _channel_axis(x: Value, data_format: str) -> int:
    if x.rank < 2:
        raise InvalidArgumentError(f"expected a tensor with at least two axes, got {x.type}")
    return 1 if data_format == "NCHW" else x.rank - 1


def _layout(x: Value, data_format: str) -> Sliding:
    """TensorFlow goes by the rank, and takes only the place of the channels from the format."""
    rank = x.rank if x.is_ranked and x.rank in (4, 5) else len(data_format)
    spatial = "DHW"[5 - rank :]
    return Sliding(f"N{spatial}C" if data_format.endswith("C") else f"NC{spatial}", (), "")


def _per_channel(b: Lowering, x: Value, *vectors: Value) -> tuple[Value, list[Value]]:
    """x and vectors with one element for each of its channels, all typed with the same size."""
    x = b.with_shape(x, (*x.shape[:-1], b.with_shape(vectors[0], x.shape[-1:]).shape[0]))
    return x, [b.with_shape(vector, x.shape[-1:]) for vector in vectors]
