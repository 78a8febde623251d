"""Reductions, products, windows and transforms, each of which has a kernel of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.backends.native.kernels import attention, ordered, rows, winograd
from unflow.backends.native.kernels.depthwise import Depthwise
from unflow.backends.native.kernels.fourier import RealTransform
from unflow.backends.native.kernels.loops import Reduction
from unflow.backends.native.kernels.pooling import Pooling
from unflow.backends.native.kernels.product import Panels, Product
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.rules.movement import padded
from unflow.backends.native.tensors import Expr, Tensor
from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value

MOST_TAPS = 400
WIDEST_DEPTHWISE = 128
LARGEST_K = 256
LONGEST_FFT = 1 << 14


def _needs(reason: str, holds: Callable[[Node], Any]) -> Callable[[Node], str | None]:
    return lambda node: None if holds(node) else reason


_real = _needs("complex numbers have no native code here", lambda node: not dtypes.is_complex(node.inputs[0].dtype))
_single = _needs("only float32 has native code here", lambda node: node.inputs[0].dtype == FLOAT32)
_numbers = _needs("it needs integers or floats", lambda node: node.inputs[0].dtype.kind in "iuf")


def _decline_reduce(node: Node) -> str | None:
    logical = node.inputs[0].dtype == dtypes.BOOL and node.typed(p.Reduce).op in ("max", "min")
    return None if logical else _numbers(node)


@plans(p.Reduce, decline=_decline_reduce)
def reduce(plan: Planner, node: Node, x: Value) -> Tensor:
    op, axes = node.primitive.attrs
    return plan.later(Reduction(op, plan.ready(x), axes), x.dtype, node.output.shape)


@plans(p.ArgReduce, decline=_numbers)
def arg_reduce(plan: Planner, node: Node, x: Value) -> Tensor:
    op, axis = node.primitive.attrs
    ordered.arg_extreme(plan, op, plan.ready(x), axis, home := plan.home(node.output))
    return home


@plans(p.Cumulate, decline=_numbers)
def cumulate(plan: Planner, node: Node, x: Value) -> Tensor:
    op, axis = node.primitive.attrs
    ordered.cumulate(plan, op, plan.ready(x), axis, home := plan.home(node.output))
    return home


def _decline_top_k(node: Node) -> str | None:
    (k,) = node.primitive.attrs
    return _numbers(node) if dims.proved((k > 0) & (k <= LARGEST_K)) else f"k may be more than {LARGEST_K}"


@plans(p.TopK, decline=_decline_top_k)
def top_k(plan: Planner, node: Node, x: Value) -> list[Tensor]:
    homes = [plan.home(value) for value in node.outputs]
    ordered.top_k(plan, plan.ready(x), *homes)
    return homes


@plans(p.Scatter, decline=_numbers)
def scatter(plan: Planner, node: Node, x: Value, index: Value, updates: Value) -> Tensor:
    result, length = plan.home(node.output), dims.product(x.shape[1:])
    result = result if result.is_row_major(result.access) else plan.buffer(x.dtype, x.shape)
    plan.store(plan[x], result)
    shape = (updates.shape[0], length)
    changes = plan.ready(updates).reshaped(shape) or plan.copy(plan[updates]).as_shape(shape)
    ordered.scatter(plan, node.primitive.attrs[0], result.as_shape((x.shape[0], length)), plan.stored(index), changes)
    return result


@plans(p.Softmax, decline=_single)
def softmax(plan: Planner, node: Node, x: Value) -> Tensor:
    return plan.later(rows.RowPasses("softmax", plan.stored(x, True), rows.softmax(x.shape[-1])), FLOAT32, x.shape)


@plans(p.Normalize, decline=_single)
def normalize(plan: Planner, node: Node, x: Value) -> Tensor:
    passes = rows.normalization(*node.primitive.attrs)
    return plan.later(rows.RowPasses("normalization", plan.stored(x, True), passes), FLOAT32, x.shape)


def _decline_attention(node: Node) -> str | None:
    q, k, v = (value.shape for value in node.inputs[:3])
    return _single(node) if q[:2] == k[:2] == v[:2] and k[2] == v[2] and q[3] == k[3] else "its operands broadcast"


@plans(p.Attention, decline=_decline_attention)
def attend(plan: Planner, node: Node, q: Value, k: Value, v: Value, bias: Value | None = None) -> Tensor:
    added = None if bias is None else plan.stored(bias).broadcast((*q.shape[:3], k.shape[2]))
    queries, keys, values = (plan.stored(x, True) for x in (q, k, v))
    return attention.attend(plan, queries, keys, values, added, node.typed(p.Attention).scale)


def _decline_transform(node: Node) -> str | None:
    kind, length = node.primitive.attrs
    fits = kind == "rfft" and isinstance(length, int) and 32 <= length <= LONGEST_FFT and length.bit_count() == 1
    return _single(node) if fits else "only real transforms whose length is a power of two have native code"


@plans(p.FFT, decline=_decline_transform)
def transform(plan: Planner, node: Node, x: Value) -> Tensor:
    return plan.later(RealTransform(plan, plan.ready(x), int(x.shape[-1])), node.output.dtype, node.output.shape)


def _decline_pool(node: Node) -> str | None:
    pool = node.typed(p.Pool)
    if max(pool.dilations, default=1) > 1:
        return "it is dilated"
    return _numbers(node) if pool.op == "max" or dtypes.is_float(node.output.dtype) else "it averages integers"


@plans(p.Pool, decline=_decline_pool)
def pool(plan: Planner, node: Node, x: Value) -> Tensor:
    return plan.later(Pooling(plan.stored(x, True), node.typed(p.Pool)), x.dtype, node.output.shape)


def _panels(plan: Planner, weights: Value, arrange: Callable[[Any], Any] = lambda w: w, form: object = None) -> Panels:
    """`arrange` gives the matrices, from an array or from a contiguous tensor alike."""
    if weights.const is not None:
        return plan.once((weights, form), lambda: Panels.of_constant(plan, arrange(weights.const)))
    return Panels.of_tensor(plan, plan[weights] if form is None else arrange(plan.copy(plan[weights])))


@plans(p.MatMul, decline=_single)
def matmul(plan: Planner, node: Node, a: Value, b: Value) -> Tensor:
    shape, right = node.output.shape, _panels(plan, b)
    if b.rank == 2:
        left = plan.ready(a) if plan[a].expr.weight < 8 else plan.stored(a)
        return plan.later(Product(left, right, 0), FLOAT32, shape)
    batch = shape[:-2]
    right = right._replace(tensor=right.tensor.broadcast((*batch, *right.tensor.shape[-3:])))
    left = plan.stored(a, True).broadcast((*batch, *a.shape[-2:]))
    return plan.later(Product(left, right, len(batch)), FLOAT32, shape)


def _is_depthwise(node: Node) -> bool:
    conv = node.typed(p.Conv)
    *window, inputs, _ = node.inputs[1].shape
    return conv.groups > 1 and inputs == 1 and 1 <= len(window) <= 2 and int(window[-1]) <= WIDEST_DEPTHWISE


def _decline_conv(node: Node) -> str | None:
    conv = node.typed(p.Conv)
    weights = node.inputs[1].shape
    if not dims.is_static(weights) or 0 in weights:
        return "its filter's shape is not fixed"
    if not dims.is_static(node.inputs[0].shape[-1:]):
        return "its number of channels is not fixed"
    if not all(dims.proved(pad >= 0) for pad in conv.padding):
        return "its padding may be negative"
    joined = conv.groups == 1 and conv.dilations[-1:] == (1,)
    return _single(node) if int(dims.product(weights[: -3 if joined else -2])) <= MOST_TAPS else "its window is huge"


@plans(p.Conv, decline=_decline_conv)
def conv(plan: Planner, node: Node, x: Value, weights: Value) -> Tensor:
    window = node.typed(p.Conv)
    *taps, inputs, outputs = map(int, weights.shape)
    shape = node.output.shape
    if _is_depthwise(node):
        return _depthwise(plan, window, x, weights, shape)
    if window.groups == 1 and len(taps) <= 2 and set(window.strides) == {1} and weights.const is not None:
        flat, added = _in_two_axes(window)
        axes = winograd.best_axes(plan.target, flat, (*added, *taps), inputs, outputs)
        if axes and np.isfinite(weights.const).all():
            image = plan.stored(x, True).as_shape((x.shape[0], *added, *x.shape[1:]))
            return plan.later(winograd.Winograd(plan, image, weights.const, flat, axes), FLOAT32, shape)
    return plan.later(_direct(plan, window, x, weights), FLOAT32, shape)


def _in_two_axes(conv: p.Conv) -> tuple[p.Conv, tuple[int, ...]]:
    """A line is an image of one row. Gives the sizes of the axes that this adds, too."""
    added = (1,) * (2 - len(conv.size))
    padding = (0,) * len(added) + conv.padding
    return p.Conv(added + conv.size, added + conv.strides, added + conv.dilations, padding, conv.groups), added


def _direct(plan: Planner, conv: p.Conv, x: Value, weights: Value) -> Product:
    *window, inputs, outputs = map(int, weights.shape)
    groups, depth = conv.groups, int(weights.size) // outputs

    def by_group(matrix: Any) -> Any:
        split = _reshaped(matrix, (depth, groups, outputs // groups))
        return split.transposed((1, 0, 2)) if isinstance(split, Tensor) else split.transpose(1, 0, 2)

    right = _panels(plan, weights, by_group if groups > 1 else lambda w: _reshaped(w, (depth, outputs)), groups)
    if (
        depth == inputs
        and groups == 1
        and conv.size == x.shape[1:-1]
        and set(conv.strides) <= {1}
        and set(conv.padding) <= {0}
    ):
        return Product(plan.ready(x) if plan[x].expr.weight < 8 else plan.stored(x), right, 0)

    reached = [
        (n - 1) * step + (taps - 1) * rate + 1
        for n, step, taps, rate in zip(conv.size, conv.strides, window, conv.dilations)
    ]
    extents = [dims.maximum(far, pad + size) for far, pad, size in zip(reached, conv.padding, x.shape[1:-1])]
    if tuple(extents) == x.shape[1:-1]:
        image = plan.stored(x, True)
        image = image if depth // inputs <= MOST_TAPS or image.is_row_major(image.access) else plan.copy(image)
    else:
        zero = Tensor((), Expr("literal", FLOAT32, detail=0))
        image = padded(
            plan, plan[x], [0, *conv.padding, 0], zero, plan.buffer(FLOAT32, (x.shape[0], *extents, x.shape[-1]))
        )
    return over_windows(image, conv, window, right)


def over_windows(image: Tensor, conv: p.Conv, window: list[int], right: Panels) -> Product:
    """For an image that holds its padding."""
    groups, inputs = conv.groups, int(image.shape[-1]) // conv.groups
    buffer, offset, (batch_stride, *strides, _) = image.access
    hops = [stride * rate for stride, rate in zip(strides, conv.dilations)]
    run = inputs
    if window and hops[-1] == inputs:  # the taps of a line lie one after the other
        run *= window.pop()
    taps = tuple(dims.total(at * hop for at, hop in zip(tap, hops)) for tap in np.ndindex(*window))
    moves = (batch_stride, *(stride * step for stride, step in zip(strides, conv.strides)), 1)
    left = Tensor.view(buffer, FLOAT32, (groups, image.shape[0], *conv.size, run), (inputs, *moves), offset)
    return (
        Product(left, right, 1, taps, grouped=True)
        if groups > 1
        else Product(left.as_shape(left.shape[1:]), right, 0, taps)
    )


def _reshaped(matrix: Any, shape: tuple[int, ...]) -> Any:
    return matrix.as_shape(shape) if isinstance(matrix, Tensor) else matrix.reshape(shape)


def _depthwise(plan: Planner, conv: p.Conv, x: Value, weights: Value, shape: dims.Shape) -> Tensor:
    *window, _, outputs = map(int, weights.shape)
    image = plan[x] if plan[x].expr.weight < 16 else plan.stored(x)
    if outputs > conv.groups:  # each channel, several times over
        repeated = plan.stored(x).as_shape((*x.shape, 1)).broadcast((*x.shape, outputs // conv.groups))
        image = plan.copy(repeated).as_shape((*x.shape[:-1], outputs))
    flat, added = _in_two_axes(conv)
    image = image.as_shape((x.shape[0], *added, *image.shape[1:]))
    panels = _panels(plan, weights, lambda w: _reshaped(w, (int(weights.size) // outputs, outputs)), "depthwise")
    return plan.later(Depthwise(image, panels, (*added, *window), flat), FLOAT32, shape)
