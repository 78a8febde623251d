"""Hashing, lookups, tf.Example parsing and word splitting in native code. Importing this package registers them."""

from unflow.backends.native.text import elements, examples, words
from unflow.backends.native.text.fusion import fuse_text

__all__ = ["elements", "examples", "fuse_text", "words"]
