"""Ops on strings of bytes, regular expressions, and numbers as text."""

from collections.abc import Callable
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import broadcast_shapes
from unflow.kernels import numerals, regex, strings
from unflow.kernels.rows import expect
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

UNITS = {"BYTE", "UTF8_CHAR"}


def each(
    b: Lowering, kernel: Callable[..., Any], x: Value, *others: Value, dtype: DType = dtypes.STRING, **options: Any
) -> Value:
    """A kernel that gives one result for each element of x, whatever its rank."""
    return b.kernel(kernel, x, *others, results=[(dtype, x.shape if x.is_ranked else None)], **options)[0]


@lowers("StringLower", "StringUpper", encoding={"", "utf-8"})
def change_case(b: Lowering, x: Value, *, op: str, encoding: str) -> Value:
    if encoding:
        return each(b, strings.unicode_case, x, raised=op == "StringUpper")
    return each(b, strings.upper if op == "StringUpper" else strings.lower, x)


@lowers("StringStrip")
def strip(b: Lowering, x: Value) -> Value:
    return each(b, strings.strip, x)


@lowers("StringLength", unit=UNITS)
def length(b: Lowering, x: Value, *, unit: str) -> Value:
    return each(b, strings.length, x, dtype=dtypes.INT32, characters=unit != "BYTE")


@lowers("Substr", unit=UNITS)
def substring(b: Lowering, x: Value, starts: Value, lengths: Value, *, unit: str) -> Value:
    lengths = b.with_shape(lengths, starts.shape)
    x = b.broadcast_to(x, broadcast_shapes(x.shape, starts.shape)) if starts.rank else x
    return each(b, strings.substring, x, starts, lengths, characters=unit != "BYTE")


@lowers("StringJoin")
def join(b: Lowering, parts: list[Value], *, separator: bytes) -> Value:
    shape = next((part.shape for part in parts if part.rank), ())
    parts = [b.with_shape(part, shape) if part.rank else part for part in parts]
    return (
        b.kernel(strings.join, *parts, results=[(dtypes.STRING, shape)], separator=separator)[0]
        if parts
        else b.const(b"")
    )


@lowers("ReduceJoin")
def reduce_join(b: Lowering, x: Value, axes: Value, *, keep_dims: bool, separator: bytes) -> Value:
    """The axis that is named first varies fastest."""
    joined = [b.axis(axis, x.rank) for axis in reversed(b.ints(axes))]
    kept = [axis for axis in range(x.rank) if axis not in joined]
    height, width = (dims.product(x.shape[axis] for axis in group) for group in (kept, joined))
    matrix = b.reshape(b.transpose(x, kept + joined), (height, width))
    (result,) = b.kernel(strings.join_rows, matrix, results=[(dtypes.STRING, (height,))], separator=separator)
    return b.reshape(result, [x.shape[axis] if axis in kept else 1 for axis in (range(x.rank) if keep_dims else kept)])


@lowers("UnsortedSegmentJoin")
def segment_join(b: Lowering, x: Value, segments: Value, count: Value, *, separator: bytes) -> Value:
    inner, height = x.shape[segments.rank :], b.dim(count)
    b.require(dims.nonnegative(height), "there cannot be {} segments", height)
    matrix = b.reshape(b.with_shape(x, segments.shape + inner), (segments.size, dims.product(inner)))
    results = [(dtypes.STRING, (height, matrix.shape[1]))]
    flat = b.reshape(segments, (segments.size,))
    (joined,) = b.kernel(strings.join_segments, matrix, flat, results=results, count=height, separator=separator)
    return b.reshape(joined, (height, *inner))


@lowers("StringSplit", "StringSplitV2")
def split(b: Lowering, x: Value, separator: Value, *, op: str, maxsplit: int = -1, skip_empty: bool = True) -> Any:
    x, separator = b.with_rank(x, 1), b.with_rank(separator, 0)
    results = [(dtypes.INT64, (None, 2)), (dtypes.STRING, (None,)), (dtypes.INT64, ())]
    if op == "StringSplit":
        indices, values, width = b.kernel(strings.split_on_bytes, x, separator, results=results, skip_empty=skip_empty)
    else:
        indices, values, width = b.kernel(strings.split, x, separator, results=results, most=maxsplit)
    return indices, values, b.from_dims([x.shape[0], b.dim(width)], dtypes.INT64)


@lowers("StringNGrams")
def ngrams(
    b: Lowering,
    tokens: Value,
    splits: Value,
    *,
    separator: bytes,
    ngram_widths: tuple[int, ...],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Value, ...]:
    expect(min(ngram_widths, default=1) > 0, "the widths of n-grams must be positive")
    tokens, splits = b.with_rank(tokens, 1), b.with_rank(splits, 1)
    return b.kernel(
        strings.ngrams, tokens, splits, results=[(dtypes.STRING, (None,)), (splits.dtype, splits.shape)],
        separator=separator, widths=ngram_widths, pads=(left_pad, right_pad), pad_width=pad_width,
        keep_short=preserve_short_sequences,
    )  # fmt: skip


@lowers("RegexFullMatch", "StaticRegexFullMatch")
def full_match(b: Lowering, x: Value, given: Value | None = None, *, pattern: bytes = b"") -> Value:
    return each(b, regex.full_match, x, b.const(pattern) if given is None else b.with_rank(given, 0), dtype=dtypes.BOOL)


@lowers("StaticRegexReplace")
def static_replace(b: Lowering, x: Value, *, pattern: bytes, rewrite: bytes, replace_global: bool) -> Value:
    return replace(b, x, b.const(pattern), b.const(rewrite), replace_global=replace_global)


@lowers("RegexReplace")
def replace(b: Lowering, x: Value, pattern: Value, rewrite: Value, *, replace_global: bool) -> Value:
    pattern, rewrite = b.with_rank(pattern, 0), b.with_rank(rewrite, 0)
    known = replace_global and pattern.const is not None and rewrite.const is not None
    if known and (matched := regex.ascii_class(b.scalar(pattern))):
        if not (new := b.scalar(rewrite)):
            return each(b, strings.delete_bytes, x, deleted=matched)
        if len(new) == 1 and new != b"\\" and not b.scalar(pattern).endswith(b"+"):
            return each(b, strings.map_bytes, x, mapping=bytes.maketrans(matched, new * len(matched)))
    return each(b, regex.replace, x, pattern, rewrite, everywhere=replace_global)


@lowers("StringToNumber")
def to_number(b: Lowering, x: Value, *, out_type: DType) -> Value:
    shape = x.shape if x.is_ranked else None
    return b.kernel(numerals.to_number, x, results=[(out_type, shape)], dtype=out_type)[0]


@lowers("AsString", fill={"", " ", "+", "-", "0", "#"})
def as_string(
    b: Lowering, x: Value, *, precision: int, scientific: bool, shortest: bool, width: int, fill: bytes
) -> Value:
    fractional = dtypes.is_float(x.dtype) or dtypes.is_complex(x.dtype)
    expect(fractional or not (scientific or shortest or precision >= 0), "only floats have a precision or a notation")
    expect(not (scientific and shortest), "the notation cannot be both scientific and shortest")
    expect(x.dtype != dtypes.VARIANT, "a variant cannot be written as text")
    real_style = b"g" if shortest else b"e" if scientific else b"f"
    style = real_style if fractional else b"d" if dtypes.is_integer(x.dtype) else b"s"
    return each(b, numerals.as_string, x, flag=fill, width=width, precision=precision, style=style)


@lowers("StringFormat")
def format_tensors(b: Lowering, tensors: list[Value], *, template: bytes, placeholder: bytes, summarize: int) -> Value:
    pieces = tuple(template.split(placeholder))
    expect(len(pieces) == len(tensors) + 1, f"the template has {len(pieces) - 1} places for {len(tensors)} tensors")
    return b.kernel(numerals.formatted, *tensors, results=[(dtypes.STRING, ())], pieces=pieces, edge=summarize)[0]
