"""Building and editing graphs in Python."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.formats import tensors
from unflow.graph.constructors import Constructors, python_name
from unflow.graph.graph import Graph
from unflow.graph.names import Names
from unflow.graph.node import Node, Tensor
from unflow.graph.order import needed
from unflow.graph.signature import Argument, OpSignature
from unflow.graph.verifier import node_faults


class GraphBuilder:
    """Adds nodes to a new graph, or to a copy of one.

    >>> g = GraphBuilder()
    >>> x = g.ops.Placeholder(dtype="float32", shape=[None, 2], name="x")
    >>> g.ops.Relu(g.ops.MatMul(x, [[1.0], [2.0]]), name="y")
    Tensor(node='y', port=0)
    """

    def __init__(self, graph: Graph | None = None) -> None:
        self._base = Graph() if graph is None else graph
        self._library = self._base.functions
        self._nodes = dict(self._base.nodes)
        self._names = Names(self._nodes)
        self.ops = Constructors(self._library, self.add)

    @property
    def graph(self) -> Graph:
        return self._base.with_nodes(needed(self._nodes, (), self._nodes))

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
        """Python's floats become float32 and its integers int32, as in TensorFlow, unless `dtype` says otherwise."""
        enum = None if dtype is None else dtype if isinstance(dtype, int) else tensors.dtype_enum(dtype)
        proto = tensors.from_array(_as_array(value, enum), enum)
        return self.add("Const", value=proto, dtype=proto.dtype, name=name)

    def add(
        self,
        op: str,
        /,
        *operands: Any,
        name: str | None = None,
        after: Iterable[Tensor | str] = (),
        device: str = "",
        **named: Any,
    ) -> Any:
        """Add a node, and return its tensor, a tuple of its outputs, or its name if it has none.

        An operand that is no Tensor becomes a constant. Attributes that follow from the operands may be left out.
        `after` lists the nodes that must run first.
        """
        signature = self._library.signature(op)
        if signature is None:
            raise InvalidArgumentError(f"the op {op} is unknown; declare it first")
        if name in self._nodes:
            raise InvalidArgumentError(f"the graph already has a node '{name}'")
        given, attrs = _bind(signature, operands, named)
        with self._all_or_nothing():
            title = self._names.fresh(op) if name is None else self._names.claim(name)
            inputs = self._inputs(title, signature, given, attrs)
            controls = [item.node if isinstance(item, Tensor) else item for item in after]
            node = Node.create(self._library, title, op, inputs, attrs, controls).replace(device=device)
            self._put(node)
        outputs: list[Tensor | list[Tensor]] = []
        ports = iter(range(node.output_count or 0))
        for output in signature.outputs:
            group = [Tensor(title, next(ports)) for _ in range(node.length_of(output))]
            outputs.append(group if output.is_list else group[0])
        return title if not outputs else outputs[0] if len(outputs) == 1 else tuple(outputs)

    def set_attrs(self, node: str, /, **attrs: Any) -> None:
        with self._all_or_nothing():
            self._put(self._node(node).with_attrs(attrs))

    def redirect(self, old: Tensor, new: Tensor) -> None:
        """Make the readers of `old` read `new`, except those that `new` itself is computed from."""
        if self._type_of(old) != self._type_of(new):
            raise InvalidArgumentError(f"'{old}' and '{new}' have different element types")
        upstream = {node.name for node in needed(self._nodes, [new])}
        for name, node in self._nodes.items():
            if old in node.inputs and name not in upstream:
                self._nodes[name] = node.replace(inputs=tuple(new if item == old else item for item in node.inputs))

    def remove(self, *names: str) -> None:
        """Remove nodes that nothing else needs."""
        removed = {self._node(name).name for name in names}
        for node in self._nodes.values():
            used = removed.intersection([*(tensor.node for tensor in node.inputs), *node.controls])
            if used and node.name not in removed:
                raise node.error(f"still needs '{min(used)}'", InvalidArgumentError)
        for name in removed:
            del self._nodes[name]

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        count = len(self._nodes)
        try:
            yield
        except UnflowError as error:
            while len(self._nodes) > count:
                self._nodes.popitem()
            raise InvalidArgumentError(error.message) from None

    def _put(self, node: Node) -> None:
        for fault in node_faults(node, self._nodes):
            raise InvalidArgumentError(fault.message)
        self._nodes[node.name] = node

    def _node(self, name: str) -> Node:
        if name not in self._nodes:
            raise InvalidArgumentError(f"the graph has no node '{name}'")
        return self._nodes[name]

    def _type_of(self, tensor: Tensor) -> int:
        types = self._node(tensor.node).output_types
        if tensor.port >= len(types):
            raise InvalidArgumentError(f"the graph has no tensor '{tensor}'")
        return types[tensor.port]

    def _inputs(self, name: str, signature: OpSignature, given: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        """Also fills in the types and lengths. Tensors decide a type first, and Python's values adapt to it."""
        groups = [list(operand) if port.is_list else [operand] for port, operand in zip(signature.inputs, given)]
        for port, group in zip(signature.inputs, groups):
            for item in group:
                if port.type_attr and isinstance(item, Tensor):
                    attrs.setdefault(port.type_attr, self._type_of(item))
        inputs = []
        for port, group in zip(signature.inputs, groups):
            converted = [self._operand(name, port, item, attrs) for item in group]
            if port.number_attr:
                attrs.setdefault(port.number_attr, len(group))
            if port.type_list_attr:
                attrs.setdefault(port.type_list_attr, list(map(self._type_of, converted)))
            inputs += converted
        return inputs

    def _operand(self, name: str, port: Argument, item: Any, attrs: dict[str, Any]) -> Tensor:
        if not isinstance(item, Tensor):
            item = self.constant(item, port.type or attrs.get(port.type_attr), self._names.fresh(f"{name}/{port.name}"))
        if port.type_attr:
            attrs.setdefault(port.type_attr, self._type_of(item))
        return item


def _bind(signature: OpSignature, operands: Sequence[Any], named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    ports = [python_name(port.name) for port in signature.inputs]
    attrs = {python_name(name): name for name in signature.attrs}
    unknown = [key for key in named if key not in attrs and key not in ports[len(operands) :] and key[0] != "_"]
    if unknown or len(operands) > len(ports) or any(port not in named for port in ports[len(operands) :]):
        takes = f"the inputs ({', '.join(ports)}) and the attributes ({', '.join(attrs)})"
        raise InvalidArgumentError(f"{signature.name} takes {takes}" + (f", not '{unknown[0]}'" if unknown else ""))
    given = [*operands, *(named.pop(port) for port in ports[len(operands) :])]
    return given, {attrs.get(key, key): value for key, value in named.items()}


def _as_array(value: Any, enum: int | None) -> Any:
    is_text = np.asarray(value).dtype.kind in "SUO"
    array = np.asarray(value, object if is_text else None)
    dtype = array.dtype if enum is None else tensors.numpy_dtype(enum)
    if enum is None and not isinstance(value, np.ndarray | np.generic):
        narrow = {dtypes.FLOAT64: dtypes.FLOAT32, dtypes.INT64: dtypes.INT32}.get(dtype, dtype)
        dtype = narrow if dtypes.is_float(narrow) or (array.astype(narrow) == array).all() else dtype
    if is_text != (dtype == dtypes.STRING) or (dtype.kind in "iub" and (array.astype(dtype) != array).any()):
        raise InvalidArgumentError(f"{value!r} is not a value of type {dtypes.name_of(dtype)}")
    return array.astype(dtype, copy=False)
