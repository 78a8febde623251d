"""Computes for all of a scan's steps at once what depends only on a step's rows, such as an RNN's input products."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Size
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType
from unflow.passes.loops.invariants import CHECKS, Replayer, hoist

ANY_LEADING_AXES = (p.Cast, p.CheckIndex, p.Softmax, p.Normalize)
MOVES = (p.Reshape, p.Transpose, p.Slice, p.BroadcastTo, p.Concat)
PRODUCTS = (p.MatMul, p.Conv)


def _from_rows(scan: p.Scan, body: Function) -> set[Value]:
    """The values that come from the step and its rows alone, through nodes that can take all steps at once."""
    found = {body.parameters[0], *body.parameters[1 + scan.carried :]}
    has_checks = any(isinstance(node.primitive, CHECKS) for node in body.nodes)  # that an index might rely on
    inside = {*body.parameters, *(value for node in body.nodes for value in node.outputs)}
    for node in body.nodes:
        primitive, varies = node.primitive, [value in inside for value in node.inputs]
        if not any(varies) or not found.issuperset(inside.intersection(node.inputs)) or node.symbols & body.defines:
            continue
        if (
            isinstance(primitive, (p.Elementwise, p.Reduce, *ANY_LEADING_AXES, *MOVES))
            or (isinstance(primitive, p.Conv) and not varies[1])
            or (isinstance(primitive, p.MatMul) and not varies[1] and node.inputs[1].rank == 2)
            or (
                isinstance(primitive, p.Take)
                and not varies[0]
                and (not has_checks or node.inputs[1].made_by(p.CheckIndex))
            )
        ):
            found.add(node.output)
    return found


def _chosen(scan: p.Scan, body: Function) -> list[Node]:
    """Products, what leads to them, and the elementwise work after them. The rest is cheaper where it is."""
    possible = _from_rows(scan, body)
    nodes = [node for node in body.nodes if node.outputs and node.output in possible]
    if len(nodes) == len(body.nodes) and not scan.carried and all(map(_keeps_size, nodes)):
        return nodes
    values = {node.output for node in nodes if isinstance(node.primitive, PRODUCTS)}
    for node in reversed(nodes):
        values.update(node.inputs if node.output in values else ())
    after = {node.output for node in nodes if isinstance(node.primitive, PRODUCTS)}
    for node in nodes:
        varying = possible.intersection(node.inputs)
        if isinstance(node.primitive, p.Elementwise) and varying <= after and _keeps_size(node):
            after.add(node.output)
    return [node for node in nodes if node.output in values or node.output in after]


def _keeps_size(node: Node) -> bool:
    grows = isinstance(node.primitive, (p.Elementwise, p.BroadcastTo))
    return not grows or any(value.const is None and value.size == node.output.size for value in node.inputs)


def _for_all_steps(b: Builder, node: Node, batched: dict[Value, Value], steps: Size) -> Value:
    primitive, result = node.primitive, node.output

    def aligned(value: Value) -> Value:
        if value not in batched:
            return value
        return b.reshape(batched[value], (steps, *[1] * (result.rank - value.rank), *value.shape))

    first, x = node.inputs[0], batched.get(node.inputs[0], node.inputs[0])
    if isinstance(primitive, (p.Elementwise, *ANY_LEADING_AXES)):
        x = b.emit(primitive, *map(aligned, node.inputs))
    elif isinstance(primitive, p.BroadcastTo):
        x = b.broadcast_to(aligned(first), (steps, *primitive.shape))
    elif isinstance(primitive, p.Transpose):
        x = b.transpose(x, [0, *(axis + 1 for axis in primitive.perm)])
    elif isinstance(primitive, p.Slice):
        x = b.slice(x, (0, *primitive.starts), (steps, *primitive.shape), (1, *primitive.steps))
    elif isinstance(primitive, p.Concat):
        x = b.concat([b.broadcast_to(aligned(part), (steps, *part.shape)) for part in node.inputs], primitive.axis + 1)
    elif isinstance(primitive, p.Reduce):
        x = b.emit(primitive.replace(axes=tuple(axis + 1 for axis in primitive.axes)), x)
    elif isinstance(primitive, p.Take):
        x = b.move_axis(b.take(x, batched[node.inputs[1]], primitive.axis), primitive.axis, 0)
    elif isinstance(primitive, PRODUCTS):
        kept = first.shape[1:] if isinstance(primitive, p.Conv) else first.shape[-1:]
        x = b.emit(primitive, b.reshape(x, (steps * dims.product(first.shape[: -len(kept)]), *kept)), node.inputs[1])
    return b.reshape(x, (steps, *result.shape))


class _Splitter(Replayer):
    """`concat(x, h) @ w` becomes `x @ w[:n] + h @ w[n:]`, where x comes from the step's rows. It changes rounding."""

    def __init__(self, b: Builder, scan: p.Scan, body: Function) -> None:
        super().__init__(b)
        self.products: set[Node] = set()
        from_rows = _from_rows(scan, body)
        for node in body.nodes:
            if isinstance(node.primitive, p.MatMul) and node.output.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
                x, weights = node.inputs
                joined = x.made_by(p.Concat) == p.Concat(x.rank - 1) and x not in from_rows
                fixed = weights.rank == 2 and (weights.const is not None or weights in body.captures)
                if joined and fixed and len(x.inputs) == 2 and not from_rows.isdisjoint(x.inputs):
                    self.products.add(node)

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if node not in self.products:
            return super().visit(node, inputs)
        left, right = map(self.new, node.inputs[0].inputs)
        upper, lower = self.b.split(inputs[1], 0, [left.shape[-1], right.shape[-1]])
        return [self.b.reshape(left @ upper + right @ lower, node.output.shape)]


def _share_carried(b: Builder, body: Function, initial: Sequence[Value]) -> tuple[Function, dict[int, int]]:
    """Carried values that start alike and change alike are one. Gives each such position its first twin."""
    carried = body.parameters[1 : 1 + len(initial)]
    marks: Sequence[object] = [(start, parameter.type) for start, parameter in zip(initial, carried)]
    twins: dict[int, int] | None = None
    shared = body
    while True:  # assume that all who start alike are twins, and part those whose results then differ
        firsts: dict[object, int] = {}
        leaders = [firsts.setdefault(mark, position) for position, mark in enumerate(marks)]
        found = {position: leader for position, leader in enumerate(leaders) if leader != position}
        if not found or found == twins:
            return shared if found else body, found
        twins, replayer = found, Replayer(b)
        with b.region() as scope:
            given = [b.parameter(parameter.type, body.binds) for parameter in body.parameters]
            given[1 : 1 + len(initial)] = [given[1 + leader] for leader in leaders]
            shared = scope.finish(replayer.inline(body, given))
        marks = list(zip(leaders, shared.results))


def _scan_with_buffers(b: Builder, scan: p.Scan, inputs: Sequence[Value], body: Function) -> list[Value]:
    """A carried tensor of which each step only writes one row gets them all afterwards, instead of a copy a step."""
    users, results = body.users(), list(body.results)
    writes: dict[int, Node] = {}
    for position, (buffer, result) in enumerate(zip(body.parameters[1 : 1 + scan.carried], results)):
        if (node := result.node) and result.made_by(p.Scatter) and node.inputs[0] is buffer:
            only = users[buffer] == [node] and users[result] == [None] and node.inputs[2].shape[1:] == buffer.shape[1:]
            if only and node.inputs[1].shape == node.inputs[2].shape[:1] == (1,) and buffer.shape[0] == scan.length:
                writes[position], results[position] = node, buffer
    if writes:
        rows = [value for node in writes.values() for value in node.inputs[1:]]
        body = Replayer(b).region(Function(body.parameters, body.binds, body.nodes, (*results, *rows)))
        stacks = (TensorType(row.dtype, (scan.length, *row.shape)) for row in rows)
        scan = scan.replace(results=(*scan.results, *stacks))
    made = b.emit_all(scan, *inputs, regions=[body])
    outputs, stacked = list(made[: len(results)]), iter(made[len(results) :])
    for position, node in writes.items():
        indices, updates = (b.squeeze(next(stacked), [1]) for _ in range(2))
        outputs[position] = b.emit(node.primitive, inputs[position], indices, updates)
    return outputs


class _Batcher(Rebuilder):
    def __init__(self) -> None:
        super().__init__()
        self.required: set[Size] = set()  # what the function around must meet, be it checked sooner or later
        self.last_rows: dict[Value, Value] = {}  # of the stacks whose last row a scan also carries

    def inline(self, function: Function, arguments: Sequence[Value]) -> list[Value]:
        around = self.required
        self.required = around | {n.primitive.condition for n in function.nodes if isinstance(n.primitive, p.Require)}
        results = super().inline(function, arguments)
        self.required = around
        return results

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        b, primitive = self.b, node.primitive
        if isinstance(primitive, p.Slice) and inputs[0] in self.last_rows:
            row = b.expand(self.last_rows[inputs[0]], 0)
            if primitive.shape[0] == 1 and primitive.starts[0] == inputs[0].shape[0] - 1:
                return [b.emit(primitive.replace(starts=(0, *primitive.starts[1:])), row)]
        if not isinstance(primitive, p.Scan):
            return super().visit(node, inputs)
        starts = dims.nonnegative(primitive.length - 1)
        surely_runs = dims.proved(starts) or starts in self.required
        body, same = _share_carried(b, self.region(node.regions[0]), inputs[: primitive.carried])
        b.origin = node.origin
        outputs = self._scan(node, primitive, inputs, hoist(b, body, surely_runs), surely_runs)
        return [outputs[same.get(position, position)] for position in range(len(outputs))]

    def _scan(
        self, node: Node, primitive: p.Scan, inputs: Sequence[Value], body: Function, surely_runs: bool
    ) -> Sequence[Value]:
        b = self.b
        checks = [inner.primitive.condition for inner in body.nodes if isinstance(inner.primitive, p.Require)]
        if any(body.defines.isdisjoint(dims.symbols_of([condition])) for condition in checks):
            return b.copy(node, inputs, [body])  # the shapes fit only if there is a step
        if (splitter := _Splitter(b, primitive, body)).products:
            body = hoist(b, splitter.region(body), surely_runs)
        return self._batch(node, primitive, inputs, body)

    def _batch(self, node: Node, scan: p.Scan, inputs: Sequence[Value], body: Function) -> list[Value]:
        b, first = self.b, 1 + scan.carried
        given = dict(zip(body.parameters[first:], inputs[scan.carried :]))
        batched, chosen = {body.parameters[0]: b.iota(scan.length, dtypes.INT32), **given}, _chosen(scan, body)
        try:
            for inner in chosen:
                b.origin = inner.origin
                given[inner.output] = batched[inner.output] = _for_all_steps(b, inner, batched, scan.length)
        except InvalidArgumentError:  # a step is sure to fail, which is for the run to find
            return list(b.copy(node, inputs, [body]))
        b.origin, moved = node.origin, set(chosen)
        rest = [inner for inner in body.nodes if inner not in moved]
        body = Replayer(b).region(Function((*body.parameters[:first], *given), body.binds, rest, body.results))
        rows = dict(zip(body.parameters[first:], given.values()))
        outputs = _scan_with_buffers(b, scan, [*inputs[: scan.carried], *rows.values()], body)
        ends = dict(zip(body.results[: scan.carried], outputs))
        for position, row in enumerate(body.results[scan.carried :], scan.carried):
            outputs[position] = rows.get(row, outputs[position])
            if row in ends and ends[row].type == row.type:
                self.last_rows[outputs[position]] = ends[row]
        return outputs


def batch_steps(function: Function) -> Function:
    return _Batcher().run(function) if any(isinstance(node.primitive, p.Scan) for node in function.walk()) else function
