"""Elementwise ops and data movement, which become expressions and views."""

from collections.abc import Sequence

from unflow.backends.native.kernels import scalar
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.tensors import Access, Expr, Tensor
from unflow.core import dtypes
from unflow.core.dtypes import INT64, DType
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Node, Value
from unflow.ir.primitives.elementwise import only_element

SMALL_POWERS = (2, 3, 4)


def expanded(plan: Planner, value: Value, shape: Shape) -> Tensor:
    """A value broadcast. What takes work is computed first, not once for each copy."""
    tensor = plan[value]
    grows = [size for size in shape if size != 1] != [size for size in value.shape if size != 1]
    if grows and (tensor.pending or (tensor.expr.args and value.size != 1) or tensor.expr.weight > 4):
        tensor = plan.stored(value)
    return tensor.broadcast(shape)


def _decline_function(node: Node) -> str | None:
    op, dtype = node.typed(p.Elementwise).op, node.inputs[-1].dtype
    return None if op in scalar.functions(dtype) else f"{op} on {dtypes.name_of(dtype)} has no native code"


@plans(p.Elementwise, decline=_decline_function, lazy=True)
def elementwise(plan: Planner, node: Node, *inputs: Value) -> Tensor:
    op, dtype = node.typed(p.Elementwise).op, node.output.dtype
    first, *rest = (expanded(plan, value, node.output.shape) for value in inputs)
    second = only_element(inputs[-1])
    if op == "pow" and second in SMALL_POWERS:
        result = first
        for _ in range(int(second) - 1):
            result = result.apply("mul", dtype, first)
        return result
    if op == "mul" and dtype == dtypes.FLOAT32:
        for x, gate in ((first, rest[0]), (rest[0], first)):
            if gate.expr.op == "sigmoid" and gate.expr.args == (x.expr,):
                return x.apply("swish", dtype)
    if op in scalar.DIVISIONS and dtypes.is_integer(dtype) and not second:
        return first.apply(op, dtype, *rest, detail=plan.fault("integer division by zero"))
    return first.apply(op, dtype, *rest)


def _decline_cast(node: Node) -> str | None:
    if any(dtypes.is_complex(value.dtype) for value in (*node.inputs, node.output)):
        return "complex casts have no native code"
    return None


@plans(p.Cast, decline=_decline_cast, lazy=True)
def cast(plan: Planner, node: Node, x: Value) -> Tensor:
    return _as(plan[x], node.output.dtype)


def _as(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.apply("cast", dtype)


def _decline_bitcast(node: Node) -> str | None:
    types = node.inputs[0].dtype, node.output.dtype
    return None if types[0].itemsize == types[1].itemsize and dtypes.BOOL not in types else "the element size changes"


@plans(p.Bitcast, decline=_decline_bitcast, lazy=True)
def bitcast(plan: Planner, node: Node, x: Value) -> Tensor:
    return plan[x].apply("bitcast", node.output.dtype)


@plans(p.CheckIndex, lazy=True)
def check_index(plan: Planner, node: Node, index: Value) -> Tensor:
    return plan[index].apply("check", index.dtype, detail=(plan.fault(node.primitive), node.typed(p.CheckIndex).limit))


@plans(p.Iota, lazy=True)
def iota(plan: Planner, node: Node) -> Tensor:
    return _as(Tensor.view(None, INT64, node.output.shape), node.output.dtype)


@plans(p.FromDims)
def from_dims(plan: Planner, node: Node) -> Tensor:
    sizes, result = node.typed(p.FromDims).elements, node.output
    if len(sizes) == 1:
        return _as(Tensor.of_size(sizes[0], result.shape), result.dtype)
    flat = plan.buffer(result.dtype, [len(sizes)])
    for position, size in enumerate(sizes):
        plan.store(_as(Tensor.of_size(size, (1,)), result.dtype), flat.along(0, position, 1))
    return flat.as_shape(result.shape)


@plans(p.Reshape, lazy=True)
def reshape(plan: Planner, node: Node, x: Value) -> Tensor:
    shape = node.output.shape
    if view := plan[x].reshaped(shape):
        return view
    if inside := (home := plan.home(node.output)).reshaped(x.shape):
        plan.store(plan[x], inside)
        return home
    return plan.copy(plan[x]).as_shape(shape)


@plans(p.Transpose, lazy=True)
def transpose(plan: Planner, node: Node, x: Value) -> Tensor:
    tensor = plan.stored(x) if plan[x].expr.args else plan.ready(x)
    return tensor.transposed(node.typed(p.Transpose).perm)


@plans(p.BroadcastTo, lazy=True)
def broadcast_to(plan: Planner, node: Node, x: Value) -> Tensor:
    return expanded(plan, x, node.output.shape)


@plans(p.Slice, lazy=True)
def slice_(plan: Planner, node: Node, x: Value) -> Tensor:
    # Elements that are cut off must still pass their checks.
    can_fail = any(expr.op in ("check", *scalar.DIVISIONS) and expr.detail for expr in plan[x].expr.walk())
    return (plan.stored(x) if can_fail else plan.ready(x)).sliced(*node.primitive.attrs)


@plans(p.Take, lazy=True)
def take(plan: Planner, node: Node, x: Value, index: Value) -> Tensor:
    axis, shape = node.typed(p.Take).axis, node.output.shape
    table, after = plan.stored(x), x.rank - axis - 1
    buffer, offset, strides = table.access
    once = axis == 0 and after < 2 and 0 not in shape  # each index is then computed once, for its row
    picks = plan.ready(index) if once or not plan[index].expr.args else plan.stored(index)
    picks = picks.restride(shape, lambda a: (a.offset, [*[0] * axis, *a.strides, *[0] * after]))
    access = Access(buffer, offset, (*strides[:axis], *[0] * index.rank, *strides[axis + 1 :]))
    return Tensor(shape, Expr("gather", x.dtype, (picks.expr,), access, (strides[axis], x.shape[axis])))


@plans(p.Concat)
def concat(plan: Planner, node: Node, *parts: Value) -> Tensor:
    axis, home = node.typed(p.Concat).axis, plan.home(node.output)
    start: Size = 0
    for part in parts:
        plan.store(plan[part], home.along(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return home


@plans(p.Pad)
def pad(plan: Planner, node: Node, x: Value, fill: Value) -> Tensor:
    lows = [low for low, _ in node.typed(p.Pad).pads]
    return padded(plan, plan[x], lows, plan.ready(fill), plan.home(node.output))


def padded(plan: Planner, x: Tensor, lows: Sequence[Size], fill: Tensor, destination: Tensor) -> Tensor:
    inside = destination
    for axis, (low, size) in enumerate(zip(lows, x.shape)):
        for border in (inside.along(axis, 0, low), inside.along(axis, low + size, inside.shape[axis] - low - size)):
            plan.store(fill.broadcast(border.shape), border)
        inside = inside.along(axis, low, size)
    plan.store(x, inside)
    return destination


@plans(p.UpdateSlice)
def update_slice(plan: Planner, node: Node, x: Value, block: Value) -> Tensor:
    plan.store(plan[x], home := plan.home(node.output))
    plan.store(plan[block], home.sliced(node.typed(p.UpdateSlice).starts, block.shape))
    return home
