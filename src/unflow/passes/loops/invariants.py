"""Moves what is the same in every round out of a loop."""

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.control import Typed
from unflow.ir.primitives.lists import ListRead, ListScatter, ListSet
from unflow.ir.rebuild import Rebuilder

CHECKS = (p.Require, p.Assert)
# These may fail, or rely on a check before them, whatever the sizes are.
DEPEND_ON_DATA = (*CHECKS, Typed, p.CheckIndex, p.Refine, p.Take, p.Scatter, ListRead, ListScatter, ListSet)
DIVISIONS = ("div", "floordiv", "mod", "rem", "pow")


class Replayer(Rebuilder):
    """Copies a region within the builder that made it, so the values around the region stay as they are."""

    def __init__(self, b: Builder) -> None:
        self.b, self.mapped = b, {}

    def new(self, value: Value) -> Value:
        return self.mapped.get(value, value)


def hoist(b: Builder, body: Function, surely_runs: bool) -> Function:
    """The body without the nodes that went into the builder's scope. A loop that never starts must not fail."""
    varying, symbols = set(body.parameters), set(body.binds)
    hoisted, kept = [], []
    unchecked = False  # whether a condition that hoisted nodes might rely on stays in the loop
    for node in body.nodes:
        same = varying.isdisjoint(node.operands) and symbols.isdisjoint(node.symbols) and _is_pure(node)
        if same and (surely_runs or not _may_fail(node)) and not (unchecked and _relies_on_sizes(node)):
            hoisted.append(node)
            continue
        kept.append(node)
        varying.update(node.outputs)
        symbols.update(node.defines)
        if isinstance(check := node.primitive, p.Require):
            unchecked |= symbols.isdisjoint(dims.symbols_of([check.condition]))
    if not hoisted:
        return body
    replayer, origin = Replayer(b), b.origin
    replayer.replay(hoisted)
    b.origin = origin
    return replayer.region(Function(body.parameters, body.binds, kept, body.results))


def _is_pure(node: Node) -> bool:
    primitive = node.primitive
    pure = primitive.is_repeatable and (isinstance(primitive, CHECKS) or not primitive.has_effect)
    return pure and all(_is_pure(inner) for region in node.regions for inner in region.nodes)


def _may_fail(node: Node) -> bool:
    if isinstance(function := node.primitive, p.Elementwise) and function.op in DIVISIONS:
        divisor = node.inputs[1].const
        return dtypes.is_integer(node.output.dtype) and (divisor is None or bool((divisor <= 0).any()))
    return isinstance(node.primitive, DEPEND_ON_DATA)


def _relies_on_sizes(node: Node) -> bool:
    conditions = node.primitive.conditions(*(value.type for value in node.inputs))
    return isinstance(node.primitive, DEPEND_ON_DATA) or not all(dims.proved(holds) for holds, *_ in conditions)
