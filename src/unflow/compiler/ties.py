"""Finds the input sizes that a model almost surely wants equal, such as the batch sizes of two inputs.

Compiling for that case removes broadcasts and checks. A call that breaks a tie gets a program without ties.
"""

from collections.abc import Iterator

from unflow.ir import dims
from unflow.ir.dims import Atom, Dim, Size
from unflow.ir.nodes import Function
from unflow.ir.primitives import Require, While


def find_ties(function: Function, cautious: bool = False) -> dict[Atom, Size]:
    """What some of the parameters' symbols should be replaced with.

    `cautious` ties sizes that might broadcast only if they are free and on the same axis, as batches are.
    """
    axes: dict[Size, int] = {
        size: axis for x in function.parameters for axis, size in enumerate(x.type.sizes) if isinstance(size, Dim)
    }
    leaders: dict[Size, Size] = {}

    def leader(size: Size) -> Size:
        while size in leaders:
            size = leaders[size]
        return size

    # A size that a loop had to leave open may have been widened only by a broadcast that a tie would remove.
    for loop in (node for node in function.walk() if isinstance(node.primitive, While)):
        for start, parameter, end in zip(loop.inputs[1:], loop.regions[0].parameters, loop.outputs):
            for first, *later in zip(start.type.sizes, parameter.type.sizes, end.type.sizes):
                if first is not None and dims.as_symbol(first):
                    leaders.update((size, first) for size in later if size is not None and size != first)

    for node in function.walk():
        if isinstance(node.primitive, Require):
            condition = node.primitive.condition
            sizes = {leader(size) for size in _meeting(condition)}
            numbers = [size for size in sizes if isinstance(size, int)]
            certain = len(sizes) == 2 and condition == dims.equal(*sizes)
            if cautious and not certain and len({axes.get(size) for size in sizes}) > 1:
                continue
            if len(sizes) > 1 and len(numbers) < 2 and dims.symbols_of(sizes) <= function.binds:
                chosen = numbers[0] if numbers else min(dims.symbols_of(sizes), key=lambda atom: atom.serial).dim
                leaders.update((size, chosen) for size in sizes if size != chosen)
    return {symbol: leader(symbol.dim) for symbol in function.binds if symbol.dim in leaders}


def _meeting(condition: Size) -> list[Size]:
    """The sizes in a condition of the form `a == b`, or `a == b or a == 1`."""
    atom = condition.atom if isinstance(condition, Dim) else None
    if atom is None:
        return []
    if atom.kind == "max":
        sides = sorted(map(_meeting, atom.args), key=lambda sizes: 1 in sizes)
        return sides[0] if 1 in sides[1] else []
    if atom.kind != "zero" or not isinstance(difference := atom.args[0], Dim):
        return []
    constant = difference.terms.get((), 0)
    terms = {term: factor for term, factor in difference.terms.items() if term}
    if any(len(term) > 1 for term in terms) or sorted(terms.values()) != ([1] if constant else [-1, 1]):
        return []
    sizes = [leaf for (inner,) in terms for leaf in _leaves(inner)]
    return [*sizes, *([-constant] if constant else [])] if constant <= 0 and all(map(dims.as_symbol, sizes)) else []


def _leaves(atom: Atom) -> Iterator[Size]:
    if atom.kind != "broadcast":
        yield atom.dim
    for arg in atom.args if atom.kind == "broadcast" else ():
        yield from _leaves(arg.atom) if isinstance(arg, Dim) and arg.atom else [arg]
