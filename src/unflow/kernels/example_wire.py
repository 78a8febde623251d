"""Finds features in serialized tf.Examples.

As in TensorFlow, only the wanted features are decoded, a key is any bytes, and below the top level no unknown field is
allowed. A general protobuf parser differs in all three.
"""

import struct
from collections.abc import Iterator
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.kernels.rows import shown

FIRST, SECOND = 0x0A, 0x12  # the tags of a message's first two fields, if they have a length
LIST_TAGS = {dtypes.STRING: 0x0A, dtypes.FLOAT32: 0x12, dtypes.INT64: 0x1A}
ONE_INTEGER, ONE_FLOAT = 0x08, 0x0D  # the tags of values that are not packed
FIXED_SIZES = {1: 8, 5: 4}  # by wire type
MAX_VARINT_BYTES = 10
MALFORMED = "the input is not a serialized tf.Example"


class Malformed(InvalidArgumentError):
    def __init__(self) -> None:
        super().__init__(MALFORMED)


def wrong_type(key: bytes, dtype: DType) -> str:
    return f"the feature {shown(key)} of an example is not {dtypes.name_of(dtype)}"


def features(record: bytes, field: int = FIRST) -> dict[bytes, bytes]:
    """The entries of the map in a field of the record. An empty entry does not replace an earlier one."""
    found: dict[bytes, bytes] = {}
    for key, feature in entries(record, field):
        if feature or key not in found:
            found[key] = feature
    return found


def entries(record: bytes, field: int) -> Iterator[tuple[bytes, bytes]]:
    position = 0
    while position < len(record):
        tag, position = _varint(record, position)
        if tag & 7 == 2:
            content, position = _sized(record, position)
            yield from map(_entry, repeated(content)) if tag == field else ()
        elif tag & 7 == 0:
            _, position = _varint(record, position)
        elif tag & 7 not in FIXED_SIZES or (position := position + FIXED_SIZES[tag & 7]) > len(record):
            raise Malformed


def repeated(message: bytes) -> list[bytes]:
    """The contents of a message that has nothing but its first field."""
    contents, position = [], 0
    while position < len(message):
        if message[position] != FIRST:
            raise Malformed
        content, position = _sized(message, position + 1)
        contents.append(content)
    return contents


def values(feature: bytes, dtype: DType, key: bytes) -> Any:
    """The list in a feature."""
    if not feature:
        return ()
    if feature[0] != LIST_TAGS.get(dtype):
        raise InvalidArgumentError(wrong_type(key, dtype))
    content, _ = _sized(feature, 1)
    if feature[0] == FIRST or not content:
        return repeated(content)
    packed = content[0] == FIRST
    if packed:
        content, _ = _sized(content, 1)
    return _floats(content, packed) if feature[0] == SECOND else _integers(content, packed)


def _entry(message: bytes) -> tuple[bytes, bytes]:
    first, position = _sized(message, 1)
    second, end = _sized(message, position + 1)
    if end != len(message) or {message[0], message[position]} != {FIRST, SECOND}:
        raise Malformed
    return (first, second) if message[0] == FIRST else (second, first)


def _floats(content: bytes, packed: bool) -> Any:
    if packed:
        return struct.unpack_from(f"<{len(content) // 4}f", content)
    if len(content) % 5 or set(content[::5]) != {ONE_FLOAT}:
        raise Malformed
    return [number for (number,) in struct.iter_unpack("<xf", content)]


def _integers(content: bytes, packed: bool) -> list[int]:
    numbers, position = [], 0
    while position < len(content):
        if not packed and content[position] != ONE_INTEGER:
            raise Malformed
        number, position = _varint(content, position + (not packed))
        numbers.append(number - (number >> 63 << 64))
    return numbers


def _sized(data: bytes, position: int) -> tuple[bytes, int]:
    size, start = _varint(data, position)
    if start + size > len(data):
        raise Malformed
    return data[start : start + size], start + size


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if position < len(data) and data[position] < 128:
        return data[position], position + 1
    number = 0
    for count, byte in enumerate(data[position : position + MAX_VARINT_BYTES]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number & 0xFFFF_FFFF_FFFF_FFFF, position + count + 1
    raise Malformed
