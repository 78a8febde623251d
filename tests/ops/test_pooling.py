import numpy as np
import tensorflow as tf

from tests.oracle import case, const, floats, ints, raw, table

IMAGE, VOLUME = floats(2, 7, 6, 4), floats(1, 4, 5, 4, 2)
TIED = ints(1, 5, 5, 2, high=2).astype(np.float32)
WINDOWS = [
    {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"},
    {"ksize": [1, 2, 3, 1], "strides": [1, 1, 3, 1], "padding": "VALID"},
]
CUBE = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 2, 1, 1], "padding": "SAME"}


def with_gradients(op, x, order=1, **attrs):
    def function(x):
        y = op(x, **attrs)
        seed = tf.cos(y)
        first = tf.gradients(y, x, seed)[0]
        return [y, first, tf.gradients(first, seed, x)[0] if order == 2 else None]

    return case(function, x)


def max_pool(x, **attrs):
    return raw.MaxPool(input=x, **attrs)


def with_argmax(x, **attrs):
    return raw.MaxPoolWithArgmax(input=x, **attrs)[0]


test_pools = table(
    [with_gradients(max_pool, IMAGE, 2, **window) for window in WINDOWS],
    [with_gradients(tf.nn.avg_pool2d, IMAGE, **window) for window in WINDOWS],
    with_gradients(max_pool, TIED, **WINDOWS[0]),
    with_gradients(lambda x, **attrs: raw.MaxPoolV2(input=x, **attrs), IMAGE, 2, **WINDOWS[0]),
    with_gradients(tf.nn.max_pool3d, VOLUME, 2, **CUBE),
    with_gradients(tf.nn.avg_pool3d, VOLUME, **CUBE),
    case(max_pool, ints(1, 4, 4, 2, low=-9, high=0), **WINDOWS[0]),
    case(tf.nn.max_pool2d, IMAGE.astype(np.float64), 10**6, 1, "SAME"),
    case(tf.nn.max_pool1d, np.float32([np.nan, 1, 2, np.nan, -np.inf, -np.inf]).reshape(1, 6, 1), 2, 2, "VALID"),
    case(max_pool, floats(0, 4, 4, 2), **WINDOWS[0]),
    case(max_pool, IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
    case(tf.nn.max_pool2d, IMAGE, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]]),
    case(tf.nn.avg_pool2d, IMAGE.astype(np.float64), 3, 1, "SAME"),
    case(tf.nn.avg_pool2d, floats(1, 2, 5, 6), 2, 2, "SAME", "NCHW").like(
        lambda x, *_: tf.transpose(tf.nn.avg_pool2d(tf.transpose(x, [0, 2, 3, 1]), 2, 2, "SAME"), [0, 3, 1, 2])
    ),
    case(tf.nn.max_pool2d, IMAGE, 9, 1, "VALID").failing(),
    may_defer=False,
)

test_argmax = table(
    [case(raw.MaxPoolWithArgmax, input=x, include_batch_in_index=x is IMAGE, **WINDOWS[0]) for x in (IMAGE, TIED)],
    [with_gradients(with_argmax, IMAGE, include_batch_in_index=batch, **WINDOWS[1]) for batch in (False, True)],
    case(
        lambda x, gradient: raw.MaxPoolGradGradWithArgmax(
            input=x, grad=gradient, argmax=raw.MaxPoolWithArgmax(input=x, **WINDOWS[0])[1], **WINDOWS[0]
        ),
        IMAGE,
        -IMAGE,
    ).like(lambda x, gradient: -max_pool(x, **WINDOWS[0])),
    may_defer=False,
)


def dilation(x, weights, strides, padding, rates):
    y = tf.nn.dilation2d(x, weights, strides, padding, "NHWC", rates)
    return y, tf.gradients(y, [x, weights], tf.cos(y))


test_morphology = table(
    case(dilation, IMAGE, const(floats(3, 2, 4)), [1, 2, 1, 1], "SAME", [1, 1, 2, 1]),
    case(dilation, IMAGE, floats(2, 2, 4), [1, 1, 1, 1], "VALID", [1, 1, 1, 1]),
    case(dilation, IMAGE, floats(2, 2, 3), [1, 1, 1, 1], "VALID", [1, 1, 1, 1]).failing(),
    may_defer=False,
)


def fractional(op, x=IMAGE, **attrs):
    def function(x):
        y, *cuts = op(value=x, pooling_ratio=[1, 1.44, 2.5, 1], deterministic=True, seed=3, seed2=5, **attrs)
        return y, cuts, tf.gradients(y, x, tf.cos(y))

    return case(function, x)


test_fractional = table(
    [
        fractional(op, floats(2, 19, 13, 2), overlapping=overlapping, pseudo_random=pseudo)
        for op in (raw.FractionalMaxPool, raw.FractionalAvgPool)
        for overlapping, pseudo in [(False, False), (True, True)]
    ],
    case(lambda x: tf.nn.fractional_max_pool(x, [1, 2, 3, 1])[0], floats(1, 4, 6, 1)),
    fractional(raw.FractionalMaxPool, floats(1, 4, 2, 1)).failing(),
    may_defer=False,
)
