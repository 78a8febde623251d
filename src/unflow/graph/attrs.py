"""Attribute values, between AttrValue messages and plain Python."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unflow.core.errors import InvalidArgumentError, InvalidModelError
from unflow.formats import schema, tensors
from unflow.formats.schema import Message

# The field of AttrValue, and of its ListValue, that holds each kind.
FIELDS = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
_KINDS = {field: kind for kind, field in FIELDS.items()}


class FunctionRef(NamedTuple):
    name: str
    attrs: dict[str, Any] = {}  # noqa: RUF012


def _function_ref(proto: Message) -> FunctionRef:
    return FunctionRef(proto.name, {name: decode(proto.attr[name]) for name in sorted(proto.attr)})


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "type": tensors.numpy_dtype,
    "shape": tensors.to_shape,
    "tensor": tensors.to_array,
    "func": _function_ref,
}


def kind_of(value: Message) -> str:
    """Such as `int` or `list(type)`. An empty list is `list`, and no value at all is the empty string."""
    field = value.WhichOneof("value") or ""
    if field == "list" and (filled := value.list.ListFields()):
        return f"list({_KINDS[filled[0][0].name]})"
    return _KINDS.get(field, field)


def has_kind(value: Message, kind: str) -> bool:
    actual = kind_of(value)
    return actual == kind or (actual in ("list", "") and kind.startswith("list("))


def decode(value: Message) -> Any:
    field = value.WhichOneof("value")
    if field is None:  # old versions wrote an empty list this way
        return ()
    if field == "list":
        for descriptor, items in value.list.ListFields():
            decoder = _DECODERS.get(descriptor.name)
            return tuple(map(decoder, items) if decoder else items)
        return ()
    if field == "placeholder":
        raise InvalidModelError(f"no value is given for the placeholder '${value.placeholder}'")
    decoder = _DECODERS.get(field)
    return decoder(getattr(value, field)) if decoder else getattr(value, field)


def encode(value: Any, kind: str | None = None) -> Message:
    """An AttrValue of the given kind, or else of the kind that the value suggests.

    A type may be a NumPy type, a name such as `quint8`, or its number. An AttrValue is taken as it is.
    """
    if isinstance(value, schema.AttrValue):
        return value
    kind = kind or _suggested_kind(value)
    try:
        if kind.startswith("list("):
            if isinstance(value, str | bytes):
                raise TypeError
            element = kind[5:-1]
            return schema.AttrValue(list={FIELDS[element]: [_ENCODERS[element](item) for item in value]})
        return schema.AttrValue(**{FIELDS[kind]: _ENCODERS[kind](value)})
    except TypeError, ValueError, KeyError:
        raise InvalidArgumentError(f"{value!r} is not a value of kind {kind}") from None


def _function_proto(value: FunctionRef | str) -> Message:
    name, attrs = (value, {}) if isinstance(value, str) else value
    return schema.NameAttrList(name=name, attr={key: encode(item) for key, item in attrs.items()})


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: value.encode() if isinstance(value, str) else bytes(memoryview(value)),
    "int": operator.index,
    "float": float,
    "bool": bool,
    "type": lambda value: value if isinstance(value, int) else tensors.dtype_enum(value),
    "shape": lambda value: value if isinstance(value, schema.TensorShapeProto) else tensors.from_shape(value),
    "tensor": lambda value: value if isinstance(value, schema.TensorProto) else tensors.from_array(value),
    "func": _function_proto,
}
_SUGGESTIONS: tuple[tuple[Any, str], ...] = (
    (bool | np.bool_, "bool"),
    (int | np.integer, "int"),
    (float | np.floating, "float"),
    (str | bytes, "string"),
    (np.dtype, "type"),
    (np.ndarray, "tensor"),
    (FunctionRef, "func"),
)


def _suggested_kind(value: Any, *, nested: bool = False) -> str:
    for types, kind in _SUGGESTIONS:
        if isinstance(value, types):
            return kind
    if nested or not isinstance(value, tuple | list) or any(item is None for item in value):
        return "shape"
    return f"list({_suggested_kind(value[0], nested=True) if value else 'int'})"
