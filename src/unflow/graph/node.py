"""Nodes, and the names of the tensors between them."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from unflow.core import limits
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidModelError, LimitError, UnflowError, UnsupportedError
from unflow.formats import schema, tensors
from unflow.formats.schema import Message
from unflow.graph import attrs as attr_values
from unflow.graph.signature import Argument, OpSignature

if TYPE_CHECKING:
    from unflow.graph.library import Library

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21
_COLOCATION = "_class"


class Tensor(NamedTuple):
    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> Tensor:
        """`a:1` is the second output of node `a`, and `a` its first."""
        node, colon, port = name.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() and len(port) < 10 else cls(name, 0)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


class Node:
    """One operation. Treat it as immutable: `replace` gives a changed copy.

    `proto` is where the attributes are. Copies share it, so its name and inputs may be those of an earlier node.
    """

    __slots__ = ("_attrs", "controls", "device", "inputs", "library", "name", "op", "proto")

    def __init__(
        self, proto: Message, library: Library, inputs: tuple[Tensor, ...] = (), controls: tuple[str, ...] = ()
    ) -> None:
        self.proto = proto
        self.library = library
        self.name: str = proto.name
        self.op: str = proto.op
        self.device: str = proto.device
        self.inputs = inputs
        self.controls = controls
        self._attrs: dict[str, Any] | None = None

    @classmethod
    def create(
        cls,
        library: Library,
        name: str,
        op: str,
        inputs: Iterable[Tensor] = (),
        attrs: Mapping[str, Any] | None = None,
        controls: Iterable[str] = (),
    ) -> Node:
        return cls(schema.NodeDef(name=name, op=op), library, tuple(inputs), tuple(controls)).with_attrs(attrs or {})

    def replace(self, **fields: Any) -> Node:
        """A copy with another `name`, `op`, `device`, `inputs`, `controls` or `library`."""
        copy = Node.__new__(Node)
        for field in Node.__slots__:
            setattr(copy, field, fields[field] if field in fields else getattr(self, field))
        if "op" in fields:
            copy._attrs = None
        return copy

    def with_attrs(self, changes: Mapping[str, Any], without: Iterable[str] = ()) -> Node:
        proto = schema.NodeDef()
        proto.CopyFrom(self.proto)
        declared = self.signature.attrs if self.signature else {}
        for name in without:
            if name in proto.attr:
                del proto.attr[name]
        for name, value in changes.items():
            proto.attr[name].CopyFrom(attr_values.encode(value, declared[name].kind if name in declared else None))
        return self.replace(proto=proto, _attrs=None)

    def __repr__(self) -> str:
        return f"<Node '{self.name}' ({self.op})>"

    def error(self, problem: str, kind: type[UnflowError] = InvalidModelError) -> UnflowError:
        return kind(f"node '{self.name}' ({self.op}) {problem}")

    @property
    def signature(self) -> OpSignature | None:
        return self.library.signature(self.op)

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes, with defaults filled in and without those whose names start with an underscore."""
        if self._attrs is None:
            names = dict.fromkeys(self.signature.attrs if self.signature else ())
            names.update((name, None) for name in sorted(self.proto.attr) if not name.startswith("_"))
            self._attrs = {name: self._decoded(name) for name in names}
        return self._attrs

    def attr(self, name: str, default: Any = None) -> Any:
        """One attribute, private ones included; `default` if neither the node nor its op gives a value."""
        return default if self.find_attr(name) is None else self._decoded(name)

    def find_attr(self, name: str) -> Message | None:
        """The AttrValue of the node, or else its op's default."""
        stored = self.proto.attr
        if name in stored:
            return stored[name]
        declared = self.signature.attrs.get(name) if self.signature else None
        return declared.proto.default_value if declared and declared.has_default else None

    def raw_attr(self, name: str) -> Message:
        """An AttrValue that must be there, and be of the declared kind."""
        value = self.find_attr(name)
        if value is None:
            raise self.error(f"lacks the attribute '{name}'")
        declared = self.signature.attrs.get(name) if self.signature else None
        if declared and not attr_values.has_kind(value, declared.kind):
            actual = attr_values.kind_of(value) or "no value"
            raise self.error(f"has {actual} in the attribute '{name}', which takes {declared.kind}")
        return value

    def _decoded(self, name: str) -> Any:
        signature = self.signature
        if signature and name not in self.proto.attr and name in signature.attrs and signature.attrs[name].has_default:
            return signature.attrs[name].default
        raw = self.raw_attr(name)
        try:
            value = attr_values.decode(raw)
        except UnflowError as error:
            raise self.error(f"has a bad attribute '{name}': {error.message}", type(error)) from None
        is_placeholder_shape = self.op == "Placeholder" and name == "shape"
        if is_placeholder_shape and value == () and self.library.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS:
            return None
        return value

    def length_of(self, argument: Argument) -> int:
        """How many tensors one of the op's arguments stands for on this node."""
        if argument.type_list_attr:
            return len(self.raw_attr(argument.type_list_attr).list.type)
        count = self.raw_attr(argument.number_attr).i if argument.number_attr else 1
        if count < 0:
            raise self.error(f"has a negative length in the attribute '{argument.number_attr}'")
        if count > limits.MAX_NODE_PORTS:
            raise self.error(f"has {count:,} tensors in a list; the limit is {limits.MAX_NODE_PORTS:,}", LimitError)
        return count

    def types_of(self, arguments: Iterable[Argument]) -> tuple[int, ...]:
        """The DataType numbers of the tensors that these arguments stand for, without the mark of a reference."""
        types: list[int] = []
        for argument in arguments:
            if argument.type_list_attr:
                types += self.raw_attr(argument.type_list_attr).list.type
            else:
                enum = self.raw_attr(argument.type_attr).type if argument.type_attr else argument.type
                types += [enum] * self.length_of(argument)
        return tuple(map(tensors.without_ref, types))

    @property
    def output_count(self) -> int | None:
        """None if the op is unknown."""
        signature = self.signature
        if signature is None:
            return None
        return sum(map(self.length_of, signature.outputs)) if signature.has_list_outputs else len(signature.outputs)

    @property
    def output_types(self) -> tuple[int, ...]:
        if self.signature is None:
            raise self.error("has an unknown op, so the types of its outputs are unknown", UnsupportedError)
        return self.types_of(self.signature.outputs)

    @property
    def output_dtypes(self) -> tuple[DType, ...]:
        return tuple(map(tensors.numpy_dtype, self.output_types))

    def called_functions(self) -> Iterator[str]:
        """The names of the functions that the node calls or holds in attributes."""
        if self.op in self.library:
            yield self.op
        signature = self.signature
        pending = [self.proto.attr] if signature is None or signature.function_attrs else []
        while pending:
            attrs = pending.pop()
            for name in sorted(attrs):
                field = attrs[name].WhichOneof("value")
                for ref in [attrs[name].func] if field == "func" else attrs[name].list.func if field == "list" else ():
                    if ref.name:
                        yield ref.name
                        pending.append(ref.attr)

    @property
    def colocated_with(self) -> tuple[str, ...]:
        """The nodes whose device this one must share."""
        if _COLOCATION not in self.proto.attr:
            return ()
        return tuple(
            item.decode(errors="replace").removeprefix("loc:@") for item in self.proto.attr[_COLOCATION].list.s
        )

    def colocate_with(self, names: Iterable[str]) -> Node:
        names = tuple(names)
        if names == self.colocated_with:
            return self
        return self.with_attrs({_COLOCATION: [f"loc:@{name}" for name in names]} if names else {}, [_COLOCATION])

    def write(self, target: Message, inputs: Iterable[str], present: Container[str]) -> None:
        """Fill in a NodeDef. Graphs and functions spell data inputs differently, so the caller gives them."""
        # TensorFlow refuses a node that is colocated with one that has been pruned.
        target.CopyFrom(self.colocate_with(name for name in self.colocated_with if name in present).proto)
        target.name, target.op, target.device = self.name, self.op, self.device
        target.input[:] = [*inputs, *(f"^{name}" for name in self.controls)]


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise InvalidModelError(f"two nodes are named '{node.name}'")
    return named
