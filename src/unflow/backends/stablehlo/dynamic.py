"""Turns the free sizes of a function's inputs into JAX's symbolic dimensions.

JAX takes two shapes to fit only if it can prove so. What the function requires of its sizes is therefore built into the
inputs' shapes where it can be solved, and is a constraint, which the module asserts, where it cannot.
"""

from __future__ import annotations

from typing import Any

from jax import errors, export

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom, Dim, Size
from unflow.ir.nodes import Function
from unflow.runtime.xla.sizes import Sizes

Ties = dict[Atom, Size]


def dimensions(function: Function) -> dict[Atom, Any]:
    """A number or a symbolic dimension for each symbol of the parameters."""
    symbols = sorted(function.binds, key=lambda symbol: symbol.serial)
    conditions = [node.primitive.condition for node in function.nodes if isinstance(node.primitive, p.Require)]
    conditions = [condition for condition in conditions if dims.symbols_of([condition]) <= function.binds]
    ties: Ties = {symbol: symbol.dim for symbol in symbols}
    for condition in conditions:
        if solved := _solve(dims.substitute(condition, ties)):
            ties = {symbol: dims.substitute(size, solved) for symbol, size in ties.items()}
    free = list(dict.fromkeys(atom for size in ties.values() for atom in _in_order(size)))

    def in_scope(constraints: list[str]) -> Sizes:
        names = ", ".join(f"d{number}" for number in range(len(free)))
        return Sizes(zip(free, export.symbolic_shape(names, constraints=constraints)))

    # JAX takes no symbolic dimension to be zero, so neither may those be that follow from them.
    extents = {size for node in function.nodes for value in node.outputs for size in value.type.sizes}
    bounded = [_bound(dims.substitute(condition, ties)) for condition in conditions]
    bounded += [dims.substitute(size, ties) - 1 for size in extents if _grows(size, function)]
    plain = in_scope([])
    doubtful = [margin for size in bounded if export.is_symbolic_dim(margin := plain(size)) and not _is_decided(margin)]
    sizes = in_scope(sorted({f"{margin} >= 0" for margin in doubtful}))
    return {symbol: sizes(size) for symbol, size in ties.items()}


def _grows(size: Any, function: Function) -> bool:
    return isinstance(size, Dim) and size.symbols <= function.binds and dims.bounds(size)[1] == float("inf")


def _in_order(size: Size) -> list[Atom]:
    return sorted(dims.symbols_of([size]), key=lambda symbol: symbol.serial)


def _is_decided(margin: Any) -> bool:
    try:
        return margin >= 0 or margin < 0
    except errors.InconclusiveDimensionOperation:
        return False


def _bound(condition: Size) -> Size:
    """A size that is not negative just if the condition holds."""
    atom = condition.atom if isinstance(condition, Dim) else None
    return atom.args[0] if atom is not None and atom.kind == "nonnegative" else condition - 1


def _solve(condition: Size) -> Ties | None:
    """A size for one symbol that makes the condition hold."""
    atom = condition.atom if isinstance(condition, Dim) else None
    if atom is not None and atom.kind == "max":  # either will do, as when sizes are equal or one of them is 1
        options = [ties for part in atom.args if (ties := _solve(part)) and 1 not in ties.values()]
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
