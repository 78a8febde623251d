"""IR and plain data as JSON beside a list of arrays. Decoding builds only the IR's own classes."""

import importlib
from typing import Any, cast

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.ir import dims
from unflow.ir.dims import Atom, Dim
from unflow.ir.nodes import Function, Node, Origin, Value
from unflow.ir.primitive import Primitive
from unflow.ir.types import TensorType, Type

IR_PACKAGE = "unflow.ir."


class NotStorable(Exception):
    """Something that lives only in this process."""


class Encoder:
    """A list stands for a tuple, and a dict for the kind that its one key names.

    Atoms, origins, arrays and constants are shared, so each is in a table, after all that it refers to.
    """

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.table: list[Any] = []
        self._index: dict[int, tuple[int, Any]] = {}
        self._values: dict[Value, int] = {}

    def encode(self, item: Any) -> Any:
        if item is None or isinstance(item, (bool, int, float, str)):
            return item
        if isinstance(item, (Atom, Origin, np.ndarray)):
            if id(item) not in self._index:
                self.table.append(self._shared(item))
                self._index[id(item)] = len(self.table) - 1, item
            return {"shared": self._index[id(item)][0]}
        if isinstance(item, (tuple, list, frozenset)):
            return [self.encode(part) for part in item]
        if isinstance(item, dict):
            return {"dict": {key: self.encode(part) for key, part in item.items()}}
        if isinstance(item, np.generic):
            return self.encode(item.item())
        if isinstance(item, bytes):
            return {"bytes": item.hex()}
        if isinstance(item, np.dtype):
            return {"dtype": dtypes.name_of(item)}
        if isinstance(item, Dim):
            return {"dim": self.encode(list(item.terms.items()))}
        if isinstance(item, (Primitive, Type)) and type(item).__module__.startswith(IR_PACKAGE):
            fields = item.attrs if isinstance(item, Primitive) else item.fields
            return {"ir": [type(item).__module__.removeprefix(IR_PACKAGE), type(item).__name__, self.encode(fields)]}
        if isinstance(item, Function):
            return {"function": self._function(item)}
        raise NotStorable(type(item).__name__)

    def _shared(self, item: Any) -> Any:
        if isinstance(item, Atom):
            return {"atom": [item.kind, self.encode(item.args), item.low, item.high]}
        if isinstance(item, Origin):
            return {"origin": [self.encode(part) for part in item]}
        if item.dtype == dtypes.STRING:
            lengths = np.fromiter(map(len, item.flat), np.int64, item.size).reshape(item.shape)
            return {"strings": self.encode([lengths, np.frombuffer(b"".join(item.flat), np.uint8)])}
        if item.dtype.hasobject:
            raise NotStorable("a variant")
        self.arrays.append(item[(*(slice(None if stride else 1) for stride in item.strides), ...)])
        return {"array": [len(self.arrays) - 1, dtypes.name_of(item.dtype), self.arrays[-1].shape, item.shape]}

    def _function(self, function: Function) -> Any:
        def declare(values: tuple[Value, ...]) -> Any:
            return [[self._values.setdefault(value, len(self._values)), self.encode(value.type)] for value in values]

        def use(values: tuple[Value, ...]) -> Any:
            return [self._values[value] if value.const is None else self.encode(value.const) for value in values]

        parameters = declare(function.parameters)
        nodes = [
            [
                use(node.inputs),
                self.encode([node.primitive, node.regions, node.origin, node.defines]),
                declare(node.outputs),
            ]
            for node in function.nodes
        ]
        return [parameters, self.encode(function.binds), nodes, use(function.results)]


class Decoder:
    def __init__(self, table: list[Any], blobs: list[Array]) -> None:
        self._blobs = blobs
        self._values: dict[int, Value] = {}
        self._table: list[Any] = []
        for item in table:
            self._table.append(self.decode(item))

    def decode(self, item: Any) -> Any:
        if type(item) is list:
            return tuple([self.decode(part) for part in item])
        if type(item) is not dict:
            return item
        ((kind, content),) = item.items()
        return getattr(self, f"_read_{kind}")(content)

    def _read_shared(self, index: int) -> Any:
        return self._table[index]

    def _read_dict(self, content: dict[str, Any]) -> Any:
        return {key: self.decode(part) for key, part in content.items()}

    _read_bytes = staticmethod(bytes.fromhex)
    _read_dtype = staticmethod(dtypes.named)

    def _read_dim(self, terms: Any) -> Dim:
        return Dim(dict(self.decode(terms)))

    def _read_atom(self, content: Any) -> Atom:
        return dims.Atom(*self.decode(content))

    def _read_origin(self, content: Any) -> Origin:
        return Origin(*self.decode(content))

    def _read_ir(self, content: Any) -> Any:
        module, name, fields = content
        kind = getattr(importlib.import_module(IR_PACKAGE + module), name)
        assert issubclass(kind, (Primitive, Type))
        return kind(*self.decode(fields))

    def _read_array(self, content: Any) -> Array:
        index, dtype, stored, shape = content
        array = self._blobs[index].view(dtypes.named(dtype)).reshape(stored)
        return array if stored == shape else np.broadcast_to(array, shape)

    def _read_strings(self, content: Any) -> Array:
        lengths, joined = self.decode(content)
        data, ends = joined.tobytes(), np.cumsum(lengths).tolist()
        strings = (data[start:end] for start, end in zip([0, *ends], ends))
        return np.fromiter(strings, object, lengths.size).reshape(lengths.shape)

    def _read_function(self, content: Any) -> Function:
        def value(type: Type, node: Node | None = None, const: Array | None = None) -> Value:
            return Value(cast("Any", None), type, node, const)

        def declare(declared: Any, node: Node | None = None) -> tuple[Value, ...]:
            self._values.update((number, value(self.decode(type), node)) for number, type in declared)
            return tuple(self._values[number] for number, _ in declared)

        def use(used: Any) -> tuple[Value, ...]:
            return tuple(
                self._values[item] if type(item) is int else value(TensorType(item.dtype, item.shape), const=item)
                for item in self.decode(used)
            )

        parameters, nodes = declare(content[0]), []
        for inputs, details, outputs in content[2]:
            primitive, regions, origin, defines = self.decode(details)
            nodes.append(node := Node(primitive, use(inputs), regions, origin))
            node.outputs, node.defines = declare(outputs, node), frozenset(defines)
        return Function(parameters, frozenset(self.decode(content[1])), nodes, use(content[3]))
