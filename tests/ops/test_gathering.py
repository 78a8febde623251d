import numpy as np
import tensorflow as tf

from tests.oracle import case, const, floats, ints, raw, strings, table

X = floats(3, 4, 5)
SPOILED = np.array([[1, np.nan, 3, 3, -np.inf], [2, 2, 2, np.inf, 0], [0, 5, 1, 5, 1]], np.float32)
POINTS = np.array([[0, 1], [2, 3], [0, 1]], np.int32)
STRAYS = np.array([[0, 1], [3, 0], [0, -1], [1, 4]])

test_gather = table(
    [case(raw.GatherV2, params=X, indices=ints(2, 2, high=3), axis=axis) for axis in (0, 1, -1)],
    case(raw.GatherV2, params=X, indices=np.int64(2), axis=1),
    case(raw.GatherV2, params=floats(0, 2), indices=ints(0), axis=0),
    case(raw.Gather, params=strings(["a", "b"]), indices=ints(3, high=2)),
    [
        case(raw.GatherV2, params=X, indices=ints(*shape, high=4), axis=axis, batch_dims=batch)
        for shape, axis, batch in [((3, 2), 1, 1), ((3, 2), 2, -1), ((3, 4), 2, 2), ((3,), 1, 1)]
    ],
    [case(raw.GatherV2, params=X, indices=np.array([0, index]), axis=0).failing() for index in (3, -1, 2**32)],
    case(raw.GatherV2, params=X, indices=np.array([[0], [4], [0]]), axis=1, batch_dims=1).failing(),
    case(raw.GatherV2, params=X, indices=ints(2, 2, high=4), axis=1, batch_dims=1).failing(),
    may_defer=False,
)


def coordinates(indices):
    """How many axes the coordinates span decides the result's rank, so real graphs know it."""
    return tf.ensure_shape(indices, [None, 2])


def scatters(x, indices, updates):
    ops = (
        raw.TensorScatterUpdate,
        raw.TensorScatterAdd,
        raw.TensorScatterSub,
        raw.TensorScatterMax,
        raw.TensorScatterMin,
    )
    return [op(tensor=x, indices=coordinates(indices), updates=updates) for op in ops]


test_coordinates = table(
    case(lambda x, at: tf.gather_nd(x, coordinates(at)), X, POINTS),
    case(lambda x, at: tf.gather_nd(x, coordinates(at)), X, POINTS[:0]),
    [case(raw.GatherNd, params=X, indices=ints(*shape, high=3)).deferring() for shape in [(3,), (2, 2, 1), (2, 0)]],
    [case(raw.GatherNd, params=X, indices=at[None]).failing() for at in STRAYS[1:]],
    case(raw.GatherNd, params=X, indices=const(STRAYS), bad_indices_policy="IGNORE"),
    case(scatters, X, POINTS, floats(3, 5)),
    case(scatters, ints(3, 4), POINTS[:0], ints(0)),
    case(scatters, SPOILED, POINTS, np.array([7, np.nan, 0], np.float32)),
    case(scatters, X, STRAYS, floats(4, 5)).failing(),
    case(scatters, X, POINTS, floats(3, 4)).failing(),
    case(raw.TensorScatterUpdate, tensor=strings(["a", "b"]), indices=[[1]], updates=strings(["c"])),
    case(raw.ScatterNdNonAliasingAdd, input=X, indices=const(POINTS), updates=floats(3, 5)),
    case(lambda at, x, n: tf.scatter_nd(coordinates(at), x, [n, 4]), POINTS, floats(3), np.int32(5)),
    case(raw.ScatterNd, indices=[[1], [1], [2]], updates=np.array([True, True, False]), shape=[3]),
    case(raw.ScatterNd, indices=ints(2, 3, 1, high=4), updates=floats(2, 3, 2), shape=[4, 2]).deferring(),
    case(
        raw.ScatterNd,
        indices=const(STRAYS.astype(np.int32)),
        updates=floats(4),
        shape=[3, 4],
        bad_indices_policy="IGNORE",
    ),
    [
        case(op, x=floats(4, 2), i=np.array([3, 0], np.int32), v=floats(2, 2))
        for op in (raw.InplaceUpdate, raw.InplaceAdd)
    ],
    case(raw.InplaceSub, x=ints(4, 2), i=np.array([-1, 5], np.int32), v=ints(2, 2)),
    may_defer=False,
)

test_permuting = table(
    case(raw.DynamicPartition, data=X, partitions=ints(3, 4, high=2), num_partitions=3),
    case(raw.DynamicPartition, data=strings(["a", "b"]), partitions=np.int32(1), num_partitions=2),
    case(raw.DynamicPartition, data=X, partitions=np.array([0, 2, 1], np.int32), num_partitions=2).failing(),
    case(raw.DynamicStitch, indices=[np.int32(2), POINTS], data=[floats(2), floats(3, 2, 2)]),
    case(raw.DynamicStitch, indices=[[0, 1, 2], [1]], data=[ints(3), ints(1, seed=1)]),
    case(raw.DynamicStitch, indices=[ints(0)], data=[floats(0, 2)]),
    case(raw.ParallelDynamicStitch, indices=[np.array([1, 0], np.int32), [2]], data=[strings(["a", "b"]), ["c"]]),
    case(raw.DynamicStitch, indices=[np.array([0, -1], np.int32)], data=[floats(2)]).failing(),
    case(raw.InvertPermutation, x=np.array([2, 0, 3, 1])),
    [case(raw.InvertPermutation, x=np.array(x)).failing() for x in ([0, 0], [0, 2])],
    [case(raw.UnravelIndex, indices=indices, dims=[2, 3, 4]) for indices in (ints(5, high=24), np.int32(7))],
    case(raw.UnravelIndex, indices=np.int32(6), dims=[2, 3]).failing(),
    may_defer=False,
)


def exact_top(input, k, is_max_k):
    values, positions = tf.math.top_k(input if is_max_k else -input, k)
    return values if is_max_k else -values, positions


test_ranking = table(
    [case(raw.TopKV2, input=ints(3, 20, high=4), k=np.int32(k)) for k in (0, 1, 7, 20)],
    case(raw.TopKV2, input=X.astype(np.float16), k=2, index_type=tf.int64),
    case(raw.TopKV2, input=floats(0, 3), k=2),
    [case(raw.TopKV2, input=floats(3), k=np.int32(k)).failing() for k in (4, -1)],
    case(lambda x: [tf.sort(x), tf.argsort(x, 0, "DESCENDING")], X),
    case(tf.sort, ints(9, dtype=np.uint8)),
    [case(raw.ApproxTopK, input=X, k=2, is_max_k=largest).like(exact_top) for largest in (True, False)],
    [case(raw.NthElement, input=X, n=np.int32(1), reverse=reverse) for reverse in (False, True)],
    case(raw.NthElement, input=X, n=np.int32(5)).failing(),
    case(
        raw.InTopKV2, predictions=ints(9, 5, high=4, dtype=np.float32), targets=ints(9, low=-1, high=6), k=np.int32(2)
    ),
    case(raw.InTopK, predictions=SPOILED, targets=np.array([2, 3, 1]), k=1),
    [
        case(op, sorted_inputs=np.sort(SPOILED), values=SPOILED[::-1, :4], out_type=tf.int64)
        for op in (raw.LowerBound, raw.UpperBound)
    ],
    case(raw.LowerBound, sorted_inputs=ints(2, 0), values=ints(2, 3)),
    case(raw.IsotonicRegression, input=floats(2, 9)),
    case(raw.IsotonicRegression, input=ints(12, high=3), output_dtype=tf.float64),
    may_defer=False,
)

test_finding = table(
    [case(raw.Where, condition=x) for x in (X > 1, SPOILED, floats(0, 2))],
    [case(raw.Unique, x=x) for x in (ints(12), SPOILED[0, [1, 2, 1, 3]], strings(["b", "", "b"]), ints(0))],
    case(raw.Unique, x=ints(2, 2)).failing(),
    case(raw.UniqueWithCounts, x=np.array([0.0, 1, -0.0, 1, 2]), out_idx=tf.int64),
    case(raw.UniqueV2, x=ints(2, 9, high=2), axis=[1]),
    case(raw.UniqueWithCountsV2, x=ints(9, 2, high=2), axis=[0]),
    case(raw.ListDiff, x=ints(12), y=ints(4)),
    case(raw.ListDiff, x=strings(["a", "b", "a"]), y=strings(["b"]), out_idx=tf.int64),
    may_defer=False,
)

test_counting = table(
    [case(raw.Bincount, arr=ints(3, 4), size=np.int32(6), weights=weights) for weights in (ints(0), floats(3, 4))],
    case(raw.Bincount, arr=ints(0), size=2, weights=floats(0)),
    case(raw.Bincount, arr=ints(9, low=-3), size=6, weights=floats(0)).failing(),
    case(raw.Bincount, arr=ints(9), size=6, weights=floats(2)).failing(),
    case(raw.DenseBincount, input=ints(3, 4), size=6, weights=floats(3, 4)),
    case(raw.DenseBincount, input=ints(3, 9), size=6, weights=floats(0), binary_output=True),
    case(raw.DenseBincount, input=ints(9, dtype=np.int64), size=np.int64(12), weights=ints(0)),
    case(tf.math.bincount, ints(9)),
    case(raw.HistogramFixedWidth, values=X, value_range=np.array([-1, 1.5], np.float32), nbins=np.int32(4)),
    case(raw.HistogramFixedWidth, values=ints(20), value_range=[2, 9], nbins=3, dtype=tf.int64),
    case(raw.HistogramFixedWidth, values=SPOILED, value_range=[0.0, 1.0], nbins=2).failing(),
    may_defer=False,
)
