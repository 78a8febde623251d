"""Symbolic sizes during a trace. Each is a number, one of JAX's symbolic dimensions, or a traced scalar."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom, Dim
from unflow.ir.nodes import Function, Node
from unflow.ir.primitive import symbols_in
from unflow.ir.types import TensorType


def shaped_by(node: Node) -> Iterator[Atom]:
    """The symbols that XLA must know to compile the node. Those that only place or check data can be traced."""
    for value in (*node.inputs, *node.outputs, *(value for region in node.regions for value in region.parameters)):
        yield from symbols_in(value.type) if isinstance(value.type, TensorType) else ()
    primitive = node.primitive
    if isinstance(primitive, p.Slice):
        yield from symbols_in(tuple(start for start, step in zip(primitive.starts, primitive.steps) if abs(step) != 1))
    elif not isinstance(primitive, (p.UpdateSlice, p.FromDims, p.Require, p.CheckIndex)):
        yield from symbols_in(primitive.attrs)


def shaping_symbols(function: Function) -> frozenset[Atom]:
    given = (value.type for value in function.parameters if isinstance(value.type, TensorType))
    return frozenset(symbols_in(tuple(given))).union(*map(shaped_by, function.walk()))


def is_traced(*sizes: Any) -> bool:
    return any(isinstance(size, jax.Array) for size in sizes)


def larger(a: Any, b: Any) -> Any:
    return jnp.maximum(jnp.asarray(a), jnp.asarray(b)) if is_traced(a, b) else jax.core.max_dim(a, b)


def smaller(a: Any, b: Any) -> Any:
    return jnp.minimum(jnp.asarray(a), jnp.asarray(b)) if is_traced(a, b) else jax.core.min_dim(a, b)


def _nonnegative(a: Any) -> Any:
    """JAX's symbolic dimensions have no comparison that gives a size."""
    return jnp.asarray(a >= 0, np.int64) if is_traced(a) else smaller(larger(a + 1, 0), 1)


def _zero(a: Any) -> Any:
    return jnp.asarray(a == 0, np.int64) if is_traced(a) else 1 - smaller(larger(a, -a), 1)


def _divided(divide: Any) -> Any:
    return lambda a, b: jnp.where(b == 0, 0, divide(jnp.asarray(a), b)) if is_traced(b) else divide(a, b)


_FUNCTIONS: dict[str, Any] = {
    "floordiv": _divided(operator.floordiv),
    "mod": _divided(operator.mod),
    "max": larger,
    "min": smaller,
    "broadcast": lambda a, b: jnp.where(a == 1, b, a) if is_traced(a, b) else larger(a, b),
    "select": lambda condition, a, b: b + condition * (a - b),
    "nonnegative": _nonnegative,
    "zero": _zero,
}


class Sizes:
    def __init__(self, known: Iterable[tuple[Atom, Any]] = ()) -> None:
        self.known = dict(known)

    def bind(self, sizes: Iterable[Any], values: Any) -> None:
        for position, size in enumerate(sizes):
            if (symbol := dims.as_symbol(size)) is not None and symbol not in self.known:
                self.known[symbol] = values[position]

    def __call__(self, size: Any) -> Any:
        if not isinstance(size, Dim):
            return size
        total: Any = 0
        for term, part in size.terms.items():
            for atom in term:
                part = part * self._atom(atom)
            total = total + part
        return total

    def as_data(self, size: Any) -> Any:
        """A number or a traced scalar. JAX can take very long to reason about a size that no shape needs."""
        known = ((symbol, self.known[symbol]) for symbol in dims.symbols_of([size]))
        return Sizes((symbol, n if isinstance(n, int) else jnp.asarray(n, np.int64)) for symbol, n in known)(size)

    def _atom(self, atom: Atom) -> Any:
        if atom not in self.known:
            arguments = [self(argument) for argument in atom.args]
            functions = dims.ON_NUMBERS if dims.is_static(arguments) else _FUNCTIONS
            self.known[atom] = functions[atom.kind](*arguments)
        return self.known[atom]
