"""Drops the results of branches and loops that nothing needs, such as what a model records for its gradients."""

from collections.abc import Iterable, Sequence
from itertools import compress

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import symbols_in
from unflow.ir.rebuild import Rebuilder


class _Liveness:
    def __init__(self, function: Function) -> None:
        self.live: set[Value | Node | Atom] = set()
        self.needs: dict[Value | Node | Atom, list[Value | Node | Atom]] = {}
        self.pending: list[Value | Node | Atom] = [*function.results]
        self._link(function, [])
        while self.pending:
            item = self.pending.pop()
            if item not in self.live:
                self.live.add(item)
                self.pending += self.needs.get(item, ())

    def _link(self, function: Function, around: list[Node]) -> None:
        self._declare(function.parameters, function.binds, [])
        for node in function.nodes:
            self._declare(node.outputs, node.defines, [node])
            self.needs[node] = [*around] if node.regions else [*around, *node.inputs, *node.symbols]
            if node.primitive.has_effect:
                self.pending.append(node)
            for region in node.regions:
                self._link(region, [node])
                self._link_region(node, region)

    def _declare(self, values: Sequence[Value], defined: frozenset[Atom], maker: list[Node]) -> None:
        for value in values:
            self.needs[value] = [*maker, *symbols_in(value.type)]
            self.needs.update((symbol, [value]) for symbol in dims.symbols_of(value.type.sizes) & defined)

    def _link_region(self, node: Node, region: Function) -> None:
        inputs, parameters, results = node.inputs, region.parameters, region.results
        if isinstance(scan := node.primitive, p.Scan):
            self.needs[node] += symbols_in(scan.length)
            parameters, carried = parameters[1:], scan.carried
        else:
            self.needs[node] += [inputs[0], results[0]] if isinstance(node.primitive, p.While) else [inputs[0]]
            inputs, carried = inputs[1:], len(parameters)
            results = results[isinstance(node.primitive, p.While) :]
        for parameter, given in zip(parameters, inputs):
            self.needs[parameter].append(given)
        for output, result in zip(node.outputs, results):  # a branch that only fails has no results
            self.needs[output].append(result)
        for parameter, output in zip(parameters[:carried], node.outputs):
            self.needs[parameter].append(output)
            self.needs[output].append(parameter)


class _Dropper(Rebuilder):
    def __init__(self, live: set[Value | Node | Atom]) -> None:
        super().__init__()
        self.live = live

    def replay(self, nodes: Iterable[Node]) -> None:
        for node in filter(self.live.__contains__, nodes):
            if node.regions:
                self._narrow(node)
            else:
                super().replay([node])

    def _narrow(self, node: Node) -> None:
        primitive = node.primitive
        assert isinstance(primitive, (p.If, p.While, p.Scan))
        kept = [value in self.live for value in node.outputs]
        given = [value in self.live for value in node.regions[0].parameters]
        inputs, results = [True, *given], [True, *kept] if isinstance(primitive, p.While) else kept
        if isinstance(primitive, p.Scan):
            inputs, given[0] = given[1:], True
            primitive = primitive.replace(carried=sum(kept[: primitive.carried]))
        self.b.origin = node.origin
        regions = []
        for region in node.regions:
            parameters = tuple(compress(region.parameters, given))
            binds = region.binds & _shown(parameters)
            regions.append(
                self.region(Function(parameters, binds, region.nodes, (*compress(region.results, results),)))
            )
        outputs = tuple(compress(node.outputs, kept))
        primitive = primitive.replace(results=tuple(compress(primitive.results, kept)))
        narrowed = Node(primitive, tuple(map(self.new, compress(node.inputs, inputs))), tuple(regions), node.origin)
        made = self.b.append(narrowed, tuple(value.type for value in outputs), node.defines & _shown(outputs))
        self.mapped.update(zip(outputs, made))


def _shown(values: Sequence[Value]) -> frozenset[Atom]:
    return dims.symbols_of(size for value in values for size in value.type.sizes)


def drop_unused(function: Function) -> Function:
    live = _Liveness(function).live
    for node in function.walk():
        given = node.regions[0].parameters[isinstance(node.primitive, p.Scan) :] if node.regions else ()
        if node.regions and not live.issuperset((*node.outputs, *given)):
            return _Dropper(live).run(function)
    return function
