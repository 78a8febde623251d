"""`.npy` and `.npz` files. Small ones go to the model in one call, and large ones are read a slice at a time."""

import math
import tokenize
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size
from unflow.data.table import TABLE_BYTES, VALUE, Request, Table


def read_npy(file: IO[bytes], name: str, request: Request) -> Iterator[Table]:
    return _tables({VALUE: _Stream(file, name)}, name, request)


def read_npz(file: IO[bytes], name: str, request: Request) -> Iterator[Table]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.namelist() if member.endswith(".npy")]
            if not members:
                raise InvalidArgumentError(f"{name} is an archive without NumPy arrays; unpack it first")
            streams = {member[:-4]: _Stream(archive.open(member), f"'{member[:-4]}' in {name}") for member in members}
            yield from _tables(streams, name, request)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InvalidArgumentError(f"cannot read {name}: {error}") from None


class _Stream:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        try:
            is_short = np.lib.format.read_magic(file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
            self.shape, self._is_transposed, self._dtype = read_header(file)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise InvalidArgumentError(f"{name} is not a NumPy array: {error}") from None
        if self._dtype.hasobject:
            raise InvalidArgumentError(f"{name} holds pickled objects, which are never loaded; save it with dtype=str")
        if any(dim < 0 for dim in self.shape):
            raise InvalidArgumentError(f"{name} is damaged: its shape is {self.shape}")
        self.nbytes = math.prod(self.shape) * self._dtype.itemsize
        self._unread: Array | None = None

    def whole(self) -> Array:
        return self._read(self.shape[::-1]).T if self._is_transposed else self._read(self.shape)

    def next_rows(self, count: int) -> Array:
        if not self._is_transposed:
            return self._read((count, *self.shape[1:]))
        rows, self._unread = np.split(self.whole() if self._unread is None else self._unread, [count])
        return rows

    def _read(self, shape: tuple[int, ...]) -> Array:
        check_tensor_size([dim or 1 for dim in shape], self._dtype.itemsize)
        array = np.empty(shape, self._dtype)
        if array.nbytes and self._file.readinto(array.reshape(-1).view(np.uint8)) < array.nbytes:  # type: ignore[attr-defined]
            raise InvalidArgumentError(f"{self._name} is cut short")
        return array


def _tables(streams: dict[str, _Stream], name: str, request: Request) -> Iterator[Table]:
    lengths = {stream.shape[0] for stream in streams.values() if stream.shape}
    size = request.options.batch_size
    is_large = request.splittable and sum(stream.nbytes for stream in streams.values()) > TABLE_BYTES
    if len(lengths) != 1 or not (is_large if size is None else size):
        yield Table(name, _columns({key: stream.whole() for key, stream in streams.items()}), [1], layout="whole")
        return
    (total,) = lengths
    scalars = {key: stream.whole() for key, stream in streams.items() if not stream.shape}
    for start in range(0, total, request.rows):
        count = min(request.rows, total - start)
        parts = {key: stream.next_rows(count) for key, stream in streams.items() if stream.shape}
        parts |= {key: np.broadcast_to(scalar, count) for key, scalar in scalars.items()}
        places = range(start + 1, start + count + 1)
        yield Table(name, _columns(parts), places, layout="slice", progress=(start + count) / total)


def _columns(arrays: dict[str, Array]) -> dict[str, Array]:
    """The fields of a structured array are columns."""
    columns: dict[str, Array] = {}
    for key, array in arrays.items():
        columns |= {name: array[name] for name in array.dtype.names} if array.dtype.names else {key: array}
    return columns
