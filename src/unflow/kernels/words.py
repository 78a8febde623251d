"""The words of texts whose bytes are first mapped or deleted. Native code computes these in place of a longer chain."""

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.kernels import lookup, rows

NO_WORD = -2


def count(texts: Array, *, mapping: bytes, deleted: bytes) -> Array:
    return rows.like(
        texts.ravel(), (len(text.translate(mapping, deleted).split()) for text in texts.flat), dtypes.INT64
    )


def index_of(keys: Array, texts: Array, *, mapping: bytes, deleted: bytes, width: int) -> Array:
    """The positions among the keys of each text's first words: -1 for an unknown word, and `NO_WORD` after the last."""
    split = [text.translate(mapping, deleted).split()[:width] for text in texts.flat]
    words, lengths = rows.joined(split, dtypes.STRING)
    positions = rows.filled((texts.size, width), NO_WORD, dtypes.INT64)
    positions[rows.positions(lengths)] = lookup.index_of(keys, words)
    return positions
