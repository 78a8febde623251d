"""Matrix products, sliding windows and the layers that backends keep whole. Images are channels-last."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size
from unflow.ir import dims
from unflow.ir.dims import Shape
from unflow.ir.primitive import Composite, Condition, Primitive
from unflow.ir.primitives.elementwise import broadcast_conditions, broadcast_shapes
from unflow.ir.primitives.layout import same_dtype, valid_shape
from unflow.ir.types import TensorType
from unflow.kernels import windows
from unflow.kernels.elementwise import widened

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value


class MatMul(Primitive):
    """Over the last two axes; the others broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        same_dtype(a, b)
        if a.rank < 2 or b.rank < 2:
            raise InvalidArgumentError(f"cannot multiply {a} by {b}: both must be matrices")
        return a.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def conditions(self, a: TensorType, b: TensorType) -> Iterable[Condition]:
        yield dims.equal(a.shape[-1], b.shape[-2]), "cannot multiply {} by {}", (a.shape, b.shape)
        yield from broadcast_conditions(self.infer(a, b).shape[:-2], a.shape[:-2], b.shape[:-2])

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.matmul(widened(a), widened(b)).astype(a.dtype, copy=False)


class Windowed(Primitive):
    """Position `i` meets position `i * stride + tap * dilation - padding`; those outside the image do not count."""

    size: Shape  # the result's spatial sizes
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Shape  # before each spatial axis; `size` implies the padding after it

    def result(self, x: TensorType, channels: dims.Size) -> TensorType:
        if x.rank != len(self.size) + 2 or min(self.strides + self.dilations, default=1) < 1:
            raise InvalidArgumentError(f"cannot slide over {x} with strides {self.strides}, rates {self.dilations}")
        return x.with_shape((x.shape[0], *self.size, channels))

    def blank(self, x: Array, channels: int, fill: Any = 0) -> Array:
        shape: Any = (len(x), *self.size, channels)
        check_tensor_size(shape, x.itemsize)
        return np.full(shape, fill, x.dtype)

    def taps(self, extent: Any, size: Any, window: Any) -> Any:
        return windows.taps(extent, size, window, self.strides, self.dilations, self.padding)  # type: ignore[arg-type]


class Conv(Windowed):
    """The filter is [*window, inputs / groups, outputs]. Depthwise is one input a group."""

    groups: int = 1

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        same_dtype(x, weights)
        if weights.rank != x.rank:
            raise InvalidArgumentError(f"cannot convolve {x} with {weights}")
        return self.result(x, weights.shape[-1])

    def conditions(self, x: TensorType, weights: TensorType) -> Iterable[Condition]:
        yield from valid_shape(self.size)
        complaint = "filter {} does not fit the channels of {}", (weights.shape, x.shape)
        yield dims.equal(x.shape[-1], weights.shape[-2] * self.groups), *complaint
        yield dims.divides(self.groups, weights.shape[-1]), *complaint

    def evaluate(self, x: Array, weights: Array) -> Array:
        image, weights = widened(x), widened(weights)
        result = self.blank(image, weights.shape[-1])
        for tap, read, reached in self.taps(x.shape[1:-1], self.size, weights.shape[:-2]) if x.size else ():
            result[reached] += windows.mix_channels(image[read], weights[tap])
        return result.astype(x.dtype, copy=False)


class ConvTranspose(Windowed):
    """Each input position adds into the result. The filter is [*window, inputs, outputs]."""

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        same_dtype(x, weights)
        if weights.rank != x.rank:
            raise InvalidArgumentError(f"cannot convolve {x} with {weights}")
        return self.result(x, weights.shape[-1])

    def conditions(self, x: TensorType, weights: TensorType) -> Iterable[Condition]:
        yield from valid_shape(self.size)
        fits = dims.equal(x.shape[-1], weights.shape[-2])
        yield fits, "filter {} does not fit the channels of {}", (weights.shape, x.shape)

    def evaluate(self, x: Array, weights: Array) -> Array:
        image, weights = widened(x), widened(weights)
        result = self.blank(image, weights.shape[-1])
        for tap, reached, read in self.taps(self.size, x.shape[1:-1], weights.shape[:-2]) if x.size else ():
            result[reached] += windows.mix_channels(image[read], weights[tap])
        return result.astype(x.dtype, copy=False)


class Pool(Windowed):
    """`mean` divides by the number of positions inside the image."""

    op: str  # max or mean
    window: tuple[int, ...]
    finite: bool = False  # as in TensorFlow's MaxPool, neither NaN nor minus infinity is ever the maximum

    def start(self, dtype: DType) -> float:
        if self.op != "max":
            return 0
        return -dtypes.largest_finite(dtype) if self.finite and dtypes.is_float(dtype) else dtypes.lowest(dtype)

    def infer(self, x: TensorType) -> TensorType:
        return self.result(x, x.shape[-1])

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        return valid_shape(self.size)

    def evaluate(self, x: Array) -> Array:
        image = widened(x)
        result = self.blank(image, x.shape[-1], self.start(x.dtype))
        combine = np.add if self.op == "mean" else np.fmax if self.finite else np.maximum
        counts = self.blank(image[:1], 1)
        for _, read, reached in self.taps(x.shape[1:-1], self.size, self.window):
            combine(result[reached], image[read], out=result[reached])
            counts[reached] += 1
        return (result if self.op == "max" else result / counts).astype(x.dtype, copy=False)


class Softmax(Composite):
    """Along the last axis."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def decompose(self, b: Builder, x: Value) -> Value:
        wide = b.widen(x)
        powers = b.map("exp", wide - b.reduce("max", wide, [-1], keep=True))
        return b.cast(powers * (1 / b.reduce("sum", powers, [-1], keep=True)), x.dtype)


class Normalize(Composite):
    """Layer normalization along the last axis, without scale and offset. Not `centered`, it is RMS normalization."""

    epsilon: float
    centered: bool = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def decompose(self, b: Builder, x: Value) -> Value:
        x = x - b.reduce("mean", x, [-1], keep=True) if self.centered else x
        return x * b.map("rsqrt", b.reduce("mean", x * x, [-1], keep=True) + self.epsilon)


class Attention(Composite):
    """softmax(scale * q @ kT + bias) @ v over [batch, heads, length, depth]. The bias is optional and broadcasts."""

    scale: float

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *bias: TensorType) -> TensorType:
        return q.with_shape((*q.shape[:-1], v.shape[-1]))

    def decompose(self, b: Builder, q: Value, k: Value, v: Value, *bias: Value) -> Value:
        scores = (q @ b.transpose(k, (0, 1, 3, 2))) * self.scale
        return b.emit(Softmax(), scores + bias[0] if bias else scores) @ v
