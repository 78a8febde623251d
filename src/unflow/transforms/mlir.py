"""A model as MLIR text in TensorFlow's executor dialect: an island for each node, a function for each signature."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.errors import UnsupportedError
from unflow.formats import messages, tensors
from unflow.formats.schema import Message
from unflow.formats.tensors import Shape
from unflow.graph import Library, Node, Tensor
from unflow.graph.order import BACK_EDGES, needed
from unflow.graph.source import TensorInfo
from unflow.transforms.control_flow import V1_OPS
from unflow.transforms.package import Package

_CONTROL, _TOKEN = "!tf_executor.control", "!tf_executor.token"
_ELEMENTS = {
    "bool": "i1",
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')

Operand = tuple[str, str]  # a value's name and type


def to_mlir(package: Package) -> str:
    """Variables stay handles, as in the graph; freeze the model first to have their values in the text."""
    graph, library = package.graph, package.graph.functions
    lines: list[str] = []
    used: list[Node] = []
    entries = [(name, signature.inputs, signature.outputs, ()) for name, signature in package.signatures.items()]
    for name, inputs, outputs, targets in [*entries, *([("init", {}, {}, package.init_ops)] * bool(package.init_ops))]:
        arguments = {
            tensor: _tensor_type(graph.nodes[tensor.node].output_types[tensor.port], shape)
            for tensor, shape in _parts(inputs)
        }
        results = [tensor for tensor, _ in _parts(outputs)]
        ends = {"inputs": arguments, "outputs": results, "control_outputs": targets}
        entry = _dictionary({key: _string(",".join(map(str, names))) for key, names in ends.items()})
        title = _symbol(library.unused_name("main" if len(entries) == 1 and name == entries[0][0] else name))
        body = _Body(library, graph.nodes, arguments)
        lines += body.function(title, results, targets, f" attributes {{tf.entry_function = {entry}}}")
        used += body.written
    for name in library.reachable(used):
        function = library[name]
        if function.is_template:
            raise UnsupportedError(f"the function '{name}' has attributes, which MLIR cannot express; inline it first")
        types = map(_tensor_type, function.argument_types)
        body = _Body(library, function.nodes, dict(zip(function.argument_tensors, types)))
        stateful = " attributes {tf.signature.is_stateful}" if function.signature.stateful else ""
        lines += body.function(f"private {_symbol(name)}", function.results, function.control_results, stateful)
    versions = f"{{bad_consumers = [], min_consumer = 0 : i32, producer = {graph.producer} : i32}}"
    return "\n".join([f"module attributes {{tf.versions = {versions}}} {{", *(f"  {line}" for line in lines), "}", ""])


def _parts(side: Mapping[str, TensorInfo]) -> list[tuple[Tensor, Shape]]:
    return [(tensor, info.shape if info.kind == "dense" else None) for info in side.values() for tensor in info.tensors]


class _Body:
    def __init__(self, library: Library, nodes: Mapping[str, Node], arguments: Mapping[Tensor, str]) -> None:
        self.library, self.nodes = library, nodes
        self.arguments = {tensor: (f"%arg{index}", type) for index, (tensor, type) in enumerate(arguments.items())}
        self.values: dict[Tensor, Operand] = dict(self.arguments)
        self.controls: dict[str, Operand] = {}
        self.tokens: dict[str, Operand] = {}
        self.written: list[Node] = []
        self._count = 0

    def function(self, title: str, results: Sequence[Tensor], targets: Sequence[str], attrs: str) -> list[str]:
        self.written = needed(self.nodes, results, targets, self.arguments)
        body = [self._source(node) for node in self.written if node.op in BACK_EDGES]
        body += map(self._node, self.written)
        returned = [self.values[tensor] for tensor in results]
        types = ", ".join(type for _, type in returned)
        outer = [(f"%result#{index}", type) for index, (_, type) in enumerate(returned)]
        parameters = ", ".join(f"{name}: {type}" for name, type in self.arguments.values())
        return [
            f"func.func {title}({parameters}) -> ({types}){attrs} {{",
            f"  {f'%result:{len(returned)} = ' if returned else ''}tf_executor.graph {{",
            *(f"    {line}" for line in body),
            f"    tf_executor.fetch{_listed([*returned, *self._waits(targets)])}",
            "  }",
            f"  return{_listed(outer)}",
            "}",
        ]

    def _waits(self, names: Iterable[str]) -> list[Operand]:
        return [self.controls[name] for name in names if name in self.controls]

    def _define(self, node: Node, types: Sequence[str]) -> tuple[str, list[Operand]]:
        """Name the results of an operation, the last of which is its control token."""
        name, self._count = f"%{self._count}", self._count + 1
        results = [(f"{name}#{index}", type) for index, type in enumerate([*types, _CONTROL])]
        for port, result in enumerate(results[:-1]):
            self.values.setdefault(Tensor(node.name, port), result)
        self.controls[node.name] = results[-1]
        return f"{name}:{len(results)}", results

    def _source(self, node: Node) -> str:
        """A back edge is cut in two: this end comes first, and the node itself becomes the other."""
        name, results = self._define(node, [*_result_types(node), _TOKEN])
        self.tokens[node.name] = results[1]
        return f"{name} = {_operation('tf_executor.NextIteration.Source', [], {}, [type for _, type in results])}"

    def _node(self, node: Node) -> str:
        inputs, waits = [self.values[tensor] for tensor in node.inputs], self._waits(node.controls)
        names = {*(node.signature.attrs if node.signature else ()), *node.proto.attr}
        attrs = {name: _attribute(node.raw_attr(name)) for name in sorted(names)} | {"device": _string(node.device)}
        location = f"loc({_string(node.name)})"
        if node.op in BACK_EDGES:
            operands = [self.tokens[node.name], *inputs, *waits]
            return f"{_operation('tf_executor.NextIteration.Sink', operands, attrs, [])} {location}"
        op, types = node.op, _result_types(node)
        name, _ = self._define(node, types)
        if op in V1_OPS:
            operation = _operation(f"tf_executor.{op.removeprefix('Ref')}", inputs + waits, attrs, [*types, _CONTROL])
            return f"{name} = {operation} {location}"
        if op in self.library:
            op, attrs = "LegacyCall", attrs | {"f": _symbol(op)}
        elif op.removeprefix("Stateless") in ("If", "Case", "While"):
            op, attrs = op.removeprefix("Stateless"), attrs | {"is_stateless": str("Stateless" in op).lower()}
        attrs |= _segment_sizes(node)
        after = f"({', '.join(name for name, _ in waits)})" if waits else ""
        return f"{name} = tf_executor.island{after} wraps {_operation(f'tf.{op}', inputs, attrs, types)} {location}"


def _segment_sizes(node: Node) -> dict[str, str]:
    """An operation with several lists on one side must say where each ends."""
    assert node.signature is not None
    return {
        f"{side}SegmentSizes": f"array<i32: {', '.join(str(node.length_of(port)) for port in ports)}>"
        for side, ports in (("operand", node.signature.inputs), ("result", node.signature.outputs))
        if sum(port.is_list for port in ports) > 1
    }


def _result_types(node: Node) -> list[str]:
    enums = node.output_types
    assert node.signature is not None
    if node.op == "Const":
        return [_tensor_type(enums[0], tensors.to_shape(node.raw_attr("value").tensor.tensor_shape))]
    if node.op == "VarHandleOp":
        return [f"tensor<!tf_type.resource<{_tensor_type(node.raw_attr('dtype').type, node.attrs['shape'])}>>"]
    if node.op.startswith(("EmptyTensorList", "TensorListReserve")):
        return [f"tensor<!tf_type.variant<{_tensor_type(node.raw_attr('element_dtype').type)}>>"]
    refs = [port.is_ref for port in node.signature.outputs for _ in range(node.length_of(port))]
    return [f"tensor<*x{_reference(enum)}>" if is_ref else _tensor_type(enum) for enum, is_ref in zip(enums, refs)]


def _element(enum: int) -> str:
    name = tensors.type_name(enum)
    return _ELEMENTS.get(name) or f"!tf_type.{name}"


def _reference(enum: int) -> str:
    name = tensors.type_name(enum)
    special = {"float16": "half", "float32": "f32", "float64": "f64"}
    return f"!tf_type.{special.get(name, name)}ref"


def _sizes(shape: Shape) -> list[str]:
    return ["*"] if shape is None else ["?" if size is None else str(size) for size in shape]


def _tensor_type(enum: int, shape: Shape = None) -> str:
    return f"tensor<{'x'.join([*_sizes(shape), _element(enum)])}>"


def _operation(name: str, operands: Sequence[Operand], attrs: Mapping[str, str], results: Sequence[str]) -> str:
    names, types = (", ".join(operand[part] for operand in operands) for part in (0, 1))
    return f"{_string(name)}({names}) {_dictionary(attrs)} : ({types}) -> ({', '.join(results)})"


def _listed(operands: Sequence[Operand]) -> str:
    names, types = (", ".join(operand[part] for operand in operands) for part in (0, 1))
    return f" {names} : {types}" if operands else ""


def _dictionary(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{_name(key)} = {value}" for key, value in entries.items()) + "}"


def _name(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z_][\w.]*", text, re.ASCII) else _string(text)


def _symbol(name: str) -> str:
    return f"@{_name(name)}"


def _string(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    return '"' + _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], data).decode() + '"'


def _attribute(value: Message) -> str:
    field = value.WhichOneof("value")
    if field in (None, "list"):
        return f"[{', '.join(_item(kind.name, item) for kind, items in value.list.ListFields() for item in items)}]"
    return _item(field, getattr(value, field))


def _item(field: str, item: Any) -> str:
    match field:
        case "s":
            return _string(item)
        case "b":
            return str(item).lower()
        case "i":
            return f"{item} : i64"
        case "f":
            return f"{item:.9e} : f32" if math.isfinite(item) else f"0x{np.float32(item).view(np.uint32):08X} : f32"
        case "type":
            return _element(item) if item else "unit"
        case "shape":
            return f"#tf_type.shape<{'x'.join(_sizes(tensors.to_shape(item)))}>"
        case "tensor":
            return f"{_elements(item)} : {_tensor_type(item.dtype, tensors.to_shape(item.tensor_shape))}"
        case "func" if item.attr:
            attrs = {name: _attribute(item.attr[name]) for name in sorted(item.attr)}
            return f"#tf_type.func<{_symbol(item.name)}, {_dictionary(attrs)}>"
        case "func":
            return _symbol(item.name) if item.name else "unit"
    raise UnsupportedError(f"an attribute of kind {field} cannot be written as MLIR")


def _elements(proto: Message) -> str:
    name = tensors.type_name(proto.dtype)
    if name != "string" and name not in _ELEMENTS:  # TensorFlow's own spelling for types that MLIR lacks
        return f'#tf_type<tensor_proto : "0x{(b"tftensor$" + messages.serialize(proto, text=True)).hex().upper()}">'
    array = tensors.to_array(proto)
    if array.size == 0:
        return "dense<>"
    array = array if any(array.strides) else np.array(array.flat[0], array.dtype)
    if array.dtype in (dtypes.STRING, dtypes.BOOL) or (array.dtype.kind in "iu" and array.size <= 16):
        return f"dense<{_nested(array.tolist())}>"
    return f'dense<"0x{array.tobytes().hex().upper()}">'


def _nested(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_nested, value))}]"
    return _string(value) if isinstance(value, bytes) else str(value).lower()
