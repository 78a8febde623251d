"""Runs a function on the host with NumPy. It is the reference backend, and it drives the other backends' clusters."""

import importlib
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.errors import DeadlineError, InvalidArgumentError, LimitError, UnflowError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.types import TensorType

# NumPy's own ways to say that operands do not fit an op.
OPERAND_FAULTS = (ValueError, IndexError, OverflowError, ZeroDivisionError, np.linalg.LinAlgError)


class Host(NamedTuple):
    """What a program needs from whoever runs it."""

    relower: Callable[[p.Deferred], Callable[..., Sequence[Any]]] | None = None
    threads: int = 1
    device: str = "cpu"


class Frame:
    """The state of one call."""

    __slots__ = ("deadline", "sizes", "slots")

    def __init__(self, slots: list[Any], deadline: float | None) -> None:
        self.slots, self.deadline = slots, deadline
        self.sizes: dict[Atom, int] = {}

    def check_deadline(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise DeadlineError("the call ran past its deadline")


Action = Callable[[Frame, list[Any]], Any]


class Interpreter:
    """A function made ready to call. Calls share nothing, so they may overlap."""

    def __init__(self, function: Function, host: Host) -> None:
        self.function, self.host = function, host
        self.clusters: dict[Node, Any] = {}
        self.slot_of: dict[Value, int] = {}
        self.blank: list[Any] = []
        self.block = self._block(function)

    def __call__(self, arguments: Sequence[Any], deadline: float | None = None) -> list[Any]:
        with np.errstate(all="ignore"):
            return self.block(Frame(self.blank.copy(), deadline), list(arguments))

    def shortcut(self, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        """A quicker way from named arrays to named arrays, if the function is one cluster that offers one."""
        function = self.function
        cluster: Any = self.clusters.get(function.nodes[0]) if len(function.nodes) == 1 else None
        if not hasattr(cluster, "shortcut"):
            return None
        input_name, output_name = dict(zip(function.parameters, inputs)), dict(zip(function.results, outputs))
        node = function.nodes[0]
        if set(node.inputs) != input_name.keys() or len(outputs) != len(node.outputs):
            return None
        if set(node.outputs) != output_name.keys():
            return None
        order = [node.outputs.index(value) for value in function.results]
        return cluster.shortcut([input_name[value] for value in node.inputs], dict(zip(outputs, order)))

    def _slots(self, values: Sequence[Value]) -> list[int]:
        for value in values:
            if value not in self.slot_of:
                self.slot_of[value] = len(self.blank)
                self.blank.append(value.const)
        return [self.slot_of[value] for value in values]

    def _block(self, function: Function) -> Action:
        parameters, results = self._slots(function.parameters), self._slots(function.results)
        bind_parameters = _binder(function.parameters, function.binds)
        last_user = {value: node for node in function.nodes for value in node.outputs + node.operands}
        dead: dict[Node, list[Value]] = {node: [] for node in function.nodes}
        for value in {value for node in function.nodes for value in node.outputs}.difference(function.results):
            dead[last_user[value]].append(value)
        steps = [
            (
                node,
                self._action(node),
                self._slots(node.inputs),
                self._slots(node.outputs),
                _binder(node.outputs, node.defines),
                self._slots(dead[node]),
            )
            for node in function.nodes
        ]

        def run(frame: Frame, arguments: list[Any]) -> list[Any]:
            slots = frame.slots
            for slot, argument in zip(parameters, arguments):
                slots[slot] = argument
            if bind_parameters:
                bind_parameters(frame, arguments)
            for node, action, inputs, outputs, bind, freed in steps:
                try:
                    if frame.deadline is not None:
                        frame.check_deadline()
                    values = action(frame, [slots[slot] for slot in inputs])
                except (UnflowError, MemoryError, *OPERAND_FAULTS) as error:
                    raise located(error, node) from None
                if type(values) is not tuple:
                    values = (values,)
                for slot, value in zip(outputs, values):
                    slots[slot] = value
                if bind:
                    bind(frame, values)
                for slot in freed:
                    slots[slot] = None
            return [slots[slot] for slot in results]

        return run

    def _action(self, node: Node) -> Action:
        primitive = node.primitive
        blocks = [self._block(region) for region in node.regions]
        if isinstance(primitive, p.If):
            return _choice(blocks)
        if isinstance(primitive, p.While):
            return _loop(blocks[0])
        if isinstance(primitive, p.Scan):
            return _scan(primitive, blocks[0])
        if isinstance(primitive, p.Compiled):
            cluster = importlib.import_module(f"unflow.runtime.{primitive.backend}").load(primitive.payload, self.host)
            self.clusters[node] = cluster
            return lambda frame, inputs: tuple(cluster(inputs, frame.deadline))
        if isinstance(primitive, p.Deferred):
            assert self.host.relower is not None
            lowered = self.host.relower(primitive)
            return lambda frame, inputs: tuple(lowered(*inputs))
        if not node.symbols:
            return lambda frame, inputs: primitive.evaluate(*inputs)
        symbols = tuple(node.symbols)
        latest: tuple[list[int], Any] = ([], None)

        def evaluate(frame: Frame, inputs: list[Any]) -> Any:
            nonlocal latest
            sizes, known = [frame.sizes[symbol] for symbol in symbols], latest
            if known[0] != sizes:
                known = latest = sizes, primitive.map_sizes(lambda size: dims.substitute(size, frame.sizes))
            return known[1].evaluate(*inputs)

        return evaluate


def located(error: BaseException, node: Node) -> UnflowError:
    """The error as users see it, naming the innermost node that it passed."""
    if not isinstance(error, UnflowError):
        error = (
            LimitError(f"out of memory: {error}")
            if isinstance(error, MemoryError)
            else InvalidArgumentError(str(error))
        )
    return error if error.context or node.origin is None else error.add_context(*node.origin.trail())


def _binder(values: Sequence[Value], symbols: frozenset[Atom]) -> Callable[[Frame, Sequence[Any]], None] | None:
    places = [
        (index, value.type.measure, axis, symbol)
        for index, value in enumerate(values if symbols else ())
        for axis, size in enumerate(value.type.sizes)
        if (symbol := dims.as_symbol(size)) in symbols and symbol is not None
    ]
    places = list({place[-1]: place for place in places}.values())

    def bind(frame: Frame, arrays: Sequence[Any]) -> None:
        for index, measure, axis, symbol in places:
            frame.sizes[symbol] = measure(arrays[index])[axis]

    return bind if places else None


def _choice(branches: list[Action]) -> Action:
    def choose(frame: Frame, inputs: list[Any]) -> Any:
        index = int(inputs[0])
        return tuple(branches[index if 0 <= index < len(branches) else -1](frame, []))

    return choose


def _loop(body: Action) -> Action:
    def loop(frame: Frame, inputs: list[Any]) -> Any:
        go, *carried = inputs
        while go:
            frame.check_deadline()
            go, *carried = body(frame, carried)
        return tuple(carried)

    return loop


def _scan(scan: p.Scan, body: Action) -> Action:
    def loop(frame: Frame, inputs: list[Any]) -> Any:
        carried, scanned = inputs[: scan.carried], inputs[scan.carried :]
        stacks = [
            dtypes.zeros(tuple(dims.substitute(size, frame.sizes) for size in result.shape), result.dtype)
            for result in scan.results[scan.carried :]
            if isinstance(result, TensorType)
        ]
        for step in range(dims.substitute(scan.length, frame.sizes)):
            frame.check_deadline()
            values = body(frame, [np.asarray(step, np.int32), *carried, *(rows[step, ...] for rows in scanned)])
            carried = values[: scan.carried]
            for stack, row in zip(stacks, values[scan.carried :]):
                stack[step, ...] = row
        return (*carried, *stacks)

    return loop
