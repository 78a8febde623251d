import numpy as np
import tensorflow as tf

from tests.oracle import bfloat16, case, const, floats, ints, raw, table

ONES = [1, 1, 1, 1]
IMAGE, WEIGHTS = floats(2, 7, 6, 4), const(floats(3, 2, 4, 6))


def conv(weights=WEIGHTS, image=IMAGE, op=raw.Conv2D, strides=ONES, padding="SAME", **attrs):
    return case(op, input=image, filter=weights, strides=strides, padding=padding, **attrs)


def channels_first(function):
    """The channels-last function, on an image and with a result that are channels-first."""
    return lambda x: tf.transpose(function(tf.transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2])


def gradients(function, x, weights):
    def both(x, weights):
        y = function(x, weights)
        return tf.gradients(y, [x, weights], tf.sin(y))

    return case(both, x, weights).within(1e-4)


test_conv2d = table(
    [conv(strides=[1, s, t, 1], padding=padding) for s, t in [(1, 1), (2, 3)] for padding in ["SAME", "VALID"]],
    conv(dilations=[1, 2, 3, 1]),
    conv(strides=[1, 2, 1, 1], padding="EXPLICIT", explicit_paddings=[0, 0, 4, 0, 1, 2, 0, 0]),
    conv(const(floats(3, 3, 2, 6))),
    conv(floats(1, 1, 4, 3)),
    # In float32, TensorFlow's oneDNN kernel gives an empty result the shape of the input.
    conv(WEIGHTS.array.astype(np.float64), floats(0, 5, 5, 4, dtype=np.float64)),
    conv(WEIGHTS.array.astype(np.float64), floats(1, 2, 6, 4, dtype=np.float64), padding="VALID"),
    conv(const(floats(2, 2, 4, 2, dtype=np.float64)), IMAGE.astype(np.float64)),
    conv(const(floats(2, 2, 4, 2, dtype=bfloat16)), IMAGE.astype(bfloat16)).within(0.1),
    conv(const(ints(2, 2, 4, 2)), ints(1, 4, 4, 4)),
    conv(image=floats(1, 5, 5, 3)).failing(),
    conv(image=floats(1, 1, 6, 4), padding="VALID").failing(),
    case(lambda x: tf.nn.conv2d(x, WEIGHTS.array, [1, 1, 2, 1], "SAME", "NCHW"), floats(2, 4, 7, 6)).like(
        channels_first(lambda x: tf.nn.conv2d(x, WEIGHTS.array, [1, 2, 1, 1], "SAME"))
    ),
    may_defer=False,
)

test_other_convolutions = table(
    conv(op=raw.DepthwiseConv2dNative, strides=[1, 2, 2, 1]),
    conv(floats(3, 3, 4, 1), op=raw.DepthwiseConv2dNative, padding="VALID"),
    conv(const(floats(3, 3, 2, 1)), op=raw.DepthwiseConv2dNative).failing(),
    conv(const(floats(2, 3, 2, 2, 3)), floats(1, 4, 5, 4, 2), raw.Conv3D, [1, 2, 1, 2, 1]),
    conv(op=raw.Conv, strides=[1, 2, 2, 1]),
    conv(image=floats(2, 1, 5, 5, 4), op=raw.Conv, batch_dims=2),
    may_defer=False,
)


def transposed(shape, strides, padding, gradient):
    return case(
        raw.Conv2DBackpropInput, input_sizes=shape, filter=WEIGHTS, out_backprop=gradient, strides=strides,
        padding=padding,
    )  # fmt: skip


test_gradients = table(
    transposed([2, 7, 6, 4], [1, 2, 2, 1], "SAME", floats(2, 4, 3, 6)),
    transposed(np.int32([1, 8, 9, 4]), [1, 2, 3, 1], "VALID", floats(1, 3, 3, 6)),
    transposed([7, 6], ONES, "SAME", floats(2, 7, 6, 6)),
    transposed([2, 9, 6, 4], [1, 2, 2, 1], "SAME", floats(2, 4, 3, 6)).failing(),
    gradients(lambda x, w: tf.nn.conv2d(x, w, 2, [[0, 0], [2, 1], [0, 1], [0, 0]]), IMAGE, WEIGHTS),
    gradients(
        lambda x, w: raw.DepthwiseConv2dNative(input=x, filter=w, strides=[1, 2, 2, 1], padding="SAME"), IMAGE, WEIGHTS
    ),
    gradients(
        lambda x, w: tf.nn.conv3d(x, w, [1, 2, 1, 1, 1], "SAME"), floats(1, 4, 3, 4, 2), const(floats(3, 2, 2, 2, 3))
    ),
    [
        case(op, input=IMAGE, filter=WEIGHTS, out_backprop=floats(2, 5, 5, 6), strides=ONES, padding="VALID")
        .like(
            lambda input, filter, out_backprop, index=index, **attrs: tf.gradients(
                raw.Conv2D(input=input, filter=filter, **attrs), [input, filter], out_backprop
            )[index]
        )
        .within(1e-4)
        for index, op in enumerate([raw.Conv2DBackpropInputV2, raw.Conv2DBackpropFilterV2])
    ],
    may_defer=False,
)
