"""Turns a while loop whose rounds can be counted into a scan.

What the loop reads from a list by its counter is gathered before it, and what it writes is stacked and stored after it.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Atom, Size
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import map_sizes, symbols_in
from unflow.ir.primitives.lists import ListGather, ListGet, ListPush, ListScatter, ListSet
from unflow.ir.progressions import Progression, numbers, traced
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType
from unflow.passes.loops.invariants import Replayer, hoist


class Write(NamedTuple):
    """The only thing that a loop does to a list."""

    node: Node
    at: Progression

    @property
    def item(self) -> Value:
        return self.node.inputs[-1]


class _Loop:
    """Carried values go by their position."""

    def __init__(self, b: Builder, initial: Sequence[Value], body: Function) -> None:
        self.b, self.initial, self.body = b, initial, body
        self.results = body.results[1:]
        self.inside = {*body.parameters, *(value for node in body.nodes for value in node.outputs)}
        self.strides = {
            parameter: stride
            for parameter, result in zip(body.parameters, self.results)
            if (stride := _increment(parameter, result))
        }
        self.start = dict(zip(body.parameters, initial))

    def progression(self, value: Value) -> Progression | None:
        """Of a scalar, over the rounds."""

        def known(value: Value) -> Progression | None:
            if value in self.strides:
                return self.b.dim(self.start[value]), self.strides[value]
            return (self.b.dim(value), 0) if value not in self.inside and value.size == 1 else None

        return traced(value, known)

    def margins(self, test: Value) -> list[Progression] | None:
        """Numbers that are all at least zero just if the test holds."""
        found: list[Progression] = []
        tests, seen = [test], {test}
        while tests:
            test = tests.pop()
            function = test.made_by(p.Elementwise)
            op = function.op if function else None
            if op == "and" or test.made_by(p.Reshape):
                tests += [part for part in test.inputs if part not in seen]
                seen.update(test.inputs)
            elif op in ("less", "less_equal") and None not in (sides := [*map(self.progression, test.inputs)]):
                low, high = cast("list[Progression]", sides)
                found.append((high[0] - low[0] - (op == "less"), high[1] - low[1]))
            elif test not in self.inside:
                found.append((self.b.dim(self.b.cast(test, dtypes.INT32)) - 1, 0))
            else:
                return None
        return found

    def rounds(self, go: Value) -> Size | None:
        margins = self.margins(self.body.results[0])
        if not margins or min(stride for _, stride in margins) >= 0 or max(stride for _, stride in margins) > 0:
            return None
        counts = [margin // -stride + 2 for margin, stride in margins if stride]
        fixed = dims.product(dims.nonnegative(margin) for margin, stride in margins if not stride)
        count = functools.reduce(dims.minimum, counts)
        # The first test is nearly always what the region's would be after round -1, which gives a simpler size.
        first = [margin for margin, _ in self.margins(go) or ()]
        if _conditions(first) == _conditions(margin - stride for margin, stride in margins):
            return fixed * dims.maximum(count, 0)
        return dims.product(map(dims.nonnegative, first)) * (1 + fixed * dims.maximum(count - 1, 0))

    def is_fixed(self, value: Value) -> bool:
        return value.is_ranked and self.body.defines.isdisjoint(symbols_in(value.type))

    def writes(self) -> dict[int, Write]:
        users, found = self.body.users(), {}
        used = frozenset().union(*(node.symbols for node in self.body.nodes))
        for position, (items, result) in enumerate(zip(self.body.parameters, self.results)):
            node = result.node
            if node is None or users.get(items) != [node] or users[result] != [None] or node.inputs[:1] != (items,):
                continue
            at: Progression | None = None
            if isinstance(node.primitive, ListPush):
                at = self.initial[position].type.length, 1  # type: ignore[attr-defined]
            elif isinstance(write := node.primitive, ListSet) and write.when == 1:
                at = self.progression(node.inputs[1])
            length = self.body.defines & dims.symbols_of(items.type.sizes + result.type.sizes)
            if at is not None and self.is_fixed(node.inputs[-1]) and used.isdisjoint(length):
                found[position] = Write(node, at)
        return found

    def reads(self, rounds: Size) -> dict[Node, Value]:
        """For each node that reads a new item of an outer list in each round, all those items."""
        found = {}
        for node in self.body.nodes:
            if isinstance(read := node.primitive, ListGet) and node.inputs[0] not in self.inside:
                at = self.progression(node.inputs[1])
                if at and at[1] and self.is_fixed(node.output) and self.body.defines.isdisjoint(node.symbols):
                    self.b.origin = node.origin
                    found[node] = self.b.emit(ListGather(*read.attrs), node.inputs[0], numbers(self.b, at, rounds))
        return found

    def counter(self, parameter: Value, step: Value) -> Value:
        return self.b.cast(step, parameter.dtype) * self.strides[parameter] + self.start[parameter]

    def as_scan(self, go: Value) -> list[Value] | None:
        b, parameters, origin = self.b, self.body.parameters, self.b.origin
        rounds, writes = self.rounds(go), self.writes()
        carried = [k for k, parameter in enumerate(parameters) if k not in writes and parameter not in self.strides]
        if rounds is None or any(self.body.binds.intersection(symbols_in(parameters[k].type)) for k in carried):
            return None
        reads = self.reads(rounds)
        b.origin = origin
        # Where each round overwrites one item, only the last value counts.
        ends = {
            self.results[k]: number for number, k in enumerate(carried) if self.results[k].type == parameters[k].type
        }
        latest = list(dict.fromkeys(w.item for w in writes.values() if not w.at[1] and w.item not in ends))
        ends |= {item: number for number, item in enumerate(latest, len(carried))}
        stacked = list(dict.fromkeys(write.item for write in writes.values() if write.at[1]))
        types = [*(parameters[k].type for k in carried), *(item.type for item in latest)]

        inner, replaced = Replayer(b), {*reads, *(write.node for write in writes.values())}
        with b.region() as scope:
            step = b.parameter(TensorType(dtypes.INT32, ()))
            inner.mapped.update(zip([parameters[k] for k in carried], [*map(b.parameter, types)]))
            inner.mapped.update((node.output, b.parameter(node.output.type)) for node in reads)
            inner.mapped.update((parameter, self.counter(parameter, step)) for parameter in self.strides)
            inner.replay(node for node in self.body.nodes if node not in replaced)
        b.origin = origin
        body = scope.finish(map(inner.new, [*(self.results[k] for k in carried), *latest, *stacked]))
        stacks = [TensorType(item.dtype, (rounds, *item.shape)) for item in stacked]
        starts = [*(self.initial[k] for k in carried), *(b.zeros(item.shape, item.dtype) for item in latest)]
        made = b.emit_all(p.Scan((*types, *stacks), rounds, len(types)), *starts, *reads.values(), regions=[body])

        outputs = dict(zip(carried, made))
        for k, parameter in enumerate(parameters):
            if k in writes:
                item = writes[k].item
                value = made[len(types) + stacked.index(item)] if writes[k].at[1] else made[ends[item]]
                outputs[k] = self.store(self.initial[k], writes[k], value, rounds)
            elif parameter in self.strides:
                outputs[k] = self.counter(parameter, b.from_dims(rounds, parameter.dtype))
        return [outputs[k] for k in range(len(parameters))]

    def store(self, items: Value, write: Write, value: Value, rounds: Size) -> Value:
        b, primitive, (start, stride) = self.b, write.node.primitive, write.at
        b.origin, ran = write.node.origin, dims.nonnegative(rounds - 1)
        if not stride:
            return b.emit(primitive.replace(when=ran), items, b.from_dims(start, dtypes.INT32), value)
        length: Any = items.type.sizes[0]
        if not isinstance(primitive, ListSet) or primitive.grow:
            end = start + dims.maximum(stride * (rounds - 1), 0) + 1
            exact = stride == 1 and dims.proved(dims.nonnegative(length - start))
            length = dims.maximum(length, start + rounds if exact else dims.select(ran, end, 0))
        return b.emit(ListScatter(length), items, numbers(b, write.at, rounds), value)


def _conditions(margins: Iterable[Size]) -> set[Size]:
    """The separate conditions for all these to be at least zero."""
    found: set[Size] = set()
    for margin in margins:
        condition = margin + 1
        terms = list(condition.terms.items()) if isinstance(condition, dims.Dim) else []
        if len(terms) == 1 and terms[0][1] == 1 and dims.bounds(condition) == (0, 1):
            found.update(atom.dim for atom in terms[0][0])
        else:
            found.add(dims.nonnegative(margin))
    return {0} if 0 in found else found - {1}


def _increment(parameter: Value, result: Value) -> int:
    """What each round adds to an integer scalar, or 0."""

    def known(value: Value) -> Progression | None:
        return (
            (0, 1)
            if value is parameter
            else (int(value.const), 0)
            if value.const is not None and not value.rank
            else None
        )

    found = traced(result, known) if parameter.is_ranked and not parameter.rank else None
    return found[0] if found and found[1] == 1 and isinstance(found[0], int) else 0


class _Counter(Rebuilder):
    """The length of a list that grew in a loop was a symbol; from then on it is known."""

    def __init__(self) -> None:
        super().__init__()
        self.lengths: dict[Atom, Size] = {}

    def resized(self, attr: Any) -> Any:
        return map_sizes(attr, lambda size: dims.substitute(size, self.lengths)) if self.lengths else attr

    def fill(self, function: Function) -> list[Value]:
        parameters = [self.b.parameter(self.resized(old.type), function.binds) for old in function.parameters]
        return self.inline(function, parameters)

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        regions = [self.region(region) for region in node.regions]
        if isinstance(node.primitive, p.While):
            regions = [hoist(self.b, regions[0], surely_runs=inputs[0].const is not None and bool(inputs[0].const))]
            if (outputs := _Loop(self.b, inputs[1:], regions[0]).as_scan(inputs[0])) is not None:
                for old, new in zip(node.outputs, outputs):
                    for symbol, size in zip(map(dims.as_symbol, old.type.sizes), new.type.sizes):
                        if symbol is not None and symbol in node.defines and size is not None:
                            self.lengths[symbol] = size
                return outputs
        if self.lengths:
            resized = Node(type(node.primitive)(*self.resized(node.primitive.attrs)), (), (), node.origin)
            resized.outputs = tuple(self.b.value(self.resized(value.type)) for value in node.outputs)
            resized.defines, node = node.defines, resized
        return self.b.copy(node, inputs, regions)


def count_loops(function: Function) -> Function:
    return _Counter().run(function)
