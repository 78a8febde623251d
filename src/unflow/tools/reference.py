"""A signature run op by op in NumPy, which knows how far another right answer may be from its own."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from unflow.api.programs import Programs, Ready
from unflow.api.signature import Signature, State
from unflow.compiler.frontend import Frontend, Observer
from unflow.compiler.pipeline import compile_program
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import DeadlineError, UnflowError
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.graph import Graph
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node, Value
from unflow.ops.deferred import relower
from unflow.runtime.interpreter import Action, Frame, Host, Interpreter
from unflow.runtime.program import Program, Request
from unflow.tools.agreement import Comparison, Tensors, epsilon, flat_specs, flatten
from unflow.tools.samples import FREE_SIZE, Style, find_hints, random_feeds

Shapes = Mapping[str, Sequence[int | None]]

ROUNDING_TRIALS = 24
_LOOP_SECONDS = 2.0  # and one more for each million weights: a made-up input may send a loop on for ever
_MOST_OVERRUNS = 2
_SMALL_INPUT, _SMALL_MODEL = 20_000, 2_000_000  # in numbers; above them one row is enough work
_SUMS = (p.MatMul, p.Conv, p.ConvTranspose, p.FFT, p.Cumulate)
_EXACT = frozenset({"floor", "ceil", "round", "sign", "select", "max", "min", "neg", "abs", "real", "imag", "conj"})
_EXACT_IF_WHOLE = frozenset({"add", "sub", "mul", "mod", "floordiv"})


class SharedFrontend(Frontend):
    """Lowers a request once, for an exporter and for the check of what it wrote."""

    @cached_property
    def _programs(self) -> dict[Request, Program]:
        return {}

    def lower(self, request: Request, observer: Observer | None = None) -> Program:
        if observer or request not in self._programs:
            self._programs[request] = super().lower(request, observer)
        return self._programs[request]


class _Uncached(Programs):
    def __init__(self, frontend: Frontend, backend: str, device: str) -> None:
        self.frontend, self.backend, self.signatures = frontend, backend, frontend.signatures
        self.host, self._ready = Host(relower, device=device), {}

    def get(self, request: Request) -> Ready:
        if request not in self._ready:
            program = compile_program(self.frontend, request, self.backend, self.host.device)
            self._ready[request] = Ready(program, Interpreter(program.function, self.host))
        return self._ready[request]


class DraftSignature(Signature):
    """A signature of a model that is only in memory, or is run once and so is not worth a place in the cache."""

    def __init__(self, frontend: Frontend, name: str, backend: str = "numpy", device: str = "cpu") -> None:
        super().__init__(name, _Uncached(frontend, backend, device), State())
        self.frontend = frontend

    def graph(self) -> Graph:
        return self.frontend.source.graph


class Reference(DraftSignature):
    def __init__(self, frontend: Frontend, name: str, shapes: Shapes | None = None) -> None:
        super().__init__(frontend, name)
        self.shapes = {key: _merged(self.inputs[key].shape, shape) for key, shape in (shapes or {}).items()}
        self.inputs = {
            key: spec._replace(shape=tuple(self.shapes[key]), optional=False) if key in self.shapes else spec
            for key, spec in self.inputs.items()
        }
        self.meets_nan = False  # in a step of the latest `rounded_otherwise`

    def completed(self, feeds: Tensors, wanted: Container[str]) -> Tensors:
        """Adds what the model takes for the inputs that it can do without, where another model needs them."""
        feeds, specs = {**self._spec.defaults, **feeds}, flat_specs(self.inputs)
        lacking = {key: spec.tensor for key, spec in specs.items() if key in wanted and key not in feeds}
        given = {specs[key].tensor: value for key, value in feeds.items()}
        for key, tensor in lacking.items():
            with suppress(UnflowError):  # the model never reads it
                feeds[key] = DraftSignature(Frontend(self.frontend.source, [*given], [tensor]), DEFAULT_SIGNATURE)(
                    given
                )[tensor]
        return feeds

    @property
    def state(self) -> dict[str, Array]:
        return self._state.written

    @state.setter
    def state(self, written: dict[str, Array]) -> None:
        self._state.written = written

    def random_outputs(self, feeds: Mapping[str, Any]) -> set[str]:
        """The outputs that depend on random numbers, now or through the state."""
        program = self.program_for(feeds)[0].program
        function, names = program.function, list(flat_specs(self.outputs))
        random = _downstream_of_chance(function, set())
        if not random.isdisjoint(function.results[len(names) :]):
            random = _downstream_of_chance(function, set(function.parameters[::-1][: len(program.reads)]))
        found = {name for name, value in zip(names, function.results) if value in random}
        if not self.frontend.cacheable:  # it may initialize its variables at random
            one, other = (flatten(DraftSignature(_reopened(self.frontend), self.name)(feeds)) for _ in range(2))
            found |= {name for name in names if Comparison(one[name], other[name]).differs}
        return found

    def rounded_otherwise(self, feeds: Mapping[str, Any]) -> Iterator[Tensors | None]:
        """The results if each step rounded a little differently, or None if it then fails. The state is not changed."""
        self.meets_nan = False
        ready, arguments = self.program_for(feeds)
        run = _Unsteady(ready.program.function, ready.run.host)
        for _ in range(ROUNDING_TRIALS):
            try:
                results = dict(zip(flat_specs(self.outputs), map(np.asarray, run(arguments))))
            except UnflowError:
                results = None
            self.meets_nan = run.meets_nan
            yield results

    def made_up(self, seed: int = 0, rows: int | None = None) -> Iterator[tuple[dict[str, Any], Tensors]]:
        """Inputs that the model takes, each with its results, the most telling first. If there are none, it raises."""
        refusal: UnflowError | None = None
        doubtful, start, found, overruns = [], self.state, False, 0
        has_loop = any(isinstance(node.primitive, p.While) for node in self._function.walk())
        for batch, style in self._styles(rows):
            self.state = start
            try:
                feeds = random_feeds(self, batch, seed, style)
                results = flatten(self.run(feeds, timeout=_LOOP_SECONDS + self._weights / 1e6 if has_loop else None))
            except UnflowError as error:
                refusal, overruns = refusal or error, overruns + isinstance(error, DeadlineError)
                if overruns == _MOST_OVERRUNS:
                    break
                continue
            found = True
            if all(map(_is_finite, results.values())):
                yield feeds, results
            else:
                doubtful.append((feeds, results, self.state))
                if len(doubtful) > 2:
                    break
        for feeds, results, self.state in doubtful:
            yield feeds, results
        if refusal and not found:
            raise refusal

    @cached_property
    def _function(self) -> Function:
        return self.frontend.lower(self.frontend.request(self.name, self.shapes)).function

    @cached_property
    def _weights(self) -> int:
        return sum(
            value.const.size for node in self._function.walk() for value in node.inputs if value.const is not None
        )

    def _styles(self, rows: int | None) -> Iterator[tuple[int, Style]]:
        request, function = self.frontend.request(self.name, self.shapes), self._function
        keys = {spec.tensor: key for key, spec in self.inputs.items() if not spec.parts}
        keys |= {spec.parts[spec.kind == "sparse"].tensor: key for key, spec in self.inputs.items() if spec.parts}
        hints = find_hints(function, [keys.get(tensor, "") for tensor, _ in request.inputs])
        width = sum(np.prod([size or 1 for size in shape or ()], dtype=float) for _, shape in request.inputs)
        rows = rows or (3 if self._weights < _SMALL_MODEL and width < _SMALL_INPUT else 1)
        reshaped = [n.output for n in function.nodes if isinstance(n.primitive, p.Reshape) and n.inputs[0].node is None]
        row_sizes = {math.prod(size for size in value.shape[1:] if isinstance(size, int)) for value in reshaped}
        has_rank = all(spec.shape is not None or spec.optional for spec in self.inputs.values())
        for rank in (None,) if has_rank else (2, 1, 4, 0, 3):
            yield rows, Style(FREE_SIZE, False, rank, hints)
            yield rows, Style(FREE_SIZE, True, rank)
            for batch, size in ((4, 4), (1, 1), (1, 224), *((rows, size) for size in sorted(row_sizes)[-2:])):
                yield from ((batch, Style(size, positive, rank)) for positive in (False, True))


def _merged(declared: Sequence[int | None] | None, given: Sequence[int | None]) -> tuple[int | None, ...]:
    if declared is None or len(declared) != len(given):
        return tuple(given)
    return tuple(known if size is None else size for known, size in zip(declared, given))


def _reopened(frontend: Frontend) -> Frontend:
    fresh = Frontend(frontend.source)
    fresh.signatures = frontend.signatures
    return fresh


def _is_inexact(array: Any) -> bool:
    return isinstance(array, (np.ndarray, np.generic)) and epsilon(array.dtype) > 0


def _is_finite(array: Array) -> bool:
    return not _is_inexact(array) or bool(np.isfinite(array).all())


def _downstream_of_chance(function: Function, random: set[Value]) -> set[Value]:
    for node in function.nodes:
        steps = (node, *(inner for region in node.regions for inner in region.walk()))
        if not random.isdisjoint(node.operands) or not all(step.primitive.is_repeatable for step in steps):
            random.update(node.outputs)
    return random


class _Unsteady(Interpreter):
    """Adds to each result of arithmetic an error such as another order of operations would make."""

    def __init__(self, function: Function, host: Host) -> None:
        self.rng, self.meets_nan = np.random.default_rng(0), False
        super().__init__(function, host)

    def _action(self, node: Node) -> Action:
        exact, primitive = super()._action(node), node.primitive
        op = primitive.op if isinstance(primitive, p.Elementwise) else None
        if op in _EXACT or not (op or isinstance(primitive, (*_SUMS, p.Reduce, p.Pool, p.Kernel, p.Deferred))):
            return exact
        shake = self._shaker(op is None or op in _EXACT_IF_WHOLE, isinstance(primitive, _SUMS))

        def action(frame: Frame, inputs: list[Any]) -> Any:
            results = exact(frame, inputs)
            return tuple(map(shake, results)) if type(results) is tuple else shake(results)

        return action

    def _shaker(self, keeps_whole: bool, cancels: bool) -> Callable[[Any], Any]:
        def shake(array: Any) -> Any:
            if not _is_inexact(array) or not array.size:
                return array
            self.meets_nan |= bool(np.isnan(array).any())
            size = np.nan_to_num(np.abs(array), posinf=0)
            size = size + size.mean(dtype=np.float64) if cancels else size
            steps = 1 if dtypes.is_half(array.dtype) else 4
            error = size * (steps * epsilon(array.dtype)) * self.rng.uniform(-1, 1, array.shape)
            if keeps_whole:
                error = np.where((array == np.round(array)) & (size * epsilon(array.dtype) < 0.5), 0, error)
            return np.asarray(array + error, array.dtype)

        return shake
