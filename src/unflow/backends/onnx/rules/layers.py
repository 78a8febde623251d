"""Matrix products, and the layers that ONNX has as one op."""

import math
from typing import Any

import numpy as np

from unflow.backends.onnx.emitter import Emitter, Order, Ordered, as_rows, channels_first, emits, permuted
from unflow.backends.onnx.graph import Tensor
from unflow.backends.onnx.recurrent import Recurrent
from unflow.backends.onnx.rules.windows import convolve, take_bias
from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32, FLOAT64, Array
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Node, Value
from unflow.ir.primitives.quantized import Grid

DEEP = 128  # inputs of a dense layer from which a call costs little beside its work
LOWEST = np.finfo(np.float32).min
HEADS_INSIDE = (0, 2, 1, 3)


@emits(p.MatMul)
def matmul(e: Emitter, node: Node, a: Value, b: Value) -> Any:
    g, y = e.g, node.output
    if a.size == 0 or b.size == 0:
        return g.constant(0, y.dtype).expand(e.sizes(y.shape))
    if b.const is None or b.rank != 2 or y.dtype != FLOAT32:
        product = g.op("MatMul", e[a], e[b])
        # ONNX Runtime broadcasts the batch axes wrongly against an empty one.
        return (
            product
            if dims.is_static(y.shape[:-2]) or a.shape[:-2] == b.shape[:-2]
            else product.expand(e.sizes(y.shape))
        )
    if a.rank == 4 and e.order_of(a) == channels_first(4) and a.shape[1:3] != (1, 1):
        pointwise = p.Conv(a.shape[1:3], (1, 1), (1, 1), (0, 0))
        filters = g.constant(b.const.T[:, :, None, None])
        return convolve(e, pointwise, [(e.ordered(a, channels_first(4)), filters)], a.shape[1:3], (1, 1), y)
    y, bias = take_bias(e, y)
    if b.shape[0] >= DEEP and len(e.readers(b)) == 1:  # a product for each slice saves copying it out
        for reader, part in _column_slices(e, y).items():
            weights = g.constant(b.const[:, part])
            e.stand_in(reader, _dense(e, a, weights, None if bias is None else bias[part], reader.output))
    return e.hold(y, _dense(e, a, e[b], bias, y))


def _rows_last(e: Emitter, x: Value) -> Order:
    return e.order_of(x) if e.order_of(x)[-1] == x.rank - 1 else tuple(range(x.rank))


def _dense(e: Emitter, x: Value, weights: Tensor, bias: Array | None, y: Value) -> Ordered:
    """Gemm takes only matrices, but saves the pass over the result that adding the bias would be."""
    order = _rows_last(e, x)
    if bias is None:
        return Ordered(e.g.op("MatMul", e.ordered(x, order), weights), order)
    old, new = permuted(x.shape, order), permuted(y.shape, order)
    product = e.g.op("Gemm", e.reshape(e.ordered(x, order), old, as_rows(old)), weights, bias)
    return Ordered(e.reshape(product, as_rows(new), new), order)


def _column_slices(e: Emitter, y: Value) -> dict[Node, slice]:
    """The readers of y, if all take ranges of its columns, and together no more than there are."""
    found = {}
    for reader in e.readers(y):
        if reader is None or not isinstance(cut := reader.primitive, p.Slice) or set(cut.steps) != {1}:
            return {}
        start, size = cut.starts[-1], cut.shape[-1]
        if cut.shape[:-1] != y.shape[:-1] or not isinstance(start, int) or not isinstance(size, int) or not size:
            return {}
        found[reader] = slice(start, start + size)
    return found if sum(part.stop - part.start for part in found.values()) <= int(y.shape[-1]) else {}


@emits(p.Softmax)
def softmax(e: Emitter, node: Node, x: Value) -> Any:
    order = _rows_last(e, x)
    return Ordered(e.g.op("Softmax", e.ordered(x, order), axis=-1), order)


@emits(p.Normalize)
def normalize(e: Emitter, node: Node, x: Value) -> Any:
    made, width = node.typed(p.Normalize), x.shape[-1]
    if x.dtype != FLOAT32 or not isinstance(width, int) or not width or e.g.opset < (17 if made.centered else 23):
        return e.decomposed(node)
    y, scale = e.absorb(node.output, "mul", lambda scale: math.prod(scale.shape[:-1]) == 1)
    operands = [np.broadcast_to(np.float32(1) if scale is None else scale.ravel(), width)]
    if made.centered:
        y, offset = take_bias(e, y)
        operands += [] if offset is None else [offset]
    op = "LayerNormalization" if made.centered else "RMSNormalization"
    (rows,), restore = e.rowwise(y, [x], _rows_last(e, x))
    return e.hold(y, restore(e.g.op(op, rows, *operands, axis=-1, epsilon=float(made.epsilon))))


@emits(p.Attention)
def attention(e: Emitter, node: Node, q: Value, k: Value, v: Value, *bias: Value) -> Any:
    g, y, scale = e.g, node.output, float(node.typed(p.Attention).scale)
    heads = [x.shape[1] for x in (q, k, v)]
    plain = q.shape[:2] == k.shape[:2] == v.shape[:2] and dims.is_static([*heads, q.shape[3], v.shape[3]])
    if g.opset < 23 or y.dtype != FLOAT32 or not plain or scale <= 0:
        scores = g.op("MatMul", e[q], e.ordered(k, (0, 1, 3, 2))) * scale
        return g.op("MatMul", g.op("Softmax", scores + e[bias[0]] if bias else scores, axis=-1), e[v])
    masks = [_mask(e, e[mask]).expand(e.sizes((1, 1, q.shape[2], k.shape[2]))) for mask in bias]
    if any(e.order_of(x) != HEADS_INSIDE for x in (q, k, v)):
        return g.op("Attention", e[q], e[k], e[v], *masks, scale=scale)
    joined = [e.reshape(e.ordered(x, HEADS_INSIDE), permuted(x.shape, HEADS_INSIDE), _joined(x)) for x in (q, k, v)]
    mixed = g.op("Attention", *joined, *masks, scale=scale, q_num_heads=heads[0], kv_num_heads=heads[0])
    return Ordered(e.reshape(mixed, _joined(y), permuted(y.shape, HEADS_INSIDE)), HEADS_INSIDE)


def _joined(x: Value) -> Shape:
    batch, heads, length, depth = x.shape
    return batch, length, heads * depth


def _mask(e: Emitter, bias: Tensor) -> Tensor:
    """ONNX Runtime gives zeros for a row that is all the lowest float or below. Softmax gives equal shares, or NaN."""
    g = e.g
    raised = g.where(bias.equals(LOWEST), np.nextafter(LOWEST, np.float32(0)), bias)
    return g.where(g.reduce("Max", bias, [-1], True).equals(-math.inf), math.nan, raised)


@emits(Recurrent)
def recurrent(e: Emitter, node: Node, *inputs: Value) -> Any:
    made, (x, input_weights, weights, bias, lengths, *state) = node.typed(Recurrent), inputs
    attrs = {"linear_before_reset": int(made.reset_after)} if made.cell == "GRU" else {}
    e.require(dims.nonnegative(x.shape[0] - 1) & dims.nonnegative(x.shape[1] - 1), "the sequences are empty")
    for given in (x, *state):
        source = given.inputs[0] if given.made_by(p.BroadcastTo) else given
        if not given.made_by(Recurrent) and (source.const is None or np.isnan(source.const).any()):
            total = e.g.op("ReduceL1", e.ordered(given, e.order_of(given)), keepdims=0)
            e.g.check(total >= 0, f"ONNX Runtime's {made.cell} would turn NaN into numbers")
    operands = [e[x], e[input_weights], e[weights], e[bias], e[lengths] if made.masked else None]
    operands += [e[start].unsqueeze(0) for start in state]
    steps, *last = e.g.ops(made.cell, [FLOAT32] * len(node.outputs), *operands, hidden_size=weights.shape[-1], **attrs)
    return [e.g.op("Squeeze", steps, [1]), *(e.g.op("Squeeze", end, [0]) for end in last)]


@emits(p.QuantizedMatMul, p.QuantizedConv)
def quantized_product(e: Emitter, node: Node, x: Value, weights: Value, scales: Value) -> Any:
    """In the QDQ form, which rounds halves to even. The weights keep their 8 bits in the file in any case."""
    if not e.exporting:
        raise UnsupportedError("ONNX rounds halves differently")
    g, made, rank = e.g, node.primitive, weights.rank
    grid: tuple[Any, ...] = made.grid  # type: ignore[attr-defined]
    is_conv = isinstance(made, p.QuantizedConv)
    order = channels_first(x.rank) if is_conv else tuple(range(x.rank))
    axes = (rank - 1, rank - 2, *range(rank - 2)) if is_conv else tuple(range(rank))
    if grid and Grid(*grid).count == 256:
        step, zero = np.float32(Grid(*grid).step), np.uint8(Grid(*grid).zero)
        whole = g.op("QuantizeLinear", e.ordered(x, order), step, zero, dtype=dtypes.UINT8)
        rounded = g.op("DequantizeLinear", whole, step, zero, dtype=FLOAT32)
        # With signed weights, ONNX Runtime's sums overflow on x86 processors that lack VNNI.
        assert weights.const is not None
        levels = g.constant(weights.const.transpose(axes).view(np.uint8) ^ np.uint8(128))
        zeros = np.full(int(scales.size), 128, np.uint8)
        restored = g.op("DequantizeLinear", levels, e[scales], zeros, dtype=FLOAT32, axis=0 if is_conv else 1)
    else:
        rounding = p.FakeQuantize(grid, 0 if grid else x.rank - 1 if is_conv else 1)
        stand_in = Value(x.builder, x.type)
        e.hold(stand_in, e.composed(rounding.decompose, x))
        rounded = e.ordered(stand_in, order)
        factors = e[scales].unsqueeze(*range(1, rank)) if is_conv else e[scales]
        restored = e.ordered(weights, axes).cast(FLOAT32) * factors
    if isinstance(made, p.QuantizedConv):
        return convolve(e, made.conv, [(rounded, restored)], x.shape[1:-1], weights.shape[:-2], node.output)
    return g.op("MatMul", rounded, restored)


@emits("linalg.determinant")
def determinant(e: Emitter, node: Node, x: Value) -> Any:
    return e.g.op("Det", e[x])


@emits("linalg.inverse")
def inverse(e: Emitter, node: Node, x: Value) -> Any:
    """Gauss-Jordan elimination with partial pivoting, in float64."""
    g, size = e.g, x.shape[-1]
    rows = g.iota(e.size(size)).unsqueeze(1)
    identity = rows.equals(g.iota(e.size(size))).cast(FLOAT64).expand(e.sizes(x.shape))

    def eliminate(column: Tensor, both: Tensor) -> list[Tensor]:
        def entries(matrix: Tensor) -> Tensor:
            return matrix.take(column, -1).unsqueeze(-1)

        best = g.op("ArgMax", g.where(rows >= column, g.op("Abs", entries(both)), -1), axis=-2)
        pivot = g.reduce("Sum", g.where(rows.equals(best), both, 0), [-2], True)
        g.check(~entries(pivot).equals(0), "the matrix is not invertible")
        swapped = g.where(rows.equals(best), both.take(column, -2).unsqueeze(-2), both)
        unit = pivot / entries(pivot)
        return [g.where(rows.equals(column), unit, swapped - entries(swapped) * unit)]

    (both,) = g.loop(e.scalar(size), [g.concat(e[x].cast(FLOAT64), identity, axis=-1)], eliminate)
    return both.part(-1, e.size(size), None)
