"""tf.Example: the features that a model parses, rows written as records, and records read as rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from google.protobuf.message import DecodeError

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.limits import MAX_CALL_DEPTH
from unflow.core.specs import dense_parts
from unflow.data.cells import Cells
from unflow.data.table import CellError, Field
from unflow.formats import schema
from unflow.formats.tables import objects
from unflow.formats.tensors import varint
from unflow.graph import Graph, Node, Tensor
from unflow.graph.order import needed

if TYPE_CHECKING:
    from unflow.api import Signature

_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
_LIST_TAGS = {dtypes.STRING: b"\x0a", dtypes.FLOAT32: b"\x12", dtypes.INT64: b"\x1a"}


def features_of(signature: Signature) -> list[Field]:
    """The features that the signature's parsing ops ask for; none if it has no such op."""
    graph = signature.graph()
    fetches = [Tensor.parse(spec.tensor) for spec in dense_parts(signature.outputs)]
    fed = {Tensor.parse(spec.tensor) for spec in dense_parts(signature.inputs)}
    found: dict[str, Field] = {}
    for field in _search(graph, needed(graph.nodes, fetches, fed=fed), {}, set(), 0):
        if field.name not in found or not field.optional:
            found[field.name] = field
    return list(found.values())


def _search(
    graph: Graph, nodes: Iterable[Node], constants: dict[Tensor, Node], seen: set[str], depth: int
) -> Iterator[Field]:
    """`constants` has the Const node behind a tensor, which may lie in a caller."""
    for node in nodes:
        if node.op == "Const":
            constants[Tensor(node.name)] = node
        elif node.op == "Identity" and node.inputs and node.inputs[0] in constants:
            constants[Tensor(node.name)] = constants[node.inputs[0]]
        elif node.op in _PARSERS:
            values = [constants[tensor].attrs["value"] if tensor in constants else None for tensor in node.inputs]
            yield from _features(node, values)
        for name in node.called_functions():
            if name in graph.functions and name not in seen and depth < MAX_CALL_DEPTH:
                seen.add(name)
                function = graph.functions[name]
                if not function.is_template:
                    passed = zip(reversed(function.argument_tensors), reversed(node.inputs))
                    inner = {argument: constants[tensor] for argument, tensor in passed if tensor in constants}
                    body = needed(function.nodes, function.results, fed=set(function.argument_tensors))
                    yield from _search(graph, body, inner, seen, depth + 1)


def _features(node: Node, inputs: list[Array | None]) -> Iterator[Field]:
    attrs = node.attrs
    listed_types, dense_types = [*attrs["sparse_types"], *attrs.get("ragged_value_types", ())], attrs["Tdense"]
    defaults = inputs[len(inputs) - len(dense_types) :]
    if node.op == "ParseSingleExample":
        listed, dense = list(attrs["sparse_keys"]), list(attrs["dense_keys"])
    elif node.op == "ParseExampleV2":
        listed, dense = _keys([*inputs[2:3], *inputs[4:5]]), _keys(inputs[3:4])
    else:
        keys = _keys(inputs[2 : len(inputs) - len(dense_types)])
        listed, dense = keys[: len(listed_types)], keys[len(listed_types) :]
    if (len(listed), len(dense)) != (len(listed_types), len(dense_types)):
        return  # the keys are computed
    for key, dtype in zip(listed, listed_types):
        if dtype in _LIST_TAGS:
            yield Field(key.decode(errors="replace"), dtype, (None,), optional=True)
    for key, dtype, shape, default in zip(dense, dense_types, attrs["dense_shapes"], defaults):
        if dtype in _LIST_TAGS and shape is not None:
            required = default is not None and default.size == 0 and None not in shape
            yield Field(key.decode(errors="replace"), dtype, shape, optional=not required)


def _keys(tensors: Sequence[Array | None]) -> list[bytes]:
    return [key for keys in tensors if keys is not None and keys.dtype == dtypes.STRING for key in keys.flat]


def serialize(features: Mapping[Field, Cells], rows: int) -> Array:
    """One record for each row. It is written a column at a time, several times as fast as message by message."""
    columns = [_entries(field, cells) for field, cells in features.items()]
    return objects([_sized(b"\x0a", b"".join(entries)) for entries in zip(*columns)] if columns else [b""] * rows)


def _entries(field: Field, cells: Cells) -> list[bytes]:
    """Each row's entry in the map of features."""
    key, tag, values = _sized(b"\x0a", field.name.encode()), _LIST_TAGS[field.dtype], cells.values

    def entry(content: bytes) -> bytes:
        return _sized(b"\x0a", key + _sized(b"\x12", _sized(tag, content)))

    @cache
    def prefix(length: int) -> bytes:
        """What comes before the bytes of one string, or of packed numbers."""
        whole = entry(_sized(b"\x0a", bytes(length)))
        return whole[: len(whole) - length]

    if isinstance(values, np.ndarray) and values.size == len(values):
        flat = values.reshape(-1)
        if field.dtype == dtypes.FLOAT32:
            payloads = flat.astype("<f4").view("V4").tolist()
        else:
            payloads = flat.tolist() if field.is_text else list(map(varint, flat.astype(np.uint64).tolist()))
        entries = list(map(bytes.__add__, map(prefix, map(len, payloads)), payloads))
    else:
        entries = [entry(_content(np.asarray(row, field.dtype).reshape(-1))) for row in values]
    if cells.empty is not None:
        for row in np.flatnonzero(cells.empty).tolist():
            entries[row] = b""
    return entries


def _content(values: Array) -> bytes:
    if values.dtype == dtypes.STRING:
        return b"".join([_sized(b"\x0a", value) for value in values.tolist()])
    if values.dtype == dtypes.FLOAT32:
        return _sized(b"\x0a", values.astype("<f4").tobytes())
    return _sized(b"\x0a", b"".join(map(varint, values.astype(np.uint64).tolist())))


def _sized(tag: bytes, content: bytes) -> bytes:
    return tag + varint(len(content)) + content


def parse(records: Sequence[bytes]) -> dict[str, Array]:
    """A column for each feature. A list of one value is that value, and a feature that a record lacks is None."""
    columns: dict[str, Array] = {}
    for row, record in enumerate(records):
        try:
            features = schema.Example.FromString(record).features.feature
        except DecodeError:
            raise CellError(row, "it is not a tf.Example") from None
        for name in sorted(features):
            if kind := features[name].WhichOneof("kind"):
                values = list(getattr(features[name], kind).value)
                if name not in columns:
                    columns[name] = np.empty(len(records), object)
                columns[name][row] = values[0] if len(values) == 1 else values
    return columns
