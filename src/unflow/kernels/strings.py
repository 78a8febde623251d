"""Strings of bytes: case, splitting, joining and slicing."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.kernels import rows
from unflow.kernels.rows import items, like, shown

TRAILING_BYTES = bytes(range(0x80, 0xC0))  # of UTF-8
CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def lower(x: Array) -> Array:
    return like(x, map(bytes.lower, items(x)))


def upper(x: Array) -> Array:
    return like(x, map(bytes.upper, items(x)))


def unicode_case(x: Array, *, raised: bool) -> Array:
    """TensorFlow hands ICU a C string, which ends at the first zero byte."""
    change = str.upper if raised else str.lower
    return like(x, (change(text.partition(b"\0")[0].decode(errors="replace")).encode() for text in items(x)))


def strip(x: Array) -> Array:
    return like(x, map(bytes.strip, items(x)))


def delete_bytes(x: Array, *, deleted: bytes) -> Array:
    return like(x, (text.translate(None, deleted) for text in items(x)))


def map_bytes(x: Array, *, mapping: bytes) -> Array:
    return like(x, (text.translate(mapping) for text in items(x)))


def equal(a: Array, b: Array) -> Array:
    return a == b


def length(x: Array, *, characters: bool) -> Array:
    return like(x, map(len, items(delete_bytes(x, deleted=TRAILING_BYTES) if characters else x)), dtypes.INT32)


def substring(x: Array, starts: Array, lengths: Array, *, characters: bool) -> Array:
    def cut(text: bytes, start: int, count: int) -> bytes:
        units: Sequence[bytes] | bytes = CHARACTER.findall(text) if characters else text
        if not -len(units) <= start <= len(units) or (characters and max(start, count) < 0):
            raise InvalidArgumentError(f"position {start} with length {count} is out of range for {shown(text)}")
        start += len(units) * (start < 0)
        if isinstance(units, bytes):
            return units[start : start + count if count >= 0 else None]
        return b"".join(units[start : start + max(count, 0)])

    x, starts, lengths = np.broadcast_arrays(x, starts, lengths)
    return like(x, map(cut, items(x), items(starts), items(lengths)))


def join(*parts: Array, separator: bytes) -> Array:
    shaped = np.broadcast_arrays(*parts)
    return like(shaped[0], map(separator.join, zip(*map(items, shaped))))


def join_rows(matrix: Array, *, separator: bytes) -> Array:
    return np.fromiter(map(separator.join, matrix.tolist()), object, len(matrix))


def join_segments(matrix: Array, segments: Array, *, count: int, separator: bytes) -> Array:
    result = rows.filled((count, matrix.shape[1]), b"", dtypes.STRING)
    bounds = rows.splits_of(rows.counts_of(segments, count))
    ordered = matrix[np.argsort(segments, kind="stable")]
    for segment in np.unique(segments):
        result[segment] = join_rows(ordered[bounds[segment] : bounds[segment + 1]].T, separator=separator)
    return result


def split(x: Array, separator: Array, *, most: int) -> tuple[Array, Array, Array]:
    """The tokens of a vector of strings as a sparse matrix's indices, values and width."""
    mark = separator.item() or None
    tokens: list[list[bytes]] = [text.split(mark, most) if most else [text] for text in x.tolist()]
    if mark is None and most > 0:  # the rest is a token even if it is empty
        tokens = [[*row, b""] if len(row) == most else row for row in tokens]
    return _sparse(tokens)


def split_on_bytes(x: Array, delimiters: Array, *, skip_empty: bool) -> tuple[Array, Array, Array]:
    marks = delimiters.item()
    if not marks:
        return _sparse([[text[at : at + 1] for at in range(len(text))] for text in x.tolist()])
    to_first = bytes.maketrans(marks, marks[:1] * len(marks))
    tokens: list[list[bytes]] = [text.translate(to_first).split(marks[:1]) if text else [] for text in x.tolist()]
    return _sparse([list(filter(None, row)) for row in tokens] if skip_empty else tokens)


def _sparse(tokens: list[list[bytes]]) -> tuple[Array, Array, Array]:
    values, lengths = rows.joined(tokens, dtypes.STRING)
    indices, (width,) = rows.sparse_indices(lengths)
    return indices, values, width


def ngrams(
    tokens: Array,
    splits: Array,
    *,
    separator: bytes,
    widths: tuple[int, ...],
    pads: tuple[bytes, bytes],
    pad_width: int,
    keep_short: bool,
) -> tuple[Array, Array]:
    def grams(row: list[bytes], width: int, padding: int) -> list[bytes]:
        limits.check_tensor_size([max(len(row) + 2 * padding - width + 1, 0), width], 8)
        padded = [pads[0]] * padding + row + [pads[1]] * padding
        return [separator.join(padded[at : at + width]) for at in range(len(padded) - width + 1)]

    def of_row(row: list[bytes]) -> list[bytes]:
        found = [gram for n in widths for gram in grams(row, n, n - 1 if pad_width < 0 else min(pad_width, n - 1))]
        return grams(row, len(row) + 2 * pad_width, pad_width) if keep_short and row and not found else found

    if not tokens.size:
        return tokens, np.zeros_like(splits)
    rows.lengths_of(splits, len(tokens))
    words, bounds = tokens.tolist(), splits.tolist()
    values, lengths = rows.joined([of_row(words[slice(*pair)]) for pair in pairwise(bounds)], dtypes.STRING)
    return values, rows.splits_of(lengths)
