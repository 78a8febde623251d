"""Hash tables. Each is state in two parts, and a lookup is one search for positions followed by a gather."""

from typing import Any, NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.kernels import lookup, numerals
from unflow.kernels.rows import expect
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse
from unflow.ops.state import handle_type

LINE_NUMBER, WHOLE_LINE = -1, -2


class Table(NamedTuple):
    """What a table's handle says about it."""

    key_dtype: DType
    value_dtype: DType
    value_shape: tuple[int, ...] = ()
    mutable: bool = False
    key_shape: tuple[int, ...] = ()
    reserved: tuple[Any, ...] = ()  # the keys that mark a dense table's empty and deleted buckets

    @property
    def stored_dtype(self) -> DType:
        return dtypes.STRING if self.key_shape else self.key_dtype


@lowers(
    "HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2", "MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousHashTable",
    "AnonymousMutableHashTable", "AnonymousMutableHashTableOfTensors", "AnonymousMutableDenseHashTable",
    ignores=["initial_num_buckets", "max_load_factor"],
)  # fmt: skip
def declare(
    b: Lowering,
    *reserved: Value,
    op: str,
    key_dtype: DType,
    value_dtype: DType,
    value_shape: tuple[int, ...] = (),
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
) -> Value:
    assert b.origin is not None
    expect(value_shape is not None and None not in value_shape, "the shape of a table's values must be known")
    table = Table(key_dtype, value_dtype, value_shape, "Mutable" in op)
    if reserved:
        table = table._replace(key_shape=b.static(reserved[0]).shape)
        table = table._replace(reserved=tuple(b.scalar(_keys(b, table, key)) for key in reserved))
        expect(len(set(table.reserved)) == len(reserved), "the empty key and the deleted key must differ")
    if op.startswith("AnonymousMutable") and b.origin.function:  # each call makes a new one
        handle = b.handle(b.local_slot(), table)
        _store(b, handle, *_nothing(b, table))
        return handle
    return b.handle(b.resource_name(container, shared_name or b.origin.name * use_node_name_sharing), table)


@lowers("LookupTableFind", "LookupTableFindV2")
def find(b: Lowering, handle: Value, queries: Value, default: Value) -> Value:
    table = _table(handle, queries.dtype, default.dtype)
    keys, values = _entries(b, handle)
    queries = _usable_keys(b, table, queries)
    if not (queries.is_ranked and default.is_ranked):
        (positions,) = b.kernel(lookup.index_of, keys, queries, results=[(dtypes.INT64, None)])
        known = queries.shape + table.value_shape if queries.is_ranked else None
        return b.kernel(lookup.rows_or_default, values, positions, default, results=[(values.dtype, known)])[0]
    shape = queries.shape + table.value_shape
    one_each = table.mutable and not table.reserved and default.rank > len(table.value_shape)
    default = b.with_shape(default, shape if one_each else table.value_shape)
    (positions,) = b.kernel(lookup.index_of, keys, queries, results=[(dtypes.INT64, queries.shape)])
    if values.const is None:
        return b.kernel(lookup.rows_or_default, values, positions, default, results=[(values.dtype, shape)])[0]
    if default.const is not None and not one_each:
        return b.take(b.const(np.concatenate([default.const[None], values.const])), positions + 1)
    rows = b.take(
        b.const(np.concatenate([dtypes.zeros((1, *table.value_shape), values.dtype), values.const])), positions + 1
    )
    return b.select(b.reshape(positions < 0, (*queries.shape, *[1] * len(table.value_shape))), default, rows)


@lowers("LookupTableSize", "LookupTableSizeV2")
def size(b: Lowering, handle: Value) -> Value:
    count = b.state.read(handle, "keys").shape[0] if b.state.holds(handle, "keys") else 0
    return b.from_dims(count, dtypes.INT64)


@lowers("LookupTableExport", "LookupTableExportV2")
def export(b: Lowering, handle: Value, *, Tkeys: DType, Tvalues: DType) -> tuple[Value, Value]:
    if _table(handle, Tkeys, Tvalues).reserved:
        raise UnsupportedError("a dense table exports its buckets, whose layout is TensorFlow's own")
    return _entries(b, handle)


@lowers("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2", writes=True)
def replace(b: Lowering, handle: Value, keys: Value, values: Value) -> None:
    table = _table(handle, keys.dtype, values.dtype)
    if table.reserved:  # these are buckets: a row each, used or not
        count = b.with_rank(keys, 2).shape[0]
        keys = b.reshape(_vector(b, keys), (count, *table.key_shape))
        values = b.reshape(_vector(b, values), (count, *table.value_shape))
    keys, values = _flat(b, table, _keys(b, table, keys), values)
    if not table.mutable and b.state.holds(handle, "keys"):
        same = dims.equal(b.state.read(handle, "keys").shape[0], keys.shape[0])
        b.require(same, "the table was already initialized with different data")
        return
    entries = _changed(b, table, lookup.distinct, keys, values, must_agree=not table.mutable)
    if table.reserved:
        entries = _changed(b, table, lookup.remove, *entries, b.const(table.reserved, table.stored_dtype))
    _store(b, handle, *entries)


@lowers("LookupTableInsert", "LookupTableInsertV2", writes=True)
def insert(b: Lowering, handle: Value, keys: Value, values: Value) -> None:
    table = _table(handle, keys.dtype, values.dtype)
    expect(table.mutable, "the table cannot be changed")
    added = _flat(b, table, _usable_keys(b, table, keys), values)
    _store(b, handle, *_changed(b, table, lookup.insert, *_entries(b, handle), *added))


@lowers("LookupTableRemoveV2", writes=True)
def remove(b: Lowering, handle: Value, keys: Value) -> None:
    table = _table(handle, keys.dtype)
    expect(table.mutable, "the table cannot be changed")
    _store(b, handle, *_changed(b, table, lookup.remove, *_entries(b, handle), _usable_keys(b, table, keys)))


@lowers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", writes=True)
def from_text_file(
    b: Lowering,
    handle: Value,
    filename: Value,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: bytes,
    offset: int,
) -> None:
    table = _table(handle)
    if b.state.holds(handle, "keys"):
        return
    expect(len(delimiter) == 1 and min(key_index, value_index) >= WHOLE_LINE, "the columns are not well defined")
    path = b.model_file(b.scalar(filename))
    lines = path.read_bytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n") if path.stat().st_size else []
    expect(len(lines) >= vocab_size, f"{path.name} has {len(lines)} lines, not {vocab_size}")
    lines = lines if vocab_size < 0 else lines[:vocab_size]
    if b"" in lines:
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} of {path.name} is empty")

    def column(index: int, dtype: DType) -> Value:
        if index == LINE_NUMBER:
            expect(dtype == dtypes.INT64, "line numbers are int64")
            return b.const(np.arange(offset, offset + len(lines)))
        rows = [line.split(delimiter) for line in lines] if index >= 0 else None
        expect(all(len(row) > index for row in rows or ()), f"a line of {path.name} has no column {index}")
        cells = np.array(lines if rows is None else [row[index] for row in rows], object)
        column = b.const(cells if dtype == dtypes.STRING else numerals.to_number(cells, dtype=dtype))
        return column + offset if dtype == dtypes.INT32 else column  # TensorFlow shifts no other type

    replace(b, handle, column(key_index, table.key_dtype), column(value_index, table.value_dtype))


refuse("InitializeTableFromDataset", because="it needs the tf.data runtime; export the vocabulary as a text file")


def _table(handle: Value, *given: DType) -> Table:
    """The table, if its keys and values are of the given types."""
    details = handle_type(handle).details
    if not details or not isinstance(table := details[0], Table):
        raise InvalidArgumentError(f"expected a table, got {handle.type}")
    for part, wanted, dtype in zip(("keys", "values"), (table.key_dtype, table.value_dtype), given):
        expect(dtype == wanted, f"the table's {part} are {dtypes.name_of(wanted)}, not {dtypes.name_of(dtype)}")
    return table


def _entries(b: Lowering, handle: Value) -> tuple[Value, Value]:
    table = _table(handle)
    if table.mutable and not b.state.holds(handle, "keys"):
        return _nothing(b, table)
    keys, values = b.state.read(handle, "keys"), b.state.read(handle, "values")
    return keys, b.reshape(values, (values.shape[0], *table.value_shape))


def _nothing(b: Lowering, table: Table) -> tuple[Value, Value]:
    return b.const(np.empty(0, table.stored_dtype)), b.const(np.empty((0, *table.value_shape), table.value_dtype))


def _store(b: Lowering, handle: Value, keys: Value, values: Value) -> None:
    b.state.write(handle, keys, "keys")
    b.state.write(handle, values, "values")


def _changed(b: Lowering, table: Table, kernel: Any, *inputs: Value, **options: Any) -> tuple[Value, ...]:
    results = [(table.stored_dtype, (None,)), (table.value_dtype, (None, *table.value_shape))]
    return b.kernel(kernel, *inputs, results=results, **options)


def _keys(b: Lowering, table: Table, keys: Value) -> Value:
    """A scalar for each key, also where a key is a vector."""
    if not table.key_shape:
        return keys
    results = [(dtypes.STRING, keys.shape[:-1] if keys.is_ranked else None)]
    return b.kernel(lookup.vectors_as_keys, keys, results=results, length=table.key_shape[0])[0]


def _usable_keys(b: Lowering, table: Table, keys: Value) -> Value:
    keys = _keys(b, table, keys)
    for key in table.reserved:
        b.check(b.map("not_equal", _vector(b, keys), key), "the table's empty or deleted key cannot be used as a key")
    return keys


def _flat(b: Lowering, table: Table, keys: Value, values: Value) -> tuple[Value, Value]:
    if keys.is_ranked:
        values = b.with_shape(values, keys.shape + table.value_shape)
    keys = _vector(b, keys)
    return keys, b.reshape(_vector(b, values), (keys.size, *table.value_shape))


def _vector(b: Lowering, x: Value) -> Value:
    return b.reshape(x, (x.size,)) if x.is_ranked else b.with_rank(b.op("Reshape", x, b.const([-1])), 1)
