"""TensorFlow's element types, shapes and tensor values, to and from NumPy's."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from unflow.core import dtypes, limits
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, InvalidModelError, LimitError, UnsupportedError
from unflow.formats import schema
from unflow.formats.schema import Message

type Shape = tuple[int | None, ...] | None

REF_OFFSET = 100
# TensorFlow's names, in the order of the DataType enum, which starts at 1.
_NAMES = (
    *("float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64", "int64", "bool"),
    *("qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16", "complex128", "float16"),
    *("resource", "variant", "uint32", "uint64", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e4m3b11fnuz", "float8_e5m2fnuz", "int4", "uint4", "int2", "uint2", "float4_e2m1fn"),
)
_ENUMS = {name: enum for enum, name in enumerate(_NAMES, 1)} | {"float": 1, "double": 2, "half": 19}
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
}


def without_ref(enum: int) -> int:
    return enum - REF_OFFSET if enum > REF_OFFSET else enum


def type_name(enum: int) -> str:
    """TensorFlow's name for an element type, such as `float32` or `quint8`."""
    enum = without_ref(enum)
    return _NAMES[enum - 1] if 0 < enum <= len(_NAMES) else f"invalid type {enum}"


@cache
def numpy_dtype(enum: int) -> DType:
    """The NumPy type that holds the elements: references are stripped, and quantized types are plain integers."""
    name = type_name(enum)
    if name.startswith("invalid"):
        raise InvalidModelError(f"{enum} is not the number of an element type")
    if name in ("int2", "uint2"):
        raise UnsupportedError(f"the element type {name} is not supported")
    return dtypes.named(name.removeprefix("q"))


def dtype_enum(dtype: DType | type | str) -> int:
    """The DataType number of a NumPy type, or of a name as `type_name` gives it."""
    name = dtype if isinstance(dtype, str) else dtypes.name_of(np.dtype(dtype))
    if name not in _ENUMS:
        raise InvalidArgumentError(f"TensorFlow has no element type {name}")
    return _ENUMS[name]


def to_shape(proto: Message) -> Shape:
    if proto.unknown_rank:
        return None
    return tuple([None if dim.size < 0 else dim.size for dim in proto.dim])


def from_shape(shape: Sequence[int | None] | None) -> Message:
    if shape is None:
        return schema.TensorShapeProto(unknown_rank=True)
    return schema.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def stored_shape(proto: Message, dtype: DType) -> tuple[int, ...]:
    """The shape of a stored tensor, which must be fully known and within the limits."""
    shape = tuple([dim.size for dim in proto.dim])
    if len(shape) > limits.MAX_RANK:
        raise LimitError(f"a tensor has {len(shape)} dimensions; the limit is {limits.MAX_RANK}")
    if proto.unknown_rank or min(shape, default=0) < 0:
        raise InvalidModelError("the shape of a stored tensor is not fully known")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise LimitError(f"a tensor of shape {list(shape)} is too large to address")
    limits.check_tensor_size(shape, dtype.itemsize)
    return shape


def to_array(proto: Message) -> Array:
    """The value of a TensorProto. It may be read-only: one repeated value is a broadcast view."""
    dtype = numpy_dtype(proto.dtype)
    shape = stored_shape(proto.tensor_shape, dtype)
    size = math.prod(shape)
    if size == 0:
        return np.empty(shape, dtype)
    if dtype in (dtypes.VARIANT, dtypes.RESOURCE):
        raise UnsupportedError(f"a stored tensor of type {dtypes.name_of(dtype)} cannot be read")
    content = proto.tensor_content
    if content:
        return from_bytes(content, dtype, shape)
    values = _listed_values(proto, dtype)[:size]
    if len(values) == size:
        return values.reshape(shape)
    if len(values) <= 1:
        value = values.reshape(()) if len(values) else dtypes.zeros((), dtype)
        return np.broadcast_to(value, shape)
    return np.concatenate([values, np.broadcast_to(values[-1:], size - len(values))]).reshape(shape)


def from_bytes(content: bytes | Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A view of elements as TensorFlow lays them out in memory. Strings are their lengths and then their bytes."""
    size = math.prod(shape)
    if dtype == dtypes.STRING:
        data = bytes(content)
        lengths, start = read_varints(data, size)
        return split_strings(data, start, lengths).reshape(shape)
    if len(content) != size * dtype.itemsize:
        raise InvalidModelError(f"a tensor {dtypes.describe(dtype, shape)} has {len(content):,} bytes of content")
    if dtype == dtypes.BOOL:  # any other byte than 0 and 1 would break generated code
        return (np.frombuffer(content, np.uint8) != 0).reshape(shape)
    return np.frombuffer(content, dtype).reshape(shape)


def _listed_values(proto: Message, dtype: DType) -> Array:
    if dtype == dtypes.STRING:
        return np.fromiter(proto.string_val, object, len(proto.string_val))
    if dtypes.is_half(dtype):
        if dtype.itemsize == 1:
            return np.frombuffer(proto.float8_val, dtype)
        return np.array(proto.half_val[:], np.int32).astype(np.uint16).view(dtype)
    field = _VALUE_FIELDS.get(dtype.name)
    if field is None:
        return np.array(proto.int_val[:], np.int32).astype(dtype)
    values = np.array(getattr(proto, field)[:], dtypes.real_part(dtype))
    return values[: len(values) // 2 * 2].view(dtype) if dtypes.is_complex(dtype) else values


def from_array(array: Array, enum: int | None = None) -> Message:
    """A TensorProto of the array. `enum` names a quantized type that the array's integers stand for."""
    array = np.asarray(array)
    is_text = array.dtype.kind in "OSU"
    proto = schema.TensorProto(
        dtype=enum or dtype_enum(dtypes.STRING if is_text else array.dtype), tensor_shape=from_shape(array.shape)
    )
    if is_text:
        proto.string_val.extend(item.encode() if isinstance(item, str) else item for item in array.ravel().tolist())
    elif array.size > 1 and not any(array.strides) and array.dtype.kind in "fiub" and array.dtype != dtypes.FLOAT16:
        getattr(proto, _VALUE_FIELDS.get(array.dtype.name, "int_val")).append(array.flat[0].item())
    else:
        proto.tensor_content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return proto


def fill_typed(proto: Message, array: Array) -> None:
    """Make an empty TensorProto hold the array in the field for its type, such as `float_val`."""
    dtype, flat = array.dtype, array.ravel()
    proto.dtype = dtype_enum(dtype)
    proto.tensor_shape.CopyFrom(from_shape(array.shape))
    field = "string_val" if dtype == dtypes.STRING else _VALUE_FIELDS.get(dtype.name, "int_val")
    if dtypes.is_half(dtype) and dtype.itemsize == 1:
        proto.float8_val = flat.tobytes()
    elif dtypes.is_half(dtype):
        proto.half_val.extend(flat.view(np.uint16).tolist())
    elif dtype.kind in "fc":  # on the wire, a packed field of these is the array's own bytes
        tag = varint(proto.DESCRIPTOR.fields_by_name[field].number << 3 | 2)
        proto.MergeFromString(tag + varint(flat.nbytes) + flat.tobytes())
    else:
        getattr(proto, field).extend(flat.tolist())


def read_varints(data: bytes, count: int, position: int = 0) -> tuple[list[int], int]:
    """`count` base-128 integers, and the position after them."""
    values = []
    try:
        for _ in range(count):
            value = shift = 0
            while (byte := data[position]) > 127 and shift < 63:
                value |= (byte & 127) << shift
                shift += 7
                position += 1
            position += 1
            values.append(value | byte << shift)
    except IndexError:
        raise InvalidModelError("the data ends in the middle of a record") from None
    return values, position


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def split_strings(data: bytes, start: int, lengths: list[int]) -> Array:
    if start + sum(lengths) != len(data):
        raise InvalidModelError("the lengths of a tensor's strings do not add up to its size")
    strings = np.empty(len(lengths), object)
    for index, length in enumerate(lengths):
        strings[index] = data[start : start + length]
        start += length
    return strings
