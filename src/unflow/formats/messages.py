"""Reading and writing protocol buffers, in binary and in text."""

import re
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, EncodeError

from unflow.core.errors import InvalidModelError, LimitError
from unflow.formats.schema import Message

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_MAX_MESSAGE_BYTES = 2**31 - 1


def parse(kind: Any, data: bytes | memoryview, what: str) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidModelError(f"{what} is damaged, or is not a {kind.DESCRIPTOR.name}") from None


def parse_text(kind: Any, text: str | bytes, what: str) -> Message:
    from google.protobuf import text_format

    from unflow.formats import schema

    try:
        text = text if isinstance(text, str) else text.decode("utf-8-sig")
        return text_format.Merge(text, kind(), allow_unknown_field=True, descriptor_pool=schema.POOL)
    except (text_format.Error, ValueError, TypeError, RecursionError) as error:
        raise InvalidModelError(f"{what} is not a {kind.DESCRIPTOR.name} in text form: {str(error)[:300]}") from None


def read(kind: Any, path: Path) -> Message:
    """The message in a file. Its content decides between binary and text, since people mix up the suffixes."""
    try:
        if path.stat().st_size > _MAX_MESSAGE_BYTES:
            raise LimitError(f"{path} is larger than 2 GiB, the most that a protocol buffer can hold")
        data = path.read_bytes()
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror}") from None
    is_binary = _CONTROL_CHARACTER.search(data, 0, 4096)
    return parse(kind, data, str(path)) if is_binary else parse_text(kind, data, str(path))


def serialize(message: Message, *, text: bool = False) -> bytes:
    if text:
        from google.protobuf import text_format

        return text_format.MessageToString(message).encode()
    try:
        data = message.SerializeToString(deterministic=True)
    except EncodeError:
        data = None
    if data is None or len(data) > _MAX_MESSAGE_BYTES:
        raise LimitError("the graph is larger than 2 GiB, the most that a protocol buffer can hold")
    return data
