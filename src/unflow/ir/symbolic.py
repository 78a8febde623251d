"""Folds arithmetic on small tensors of sizes, so that shape computations vanish."""

import functools
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.ir import dims
from unflow.ir.nodes import Node, Value
from unflow.ir.primitives import Cast, Elementwise, FromDims, Reduce, Take
from unflow.ir.primitives.elementwise import ON_CONDITIONS, ON_SIZES
from unflow.ir.types import TensorType, Type

MAX_ELEMENTS = 64
MAX_TERMS = 16  # keeps repeated products from growing without bound
SIZE_DTYPES = (dtypes.INT32, dtypes.INT64, dtypes.BOOL)


def elements(value: Value) -> Array | None:
    """The value as an object array of sizes, if it is known to be one."""
    if made := value.made_by(FromDims):
        return np.array(made.elements, object).reshape(made.shape)
    if value.const is not None and value.dtype in SIZE_DTYPES and value.const.size <= MAX_ELEMENTS:
        return value.const.astype(np.int64).astype(object)
    return None


def fold_sizes(node: Node, types: tuple[Type, ...]) -> Any:
    """The node's result as sizes, or None."""
    if node.symbols or len(types) != 1 or not any(value.made_by(FromDims) for value in node.inputs):
        return None
    result, primitive = types[0], node.primitive
    if not isinstance(result, TensorType) or result.dtype not in SIZE_DTYPES or result.known_shape is None:
        return None
    if not dims.is_static(result.shape) or not 0 < result.size <= MAX_ELEMENTS:
        return None
    arrays: list[Any] = [elements(value) for value in node.inputs]
    if any(array is None or any(_too_long(size) for size in array.flat) for array in arrays):
        return None
    functions = ON_CONDITIONS if node.inputs[-1].dtype == dtypes.BOOL else ON_SIZES
    if isinstance(primitive, Take):
        return primitive.evaluate(*arrays) if node.inputs[1].const is not None else None
    if primitive.moves_data:
        return primitive.evaluate(*arrays)
    if isinstance(primitive, Cast):
        return _apply(ON_SIZES["not_equal"], arrays[0], 0) if result.dtype == dtypes.BOOL else arrays[0]
    if isinstance(primitive, Elementwise) and primitive.op in functions:
        for divisor in arrays[1].flat if primitive.op in ("floordiv", "mod") else ():
            node.inputs[0].builder.require(1 - dims.equal(divisor, 0), "integer division by zero")
        return _apply(functions[primitive.op], *arrays)
    if isinstance(primitive, Reduce) and arrays[0].size:
        combine = np.frompyfunc(functions[{"sum": "add", "prod": "mul"}.get(primitive.op, primitive.op)], 2, 1)
        return functools.reduce(lambda x, axis: combine.reduce(x, axis, keepdims=True), primitive.axes, arrays[0])
    return None


def _apply(function: Any, *arrays: Any) -> Any:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def _too_long(size: dims.Size) -> bool:
    return isinstance(size, dims.Dim) and sum(map(len, size.terms)) > MAX_TERMS
