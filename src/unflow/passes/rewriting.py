"""The driver of local rewrites.

A rule sees a value that has just been built, and gives an equal one or None. What it builds is rewritten in turn, so
rules find their operands in canonical form and one traversal is enough.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from unflow.core import dtypes
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import Primitive
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import Type
from unflow.passes.rounding import delicate_values

Root = str | type[Primitive]  # an elementwise function's name, or a kind of primitive
Apply = Callable[["Rewriting", Value], "Value | None"]
MAX_NESTING = 10  # bounds the work for one node, however long the chain above it

SMALL_BYTES = 1 << 10


class Rule(NamedTuple):
    apply: Apply
    roots: tuple[Root, ...]
    needs: tuple[Root, ...]
    exact: bool


def rewrite(*roots: Root, needs: Iterable[Root] = (), exact: bool = True) -> Callable[[Apply], Rule]:
    """A rule is tried only on functions that hold one of `needs`.

    One that is not `exact` changes rounding. It sees only float32 and float64, and no value whose last bit matters.
    """
    return lambda apply: Rule(apply, roots, tuple(needs), exact)


def roots_of(primitive: Primitive) -> tuple[Root, ...]:
    return (primitive.op, p.Elementwise) if isinstance(primitive, p.Elementwise) else (type(primitive),)


class Rewriting(Builder):
    """A builder that applies rules to each node that it makes."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        super().__init__()
        self.rules: dict[Root, list[Rule]] = {}
        for rule in rules:
            for root in rule.roots:
                self.rules.setdefault(root, []).append(rule)
        self.uses: dict[Value, int] = {}
        self.shared_arrays: set[int] = set()
        self.may_round = True
        self._nesting = 0

    def single_use(self, x: Value) -> bool:
        """Whether absorbing x saves computing it. This is an estimate: no rule's result may depend on it."""
        return self.uses.get(x, 1) <= 1

    def owns(self, constant: Value) -> bool:
        """Whether one node alone reads a constant, so that a changed copy takes its place and no more room."""
        return id(constant.const) not in self.shared_arrays

    def take_origin(self, x: Value) -> None:
        """What the current rule builds from here on comes from the same node of the model as x."""
        assert x.node is not None
        self.origin = x.node.origin

    def _make(
        self, primitive: Primitive, inputs: tuple[Value, ...], regions: tuple[Function, ...], types: tuple[Type, ...]
    ) -> tuple[Value, ...]:
        scope = self.scopes[-1]
        before = len(scope.nodes)
        outputs = super()._make(primitive, inputs, regions, types)
        if len(outputs) != 1 or len(scope.nodes) == before or self._nesting >= MAX_NESTING:
            return outputs
        node = outputs[0].node
        if node is not scope.nodes[-1] or node.primitive is not primitive or node.inputs is not inputs or node.defines:
            return outputs
        self._nesting += 1
        better = self._rewritten(primitive, outputs[0])
        self._nesting -= 1
        self.origin = node.origin
        if better is None:
            return outputs
        scope.shared[primitive, inputs] = (better,)
        return (better,)

    def _rewritten(self, primitive: Primitive, y: Value) -> Value | None:
        may_round = self.may_round and y.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        for root in roots_of(primitive):
            for rule in self.rules.get(root, ()):
                better = rule.apply(self, y) if rule.exact or may_round else None
                if better is not None and better is not y and better.type == y.type:
                    return better
        return None


class _Driver(Rebuilder):
    b: Rewriting

    def __init__(self, function: Function, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.b = Rewriting(rules)
        self.old_uses = count_uses(function)
        self.b.shared_arrays = {id(value.const) for value in shared_constants(self.old_uses)}
        self.delicate = set() if all(rule.exact for rule in rules) else delicate_values(function)

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        regions = [self.region(region) for region in node.regions]
        self.b.may_round = self.delicate.isdisjoint(node.outputs)
        outputs = self.b.copy(node, inputs, regions)
        uses = self.b.uses
        for old, new in zip(node.outputs, outputs):
            uses[new] = count = uses.get(new, 0) + self.old_uses[old] - (new in uses and new in inputs)
            if count > 1 and (new.made_by(p.Reshape) or new.made_by(p.Transpose)):  # rules look through these
                uses[new.inputs[0]] = max(count, uses.get(new.inputs[0], 0))
        return outputs


def count_uses(function: Function) -> Counter[Value]:
    """How many nodes and results read each value. A reading from a region counts twice, since it may repeat."""
    uses = Counter(function.results)
    for node in function.walk():
        uses.update(set(node.inputs))
        for region in node.regions:
            uses.update((*region.results, *region.captures))
    return uses


def shared_constants(uses: Counter[Value]) -> set[Value]:
    """The weights that several nodes read."""
    return {x for x, count in uses.items() if count > 1 and x.const is not None and x.const.nbytes > SMALL_BYTES}


def rewriter(*rules: Rule) -> Callable[[Function], Function]:
    """A pass that applies these rules; the earlier of two for the same root goes first."""

    def run(function: Function) -> Function:
        present = {root for node in function.walk() for root in roots_of(node.primitive)}
        wanted = [rule for rule in rules if not rule.needs or not present.isdisjoint(rule.needs)]
        if all(present.isdisjoint(rule.roots) for rule in wanted):
            return function
        return _Driver(function, wanted).run(function)

    return run
