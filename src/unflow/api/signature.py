"""One callable entry point of a model."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from unflow.api.feeds import from_tensors, to_tensors
from unflow.api.programs import Programs, Ready
from unflow.api.tables import table_feeds
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.core.specs import TensorSpec, dense_parts
from unflow.formats.tables import as_columns
from unflow.ir.primitives import Compiled
from unflow.runtime.program import Request

if TYPE_CHECKING:
    from unflow.graph import Graph

Feeds = Mapping[str, Any]
Inputs = tuple[tuple[str, tuple[int | None, ...] | None], ...]
Slots = tuple[tuple[str, str, tuple[int, ...]], ...]


class State:
    """What calls have written to a model's variables and tables."""

    def __init__(self) -> None:
        self.written: dict[str, Array] = {}
        self.lock = threading.Lock()


class Signature:
    """Call it with a mapping of inputs, with keywords, or with the one input that it needs."""

    def __init__(self, name: str, programs: Programs, state: State) -> None:
        self.name = name
        self._spec = spec = programs.signatures[name]
        self.method, self.inputs, self.outputs, self.stateful = spec.method, spec.inputs, spec.outputs, spec.stateful
        self._programs, self._state = programs, state
        self._latest: dict[Inputs, Ready] = {}
        self._first_shapes: dict[Slots, Slots] = {}
        # Skips the checks below when a call is just like an earlier one; it gives None for any other.
        self._shortcut: Callable[[Any, float | None], dict[str, Array] | None] | None = None

    def __call__(self, feeds: Any = None, /, **named: Any) -> dict[str, Any]:
        if named:
            feeds = named if feeds is None else {**self._as_mapping(feeds), **named}
        if self._shortcut is not None and not self._state.written:
            results = self._shortcut(feeds, None)
            if results is not None:
                return results
        return self._run(feeds, None)

    def run(self, feeds: Any = None, *, timeout: float | None = None) -> dict[str, Any]:
        """A call that raises `DeadlineError` after `timeout` seconds. Compiling does not count."""
        if self._shortcut is not None and not self._state.written:
            results = self._shortcut(feeds, None if timeout is None else time.monotonic() + timeout)
            if results is not None:
                return results
        return self._run(feeds, timeout)

    def compile(self) -> None:
        """Do now what the first call would do, for the inputs as they are declared."""
        given = {key: spec for key, spec in self.inputs.items() if not spec.optional or key in self._spec.defaults}
        inputs = {part.tensor: _pattern(part, part.shape) for part in dense_parts(given)}
        self._programs.get(Request(self.name, tuple(inputs.items())))

    def program_for(self, feeds: Any) -> tuple[Ready, list[Array]]:
        """The program that a call would run, and its arguments. For tools; it is no stable interface."""
        return self._choose(*self._checked(self._as_mapping(feeds)), self._state.written)

    def graph(self) -> Graph:
        """The model's TensorFlow graph, read again from its files."""
        from unflow.graph.source import open_model

        return open_model(self._programs.path, self._programs.options.tags).graph

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{k}: {v}" for k, v in specs.items()) for specs in (self.inputs, self.outputs))
        return f"<Signature {self.name}({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        from unflow.api.model import Model

        return _signature_of, (Model(self._programs, self._state), self.name)

    def _forget(self) -> None:
        self._latest, self._shortcut = {}, None

    def _as_mapping(self, feeds: Any) -> Feeds:
        if feeds is None or isinstance(feeds, Mapping):
            return feeds or {}
        if (columns := as_columns(feeds)) is not None:
            return table_feeds(columns, self.inputs)
        keys = [key for key, spec in self.inputs.items() if not spec.optional] or list(self.inputs)
        if len(keys) != 1:
            raise InvalidArgumentError(f"give the inputs by name: {', '.join(self.inputs) or 'there are none'}")
        return {keys[0]: feeds}

    def _checked(self, feeds: Feeds) -> tuple[Inputs, list[Array]]:
        tensors = to_tensors(self.name, self._spec, feeds)
        inputs = tuple((name, _pattern(spec, array.shape)) for name, (spec, array) in tensors.items())
        return inputs, [array for _, array in tensors.values()]

    def _run(self, feeds: Any, timeout: float | None) -> dict[str, Any]:
        feeds = self._as_mapping(feeds)
        inputs, arrays = self._checked(feeds)
        try:
            if not self.stateful:  # a write replaces the whole state, so a reader sees it before or after
                return self._execute(inputs, arrays, timeout, feeds)
            with self._state.lock:
                return self._execute(inputs, arrays, timeout, feeds)
        except UnflowError as error:
            raise self._explained(error, feeds) from None

    def _execute(self, inputs: Inputs, arrays: list[Array], timeout: float | None, feeds: Feeds) -> dict[str, Any]:
        written = self._state.written
        ready = self._latest.get(inputs)
        arguments = ready and _arguments(ready, arrays, written)
        if ready is None or arguments is None:
            ready, arguments = self._choose(inputs, arrays, written)
            self._latest[inputs] = ready
            self._shortcut = self._make_shortcut(ready, feeds)
        function, _, writes, *_ = ready.program
        values = ready.run(arguments, None if timeout is None else time.monotonic() + timeout)
        # Only a cluster's results are sure to be new: any other may be a constant, an input or a view of one.
        fresh = {value for value in function.results if value.made_by(Compiled)}
        for position, value in enumerate(function.results):
            if value not in fresh or not values[position].flags.writeable:
                values[position] = np.array(values[position], order="C")
            fresh.discard(value)
        if writes:
            self._state.written = {**written, **dict(zip(writes, values[-len(writes) :]))}
        return from_tensors(self.outputs, values)

    def _choose(self, inputs: Inputs, arrays: list[Array], written: Mapping[str, Array]) -> tuple[Ready, list[Array]]:
        """The most specialized program that takes these inputs and the present state."""
        for request in self._requests(inputs, written):
            try:
                ready = self._programs.get(request)
            except InvalidArgumentError:
                if not written or not request.tied:
                    raise
                continue  # it may fail only on the initial state
            if (arguments := _arguments(ready, arrays, written)) is not None:
                return ready, arguments
        raise AssertionError("a program without ties takes any input of its ranks")

    def _requests(self, inputs: Inputs, written: Mapping[str, Array]) -> Iterator[Request]:
        """State is taken to keep its shape only once, so that a variable that grows does not compile at each call."""
        yield Request(self.name, inputs)
        state = tuple((slot, dtypes.name_of(value.dtype), value.shape) for slot, value in sorted(written.items()))
        free = tuple((slot, dtype, (0,) * len(shape)) for slot, dtype, shape in state)
        if not any("\0" in slot for slot in written):  # tables, which are in parts, are sure to grow
            yield Request(self.name, inputs, self._first_shapes.setdefault(free, state))
        yield Request(self.name, inputs, free, tied=False)

    def _make_shortcut(self, ready: Ready, feeds: Feeds) -> Any:
        keys = [key for key in self.inputs if key in feeds]
        specs = [*(self.inputs[key] for key in keys), *self.outputs.values()]
        program = ready.program
        if program.reads or program.writes or any(spec.parts for spec in specs):
            return None
        if len(keys) != len(program.function.parameters):
            return None
        return ready.run.shortcut(keys, list(self.outputs))

    def _explained(self, error: UnflowError, feeds: Feeds) -> UnflowError:
        if not isinstance(error, InvalidArgumentError):
            return error
        shapes = [f"{key}: {list(value.shape)}" for key, value in feeds.items() if hasattr(value, "shape")]
        given = f", given {', '.join(shapes)}" if 0 < len(shapes) <= 8 else ""
        return error.add_context(f"in signature '{self.name}'{given}")


def _pattern(spec: TensorSpec, shape: tuple[int | None, ...] | None) -> tuple[int | None, ...] | None:
    if spec.strict and spec.shape is not None:
        return spec.shape
    return None if shape is None else (None,) * len(shape)


def _arguments(ready: Ready, arrays: list[Array], written: Mapping[str, Array]) -> list[Array] | None:
    program = ready.program
    if written and not written.keys().isdisjoint(program.frozen):
        return None
    state = [written.get(slot, program.initial.get(slot)) for slot in program.reads]
    arguments: list[Any] = [*arrays, *state]
    return arguments if all(value is not None for value in state) and program.accepts(arguments) else None


def _signature_of(model: Any, name: str) -> Signature:
    return model.signatures[name]
