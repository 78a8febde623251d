"""Ops that change a part of a variable."""

from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.kernels.updates import divide_rows
from unflow.ops.families.gathering import scatter_rows
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

COMBINERS = {"Update": "set", "Add": "add", "Sub": "add", "Mul": "mul", "Min": "min", "Max": "max"}
KINDS = ("", "Resource")


def _written(b: Lowering, op: str, variable: Value, value: Value) -> Value | None:
    b.state.write(variable, value)
    return None if op.startswith("Resource") else variable


@lowers(*(f"{kind}Scatter{name}" for kind in KINDS for name in (*COMBINERS, "Div")), writes=True)
def scatter(b: Lowering, variable: Value, indices: Value, updates: Value, *, op: str) -> Value | None:
    old, name = b.state.read(variable), op.partition("Scatter")[2]
    if not (indices.is_ranked and updates.is_ranked):
        indices, updates = (b.with_rank(b.op("Reshape", x, b.const([-1])), 1) for x in (indices, updates))
        shape = indices.shape + old.shape[1:]
        updates = b.reshape(b.broadcast_to(updates, [dims.product(shape)]), shape)
    rows = b.checked(indices, old.shape[0])
    if not updates.rank:
        updates = b.broadcast_to(updates, rows.shape + old.shape[1:])
    if name != "Div":
        updates = -updates if name == "Sub" else updates
        return _written(b, op, variable, scatter_rows(b, COMBINERS[name], old, rows, updates))
    divisors = b.reshape(b.with_shape(updates, rows.shape + old.shape[1:]), (rows.size, *old.shape[1:]))
    (new,) = b.kernel(divide_rows, old, b.reshape(rows, (rows.size,)), divisors, results=[old.type])
    return _written(b, op, variable, new)


@lowers(*(f"{kind}ScatterNd{name}" for kind in KINDS for name in ("Update", "Add", "Sub", "Min", "Max")), writes=True)
def scatter_nd(
    b: Lowering, variable: Value, indices: Value, updates: Value, *, op: str, bad_indices_policy: str
) -> Value | None:
    name = "TensorScatter" + op.partition("ScatterNd")[2]
    new = b.op(name, b.state.read(variable), indices, updates, bad_indices_policy=bad_indices_policy)
    return _written(b, op, variable, new)


@lowers("StridedSliceAssign", "ResourceStridedSliceAssign", writes=True)
def assign_slice(
    b: Lowering, variable: Value, *operands: Value, op: str,
    begin_mask: int, end_mask: int, ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int,
) -> Value | None:  # fmt: skip
    new = b.op(
        "TensorStridedSliceUpdate", b.state.read(variable), *operands, begin_mask=begin_mask, end_mask=end_mask,
        ellipsis_mask=ellipsis_mask, new_axis_mask=new_axis_mask, shrink_axis_mask=shrink_axis_mask,
    )  # fmt: skip
    return _written(b, op, variable, new)


@lowers("CountUpTo", "ResourceCountUpTo", writes=True)
def count_up(b: Lowering, variable: Value, *, limit: int) -> Value:
    old = b.with_rank(b.state.read(variable), 0)
    b.check(old < limit, f"the counter has reached its limit of {limit}")
    b.state.write(variable, old + 1)
    return old
