"""Element types. Everything below the graph speaks NumPy dtypes."""

from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
STRING: DType = np.dtype(object)  # the elements are `bytes`
# One-field records, so that these stay apart from strings and still reshape and gather like any array.
VARIANT: DType = np.dtype([("variant", object)])
RESOURCE: DType = np.dtype([("resource", object)])

_SPECIAL = {"string": STRING, "variant": VARIANT, "resource": RESOURCE}
_SPECIAL_NAMES = {dtype: name for name, dtype in _SPECIAL.items()}


def named(name: str) -> DType:
    if name in _SPECIAL:
        return _SPECIAL[name]
    if name.startswith(("bfloat", "float8", "float4", "int4", "uint4")):
        import ml_dtypes  # slow to import, and few models need it

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def name_of(dtype: DType) -> str:
    return _SPECIAL_NAMES.get(dtype) or dtype.name


def is_float(dtype: DType) -> bool:
    """True for real floating-point types, bfloat16 included."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_half(dtype: DType) -> bool:
    """True for floats narrower than float32."""
    return dtype.itemsize < 4 and is_float(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def lowest(dtype: DType) -> float | int | bool:
    """The identity of `max`."""
    return False if dtype == BOOL else int(np.iinfo(dtype).min) if is_integer(dtype) else -np.inf


def highest(dtype: DType) -> float | int | bool:
    """The identity of `min`."""
    return True if dtype == BOOL else int(np.iinfo(dtype).max) if is_integer(dtype) else np.inf


def largest_finite(dtype: DType) -> float:
    if dtype.kind == "f":
        return float(np.finfo(dtype).max)
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).max)


def zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros, or empty strings."""
    return np.full(shape, b"", dtype) if dtype == STRING else np.zeros(shape, dtype)


def describe(dtype: DType, shape: tuple[object, ...] | None) -> str:
    """Such as `float32[?,224,3]`, or `float32[*]` for an unknown rank."""
    dims = "*" if shape is None else ",".join("?" if dim is None else str(dim) for dim in shape)
    return f"{name_of(dtype)}[{dims}]"
