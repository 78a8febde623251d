"""The spec strings of TensorFlow's `REGISTER_OP`, such as `values: N * T` and `N: int >= 1 = 2`."""

import re
from collections.abc import Sequence

from unflow.core.errors import InvalidArgumentError
from unflow.formats import messages, schema, tensors
from unflow.formats.schema import Message
from unflow.graph import attrs

_ARGUMENT = re.compile(r"(?P<name>\w+):(?P<ref>Ref\()?(?:(?P<count>\w+)\*)?(?P<type>\w+)(?(ref)\))")
_ATTRIBUTE = re.compile(
    r"\s*(?P<name>\w+)\s*:\s*(?P<list>list\s*\(\s*)?(?P<kind>\w+|\{[^}]*\})\s*(?(list)\))"
    r"\s*(?:>=\s*(?P<minimum>-?\d+)\s*)?(?:=\s*(?P<default>.+))?",
    re.DOTALL,
)
_REAL = "float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_QUANTIZED = "qint8 quint8 qint16 quint16 qint32"
_TYPE_FAMILIES = {
    "realnumbertype": _REAL,
    "quantizedtype": _QUANTIZED,
    "numbertype": f"{_REAL} {_QUANTIZED} complex64 complex128",
}


def op_from_specs(
    name: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Sequence[str], stateful: bool
) -> Message:
    op = schema.OpDef(name=name, attr=[_attribute(spec) for spec in attributes], is_stateful=stateful)
    kinds = {attr.name: attr.type for attr in op.attr}
    op.input_arg.extend(_argument(spec, kinds) for spec in inputs)
    op.output_arg.extend(_argument(spec, kinds) for spec in outputs)
    return op


def _argument(spec: str, kinds: dict[str, str]) -> Message:
    match = _ARGUMENT.fullmatch("".join(spec.split()))
    if match is None or (match["count"] and kinds.get(match["count"]) != "int"):
        raise InvalidArgumentError(f"'{spec}' is not an argument such as 'x: float', 'x: T' or 'x: N * T'")
    argument = schema.OpDef.ArgDef(name=match["name"], is_ref=bool(match["ref"]), number_attr=match["count"])
    if kinds.get(match["type"]) == "type":
        argument.type_attr = match["type"]
    elif kinds.get(match["type"]) == "list(type)":
        argument.type_list_attr = match["type"]
    else:
        argument.type = tensors.dtype_enum(match["type"])
    return argument


def _attribute(spec: str) -> Message:
    match = _ATTRIBUTE.fullmatch(spec)
    if match is None:
        raise InvalidArgumentError(f"'{spec}' is not an attribute such as 'T: type' or 'axis: int = 0'")
    attribute = schema.OpDef.AttrDef(name=match["name"])
    kind = match["kind"]
    if choices := re.findall(r"""(["'])(.*?)\1""", kind):
        kind = "string"
        attribute.allowed_values.list.s.extend(choice.encode() for _, choice in choices)
    elif kind not in attrs.FIELDS:
        types = [name for word in re.findall(r"\w+", kind) for name in _TYPE_FAMILIES.get(word, word).split()]
        kind = "type"
        attribute.allowed_values.list.type.extend(map(tensors.dtype_enum, types))
    attribute.type = f"list({kind})" if match["list"] else kind
    if match["minimum"]:
        attribute.has_minimum, attribute.minimum = True, int(match["minimum"])
    if match["default"]:
        text = f"{attrs.FIELDS[kind]}: {match['default']}"
        text = f"list {{ {text} }}" if match["list"] else text
        attribute.default_value.CopyFrom(messages.parse_text(schema.AttrValue, text, f"the default in '{spec}'"))
    return attribute
