import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, strings, table

sp = tf.sparse
AT, SHAPE = np.int64([[0, 1], [0, 3], [2, 0], [2, 1], [3, 4]]), np.int64([5, 5])
A = AT, floats(5), SHAPE
B = np.int64([[0, 0], [0, 3], [3, 4], [4, 4]]), np.float32([1, np.nan, -A[1][4], -2]), SHAPE
EMPTY = AT[:0], floats(0), SHAPE
SHUFFLED = AT[[3, 0, 4, 2, 1]], floats(5), SHAPE
OUTSIDE = AT, floats(5), np.int64([3, 5])
WORDS = AT, strings(["b", "a", "c", "c", ""]), SHAPE
COUNTED = AT, np.int64([1, 1, 0, 6, 2]), SHAPE


def on(function, count=1):
    """The function, with its first arguments made into sparse tensors."""

    def call(*args, **options):
        tensors = [tf.SparseTensor(at, x, tf.ensure_shape(shape, [2])) for at, x, shape in args[:count]]
        return function(*tensors, *args[count:], **options)

    call.__name__ = function.__name__
    return call


def reductions(x):
    return [
        f(x, axis, keep, sparse)
        for f in (sp.reduce_sum, sp.reduce_max)
        for axis, keep, sparse in ((0, True, True), (-1, False, False), ([0, 1], False, False), (1, False, True))
    ]


test_layout = table(
    [case(on(sp.to_dense), x) for x in (A, EMPTY, WORDS)],
    [case(on(sp.to_dense), x).failing() for x in (SHUFFLED, OUTSIDE, (AT[[0, 0]], floats(2), SHAPE))],
    case(on(sp.to_dense), SHUFFLED, np.float32(7), validate_indices=False),
    case(
        raw.SparseToDense,
        sparse_indices=np.int32([1, 3]),
        output_shape=[5],
        sparse_values=np.int64(1),
        default_value=np.int64(0),
    ),
    [case(on(sp.reorder), x) for x in (SHUFFLED, EMPTY)],
    [case(on(sp.reshape), A, shape) for shape in ([-1], [1, 5, -1], [5, 5])],
    case(on(sp.reshape), A, [-1, 2]).failing(),
    [case(on(sp.fill_empty_rows), x, 9.0) for x in (A, SHUFFLED, EMPTY)],
    case(on(sp.fill_empty_rows), OUTSIDE, 9.0).failing(),
    case(raw.SparseFillEmptyRowsGrad, reverse_index_map=np.int64([0, 3]), grad_values=floats(4)),
    case(on(lambda a, b: [sp.concat(axis, [a, b]) for axis in (0, -1)], 2), A, B),
    case(on(lambda a, b: sp.concat(1, [a, b]), 2), A, OUTSIDE).failing(),
    [case(on(sp.slice), WORDS, np.int64(start), np.int64([3, 9])) for start in ([1, 1], [7, 0])],
    case(on(lambda x: sp.split(sp_input=x, num_split=3, axis=-1)), A),
    case(on(lambda x: sp.split(sp_input=x, num_split=6, axis=0)), A).failing(),
    case(on(lambda x: (sp.transpose(x), sp.to_indicator(x, 7), sp.expand_dims(x), sp.reset_shape(x))), COUNTED),
)

test_arithmetic = table(
    [
        case(on(lambda a, b: (sp.add(a, b), sp.add(a, b, 0.1)), 2), A, x)
        for x in (A, EMPTY, (B[0], np.nan_to_num(B[1]), SHAPE))
    ],
    case(on(lambda a, b: (sp.maximum(a, b), sp.minimum(a, b), sp.minimum(b, a), sp.add(a, b)), 2), A, B),
    case(on(sp.add, 2), A, OUTSIDE).failing(),
    [case(on(reductions), x) for x in (SHUFFLED, COUNTED, EMPTY)],
    [case(on(sp.softmax), x) for x in (SHUFFLED, EMPTY)],
    case(
        on(
            lambda a, x: (
                a * x,
                a / x,
                raw.SparseDenseCwiseAdd(sp_indices=a.indices, sp_values=a.values, sp_shape=a.dense_shape, dense=x),
            )
        ),
        A,
        floats(5, 1),
    ),
    case(on(sp.add), A, floats(5, 5)),
    case(on(sp.add), OUTSIDE, floats(3, 5)).failing(),
    [case(on(sp.sparse_dense_matmul), x, floats(5, 3)) for x in (SHUFFLED, EMPTY)],
    case(
        on(sp.sparse_dense_matmul),
        (AT, floats(5, dtype=np.complex64), np.int64([4, 6])),
        floats(2, 4, dtype=np.complex64),
        True,
        True,
    ),
    case(on(sp.sparse_dense_matmul), OUTSIDE, floats(5, 3)).failing(),
)

PICKED, SEGMENTS = np.int32([4, 0, 0, 2]), np.int64([1, 1, 1, 3])
SEGMENT_OPS = sp.segment_sum, sp.segment_mean, sp.segment_sqrt_n
GRADIENTS = [getattr(raw, f"SparseSegment{kind}Grad") for kind in ("Sum", "Mean", "SqrtN")]
SPARSE_GRADIENTS = [getattr(raw, f"SparseSegment{kind}GradV2") for kind in ("Sum", "Mean", "SqrtN")]

test_segments = table(
    [
        case(lambda *args: [op(*args) for op in SEGMENT_OPS], floats(5, 2, 3), *rest)
        for rest in ((PICKED, SEGMENTS), (PICKED, SEGMENTS, np.int32(6)), (PICKED[:0], SEGMENTS[:0]))
    ],
    [
        case(sp.segment_sum, floats(5), *rest).failing()
        for rest in ((PICKED + 1, SEGMENTS), (PICKED, SEGMENTS[::-1]), (PICKED, SEGMENTS, 3), (PICKED, SEGMENTS - 2))
    ],
    case(
        lambda **args: [op(**args, output_dim0=6) for op in GRADIENTS],
        grad=floats(4, 2),
        indices=PICKED,
        segment_ids=SEGMENTS,
    ),
    case(
        lambda **args: [op(**args, dense_output_dim0=6) for op in SPARSE_GRADIENTS],
        grad=floats(4, 2),
        indices=PICKED,
        segment_ids=SEGMENTS,
    ),
    case(on(lambda ids, x: tf.nn.safe_embedding_lookup_sparse(tf.ensure_shape(x, [7, 2]), ids)), COUNTED, floats(7, 2)),
    may_defer=False,
)


def counts(x, weights):
    limits = {}, {"minlength": 9}, {"maxlength": 2}
    return [sp.bincount(x, weights, axis=-1, **limit) for limit in limits], sp.bincount(x, axis=-1, binary_output=True)


def ragged(values, splits=(0, 2, 2, 5)):
    return tf.RaggedTensor.from_row_splits(values, np.int64(splits), validate=False)


test_counts = table(
    [
        case(
            raw.SparseBincount,
            indices=AT,
            values=COUNTED[1],
            dense_shape=SHAPE,
            size=np.int64(4),
            weights=w,
            binary_output=binary,
        )
        for w, binary in ((floats(5), False), (ints(0), False), (ints(0), True))
    ],
    case(
        raw.SparseBincount,
        indices=AT[:, :1],
        values=COUNTED[1],
        dense_shape=SHAPE[:1],
        size=np.int64(7),
        weights=ints(0),
    ),
    case(raw.RaggedBincount, splits=np.int64([0, 2, 2, 5]), values=COUNTED[1], size=np.int64(3), weights=floats(5)),
    case(raw.RaggedBincount, splits=np.int64([0, 1]), values=np.int32([-1]), size=3, weights=floats(0)).failing(),
    case(counts, ints(2, 6), floats(2, 6)),
    case(counts, ints(6), floats(6)),
    case(on(lambda x, w: counts(x, x.with_values(w))), COUNTED, floats(5)),
    case(lambda x, w: counts(ragged(x), ragged(w)), COUNTED[1], floats(5)),
)


def set_operations(a, b):
    return tf.sets.union(a, b), tf.sets.intersection(a, b), tf.sets.difference(a, b), tf.sets.difference(a, b, False)


test_sets = table(
    case(set_operations, ints(2, 2, 4, high=5), ints(2, 2, 3, high=5)),
    case(on(lambda b, a: set_operations(a, b)), COUNTED, ints(5, 2, dtype=np.int64, high=3)),
    case(on(set_operations, 2), WORDS, (B[0], strings(["a", "z", "", "y"]), SHAPE)),
    case(set_operations, ints(2, 4), ints(3, 4)).failing(),
    case(on(tf.sets.size), WORDS),
    case(on(tf.sets.size), (SHUFFLED[0], ints(5), SHAPE)).failing(),
    [
        case(on(tf.edit_distance, 2), WORDS, (B[0], strings(["a", "z", "", "y"]), SHAPE), normalize)
        for normalize in (True, False)
    ],
    case(
        lambda a, b: tf.edit_distance(sp.from_dense(a), sp.from_dense(b)), ints(2, 3, 9, high=4), ints(2, 3, 7, high=4)
    ),
)
