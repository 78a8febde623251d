"""TensorFlow's hashes of strings, and crosses of features."""

import struct
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array
from unflow.kernels import rows
from unflow.kernels.rows import expect, items, like

MURMUR_FACTOR = 0xC6A4A7935BD1E995
MURMUR_SEED = 0xDECAFCAFFE
MASK = (1 << 64) - 1


def fingerprint(x: Array) -> Array:
    import farmhash

    return like(x, map(farmhash.Fingerprint64, items(x)), dtypes.UINT64)


def keyed_hash(x: Array, key: Sequence[int]) -> Array:
    from siphash24 import siphash24

    secret = struct.pack("<2Q", *(half & MASK for half in key))
    return np.frombuffer(b"".join([siphash24(text, key=secret).digest() for text in items(x)]), "<u8").reshape(x.shape)


def fast_bucket(x: Array, *, buckets: int) -> Array:
    return fingerprint(x) % np.uint64(buckets)


def integer_bucket(x: Array, *, buckets: int, key: tuple[int, int] | None = None) -> Array:
    """The bucket of each integer's decimal digits."""
    return strong_bucket(_as_text(x), buckets=buckets, key=key) if key else fast_bucket(_as_text(x), buckets=buckets)


def _as_text(values: Array) -> Array:
    return values if values.dtype == dtypes.STRING else like(values, (b"%d" % item for item in items(values)))


def strong_bucket(x: Array, *, buckets: int, key: tuple[int, int]) -> Array:
    return keyed_hash(x, key) % np.uint64(buckets)


def murmur_bucket(x: Array, *, buckets: int) -> Array:
    return like(x, (_murmur(text) % buckets for text in items(x)), dtypes.INT64)


def _murmur(text: bytes) -> int:
    state, whole = MURMUR_SEED ^ len(text) * MURMUR_FACTOR & MASK, len(text) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        word = word * MURMUR_FACTOR & MASK
        state = (state ^ (word ^ word >> 47) * MURMUR_FACTOR) * MURMUR_FACTOR & MASK
    if whole < len(text):
        state = (state ^ int.from_bytes(text[whole:], "little")) * MURMUR_FACTOR & MASK
    state = (state ^ state >> 47) * MURMUR_FACTOR & MASK
    return state ^ state >> 47


def row_fingerprints(x: Array) -> Array:
    """Eight bytes for each row of a matrix."""
    if x.dtype == dtypes.STRING:
        x = fingerprint(x)
        if x.shape[1] == 1:
            return x.view(np.uint8)
    return fingerprint(_row_bytes(x))[:, None].view(np.uint8)


def _row_bytes(x: Array) -> Array:
    return np.fromiter((row.tobytes() for row in x), object, len(x))


def _combined(first: Array, second: Array) -> Array:
    def mixed(x: Array) -> Array:
        return x ^ x >> np.uint64(47)

    factor = np.uint64(MURMUR_FACTOR)
    return mixed(mixed((first ^ factor ^ mixed(second * factor) * factor) * factor) * factor)


# A column of features is its values in row order and its rows' lengths. The crosses take these pairs in turn.


def sparse_lengths(indices: Array, values: Array, shape: Array) -> Array:
    expect(len(indices) == len(values), "a sparse tensor needs one value for each index")
    expect((np.diff(indices[:, 0]) >= 0).all(), "the rows of a sparse tensor must be in order")
    return rows.counts_of(indices[:, 0], int(shape[0]))


def ragged_lengths(values: Array, splits: Array) -> Array:
    return rows.lengths_of(splits, len(values))


def text_cross(separator: Array, *columns: Array) -> tuple[Array, Array]:
    picked, lengths = _product([_as_text(values) for values in columns[::2]], columns[1::2])
    return like(picked[0], map(separator.item().join, zip(*picked))), lengths


def hashed_cross(*columns: Array, buckets: int, key: int) -> tuple[Array, Array]:
    hashes = [fingerprint(x) if x.dtype == dtypes.STRING else x.astype(np.uint64) for x in columns[::2]]
    picked, lengths = _product(hashes, columns[1::2])
    return _bucket(reduce(_combined, picked, np.array([key & MASK], np.uint64)), buckets), lengths


def salted_cross(buckets: Array, strong: Array, salt: Array, *columns: Array, sparse: int) -> tuple[Array, Array]:
    """The first `sparse` columns come from sparse tensors, whose integers TensorFlow treats differently."""
    digest: Callable[[Array], Array] = partial(keyed_hash, key=salt.tolist()) if strong else fingerprint

    def hashed(position: int, x: Array) -> Array:
        if x.dtype == dtypes.STRING:
            return digest(x)
        # Only an integer's four low bytes are hashed.
        return digest(_row_bytes(x.astype("<u4")[:, None])) if strong or position < sparse else x.astype(np.uint64)

    picked, lengths = _product([hashed(*column) for column in enumerate(columns[::2])], columns[1::2])
    return _bucket(reduce(_combined, picked), int(buckets)), lengths


def _bucket(hashes: Array, buckets: int) -> Array:
    return hashes % np.uint64(buckets if buckets > 0 else MASK >> 1)


def _product(values: Sequence[Array], lengths: Sequence[Array]) -> tuple[list[Array], Array]:
    """Each column's part in every combination within a row, and the number of combinations by row."""
    expect(len({len(column) for column in lengths}) == 1, "the crossed features differ in their number of rows")
    limits.check_tensor_size([int(min(np.prod(lengths, 0, np.float64).sum(), 1e30)), len(values)], 8)
    counts = np.prod(lengths, 0)
    row, rest = rows.positions(counts)
    picked = []
    for column, length in zip(values[::-1], lengths[::-1]):
        rest, place = np.divmod(rest, length[row])
        picked.append(column[rows.splits_of(length)[row] + place])
    return picked[::-1], counts
