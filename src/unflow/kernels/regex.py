"""Regular expressions, in RE2's syntax and in linear time."""

import re
from functools import lru_cache
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.kernels.rows import items, like, shown

ASCII_CLASS = re.compile(rb"\[(?!\^)(?:[^\\\]]|\\[^A-Za-z0-9]|\\[dswtnr])+\]\+?")
LITERAL = re.compile(rb"[\w\s!\"#%&',/:;<=>@`~-]+")
REWRITE_PIECE = re.compile(rb"\\(\d)|\\(\\)|([^\\]+)|\\")


@lru_cache(128)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"the pattern {shown(pattern)} is invalid: {shown(error.args[0])}") from None


def ascii_class(pattern: bytes) -> bytes | None:
    """The bytes that a pattern matches, if it is no more than a class of ASCII characters."""
    if not pattern.isascii() or not ASCII_CLASS.fullmatch(pattern):
        return None
    return bytes(code for code in range(128) if compiled(pattern).fullmatch(bytes([code])))


def full_match(x: Array, pattern: Array) -> Array:
    return like(x, map(bool, map(compiled(pattern.item()).fullmatch, items(x))), dtypes.BOOL)


def replace(x: Array, pattern: Array, rewrite: Array, *, everywhere: bool) -> Array:
    if LITERAL.fullmatch(pattern.item()) and b"\\" not in rewrite.item():
        arguments = pattern.item(), rewrite.item(), -1 if everywhere else 1
        return like(x, (text.replace(*arguments) for text in items(x)))
    regex = compiled(pattern.item())
    pieces = [
        int(group) if group else escaped or text for group, escaped, text in REWRITE_PIECE.findall(rewrite.item())
    ]
    if any(isinstance(piece, int) and piece > regex.groups for piece in pieces):
        return x
    if b"" in pieces:  # RE2 gives up at a stray backslash
        if not everywhere:
            return x
        del pieces[pieces.index(b"") :]

    def replaced(text: bytes) -> bytes:
        parts, position, previous_end = [], 0, -1
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            parts.append(text[position:start])
            if start == end == previous_end:  # an empty match right after another does not count
                position = start + _character_size(text[start : start + 4])
                parts.append(text[start:position])
                continue
            parts += [match[piece] or b"" if isinstance(piece, int) else piece for piece in pieces]
            position = previous_end = end
            if not everywhere:
                break
        return b"".join([*parts, text[position:]])

    return like(x, map(replaced, items(x)))


def _character_size(text: bytes) -> int:
    return len(text.decode(errors="surrogateescape")[:1].encode(errors="surrogateescape")) or 1
