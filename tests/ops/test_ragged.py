import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, strings, table

OUTER, INNER = np.int64([0, 2, 2, 4]), np.int64([0, 1, 4, 4, 6])
ROW_IDS = np.int64([0, 1, 1, 1, 3, 3])


def to_tensor(shape, values, default, *partitions, kinds=("ROW_SPLITS", "ROW_SPLITS")):
    return raw.RaggedTensorToTensor(
        shape=tf.cast(shape, tf.int64), values=values, default_value=default, row_partition_tensors=partitions,
        row_partition_types=kinds,
    )  # fmt: skip


def through_variants(splits, values, batched, depth):
    encoded = raw.RaggedTensorToVariant(rt_nested_splits=splits, rt_dense_values=values, batched_input=batched)
    return raw.RaggedTensorFromVariant(
        encoded_ragged=encoded, input_ragged_rank=depth, output_ragged_rank=len(splits), Tvalues=values.dtype
    )


def ragged(values, splits):
    return tf.RaggedTensor.from_row_splits(values, splits)


BY_ROW_IDS = ("FIRST_DIM_SIZE", "VALUE_ROWIDS")

test_to_dense = table(
    [
        case(to_tensor, shape, floats(6, 2), floats(2), OUTER, INNER)
        for shape in (-1, [2, -1, 2, 2], np.int64([5, 3, -1, -1]), [0, 1, 1, 2])
    ],
    case(to_tensor, -1, strings(list("abcdef")), strings("?"), np.int64(5), ROW_IDS, kinds=BY_ROW_IDS),
    case(to_tensor, [-1, 2], ints(6), 9, np.int64(4), ROW_IDS, kinds=BY_ROW_IDS),
    case(to_tensor, -1, ints(0), 9, np.int64(2), ROW_IDS[:0], kinds=BY_ROW_IDS),
    case(to_tensor, [-1, -1, -1, 1], floats(6, 2), 0.5, OUTER, INNER).failing(),
    case(to_tensor, -1, ints(6), 9, np.int64(2), ROW_IDS, kinds=BY_ROW_IDS).failing(),
    case(raw.RaggedTensorToSparse, rt_nested_splits=[OUTER, INNER], rt_dense_values=floats(6, 2)),
    case(raw.RaggedTensorToSparse, rt_nested_splits=[np.int32([0, 0])], rt_dense_values=floats(0)),
    case(raw.RaggedTensorToSparse, rt_nested_splits=[np.int64([0, 4, 2])], rt_dense_values=floats(2)).failing(),
)

test_gather_and_range = table(
    [
        case(
            raw.RaggedGather,
            params_nested_splits=[OUTER, INNER],
            params_dense_values=floats(6, 2),
            indices=at,
            OUTPUT_RAGGED_RANK=at.ndim + 1,
        )
        for at in (np.int32([2, 0, 1, 2]), np.int64([[2, 1], [0, 0]]), np.int32([]), np.int32(2))
    ],
    case(
        raw.RaggedGather,
        params_nested_splits=[INNER],
        params_dense_values=floats(6),
        indices=np.int32([4]),
        OUTPUT_RAGGED_RANK=1,
    ).failing(),
    case(raw.RaggedRange, starts=np.int32([0, 5, 8, 3]), limits=np.int32([3, 0, 1, 3]), deltas=np.int32([2, 1, -3, 1])),
    case(raw.RaggedRange, starts=np.float32(0.5), limits=np.float32([2, 0]), deltas=np.float32(0.1), Tsplits=tf.int32),
    case(raw.RaggedRange, starts=np.int64(0), limits=np.int64(3), deltas=np.int64(0)).failing(),
    case(
        raw.RaggedFillEmptyRows, value_rowids=ROW_IDS, values=floats(6), nrows=np.int64(5), default_value=np.float32(9)
    ),
    case(raw.RaggedFillEmptyRowsGrad, reverse_index_map=np.int64([0, 3]), grad_values=floats(4)),
    may_defer=False,
)

test_variants = table(
    case(through_variants, [OUTER, INNER], floats(6, 2), True, 1),
    case(through_variants, [OUTER, INNER], strings(list("abcdef")), False, -1),
    case(through_variants, [INNER], ints(6), True, -1),
    case(through_variants, [np.int64([0, 9])], ints(6), True, 0).failing(),
    case(
        lambda *x: tf.map_fn(
            lambda row: row * 2, ragged(*x), fn_output_signature=tf.RaggedTensorSpec([None], tf.float32, 0)
        ),
        floats(6),
        INNER,
    ),
)

test_public_functions = table(
    case(lambda *x: tf.reduce_mean(ragged(*x), 1), floats(6), INNER),
    case(lambda *x: tf.concat([ragged(*x), ragged(*x)[:, 1:]], 1), floats(6), INNER),
    case(lambda x, n: tf.RaggedTensor.from_tensor(x, n).to_sparse(), floats(3, 4), np.int64([2, 0, 4])),
    case(ragged, floats(6), OUTER).failing(),
)
