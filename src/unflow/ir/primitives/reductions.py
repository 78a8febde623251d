"""Primitives that combine the elements along axes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.primitive import Condition, Primitive
from unflow.ir.types import TensorType
from unflow.kernels.elementwise import widened

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value


class Reduce(Primitive):
    """The reduced axes stay, with size 1. `max` and `min` propagate NaN, and are `any` and `all` on booleans."""

    op: str  # sum, prod, max, min, or mean (not of integers)
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        if self.op in ("max", "min"):
            pick, start = (np.max, dtypes.lowest) if self.op == "max" else (np.min, dtypes.highest)
            return pick(widened(x), self.axes, keepdims=True, initial=start(x.dtype)).astype(x.dtype, copy=False)
        # NumPy sums pairwise only along the last axis, so long sums need a wider accumulator.
        wide = dtypes.FLOAT64 if dtypes.is_float(x.dtype) and self.op != "prod" else widened(x[:0]).dtype
        result = (np.prod if self.op == "prod" else np.sum)(widened(x), self.axes, wide, keepdims=True)
        if self.op == "mean":
            result = result / dims.product(x.shape[axis] for axis in self.axes)
        return result.astype(x.dtype, copy=False)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x if all(x.shape[axis] == 1 for axis in self.axes) else None


class ArgReduce(Primitive):
    """The int64 position of the first extreme along an axis, which stays with size 1. NaN never wins."""

    op: str  # max or min
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(dtypes.INT64, (*x.shape[: self.axis], 1, *x.shape[self.axis + 1 :]))

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        yield dims.nonnegative(x.shape[self.axis] - 1), "axis {} of {} is empty", (self.axis, x.shape)

    def evaluate(self, x: Array) -> Array:
        pick, worst = (np.argmax, -np.inf) if self.op == "max" else (np.argmin, np.inf)
        if dtypes.is_float(x.dtype):
            x = np.where(np.isnan(x), worst, widened(x))
        return pick(x, self.axis, keepdims=True).astype(dtypes.INT64, copy=False)


class Cumulate(Primitive):
    """The inclusive running sum or product along an axis."""

    op: str  # sum or prod
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return (np.add if self.op == "sum" else np.multiply).accumulate(x, self.axis, x.dtype)


class TopK(Primitive):
    """The k largest along the last axis, in order, and their int32 positions. Ties go by position; NaN is largest."""

    k: Size

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        shape = (*x.shape[:-1], self.k)
        return x.with_shape(shape), TensorType(dtypes.INT32, shape)

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        fits = x.rank > 0 and dims.nonnegative(self.k) & dims.nonnegative(x.shape[-1] - self.k)
        yield fits, "cannot take the top {} of {}", (self.k, x.shape)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        # A stable ascending sort of the reversed row, read backwards, is a stable descending sort.
        order = np.argsort(widened(x)[..., ::-1], kind="stable")[..., ::-1][..., : self.k]
        positions = x.shape[-1] - 1 - order
        return np.take_along_axis(x, positions, -1), positions.astype(dtypes.INT32)


class FFT(Primitive):
    """A transform of `length` points along the last axis, which has that size (`length // 2 + 1` for irfft)."""

    kind: str  # fft, ifft, rfft or irfft
    length: Size

    def infer(self, x: TensorType) -> TensorType:
        if self.kind == "rfft":
            return TensorType(np.dtype(f"c{x.dtype.itemsize * 2}"), (*x.shape[:-1], self.length // 2 + 1))
        return TensorType(dtypes.real_part(x.dtype), (*x.shape[:-1], self.length)) if self.kind == "irfft" else x

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        wanted = self.length // 2 + 1 if self.kind == "irfft" else self.length
        yield dims.equal(x.shape[-1], wanted), "a transform of length {} does not fit {}", (self.length, x.shape)

    def evaluate(self, x: Array) -> Array:
        result = self.infer(TensorType(x.dtype, x.shape))
        if self.length == 0:
            return np.zeros(result.shape, result.dtype)
        return getattr(np.fft, self.kind)(x, self.length).astype(result.dtype, copy=False)
