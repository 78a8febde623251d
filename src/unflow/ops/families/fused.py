"""The ops that TensorFlow's own graph optimizers leave behind, taken apart again, and their layout helpers."""

from collections.abc import Sequence

from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir.nodes import Value
from unflow.ops.families.normalization import batch_norm
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.sliding import LAYOUTS

Ints = Sequence[int]
ACTIVATIONS = {"Relu", "Relu6", "Elu", "Tanh", "Sigmoid", "Softplus"}
GELUS = {"GeluExact": "gelu", "GeluApproximate": "gelu_tanh"}
OPERAND_COUNTS = {"BiasAdd": 1, "FusedBatchNorm": 4, "Add": 1, "Mul": 1}


@lowers("_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative", data_format=LAYOUTS)
def fused_conv(
    b: Lowering, x: Value, weights: Value, operands: Sequence[Value], *on_host: Sequence[Value],
    op: str, strides: Ints, padding: str, data_format: str, dilations: Ints, fused_ops: Sequence[str], epsilon: float,
    leakyrelu_alpha: float, explicit_paddings: Ints = (),
) -> Value:  # fmt: skip
    result = b.op(
        op.removeprefix("_Fused"), x, weights, strides=strides, padding=padding, data_format=data_format,
        dilations=dilations, explicit_paddings=explicit_paddings,
    )  # fmt: skip
    layout = "NHWC" if data_format.endswith("C") else "NCHW"
    return _epilogue(b, result, fused_ops, operands, layout, epsilon, leakyrelu_alpha)


@lowers("_FusedMatMul")
def fused_matmul(
    b: Lowering, x: Value, weights: Value, operands: Sequence[Value], *,
    transpose_a: bool, transpose_b: bool, fused_ops: Sequence[str], epsilon: float, leakyrelu_alpha: float,
) -> Value:  # fmt: skip
    result = b.op("MatMul", x, weights, transpose_a=transpose_a, transpose_b=transpose_b)
    return _epilogue(b, result, fused_ops, operands, "NHWC", epsilon, leakyrelu_alpha)


def _epilogue(
    b: Lowering, x: Value, steps: Sequence[str], operands: Sequence[Value], layout: str, epsilon: float, alpha: float
) -> Value:
    if len(operands) != sum(OPERAND_COUNTS.get(step, 0) for step in steps):
        raise InvalidArgumentError(f"the fused ops {list(steps)} do not take {len(operands)} operands")
    remaining = iter(operands)
    for step in steps:
        own = [next(remaining) for _ in range(OPERAND_COUNTS.get(step, 0))]
        if step == "BiasAdd":
            x = b.op(step, x, b.reshape(own[0], [own[0].size]) if own[0].is_ranked else own[0], data_format=layout)
        elif step == "FusedBatchNorm":
            x = b.op("FusedBatchNormV3", x, *own, epsilon=epsilon, data_format=layout, is_training=False)
        elif step == "LeakyRelu":
            x = b.op(step, x, alpha=alpha)
        elif step in GELUS:
            x = b.map(GELUS[step], x)
        elif step == "_FusedHardSwish":
            x = x * b.clip(x + 3, 0, 6) * (1 / 6)
        elif step in ACTIVATIONS or own:
            x = b.op(step, x, *own)
        else:
            raise UnsupportedError(f"the fused op {step!r} is not supported")
    return x


@lowers("_FusedBatchNormEx", activation_mode={"Identity", "Relu"}, data_format=LAYOUTS)
def fused_batch_norm(
    b: Lowering, x: Value, scale: Value, offset: Value, mean: Value, variance: Value, sides: Sequence[Value], *,
    epsilon: float, exponential_avg_factor: float, activation_mode: str, data_format: str, is_training: bool,
) -> list[Value]:  # fmt: skip
    y, *statistics = batch_norm(
        b, x, scale, offset, mean, variance, op="FusedBatchNormV3", epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor, data_format=data_format, is_training=is_training,
    )  # fmt: skip
    return [b.op(activation_mode, sum(sides, y)), *statistics]


@lowers("_UnaryOpsComposition")
def unary_composition(b: Lowering, x: Value, *, op_names: Sequence[str]) -> Value:
    allowed = ACTIVATIONS.union(
        ["Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Exp", "Expm1", "Floor"],
        ["Inv", "Log", "Log1p", "Neg", "Reciprocal", "Rint", "Round", "Rsqrt", "Selu", "Sin", "Sinh", "Sqrt"],
        ["Square", "Tan"],
    )
    for name in op_names:
        if name not in allowed:
            raise InvalidArgumentError(f"{name!r} is not an op that can be composed")
        x = b.op(name, x)
    return x


@lowers("FusedPadConv2D", "FusedResizeAndPadConv2D")
def pad_conv(
    b: Lowering, x: Value, *operands: Value, mode: str, strides: Ints, padding: str, resize_align_corners: bool = False
) -> Value:
    *size, paddings, weights = operands
    if size:
        x = b.cast(b.op("ResizeBilinear", x, *size, align_corners=resize_align_corners), x.dtype)
    padded = b.op("MirrorPad", b.with_rank(x, 4), paddings, mode=mode)
    return b.op("Conv2D", padded, weights, strides=strides, padding=padding)


@lowers("DataFormatDimMap")
def dim_map(b: Lowering, axes: Value, *, src_format: str, dst_format: str) -> Value:
    targets = _positions(src_format, dst_format)
    return b.take(b.const(targets, axes.dtype), axes % len(targets))


@lowers("DataFormatVecPermute")
def vec_permute(b: Lowering, x: Value, *, src_format: str, dst_format: str) -> Value:
    """x has an entry, or a pair, for every axis or for the spatial ones."""
    if x.rank not in (1, 2):
        raise InvalidArgumentError(f"expected a vector or pairs, got {x.type}")
    if int(x.shape[0]) == len(src_format) - 2:
        src_format, dst_format = ("".join(axis for axis in name if axis in "DHW") for name in (src_format, dst_format))
    x = b.with_shape(x, (len(src_format), 2)[: x.rank])
    return b.take(x, b.const(_positions(dst_format, src_format)))


def _positions(axes: str, layout: str) -> list[int]:
    if sorted(axes) != sorted(set(layout)) or len(axes) != len(layout):
        raise InvalidArgumentError(f"{axes!r} is not a permutation of {layout!r}")
    return [layout.index(axis) for axis in axes]
