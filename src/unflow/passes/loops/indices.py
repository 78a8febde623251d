"""Keeps an index that a loop computes, as in `x[:, t]`, a value: as a size it would send each round to the host."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom, Dim
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import symbols_in
from unflow.ir.rebuild import Rebuilder


class _Indexer(Rebuilder):
    def __init__(self, symbols: set[Atom]) -> None:
        super().__init__()
        self.symbols = symbols
        self.values: dict[Atom, Value] = {}

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        b, primitive = self.b, node.primitive
        if isinstance(primitive, p.ToDims) and node.defines & self.symbols:
            for position, size in enumerate(node.output.type.sizes):
                self.values[dims.as_symbol(size)] = b.cast(b.pick(inputs[0], 0, position), dtypes.INT64)  # type: ignore[index]
        elif isinstance(primitive, p.Require) and node.symbols & self.symbols:
            b.check(
                b.map("not_equal", self.value(primitive.condition), 0),
                primitive.message,
                *map(self.value, primitive.details),
            )
            return ()
        elif isinstance(primitive, p.Slice) and node.symbols & self.symbols:
            x = inputs[0]
            for axis, (start, size, step) in enumerate(zip(*primitive.attrs)):
                if self.symbols.isdisjoint(symbols_in(start)):
                    x = b.slice_axis(x, axis, start, size, step)
                else:
                    x = b.take(x, b.checked(self.value(start) + b.iota(size) * step, x.shape[axis]), axis)
            return [x]
        return super().visit(node, inputs)

    def value(self, size: Any) -> Value:
        """Of a size or a shape."""
        if self.symbols.isdisjoint(symbols_in(size)):
            return self.b.from_dims(size, dtypes.INT64)
        if not isinstance(size, Dim):
            return self.b.stack([*map(self.value, size)])
        terms = (functools.reduce(operator.mul, map(self.atom, term), factor) for term, factor in size.terms.items())
        return functools.reduce(operator.add, terms)  # type: ignore[return-value]

    def atom(self, atom: Atom) -> Value:
        if atom in self.values or self.symbols.isdisjoint(atom.symbols):
            return self.values[atom] if atom in self.values else self.value(atom.dim)
        b, (first, *rest) = self.b, map(self.value, atom.args)
        if atom.kind in ("nonnegative", "zero"):
            return b.cast(first >= 0 if atom.kind == "nonnegative" else b.equal(first, 0), dtypes.INT64)
        if atom.kind == "select":
            return b.select(b.equal(first, 0), *reversed(rest))
        if atom.kind == "broadcast":
            return b.select(b.equal(first, 1), rest[0], first)
        if atom.kind in ("floordiv", "mod"):
            by_zero = b.equal(rest[0], 0)
            return b.select(by_zero, 0, b.map(atom.kind, first, b.select(by_zero, 1, rest[0])))
        return b.map(atom.kind, first, *rest)


def _is_numeric(detail: Any) -> bool:
    return dims.is_size(detail) or (isinstance(detail, tuple) and all(map(dims.is_size, detail)))


def keep_indices_as_values(function: Function) -> Function:
    loops = (node for node in function.walk() if isinstance(node.primitive, (p.While, p.Scan)))
    inner = [node for loop in loops for node in loop.regions[0].walk() if isinstance(node.primitive, p.ToDims)]
    symbols = {symbol for node in inner for symbol in node.defines}
    for node in function.walk() if symbols else ():
        primitive = node.primitive
        if isinstance(primitive, p.Slice):
            symbols.difference_update(symbols_in(primitive.shape))
        elif not (isinstance(primitive, p.Require) and all(map(_is_numeric, primitive.details))):
            symbols.difference_update(symbols_in(primitive.attrs))
    return _Indexer(symbols).run(function) if symbols else function
