"""The readable form of a function."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.ir import dims
from unflow.ir.dims import Atom, Dim
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives import Elementwise
from unflow.ir.types import Type

HIDDEN_ATTRS = ("results", "payload", "details")


class _Printer:
    """Values and symbols are numbered as they appear, so that equal functions print alike."""

    def __init__(self, origins: bool) -> None:
        self.origins = origins
        self.values: dict[Value, str] = {}
        self.symbols: dict[Atom, str] = {}

    def atom(self, atom: Atom) -> str:
        if atom.kind != "symbol":
            return f"{atom.kind}({', '.join(map(self.attr, atom.args))})"
        return self.symbols.setdefault(atom, f"s{len(self.symbols)}")

    def attr(self, attr: Any) -> str:
        if isinstance(attr, Dim):
            return dims.spell(attr, self.atom)
        if isinstance(attr, Type):
            return str(attr.with_sizes(tuple(map(self.attr, attr.sizes))))  # type: ignore[arg-type]
        if isinstance(attr, tuple):
            return f"[{','.join(map(self.attr, attr))}]"
        return dtypes.name_of(attr) if isinstance(attr, np.dtype) else repr(attr)

    def value(self, value: Value) -> str:
        if value.const is not None:
            return f"{value.type}({value.const.tolist() if value.const.size <= 6 else '...'})"
        return self.values.setdefault(value, f"%{len(self.values)}")

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.value(value)}: {self.attr(value.type)}" for value in values)

    def node(self, node: Node) -> str:
        primitive = node.primitive
        name, attrs = type(primitive).__name__, dict(zip(primitive.fields, primitive.attrs))
        if isinstance(primitive, Elementwise):
            name = attrs.pop("op")
        arguments = [*map(self.value, node.inputs)]
        arguments += [f"{key}={self.attr(attr)}" for key, attr in attrs.items() if key not in HIDDEN_ATTRS]
        target = f"{self.declare(node.outputs)} = " if node.outputs else ""
        note = f"  # {node.origin.name}" if self.origins and node.origin else ""
        return f"{target}{name}({', '.join(arguments)}){note}"

    def function(self, function: Function, indent: str) -> Iterator[str]:
        yield f"{indent}function({self.declare(function.parameters)}):"
        for node in function.nodes:
            yield f"{indent}  {self.node(node)}"
            for region in node.regions:
                yield from self.function(region, indent + "    ")
        yield f"{indent}  return {', '.join(map(self.value, function.results))}"


def to_text(function: Function, origins: bool = True) -> str:
    return "\n".join(_Printer(origins).function(function, ""))
