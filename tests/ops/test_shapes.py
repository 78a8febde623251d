import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, strings, table


def vector(*items):
    return np.array(items, np.int32)


test_questions = table(
    [case(op, input=floats(*shape)) for op in (raw.Shape, raw.Size, raw.Rank) for shape in [(), (2, 0, 3)]],
    case(raw.ShapeN, input=[floats(2), floats(3, 4)], out_type=tf.int64),
    case(raw.EnsureShape, input=floats(2, 3), shape=[None, 3]),
    [case(raw.EnsureShape, input=floats(2, 3), shape=shape).failing() for shape in ([None, 2], [None])],
    case(raw.BroadcastArgs, s0=vector(2, 1, 0), s1=[3, 1]).deferring(),
    case(lambda x, y: raw.BroadcastArgs(s0=tf.shape(x), s1=tf.shape(y)), floats(2, 1), floats(3)),
    case(raw.BroadcastArgs, s0=vector(2), s1=vector(3)).failing(),
    [
        case(lambda x, y: raw.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(y)), floats(*first), floats(*second))
        for first, second in [((2, 1, 3), (4, 1)), ((1, 3), (1, 3)), ((1, 3), (3,)), ((), (2,)), ((1, 1), (1, 2))]
    ],
    may_defer=False,
)

test_reshaping = table(
    [case(raw.Reshape, tensor=floats(2, 3, 4), shape=shape) for shape in ([4, 6], [-1], [2, -1, 2])],
    case(lambda x, n: tf.reshape(x, [n, 4]), floats(2, 3, 4), np.int32(-1)),
    case(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), floats(2, 3, 4)),
    case(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), floats(0, 3, 4)),
    case(lambda x, n: tf.reshape(x, [n, -1]), floats(0, 3, 4), np.int32(0)),
    case(lambda x: tf.reshape(x, [-1, tf.shape(x)[1] // 2, 2]), floats(3, 4)),
    case(raw.Reshape, tensor=floats(0, 6), shape=[-1, 4]),
    case(raw.Reshape, tensor=floats(0, 6), shape=[0, -1, 2]),
    case(raw.Reshape, tensor=strings([["a"]]), shape=vector()).deferring(),
    [case(raw.Reshape, tensor=floats(2, 3), shape=vector(*shape)).failing() for shape in [(4, -1), (-1, -1), (-2, -3)]],
    [case(raw.ExpandDims, input=floats(2, 3), axis=axis) for axis in (0, -1, [1])],
    case(raw.ExpandDims, input=floats(2, 3), axis=3).failing(),
    case(raw.Squeeze, input=floats(1, 2, 1), axis=[-1]),
    case(raw.Squeeze, input=floats(1, 2, 1)).deferring(),
    case(lambda x: tf.reshape(tf.squeeze(x), [-1, 2]) + 1, floats(1, 4, 1)).deferring(),
    case(raw.Squeeze, input=floats(1, 2), axis=[1]).failing(),
    case(raw.Transpose, x=floats(2, 3, 4), perm=[2, 0, 1]),
    case(raw.Transpose, x=strings([["a", "b"]]), perm=vector(1, 0)).deferring(),
    case(raw.ConjugateTranspose, x=floats(2, 3, dtype=np.complex64), perm=[1, 0]),
    [case(raw.Transpose, x=floats(2, 3), perm=perm).failing() for perm in ([0, 0], [0])],
    case(lambda x, n: tf.broadcast_to(x, [n, 2, 3]), floats(2, 1), np.int32(4)),
    case(raw.BroadcastTo, input=floats(1), shape=[2, 0]),
    [case(raw.BroadcastTo, input=floats(2, 3), shape=vector(*shape)).failing() for shape in ([3], [2, 1], [-1, 3])],
    may_defer=False,
)

test_making = table(
    case(lambda n, x: tf.fill([n, 2], x), np.int32(3), np.float32(2)),
    case(raw.Fill, dims=[2], value=strings("a")),
    case(raw.Fill, dims=vector(2, -1), value=1).failing(),
    case(raw.Empty, shape=[2, 3], dtype=tf.int32, init=True),
    [case(raw.ZerosLike, x=x) for x in (floats(2, 3), strings(["a"]))],
    [case(raw.OnesLike, x=x) for x in (ints(2, 0), floats(2) > 0)],
    [
        case(raw.Range, start=dtype(start), limit=dtype(limit), delta=dtype(delta))
        for dtype in (np.int32, np.float32)
        for start, limit, delta in [(0, 5, 1), (7, -3, -3), (2, 2, 1)]
    ],
    case(raw.Range, start=np.float64(0), limit=1.0, delta=0.1),
    case(raw.Range, start=np.float32(0), limit=100.0, delta=0.01).within(1e-6),
    case(lambda x: tf.range(tf.shape(x, tf.int64)[0]), floats(4)),
    [
        case(raw.Range, start=dtype(0), limit=dtype(5), delta=dtype(d)).failing()
        for d in (0, -1)
        for dtype in (np.int64, np.float32)
    ],
    [case(raw.LinSpace, start=np.float32(1), stop=np.float32(-2), num=np.int32(num)) for num in (1, 7)],
    case(raw.LinSpace, start=1.0, stop=2.0, num=np.int32(0)).failing(),
    [case(tf.one_hot, ints(2, 3, low=-2, high=6), np.int32(4), axis=axis) for axis in (-1, 0, 1)],
    case(raw.OneHot, indices=np.array([255, 1], np.uint8), depth=300, on_value=strings("on"), off_value=""),
    case(tf.one_hot, np.int64(2**32), 2),
    case(tf.one_hot, ints(0), 0),
    case(tf.one_hot, ints(2), np.int32(-1)).failing(),
    may_defer=False,
)
