"""Checks, branches and loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.backends.onnx.emitter import Emitter, emits
from unflow.backends.onnx.graph import Tensor
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, INT32, INT64, DType
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value


@emits(p.Require)
def require(e: Emitter, node: Node) -> Any:
    check = node.typed(p.Require)
    e.require(check.condition, check.message.replace("{}", "_"))
    return []


@emits(p.Assert)
def assert_(e: Emitter, node: Node, condition: Value, *details: Value) -> Any:
    e.g.check(e[condition], node.typed(p.Assert).message.replace("{}", "_"))
    return []


def _parameters(values: Sequence[Value]) -> list[tuple[DType, int | None]]:
    return [(value.dtype, value.rank) for value in values]


@emits(p.If)
def if_(e: Emitter, node: Node, choice: Value) -> Any:
    g = e.g
    # ONNX wants a result even where the IR has none: from a branch that only checks, or only fails.
    blanks = [g.constant(dtypes.zeros((0,) * y.rank, y.dtype)) for y in node.outputs] or [g.constant(True)]

    def branch(number: int) -> list[Tensor]:
        results = e.region(node.regions[number], [])
        if node.outputs and not results:  # of no particular shape, so that inference learns nothing from it
            unknown = e[choice].cast(INT64).reshape(1) * 0
            return [x.reshape(*[unknown] * y.rank) for x, y in zip(blanks, node.outputs)]
        return results or blanks

    def from_branch(number: int) -> list[Tensor]:
        if number == len(node.regions) - 1:
            return branch(number)
        taken = ~e[choice] if choice.dtype == BOOL else e[choice].equals(number)
        then, otherwise = g.body([], lambda: branch(number)), g.body([], lambda: from_branch(number + 1))
        return g.ops("If", then.dtypes, taken, then_branch=then, else_branch=otherwise)

    return from_branch(0)


@emits(p.While)
def while_(e: Emitter, node: Node, start: Value, *carried: Value) -> Any:
    g, (region,) = e.g, node.regions
    if not carried:
        raise UnsupportedError("an ONNX loop must carry a value")
    parameters = [(INT64, 0), (BOOL, 0), *_parameters(region.parameters)]
    body = g.body(parameters, lambda number, go, *values: e.region(region, values))
    return g.ops("Loop", body.dtypes[1:], None, e[start], *(e[x] for x in carried), body=body)


@emits(p.Scan)
def scan(e: Emitter, node: Node, *inputs: Value) -> Any:
    g, made, (region,) = e.g, node.typed(p.Scan), node.regions
    counter, *parameters = region.parameters
    start, rows = [e[x] for x in inputs[: made.carried]], [e[x] for x in inputs[made.carried :]]
    if not node.outputs:
        raise UnsupportedError("an ONNX loop must give a value")
    sizes = [size for value in (*inputs, *node.outputs) for size in value.shape]
    is_full = all(dims.proved(dims.nonnegative(size - 1)) for size in sizes)  # which ONNX Runtime's Scan needs
    if (
        rows
        and is_full
        and counter not in region.users()
        and all(x.shape[0] == made.length for x in inputs[made.carried :])
    ):
        body = g.body(_parameters(parameters), lambda *values: e.region(region, [g.constant(0, INT32), *values]))
        return g.ops("Scan", body.dtypes, *start, *rows, body=body, num_scan_inputs=len(rows))

    def step(number: Tensor, go: Tensor, *carried: Tensor) -> list[Tensor]:
        return [go, *e.region(region, [number.cast(INT32), *carried, *(x[number] for x in rows)])]

    body = g.body([(INT64, 0), (BOOL, 0), *_parameters(parameters[: made.carried])], step)
    results = g.ops("Loop", body.dtypes[1:], e.scalar(made.length), np.True_, *start, body=body)
    stacks = zip(results[made.carried :], node.outputs[made.carried :])
    return [*results[: made.carried], *(x.reshape(e.sizes(y.shape)) for x, y in stacks)]
