"""Primitives in which each result element depends on one element of each operand."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Shape, Size
from unflow.ir.primitive import Condition, Primitive
from unflow.ir.types import TensorType
from unflow.kernels.elementwise import FUNCTIONS, widened

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value

PREDICATES = frozenset({"equal", "not_equal", "less", "less_equal", "is_nan", "is_inf"})

# The functions that also apply to symbolic sizes, and to conditions on them.
ON_SIZES: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": lambda a: dims.maximum(a, -a),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": dims.floordiv,
    "mod": dims.mod,
    "max": dims.maximum,
    "min": dims.minimum,
    "equal": dims.equal,
    "not_equal": lambda a, b: 1 - dims.equal(a, b),
    "less": lambda a, b: dims.nonnegative(b - a - 1),
    "less_equal": lambda a, b: dims.nonnegative(b - a),
    "select": dims.select,
}
ON_CONDITIONS: dict[str, Callable[..., Any]] = ON_SIZES | {
    "and": operator.mul,
    "or": dims.maximum,
    "not": lambda a: 1 - a,
}


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = dims.broadcast(result[axis], size)
    return tuple(result)


def broadcast_conditions(target: Shape, *shapes: Shape) -> Iterator[Condition]:
    for shape in shapes:
        for size, wanted in zip(reversed(shape), reversed(target)):
            if size != wanted and size != 1:
                message = "incompatible shapes: " + " and ".join(["{}"] * len(shapes))
                yield dims.equal(size, wanted) | dims.equal(size, 1), message, shapes


class Elementwise(Primitive):
    """One of `kernels.elementwise.FUNCTIONS`."""

    op: str

    def result_dtype(self, dtype: DType) -> DType:
        if self.op in PREDICATES:
            return dtypes.BOOL
        if self.op == "complex":
            return np.dtype(f"c{dtype.itemsize * 2}")
        return dtypes.real_part(dtype) if self.op in ("abs", "real", "imag") else dtype

    def infer(self, *types: TensorType) -> TensorType:
        dtype = types[-1].dtype
        wanted = [dtypes.BOOL, dtype, dtype] if self.op == "select" else [dtype] * len(types)
        if [operand.dtype for operand in types] != wanted:
            raise InvalidArgumentError(f"cannot apply {self.op} to {' and '.join(map(str, types))}")
        return TensorType(self.result_dtype(dtype), broadcast_shapes(*(operand.shape for operand in types)))

    def conditions(self, *types: TensorType) -> Iterable[Condition]:
        shapes = [operand.shape for operand in types]
        return broadcast_conditions(broadcast_shapes(*shapes), *shapes)

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(FUNCTIONS[self.op](*map(widened, arrays)), self.result_dtype(arrays[-1].dtype))

    def simplify(self, b: Builder, *operands: Value) -> Value | None:
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        known = [only_element(operand) for operand in operands]
        kept = None
        if self.op == "select" and known[0] is not None:
            kept = operands[1 if known[0] else 2]
        elif self.op in ("mul", "div", "pow") and known[1] == 1 and not dtypes.is_complex(operands[0].dtype):
            kept = operands[0]
        elif self.op == "mul" and known[0] == 1 and not dtypes.is_complex(operands[0].dtype):
            kept = operands[1]
        elif self.op in ("add", "sub") and known[1] == 0 and dtypes.is_integer(operands[0].dtype):
            kept = operands[0]
        return None if kept is None else b.broadcast_to(kept, shape)


def only_element(value: Value) -> Any:
    """The element of a constant that has just one, or None."""
    return value.const.item() if value.const is not None and value.const.size == 1 else None


class Cast(Primitive):
    """Floats become integers by truncation, and complex numbers real by losing the imaginary part."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Array:
        real = x.real if dtypes.is_complex(x.dtype) and not dtypes.is_complex(self.dtype) else x
        return widened(real).astype(self.dtype)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x if x.dtype == self.dtype else None


class Bitcast(Primitive):
    """The same bytes as another type. A narrower one adds a last axis, and a wider one takes it away."""

    dtype: DType

    def _shape(self, shape: Any, dtype: DType) -> Any:
        if dtype.itemsize > self.dtype.itemsize:
            return (*shape, dtype.itemsize // self.dtype.itemsize)
        return shape if dtype.itemsize == self.dtype.itemsize else shape[:-1]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, self._shape(x.shape, x.dtype))

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        if (ratio := self.dtype.itemsize // x.dtype.itemsize) > 1:
            yield dims.same_shape(x.shape[-1:], (ratio,)), "the last axis of {} must have size {}", (x.shape, ratio)

    def evaluate(self, x: Array) -> Array:
        return x.ravel().view(self.dtype).reshape(self._shape(x.shape, x.dtype))


class CheckIndex(Primitive):
    """The operand itself; an element outside [0, limit) is an error."""

    limit: Size
    what: str = "index"

    def infer(self, index: TensorType) -> TensorType:
        return index

    def evaluate(self, index: Array) -> Array:
        outside = (index < 0) | (index >= self.limit)
        if outside.any():
            raise self.error(int(index[outside][0]))
        return index

    def error(self, index: int) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.what} {index} is not in [0, {self.limit})")
