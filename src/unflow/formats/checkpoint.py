"""TensorFlow's checkpoints: an index of names, and shards that hold the tensors' bytes."""

import math
import mmap
import os
from collections.abc import Iterable, Iterator, KeysView, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidModelError, UnflowError, UnsupportedError
from unflow.formats import messages, schema, tensors
from unflow.formats.schema import Message
from unflow.formats.table import checksum, read_table, write_table

_ALIGNMENT = 64


class Checkpoint:
    """The tensors saved under a prefix, such as `variables/variables`."""

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.prefix = Path(prefix)
        self._shards: dict[int, Array] = {}
        self._legacy_values: dict[bytes, Message] = {}
        index = Path(f"{prefix}.index")
        with _reading(f"the checkpoint {prefix}"):
            if index.exists() or not self.prefix.is_file():
                self._open_bundle(read_table(index.read_bytes()))
            else:
                self._open_legacy(read_table(self.prefix.read_bytes()))
        # The keys of slices start with a zero byte.
        self._names = {key.decode(errors="replace"): key for key in self._entries if key[0]}

    def keys(self) -> KeysView[str]:
        return self._names.keys()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def describe(self, name: str) -> tuple[DType, tuple[int, ...]]:
        """The type and shape of a tensor, without reading it."""
        with _reading(f"'{name}' of the checkpoint {self.prefix}"):
            return _type_of(self._entry(name))

    def size(self, name: str) -> int:
        """The bytes that a tensor takes."""
        dtype, shape = self.describe(name)
        return self._entry(name).size or math.prod(shape) * dtype.itemsize

    def read(self, name: str) -> Array:
        """A read-only array, mapped from the file where possible. It need not be aligned."""
        with _reading(f"'{name}' of the checkpoint {self.prefix}"):
            entry = self._entry(name)
            array = self._assemble(self._names[name], entry) if entry.slices else self._stored(entry)
        array.flags.writeable = False
        return array

    def verify(self) -> None:
        """Check every tensor against its checksum, even those that only training reads."""
        for key, entry in self._entries.items():
            name = key.decode(errors="replace")
            with _reading(f"'{name}' of the checkpoint {self.prefix}"), suppress(UnsupportedError):
                if entry.size:
                    self._stored(entry)

    def _open_bundle(self, table: dict[bytes, bytes]) -> None:
        header = messages.parse(schema.BundleHeaderProto, table.pop(b"", b""), "the header")
        if header.endianness:
            raise UnsupportedError("it was written on a big-endian machine")
        self._shard_count = header.num_shards
        self._entries = {key: messages.parse(schema.BundleEntryProto, item, "an entry") for key, item in table.items()}

    def _open_legacy(self, table: dict[bytes, bytes]) -> None:
        """The V1 format is one table, whose values are slices held in TensorProtos."""
        records = {key: messages.parse(schema.SavedTensorSlices, item, "an entry") for key, item in table.items()}
        self._entries = {
            meta.name.encode(): schema.BundleEntryProto(dtype=meta.type, shape=meta.shape, slices=meta.slice)
            for meta in records.pop(b"", schema.SavedTensorSlices()).meta.tensor
            if meta.name and meta.slice
        }
        self._legacy_values = {key: record.data.data for key, record in records.items()}

    def _entry(self, name: str) -> Message:
        if name not in self._names:
            raise InvalidModelError("there is no such tensor")
        return self._entries[self._names[name]]

    def _stored(self, entry: Message) -> Array:
        dtype, shape = _type_of(entry)
        if dtype in (dtypes.VARIANT, dtypes.RESOURCE):
            raise UnsupportedError(f"its type is {dtypes.name_of(dtype)}")
        content = self._shard(entry.shard_id)[entry.offset : entry.offset + entry.size]
        if entry.offset < 0 or len(content) != entry.size:
            raise InvalidModelError("its data file is cut short")
        if dtype == dtypes.STRING:
            data = content.tobytes()
            lengths, start = tensors.read_varints(data, math.prod(shape))
            array = tensors.split_strings(data, start + 4, lengths).reshape(shape)
            actual = checksum(_checked_lengths(lengths), data[start:])
        else:
            array, actual = tensors.from_bytes(content, dtype, shape), checksum(content)
        if actual != entry.crc32c:
            raise InvalidModelError("its data does not match its checksum")
        return array

    def _assemble(self, key: bytes, entry: Message) -> Array:
        """A partitioned variable, from its slices."""
        dtype, shape = _type_of(entry)
        parts = []
        for part in entry.slices:
            extents = [(item.start, item.length if item.HasField("length") else -1) for item in part.extent]
            region = tuple(slice(start, size if n < 0 else start + n) for (start, n), size in zip(extents, shape))
            if len(extents) != len(shape) or not all(0 <= r.start <= r.stop <= n for r, n in zip(region, shape)):
                raise InvalidModelError("a slice lies outside the tensor")
            part_shape = tuple(axis.stop - axis.start for axis in region)
            parts.append((region, self._slice(_slice_key(key, extents), entry.dtype, part_shape)))
        if sum(values.size for _, values in parts) < math.prod(shape):
            raise InvalidModelError("its slices do not cover it")
        whole, covered = np.empty(shape, dtype), np.zeros(shape, bool)
        for region, values in parts:
            whole[region or ...], covered[region] = values, True
        if not covered.all():
            raise InvalidModelError("its slices do not cover it")
        return whole

    def _slice(self, key: bytes, enum: int, shape: tuple[int, ...]) -> Array:
        if key in self._legacy_values:
            proto = self._legacy_values[key]
            proto.dtype = enum
            proto.tensor_shape.CopyFrom(tensors.from_shape(shape))
            return tensors.to_array(proto)
        entry = self._entries.get(key)
        if entry is None or _type_of(entry) != (tensors.numpy_dtype(enum), shape):
            raise InvalidModelError("one of its slices is missing")
        return self._stored(entry)

    def _shard(self, number: int) -> Array:
        if number not in self._shards:
            with open(_shard_path(self.prefix, number, self._shard_count), "rb") as file:
                is_empty = os.fstat(file.fileno()).st_size == 0  # mmap refuses an empty file
                content = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._shards[number] = np.frombuffer(content, np.uint8)
        return self._shards[number]


def write_checkpoint(prefix: Path, arrays: Mapping[str, Array] | Iterable[tuple[str, Array]]) -> None:
    """Write an index and one shard. The folder must exist."""
    table = {b"": schema.BundleHeaderProto(num_shards=1, version={"producer": 1}).SerializeToString()}
    with open(_shard_path(prefix, 0, 1), "wb") as shard:
        for name, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
            content: bytes | Array
            if array.dtype == dtypes.STRING:
                lengths = [len(item) for item in array.flat]
                checked = _checked_lengths(lengths)
                tail = checksum(checked).to_bytes(4, "little") + b"".join(array.flat)
                content, crc = b"".join(map(tensors.varint, lengths)) + tail, checksum(checked, tail)
            else:
                content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                crc = checksum(content)
            shard.write(bytes(-shard.tell() % _ALIGNMENT))
            entry = schema.BundleEntryProto(
                dtype=tensors.dtype_enum(array.dtype),
                shape=tensors.from_shape(array.shape),
                offset=shard.tell(),
                size=len(content),
                crc32c=crc,
            )
            table[name.encode()] = entry.SerializeToString()
            shard.write(content if isinstance(content, bytes) else content.data)
    Path(f"{prefix}.index").write_bytes(write_table(table))


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidModelError(f"cannot read {what}: {error.strerror}: {error.filename}") from None
    except UnflowError as error:
        raise type(error)(f"cannot read {what}: {error.message}") from None


def _shard_path(prefix: Path, number: int, count: int) -> str:
    return f"{prefix}.data-{number:05d}-of-{count:05d}"


def _type_of(entry: Message) -> tuple[DType, tuple[int, ...]]:
    dtype = tensors.numpy_dtype(entry.dtype)
    return dtype, tensors.stored_shape(entry.shape, dtype)


def _checked_lengths(lengths: list[int]) -> bytes:
    """The lengths of strings as they enter the checksum: fixed-width, although the file holds varints."""
    return b"".join(length.to_bytes(4 if length < 2**32 else 8, "little") for length in lengths)


def _slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The key of a slice, in TensorFlow's order-preserving code."""
    escaped = b"\xff\x00".join(part.replace(b"\x00", b"\x00\xff") for part in name.split(b"\xff"))
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_ordered(n) for extent in extents for n in extent)


def _ordered(value: int) -> bytes:
    """A signed integer in n bytes: n one bits, a zero, then the value. A negative one is the complement of that."""
    magnitude = ~value if value < 0 else value
    size = magnitude.bit_length() // 7 + 1
    code = ((1 << size) - 1) << 7 * size | magnitude
    return (code ^ ((1 << 8 * size) - 1) if value < 0 else code).to_bytes(size, "big")
