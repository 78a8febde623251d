"""Parses request bodies quickly. Every route through here gives what `tensor_json.parse` would, or defers to it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import simdjson

from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import MAX_RANK
from unflow.data import tensor_json
from unflow.formats.schema import Message
from unflow.serve.config import kind

_LARGE = 4096  # bytes from which reading numbers straight into arrays pays
_BYTES_A_VALUE = 1024  # below this average, a body is made of too many small values for it to pay
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'[]{},"\\'))
_NUMBER_TYPES = {"i": np.int64, "u": np.uint64, "d": np.float64}


def parse_object(body: bytes, arrays: bool = False) -> dict[str, Any]:
    """With `arrays`, evenly nested lists of numbers may come back as NumPy arrays."""
    document = _with_arrays(body) if arrays and len(body) >= _LARGE else None
    if document is None:
        try:
            document = orjson.loads(body)
        except orjson.JSONDecodeError:  # NaN, text after the object, or a real mistake
            document = tensor_json.parse(body)
    if type(document) is not dict:
        raise InvalidArgumentError("the body must be a JSON object")
    return document


def _with_arrays(body: bytes) -> Any:
    """simdjson flattens lists without checking them, so the body's punctuation must be what the shapes imply."""
    with suppress(ValueError, TypeError, RuntimeError):
        reader = _ArrayReader(len(body) // _BYTES_A_VALUE)
        document = reader.read(simdjson.Parser().parse(body))
        if b"".join(reader.punctuation) == body.translate(None, _NOT_PUNCTUATION):
            return document
    return None


class _ArrayReader:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.punctuation: list[bytes] = []

    def read(self, node: Any) -> Any:
        self.budget -= 1
        if self.budget < 0:
            raise ValueError("too many small values")
        if isinstance(node, simdjson.Object):
            if len(node) > 64:  # each look-up is a scan
                raise ValueError("too many keys")
            self.punctuation.append(b"{")
            members: dict[str, Any] = {}
            for key in node:
                if key in members:
                    raise ValueError("a repeated key")
                self.punctuation.append(b',""' if members else b'""')
                members[key] = self.read(node[key])
            self.punctuation.append(b"}")
            return members
        if isinstance(node, simdjson.Array):
            return self._read_list(node)
        if isinstance(node, str):
            self.punctuation.append(b'""')
        return node

    def _read_list(self, node: Any) -> Any:
        shape, first = [], node
        while isinstance(first, simdjson.Array):
            shape.append(len(first))
            first = first[0] if shape[-1] else None
        if type(first) in (int, float) and len(shape) <= MAX_RANK:
            numbers = _numbers(node, "d" if type(first) is float else "iud")
            if numbers.size != math.prod(shape):
                raise ValueError("ragged")
            text = b""
            for size in reversed(shape):
                text = b"[" + (text + b",") * (size - 1) + text + b"]"
            self.punctuation.append(text)
            return numbers.reshape(shape)
        if math.prod(shape) * (1 + len(first) if isinstance(first, simdjson.Object) else 1) > self.budget:
            raise ValueError("too many small values")  # known before the work is spent
        self.punctuation.append(b"[")
        items: list[Any] = []
        for item in node:
            self.punctuation.append(b"," if items else b"")
            items.append(self.read(item))
        self.punctuation.append(b"]")
        return items


def _numbers(node: Any, codes: str) -> Any:
    for code in codes:
        with suppress(TypeError, ValueError):
            return np.frombuffer(node.as_buffer(of_type=code), _NUMBER_TYPES[code])
    raise TypeError("not all numbers")


def examples_request(document: dict[str, Any]) -> Message:
    """A classify or regress request; the two have the same fields."""
    examples = document.get("examples")
    if type(examples) is not list or not examples:
        raise InvalidArgumentError("'examples' must be a list that is not empty")
    request = kind("RegressionRequest")(model_spec={"signature_name": signature_name(document)})
    target = request.input.example_list_with_context
    if "context" in document:
        _fill_example(target.context, document["context"])
    for example in examples:
        _fill_example(target.examples.add(), example)
    return request


def _fill_example(example: Message, features: Any) -> None:
    if type(features) is not dict:
        raise InvalidArgumentError("an example must be a JSON object")
    for name, value in features.items():
        values = value if type(value) is list else [value]
        types = set(map(type, values))
        try:
            feature = example.features.feature[name]
            if not types:
                continue
            if types == {float}:
                feature.float_list.value.extend(values)
            elif types <= {int, bool}:
                feature.int64_list.value.extend(map(int, values))
            elif types <= {str, dict}:
                feature.bytes_list.value.extend([tensor_json.to_bytes(item) for item in values])
            else:
                raise ValueError("it must hold only integers, only fractional numbers or only strings, in a flat list")
        except ValueError as error:
            raise InvalidArgumentError(f"feature {name!r}: {error}") from None


def signature_name(document: dict[str, Any]) -> str:
    name = document.get("signature_name", "")
    if type(name) is not str:
        raise InvalidArgumentError("'signature_name' must be a string")
    return name if name.isascii() else name.encode(errors="replace").decode()
