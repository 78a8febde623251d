"""Primitives that move elements without changing them, and those between tensors and sizes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size
from unflow.ir import dims
from unflow.ir.dims import Shape, Size
from unflow.ir.primitive import Condition, Primitive
from unflow.ir.types import DimsType, TensorType

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value


def valid_shape(shape: Shape) -> Iterable[Condition]:
    for size in shape:
        yield dims.nonnegative(size), "shape {} has a negative size", (shape,)


def same_dtype(*types: TensorType) -> None:
    if any(operand.dtype != types[0].dtype for operand in types):
        raise InvalidArgumentError(f"the element types differ: {', '.join(map(str, types))}")


def _index(slices: Iterable[slice]) -> Any:
    """The ellipsis keeps a scalar an array."""
    return (*slices, ...)


class Reshape(Primitive):
    shape: Shape
    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        yield from valid_shape(self.shape)
        yield dims.equal(x.size, dims.product(self.shape)), "cannot reshape {} to {}", (x.shape, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if x.shape == self.shape:
            return x
        return b.emit(self, x.inputs[0]) if x.made_by(Reshape) else None


class Transpose(Primitive):
    perm: tuple[int, ...]
    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise InvalidArgumentError(f"{list(self.perm)} is not a permutation of the axes of {x}")
        return x.with_shape(tuple(x.shape[axis] for axis in self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if inner := x.made_by(Transpose):
            return b.transpose(x.inputs[0], [inner.perm[axis] for axis in self.perm])
        moved = [axis for axis in self.perm if x.shape[axis] != 1]
        return b.reshape(x, [x.shape[axis] for axis in self.perm]) if moved == sorted(moved) else None


class BroadcastTo(Primitive):
    shape: Shape
    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        yield from valid_shape(self.shape)
        complaint = "cannot broadcast {} to {}", (x.shape, self.shape)
        yield x.rank <= len(self.shape), *complaint
        for size, wanted in zip(reversed(x.shape), reversed(self.shape)):
            yield dims.equal(size, wanted) | dims.equal(size, 1), *complaint

    def evaluate(self, x: Array) -> Array:
        shape: Any = self.shape
        check_tensor_size(shape, x.itemsize)
        return np.broadcast_to(x, shape)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if x.shape == self.shape[len(self.shape) - x.rank :] and x.size == dims.product(self.shape):
            return b.reshape(x, self.shape)
        return b.emit(self, x.inputs[0]) if x.made_by(BroadcastTo) else None


class Slice(Primitive):
    """Along each axis, the elements `start + i * step` for `i` below the result's size."""

    starts: Shape
    shape: Shape
    steps: tuple[int, ...]
    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        yield from valid_shape(self.shape)
        for start, size, step, limit in zip(self.starts, self.shape, self.steps, x.shape, strict=True):
            first, last = (start, start + (size - 1) * step)[:: 1 if step > 0 else -1]
            inside = dims.nonnegative(first) & dims.nonnegative(limit - last - 1)
            message = "a slice of shape {} at {} does not fit in {}"
            yield inside | dims.equal(size, 0), message, (self.shape, self.starts, x.shape)

    def evaluate(self, x: Array) -> Array:
        stepped = x[_index(slice(start, None, step) for start, step in zip(self.starts, self.steps))]
        return stepped[_index(map(slice, self.shape))]

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if self.shape == x.shape and all(start == 0 for start in self.starts):
            return x
        if inner := x.made_by(Slice):
            starts = [base + start * step for base, start, step in zip(inner.starts, self.starts, inner.steps)]
            return b.slice(x.inputs[0], starts, self.shape, [s * t for s, t in zip(inner.steps, self.steps)])
        return None


class UpdateSlice(Primitive):
    """A copy of x with a block replaced."""

    starts: Shape

    def infer(self, x: TensorType, block: TensorType) -> TensorType:
        same_dtype(x, block)
        return x

    def conditions(self, x: TensorType, block: TensorType) -> Iterable[Condition]:
        complaint = "a block of shape {} at {} does not fit in {}", (block.shape, self.starts, x.shape)
        yield x.rank == block.rank, *complaint
        for start, size, limit in zip(self.starts, block.shape, x.shape):
            yield dims.nonnegative(start) & dims.nonnegative(limit - start - size), *complaint

    def evaluate(self, x: Array, block: Array) -> Array:
        result = x.copy()
        result[_index(slice(start, start + size) for start, size in zip(self.starts, block.shape))] = block
        return result


class Concat(Primitive):
    axis: int
    moves_data = True

    def infer(self, *parts: TensorType) -> TensorType:
        same_dtype(*parts)
        if any(part.rank != parts[0].rank for part in parts):
            raise InvalidArgumentError(f"cannot join tensors of different ranks: {', '.join(map(str, parts))}")
        columns = list(zip(*(part.shape for part in parts)))
        shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
        shape[self.axis] = dims.total(columns[self.axis])
        return parts[0].with_shape(tuple(shape))

    def conditions(self, *parts: TensorType) -> Iterable[Condition]:
        first = parts[0].shape
        for part in parts[1:]:
            for axis, (a, b) in enumerate(zip(first, part.shape)):
                if axis != self.axis:
                    yield dims.equal(a, b), "cannot join {} and {} along axis {}", (first, part.shape, self.axis)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def simplify(self, b: Builder, *parts: Value) -> Value | None:
        kept = [part for part in parts if part.shape[self.axis] != 0] or [parts[0]]
        if len(kept) == len(parts) > 1:
            return None
        joined = kept[0] if len(kept) == 1 else b.emit(self, *kept)
        return b.reshape(joined, self.infer(*(part.tensor_type for part in parts)).shape)


class Pad(Primitive):
    """x inside a border of a scalar."""

    pads: tuple[tuple[Size, Size], ...]

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        same_dtype(x, fill)
        if len(self.pads) != x.rank or fill.rank:
            raise InvalidArgumentError(f"cannot pad {x} along {len(self.pads)} axes with {fill}")
        return x.with_shape(tuple(low + size + high for size, (low, high) in zip(x.shape, self.pads)))

    def conditions(self, x: TensorType, fill: TensorType) -> Iterable[Condition]:
        for low, high in self.pads:
            yield dims.nonnegative(low) & dims.nonnegative(high), "paddings {} must not be negative", (self.pads,)

    def evaluate(self, x: Array, fill: Array) -> Array:
        shape: Any = [low + size + high for size, (low, high) in zip(x.shape, self.pads)]
        check_tensor_size(shape, x.itemsize)
        result = np.full(shape, fill, x.dtype)
        result[_index(slice(low, low + size) for size, (low, _) in zip(x.shape, self.pads))] = x
        return result

    def simplify(self, b: Builder, x: Value, fill: Value) -> Value | None:
        return x if all(pad == (0, 0) for pad in self.pads) else None


class Take(Primitive):
    """Entries of x along one axis. The caller guarantees 0 <= index < size."""

    axis: int
    moves_data = True

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        return x.with_shape(x.shape[: self.axis] + index.shape + x.shape[self.axis + 1 :])

    def conditions(self, x: TensorType, index: TensorType) -> Iterable[Condition]:
        some = dims.nonnegative(x.shape[self.axis] - 1) | dims.equal(index.size, 0)
        yield some, "cannot take from the empty axis {} of {}", (self.axis, x.shape)

    def evaluate(self, x: Array, index: Array) -> Array:
        taken = np.take(x, index.astype(np.intp, copy=False).ravel(), self.axis)
        return taken.reshape(x.shape[: self.axis] + index.shape + x.shape[self.axis + 1 :])


class Scatter(Primitive):
    """A copy of x with `updates[i]` combined into row `index[i]`, in order. The caller guarantees the range."""

    combine: str  # set, add, mul, max or min

    def infer(self, x: TensorType, index: TensorType, updates: TensorType) -> TensorType:
        same_dtype(x, updates)
        return x

    def conditions(self, x: TensorType, index: TensorType, updates: TensorType) -> Iterable[Condition]:
        fits = index.rank == 1 and x.rank > 0 and dims.same_shape(updates.shape, index.shape + x.shape[1:])
        yield fits, "updates {} do not match indices {} into {}", (updates.shape, index.shape, x.shape)

    def evaluate(self, x: Array, index: Array, updates: Array) -> Array:
        result = x.copy()
        if self.combine == "set":
            result[index] = updates
        else:
            ufunc = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[self.combine]
            ufunc.at(result, index, updates)
        return result


class Iota(Primitive):
    size: Size
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, (self.size,))

    def conditions(self) -> Iterable[Condition]:
        return valid_shape((self.size,))

    def evaluate(self) -> Array:
        check_tensor_size([int(self.size)], 8)
        return np.arange(int(self.size)).astype(self.dtype, copy=False)


class FromDims(Primitive):
    """A small tensor whose elements, in row-major order, are sizes."""

    elements: Shape
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.elements, np.int64).astype(self.dtype).reshape(self.shape)


class ToDims(Primitive):
    """Defines one symbol for each element of an integer vector."""

    def infer(self, x: TensorType) -> DimsType:
        return DimsType((None,) * int(x.shape[0]))

    def evaluate(self, x: Array) -> Array:
        return x.astype(dtypes.INT64)


class Refine(Primitive):
    """Checks the rank of a value whose rank is unknown, and defines symbols for its sizes."""

    rank: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, (None,) * self.rank)

    def evaluate(self, x: Array) -> Array:
        if x.ndim != self.rank:
            raise InvalidArgumentError(f"expected a tensor of rank {self.rank}, got shape {list(x.shape)}")
        return x
