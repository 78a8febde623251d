"""LevelDB's sorted table, the container of a checkpoint's index."""

import struct
from collections.abc import Iterator, Mapping

import google_crc32c

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidModelError
from unflow.formats.tensors import read_varints, varint

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_HANDLES_BYTES = 40
_TRAILER = struct.Struct("<BI")  # the compression and the checksum, after each block
_SNAPPY = 1
_SNAPPY_MAX_RATIO = 32  # a three-byte copy yields at most 64 bytes
_MAX_KEY_BYTES = 1 << 16  # shared prefixes would otherwise let a small file hold quadratically many bytes


def checksum(*parts: bytes | Array) -> int:
    """CRC32C, rotated and offset as in LevelDB, TensorFlow's checkpoints and its record files."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    footer = len(data) - _HANDLES_BYTES - len(_MAGIC)
    if footer < 0 or not data.endswith(_MAGIC):
        raise InvalidModelError("the file is cut short, or is not a checkpoint")
    (_, _, *index), _ = read_varints(data, 4, footer)
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(_block(data, *index)):
        (offset, size), _ = read_varints(handle, 2)
        if offset < end:
            raise InvalidModelError("the blocks of the file overlap")
        end = offset + size
        table.update(_entries(_block(data, offset, size)))
    return table


def _block(data: bytes, offset: int, size: int) -> bytes:
    if offset + size + _TRAILER.size > len(data):
        raise InvalidModelError("a block lies outside the file")
    block = data[offset : offset + size]
    compression, expected = _TRAILER.unpack_from(data, offset + size)
    if checksum(block, bytes([compression])) != expected:
        raise InvalidModelError("a block does not match its checksum")
    if compression == 0:
        return block
    import cramjam

    if compression != _SNAPPY or read_varints(block, 1)[0][0] > _SNAPPY_MAX_RATIO * size:
        raise InvalidModelError("a block is compressed in an unknown way")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError:
        raise InvalidModelError("a compressed block is damaged") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    position, key = 0, b""
    while position < end:
        (shared, unshared, size), position = read_varints(block, 3, position)
        if shared > len(key) or shared + unshared > _MAX_KEY_BYTES or position + unshared + size > end:
            raise InvalidModelError("a block's entry is damaged")
        key = key[:shared] + block[position : position + unshared]
        position += unshared + size
        yield key, block[position - size : position]


def write_table(entries: Mapping[bytes, bytes]) -> bytes:
    output = bytearray()

    def write_block(items: list[tuple[bytes, bytes]]) -> bytes:
        block, restarts = bytearray(), []
        for key, value in items:
            restarts.append(len(block))
            block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
        restarts = restarts or [0]
        block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
        handle = varint(len(output)) + varint(len(block))
        output.extend(block + _TRAILER.pack(0, checksum(bytes(block), b"\0")))
        return handle

    items = sorted(entries.items())
    data = write_block(items)
    handles = write_block([]) + write_block([(items[-1][0], data)])
    return bytes(output) + handles.ljust(_HANDLES_BYTES, b"\0") + _MAGIC
