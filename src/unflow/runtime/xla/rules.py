"""The primitives that neither fail nor have regions, in JAX.

A rule gets the primitive with its sizes filled in, the shape of its first result, which is not empty, and the operands.
The tracer gives each result its declared shape and type.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.windows import span
from unflow.runtime.xla.elementwise import cast, widened
from unflow.runtime.xla.kernels import KERNELS
from unflow.runtime.xla.sizes import is_traced

EXACT = lax.Precision.HIGHEST  # a GPU or TPU would otherwise round float32 operands to fewer bits
Shape = tuple[Any, ...]
Pads = list[tuple[Any, Any]]


def is_empty(shape: Shape) -> bool:
    return any(isinstance(size, int) and size == 0 for size in shape)


def _positions(starts: Shape) -> list[Any]:
    return [jnp.asarray(start, np.int64) for start in starts]


def _slice(self: Any, shape: Shape, x: Any) -> Any:
    spans = [span(size, abs(step)) for size, step in zip(shape, self.steps)]
    firsts = [start if step > 0 else start - reach + 1 for start, reach, step in zip(self.starts, spans, self.steps)]
    strides = [abs(step) for step in self.steps]
    if is_traced(*firsts) or not dims.is_static((*firsts, *spans, *x.shape)):
        x, firsts = lax.dynamic_slice(x, _positions(tuple(firsts)), spans, allow_negative_indices=False), [0] * x.ndim
    x = lax.slice(x, firsts, [first + reach for first, reach in zip(firsts, spans)], strides)
    backwards = [axis for axis, step in enumerate(self.steps) if step < 0]
    return lax.rev(x, backwards) if backwards else x


def _take(x: Any, index: Any, axis: int) -> Any:
    offsets = (*range(axis), *range(axis + index.ndim, x.ndim + index.ndim - 1))
    numbers = lax.GatherDimensionNumbers(offsets, (axis,), (axis,))
    return lax.gather(x, _index(index)[..., None], numbers, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), mode="clip")


def broadcast(x: Any, shape: Shape) -> Any:
    """Also where JAX cannot prove that a symbolic size is the wanted one, or 1. Clipped indices serve both."""
    for axis, wanted in enumerate(shape[len(shape) - x.ndim :]):
        if x.shape[axis] not in (1, wanted):
            x = _take(x, lax.iota(np.int32, wanted), axis)
    return jnp.broadcast_to(x, shape)


def _concat(self: Any, shape: Shape, *parts: Any) -> Any:
    before, after = shape[: self.axis], shape[self.axis + 1 :]
    return lax.concatenate([broadcast(x, (*before, x.shape[self.axis], *after)) for x in parts], self.axis)


def _reshape(self: Any, shape: Shape, x: Any) -> Any:
    return x if dims.product(shape) == x.size else broadcast(x.ravel(), (dims.product(shape),))


def _index(index: Any) -> Any:
    return index if index.dtype == dtypes.INT32 else index.astype(np.int64)


def _scatter(self: Any, shape: Shape, x: Any, index: Any, updates: Any) -> Any:
    index = _index(index)
    if self.combine == "set":  # XLA promises no order, so all but the last write to a row are dropped
        turn = lax.iota(index.dtype, index.shape[0])
        last = jnp.zeros(shape[:1], index.dtype).at[index].max(turn)
        index = jnp.where(last[index] == turn, index, jnp.asarray(shape[0], index.dtype))
    return getattr(x.at[index], "multiply" if self.combine == "mul" else self.combine)(updates, mode="drop")


def _reduce(self: Any, shape: Shape, x: Any) -> Any:
    x = widened(x)
    if self.op in ("max", "min"):
        start = (dtypes.lowest if self.op == "max" else dtypes.highest)(x.dtype)
        if is_empty(x.shape):
            return jnp.full(shape, np.array(start, x.dtype))
        extreme = getattr(jnp, self.op)(x, self.axes, keepdims=True)
        # XLA's vectorized reductions on the CPU can lose a NaN.
        lost = dtypes.is_float(x.dtype) and jnp.isnan(x).any(self.axes, keepdims=True)
        return extreme if lost is False else jnp.where(lost, np.nan, extreme)
    return getattr(jnp, self.op)(x, self.axes, x.dtype, keepdims=True)


def _arg_reduce(self: Any, shape: Shape, x: Any) -> Any:
    if dtypes.is_float(x.dtype):
        x = jnp.where(jnp.isnan(x), -np.inf if self.op == "max" else np.inf, widened(x))
    return (lax.argmax if self.op == "max" else lax.argmin)(x, self.axis, np.int64)


def _top_k(self: Any, shape: Shape, x: Any) -> Any:
    """A stable sort of the reversed row, read backwards. Unlike `top_k`, it takes -0 for 0 and any NaN as largest."""
    last = x.ndim - 1
    rows = [lax.rev(part, [last]) for part in (x, lax.broadcasted_iota(np.int32, x.shape, last))]
    return tuple(lax.slice(lax.rev(part, [last]), [0] * x.ndim, shape) for part in lax.sort(rows))


def _fft(self: Any, shape: Shape, x: Any) -> Any:
    if is_empty((self.length, *x.shape)):
        return jnp.zeros(shape)
    if self.kind == "irfft":  # these bins have no imaginary part, but a GPU would read one
        bins = lax.broadcasted_iota(np.int64, x.shape, x.ndim - 1)
        x = jnp.where((bins == 0) | (2 * bins == jnp.asarray(self.length)), x.real.astype(x.dtype), x)
    return lax.fft(x, getattr(lax.FftType, self.kind.upper()), (self.length,))


def _matmul(self: Any, shape: Shape, a: Any, b: Any) -> Any:
    return jnp.matmul(widened(a), widened(b), precision=EXACT)


def _padding(self: Any, x: Any, window: Shape) -> Pads:
    """What gives just the result's size. It is negative only where a whole position would be left over."""
    pads = []
    for length, taps, size, stride, dilation, before in zip(x.shape[1:], window, *self.attrs[:4]):
        room = length + before - span(taps, dilation)
        pads.append((before, 0 if room // stride + 1 == size else (size - 1) * stride - room))
    return pads


def _convolve(x: Any, weights: Any, shape: Shape, **placement: Any) -> Any:
    if is_empty(x.shape + weights.shape):
        return jnp.zeros(shape)
    last = x.ndim - 1
    image = (0, last, *range(1, last))
    layout = lax.ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
    return lax.conv_general_dilated(
        widened(x), widened(weights), dimension_numbers=layout, precision=EXACT, **placement
    )


def _padded(x: Any, pads: Pads, fill: float = 0, spread: Shape = ()) -> tuple[Any, Pads, Shape]:
    """x, and the padding and spread that are left to a window, which takes only fixed and positive amounts."""
    if all(isinstance(pad, int) and pad >= 0 for pair in pads for pad in pair):
        return x, pads, spread
    steps = [(low, high, stride - 1) for (low, high), stride in zip(pads, spread or [1] * len(pads))]
    return lax.pad(x, np.array(fill, x.dtype), [(0, 0, 0), *steps, (0, 0, 0)]), [(0, 0)] * len(pads), (1,) * len(pads)


def _conv(self: Any, shape: Shape, x: Any, weights: Any) -> Any:
    x, pads, _ = _padded(x, _padding(self, x, weights.shape[:-2]))
    placement = {"window_strides": self.strides, "rhs_dilation": self.dilations, "feature_group_count": self.groups}
    return _convolve(x, weights, shape, padding=pads, **placement)


def _conv_transpose(self: Any, shape: Shape, x: Any, weights: Any) -> Any:
    if is_empty(x.shape):
        return jnp.zeros(shape)
    pads = [
        (span(taps, dilation) - 1 - before, size + before - span(length, stride))
        for length, taps, size, stride, dilation, before in zip(x.shape[1:], weights.shape, *self.attrs[:4])
    ]
    x, pads, spread = _padded(x, pads, spread=self.strides)
    placement = {"window_strides": [1] * len(pads), "lhs_dilation": spread, "rhs_dilation": self.dilations}
    return _convolve(x, lax.rev(weights, range(len(pads))), shape, padding=pads, **placement)


def _pool(self: Any, shape: Shape, x: Any) -> Any:
    finite, start = self.finite and dtypes.is_float(x.dtype), self.start(x.dtype)
    x, pads = widened(x), _padding(self, x, self.window)

    def slide(x: Any, start: float, combine: Any) -> Any:
        window, strides, rates = ((1, *part, 1) for part in (self.window, self.strides, self.dilations))
        x, rest, _ = _padded(x, pads, start)
        border = [(0, 0), *rest, (0, 0)]
        return lax.reduce_window(x, np.array(start, x.dtype), combine, window, strides, border, None, rates)

    if self.op == "mean":
        padded = any(pad != 0 for pair in pads for pad in pair)
        inside = slide(jnp.ones((1, *x.shape[1:-1], 1), x.dtype), 0, lax.add) if padded else dims.product(self.window)
        return slide(x, 0, lax.add) / inside
    if not finite:
        return slide(x, start, lax.max)
    return jnp.maximum(slide(jnp.where(jnp.isnan(x), -np.inf, x), -np.inf, lax.max), start)


def _from_dims(self: Any, shape: Shape) -> Any:
    return jnp.stack(_positions(self.elements))


RULES: dict[type, Callable[..., Any]] = {
    p.ArgReduce: _arg_reduce,
    p.Bitcast: lambda self, shape, x: lax.bitcast_convert_type(x, self.dtype),
    p.BroadcastTo: lambda self, shape, x: broadcast(x, shape),
    p.Cast: lambda self, shape, x: cast(x, self.dtype),
    p.Concat: _concat,
    p.Conv: _conv,
    p.ConvTranspose: _conv_transpose,
    p.Cumulate: lambda self, shape, x: (jnp.cumsum if self.op == "sum" else jnp.cumprod)(x, self.axis, x.dtype),
    p.FFT: _fft,
    p.FromDims: _from_dims,
    p.Iota: lambda self, shape: lax.iota(np.int64, self.size),
    p.Kernel: lambda self, shape, *operands: KERNELS[self.name](*operands, **dict(self.options)),
    p.MatMul: _matmul,
    p.Pad: lambda self, shape, x, fill: lax.pad(x, fill, [(low, high, 0) for low, high in self.pads]),
    p.Pool: _pool,
    p.Reduce: _reduce,
    p.Reshape: _reshape,
    p.Scatter: _scatter,
    p.Slice: _slice,
    p.Take: lambda self, shape, x, index: _take(x, index, self.axis),
    p.TopK: _top_k,
    p.Transpose: lambda self, shape, x: lax.transpose(x, self.perm),
    p.UpdateSlice: lambda self, shape, x, block: lax.dynamic_update_slice(x, block, _positions(self.starts)),
}
