import numpy as np
import tensorflow as tf

from tests.ops.graphs import node
from tests.oracle import case, const, floats, raw, table

IMAGE, WEIGHTS, BIAS = floats(1, 5, 5, 2), const(floats(3, 3, 2, 4)), floats(4)
STATISTICS = [floats(4, seed=1), BIAS, floats(4, seed=2), floats(4, low=0.1)]
WINDOW = {"strides": [1, 2, 2, 1], "padding": "SAME"}
CUBE = {"strides": [1] * 5, "padding": "VALID"}
PADDINGS = [[0, 0], [1, 2], [2, 0], [0, 0]]


def conv(steps, operands):
    def function(x, weights, operands):
        return node("_FusedConv2D", [x, weights, operands, []], fused_ops=steps, num_args=len(operands), **WINDOW)

    return case(function, IMAGE, WEIGHTS, operands)


def fused(op, x, weights, steps, **attrs):
    return case(lambda x, weights, bias: node(op, [x, weights, [bias]], fused_ops=steps, **attrs), x, weights, BIAS)


test_fused = table(
    conv(["BiasAdd", "Relu6"], [BIAS]),
    conv(["BiasAdd", "LeakyRelu"], [BIAS]),
    conv(["FusedBatchNorm", "Elu"], STATISTICS),
    fused("_FusedMatMul", floats(3, 2), floats(4, 2), ["BiasAdd", "Relu"], transpose_b=True),
    fused("_FusedMatMul", floats(3, 2), floats(2, 4), ["BiasAdd", "GeluExact"]).like(
        lambda x, w, bias: tf.nn.gelu(x @ w + bias)
    ),
    fused("_FusedDepthwiseConv2dNative", IMAGE, const(floats(3, 3, 2, 2)), ["BiasAdd"], **WINDOW).like(
        lambda x, w, bias: tf.nn.depthwise_conv2d(x, w, **WINDOW) + bias
    ),
    fused("_FusedConv3D", floats(1, 3, 3, 3, 1), const(floats(2, 2, 2, 1, 4)), ["BiasAdd"], **CUBE).like(
        lambda x, w, bias: tf.nn.conv3d(x, w, **CUBE) + bias
    ),
    case(
        lambda *operands: node(
            "_FusedBatchNormEx", [*operands, [operands[0]]], activation_mode="Relu", is_training=False
        )[0],
        floats(1, 2, 2, 4),
        *STATISTICS,
    ).like(
        lambda x, scale, offset, mean, variance: tf.nn.relu(
            x + tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-4)
        )
    ),
    case(lambda x: node("_UnaryOpsComposition", [x], op_names=["Abs", "Sqrt", "Neg", "Elu"]), IMAGE),
    case(raw.FusedPadConv2D, input=IMAGE, paddings=PADDINGS, filter=WEIGHTS, mode="REFLECT", **WINDOW),
    case(
        raw.FusedResizeAndPadConv2D,
        input=IMAGE,
        size=[7, 4],
        paddings=PADDINGS,
        filter=WEIGHTS,
        mode="SYMMETRIC",
        **WINDOW,
    ),
    may_defer=False,
)

test_layouts = table(
    case(raw.DataFormatDimMap, x=np.int32([-4, -1, 0, 1, 2, 3])),
    [case(raw.DataFormatVecPermute, x=x) for x in (np.int32([4, 5, 6, 7]), np.int64([[1, 2], [3, 4]]))],
    case(raw.DataFormatVecPermute, x=np.int32([4, 5, 6])).failing(),
)
