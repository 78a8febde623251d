import numpy as np
import tensorflow as tf

from tests.oracle import bfloat16, case, floats, ints, raw, strings, table

s = tf.strings
TEXTS = strings(["Hello, World!", "", "  two\t words \n", "ÀÉ straße ΟΔΟΣ", b"a\0B\xff", "a,b,,c,", "日本語 テキスト"])
GRID = strings([["a", "bc", ""], ["def", "é", "g"]])
NONE = strings([])
ODD = np.float32([0, -0.0, 1.5, -2.25e-5, 1e10, np.inf, -np.inf, np.nan, 123456.789])

test_each_string = table(
    [
        case(lambda x: (s.lower(x), s.upper(x), s.strip(x), s.length(x), s.length(x, unit="UTF8_CHAR")), x)
        for x in (TEXTS, GRID, NONE)
    ],
    case(lambda x: (s.lower(x, "utf-8"), s.upper(x, "utf-8")), TEXTS),
    [case(s.substr, GRID, np.int32(0), np.int32(n), unit=unit) for n in (1, -1) for unit in ("BYTE", "UTF8_CHAR")],
    [
        case(s.substr, TEXTS[[0, 3, 6]], np.int64([-3, 2, -8]), np.int64([2, 99, 3]), unit=unit)
        for unit in ("BYTE", "UTF8_CHAR")
    ],
    case(s.substr, strings("thirteen"), np.int32([1, 8, -8]), np.int32([3, 2, 1])),
    case(s.substr, GRID[1], np.int32(-1), np.int32(-1), unit="UTF8_CHAR").failing(),
    case(s.substr, GRID, np.int32(1), np.int32(1)).failing(),
    case(s.substr, strings(["é"]), np.int32(-2), np.int32(1), unit="UTF8_CHAR").failing(),
    may_defer=False,
)

test_join = table(
    case(lambda *parts: s.join(parts, "-"), GRID, strings("x"), GRID),
    case(lambda *parts: s.join(parts), strings(b"a\0"), strings("")),
    case(lambda *parts: s.join(parts), GRID, GRID[:1]).failing(),
    case(
        lambda x: [
            raw.ReduceJoin(inputs=x, reduction_indices=axes, separator="|") for axes in ([0, 1], [1, 0], -1, [])
        ],
        GRID,
    ),
    case(s.reduce_join, GRID[:, :0], 1, keepdims=True),
    case(s.unsorted_segment_join, GRID.T, np.int32([2, 0, 2]), np.int32(4), ":"),
    case(s.unsorted_segment_join, GRID, np.int64([[1, 0, 1], [0, 0, 1]]), 2),
    case(s.unsorted_segment_join, GRID, np.int32([0, 2]), 2).failing(),
)

test_split = table(
    [
        case(
            lambda x, sep: [raw.StringSplitV2(input=x, sep=sep, maxsplit=n) for n in (-1, 0, 1, 2)], TEXTS, strings(sep)
        )
        for sep in ("", ",", ", ")
    ],
    [
        case(raw.StringSplit, input=TEXTS, delimiter=marks, skip_empty=skip)
        for marks in ("", " ,")
        for skip in (True, False)
    ],
    case(raw.StringSplitV2, input=NONE, sep=""),
    case(raw.StringSplitV2, input=GRID, sep="").failing(),
    case(lambda x: s.split(x).to_tensor(), TEXTS),
    case(lambda x: s.ngrams(s.split(x), [1, 3], "_"), TEXTS),
    case(lambda x: s.ngrams(s.split(x), 3, pad_values=("<", ">")), TEXTS),
    case(lambda x: s.ngrams(s.split(x), 5, pad_values="#", padding_width=1, preserve_short_sequences=True), TEXTS),
    case(lambda x: s.ngrams(s.split(x), 2), strings(["", ""])),
)

REWRITES = [
    (r"[!,\[\]\s]", ""), (r"[a-c]+", ""), (r"[^a-z]", ""), (r"[,o]", " "), (r"[,l]+", " "), ("l", "<br />"),
    (r"(\w)(x)?", r"\2<\1\\\0>"), (r"l*", "-"), ("", "."),
    (r"^.|\b", "^"), (r"\p{Han}", "?"), ("o", r"\1"), ("o", r"a\q"),
]  # fmt: skip

test_regex = table(
    [
        case(lambda x, *rule: [s.regex_replace(x, *rule, replace_global=on) for on in (True, False)], TEXTS, *rule)
        for rule in REWRITES
    ],
    case(s.regex_replace, GRID, strings("[a-e]"), strings("*")),
    case(s.regex_replace, GRID, strings("("), strings("")).failing(),
    case(s.regex_full_match, TEXTS, r"(?i)h.*|\PL*"),
    case(s.regex_full_match, strings(["a" * 5000]), strings("(a*)*b")),
    case(s.regex_full_match, TEXTS, r"(a)\1").failing(),
    may_defer=False,
)

test_numbers = table(
    [
        case(
            s.to_number,
            strings(["1", " -2.5e3 ", "+.5", "inf", "-Infinity", "nan", "0x1p3", "1e99", "5.", "1" * 40]),
            kind,
        )
        for kind in (tf.float32, tf.float64)
    ],
    [
        case(s.to_number, strings([["0", " 12 "], ["007", "+2147483647"]]), kind)
        for kind in (tf.int32, tf.int64, tf.uint32, tf.uint64)
    ],
    case(s.to_number, strings(["-9223372036854775808", "-0"]), tf.int64),
    [case(s.to_number, strings([text]), tf.int32).failing() for text in ("", "1.0", "2147483648", "1_0", "-")],
    [case(s.to_number, strings([text])).failing() for text in ("", "1,5", "1_0", "1e")],
    case(lambda x: [s.as_string(x), s.as_string(x, 2, True), s.as_string(x, shortest=True), s.as_string(-x)], ODD),
    case(lambda x: [s.as_string(x, 1, width=8, fill=fill) for fill in " +-0#"], ODD.astype(np.float64)),
    case(lambda x: [s.as_string(x), s.as_string(x, width=4, fill="0")], ints(2, 3, low=-50, high=50, dtype=np.int64)),
    [
        case(lambda x: [s.as_string(x), s.as_string(x, width=7)], x)
        for x in (np.array([True, False]), GRID, floats(2, dtype=np.complex64), floats(2, dtype=bfloat16))
    ],
    case(s.as_string, ints(2), precision=2).failing(),
    case(lambda *xs: s.format("a {} b {} c {}{}", xs), ODD, ints(8, 2, 7), TEXTS[:3], strings('"q"')),
    case(
        lambda *xs: s.format("{} {} {} {} {}", xs, summarize=-1),
        floats(7),
        floats(2, dtype=np.float64),
        np.array([True]),
        floats(0),
        floats(2, dtype=np.float16),
    ),
    may_defer=False,
)
