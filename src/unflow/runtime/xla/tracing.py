"""Runs the IR on JAX's values. The `xla` backend, the StableHLO export and `to_jax` are all this one trace.

XLA cannot raise. So a number goes along with the data: zero, or which check was the first to fail.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnflowError, UnsupportedError
from unflow.core.limits import check_tensor_size
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.types import DimsType, Type
from unflow.runtime.interpreter import located
from unflow.runtime.xla import elementwise
from unflow.runtime.xla.rules import RULES, broadcast, is_empty
from unflow.runtime.xla.sizes import Sizes, larger

LARGE_BYTES = 1024
TRACED = frozenset({*RULES, p.Elementwise, p.CheckIndex, p.Assert, p.Require, p.ToDims, p.If, p.While, p.Scan})
# What JAX raises when it cannot prove that symbolic shapes fit.
SHAPE_DOUBTS = (TypeError, ValueError, NotImplementedError, jax.errors.InconclusiveDimensionOperation)


def large_constants(function: Function) -> dict[Value, Array]:
    used = [*function.results]
    for node in function.walk():
        used += [*node.inputs, *(value for region in node.regions for value in region.results)]
    return {
        value: np.require(value.const, requirements=["C", "A"])
        for value in dict.fromkeys(used)
        if value.const is not None and value.const.nbytes > LARGE_BYTES and all(value.const.strides)
    }


class Tracer:
    """`values` holds what stands for the large constants. `rounds` bounds each loop whose length is not known."""

    def __init__(self, values: Mapping[Value, Any], rounds: Any = None) -> None:
        self.values, self.rounds = dict(values), rounds
        self.sizes = Sizes()
        self.checks: list[Node] = []  # fault n is `checks[n - 1]`
        self.fault: Any = np.int32(0)
        self.rounded: set[Value] = set()
        self.unmet: UnflowError | None = None  # why the region that was traced last is sure to fail

    def region(self, function: Function, arguments: Sequence[Any], types: Sequence[Type], fault: Any) -> Any:
        """The fault after the function has run, and its results, which are of these types."""
        around = self.sizes, self.fault
        self.sizes, self.fault = Sizes(self.sizes.known.items()), fault
        self.values.update(zip(function.parameters, arguments, strict=True))
        self.rounded |= _before_rounding(function)
        checks = [node for node in function.nodes if isinstance(node.primitive, p.Require)]
        unmet = next((node for node in checks if self._is_sure_to_fail(node)), None)
        if unmet is None:
            for node in function.nodes:
                self._node(node)
            results = [self._fitted(self._value(value), type) for value, type in zip(function.results, types)]
        else:  # the other nodes' shapes may not fit each other
            self._fail(unmet, True)
            results = [self._zeros(type) for type in types]
        self.unmet = None if unmet is None else located(self._described(unmet), unmet)
        fault = self.fault
        self.sizes, self.fault = around
        return fault, results

    def error(self, fault: int) -> UnflowError:
        node = self.checks[fault - 1]
        check = node.primitive
        if isinstance(check, (p.Require, p.Assert)):
            message = check.message.replace("{}", "?")
        elif isinstance(check, p.CheckIndex):
            message = f"{check.what} out of range"
        else:
            message = "integer division by zero, or a negative power of an integer"
        return located(InvalidArgumentError(message), node)

    def _described(self, node: Node) -> UnflowError:
        def shown(size: dims.Dim) -> Any:
            return self.sizes(size) if self._is_known(size) else size

        return node.typed(p.Require).map_sizes(shown).error()

    def _is_known(self, size: dims.Size) -> bool:
        known = self.sizes.known
        return all(isinstance(known.get(symbol), int) for symbol in dims.symbols_of([size]))

    def _is_sure_to_fail(self, node: Node) -> bool:
        condition = node.typed(p.Require).condition
        return self._is_known(condition) and self.sizes(condition) == 0

    def _fail(self, node: Node, where: Any) -> None:
        self.checks.append(node)
        self.fault = lax.select(jnp.any(where) & (self.fault == 0), np.int32(len(self.checks)), self.fault)

    def _value(self, value: Value) -> Any:
        if value.const is None or value in self.values:
            return self.values[value]
        unrepeated = value.const[(*(slice(None) if stride else slice(1) for stride in value.const.strides), ...)]
        return jnp.broadcast_to(jnp.asarray(unrepeated), value.const.shape)

    def _shape(self, type: Type) -> tuple[Any, ...]:
        return tuple(map(self.sizes, type.sizes))

    def _zeros(self, type: Type) -> Any:
        if isinstance(type, DimsType):
            return jnp.zeros(len(type.sizes), type.dtype)
        return jnp.zeros([larger(size, 0) for size in self._shape(type)], type.dtype)

    def _fitted(self, x: Any, type: Type) -> Any:
        if isinstance(type, DimsType):
            return x
        x, shape = jnp.asarray(x).astype(type.dtype), self._shape(type)
        return x if x.shape == shape else x.reshape(shape)

    def _node(self, node: Node) -> None:
        try:
            results = self._results(node, [self._value(value) for value in node.inputs])
            for value, result in zip(node.outputs, results, strict=True):
                self.values[value] = self._fitted(result, value.type)
        except UnflowError as error:
            raise located(error, node) from None
        except SHAPE_DOUBTS as error:
            reason = str(error).strip().partition("\n")[0]
            raise located(UnsupportedError(f"JAX cannot express this for these shapes: {reason}"), node) from error

    def _results(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        primitive = node.primitive
        if isinstance(primitive, p.ToDims):
            self.sizes.bind(node.output.type.sizes, numbers := inputs[0].astype(np.int64))
            return [numbers]
        if isinstance(primitive, p.Require):
            if not isinstance(holds := self.sizes.as_data(primitive.condition), int):
                self._fail(node, holds == 0)
            return []
        if isinstance(primitive, p.Assert):
            self._fail(node, ~inputs[0])
            return []
        shapes = [self._shape(value.type) for value in node.outputs]
        for value, shape in zip(node.outputs, shapes):
            if dims.is_static(shape):
                check_tensor_size(shape, value.dtype.itemsize)
        if node.regions:
            control: Any = {p.If: self._if, p.While: self._while, p.Scan: self._scan}[type(primitive)]
            self.fault, results = control(node, *inputs)
            return results
        if is_empty(shapes[0]):
            return [self._zeros(value.type) for value in node.outputs]
        if isinstance(primitive, p.CheckIndex):
            index = inputs[0].astype(np.int64)
            self._fail(node, (index < 0) | (index >= self.sizes.as_data(primitive.limit)))
            return inputs
        if isinstance(primitive, p.Elementwise):
            return [self._map(node, primitive.op, shapes[0], inputs)]
        sizes = self.sizes.as_data if isinstance(primitive, p.FromDims) else self.sizes
        made = RULES[type(primitive)](primitive.map_sizes(sizes), shapes[0], *inputs)
        return made if isinstance(made, tuple) else [made]

    def _map(self, node: Node, op: str, shape: tuple[Any, ...], inputs: list[Any]) -> Any:
        operands = [broadcast(elementwise.widened(x), shape) for x in inputs]
        last = node.inputs[-1].const
        if last is None or (dtypes.is_integer(last.dtype) and (last <= 0).any()):
            rejected = elementwise.rejected(op, *operands)
            if rejected is not None:
                self._fail(node, rejected)
        is_float = dtypes.is_float(operands[0].dtype)
        if op in elementwise.ROUNDINGS and not is_float:
            return operands[0]
        if op == "div" and is_float and node.output in self.rounded:
            return elementwise.true_quotient(*operands)
        if op in ("add", "sub", "mul") and is_float and node.output in self.rounded:
            return elementwise.settled(elementwise.FUNCTIONS[op](*operands))
        if op == "max" and is_float and last is not None and last.size == 1 and last.item() == 0:
            return jax.nn.relu(operands[0])  # whose gradient at zero is TensorFlow's
        return elementwise.FUNCTIONS[op](*operands)

    def _if(self, node: Node, choice: Any) -> Any:
        types, last = [value.type for value in node.outputs], len(node.regions) - 1

        def branch(region: Function) -> Any:
            def run(fault: Any) -> Any:
                if len(region.results) == len(types):
                    return self.region(region, (), types, fault)
                return self.region(region, (), (), fault)[0], list(map(self._zeros, types))  # it only fails

            return run

        index = choice.astype(np.int32)
        if choice.dtype != dtypes.BOOL:
            index = jnp.where((choice < 0) | (choice > last), last, index)
        return lax.switch(index, list(map(branch, node.regions)), self.fault)

    def _while(self, node: Node, go: Any, *carried: Any) -> Any:
        types = [node.inputs[0].type, *(value.type for value in node.outputs)]

        def goes_on(state: Any) -> Any:
            fault, (go, *_), count = state
            return go & (fault == 0) & (self.rounds is None or count < self.rounds)

        def step(state: Any) -> Any:
            fault, (_, *carried), count = state
            return *self.region(node.regions[0], carried, types, fault), None if count is None else count + 1

        count = None if self.rounds is None else np.int64(0)
        self.fault, (go, *results), _ = lax.while_loop(goes_on, step, (self.fault, [go, *carried], count))
        if self.rounds is not None:
            self._fail(node, go)
        return self.fault, results

    def _scan(self, node: Node, *inputs: Any) -> Any:
        scan, body = node.typed(p.Scan), node.regions[0]
        length, count = self.sizes(scan.length), scan.carried
        stacks = [value.tensor_type for value in node.outputs[count:]]
        if is_empty((length,)):
            return self.fault, [*inputs[:count], *map(self._zeros, stacks)]
        types = [*scan.results[:count], *(stack.with_shape(stack.shape[1:]) for stack in stacks)]

        def step(state: Any, rows: Any) -> Any:
            fault, carried = state
            fault, results = self.region(body, [rows[0], *carried, *rows[1:]], types, fault)
            return (fault, results[:count]), results[count:]

        rows = [lax.iota(np.int32, length), *(lax.slice_in_dim(x, 0, length) for x in inputs[count:])]
        (fault, carried), stacked = lax.scan(step, (self.fault, list(inputs[:count])), rows)
        return fault, [*carried, *stacked]


def _before_rounding(function: Function) -> set[Value]:
    """The values whose last bit may decide a whole step of a later result."""
    found: set[Value] = set()
    for node in reversed(function.nodes):
        primitive = node.primitive
        if isinstance(primitive, (p.Elementwise, p.Cast)) or primitive.moves_data:
            rounds = isinstance(primitive, p.Elementwise) and primitive.op in (
                *elementwise.ROUNDINGS,
                "floordiv",
                "mod",
            )
            if rounds or node.output in found or not dtypes.is_float(node.output.dtype):
                found.update(node.inputs)
    return found
