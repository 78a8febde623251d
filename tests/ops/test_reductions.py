import numpy as np
import tensorflow as tf

from tests.oracle import bfloat16, case, floats, ints, raw, table

NUMERIC = (raw.Sum, raw.Prod, raw.Max, raw.Min, raw.Mean, raw.EuclideanNorm)
SPOILED = np.array([[1, np.nan, 3], [np.inf, 2, -np.inf], [np.nan, 5, 5], [2, 7, 7], [-np.inf] * 3], np.float32)


def reductions(x, axis, keep_dims=False, ops=NUMERIC):
    return [op(input=x, axis=axis, keep_dims=keep_dims) for op in ops]


test_reductions = table(
    [case(reductions, floats(2, 3, 5), axis) for axis in (0, -1, [0, 2], [], [2, 1, 0])],
    case(reductions, floats(2, 3, 5), [1], True),
    case(reductions, floats(), []),
    [case(reductions, floats(2, 0), axis) for axis in (0, 1)],
    case(reductions, ints(2, 0), 1),
    case(reductions, SPOILED, 1),
    [case(reductions, floats(3, 5, dtype=dtype), 1) for dtype in (np.float16, bfloat16, np.float64)],
    [
        case(reductions, ints(4, 7, dtype=dtype, low=-100, high=100), 1, ops=NUMERIC[:5])
        for dtype in (np.int8, np.int32)
    ],
    case(reductions, ints(4, 7, dtype=np.uint8, high=255), 0, ops=NUMERIC[:5]),
    case(raw.Sum, input=np.array([2**53, 1, 1, 1]), axis=0),
    case(raw.EuclideanNorm, input=ints(3, 4), axis=1),
    case(reductions, floats(3, 2, dtype=np.complex64), 0, ops=(raw.Sum, raw.Prod, raw.Mean, raw.EuclideanNorm)),
    [case(reductions, floats(9, size) > 0, 1, ops=(raw.Any, raw.All)) for size in (0, 2)],
    case(raw.Sum, input=floats(2, 3), axis=np.int32(1)).deferring(),
    [case(raw.Sum, input=floats(2, 3), axis=axis).failing() for axis in (2, -3, [1, -1])],
    may_defer=False,
)


def saliency(x, scale):
    x = tf.ensure_shape(x, [None, None, 3])
    centred = x - tf.reduce_mean(x, 1, keepdims=True)
    return tf.gradients(tf.reduce_max(tf.tanh(centred * tf.ensure_shape(scale, [3]) + x), 2), [x, scale])


test_gradients_of_broadcasts = table(
    [case(saliency, floats(*shape, 3), floats(3)) for shape in [(2, 4), (1, 4), (2, 1)]],
    [case(lambda x, y: tf.gradients(x * y, [x, y]), floats(rows, 3), floats(2, 3)).deferring() for rows in (1, 2)],
    may_defer=False,
)

test_positions = table(
    [case(op, input=ints(4, 9, high=3), dimension=axis) for op in (raw.ArgMax, raw.ArgMin) for axis in (0, -1)],
    [case(op, input=SPOILED, dimension=1, output_type=tf.int32) for op in (raw.ArgMax, raw.ArgMin)],
    case(raw.ArgMax, input=floats(5, 3) > 0, dimension=1),
    case(raw.ArgMax, input=floats(0, 3), dimension=1),
    case(raw.ArgMax, input=floats(0, 3), dimension=0).failing(),
    may_defer=False,
)


def running(x, axis, ops=(raw.Cumsum, raw.Cumprod, raw.CumulativeLogsumexp)):
    return [op(x=x, axis=axis, exclusive=e, reverse=r) for op in ops for e in (False, True) for r in (False, True)]


test_running_totals = table(
    [case(running, floats(3, 4), axis) for axis in (0, -1)],
    case(running, floats(2, 0), 1),
    case(running, SPOILED, 1, (raw.Cumsum, raw.Cumprod)),
    case(running, floats(5, dtype=np.float16), 0),
    case(running, ints(6, dtype=np.int8, high=100), 0, (raw.Cumsum, raw.Cumprod)),
    case(raw.Cumsum, x=floats(3), axis=1).failing(),
    may_defer=False,
)

IDS = np.array([0, 0, 2, 2, 2, 5], np.int32)
SORTED = (raw.SegmentSum, raw.SegmentProd, raw.SegmentMax, raw.SegmentMin, raw.SegmentMean)
UNSORTED = (raw.UnsortedSegmentSum, raw.UnsortedSegmentProd, raw.UnsortedSegmentMax, raw.UnsortedSegmentMin)
COUNTED = (raw.SegmentSumV2, raw.SegmentProdV2, raw.SegmentMaxV2, raw.SegmentMinV2)


def segments(x, ids):
    return [op(data=x, segment_ids=ids) for op in SORTED]


def unsorted_segments(x, ids, count):
    return [op(data=x, segment_ids=ids, num_segments=count) for op in UNSORTED]


test_segments = table(
    case(segments, floats(6, 3), IDS),
    case(segments, ints(6, low=-9), IDS.astype(np.int64) + 1),
    case(segments, floats(0, 3), ints(0)),
    case(segments, SPOILED, IDS[:5]),
    [case(segments, floats(3), np.array(ids, np.int32)).failing() for ids in ([0, 2, 1], [-1, 0, 0], [0, 1])],
    case(unsorted_segments, floats(2, 3, 2), ints(2, 3, low=-1, high=4), np.int32(5)),
    case(unsorted_segments, ints(6, dtype=np.int8), IDS[::-1], 7),
    case(unsorted_segments, floats(6, dtype=bfloat16), IDS, 7),
    case(unsorted_segments, SPOILED, IDS[:5], 3),
    case(unsorted_segments, floats(0, 2), ints(0), 2),
    case(unsorted_segments, floats(6), IDS, 5).failing(),
    [case(op, data=floats(6, 2), segment_ids=IDS, num_segments=7).like(same) for op, same in zip(COUNTED, UNSORTED)],
    may_defer=False,
)
