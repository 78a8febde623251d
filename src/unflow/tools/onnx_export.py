"""A signature as an ONNX file."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from unflow.backends.onnx.model import Model, build
from unflow.backends.onnx.support import OPSETS, obstacle, suited_opset
from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import collector_paused
from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, UnflowError, UnsupportedError
from unflow.core.files import replacing
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Origin
from unflow.ops.state import PART
from unflow.passes.loops.buffers import lists_as_buffers
from unflow.passes.portable import PORTABLE
from unflow.runtime.onnxruntime import METADATA
from unflow.runtime.program import Program, Request
from unflow.tools.ports import ports, replaceable

EMBEDDED_BYTES = 1_900_000_000  # a protobuf message ends at 2 GiB
ALIGNMENT = 1 << 16  # lets a runtime map each weight of the data file
LISTED_OBSTACLES = 10
TRIED_RANKS = (2, 1, 3, 4, 5, 0)  # the likeliest first
Shapes = Mapping[str, Sequence[int | None]]


def convert(
    frontend: Frontend,
    signature: str,
    path: Path,
    shapes: Shapes | None = None,
    *,
    opset: int | None = None,
    nchw: Collection[str] = (),
) -> None:
    """`nchw` names the inputs and outputs whose channels come first. Weights past 2 GB go to `<path>.data`."""
    with collector_paused():
        export = _Export(frontend, signature, shapes or {}, opset)
        if found := export.obstacles():
            more = [f"and {len(found) - LISTED_OBSTACLES} more"] * (len(found) > LISTED_OBSTACLES)
            raise UnsupportedError("the model cannot be ONNX").add_context(*found[:LISTED_OBSTACLES], *more)
        _write(export.model(nchw), path)


def obstacles(frontend: Frontend, signature: str) -> list[str]:
    export = _Export(frontend, signature, {}, None)
    if not (found := export.obstacles()):
        try:
            export.model(())
        except UnsupportedError as error:
            found = [error.message]
    return [f"signature '{signature}': {reason}" for reason in found]


def blocked_origins(frontend: Frontend, signature: str, opset: int | None = None) -> list[Origin]:
    """The nodes that `convert --split` must leave outside the core."""
    export = _Export(frontend, signature, {}, opset)
    return [node.origin for node in export.function.walk() if node.origin and obstacle(node, export.opset)]


class _Export:
    def __init__(self, frontend: Frontend, signature: str, shapes: Shapes, opset: int | None) -> None:
        if opset is not None and opset not in OPSETS:
            raise InvalidArgumentError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}")
        self.spec = frontend.signatures[signature]
        if unknown := [key for key in shapes if key not in self.spec.inputs]:
            raise InvalidArgumentError(f"there is no input '{unknown[0]}'; there are: {', '.join(self.spec.inputs)}")
        self.request = _ranked(frontend, frontend.request(signature, {**replaceable(frontend, signature), **shapes}))
        self.program = _lowered(frontend, self.request)
        function = self.program.function
        for _, run in PORTABLE:
            function = run(function)
        self.function = lists_as_buffers(function)
        self.opset = opset or suited_opset(self.function)

    def obstacles(self) -> list[str]:
        found = [
            f"node '{node.origin.name}' ({node.origin.op}): {reason}" if node.origin else reason
            for node in self.function.walk()
            if (reason := obstacle(node, self.opset))
        ]
        ends = (*self.function.parameters, *self.function.results)
        found += [
            f"ONNX Runtime cannot take or give {dtypes.name_of(value.dtype)}"
            for value in ends
            if value.dtype.kind not in "biufO"
        ]
        unset = set(self.program.frozen).intersection(self.program.writes).difference(self.program.reads)
        found += [f"the variable '{slot}' has no value before the first call" for slot in sorted(unset)]
        return list(dict.fromkeys(found)) if self.function.results else ["the signature has no outputs"]

    def model(self, nchw: Collection[str]) -> Model:
        function, program = self.function, self.program
        names = {tensor: name for name, tensor in reversed(ports(self.spec.inputs))}
        state = {slot: "state/" + slot.replace(PART, "/") for slot in (*program.reads, *program.writes)}
        inputs = [*(names[tensor] for tensor, _ in self.request.inputs), *(state[slot] for slot in program.reads)]
        keys = [*(name for name, _ in ports(self.spec.outputs)), *(f"next_{state[slot]}" for slot in program.writes)]
        given, outputs = dict(zip(inputs, function.parameters)), []
        for key, value in zip(keys, function.results):
            name = key
            while given.get(name, value) is not value or name in outputs or (name != key and name in keys):
                name += "_output"
            outputs.append(name)
        values = given | dict(zip(outputs, function.results))
        for name in nchw:
            if name not in values or not values[name].is_ranked or values[name].rank < 3:
                raise InvalidArgumentError(f"'{name}' is no input or output with a batch, positions and channels")
        defaults = {state[slot]: program.initial[slot] for slot in program.reads}
        model = build(function, inputs, outputs, self.opset, exporting=True, defaults=defaults, nchw=nchw)
        written = zip(outputs[len(outputs) - len(program.writes) :], program.writes)
        notes = {
            "state": {output: state[slot] for output, slot in written if slot in program.reads},
            "renamed": {name: key for name, key in zip(outputs, keys) if name != key},
            "nchw": sorted(nchw),
        }
        model.proto.metadata_props.add(key=METADATA, value=json.dumps(notes))
        return model


def _ranked(frontend: Frontend, request: Request) -> Request:
    """An ONNX input has a rank. Where the model states none, its ops may; or else the first that they accept."""
    if all(shape is not None for _, shape in request.inputs):
        return request
    function = frontend.lower(request).function
    demanded = {node.inputs[0]: node.output.rank for node in function.nodes if isinstance(node.primitive, p.Refine)}
    has_data = bool(demanded) or any(shape for _, shape in request.inputs)  # so the others are likely settings
    for rank in sorted(TRIED_RANKS, key=bool) if has_data else TRIED_RANKS:
        inputs = [
            (tensor, (None,) * demanded.get(value, rank) if shape is None else shape)
            for (tensor, shape), value in zip(request.inputs, function.parameters)
        ]
        try:
            lowered = frontend.lower(candidate := request._replace(inputs=tuple(inputs))).function
        except UnflowError:
            continue
        if _is_settled(lowered):
            return _with_scalar_settings(frontend, request, candidate, lowered)
    names = {tensor: name for name, tensor in ports(frontend.signatures[request.signature].inputs)}
    unranked = ", ".join(f"'{names[tensor]}'" for tensor, shape in request.inputs if shape is None)
    raise UnsupportedError(f"ONNX needs the rank of {unranked}; give it with --shape")


def _with_scalar_settings(frontend: Frontend, request: Request, ranked: Request, function: Function) -> Request:
    """An input that is only broadcast, beside others that are not, is likely a number, such as a dropout rate."""
    users = function.users()
    broadcast = [
        shape is None and all(node and isinstance(node.primitive, p.Elementwise) for node in users.get(x, ()))
        for (_, shape), x in zip(request.inputs, function.parameters)
    ]
    if any(broadcast) and not all(broadcast):
        inputs = tuple((tensor, () if flag else shape) for (tensor, shape), flag in zip(ranked.inputs, broadcast))
        with suppress(UnflowError):
            if _is_settled(frontend.lower(candidate := ranked._replace(inputs=inputs)).function):
                return candidate
    return ranked


def _is_settled(function: Function) -> bool:
    return not any(isinstance(node.primitive, p.Deferred) for node in function.walk())


def _lowered(frontend: Frontend, request: Request) -> Program:
    """With free sizes for the state, if a call changes them."""
    program = frontend.lower(request._replace(cautious=True))
    before = dict(zip(program.reads, program.function.parameters[len(request.inputs) :]))
    after = zip(program.writes[::-1], program.function.results[::-1])
    if all(before.get(slot, value).type == value.type for slot, value in after):
        return program
    state = tuple((slot, dtypes.name_of(value.dtype), value.shape) for slot, value in program.initial.items())
    return frontend.lower(request._replace(state=state, tied=False))


def _write(model: Model, path: Path) -> None:
    with ExitStack() as stack:
        draft = stack.enter_context(replacing(path))
        if model.proto.ByteSize() + sum(array.nbytes for array in model.weights.values()) <= EMBEDDED_BYTES:
            draft.write_bytes(model.embed().SerializeToString())
            return
        data, offsets = path.with_name(path.name + ".data"), {}
        with stack.enter_context(replacing(data)).open("wb") as file:
            for name, array in model.weights.items():
                offsets[name] = file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
                file.write(array.tobytes())
        draft.write_bytes(model.refer(data.name, offsets).SerializeToString())
