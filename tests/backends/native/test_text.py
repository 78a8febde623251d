"""Generated code for strings must give the host kernels' answers and errors, whatever the bytes."""

import numpy as np
import pytest

from unflow import backends
from unflow.compiler.pipeline import passes_for
from unflow.core.dtypes import FLOAT32, INT32, INT64, STRING
from unflow.core.errors import InvalidArgumentError
from unflow.formats import schema
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.types import TensorType
from unflow.ir.verify import verify
from unflow.kernels import examples, lookup, words
from unflow.ops.lowering import Lowering
from unflow.runtime.interpreter import Host, Interpreter


def strings(items):
    return np.array(items, object)


def random_strings(seed, count, longest, alphabet=bytes(range(256))):
    rng = np.random.default_rng(seed)
    return strings([bytes(rng.choice(list(alphabet), size).tolist()) for size in rng.integers(0, longest + 1, count)])


def compile_both(build, *element_types, on_host=()):
    """A function of vectors for NumPy, and for native code, which may leave only `on_host` to Python."""
    b = Lowering()
    size = dims.symbol()
    function = b.finish(build(b, *(b.parameter(TensorType(dtype, (size,)), size.symbols) for dtype in element_types)))
    native = function
    for _, run in passes_for(backends.create("native")):
        verify(native := run(native))
    assert {type(node.primitive) for node in native.nodes} <= {p.Compiled, *on_host}, native
    return [Interpreter(each, Host(threads=2)) for each in (function, native)]


def outcome(run, *arrays):
    try:
        return [(x.shape, x.tolist() if x.dtype == STRING else x.tobytes()) for x in run(arrays)]
    except InvalidArgumentError as error:
        return error.message


def assert_agree(runs, *arrays):
    expected, actual = (outcome(run, *arrays) for run in runs)
    assert actual == expected, arrays
    return expected


def buckets(b, x):
    fast = [b.op("StringToHashBucketFast", x, num_buckets=count) for count in (2**63 - 1, 7)]
    return [*fast, b.op("StringToHashBucketStrong", x, num_buckets=2**63 - 1, key=(-5, 133))]


def test_hashes_of_every_length():
    runs = compile_both(buckets, STRING)
    assert_agree(runs, strings([np.random.default_rng(size).bytes(size) for size in (*range(300), 5000)]))
    assert_agree(runs, random_strings(0, 5000, 9))
    assert_agree(runs, strings([]))


@pytest.mark.parametrize("dtype", [INT32, INT64])
def test_hashes_of_integers(dtype):
    runs = compile_both(lambda b, x: buckets(b, b.op("AsString", x)), dtype)
    numbers = np.random.default_rng(0).integers(-(2**63), 2**63, 64) >> np.arange(64)
    assert_agree(runs, np.append(numbers, [0, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype))


@pytest.mark.parametrize("count", [0, 1, 700])
@pytest.mark.parametrize("dtype", [STRING, INT64, INT32])
def test_lookups(dtype, count):
    if dtype == STRING:
        pool = np.append(random_strings(1, 1000, 8, b"ab\0"), random_strings(2, 1000, 40, b"ab"))
    else:
        pool = (np.random.default_rng(3).integers(-(2**63), 2**63, 2000) >> np.arange(2000) % 64).astype(dtype)
    keys = np.random.default_rng(4).permutation(np.unique(pool))[:count]
    runs = compile_both(lambda b, x: b.kernel(lookup.index_of, b.const(keys), x, results=[(INT64, x.shape)]), dtype)
    assert_agree(runs, pool)


def test_equality():
    def build(b, x, y):
        return [
            b.equal(x, y),
            b.map("not_equal", x, b""),
            b.equal(b.expand(x, 1), b.const([b"a", b"aaaaaaaaa"], STRING)),
        ]

    first, second = (random_strings(seed, 3000, 20, b"a" * 30 + b"b") for seed in (5, 6))
    assert_agree(compile_both(build, STRING, STRING), first, second)


FEATURES = {
    b"f": (2, np.float32([])),
    b"i": (3, np.int64([4, 5, 6])),
    b"s": (2, strings([b"", b"none"])),
    b"g": (1, np.float32([0.5])),
    b"long name " * 3: (1, strings([b"x"])),
    b"": (1, np.int64([1])),
}


@pytest.fixture(scope="module")
def parsers():
    def build(b, x):
        sizes, defaults = zip(*FEATURES.values())
        results = [(default.dtype, (x.size, size)) for size, default in FEATURES.values()]
        return b.kernel(examples.fixed, x, *map(b.const, defaults), results=results, keys=tuple(FEATURES), sizes=sizes)

    return compile_both(build, STRING)


def random_example(rng):
    example = schema.Example()
    for key, (size, default) in {**FEATURES, b"other": (4, np.int64([0]))}.items():
        if not default.size or rng.random() < 0.7:
            feature = example.features.feature[key.decode()]
            if default.dtype == STRING:
                feature.bytes_list.value.extend(rng.bytes(rng.choice([0, 3, 130])) for _ in range(size))
            elif default.dtype == FLOAT32:
                feature.float_list.value.extend(rng.normal(size=size))
            else:
                feature.int64_list.value.extend(rng.integers(-(2**63), 2**63, size) >> rng.integers(0, 64, size))
    return example.SerializeToString(deterministic=True)


def test_examples(parsers):
    rng = np.random.default_rng(7)
    records = [random_example(rng) for _ in range(300)]
    for batch in (records, [a + b for a, b in zip(records, records[::-1])], []):
        assert not isinstance(assert_agree(parsers, strings(batch)), str)


def test_values_that_are_not_packed(parsers):
    def entry(key, tag, values):
        inner = bytes([0x12, len(values) + 2, tag, len(values), *values, 0x0A, 1, *key])
        return bytes([0x0A, len(inner) + 2, 0x0A, len(inner), *inner])

    record = entry(b"f", 0x12, b"\x0d\0\0\x80\x3f" * 2) + b"\x19........" + entry(b"i", 0x1A, b"\x08\1\x08\x80\1\x08\3")
    assert assert_agree(parsers, strings([record]))[1] == ((1, 3), np.int64([1, 128, 3]).tobytes())
    for position in range(len(record)):
        for byte in (0, 0x08, 0x0A, 0x0D, 0xFF):
            assert_agree(parsers, strings([record[:position] + bytes([byte]) + record[position + 1 :]]))


@pytest.fixture(scope="module")
def list_parsers():
    def build(b, x):
        types = tuple(default.dtype for _, default in FEATURES.values())
        results = [result for dtype in types for result in ((dtype, (None,)), (INT64, x.shape))]
        return b.kernel(examples.listed, x, results=results, keys=tuple(FEATURES), types=types)

    return compile_both(build, STRING, on_host=(p.ToDims, p.FromDims))


def test_lists_of_any_length(list_parsers):
    rng = np.random.default_rng(10)
    records = [random_example(rng) for _ in range(300)]
    emptied = records[0] + schema.Example(features={"feature": {"f": {}}}).SerializeToString()
    for batch in (records, [b"", emptied], [b""], []):
        assert not isinstance(assert_agree(list_parsers, strings(batch)), str)


def test_damaged_examples(parsers, list_parsers):
    rng, seen = np.random.default_rng(8), set()
    for _ in range(100):
        record = random_example(rng)
        for position in rng.integers(0, len(record), 20):
            damage = [b"", rng.bytes(1), bytes([record[position] ^ 1 << rng.integers(8)]), b"\xff" * rng.integers(12)]
            rest = record[position + 1 :] * (rng.random() < 0.9)
            damaged = strings([record[:position] + damage[rng.integers(4)] + rest])
            result = assert_agree(parsers, damaged)
            assert_agree(list_parsers, damaged)
            seen.add(result if isinstance(result, str) else "parsed")
    assert len(seen) > 6


def vectorization(width, mask):
    def build(b, x):
        cleaned = b.op("StaticRegexReplace", b.op("StringLower", x), pattern="[!,\\t]", rewrite="")
        cleaned = b.op("StaticRegexReplace", cleaned, pattern="[\\n]", rewrite="a")
        indices, tokens, shape = b.op_all("StringSplitV2", cleaned, b.const(b""))
        keys = b.const([b"a", b"ab", b"B", b"bbb", b"\xff", b"a\0"], STRING)
        (positions,) = b.kernel(lookup.index_of, keys, tokens, results=[(INT64, tokens.shape)])
        ids = b.select(b.equal(tokens, mask), 0, b.take(b.const(np.arange(1, 8) * 10), positions + 1))
        partitions = [b.pick(shape, 0, 0), b.pick(indices, 1, 0)]
        kinds = (b"FIRST_DIM_SIZE", b"VALUE_ROWIDS")
        return [
            b.op("RaggedTensorToTensor", b.const([-1, width]), ids, b.const(7), partitions, row_partition_types=kinds)
        ]

    return build


@pytest.mark.parametrize(("width", "mask", "on_host"), [(-1, b"", (p.ToDims, p.FromDims)), (3, b"b", ())])
def test_words(width, mask, on_host):
    runs = compile_both(vectorization(width, mask), STRING, on_host=on_host)
    for texts in (
        random_strings(9, 500, 30, b"aAbB  \t\n\v!,\0\xff"),
        strings([b"", b" !"]),
        strings([b"b" * 9000]),
        strings([]),
    ):
        assert_agree(runs, texts)


def test_the_host_has_the_fused_kernels_too():
    cleaning = {"mapping": bytes(range(256)).lower(), "deleted": b"!"}
    texts = strings([b"A b! ! c", b""])
    records, options = strings([random_example(np.random.default_rng(0)), b""]), {"keys": (b"f",), "dtype": FLOAT32}
    counts = examples.lengths(records, **options)
    assert (counts.tolist(), examples.concatenated(records, counts, counts.cumsum(), **options).size) == ([[2, 0]], 2)
    assert words.count(texts, **cleaning).tolist() == [3, 0]
    assert words.index_of(strings([b"b"]), texts, width=2, **cleaning).tolist() == [[-1, 0], [words.NO_WORD] * 2]
