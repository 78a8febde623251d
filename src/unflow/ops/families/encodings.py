"""Ops that turn strings into what they encode, and back: Unicode, CSV, base64, raw, compressed and serialized data."""

import re
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.kernels import decoding, serialized, unicode
from unflow.kernels.rows import expect
from unflow.ops.families import sparse
from unflow.ops.families.strings import each
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


def _codec(name: str) -> str:
    codec = unicode.ENCODINGS.get(re.sub(r"[\W_]", "", name.lower()))
    if codec is None:
        raise UnsupportedError(f"the encoding '{name}' is not supported")
    return codec


def _policy(errors: str, replacement: int, controls: bool = False) -> tuple[str, int, bool]:
    expect(0 <= replacement <= unicode.LAST_CODE_POINT, f"the replacement {replacement} is not a code point")
    return errors, replacement, controls


@lowers("UnicodeDecode", "UnicodeDecodeWithOffsets")
def unicode_decode(
    b: Lowering,
    x: Value,
    *,
    op: str,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: DType,
) -> tuple[Value, ...]:
    results = [(Tsplits, (x.size + 1,)), (dtypes.INT32, (None,)), (dtypes.INT64, (None,))]
    policy = _policy(errors, replacement_char, replace_control_characters)
    decoded = b.kernel(unicode.decode, x, results=results, encoding=_codec(input_encoding), policy=policy)
    return decoded if op.endswith("Offsets") else decoded[:2]


@lowers("UnicodeEncode")
def unicode_encode(
    b: Lowering, points: Value, splits: Value, *, errors: str, output_encoding: str, replacement_char: int
) -> Value:
    points, splits = b.with_rank(points, 1), b.with_rank(splits, 1)
    options: Any = {"encoding": _codec(output_encoding), "policy": _policy(errors, replacement_char)}
    return b.kernel(unicode.encode, points, splits, results=[(dtypes.STRING, (splits.size - 1,))], **options)[0]


@lowers("UnicodeTranscode")
def transcode(
    b: Lowering,
    x: Value,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Value:
    policy = _policy(errors, replacement_char, replace_control_characters)
    return each(b, unicode.transcode, x, encoding=_codec(input_encoding), target=_codec(output_encoding), policy=policy)


@lowers("UnicodeScript")
def script(b: Lowering, points: Value) -> Value:
    return each(b, unicode.script, points, dtype=dtypes.INT32)


@lowers("DecodeCSV")
def csv(
    b: Lowering,
    records: Value,
    defaults: list[Value],
    *,
    field_delim: bytes,
    use_quote_delim: bool,
    na_value: bytes,
    select_cols: tuple[int, ...],
) -> tuple[Value, ...]:
    expect(len(field_delim) == 1, "the delimiter must be one byte")
    ordered = list(select_cols) == sorted(set(select_cols)) and min(select_cols, default=0) >= 0
    expect(ordered and len(select_cols) in (0, len(defaults)), "the selected columns must rise, one for each default")
    return b.kernel(
        decoding.csv, records, *defaults, results=[(default.dtype, records.shape) for default in defaults],
        delimiter=field_delim, quotes=use_quote_delim, missing=na_value, selected=select_cols,
    )  # fmt: skip


@lowers("EncodeBase64")
def encode_base64(b: Lowering, x: Value, *, pad: bool) -> Value:
    return each(b, decoding.encode_base64, x, pad=pad)


@lowers("DecodeBase64")
def decode_base64(b: Lowering, x: Value) -> Value:
    return each(b, decoding.decode_base64, x)


@lowers("DecodeRaw", "DecodePaddedRaw")
def raw(b: Lowering, x: Value, fixed: Value | None = None, *, out_type: DType, little_endian: bool) -> Value:
    length = None if fixed is None else b.dim(b.with_rank(fixed, 0))
    if length is not None:
        b.require(dims.nonnegative(length - 1), "the length {} must be positive", length)
    results = [(out_type, (*x.shape, None if length is None else length // out_type.itemsize))]
    return b.kernel(decoding.raw, x, results=results, dtype=out_type, little_endian=little_endian, length=length)[0]


@lowers("DecodeCompressed", compression_type={"", *decoding.WINDOW_BITS})
def decompress(b: Lowering, x: Value, *, compression_type: str) -> Value:
    return each(b, decoding.decompress, x, method=compression_type) if compression_type else x


@lowers("DecodeJSONExample")
def examples_from_json(b: Lowering, x: Value) -> Value:
    return each(b, serialized.examples_from_json, x)


@lowers("SerializeTensor")
def serialize(b: Lowering, x: Value) -> Value:
    if x.dtype in (dtypes.VARIANT, dtypes.RESOURCE):
        raise UnsupportedError(f"a {dtypes.name_of(x.dtype)} cannot be serialized")
    return b.kernel(serialized.serialize, x, results=[(dtypes.STRING, ())])[0]


@lowers("ParseTensor")
def parse(b: Lowering, x: Value, *, out_type: DType) -> Value:
    return b.kernel(serialized.parse, b.with_rank(x, 0), results=[(out_type, None)], dtype=out_type)[0]


@lowers("SerializeSparse", "SerializeManySparse")
def serialize_sparse(b: Lowering, *tensor: Value, op: str, out_type: DType) -> Value:
    parts, many = sparse.checked(b, *tensor), "Many" in op
    if many:
        b.require(dims.nonnegative(parts[2].shape[0] - 2), "a batch of sparse tensors needs at least two axes")
    results = [(out_type, (None, 3) if many else (3,))]
    return b.kernel(serialized.serialize_sparse, *parts, results=results, many=many, dtype=out_type)[0]


@lowers("DeserializeSparse", "DeserializeManySparse")
def parse_sparse(b: Lowering, x: Value, *, dtype: DType) -> tuple[Value, ...]:
    return b.kernel(serialized.parse_sparse, x, results=sparse.result_types(dtype, None), dtype=dtype)
