"""What an op or a function takes and gives."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from unflow.formats.schema import Message
from unflow.graph import attrs


class Argument(NamedTuple):
    """An input or an output. Its type is fixed, or named by an attribute; so is its length, if it is a list."""

    name: str
    type: int
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def count(self, attrs: Mapping[str, Any]) -> int:
        """How many tensors the argument stands for, on a node with these attributes."""
        if self.number_attr:
            return attrs[self.number_attr]
        return len(attrs[self.type_list_attr]) if self.type_list_attr else 1


class Attribute:
    """An attribute's declaration. `kind` is TensorFlow's spelling, such as `int` or `list(type)`."""

    def __init__(self, proto: Message) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.kind: str = proto.type
        self.has_default: bool = proto.HasField("default_value")

    @cached_property
    def default(self) -> Any:
        if self.kind == "type" and not self.proto.default_value.type:
            return None
        return attrs.decode(self.proto.default_value)


class OpSignature:
    def __init__(self, proto: Message) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.inputs = tuple(map(_argument, proto.input_arg))
        self.outputs = tuple(map(_argument, proto.output_arg))
        self.attrs = {attr.name: Attribute(attr) for attr in proto.attr}
        self.stateful: bool = proto.is_stateful
        self.function_attrs = tuple(name for name, attr in self.attrs.items() if "func" in attr.kind)
        self.has_list_outputs = any(output.is_list for output in self.outputs)

    def __repr__(self) -> str:
        return f"<OpSignature {self.name}>"


def _argument(proto: Message) -> Argument:
    return Argument(proto.name, proto.type, proto.type_attr, proto.number_attr, proto.type_list_attr, proto.is_ref)
