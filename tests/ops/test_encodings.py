import gzip
import zlib

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle import bfloat16, case, floats, ints, raw, strings, table
from unflow.core import limits
from unflow.core.errors import LimitError
from unflow.kernels import decoding

io, s = tf.io, tf.strings
GOOD = strings(["añb", "", "日本\t語😀", "\ufeffx\0"])
BAD = strings([b"a\xffb\xe6\x97", b"\xed\xa0\x80\xc0\x80\xf4\x90\x80\x80z\x01"])
POINTS, SPLITS = np.int32([72, 0xE9, 0x1F600, -1, 0xD800, 0x110000, 0xFFFE, 0xFDD0, 0]), np.int64([0, 3, 3, 9])

test_unicode = table(
    [
        case(raw.UnicodeDecodeWithOffsets, input=x, input_encoding="UTF-8", errors=errors)
        for x in (GOOD, BAD)
        for errors in ("replace", "ignore")
    ],
    case(
        raw.UnicodeDecode,
        input=GOOD,
        input_encoding="utf8",
        errors="strict",
        replace_control_characters=True,
        replacement_char=63,
        Tsplits=tf.int32,
    ),
    case(raw.UnicodeDecode, input=BAD, input_encoding="UTF-8", errors="strict").failing(),
    case(raw.UnicodeDecode, input=GOOD[:0], input_encoding="UTF-8"),
    [
        case(
            raw.UnicodeDecodeWithOffsets,
            input=strings(["añ😀".encode(codec, "replace") + b"\xd8"]),
            input_encoding=codec,
        )
        for codec in ("UTF-16-BE", "UTF-32-LE", "ISO-8859-1", "US-ASCII")
    ],
    [
        case(raw.UnicodeEncode, input_values=POINTS, input_splits=SPLITS, output_encoding=codec, errors=errors)
        for codec, errors in (("UTF-8", "replace"), ("UTF-16-BE", "ignore"), ("UTF-32-BE", "replace"))
    ],
    case(
        raw.UnicodeEncode, input_values=POINTS, input_splits=SPLITS, output_encoding="UTF-8", errors="strict"
    ).failing(),
    case(s.unicode_transcode, np.append(GOOD, BAD).reshape(2, 3), "UTF-8", "UTF-16-BE"),
    case(s.unicode_script, np.append(POINTS, ints(500, high=0x22000))),
    case(s.unicode_split, GOOD, "UTF-8"),
)

COLUMNS = [np.int32(7), np.float32([1.5]), strings(["none"])]

test_csv = table(
    case(io.decode_csv, strings([["1,2.5,a", ',,"b,""c"""'], [" 3 ,-inf,", '"4",1e2, x ']]), COLUMNS),
    case(io.decode_csv, strings([]), COLUMNS),
    case(io.decode_csv, strings('NA;x;2;"q;"'), COLUMNS, ";", False, "NA", select_cols=[0, 2, 3]),
    case(io.decode_csv, strings(['1,2,"a\nb"', "\n1,2,c"]), COLUMNS),
    [
        case(io.decode_csv, strings([text]), COLUMNS).failing()
        for text in ("", "1,2", "1,2,a,b", "1.5,2,a", '1,2,a"b', '1,2,"a', '1,2,"a"b', "1,2,a\n")
    ],
    case(io.decode_csv, strings([","]), [np.int64([]), np.float64([0])]).failing(),
    may_defer=False,
)

BYTES = strings([np.random.default_rng(size).bytes(size) for size in range(9)])
BLOCKS = strings([[b"\1\0\2\3\4\5\6\7" * 2], [b"\xff\xfe\0\0abcd" * 2]])

test_bytes = table(
    case(lambda x: [(y := io.encode_base64(x, pad), io.decode_base64(y)) for pad in (True, False)], BYTES),
    [case(io.decode_base64, strings([text])).failing() for text in ("a", "ab+/", "a b=", "YQ=a")],
    case(
        lambda x: [
            io.decode_raw(x, kind, little)
            for kind in (tf.uint8, tf.int16, tf.half, tf.int64, tf.complex64)
            for little in (True, False)
        ],
        BLOCKS,
    ),
    case(io.decode_raw, strings([]), tf.int32),
    case(io.decode_raw, strings(["", ""]), tf.int32),
    [case(io.decode_raw, x, tf.int16).failing() for x in (BYTES[2::2], BYTES[3:4])],
    case(io.decode_raw, BYTES, tf.int16, fixed_length=6),
    case(io.decode_raw, BYTES, tf.int16, False, fixed_length=np.int32(4)),
    case(lambda x: io.decode_compressed(x), BYTES),
    case(io.decode_compressed, strings([zlib.compress(b"abc" * 99), zlib.compress(b"")]), "ZLIB"),
    case(io.decode_compressed, strings(gzip.compress(b"ab") + gzip.compress(b"c")), "GZIP"),
    case(io.decode_compressed, strings([b"plain text"]), "GZIP").failing(),
    may_defer=False,
)

SPARSE = np.int64([[0, 1], [0, 2], [2, 0]]), strings(["a", "", "bc"]), np.int64([4, 3])


def round_trips(indices, values, shape, kind):
    parts = {"sparse_indices": indices, "sparse_values": values, "sparse_shape": shape, "out_type": kind}
    one, many = raw.SerializeSparse(**parts), raw.SerializeManySparse(**parts)
    back = [raw.DeserializeSparse(serialized_sparse=x, dtype=values.dtype) for x in (one, tf.reshape(many, [2, 2, 3]))]
    if kind == tf.variant:
        return back
    return back, one, many, raw.DeserializeManySparse(serialized_sparse=many, dtype=values.dtype)


test_serialized = table(
    [
        case(lambda x: (y := io.serialize_tensor(x), io.parse_tensor(y, x.dtype)), x)
        for x in (floats(2, 3), ints(), GOOD, floats(0, 2), floats(2, dtype=bfloat16))
    ],
    [case(io.parse_tensor, strings(x), tf.int32).failing() for x in (b"\xff", io.serialize_tensor(1.5).numpy())],
    [case(round_trips, *SPARSE, kind) for kind in (tf.string, tf.variant)],
    case(round_trips, SPARSE[0], floats(3), SPARSE[2], tf.string),
    case(
        lambda x: io.parse_example(io.decode_json_example(x), {"a": io.VarLenFeature(tf.int64)}),
        strings(['{"features": {"feature": {"a": {"int64List": {"value": ["1", 2]}}}}}', "{}"]),
    ),
    case(raw.DecodeJSONExample, json_examples=strings(["{"])).failing(),
)


def test_compressed_data_cannot_expand_without_bound(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(LimitError):
        decoding.decompress(strings([zlib.compress(bytes(600))] * 2), method="ZLIB")
