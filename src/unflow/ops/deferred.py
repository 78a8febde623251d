"""Lowers a deferred node when it runs, with the rule that could not finish before."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from unflow.core.errors import UnsupportedError
from unflow.graph import registry
from unflow.ir.nodes import Value
from unflow.ir.primitives import Deferred
from unflow.ir.symbolic import MAX_ELEMENTS
from unflow.ir.types import TensorType, Type
from unflow.ops.lowering import Lowering
from unflow.ops.registry import rules
from unflow.runtime.interpreter import Host, Interpreter

Fact = tuple[Type, bytes | None]  # an operand's type, and its content if it may steer the lowering


def relower(node: Deferred) -> Callable[..., Sequence[Any]]:
    signature = registry.lookup(node.op)
    assert signature is not None

    def lower(b: Lowering, inputs: list[Value]) -> Interpreter | None:
        function = b.finish(b.apply(signature, rules()[node.op], inputs, dict(node.options)))
        undecided = any(isinstance(inner.primitive, Deferred) for inner in function.walk())
        return None if undecided else Interpreter(function, Host())

    @lru_cache(64)
    def lower_for(facts: tuple[Fact, ...]) -> Interpreter | None:
        b = Lowering()
        parameters = [b.parameter(type) for type, _ in facts]
        inputs = [
            parameter if content is None else b.const(np.frombuffer(content, type.dtype).reshape(type.sizes))
            for parameter, (type, content) in zip(parameters, facts)
        ]
        return lower(b, inputs)

    def run(*operands: Any) -> Sequence[Any]:
        program = lower_for(tuple(map(_fact, operands)))
        if program is None:
            b = Lowering(eager=True)
            for operand in operands:
                b.parameter(_fact(operand)[0])
            program = lower(b, [b.const(operand) for operand in operands])
        if program is None:
            raise UnsupportedError(f"{node.reason} is not known even when the op runs")
        return program(operands)

    return run


def _fact(operand: Any) -> Fact:
    steers = operand.dtype.kind in "ib" and operand.size <= MAX_ELEMENTS
    return TensorType(operand.dtype, operand.shape), operand.tobytes() if steers else None
