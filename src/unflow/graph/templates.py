"""Functions whose types and lengths are attributes, given by each caller."""

from collections.abc import Mapping
from typing import Any

from unflow.core.errors import InvalidModelError
from unflow.formats import schema
from unflow.formats.schema import Message
from unflow.graph.library import Function
from unflow.graph.node import Node, Tensor


def instantiate(template: Function, attrs: Mapping[str, Any]) -> Function:
    library, signature = template.library, template.signature
    given = {name: value for name, value in attrs.items() if name in signature.attrs}
    call = Node.create(library, template.name, template.name, attrs=given)
    proto = schema.FunctionDef()
    proto.CopyFrom(template.to_proto())
    for field in ("attr", "input_arg", "output_arg"):
        proto.signature.ClearField(field)

    flattened: dict[str, list[str]] = {}
    for argument in signature.inputs:
        types = call.types_of([argument])
        names = [f"{argument.name}_{index}" for index in range(len(types))] if argument.is_list else [argument.name]
        flattened[argument.name] = names
        flattened.update((f"{argument.name}:{index}", [name]) for index, name in enumerate(names))
        for name, enum in zip(names, types):
            proto.signature.input_arg.add(name=name, type=enum)
    for node in proto.node_def:
        _fill_placeholders(node.attr, call)
        node.input[:] = [name for text in node.input for name in flattened.get(text, [text])]

    # A node that gathers the results lets the body's own resolver expand those that are lists.
    missing = [output.name for output in signature.outputs if output.name not in proto.ret]
    if missing:
        raise InvalidModelError(f"function '{template.name}' does not say which tensor its '{missing[0]}' is")
    returned = [proto.ret[output.name] for output in signature.outputs]
    proto.node_def.add(name="", op="NoOp", input=[name for text in returned for name in flattened.get(text, [text])])
    for index, enum in enumerate(call.types_of(signature.outputs)):
        proto.signature.output_arg.add(name=f"result_{index}", type=enum)
    function = Function(proto, library)
    nodes = dict(function.nodes)
    results: tuple[Tensor, ...] = nodes.pop("").inputs
    if len(results) != len(function.result_types):
        raise InvalidModelError(f"function '{template.name}' returns another number of tensors than it declares")
    return function.with_body(nodes.values(), results, template.control_results)


def _fill_placeholders(attrs: Mapping[str, Message], call: Node) -> None:
    for value in attrs.values():
        field = value.WhichOneof("value")
        if field == "placeholder":
            value.CopyFrom(call.raw_attr(value.placeholder))
        for function in [value.func] if field == "func" else value.list.func if field == "list" else ():
            _fill_placeholders(function.attr, call)
