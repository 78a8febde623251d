import numpy as np
import tensorflow as tf

from tests.oracle import case, raw, strings, table, v1

io = tf.io


def feature(values):
    if values is None:
        return {}
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
    return {kind: {"value": values}}


def example(**features):
    return tf.train.Example(features={"feature": {k: feature(v) for k, v in features.items()}}).SerializeToString()


def sequence(context, **lists):
    return tf.train.SequenceExample(
        context={"feature": {key: feature(values) for key, values in context.items()}},
        feature_lists={"feature_list": {key: {"feature": list(map(feature, steps))} for key, steps in lists.items()}},
    ).SerializeToString()


def field(tag, *parts):
    content = b"".join(parts)
    return bytes([tag, len(content)]) + content


def by_hand(key, value):
    return field(0x0A, field(0x0A, field(0x0A, key), field(0x12, value)))


RECORDS = strings([
    example(f=[1.5, np.nan], i=[-1], s=[b"a\0"], many=[1, 2, 3, 1 << 62], words=[b"x", b""], other=[b"?" * 300]),
    example(f=[0.0, 2.0], s=None),
    example(f=[3.0, 4.0], i=[300], many=[7, 8]) + example(i=[5], words=[b"y"]),
])  # fmt: skip
FIXED = {
    "f": io.FixedLenFeature([2, 1], tf.float32),
    "i": io.FixedLenFeature([], tf.int64, 9),
    "s": io.FixedLenFeature([1], tf.string, ["none"]),
}
VARYING = {"many": io.FixedLenSequenceFeature([2], tf.int64, True, -1), "words": io.VarLenFeature(tf.string)}
RAGGED = {"i": io.RaggedFeature(tf.int64, row_splits_dtype=tf.int32), "absent": io.RaggedFeature(tf.float32)}
ONE = {"i": io.FixedLenFeature([], tf.int64)}
NOT_PACKED = by_hand(b"i", field(0x1A, b"\x08\x07")) + by_hand(b"f", field(0x12, b"\x0d\0\0\x80\x3f" * 2))
VALUE_FIRST = field(0x0A, field(0x0A, field(0x12, field(0x1A, b"\x08\x07")), field(0x0A, b"i")))


def parse_v1(x):
    return raw.ParseExample(
        serialized=x, names=[], sparse_keys=["words"], dense_keys=["i"], dense_defaults=[np.int64(3)],
        sparse_types=[tf.string], dense_shapes=[[]],
    )  # fmt: skip


def parse_single(x):
    return raw.ParseSingleExample(
        serialized=x, dense_defaults=[np.int64(3)], num_sparse=1, sparse_keys=["words"], dense_keys=["many"],
        sparse_types=[tf.string], dense_shapes=[[None, 2]],
    )  # fmt: skip


test_examples = table(
    [
        case(io.parse_example, x, spec)
        for x in (RECORDS, RECORDS[:0], RECORDS[0, ...])
        for spec in (FIXED, VARYING | RAGGED)
    ],
    case(
        lambda x: raw.ParseExampleV2(
            serialized=x,
            names=[],
            sparse_keys=[],
            dense_keys=[],
            ragged_keys=["many"],
            dense_defaults=[],
            num_sparse=0,
            sparse_types=[],
            ragged_value_types=[tf.int64],
            ragged_split_types=[tf.int64],
            dense_shapes=[],
        ),
        RECORDS[0, ...],
    ),
    case(io.parse_example, strings([b"\x10\x01" + NOT_PACKED + by_hand(b"\xff", b"junk") + example(i=None)]), FIXED),
    case(io.parse_example, strings([VALUE_FIRST]), ONE),
    case(parse_v1, RECORDS),
    case(parse_single, RECORDS[0, ...]),
    [
        case(io.parse_example, strings([record]), ONE).failing()
        for record in (
            b"",
            b"not an example",
            example(i=[1])[:-1],
            example(i=[1, 2]),
            example(i=[1.0]),
            by_hand(b"i", field(0x1A)),
        )
    ],
    case(io.parse_example, strings([example(many=[1, 2, 3])]), VARYING).failing(),
    case(io.parse_example, strings([example(words=[1])]), VARYING).failing(),
    may_defer=False,
)

SEQUENCES = strings([
    sequence({"i": [1], "words": [b"a", b"b"]}, pairs=[[1.0, 2.0]] * 2, tags=[[b"x"], None, [b"y", b"z"]], n=[[1]]),
    sequence({}, pairs=[[5.0, 6.0]], tags=[[b"w"]]),
    sequence({"i": [2]}, pairs=[]),
])  # fmt: skip
CONTEXT = {"i": FIXED["i"], "words": VARYING["words"]}
LISTS = {
    "pairs": io.FixedLenSequenceFeature([2], tf.float32),
    "n": io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "tags": io.VarLenFeature(tf.string),
}
LIST_ATTRS = {
    "feature_list_dense_missing_assumed_empty": ["n"], "context_sparse_keys": ["words"], "context_dense_keys": ["i"],
    "feature_list_sparse_keys": ["tags"], "feature_list_dense_keys": ["n"], "context_sparse_types": [tf.string],
    "feature_list_dense_types": [tf.int64], "context_dense_shapes": [[]], "feature_list_sparse_types": [tf.string],
    "feature_list_dense_shapes": [[]],
}  # fmt: skip
COUNTS = dict.fromkeys(["Ncontext_sparse", "Ncontext_dense", "Nfeature_list_sparse", "Nfeature_list_dense"], 1)

test_sequences = table(
    case(io.parse_sequence_example, SEQUENCES, CONTEXT, LISTS),
    case(v1.parse_single_sequence_example, SEQUENCES[0, ...], CONTEXT, LISTS),
    [
        case(parse, x, RAGGED, {"tags": io.RaggedFeature(tf.string)})
        for parse, x in ((io.parse_sequence_example, SEQUENCES), (io.parse_single_sequence_example, SEQUENCES[0, ...]))
    ],
    case(
        raw.ParseSequenceExample,
        serialized=SEQUENCES,
        debug_name=[],
        context_dense_defaults=[np.int64(4)],
        **LIST_ATTRS,
        **COUNTS,
    ),
    case(
        raw.ParseSingleSequenceExample,
        serialized=SEQUENCES[1, ...],
        debug_name="",
        context_dense_defaults=[np.int64(4)],
        **LIST_ATTRS,
    ),
    [
        case(io.parse_sequence_example, strings([x]), CONTEXT, LISTS).failing()
        for x in (sequence({}), sequence({}, pairs=[[1.0]]), sequence({}, pairs=[[1, 2]]))
    ],
    may_defer=False,
)
