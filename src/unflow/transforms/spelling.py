"""How TensorFlow's standard ops spell the primitives."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.core import dtypes
from unflow.graph import Tensor
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Node, Value
from unflow.ir.primitive import Primitive
from unflow.ir.types import TensorType
from unflow.ir.windows import Placement, place, span
from unflow.passes.matching import is_number, is_product, primitive_of, with_number

if TYPE_CHECKING:
    from unflow.transforms.raising import Raiser

Spelling = Callable[..., Tensor]  # a raiser, the result and the operands
SPELLINGS: dict[type[Primitive], Spelling] = {}

FLOATS = (dtypes.FLOAT32, dtypes.FLOAT64)
NUMBERS = (*FLOATS, dtypes.INT32, dtypes.INT64)
ON_NUMBERS = {
    "neg": "Neg", "abs": "Abs", "add": "AddV2", "sub": "Sub", "mul": "Mul", "floordiv": "FloorDiv", "mod": "FloorMod",
    "max": "Maximum", "min": "Minimum", "equal": "Equal", "not_equal": "NotEqual", "less": "Less",
    "less_equal": "LessEqual", "select": "SelectV2",
}  # fmt: skip
ON_FLOATS = ON_NUMBERS | {
    "div": "RealDiv", "pow": "Pow", "floor": "Floor", "ceil": "Ceil", "round": "Rint", "sqrt": "Sqrt", "rsqrt": "Rsqrt",
    "exp": "Exp", "log": "Log", "log1p": "Log1p", "sin": "Sin", "cos": "Cos", "tanh": "Tanh", "sigmoid": "Sigmoid",
    "erf": "Erf", "erfc": "Erfc",
}  # fmt: skip
ON_BOOLEANS = {"and": "LogicalAnd", "or": "LogicalOr", "not": "LogicalNot", "select": "SelectV2"}
REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "max": "Max", "min": "Min"}
MAX_RANK = 5  # TensorFlow's kernels that broadcast stop here, and those that move data at 8


def can_spell(node: Node) -> bool:
    """Whether TensorFlow has kernels for the node, and for what the portable passes may make of it."""
    primitive = node.primitive
    if isinstance(primitive, (p.Require, p.ToDims)):
        return True
    values = (*node.inputs, *node.outputs)
    if not all(isinstance(x.type, TensorType) and x.dtype in (*NUMBERS, dtypes.BOOL) for x in values):
        return False
    limit = 8 if isinstance(primitive, (p.Reshape, p.Transpose)) else MAX_RANK
    if any(len(x.type.sizes) > limit for x in values):
        return False
    dtype = node.inputs[-1].dtype if node.inputs else None
    if isinstance(primitive, p.Elementwise):
        return primitive.op in _functions(node.output)
    if isinstance(primitive, p.Reduce):
        return dtype in NUMBERS
    if isinstance(primitive, p.Pool):
        return primitive.op == "max" and node.output.rank == 4 and dtype == dtypes.FLOAT32
    if isinstance(primitive, (p.Conv, p.ConvTranspose)):
        plain = node.output.rank == 4 and dtype == dtypes.FLOAT32 and dims.is_static(node.inputs[1].shape)
        return plain and (isinstance(primitive, p.Conv) or _transposed_padding(node.output) is not None)
    return type(primitive) in SPELLINGS and (dtype in FLOATS or not isinstance(primitive, p.MatMul))


def spells(kind: type[Primitive]) -> Callable[[Spelling], Spelling]:
    return lambda spelling: SPELLINGS.setdefault(kind, spelling)


def _functions(y: Value) -> dict[str, str]:
    dtype = y.inputs[-1].dtype
    return ON_FLOATS if dtype in FLOATS else ON_BOOLEANS if dtype == dtypes.BOOL else ON_NUMBERS


@spells(p.Elementwise)
def elementwise(r: Raiser, y: Value, *operands: Value) -> Tensor:
    """TensorFlow fuses `BiasAdd` and the rectifiers into the product before them."""
    op, x = primitive_of(y).op, operands[0]
    if op == "add" and is_product(x) and operands[1].const is not None and operands[1].shape == x.shape[-1:]:
        return r.op("BiasAdd", *operands)
    if y.node and y.node.origin and y.node.origin.op in ("Relu", "Relu6"):  # some builds let these drop NaN
        if op == "max" and x.shape == y.shape and is_number(operands[1], 0):
            return r.op("Relu", x)
        if with_number(y, "min") and is_number(operands[1], 6) and with_number(x, "max") and is_number(x.inputs[1], 0):
            return r.op("Relu6", x.inputs[0])
    return r.op(_functions(y)[op], *operands)


@spells(p.Cast)
def cast(r: Raiser, y: Value, x: Value) -> Tensor:
    return r.op("Cast", x, DstT=y.dtype)


@spells(p.Reshape)
def reshape(r: Raiser, y: Value, x: Value) -> Tensor:
    if (summary := x.made_by(p.Reduce)) and y.shape == tuple(s for a, s in enumerate(x.shape) if a not in summary.axes):
        return r.op(REDUCTIONS[summary.op], x.inputs[0], r.sizes(summary.axes))
    fixed = [size for size in y.shape if isinstance(size, int)]
    if len(fixed) == y.rank - 1 and all(fixed):
        return r.op("Reshape", x, r.sizes([size if isinstance(size, int) else -1 for size in y.shape]))
    for axis in range(y.rank):
        if y.shape == (*x.shape[:axis], 1, *x.shape[axis:]):
            return r.op("ExpandDims", x, r.size(axis))
    return r.op("Reshape", x, r.sizes(y.shape))


@spells(p.Transpose)
def transpose(r: Raiser, y: Value, x: Value) -> Tensor:
    return r.op("Transpose", x, r.sizes(primitive_of(y).perm))


@spells(p.BroadcastTo)
def broadcast_to(r: Raiser, y: Value, x: Value) -> Tensor:
    return r.op("BroadcastTo", x, r.sizes(y.shape)) if x.rank else r.op("Fill", r.sizes(y.shape), x)


@spells(p.Slice)
def strided_slice(r: Raiser, y: Value, x: Value) -> Tensor:
    cut = primitive_of(y)
    begins, ends, whole = [], [], 0
    for axis, (start, size, step, limit) in enumerate(zip(cut.starts, cut.shape, cut.steps, x.shape)):
        end = start + size * step
        if (start, size, step) == (0, limit, 1):
            whole, end = whole | 1 << axis, 0
        elif step < 0:  # a negative end counts from the back
            end = dims.select(dims.nonnegative(end), end, -limit - 1)
        begins.append(start)
        ends.append(end)
    return r.op("StridedSlice", x, r.sizes(begins), r.sizes(ends), r.sizes(cut.steps), begin_mask=whole, end_mask=whole)


@spells(p.Concat)
def concat(r: Raiser, y: Value, *parts: Value) -> Tensor:
    return r.op("ConcatV2", list(parts), r.constant(np.int32(primitive_of(y).axis)))


@spells(p.Pad)
def pad(r: Raiser, y: Value, x: Value, fill: Value) -> Tensor:
    pads = r.size_pairs(primitive_of(y).pads)
    return (
        r.op("Pad", x, pads)
        if fill.const is not None and not any(fill.const.tobytes())
        else r.op("PadV2", x, pads, fill)
    )


@spells(p.Take)
def take(r: Raiser, y: Value, x: Value, index: Value) -> Tensor:
    axis = primitive_of(y).axis
    checked = index.made_by(p.CheckIndex)
    is_implied = checked is not None and checked.limit == x.shape[axis]
    return r.op("GatherV2", x, index.inputs[0] if is_implied else index, r.size(axis))


@spells(p.CheckIndex)
def check_index(r: Raiser, y: Value, index: Value) -> Tensor:
    positions = r.op("Range", r.size(0), r.size(primitive_of(y).limit), r.size(1))
    return r.op("Cast", r.op("GatherV2", positions, index, r.size(0)), DstT=y.dtype)


@spells(p.Iota)
def iota(r: Raiser, y: Value) -> Tensor:
    return r.converted(r.op("Range", r.size(0), r.size(y.shape[0]), r.size(1)), y.dtype)


@spells(p.FromDims)
def from_dims(r: Raiser, y: Value) -> Tensor:
    elements = primitive_of(y).elements
    flat = r.sizes(elements) if y.rank else r.size(elements[0])
    return r.converted(flat if y.rank < 2 else r.op("Reshape", flat, r.sizes(y.shape)), y.dtype)


@spells(p.Refine)
def refine(r: Raiser, y: Value, x: Value) -> Tensor:
    return r.op("EnsureShape", x, shape=(None,) * y.rank)


@spells(p.Reduce)
def reduce(r: Raiser, y: Value, x: Value) -> Tensor:
    primitive = primitive_of(y)
    return r.op(REDUCTIONS[primitive.op], x, r.sizes(primitive.axes), keep_dims=True)


@spells(p.MatMul)
def matmul(r: Raiser, y: Value, *operands: Value) -> Tensor:
    swap = [p.Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2)) for x in operands]
    flips = [x.made_by(p.Transpose) == swapped for x, swapped in zip(operands, swap)]
    a, b = (x.inputs[0] if flipped else x for x, flipped in zip(operands, flips))
    if y.rank == 2:
        return r.op("MatMul", a, b, transpose_a=flips[0], transpose_b=flips[1])
    return r.op("BatchMatMulV2", a, b, adj_x=flips[0], adj_y=flips[1])


@spells(p.Softmax)
def softmax(r: Raiser, y: Value, x: Value) -> Tensor:
    return r.op("Softmax", x)


def _placement(y: Value) -> Placement:
    return Placement(*primitive_of(y).attrs[:4])


def _named_padding(at: Placement, extent: Shape, window: Shape) -> str | None:
    return next(
        (name for name in ("VALID", "SAME") if place(extent, window, at.strides, at.dilations, name) == at), None
    )


def _explicit(pads: Sequence[tuple[Size, Size]]) -> dict[str, Any]:
    return {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *(int(size) for pair in pads for size in pair), 0, 0)}


def _slid(r: Raiser, y: Value, window: Shape, fill: float, slide: Callable[..., Tensor]) -> Tensor:
    """`slide(image, **padding)`, with as little padding and cropping around it as the placement allows."""
    x, at = y.inputs[0], _placement(y)
    extent = x.shape[1:-1]
    if name := _named_padding(at, extent, window):
        return slide(x, padding=name)
    pads = at.pads(extent, window)
    if dims.is_static(size for pair in pads for size in pair):
        result = slide(x, **_explicit(pads))
    else:
        border = r.constant(np.asarray(fill, y.dtype))
        result = slide(r.op("PadV2", x, r.size_pairs([(0, 0), *pads, (0, 0)]), border), padding="VALID")
    return result if place(extent, window, at.strides, at.dilations, pads).size == at.size else _cropped(r, result, y)


def _cropped(r: Raiser, image: Tensor, y: Value) -> Tensor:
    return r.op("Slice", image, r.sizes([0] * 4), r.sizes([-1, *y.shape[1:-1], -1]))


@spells(p.Pool)
def max_pool(r: Raiser, y: Value, x: Value) -> Tensor:
    pool = primitive_of(y)
    attrs = {"ksize": (1, *pool.window, 1), "strides": (1, *pool.strides, 1)}
    return _slid(r, y, pool.window, -np.inf, lambda image, **padding: r.op("MaxPool", image, **attrs, **padding))


@spells(p.Conv)
def conv(r: Raiser, y: Value, x: Value, weights: Value) -> Tensor:
    primitive, window = primitive_of(y), weights.shape[:2]
    attrs = {"strides": (1, *primitive.strides, 1), "dilations": (1, *primitive.dilations, 1)}
    is_dilated = set(primitive.dilations) != {1}
    # The depthwise op takes one stride and, on a CPU, no dilation. Conv2D takes any groups, but slowly.
    strides_fit = set(primitive.strides) == {1 if is_dilated else primitive.strides[0]}
    if primitive.groups == 1 or weights.shape[2] != 1 or not strides_fit:
        return _slid(r, y, window, 0, lambda image, **padding: r.op("Conv2D", image, weights, **attrs, **padding))
    filters = r.reshaped(weights, (*window, primitive.groups, weights.shape[3] // primitive.groups))

    def depthwise(image: Value | Tensor, **padding: Any) -> Tensor:
        return r.op("DepthwiseConv2dNative", image, filters, strides=attrs["strides"], **padding)

    if not is_dilated:
        return _slid(r, y, window, 0, depthwise)
    pads, crops = [], []
    for (low, high), extent, size, taps, rate in zip(
        _placement(y).pads(x.shape[1:-1], window), x.shape[1:], primitive.size, window, primitive.dilations
    ):
        high += -(low + extent + high) % rate
        pads.append((low, high))
        crops.append((0, low + extent + high - span(taps, rate) + 1 - size))
    rates = r.sizes(primitive.dilations)
    blocks = depthwise(r.op("SpaceToBatchND", x, rates, r.size_pairs(pads)), padding="VALID")
    return r.op("BatchToSpaceND", blocks, rates, r.size_pairs(crops))


def _transposed_padding(y: Value) -> dict[str, Any] | None:
    """That of the convolution from the result to the operand."""
    x, weights = y.inputs
    at = _placement(y)._replace(size=x.shape[1:-1])
    name = _named_padding(at, y.shape[1:-1], weights.shape[:2])
    return {"padding": name} if name and set(at.dilations) == {1} else None


@spells(p.ConvTranspose)
def conv_transpose(r: Raiser, y: Value, x: Value, weights: Value) -> Tensor:
    if weights.const is not None:
        filters = r.constant(weights.const.swapaxes(2, 3))
    else:
        filters = r.op("Transpose", weights, r.sizes((0, 1, 3, 2)))
    shape, strides = r.converted(r.sizes(y.shape), dtypes.INT32), (1, *primitive_of(y).strides, 1)
    return r.op("Conv2DBackpropInput", shape, filters, x, strides=strides, **(_transposed_padding(y) or {}))
