"""Turns the free sizes of a function's inputs into JAX's symbolic dimensions.

JAX takes two shapes to fit only if it can prove so. What the function requires of its sizes is therefore built into the
inputs' shapes where it can be solved, and is a constraint, which the module asserts, where it is a bound. The rest is
checked like data.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from jax import errors, export

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom, Dim, Size
from unflow.ir.nodes import Function
from unflow.ir.primitives.neural import Windowed
from unflow.runtime.xla.sizes import Sizes

Ties = dict[Atom, Size]
PRIMES = (101, 103, 107, 109, 113, 127)  # sizes that satisfy no condition by chance
MAX_PAIRED = 4


def dimensions(function: Function) -> tuple[Function, dict[Atom, Any]]:
    """The function without the checks that its inputs' shapes now imply, and what stands for each symbol."""
    symbols = sorted(function.binds, key=lambda symbol: symbol.serial)
    checks = [node for node in function.nodes if isinstance(node.primitive, p.Require)]
    conditions = {node: node.typed(p.Require).condition for node in checks if node.symbols <= function.binds}
    ties: Ties = {symbol: symbol.dim for symbol in symbols}
    for condition in conditions.values():
        tied = dims.substitute(condition, ties)
        if solved := _solve(tied) or _equal_pair(tied):
            ties = {symbol: dims.substitute(size, solved) for symbol, size in ties.items()}
    free = list(dict.fromkeys(atom for size in ties.values() for atom in _in_order(size)))

    def in_scope(constraints: list[str]) -> Sizes:
        names = ", ".join(f"d{number}" for number in range(len(free)))
        return Sizes(zip(free, export.symbolic_shape(names, constraints=constraints)))

    implied = {node: _margins(dims.substitute(condition, ties)) for node, condition in conditions.items()}
    margins = [margin for found in implied.values() for margin in found or ()]
    margins += [dims.substitute(size, ties) - 1 for size in _not_zero(function) if size.symbols <= function.binds]
    extents = {size for node in function.nodes for x in node.outputs for size in x.type.sizes if isinstance(size, Dim)}
    margins += [dims.substitute(size, ties) for size in extents if size.symbols <= function.binds]
    plain = in_scope([])
    doubtful = [bound for size in set(margins) if isinstance(size, Dim) and not _is_proved(bound := plain(size))]
    sizes = in_scope(sorted({f"{bound} >= 0" for bound in doubtful}))
    nodes = [node for node in function.nodes if implied.get(node) is None]
    unchecked = Function(function.parameters, function.binds, nodes, function.results)
    return unchecked, {symbol: sizes(size) for symbol, size in ties.items()}


def _not_zero(function: Function) -> Iterator[Dim]:
    """The sizes that JAX must know to be positive: what windows and strides leave, and what only a run can match."""
    for node in function.walk():
        if isinstance(primitive := node.primitive, Windowed):
            yield from (size for size in primitive.size if isinstance(size, Dim))
        elif isinstance(primitive, p.Elementwise):
            sizes = (pair for x in node.inputs for pair in zip(reversed(x.shape), reversed(node.output.shape)))
            yield from (size for size, wanted in sizes if isinstance(size, Dim) and size != wanted)
        elif isinstance(primitive, p.Reshape):
            if isinstance(size := node.inputs[0].size, Dim) and size != node.output.size:
                yield size
        elif isinstance(primitive, p.Slice):
            yield from (n for n, step in zip(primitive.shape, primitive.steps) if isinstance(n, Dim) and abs(step) > 1)


def _in_order(size: Size) -> list[Atom]:
    return sorted(dims.symbols_of([size]), key=lambda symbol: symbol.serial)


def _is_proved(margin: Any) -> bool:
    try:
        return margin >= 0
    except errors.InconclusiveDimensionOperation:
        return False


def _margins(condition: Size) -> list[Size] | None:
    """Sizes that imply the condition if none is negative, or None if there are no such."""
    if not isinstance(condition, Dim):
        return [] if condition else None
    if list(condition.terms.values()) != [1]:
        return None
    margins: list[Size] = []
    for atom in next(iter(condition.terms)):
        if atom.kind == "nonnegative":
            margins += atom.args
        elif atom.kind == "max" and (options := [found for part in atom.args if (found := _margins(part))]):
            margins += options[0]
        else:
            return None
    return margins


def _equal_pair(condition: Size) -> Ties | None:
    """Two symbols as one, if the condition seems to want that, as a reshape of one batch by another's size does.

    A wrong guess narrows the shapes that the module takes, but the condition is still checked.
    """
    if not isinstance(condition, Dim) or _margins(condition) is not None or len(condition.symbols) > MAX_PAIRED:
        return None
    symbols = _in_order(condition)

    def holds(start: int, tied: dict[Atom, Atom]) -> bool:
        sizes = dict(zip(symbols, PRIMES[start:]))
        return bool(dims.evaluate(condition, sizes | {a: sizes[b] for a, b in tied.items()}))

    if any(holds(start, {}) for start in range(3)):
        return None
    for b, a in combinations(symbols, 2):
        if all(holds(start, {a: b}) for start in range(3)):
            return {a: b.dim}
    return None


def _solve(condition: Size) -> Ties | None:
    """A size for one symbol that makes the condition hold."""
    atom = condition.atom if isinstance(condition, Dim) else None
    if atom is not None and atom.kind == "max":  # either will do, as when sizes are equal, or one is 1 or 0
        options = [ties for part in atom.args if (ties := _solve(part)) and {0, 1}.isdisjoint(ties.values())]
        return options[0] if options else None
    if atom is None or atom.kind != "zero" or not isinstance(difference := atom.args[0], Dim):
        return None
    if (inner := difference.atom) is not None and inner.kind == "mod" and isinstance(inner.args[1], int):
        symbol = dims.as_symbol(inner.args[0])
        return None if symbol is None else {symbol: dims.symbol() * inner.args[1]}
    for symbol in reversed(_in_order(difference)):
        factor = difference.terms.get((symbol,), 0)
        size = symbol.dim - difference * factor
        if abs(factor) == 1 and symbol not in dims.symbols_of([size]) and dims.bounds(size)[0] >= 0:
            return {symbol: size}
    return None
