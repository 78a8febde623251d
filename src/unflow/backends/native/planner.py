"""Turns a cluster into kernel calls. Values stay lazy for as long as one kernel can take them all in."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from unflow.backends.native.codegen.language import size_of
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels import loops
from unflow.backends.native.kernels.base import Kernel
from unflow.backends.native.schedule import Cost, Schedule
from unflow.backends.native.tensors import Buffer, Expr, Tensor
from unflow.core.dtypes import Array, DType
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Function, Node, Origin, Value

HEAVIEST = 96  # nodes in one expression
DEEPEST_HOME = 64  # concatenations inside one another that are written in place


class Producer(Protocol):
    """A kernel that waits to learn which elementwise ops follow it, and where their result goes."""

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        """`value` has a `produced` leaf. False, with nothing done, if their views do not suit this kernel."""


class Rule(NamedTuple):
    plan: Callable[..., Any]  # the planner, the node and its input values -> a tensor, or several
    decline: Callable[[Node], str | None]
    lazy: bool  # it only wraps its inputs' expressions


RULES: dict[type | str, Rule] = {}


def plans[F: Callable[..., Any]](
    *keys: type | str, decline: Callable[[Node], str | None] = lambda node: None, lazy: bool = False
) -> Callable[[F], F]:
    """Register how a primitive, or the host kernel of some name, is computed natively."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(keys, Rule(function, decline, lazy)))
        return function

    return register


def rule_for(node: Node) -> Rule | None:
    return RULES.get(node.primitive.name if isinstance(node.primitive, p.Kernel) else type(node.primitive))


class Planner:
    def __init__(self, target: Target, arrays: int) -> None:
        self.target, self.schedule = target, Schedule(arrays)
        self.threads: Size = dims.symbol()
        self.origin: Origin | None = None
        self.depth = 0  # of regions
        self.step: int | None = None  # the register that counts the steps of the scan that is being planned
        self.requirements: list[tuple[p.Require, Origin | None]] = []
        self.weights: list[tuple[int, Size]] = []  # the bytes of each matrix, and the flops that it takes part in
        self.eager: set[Value] = set()  # values that must not stay lazy, since what they read is about to change
        self._tensors: dict[Value, Tensor] = {}
        self._homes: dict[Value, Tensor] = {}
        self._joined: dict[Value, tuple[Node, Size]] = {}  # the concatenation that a value is part of, and where
        self._shared: dict[Any, Any] = {}
        self._behind: dict[Value, list[str]] = {}  # the model's nodes whose work a lazy value still holds
        self._names: list[str] = []  # those that the next kernel will compute

    # Regions

    def run(self, function: Function, arguments: Sequence[Tensor], destinations: Sequence[Tensor]) -> None:
        self._tensors.update(zip(function.parameters, arguments, strict=True))
        inside = {value for node in function.nodes for value in node.outputs}
        for value, destination in zip(function.results, destinations):
            if value in inside:
                self._homes.setdefault(value, destination)
        settled = self._survey(function, inside)
        for node in function.nodes:
            rule = rule_for(node)
            assert rule is not None
            self.origin = node.origin
            self._names = self._names_behind(node)
            made = rule.plan(self, node, *node.inputs)
            for value, tensor in zip(node.outputs, [made] if isinstance(made, Tensor) else made or (), strict=True):
                self._tensors[value] = tensor
                if tensor.expr.args or tensor.pending:
                    self._behind[value] = self._names_behind(node)
                if (value in settled and (tensor.expr.args or tensor.pending)) or tensor.expr.weight > HEAVIEST:
                    self.stored(value)
        for value, destination in zip(function.results, destinations):
            self._names = self._behind.get(value, [])
            self.store(self[value], destination)

    def _names_behind(self, node: Node) -> list[str]:
        names = [name for value in node.inputs for name in self._behind.get(value, ())]
        return list(dict.fromkeys([*names, *([node.origin.name] if node.origin else [])]))[:HEAVIEST]

    def _survey(self, function: Function, inside: set[Value]) -> set[Value]:
        """The values that several kernels read, which are therefore computed once, into memory."""
        readers: dict[Value, set[object]] = {value: {None} for value in function.results}
        settled = {*function.results, *(self.eager & inside)}
        for node in reversed(function.nodes):
            settled.update(value for value in node.outputs if len(readers.get(value, ())) > 1)
            rule = rule_for(node)
            joins_reader = rule is not None and rule.lazy and node.output not in settled and node.output in readers
            for position, value in enumerate(node.operands):
                own = (node, 0 if rule is not None and rule.lazy else position)
                readers.setdefault(value, set()).update(readers[node.output] if joins_reader else [own])
            if isinstance(node.primitive, p.Concat):
                start: Size = 0
                for value in node.inputs:
                    if value in inside:
                        self._joined[value] = node, start
                    start += value.shape[node.primitive.axis]
        return settled

    # Values

    def __getitem__(self, value: Value) -> Tensor:
        if value.const is not None:
            return self.once(value, lambda: self._literal(value.const))  # type: ignore[arg-type]
        return self._tensors[value]

    def stored(self, value: Value, dense_rows: bool = False) -> Tensor:
        """The value in memory, perhaps as a strided view."""
        tensor = self[value]
        if value.const is not None and not (tensor.has_dense_rows if dense_rows else tensor.is_stored):
            return self.constant(value.const)
        if not tensor.is_stored:
            names, self._names = self._names, self._behind.pop(value, [])
            self.store(tensor, destination := self.home(value))
            self._names = [name for name in names if name not in self._names]
            tensor = self._tensors[value] = destination
        return self.copy(tensor) if dense_rows and not tensor.has_dense_rows else tensor

    def ready(self, value: Value) -> Tensor:
        """The value, perhaps lazy, with no kernel pending."""
        return self.stored(value) if self[value].pending else self[value]

    def home(self, value: Value, depth: int = 0) -> Tensor:
        """Where the value goes if it goes to memory: a result, its place in a concatenation, or the arena."""
        if value not in self._homes:
            self._homes[value] = self._place_in_concatenation(value, depth) or self.buffer(value.dtype, value.shape)
        return self._homes[value]

    def _place_in_concatenation(self, value: Value, depth: int) -> Tensor | None:
        if value not in self._joined or depth > DEEPEST_HOME:
            return None
        node, start = self._joined[value]
        axis = node.typed(p.Concat).axis
        place = self.home(node.output, depth + 1).along(axis, start, value.shape[axis])
        return place if place.shape == value.shape else None

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    # Memory

    def buffer(self, dtype: DType, shape: Sequence[Size]) -> Tensor:
        return Tensor.view(Buffer(nbytes=dims.product(shape) * size_of(dtype)), dtype, tuple(shape))

    def constant(self, array: Array) -> Tensor:
        return Tensor.view(self.schedule.constant(np.ascontiguousarray(array)), array.dtype, array.shape)

    def _literal(self, array: Array) -> Tensor:
        compact = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        if compact.size == 1 and array.dtype.kind != "c":
            return Tensor(array.shape, Expr("literal", array.dtype, detail=compact.item()))
        return self.constant(compact).broadcast(array.shape)

    def copy(self, tensor: Tensor) -> Tensor:
        self.store(tensor, result := self.buffer(tensor.dtype, tensor.shape))
        return result

    def later(self, producer: Producer, dtype: DType, shape: Shape) -> Tensor:
        tensor = self.buffer(dtype, shape)
        tensor.access.buffer.producer = producer, tensor  # type: ignore[union-attr]
        return tensor

    # Kernels

    def store(self, value: Tensor, destination: Tensor) -> None:
        """Compute a lazy tensor into a view, as the end of the kernel that it waits for if that can be."""
        value = Tensor(destination.shape, value.expr)  # the sizes are equal, though their symbols may differ
        if 0 in value.shape or (value.is_stored and value.access == destination.access):
            return
        producer, rest = self.split(value)
        if producer is None or not producer.emit(self, rest, destination):
            self.resolve(value.pending)
            loops.fill(self, value, destination)

    def split(self, value: Tensor) -> tuple[Any, Tensor]:
        """A pending kernel that the value reads element for element, and the value with `produced` in its place.

        The other pending kernels run now.
        """
        for buffer in value.pending:
            producer, whole = buffer.producer
            reads = [expr for expr in value.expr.walk() if expr.access and expr.access.buffer is buffer]
            direct = all(e.op == "load" and e.access.offset == 0 and value.is_row_major(e.access) for e in reads)  # type: ignore[arg-type, union-attr]
            if direct and whole.size == value.size and not any(e.dtype.hasobject for e in value.expr.walk()):
                self.resolve([other for other in value.pending if other is not buffer])
                leaf = Expr("produced", whole.dtype)
                expr = value.expr.rewritten(lambda e, args: leaf if e in reads else e.using(args, e.access))  # noqa: B023
                return producer, Tensor(value.shape, expr)
        self.resolve(value.pending)
        return None, value

    def resolve(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            if buffer.producer is not None:
                (producer, whole), buffer.producer = buffer.producer, None
                done = 0 in whole.shape or producer.emit(
                    self, Tensor(whole.shape, Expr("produced", whole.dtype)), whole
                )
                assert done

    def kernel(self) -> Kernel:
        return Kernel(self.target, self.schedule)

    def launch(self, k: Kernel, tasks: Size, cost: Cost) -> None:
        self.schedule.scratch[k.scratch_bytes] = None
        self.schedule.call(k.finish(), k.arguments, tasks, cost, self._names)

    def fault(self, check: Any) -> int:
        """The number by which a kernel reports that a check, a primitive or a message, has failed at this node."""
        return self.schedule.fault(check, self.origin)
