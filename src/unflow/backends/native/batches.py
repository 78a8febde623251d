"""Decides whether a cluster can run on its batch a chunk at a time, and how large a chunk should be.

A thread then takes a chunk through all the layers: nothing waits for other threads, and the data stays in its cache.
"""

import math
from collections.abc import Sequence

from unflow.backends.native.planner import Planner
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Dim, Shape, Size
from unflow.ir.nodes import Function, Node, Value

# The host kernels, by name, in which row i of each result depends only on row i of the operands that have rows.
ROW_WISE_KERNELS: set[str] = set()

# Up to so many bytes of weights, reading them again costs a cycle for so many bytes, beside the work that hides it.
REFETCH_RATES = ((700_000, 256), (24_000_000, 48), (math.inf, 12))
Place = tuple[int, Size]  # the axis that the batch runs along, and how often it does so within that axis


class Entangled(Exception):
    """The items of the batch depend on one another, or on how many they are."""


def splitting(cluster: Function, plan: Planner) -> tuple[Dim, Size, list[Size]] | None:
    """The batch size's symbol; the cycles that each chunk costs, whatever its size; and the cycles of each step."""
    batch = next((v.shape[0] for v in cluster.results if v.rank and dims.as_symbol(v.shape[0])), None)
    if not isinstance(batch, Dim) or not _separable(cluster, batch) or any(v.dtype.hasobject for v in cluster.results):
        return None
    weights = sum(size for size, _ in plan.weights)
    refetching = weights // next(rate for most, rate in REFETCH_RATES if weights <= most)
    return batch, refetching + plan.schedule.overhead, plan.schedule.cycles


def _separable(cluster: Function, batch: Dim) -> bool:
    tracker = _Tracker(batch)
    try:
        for value in cluster.parameters:
            if tracker.mentioned(value.type.sizes):
                tracker.places[value] = tracker.leading(value)
        tracker.follow(cluster)
        return all(tracker.places.get(value) == tracker.leading(value) for value in cluster.results)
    except Entangled:
        return False


class _Tracker:
    def __init__(self, batch: Dim) -> None:
        self.batch = batch
        self.places: dict[Value, Place] = {}

    def mentioned(self, sizes: Sequence[object]) -> bool:
        return not dims.symbols_of(sizes).isdisjoint(self.batch.symbols)

    def leading(self, value: Value) -> Place:
        _ensure(value.is_ranked and value.shape[:1] == (self.batch,) and not self.mentioned(value.shape[1:]))
        return 0, 1

    def follow(self, function: Function) -> None:
        for node in function.nodes:
            if isinstance(node.primitive, p.Scan):
                self._scan(node, node.primitive)
            elif node.regions or isinstance(node.primitive, p.FromDims):
                _ensure(not isinstance(node.primitive, p.While) and node.symbols.isdisjoint(self.batch.symbols))
                _ensure(self.places.keys().isdisjoint(node.operands))
            else:
                for value in node.outputs:
                    if self.mentioned(value.shape) or not self.places.keys().isdisjoint(node.inputs):
                        self.places[value] = self._place(node, value.shape)

    def _axis(self, shape: Shape) -> int:
        axes = [axis for axis, size in enumerate(shape) if self.mentioned([size])]
        _ensure(len(axes) == 1 and not self.mentioned([dims.exact_div(shape[axes[0]], self.batch)]))
        return axes[0]

    def _place(self, node: Node, shape: Shape) -> Place:
        primitive, axis = node.primitive, self._axis(shape)
        given = [(value, *self.places[value]) for value in node.inputs if value in self.places]
        if not given:
            _ensure(isinstance(primitive, p.BroadcastTo))
            return axis, 1
        source, source_axis, repeats = given[0]
        if isinstance(primitive, p.Reshape):
            before = dims.product(source.shape[:source_axis]) * repeats
            repeats = dims.exact_div(before, dims.product(shape[:axis]))
            within = dims.exact_div(shape[axis], self.batch * repeats)
            _ensure(repeats * dims.product(shape[:axis]) == before and within * repeats * self.batch == shape[axis])
            return axis, repeats
        _ensure(all(value.shape[at] == shape[axis] and count == repeats for value, at, count in given))
        if isinstance(primitive, p.Transpose):
            return axis, repeats
        if isinstance(primitive, p.Take):
            _ensure(len(given) == 1 and (source is node.inputs[1] or source_axis != primitive.axis))
            return axis, repeats
        _ensure(all(value.rank - at == len(shape) - axis for value, at, _ in given) or isinstance(primitive, p.Kernel))
        _ensure(self._keeps_apart(node, axis, len(shape)))
        return axis, repeats

    def _keeps_apart(self, node: Node, axis: int, rank: int) -> bool:
        primitive = node.primitive
        if isinstance(primitive, (p.Elementwise, p.Cast, p.Bitcast, p.BroadcastTo, p.Reduce, p.ArgReduce)):
            return True  # reducing over the batch would have left no axis for it
        if isinstance(primitive, p.CheckIndex):
            return not self.mentioned([primitive.limit])
        if isinstance(primitive, p.Slice):
            return primitive.starts[axis] == 0 and primitive.steps[axis] == 1 and not self.mentioned(primitive.starts)
        if isinstance(primitive, p.Pad):
            return primitive.pads[axis] == (0, 0)
        if isinstance(primitive, (p.Concat, p.Cumulate)):
            return primitive.axis != axis and all(value in self.places for value in node.inputs)
        if isinstance(primitive, (p.Softmax, p.Normalize, p.TopK, p.FFT)):
            return axis < rank - 1
        if isinstance(primitive, (p.MatMul, p.Attention)):
            return axis < rank - 2 or (axis == rank - 2 and self.places.keys().isdisjoint(node.inputs[1:]))
        if isinstance(primitive, (p.Conv, p.Pool)):
            return axis == 0 and self.places.keys().isdisjoint(node.inputs[1:])
        if isinstance(primitive, p.Kernel) and primitive.name in ROW_WISE_KERNELS:
            return axis == 0 and all(self.places.get(value, (0, 1))[0] == 0 for value in node.inputs)
        return False

    def _scan(self, node: Node, scan: p.Scan) -> None:
        body = node.regions[0]
        _ensure(not self.mentioned([scan.length]))
        for position, (value, parameter) in enumerate(zip(node.inputs, body.parameters[1:])):
            if value in self.places:
                axis, repeats = self.places[value]
                self.places[parameter] = axis - (position >= scan.carried), repeats
        self.follow(body)
        for position, (result, output) in enumerate(zip(body.results, node.outputs)):
            if position < scan.carried:
                _ensure(self.places.get(result) == self.places.get(node.inputs[position]))
            if result in self.places:
                axis, repeats = self.places[result]
                self.places[output] = axis + (position >= scan.carried), repeats


def _ensure(holds: bool) -> None:
    if not holds:
        raise Entangled
