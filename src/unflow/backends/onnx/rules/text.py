"""Strings and tables, as far as ONNX has them."""

from functools import reduce
from typing import Any

from unflow.backends.onnx.emitter import Emitter, emits
from unflow.backends.onnx.graph import Graph, Tensor, require_text
from unflow.backends.onnx.rules.searching import columns, largest, positions
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, STRING, UINT64, DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value
from unflow.kernels import regex

SPECIAL = rb"\.+*?()|[]{}^$"  # in a regular expression
WHITESPACE = b"\t\n\v\f\r"


def _text(g: Graph, text: bytes) -> Tensor:
    return g.constant(text, STRING)


@emits("lookup.index_of")
def index_of(e: Emitter, node: Node, keys: Value, queries: Value) -> Any:
    if keys.const is None:
        raise UnsupportedError("ONNX has only tables whose keys are constant")
    if not keys.const.size:
        return e.g.constant(-1, INT64).expand(e[queries].shape)
    kind, wanted = ("strings", e[queries]) if keys.dtype == STRING else ("int64s", e[queries].cast(INT64))
    table: dict[str, Any] = {
        f"keys_{kind}": require_text(keys.const).tolist(),
        "values_int64s": list(range(keys.const.size)),
    }
    return e.g.op("LabelEncoder", wanted, dtype=INT64, default_int64=-1, **table)


@emits("strings.equal")
def equal(e: Emitter, node: Node, a: Value, b: Value) -> Any:
    e.g.need("Equal on strings", 19)
    return e[a].equals(e[b])


@emits("strings.lower", "strings.upper")
def change_case(e: Emitter, node: Node, x: Value) -> Any:
    """In the C locale only ASCII letters change, as in TensorFlow. The op cannot take or give an empty tensor."""
    g, action = e.g, node.typed(p.Kernel).name.removeprefix("strings.").upper()
    items = g.concat(e[x].flat(), g.constant([b"."], STRING))
    changed = g.op("StringNormalizer", items, case_change_action=action, is_case_sensitive=1, locale="C")
    return changed[:-1].reshape(e[x].shape)


def _joined(g: Graph, left: Tensor, separator: bytes | Tensor, right: Tensor) -> Tensor:
    middle = _text(g, separator) if isinstance(separator, bytes) else separator
    return g.op("StringConcat", g.op("StringConcat", left, middle), right)


@emits("strings.join")
def join(e: Emitter, node: Node, *parts: Value, separator: bytes) -> Any:
    return reduce(lambda left, right: _joined(e.g, left, separator, right), [e[part] for part in parts])


def _join_columns(g: Graph, matrix: Tensor, separator: bytes, counts: Tensor) -> Tensor:
    """The first `counts` items of each row."""
    empty, mark = _text(g, b""), _text(g, separator)

    def step(column: Tensor, so_far: Tensor) -> list[Tensor]:
        between = g.where((column > 0) & (column < counts), mark, empty)
        return [_joined(g, so_far, between, matrix.take(column, 1))]

    return g.loop(matrix.shape[1], [empty.expand(matrix.length)], step)[0]


@emits("strings.join_rows")
def join_rows(e: Emitter, node: Node, matrix: Value, *, separator: bytes) -> Any:
    return _join_columns(e.g, e[matrix], separator, e.size(matrix.shape[1]))


def _pieces(g: Graph, x: Tensor, delimiter: bytes) -> list[Tensor]:
    """A padded matrix and its rows' lengths. The mark at the end keeps empty strings, which the op would drop."""
    marked = g.op("StringConcat", x, _text(g, delimiter))
    pieces, counts = g.ops("StringSplit", [STRING, INT64], marked, delimiter=delimiter)
    return [pieces, counts - 1]


def _replaced(g: Graph, x: Tensor, old: bytes, new: bytes) -> Tensor:
    """Each of some ASCII characters, in a vector."""
    if not old.isascii():
        raise UnsupportedError("ONNX strings are UTF-8, and cannot be cut at single bytes")
    for character in old:
        pieces, counts = _pieces(g, x, bytes([character]))
        x = _join_columns(g, pieces, new, counts)
    return x


@emits("strings.delete_bytes")
def delete_bytes(e: Emitter, node: Node, x: Value, *, deleted: bytes) -> Any:
    return _replaced(e.g, e[x].flat(), deleted, b"").reshape(e[x].shape)


def _tokens(g: Graph, pieces: Tensor, kept: Tensor) -> list[Tensor]:
    lengths = g.reduce("Sum", kept.cast(INT64), [1])
    tokens = g.op("Compress", pieces.flat(), kept.flat(), axis=0)
    return [columns(g, *positions(g, lengths)), tokens, largest(g, lengths)]


def _constant(x: Value) -> bytes:
    if x.const is None:
        raise UnsupportedError("ONNX takes only a constant separator or pattern")
    return require_text(x.const).item()


@emits("strings.split")
def split(e: Emitter, node: Node, x: Value, separator: Value, *, most: int) -> Any:
    g, mark = e.g, _constant(separator)
    if most >= 0 or len(mark) > 1:
        raise UnsupportedError("only splitting at every occurrence of one character has an ONNX form")
    pieces, counts = _pieces(g, e[x] if mark else _replaced(g, e[x], WHITESPACE, b" "), mark or b" ")
    return _tokens(g, pieces, g.iota(pieces.shape[1]) < counts.unsqueeze(1) if mark else ~pieces.equals(_text(g, b"")))


@emits("strings.split_on_bytes")
def split_on_bytes(e: Emitter, node: Node, x: Value, delimiters: Value, *, skip_empty: bool) -> Any:
    g, marks = e.g, _constant(delimiters)
    if not marks or not marks.isascii():
        raise UnsupportedError("ONNX strings are UTF-8, and cannot be cut at single bytes")
    pieces, counts = _pieces(g, _replaced(g, e[x], marks[1:], marks[:1]), marks[:1])
    counts = g.where(e[x].equals(_text(g, b"")), 0, counts)
    kept = ~pieces.equals(_text(g, b"")) if skip_empty else g.iota(pieces.shape[1]) < counts.unsqueeze(1)
    return _tokens(g, pieces, kept)


@emits("regex.full_match")
def full_match(e: Emitter, node: Node, x: Value, pattern: Value) -> Any:
    try:
        regex.compiled(_constant(pattern))
    except InvalidArgumentError as error:
        raise UnsupportedError(error.message) from None
    return e.g.op("RegexFullMatch", e[x], pattern=_constant(pattern))


@emits("regex.replace")
def replace(e: Emitter, node: Node, x: Value, pattern: Value, rewrite: Value, *, everywhere: bool) -> Any:
    old, new = _constant(pattern), _constant(rewrite)
    if not everywhere or len(old) != 1 or old in SPECIAL or b"\\" in new:
        raise UnsupportedError("ONNX cannot replace by a regular expression")
    return _replaced(e.g, e[x].flat(), old, new).reshape(e[x].shape)


def _six_decimals(g: Graph, x: Tensor) -> Tensor:
    """A float32 times a million is exact in float64, so this rounds as printf does."""
    g.check(g.op("Abs", x) < 1e12, "a number is too large to write, or not finite")
    millionths = g.op("Round", g.op("Abs", x).cast(FLOAT64) * 1e6).cast(INT64)
    digits = g.constant([b"%03d" % number for number in range(1000)], STRING)
    sign = g.where((x < 0) | (1 / x < 0), _text(g, b"-"), _text(g, b""))
    whole = g.op("StringConcat", sign, (millionths / 1_000_000).cast(STRING))
    return _joined(g, whole, b".", g.op("StringConcat", digits[millionths / 1000 % 1000], digits[millionths % 1000]))


@emits("numerals.as_string")
def as_string(e: Emitter, node: Node, x: Value, *, flag: bytes, width: int, precision: int, style: bytes) -> Any:
    if x.dtype == BOOL:
        return e.g.where(e[x], _text(e.g, b"true"), _text(e.g, b"false"))
    is_plain = width <= 0 and precision < 0 and not flag.strip(b"0-")
    if is_plain and x.dtype == FLOAT32 and style == b"f":
        return _six_decimals(e.g, e[x])
    if not is_plain or not dtypes.is_integer(x.dtype):
        raise UnsupportedError("only integers and float32 in the default format have an ONNX form")
    return e[x].cast(UINT64 if x.dtype == UINT64 else INT64).cast(STRING)


@emits("numerals.to_number")
def to_number(e: Emitter, node: Node, x: Value, *, dtype: DType) -> Any:
    """Cast accepts what TensorFlow rejects, so only plain decimal numbers get through."""
    g, whole = e.g, dtypes.is_integer(dtype)
    pattern = r" *[+-]?\d+ *" if whole else r"(?i) *[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan) *"
    g.check(g.op("RegexFullMatch", e[x], pattern=pattern), "a string is not a decimal number")
    number = e[x].cast(INT64 if whole else FLOAT64)
    if whole:
        low, high = int(dtypes.lowest(dtype)), min(int(dtypes.highest(dtype)), (1 << 63) - 1)
        g.check((number >= low) & (number <= high), f"a number does not fit {dtypes.name_of(dtype)}")
    return number
