"""Checks that a function is well formed. A fault here is a bug in unflow, not in the model."""

from unflow.ir.dims import Atom, symbols_of
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.types import Type


class MalformedIR(AssertionError):
    pass


def verify(function: Function) -> None:
    _verify(function, set(), set())


def _verify(function: Function, values: set[Value], symbols: set[Atom]) -> None:
    values.update(function.parameters)
    symbols.update(function.binds)
    for node in function.nodes:
        _check_defined(node.inputs, values, node)
        if not node.symbols <= symbols:
            raise MalformedIR(f"{node} uses the undefined symbols {set(node.symbols - symbols)}")
        for region in node.regions:
            _verify(region, values, symbols)
        _check_types(node)
        symbols.update(node.defines)
        if not all(symbols_of(value.type.sizes) <= symbols for value in node.outputs):
            raise MalformedIR(f"the results of {node} mention undefined symbols")
        values.update(node.outputs)
    _check_defined(function.results, values, "a result")
    values.difference_update(function.parameters, *(node.outputs for node in function.nodes))
    symbols.difference_update(function.defines)


def _check_defined(used: tuple[Value, ...], values: set[Value], user: object) -> None:
    if any(value.const is None and value not in values for value in used):
        raise MalformedIR(f"{user} reads a value that is not defined before it")


def _check_types(node: Node) -> None:
    inferred = node.primitive.infer(*(value.type for value in node.inputs))
    types: tuple[Type, ...] = inferred if isinstance(inferred, tuple) else (inferred,)
    for type, value in zip(types, node.outputs, strict=True):
        differs = any(wanted is not None and wanted != size for wanted, size in zip(type.sizes, value.type.sizes))
        if differs or type.dtype != value.dtype or len(type.sizes) != len(value.type.sizes):
            raise MalformedIR(f"{node} is typed {value.type}, but its operands give {type}")
