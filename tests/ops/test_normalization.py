import numpy as np
import tensorflow as tf

from tests.ops.graphs import retired
from tests.oracle import assert_same, case, covers, floats, raw, table

IMAGE = floats(2, 3, 4, 3)
SCALE, OFFSET, MEAN, VARIANCE = floats(3), floats(3, seed=1), floats(3, seed=2), floats(3, low=0.1)
STATISTICS = {"scale": SCALE, "offset": OFFSET, "mean": MEAN, "variance": VARIANCE}
VERSIONS = [raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3]


def batch_norm(op, x=IMAGE, **attrs):
    def function(**operands):
        outputs = op(**operands, **attrs)
        by = [operands[name] for name in ("x", "scale", "offset")]
        return outputs[:3], tf.gradients(outputs[0], by, tf.cos(operands["x"])) if x.dtype == np.float32 else None

    return case(function, x=x, **STATISTICS).within(1e-4 if x.dtype == np.float32 else 1e-2)


def bias_add(x, bias, layout):
    y = raw.BiasAdd(value=x, bias=bias, data_format=layout)
    return y, raw.BiasAddGrad(out_backprop=y, data_format=layout)


def lrn(x, **attrs):
    y = raw.LRN(input=x, **attrs)
    return y, tf.gradients(y, x, tf.cos(x))


test_bias = table(
    [case(bias_add, IMAGE, OFFSET, layout) for layout in ("NHWC", "NCHW")],
    case(bias_add, floats(0, 3), OFFSET, "NHWC"),
    case(raw.BiasAddV1, value=floats(2, 3), bias=OFFSET),
    case(bias_add, IMAGE, floats(1), "NHWC").failing(),
    may_defer=False,
)

test_batch_norm = table(
    [batch_norm(op, is_training=training) for op in VERSIONS for training in (False, True)],
    batch_norm(raw.FusedBatchNormV3, exponential_avg_factor=0.25, data_format="NCHW"),
    batch_norm(raw.FusedBatchNormV3, floats(1, 2, 2, 2, 3), is_training=False, data_format="NDHWC"),
    batch_norm(raw.FusedBatchNormV3, IMAGE.astype(np.float16), is_training=False, epsilon=0.1),
    batch_norm(raw.FusedBatchNormV3, floats(1, 2, 2, 4), is_training=False).failing(),
    may_defer=False,
)

test_local_response = table(
    case(lrn, floats(1, 2, 2, 9), depth_radius=2, bias=2.0, alpha=0.3, beta=0.75),
    case(lrn, IMAGE),
    may_defer=False,
)


@covers("BatchNormWithGlobalNormalization")
def test_the_retired_batch_norm_is_the_one_that_replaced_it():
    operands = IMAGE, MEAN, VARIANCE, OFFSET, SCALE
    result = retired("BatchNormWithGlobalNormalization", operands, variance_epsilon=0.1, scale_after_normalization=True)
    assert_same(result, tf.nn.batch_normalization(*operands, 0.1).numpy())
