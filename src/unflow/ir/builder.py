"""The vocabulary that lowerings and rewrites are written in."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Dim, Size, Unknown
from unflow.ir.emitter import Emitter
from unflow.ir.nodes import Value
from unflow.ir.primitives.control import KERNEL_PACKAGE
from unflow.ir.symbolic import elements
from unflow.ir.types import TensorType, Type

type Operand = Value | Dim | complex | bytes | Array | np.generic
type Result = Type | tuple[DType, Sequence[Size | None] | None]


class Builder(Emitter):
    """Axes may be negative here. What asks for a fact that only a run can tell raises `Unknown`."""

    # Facts about values

    def static(self, x: Value) -> Array:
        if x.const is None:
            raise Unknown("an operand's value")
        return x.const

    def ints(self, x: Value) -> tuple[int, ...]:
        return tuple(int(item) for item in self.static(x).flat)

    def scalar(self, x: Value) -> Any:
        """The one element of a constant, as a Python object."""
        return self.static(self.reshape(x, ())).item()

    def dims(self, x: Value) -> tuple[Size, ...]:
        """An integer tensor's elements, flattened, with new symbols for those that depend on data."""
        if x.const is not None:
            return self.ints(x)
        if (known := elements(x)) is not None:
            return tuple(known.flat)
        widened = x.made_by(p.Cast) and x.inputs[0].dtype == dtypes.INT32 and x.dtype.itemsize > 2
        if widened or (x.made_by(p.Reshape) and dims.is_static(x.inputs[0].shape)):
            return self.dims(x.inputs[0])
        if (joined := x.made_by(p.Concat)) and joined.axis == 0:
            return tuple(size for part in x.inputs for size in self.dims(part))
        return self.emit(p.ToDims(), self.reshape(x, (int(x.size),))).type.sizes  # type: ignore[return-value]

    def dim(self, x: Value) -> Size:
        return self.dims(self.reshape(x, ()))[0]

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise InvalidArgumentError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def with_rank(self, x: Value, rank: int) -> Value:
        if not x.is_ranked:
            return self.emit(p.Refine(rank), x)
        if x.rank != rank:
            raise InvalidArgumentError(f"expected a tensor of rank {rank}, got {x.type}")
        return x

    def with_shape(self, x: Value, shape: Sequence[Size | None]) -> Value:
        """x, required to have these sizes, and typed so. None accepts any size."""
        x = self.with_rank(x, len(shape))
        wanted = tuple(have if want is None else want for have, want in zip(x.shape, shape))
        self.require(dims.same_shape(x.shape, wanted), "expected shape {}, got {}", wanted, x.shape)
        return self.reshape(x, [have if isinstance(have, int) else want for have, want in zip(x.shape, wanted)])

    def check(self, condition: Value, message: str, *details: Value) -> None:
        """Fail at run time unless every element of `condition` is true."""
        self.emit_all(p.Assert(message), self.reduce("min", condition), *details)

    # New tensors

    def operand(self, x: Operand, dtype: DType) -> Value:
        if isinstance(x, Dim):
            return self.cast(self.from_dims(x, dtypes.INT64), dtype)
        return x if isinstance(x, Value) else self.const(x, dtype)

    def full(self, shape: Sequence[Size], fill: Operand, dtype: DType) -> Value:
        return self.broadcast_to(self.operand(fill, dtype), shape)

    def zeros(self, shape: Sequence[Size], dtype: DType) -> Value:
        return self.broadcast_to(self.const(dtypes.zeros((), dtype)), shape)

    def iota(self, size: Size, dtype: DType = dtypes.INT64, trailing: int = 0) -> Value:
        """0, 1, ... size - 1, with `trailing` axes of size 1 after it."""
        return self.reshape(self.emit(p.Iota(size, dtype)), (size, *[1] * trailing))

    # Elementwise

    def map(self, op: str, *operands: Operand) -> Value:
        """An elementwise function; plain numbers and sizes take the type of the values."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
        return self.emit(p.Elementwise(op), *(self.operand(x, dtype) for x in operands))

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        return self.map("select", condition, a, b)

    def equal(self, a: Operand, b: Operand) -> Value:
        return self.map("equal", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.map("max", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.map("min", a, b)

    def clip(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.emit(p.Cast(dtype), x)

    def widen(self, x: Value) -> Value:
        """Half-precision floats as float32, for the ops that TensorFlow computes so."""
        return self.cast(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x

    # Moving data

    def reshape(self, x: Value, shape: Iterable[Size]) -> Value:
        return self.emit(p.Reshape(tuple(shape)), x)

    def expand(self, x: Value, axis: int) -> Value:
        axis = self.axis(axis, x.rank + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        dropped = {self.axis(axis, x.rank) for axis in axes}
        for axis in dropped:
            self.require(dims.equal(x.shape[axis], 1), "cannot squeeze axis {} of {}", axis, x.shape)
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        return self.emit(p.Transpose(tuple(perm)), x)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = list(range(x.rank))
        perm.insert(self.axis(target, x.rank), perm.pop(self.axis(source, x.rank)))
        return self.transpose(x, perm)

    def relayout(self, x: Value, source: str, target: str) -> Value:
        """Such as from "NCHW" to "NHWC"."""
        return self.transpose(self.with_rank(x, len(source)), map(source.index, target))

    def broadcast_to(self, x: Value, shape: Iterable[Size]) -> Value:
        return self.emit(p.BroadcastTo(tuple(shape)), x)

    def slice(self, x: Value, starts: Iterable[Size], shape: Iterable[Size], steps: Iterable[int] = ()) -> Value:
        return self.emit(p.Slice(tuple(starts), tuple(shape), tuple(steps) or (1,) * x.rank), x)

    def slice_axis(self, x: Value, axis: int, start: Size, size: Size, step: int = 1) -> Value:
        axis = self.axis(axis, x.rank)
        starts, shape, steps = (
            [*default[:axis], item, *default[axis + 1 :]]
            for default, item in (([0] * x.rank, start), (x.shape, size), ([1] * x.rank, step))
        )
        return self.slice(x, starts, shape, steps)  # type: ignore[arg-type]

    def pick(self, x: Value, axis: int, position: Size) -> Value:
        """One entry along an axis, without that axis."""
        return self.squeeze(self.slice_axis(x, axis, position, 1), [axis])

    def reverse(self, x: Value, axis: int) -> Value:
        return self.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)

    def split(self, x: Value, axis: int, sizes: Sequence[Size]) -> list[Value]:
        axis = self.axis(axis, x.rank)
        fits = dims.equal(dims.total(sizes), x.shape[axis])
        self.require(fits, "axis {} of {} does not split into {}", axis, x.shape, tuple(sizes))
        parts: list[Value] = []
        start: Size = 0
        for size in sizes:
            parts.append(self.slice_axis(x, axis, start, size))
            start += size
        return parts

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.emit(p.Concat(self.axis(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self.concat([self.expand(part, axis) for part in parts], axis)

    def pad(self, x: Value, pads: Iterable[tuple[Size, Size]], fill: Operand | None = None) -> Value:
        border = self.zeros((), x.dtype) if fill is None else self.operand(fill, x.dtype)
        return self.emit(p.Pad(tuple(pads)), x, border)

    def checked(self, index: Value, limit: Size, what: str = "index") -> Value:
        return self.emit(p.CheckIndex(limit, what), index)

    def take(self, x: Value, index: Value, axis: int = 0) -> Value:
        """The index must be in range: pass what comes from data through `checked`."""
        return self.emit(p.Take(self.axis(axis, x.rank)), x, index)

    def take_along(self, x: Value, index: Value, axis: int) -> Value:
        """As `np.take_along_axis`, for an index that is in range."""
        axis = self.axis(axis, x.rank)
        flat = self.cast(index, dtypes.INT64) * dims.product(x.shape[axis + 1 :])
        for other, size in enumerate(x.shape):
            if other != axis and size != 1:
                flat += self.iota(size, trailing=x.rank - other - 1) * dims.product(x.shape[other + 1 :])
        return self.take(self.reshape(x, (x.size,)), flat)

    # Combining elements

    def reduce(self, op: str, x: Value, axes: Iterable[int] | None = None, keep: bool = False) -> Value:
        reduced = tuple(range(x.rank) if axes is None else sorted({self.axis(axis, x.rank) for axis in axes}))
        result = self.emit(p.Reduce(op, reduced), x) if reduced else x
        return result if keep else self.squeeze(result, reduced)

    def matmul(self, a: Value, b: Value) -> Value:
        return self.emit(p.MatMul(), a, b)

    def softmax(self, x: Value) -> Value:
        return self.emit(p.Softmax(), x)

    def kernel(
        self,
        function: Callable[..., Any],
        *inputs: Value,
        results: Sequence[Result],
        random: bool = False,
        effect: bool = False,
        **options: Any,
    ) -> tuple[Value, ...]:
        """Call `function(*arrays, **options)`, from `unflow.kernels`, on the host.

        A result is a dtype and a shape, with None for a size that depends on data. Options are numbers, text, bytes,
        dtypes, sizes and tuples of these.
        """
        name = f"{function.__module__.removeprefix(KERNEL_PACKAGE)}.{function.__name__}"
        types = tuple(
            result if isinstance(result, Type) else TensorType(result[0], None if result[1] is None else (*result[1],))
            for result in results
        )
        return self.emit_all(p.Kernel(types, name, tuple(sorted(options.items())), random, effect), *inputs)
