import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, strings, table

EVERY_LENGTH = strings([np.random.default_rng(size).bytes(size) for size in (*range(140), 1000)])
WORDS = strings([["a", "bc"], ["", "def"], ["g", "h"]])
SPARSE = np.int64([[0, 0], [0, 1], [2, 0]]), np.int64([7, -1, 1 << 40]), np.int64([3, 2])
EDGES = np.float32([-np.inf, -1, -0.0, 0.5, 1, 7, np.inf, np.nan])


def crossed(cross, **options):
    return lambda sparse, words, numbers: cross([tf.SparseTensor(*sparse), words, numbers], **options)


def salted(sparse, words, numbers, strong):
    indices, values, shapes = ([part] for part in sparse)
    return raw.SparseCrossHashed(
        indices=indices, values=values, shapes=shapes, dense_inputs=[words, numbers], num_buckets=1000,
        strong_hash=strong, salt=[3, -4],
    )  # fmt: skip


def ragged_crosses(values, splits, words, sparse):
    columns = [words, tf.RaggedTensor.from_row_splits(values, splits, validate=False), tf.SparseTensor(*sparse)]
    return tf.ragged.cross(columns), tf.ragged.cross_hashed(columns, 100, 5)


def by_lower_bound(float_values, bucket_boundaries):
    pairs = zip(float_values, bucket_boundaries)
    return [tf.maximum(tf.minimum(tf.searchsorted(limits, x), tf.size(limits) - 1), 0) for x, limits in pairs]


test_hashes = table(
    [
        case(op, x, 2**61 - 1)
        for op in (tf.strings.to_hash_bucket_fast, tf.strings.to_hash_bucket)
        for x in (EVERY_LENGTH, WORDS[:0])
    ],
    case(tf.strings.to_hash_bucket_strong, EVERY_LENGTH, 2**61 - 1, [-1, 2]),
    [case(tf.fingerprint, x) for x in (WORDS, WORDS[:, 0], floats(2, 3, 2), ints(3), ints(0, 2))],
    case(tf.fingerprint, WORDS, strings("md5")).failing(),
    may_defer=False,
)

test_buckets = table(
    [
        case(raw.Bucketize, input=EDGES, boundaries=limits)
        for limits in ([], [-1.0, 0.0, 1.0, 1.0], np.arange(-50.0, 50).tolist())
    ],
    case(raw.Bucketize, input=np.float64([[0.1, 0.2]]), boundaries=[0.1]),
    case(raw.Bucketize, input=np.int64([1, 2, 2**24 + 3]), boundaries=[1.5, 2.0**24 + 4]),
    case(raw.Bucketize, input=EDGES, boundaries=[1.0, 0.0]).failing(),
    case(
        raw.BoostedTreesBucketize,
        float_values=[EDGES[:-1], floats(5)],
        bucket_boundaries=[np.float32([-1, 0.5, 2]), floats(1)],
    ).like(by_lower_bound),
    may_defer=False,
)

test_crosses = table(
    case(crossed(tf.sparse.cross), SPARSE, WORDS, ints(3, 2, dtype=np.int64)),
    case(crossed(tf.sparse.cross, separator="/"), SPARSE, WORDS, ints(3, 0, dtype=np.int64)),
    [case(crossed(tf.sparse.cross_hashed, num_buckets=n), SPARSE, WORDS, ints(3, 2, dtype=np.int64)) for n in (0, 97)],
    case(salted, SPARSE, WORDS, ints(3, 2, dtype=np.int64), np.False_),
    case(salted, SPARSE, WORDS, WORDS, np.True_),
    case(crossed(tf.sparse.cross), SPARSE, WORDS[:2], ints(3, 2, dtype=np.int64)).failing(),
    case(ragged_crosses, np.int64([5, 6, -7]), np.int64([0, 2, 2, 3]), WORDS, SPARSE),
    may_defer=False,
)
