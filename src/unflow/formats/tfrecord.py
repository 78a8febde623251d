"""TFRecord files: each record is a length, its checksum, the data and their checksum."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.core.limits import MAX_RECORD_BYTES
from unflow.formats.table import checksum

_HEADER = struct.Struct("<QI")
HEADER_BYTES = _HEADER.size


def read_records(path: Path | str) -> Iterator[bytes]:
    """The records of a plain or gzip-compressed file."""
    try:
        with open(path, "rb") as file:
            compressed = is_compressed(file.peek(HEADER_BYTES))
            yield from records_in(gzip.GzipFile(fileobj=file) if compressed else file, str(path))  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidArgumentError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def records_in(stream: IO[bytes], name: str) -> Iterator[bytes]:
    number = 0
    while header := stream.read(HEADER_BYTES):
        number += 1
        if not starts_record(header):
            raise InvalidArgumentError(
                f"{name} is not a TFRecord file"
                if number == 1
                else f"{name} is damaged at the start of record {number}"
            )
        length, _ = _HEADER.unpack(header)
        if length > MAX_RECORD_BYTES:
            raise LimitError(f"record {number} of {name} claims {length:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
        data, footer = stream.read(length), stream.read(4)
        if len(footer) < 4:
            raise InvalidArgumentError(f"{name} ends in the middle of record {number}")
        if checksum(data) != int.from_bytes(footer, "little"):
            raise InvalidArgumentError(f"record {number} of {name} is damaged: its checksum does not match")
        yield data


def is_compressed(head: bytes) -> bool:
    """A plain file's first length can look like gzip's magic number, so its checksum decides."""
    return head.startswith(b"\x1f\x8b") and not starts_record(head)


def starts_record(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and checksum(head[:8]) == _HEADER.unpack_from(head)[1]
