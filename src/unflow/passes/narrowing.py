"""Computes only the part of a tensor that its readers take.

Demand flows backwards from slices, and from windows of one element that stride, through the nodes that treat the
positions along an axis separately. Where the readers of a value disagree about an axis, all of it is computed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Size
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.neural import Windowed
from unflow.ir.rebuild import Rebuilder
from unflow.passes.matching import may_raise


class Span(NamedTuple):
    start: Size
    size: Size
    step: int


Part = dict[int, Span]  # by axis; the other axes are whole
Sources = dict[int, int]  # for each operand that has an axis of the result, where it has it


class Plan(NamedTuple):
    """The part of its result that a node computes, and the parts of its operands that it reads for that."""

    computes: Part
    reads: list[Part]


def _broadcast_sources(node: Node, axis: int, operands: Sequence[int]) -> Sources | None:
    sources = {}
    for position in operands:
        x = node.inputs[position]
        if (own := axis - node.output.rank + x.rank) >= 0 and x.shape[own] != 1:
            if x.shape[own] != node.output.shape[axis]:
                return None  # only a run tells whether it broadcasts
            sources[position] = own
    return sources


def _sources(node: Node, axis: int) -> Sources | None:
    """None if positions along this axis of the result do not come from the same positions of the operands."""
    primitive, y, every = node.primitive, node.output, range(len(node.inputs))
    if isinstance(primitive, (p.Elementwise, p.Cast, p.BroadcastTo)):
        return None if may_raise(y) else _broadcast_sources(node, axis, every)
    if isinstance(primitive, p.MatMul):
        return _broadcast_sources(node, axis, every if axis < y.rank - 2 else [axis - y.rank + 2])
    if isinstance(primitive, p.Attention):
        return _broadcast_sources(node, axis, every if axis < 2 else [0, *every[3:]] if axis == 2 else [2])
    if isinstance(primitive, p.Transpose):
        return {0: primitive.perm[axis]}
    if isinstance(primitive, p.Concat):
        return None if axis == primitive.axis else dict.fromkeys(every, axis)
    if isinstance(primitive, p.Take):
        inner, depth = axis - primitive.axis, node.inputs[1].rank
        return {0: axis} if inner < 0 else {1: inner} if inner < depth else {0: axis - depth + 1}
    if isinstance(primitive, p.Reshape):
        shape, place = node.inputs[0].shape, _place(y.shape, axis)
        return next(({0: own} for own in range(len(shape)) if _place(shape, own) == place), None)
    separate = (
        (isinstance(primitive, (p.Softmax, p.Normalize, p.FFT)) and axis < y.rank - 1)
        or (isinstance(primitive, p.FakeQuantize) and axis < y.rank - primitive.axes)
        or (isinstance(primitive, p.Reduce) and axis not in primitive.axes)
        or (isinstance(primitive, p.Pad) and primitive.pads[axis] == (0, 0))
        or (isinstance(primitive, Windowed) and axis == 0)
    )
    return {0: axis} if separate else None


def _place(shape: Sequence[Size], axis: int) -> tuple[Size, Size, Size]:
    return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])


def _plan(node: Node, wanted: Part) -> Plan:
    primitive = node.primitive
    plan = Plan({}, [{} for _ in node.inputs])
    if isinstance(primitive, p.Slice):
        for axis, span in enumerate(map(Span, primitive.starts, primitive.shape, primitive.steps)):
            if span != (0, node.inputs[0].shape[axis], 1):
                plan.reads[0][axis] = span
            elif axis in wanted:
                plan.reads[0][axis] = plan.computes[axis] = wanted[axis]
        return plan
    for axis, span in wanted.items():
        # An axis of size 1 cannot be told from one that broadcasts.
        if node.output.shape[axis] != 1 and (sources := _sources(node, axis)) is not None:
            plan.computes[axis] = span
            for position, own in sources.items():
                plan.reads[position][own] = span
    if isinstance(primitive, (p.Conv, p.Pool)):
        _plan_windows(node, primitive, wanted, plan)
    return plan


def _plan_windows(node: Node, primitive: p.Conv | p.Pool, wanted: Part, plan: Plan) -> None:
    window = primitive.window if isinstance(primitive, p.Pool) else node.inputs[1].shape
    for axis, (size, stride, padding) in enumerate(zip(primitive.size, primitive.strides, primitive.padding), 1):
        if axis in wanted and wanted[axis].start == 0:
            plan.computes[axis] = wanted[axis]
            size, stride = wanted[axis].size, stride * wanted[axis].step
        inside = dims.proved(dims.nonnegative(node.inputs[0].shape[axis] - 1 - (size - 1) * stride))
        if window[axis - 1] == 1 and padding == 0 and stride > 1 and inside:
            plan.reads[0][axis] = Span(0, size, stride)


def _plans(function: Function) -> dict[Node, Plan]:
    """For the nodes that compute or read less than everything."""
    nodes = list(function.walk())
    regions = [function, *(region for node in nodes for region in node.regions)]
    # A slice in a region that does not run must not be checked, so no demand leaves a region.
    wanted: dict[Value, Part] = {value: {} for region in regions for value in (*region.results, *region.captures)}
    plans = {}
    for node in reversed(nodes):
        part = wanted.get(node.output, {}) if len(node.outputs) == 1 and not node.defines else {}
        reads: list[Part] = [{}] * len(node.inputs)
        if part or isinstance(node.primitive, (p.Slice, p.Conv, p.Pool)):
            plan = _plan(node, part)
            if plan.computes or any(plan.reads):
                plans[node], reads = plan, plan.reads
        for x, read in zip(node.inputs, reads):
            # A span moves to earlier nodes, so it must be known from the start.
            known = {a: span for a, span in read.items() if span.step > 0 and dims.symbols_of(span) <= function.binds}
            wanted[x] = {a: span for a, span in wanted.get(x, known).items() if known.get(a) == span}
    return plans


class _Narrower(Rebuilder):
    """A value that is computed in part is mapped to that part."""

    def __init__(self, plans: dict[Node, Plan]) -> None:
        super().__init__()
        self.plans = plans

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if node not in self.plans:
            return super().visit(node, inputs)
        computes, reads = self.plans[node]
        missing = [
            {a: span for a, span in read.items() if a not in self._held(x)} for x, read in zip(node.inputs, reads)
        ]
        primitive: Any = node.primitive
        shape = tuple(computes[a].size if a in computes else size for a, size in enumerate(node.output.shape))
        if isinstance(primitive, (p.Conv, p.Pool)):
            strides = (
                1 if axis in self._held(node.inputs[0]) else stride * (computes[axis].step if axis in computes else 1)
                for axis, stride in enumerate(primitive.strides, 1)
            )
            primitive = primitive.replace(size=shape[1:-1], strides=tuple(strides))
            missing[0] = {axis: span for axis, span in missing[0].items() if axis == 0}
        elif isinstance(primitive, (p.Reshape, p.BroadcastTo)):
            primitive = primitive.replace(shape=shape)
        operands = [self._cut(x, part) for x, part in zip(inputs, missing)]
        result = operands[0] if isinstance(primitive, p.Slice) else self.b.emit(primitive, *operands)
        return [self.b.reshape(result, shape)]

    def _held(self, x: Value) -> Part:
        return self.plans[x.node].computes if x.node in self.plans else {}

    def _cut(self, x: Value, part: Part) -> Value:
        if not part:
            return x
        return self.b.slice(x, *zip(*(part.get(axis, (0, size, 1)) for axis, size in enumerate(x.shape))))


def narrow(function: Function) -> Function:
    plans = _plans(function)
    return _Narrower(plans).run(function) if any(plan.computes for plan in plans.values()) else function
