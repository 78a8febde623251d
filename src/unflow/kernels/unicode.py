"""Text in Unicode's encodings, to and from code points."""

import codecs
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.kernels import rows
from unflow.kernels.rows import expect, items

SCRIPTS = Path(__file__).with_name("unicode_scripts.npy")
# Those in which Python and ICU agree, by their names without punctuation.
ENCODINGS = {
    "utf8": "utf-8",
    "utf16be": "utf-16-be",
    "utf16le": "utf-16-le",
    "utf32be": "utf-32-be",
    "utf32le": "utf-32-le",
    "usascii": "ascii",
    "ascii": "ascii",
    "iso88591": "latin-1",
    "latin1": "latin-1",
}
SURROGATES = range(0xD800, 0xE000)  # no valid text decodes to one, so they can mark malformed bytes and count them
LAST_CODE_POINT = 0x10FFFF
LAST_CONTROL = 0x1F
MARK_MALFORMED = "unflow.mark"


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(SURROGATES[error.end - error.start]), error.end


codecs.register_error(MARK_MALFORMED, _mark)


class Policy(NamedTuple):
    """What becomes of malformed text."""

    errors: str  # strict, replace or ignore
    replacement: int
    controls: bool = False  # control characters count as malformed, but are never an error

    def apply(self, points: Array, malformed: Array, lengths: Array) -> tuple[Array, Array, Array]:
        """The code points, the rows' lengths, and which of the given code points are kept."""
        expect(self.errors != "strict" or not malformed.any(), "the text is not valid in its encoding")
        unwanted = malformed | (self.controls & (points <= LAST_CONTROL))
        kept = ~unwanted | (self.errors != "ignore")
        lengths = np.bincount(rows.positions(lengths)[0][kept], minlength=len(lengths))
        return np.where(unwanted, self.replacement, points)[kept], lengths, kept


def decode(x: Array, *, encoding: str, policy: tuple[str, int, bool]) -> tuple[Array, Array, Array]:
    """The row splits, the code points, and where each starts in its string."""
    texts = [text.decode(encoding, MARK_MALFORMED) for text in items(x)]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    malformed = (points >= SURROGATES.start) & (points < SURROGATES.stop)
    firsts = (0, 0x80, 0x800, 0x10000)  # the code points at which the encoded size may change
    sizes = np.array([len(chr(point).encode(encoding, "replace")) for point in firsts])
    starts = rows.splits_of(np.where(malformed, points - SURROGATES.start, sizes[np.digitize(points, firsts) - 1]))
    starts = starts[:-1] - np.repeat(starts[rows.splits_of(lengths)[:-1]], lengths)
    points, lengths, kept = Policy(*policy).apply(points, malformed, lengths)
    return rows.splits_of(lengths), points, starts[kept]


def encode(points: Array, splits: Array, *, encoding: str, policy: tuple[str, int, bool]) -> Array:
    lengths = rows.lengths_of(splits, len(points))
    invalid = (points < 0) | (points > LAST_CODE_POINT) | ((points >= SURROGATES.start) & (points < SURROGATES.stop))
    points, lengths, _ = Policy(*policy).apply(points, invalid, lengths)
    return _encoded(points, rows.splits_of(lengths), encoding)


def transcode(x: Array, *, encoding: str, target: str, policy: tuple[str, int, bool]) -> Array:
    splits, points, _ = decode(x, encoding=encoding, policy=policy)
    return _encoded(points, splits, target).reshape(x.shape)


def _encoded(points: Array, splits: Array, encoding: str) -> Array:
    text = points.astype("<i4").tobytes().decode("utf-32-le", "replace")
    return np.array([text[start:end].encode(encoding) for start, end in pairwise(splits.tolist())], dtypes.STRING)


@cache
def _script_runs() -> Array:
    return np.load(SCRIPTS)


def script(points: Array) -> Array:
    """ICU's number for each code point's script, or -1."""
    starts, scripts = _script_runs()
    return np.where(points < 0, -1, scripts[np.searchsorted(starts, points, "right") - 1])
