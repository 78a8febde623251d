"""Expands arithmetic into a sum of products, so that one comparison covers every spelling of a formula."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from unflow.ir.nodes import Value
from unflow.passes.matching import op_of

Term = tuple[int, ...]  # the sorted identities of the factors
Polynomial = dict[Term, Any]  # terms that cancel stay, with a factor of zero, since they may hold NaN
ARITHMETIC = frozenset({"add", "sub", "mul", "neg"})
MAX_DEPTH = 7
MAX_TERMS = 4
MAX_COEFFICIENTS = 1 << 20


class _NoMatch(Exception):
    pass


def term(*factors: Value) -> Term:
    return tuple(sorted(map(id, factors)))


def expand(y: Value, *variables: Value) -> Polynomial:
    """y in terms of these values and constants. Empty if it depends on anything else, or is long."""
    try:
        with np.errstate(all="ignore"):
            return _expand(y, variables, MAX_DEPTH)
    except _NoMatch:
        return {}


def _expand(y: Value, variables: tuple[Value, ...], depth: int) -> Polynomial:
    if y in variables:
        return {term(y): np.float64(1)}
    if y.const is not None and y.const.size <= MAX_COEFFICIENTS:
        return {(): y.const.astype(np.float64)}
    op = op_of(y)
    if op not in ARITHMETIC or not depth:
        raise _NoMatch
    *first, last = (_expand(x, variables, depth - 1) for x in y.inputs)
    if op == "mul":
        pairs = itertools.product(first[0].items(), last.items())
        terms = [(tuple(sorted(a + b)), _combined(np.multiply, f, g)) for (a, f), (b, g) in pairs]
    else:
        terms = [*(first[0].items() if first else ()), *((key, f if op == "add" else -f) for key, f in last.items())]
    result: Polynomial = {}
    for key, factor in terms:
        result[key] = _combined(np.add, result[key], factor) if key in result else factor
    if len(result) > MAX_TERMS:
        raise _NoMatch
    return result


def _combined(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if np.broadcast(a, b).size > MAX_COEFFICIENTS:
        raise _NoMatch
    return function(a, b)


def numbers(polynomial: Polynomial, *terms: Term) -> list[float] | None:
    """The factors of these terms, if there are no others and each is one number."""
    if polynomial.keys() != set(terms) or any(factor.size != 1 for factor in polynomial.values()):
        return None
    return [polynomial[key].item() for key in terms]


def ingredients(y: Value, depth: int) -> Iterator[Value]:
    """The values that arithmetic makes y from, nearest first."""
    level = [y]
    for _ in range(depth):
        level = list(dict.fromkeys(x for value in level if op_of(value) in ARITHMETIC for x in value.inputs))
        yield from (x for x in level if x.const is None)
