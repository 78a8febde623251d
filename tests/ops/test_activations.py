import numpy as np
import tensorflow as tf

from tests.oracle import bfloat16, case, floats, ints, raw, table

EDGES = np.float32([[0, -1e-8, 1e-8, 6, -20, 20, -100, 100], [np.nan, np.inf, -np.inf, 0.5, -0.5, 7, 13, 14]])
ACTIVATIONS = [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign]


def with_gradient(function):
    def both(x):
        y = function(x)
        return y, tf.gradients(y, x, tf.cos(x))

    return both


test_activations = table(
    [case(with_gradient(function), floats(3, 7, low=-8, high=8)) for function in ACTIVATIONS],
    [case(function, EDGES) for function in ACTIVATIONS],
    case(lambda x: [function(x) for function in ACTIVATIONS], floats(9, dtype=np.float64, low=-40, high=40)),
    case(lambda x: [function(x) for function in ACTIVATIONS], floats(9, dtype=np.float16)),
    case(lambda x: [function(x) for function in ACTIVATIONS], floats(0, 2)),
    case(tf.nn.relu6, ints(9, low=-9)),
    case(raw.LeakyRelu, features=floats(9), alpha=1.5),
    [case(op, gradients=floats(9), outputs=floats(9, low=-1)) for op in (raw.EluGrad, raw.SeluGrad)],
    case(raw.ReluGrad, gradients=floats(3), features=floats(4)).failing(),
    may_defer=False,
)

test_softmax = table(
    [
        case(op, logits=x)
        for op in (raw.Softmax, raw.LogSoftmax)
        for x in (floats(2, 3, 5) * 30, floats(0, 3), floats(4, dtype=bfloat16), np.float32([[-np.inf, 1, 2]]))
    ],
    case(raw.SoftmaxCrossEntropyWithLogits, features=floats(3, 5), labels=floats(3, 5, low=0, high=1)),
    case(raw.SoftmaxCrossEntropyWithLogits, features=floats(3, 5), labels=floats(1, 5, low=0, high=1)),
    case(raw.SparseSoftmaxCrossEntropyWithLogits, features=floats(3, 5), labels=np.int64([4, 0, 2])),
    case(raw.SparseSoftmaxCrossEntropyWithLogits, features=floats(2, 5), labels=np.int32([5, 0])).failing(),
    case(raw.L2Loss, t=floats(3, 4)),
    may_defer=False,
)
