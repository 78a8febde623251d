"""Numbers to and from text."""

import math
import re
from typing import Any

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.kernels.rows import items, like, shown

INTEGER = re.compile(rb"\s*([+-]?)(?=\d)0*+(\d{0,20})\s*")
HEXADECIMAL = re.compile(rb"\s*[+-]?0[xX]")
ESCAPES = {code: b"\\%03o" % code for code in (*range(32), 127)} | {
    ord(letter): b"\\" + escape.encode() for letter, escape in zip("\n\r\t\"'\\", "nrt\"'\\")
}


def to_number(x: Array, *, dtype: DType) -> Array:
    if dtypes.is_float(dtype):
        return like(x, map(_real, items(x)), dtypes.FLOAT64).astype(dtype)
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)

    def integer(text: bytes) -> int:
        match = INTEGER.fullmatch(text)
        if (
            not match
            or not low <= (number := int(match[1] + b"0" + match[2])) <= high
            or (match[1] == b"-" and not low)
        ):
            raise InvalidArgumentError(f"{shown(text)} is not a valid {dtype}")
        return number

    return like(x, map(integer, items(x)), dtype)


def _real(text: bytes) -> float:
    try:
        if b"_" not in text:
            return float.fromhex(text.decode()) if HEXADECIMAL.match(text) else float(text)
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf
    except ValueError:
        pass
    raise InvalidArgumentError(f"{shown(text)} is not a valid number")


def as_string(x: Array, *, flag: bytes, width: int, precision: int, style: bytes) -> Array:
    """As C's printf writes each element with `%<flag><width>.<precision><style>`."""
    limits.check_tensor_size([x.size], max(width, precision))
    size = b"%d" % width * (width > 0) + b".%d" % precision * (precision >= 0)
    form, spaced = (b"%" + flags + size + style for flags in (flag, flag.strip(b"0")))

    def real(number: float) -> bytes:
        if math.isnan(number) and math.copysign(1, number) < 0:
            return (spaced % -math.inf).replace(b"inf", b"nan")
        return (form if math.isfinite(number) else spaced) % number

    if x.dtype == dtypes.BOOL:
        return like(x, (b"true" if item else b"false" for item in items(x)))
    if dtypes.is_complex(x.dtype):
        return like(x, (b"(%s,%s)" % (real(item.real), real(item.imag)) for item in items(x)))
    if dtypes.is_float(x.dtype):
        return like(x, map(real, items(x.astype(np.float64))))
    return like(x, map(form.__mod__, items(x)))


def formatted(*tensors: Array, pieces: tuple[bytes, ...], edge: int) -> bytes:
    """The pieces of a template, with the tensors between them."""
    return b"".join(piece + _summary(x, edge, 1) for piece, x in zip(pieces, tensors)) + pieces[-1]


def _summary(x: Array, edge: int, depth: int) -> bytes:
    if x.ndim == 0:
        return _element(x.astype(np.float32).item() if dtypes.is_half(x.dtype) else x.item(), x.dtype)
    if x.size == 0:
        return b"[]"
    rows = range(len(x)) if edge < 0 or len(x) <= 2 * edge else [*range(edge), -1, *range(len(x) - edge, len(x))]
    gap = b" " if x.ndim == 1 else b"\n" * (x.ndim - 1) + b" " * depth
    return b"[%s]" % gap.join(b"..." if row < 0 else _summary(x[row, ...], edge, depth + 1) for row in rows)


def _element(item: Any, dtype: DType) -> bytes:
    if isinstance(item, bytes):
        return b'"%s"' % b"".join(ESCAPES.get(code) or bytes([code]) for code in item)
    if isinstance(item, complex):
        return b"(%g,%g)" % (item.real, item.imag)
    if not isinstance(item, float):
        return b"%d" % item
    short, exact = (b"%.15g", b"%.17g") if dtype == dtypes.FLOAT64 else (b"%.6g", b"%.9g")
    survives = (float if dtype == dtypes.FLOAT64 else np.float32)(float(short % item)) == item
    return (short if survives else exact) % item
