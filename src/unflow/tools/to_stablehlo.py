"""A signature as a StableHLO file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unflow.backends.stablehlo.backend import DATA_SHAPES, Xla
from unflow.backends.stablehlo.export import to_bytes, to_module
from unflow.backends.stablehlo.files import STATE
from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import collector_paused
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.core.files import replacing
from unflow.ir.nodes import Origin
from unflow.passes.decompose import decompose
from unflow.passes.loops.buffers import lists_as_buffers
from unflow.passes.portable import PORTABLE
from unflow.runtime.program import Program, Request
from unflow.tools.ports import ports, replaceable

PORTABLE_SUFFIXES = (".mlirbc", ".vhlo")
LISTED_OBSTACLES = 10
Shapes = Mapping[str, Sequence[int | None]]


def convert(frontend: Frontend, signature: str, path: Path, shapes: Shapes | None = None) -> None:
    """The suffix picks the form: a portable artifact, or else text."""
    content = to_bytes(_module(frontend, signature, shapes), path.suffix.lower() in PORTABLE_SUFFIXES)
    with replacing(path) as draft:
        draft.write_bytes(content)


def obstacles(frontend: Frontend, signature: str) -> list[str]:
    request = _request(frontend, signature)
    found = _unranked(frontend, request) or declined(lowered(frontend, request))
    if not found:
        try:
            _module(frontend, signature, None)
        except UnsupportedError as error:
            found = ["; ".join([error.message, *error.context])]
    return [f"signature '{signature}': {obstacle}" for obstacle in found]


def blocked_origins(frontend: Frontend, signature: str) -> list[Origin]:
    """The nodes that `convert --split` must leave outside the core."""
    backend = Xla(exporting=True)
    function = backend.prepare(lowered(frontend, _request(frontend, signature)).function)
    return [node.origin for node in function.walk() if node.origin and backend.decline(node)]


def lowered(frontend: Frontend, request: Request) -> Program:
    """Optimized, and without lists and composites."""
    with collector_paused():
        program = frontend.lower(request)
        function = program.function
        for _, run in PORTABLE:
            function = run(function)
        return program._replace(function=decompose(lists_as_buffers(function), keep=lambda node: False))


def declined(program: Program) -> list[str]:
    backend, function = Xla(exporting=True), program.function
    backend.prepare(function)
    found = [
        f"node '{node.origin.name}' ({node.origin.op}): {reason}" if node.origin else reason
        for node in function.walk()
        if (reason := backend.decline(node))
    ]
    if any(value.dtype.hasobject for value in (*function.parameters, *function.results)):
        found.append("an input or an output is a string, and StableHLO has no strings")
    return list(dict.fromkeys(found))


def refuse(what: str, found: Sequence[str], *advice: str) -> None:
    if found:
        more = [f"and {len(found) - LISTED_OBSTACLES} more"] if len(found) > LISTED_OBSTACLES else []
        raise UnsupportedError(f"the model cannot be {what}").add_context(*found[:LISTED_OBSTACLES], *more, *advice)


def _module(frontend: Frontend, signature: str, shapes: Shapes | None) -> Any:
    spec = frontend.signatures[signature]
    if unknown := [key for key in shapes or () if key not in spec.inputs]:
        raise InvalidArgumentError(f"there is no input '{unknown[0]}'; the signature has: {', '.join(spec.inputs)}")
    request = _request(frontend, signature, shapes)
    refuse("StableHLO", _unranked(frontend, request))
    program = lowered(frontend, request)
    found = declined(program)
    may_fold = bool(program.function.binds) and any(DATA_SHAPES in obstacle for obstacle in found)
    refuse("StableHLO", found, *["a shape that follows from the inputs' sizes is known with --shape"] * may_fold)
    function, names = program.function, {tensor: name for name, tensor in reversed(ports(spec.inputs))}
    before = dict(zip(program.reads, function.parameters[len(request.inputs) :]))
    after = zip(program.writes, function.results[len(function.results) - len(program.writes) :])
    grown = [slot for slot, value in after if slot in before and before[slot].type != value.type]
    refuse("StableHLO", [f"the variable '{slot}' changes its shape from call to call" for slot in grown])
    try:
        return to_module(
            function,
            [*(names[tensor] for tensor, _ in request.inputs), *(STATE + slot for slot in program.reads)],
            [*(name for name, _ in ports(spec.outputs)), *(STATE + slot for slot in program.writes)],
            {STATE + slot: program.initial[slot] for slot in program.reads},
        )
    except UnsupportedError as error:
        raise error.add_context(*["give the inputs' sizes with --shape"] * bool(function.binds)) from error.__cause__


def _request(frontend: Frontend, signature: str, shapes: Shapes | None = None) -> Request:
    return frontend.request(signature, {**replaceable(frontend, signature), **(shapes or {})})


def _unranked(frontend: Frontend, request: Request) -> list[str]:
    names = {tensor: name for name, tensor in ports(frontend.signatures[request.signature].inputs)}
    unranked = [names[tensor] for tensor, shape in request.inputs if shape is None]
    return [f"the rank of the input '{name}' is unknown; give it with --shape" for name in unranked]
