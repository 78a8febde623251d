"""The compiler, in order."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unflow import backends
from unflow.compiler.frontend import Frontend
from unflow.ir.nodes import Function
from unflow.passes.clusters import compile_clusters
from unflow.passes.decompose import decompose
from unflow.passes.portable import PORTABLE
from unflow.runtime.program import Program, Request

Pass = Callable[[Function], Function]


def passes_for(backend: backends.Backend | None) -> list[tuple[str, Pass]]:
    """By name. Without a backend nothing is rewritten, so that NumPy is a reference for the rewrites."""
    if backend is None:
        return [("decompose", lambda function: decompose(function, keep=lambda node: False))]
    return [
        *PORTABLE,
        ("decompose", lambda function: decompose(function, keep=lambda node: backend.decline(node) is None)),
        ("prepare", backend.prepare),
        ("cluster", lambda function: compile_clusters(function, backend)),
    ]


def compile_program(frontend: Frontend, request: Request, backend: str, device: str = "cpu") -> Program:
    with collector_paused():
        program = frontend.lower(request)
        function = program.function
        for _, run in passes_for(backends.create(backend, device)):
            function = run(function)
    return program._replace(function=function)


@contextmanager
def collector_paused() -> Iterator[None]:
    """The compiler makes many objects and frees few, so collecting meanwhile only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
