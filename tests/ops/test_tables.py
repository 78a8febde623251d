import gc

import numpy as np
import pytest
import tensorflow as tf

import unflow
from tests.oracle import BACKENDS, case, check_saved_model, covers, floats, raw, strings, table, v1
from unflow.kernels import lookup

KEYS, QUERIES = ["a", "bb", "", "é"], strings([["bb", "?"], ["", "é"]])
NUMBERS = np.int64([[5, -3], [1 << 40, 0]])


def static(keys, values, default):
    def find(queries):
        entries = tf.lookup.KeyValueTensorInitializer(
            *(x if isinstance(x[0], (str, float)) else np.int64(x) for x in (keys, values))
        )
        found = tf.lookup.StaticHashTable(entries, default)
        return found.lookup(queries), found.size()

    return find


def after(op, function):
    with tf.control_dependencies([op]):
        return function()


def edited(make, suffix="V2", **attrs):
    """Fills a new table, and reads it back."""

    def run(keys, values, queries, default):
        handle = make(**attrs)
        fill, find, size = (getattr(raw, f"LookupTable{name}{suffix}") for name in ("Insert", "Find", "Size"))
        done = fill(table_handle=handle, keys=keys, values=values)
        if suffix:
            done = after(done, lambda: raw.LookupTableRemoveV2(table_handle=handle, keys=keys[1:2]))
        return after(
            done, lambda: (find(table_handle=handle, keys=queries, default_value=default), size(table_handle=handle))
        )

    return run


def loaded(make, fill, suffix):
    def run(keys, values, queries):
        handle = make(key_dtype=keys.dtype, value_dtype=values.dtype)
        find, export = getattr(raw, f"LookupTableFind{suffix}"), getattr(raw, f"LookupTableExport{suffix}")
        with tf.control_dependencies([fill(table_handle=handle, keys=keys, values=values)]):
            exported = export(table_handle=handle, Tkeys=keys.dtype, Tvalues=values.dtype)
            return find(table_handle=handle, keys=queries, default_value=np.int64(-1)), tf.sort(exported[1])

    return run


test_static = table(
    [case(static(KEYS, [7, 8, 9, 10], -1), queries) for queries in (QUERIES, QUERIES[:0], strings("a"))],
    case(static([5, 1 << 40, 5], ["x", "y", "x"], "none"), NUMBERS),
    case(static(KEYS, [0.5, 1.5, np.nan, 2.0], 9.0), QUERIES),
    case(static([5, 5], [1, 2], 0), NUMBERS).failing(),
    case(
        lambda x: tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(KEYS, np.arange(4)), 3).lookup(x),
        QUERIES,
    ),
    case(
        lambda x: raw.LookupTableFindV2(
            table_handle=raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64), keys=x, default_value=np.int64(0)
        ),
        QUERIES,
    ).failing(),
    [
        case(loaded(*ops), strings(KEYS), np.int64([4, 3, 2, 1]), QUERIES)
        for ops in [
            (raw.HashTable, raw.InitializeTable, ""),
            (raw.MutableHashTable, raw.LookupTableImport, ""),
            (raw.HashTableV2, raw.InitializeTableV2, "V2"),
            (raw.AnonymousHashTable, raw.LookupTableImportV2, "V2"),
        ]
    ],
)

SCALARS = {"key_dtype": tf.string, "value_dtype": tf.float32}
VECTORS = SCALARS | {"value_shape": [3]}
DENSE = {"empty_key": np.int64(-1), "value_dtype": tf.float32}
TWICE = strings(["bb", "é", "", "bb"])

test_mutable = table(
    case(edited(raw.MutableDenseHashTable, "", **DENSE), NUMBERS[0], floats(2), np.int64([5, 9]), np.float32(9)).like(
        edited(raw.MutableHashTable, "", key_dtype=tf.int64, value_dtype=tf.float32)
    ),
    case(
        edited(raw.AnonymousMutableDenseHashTable, deleted_key=np.int64(-2), **DENSE),
        NUMBERS[0],
        floats(2),
        NUMBERS[0],
        np.float32(9),
    ),
    [
        case(edited(make, **SCALARS), TWICE, floats(4), QUERIES, np.float32(9))
        for make in (raw.MutableHashTableV2, raw.AnonymousMutableHashTable)
    ],
    case(edited(raw.MutableHashTableV2, **SCALARS), TWICE[:0], floats(0), QUERIES, floats(2, 2)),
    case(edited(raw.MutableHashTable, "", **SCALARS), TWICE, floats(3), QUERIES, np.float32(9)).failing(),
    case(edited(raw.MutableHashTableOfTensors, "", **VECTORS), TWICE, floats(4, 3), QUERIES, floats(3)),
    case(edited(raw.MutableHashTableOfTensorsV2, **VECTORS), TWICE, floats(4, 3), QUERIES, floats(2, 2, 3)),
    case(edited(raw.AnonymousMutableHashTableOfTensors, **VECTORS), TWICE, floats(4, 3), QUERIES, floats(3)),
    case(
        edited(raw.MutableDenseHashTableV2, deleted_key=np.int64(-2), **DENSE),
        NUMBERS.ravel(),
        floats(4),
        np.int64([5, -3, 9]),
        np.float32(9),
    ),
    case(
        edited(raw.AnonymousMutableDenseHashTable, deleted_key=np.int64(-2), **DENSE),
        NUMBERS.ravel(),
        floats(4),
        np.int64([-1]),
        np.float32(9),
    ).failing(),
    case(
        edited(
            raw.MutableDenseHashTableV2,
            empty_key=np.int64([0, 0]),
            deleted_key=np.int64([0, 1]),
            value_dtype=tf.float32,
            value_shape=[2],
        ),
        NUMBERS,
        floats(2, 2),
        NUMBERS[::-1],
        floats(2),
    ),
)


@pytest.mark.parametrize("anonymous", [False, True])
def test_tables_keep_their_entries_between_calls(tmp_path, anonymous):
    module = tf.Module()
    module.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0, experimental_is_anonymous=anonymous)
    module.dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<empty>", "<deleted>", 16)
    module.dense.insert(tf.constant(["a", "b", "c"]), np.int64([1, 2, 3]))
    module.dense.remove(tf.constant(["b"]))
    module.counts.insert(tf.constant(["a"]), tf.constant([10], tf.int64))
    spec = [tf.TensorSpec([None], tf.string, "x")]

    @tf.function(input_signature=spec)
    def count(x):
        module.counts.insert(x, module.counts.lookup(x) + 1)
        return {"size": module.counts.size()}

    read = tf.function(lambda x: {"counts": module.counts.lookup(x), "dense": module.dense.lookup(x)}, spec)
    tf.saved_model.save(module, str(tmp_path), {"count": count, "read": read})
    abc = {"x": strings(["a", "b", "c"])}
    calls = [
        ("read", abc),
        ("count", {"x": strings(["b"])}),
        ("read", abc),
        ("count", abc),
        ("count", abc),
        ("read", abc),
    ]
    check_saved_model(tmp_path, calls)
    signatures = unflow.load(tmp_path).signatures
    assert (signatures["count"].stateful, signatures["read"].stateful) == (True, False)


@covers("InitializeTableFromTextFileV2")
def test_tables_from_assets(tmp_path):
    (vocabulary := tmp_path / "words.txt").write_bytes("a,4,0.5\r\nbb,-5,1e3\né,6,2".encode())

    def from_file(key, value, dtype, default, **options):
        entries = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, key, dtype, value, delimiter=",", **options)
        return tf.lookup.StaticHashTable(entries, default)

    module = tf.Module()
    module.tables = [
        from_file(0, -1, tf.int64, -1, value_index_offset=2),
        from_file(0, 1, tf.int64, -1, vocab_size=2, value_index_offset=2),
        from_file(0, 1, tf.int32, -1, value_index_offset=2),
        from_file(0, 2, tf.float32, -1),
        from_file(-2, 0, tf.string, "?"),
    ]
    serve = tf.function(
        lambda x: {str(n): t.lookup(x) for n, t in enumerate(module.tables)}, [tf.TensorSpec([None], tf.string, "x")]
    )
    tf.saved_model.save(module, str(tmp_path / "model"), serve)
    vocabulary.unlink()
    check_saved_model(tmp_path / "model", [("serving_default", {"x": strings(["é", "bb", "a,4,0.5", "a", ""])})])


def save_with_words(tmp_path, as_asset):
    """A model with a table of a file's lines, and TensorFlow's answer for the keys 1 and 2."""
    (words := tmp_path / "words.txt").write_text("one\ntwo\n")
    with tf.Graph().as_default(), v1.Session() as session:
        x, handle = v1.placeholder(tf.int64, [None]), raw.HashTable(key_dtype=tf.int64, value_dtype=tf.string)
        path = tf.constant(str(words))
        if as_asset:
            v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, path)
        fill = raw.InitializeTableFromTextFile(table_handle=handle, filename=path, key_index=-1, value_index=-2)
        y = raw.LookupTableFind(table_handle=handle, keys=x, default_value="")
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y}, legacy_init_op=fill)
        session.run(fill)
        return tmp_path / "model", session.run(y, {x: [1, 2]})


@covers("InitializeTableFromTextFile")
def test_a_reference_table_from_an_asset(tmp_path):
    path, expected = save_with_words(tmp_path, as_asset=True)
    assert unflow.load(path, backend=BACKENDS[-1])(x=[1, 2])["y"].tolist() == expected.tolist() == [b"two", b""]


def test_a_table_may_not_read_a_file_outside_the_model(tmp_path):
    path, _ = save_with_words(tmp_path, as_asset=False)
    with pytest.raises(unflow.UnflowError, match="not among its own assets"):
        unflow.load(path, backend=BACKENDS[0])(x=[0])


def test_a_frozen_graph_fills_its_tables(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.identity(static(KEYS, [7, 8, 9, 10], -1)(v1.placeholder(tf.string, name="x"))[0], name="y")
    (path := tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = unflow.load(path, inputs=["x:0"], outputs=["y:0"], backend=BACKENDS[0])
    assert model({"x:0": QUERIES})["y:0"].tolist() == [[8, -1], [9, 10]]


def test_an_index_lives_only_as_long_as_its_keys():
    keys = strings(KEYS)
    assert lookup.index_of(keys, QUERIES).tolist() == [[1, -1], [2, 3]]
    identity = id(keys)
    assert identity in lookup._indexes
    del keys
    gc.collect(0)
    assert identity not in lookup._indexes
