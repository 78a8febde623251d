"""Gets a model's signatures and programs: from this process, from the cache, or from the compiler."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from unflow.core.errors import InvalidModelError, LimitError
from unflow.core.specs import SignatureSpec, TensorSpec
from unflow.formats.locate import locate
from unflow.ir.primitives import Deferred
from unflow.runtime import cache, machine
from unflow.runtime.interpreter import Host, Interpreter
from unflow.runtime.program import Program, Request

if TYPE_CHECKING:
    from unflow.compiler.frontend import Frontend


class Options(NamedTuple):
    tags: tuple[str, ...] | None
    inputs: tuple[str, ...] | None
    outputs: tuple[str, ...] | None
    backend: str
    device: str


class Ready(NamedTuple):
    program: Program
    run: Interpreter


class Programs:
    def __init__(self, path: str, options: Options, threads: int) -> None:
        self.path, self.options, self.threads = path, options, threads
        self._lock = threading.Lock()
        self._ready: dict[Request, Ready] = {}
        self._frontend: Frontend | None = None
        self._identity = self._identify()
        name = cache.key(self._identity, options[:3])
        described = cache.load(name) or self._build(name, _describe)
        self.signatures = {
            key: SignatureSpec(method, _specs(inputs), _specs(outputs), *rest)
            for key, (method, inputs, outputs, *rest) in described[0].items()
        }

    def get(self, request: Request) -> Ready:
        if request in self._ready:
            return self._ready[request]
        with self._lock:
            if request not in self._ready:
                isa = machine.instruction_set()
                name = cache.key(self._identity, self.options, isa, machine.has_byte_products(isa), request)
                program = Program(*(cache.load(name) or self._build(name, lambda f: self._compile(f, request))))
                if program.cacheable:  # or else reopening might initialize the variables differently
                    self._frontend = None  # the graph and the checkpoint take more memory than reopening takes time
                host = Host(_relower, self.threads, self.options.device)
                self._ready[request] = Ready(program, Interpreter(program.function, host))
        return self._ready[request]

    def close(self) -> None:
        self._ready, self._frontend = {}, None

    def _identify(self) -> object:
        location = locate(self.path)
        try:
            content = cache.content_of(location.files)
        except OSError as error:
            raise InvalidModelError(f"cannot read {error.filename or self.path}: {error.strerror}") from None
        assets = [str(file) for file in location.files if "assets" in file.relative_to(location.folder).parts[:1]]
        return content, assets  # a graph sees its assets' paths

    def _build(self, name: str, make: Callable[[Frontend], tuple[Any, bool]]) -> Any:
        from unflow.compiler.frontend import Frontend
        from unflow.graph.source import open_model

        try:
            if self._frontend is None:
                tags, inputs, outputs, *_ = self.options
                self._frontend = Frontend(open_model(self.path, tags), inputs, outputs)
                self._frontend.device = self.options.device
            content, cacheable = make(self._frontend)
        except (MemoryError, RecursionError) as error:
            raise LimitError(f"the model is too large or too deeply nested to compile: {error}") from None
        if self._identify() != self._identity:
            raise InvalidModelError(f"the files of {self.path} have changed since it was loaded; load it again")
        return cache.store(name, content) if cacheable else content

    def _compile(self, frontend: Frontend, request: Request) -> tuple[Program, bool]:
        from unflow.compiler.pipeline import compile_program

        program = compile_program(frontend, request, self.options.backend, self.options.device)
        return program, program.cacheable


def _describe(frontend: Frontend) -> tuple[Any, bool]:
    frontend.stored  # noqa: B018  # a damaged checkpoint fails the load, not the first call
    if frontend.source.restore and frontend.source.checkpoint:
        from unflow.formats.checkpoint import Checkpoint

        Checkpoint(frontend.source.checkpoint).verify()
    return (frontend.signatures,), not frontend.may_need_users_ops


def _specs(fields: dict[str, Any]) -> dict[str, TensorSpec]:
    specs = {key: TensorSpec(*values) for key, values in fields.items()}
    return {key: spec._replace(parts=tuple(TensorSpec(*part) for part in spec.parts)) for key, spec in specs.items()}


def _relower(node: Deferred) -> Callable[..., Sequence[Any]]:
    from unflow.ops.deferred import relower

    return relower(node)
