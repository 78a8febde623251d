"""Every reason why a model is invalid, or would not run or convert."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import compile_program
from unflow.core.errors import UnflowError, UnsupportedError
from unflow.core.specs import dense_parts
from unflow.formats.checkpoint import Checkpoint
from unflow.graph import Tensor
from unflow.graph.source import Source, open_model
from unflow.graph.verifier import Fault, verify
from unflow.ops.lowering import UnknownOp
from unflow.ops.registry import refusals
from unflow.tools.facts import Facts
from unflow.tools.inspecting import Inspection
from unflow.tools.signatures import choose_signature

# What an op would do in TensorFlow, beyond computing.
_HAZARDS = {
    "runs Python": re.compile(r"(Eager)?PyFunc(Stateless)?"),
    "writes files": re.compile(
        r"WriteFile|Save(V2|Slices|Dataset\w*)?|MergeV2Checkpoints|CreateSummary\w+Writer|\w*DatasetToTFRecord"
        r"|(Snapshot|Cache)Dataset\w*|DebugIdentity\w*|DebugNanCount|DebugNumericSummary|FileSystemSetConfiguration"
    ),
    "reads files": re.compile(
        r"ReadFile|MatchingFiles\w*|ImmutableConst|Restore(V2|Slice)?|LoadAndRemapMatrix|GenerateVocabRemapping"
        r"|\w+Reader(V2)?|(Experimental)?(TextLine|TFRecord|FixedLengthRecord|CSV|Sql|LMDB|Load)Dataset\w*"
        r"|InitializeTableFromTextFile(V2)?"
    ),
    "uses the network": re.compile(r"RemoteCall|(Try)?Rpc\w*|DataServiceDataset\w*|RegisterDataset\w*"),
}
_SAVING = ("Save", "Restore", "MergeV2Checkpoints")
_EXPECTED = {"save_and_restore": _SAVING, "unused": _SAVING, "initialization": ("InitializeTableFromTextFile",)}

Target = Callable[[Frontend, str], Iterable[str]]


@dataclass(frozen=True)
class Report:
    errors: list[Fault]
    warnings: list[Fault]  # they do not stop the model from running in unflow

    @property
    def ok(self) -> bool:
        return not self.errors

    def to_json(self) -> dict[str, Any]:
        faults = {"errors": self.errors, "warnings": self.warnings}
        return {"ok": self.ok} | {level: [fault._asdict() for fault in found] for level, found in faults.items()}


def check(
    path: str | os.PathLike[str],
    *,
    tags: Sequence[str] | None = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    backend: str = "native",
    target: Target | None = None,
) -> Report:
    """Verify the files and compile each signature. `target` lists a format's obstacles for a signature."""
    try:
        source = open_model(path, tags)
    except UnflowError as error:
        return Report([_fault("file", error)], [])
    errors = verify(source.meta_graph.graph_def, source.meta_graph.meta_info_def.stripped_op_list.op)
    errors += _guarded("file", partial(_missing_files, source))
    inspection = Inspection(source, signature, inputs, outputs)
    later = list(_guarded("signature", partial(_signature_faults, inspection, signature, backend, target)))
    # What follows from a fault that is already listed would only repeat it.
    places = {(fault.function, fault.node) for fault in errors if fault.node}
    errors += [
        fault
        for fault in later
        if (fault.function, fault.node) not in places and not (errors and fault.kind in ("signature", "initialization"))
    ]
    warnings = [fault for fault in _guarded("", partial(_hazards, inspection)) if fault.kind]
    return Report(list(dict.fromkeys(errors)), warnings)


def _fault(kind: str, error: UnflowError) -> Fault:
    return Fault(kind, "; ".join([error.message, *error.context[:1]]))


def _guarded(kind: str, find: Callable[[], Iterable[Fault]]) -> Iterator[Fault]:
    try:
        yield from find()
    except UnflowError as error:
        yield _fault(kind, error)


def _missing_files(source: Source) -> Iterator[Fault]:
    for path in dict.fromkeys(source.assets.values()):
        if not path.exists():
            yield Fault("asset", f"the asset {path.name} is missing")
    if source.checkpoint:
        checkpoint = Checkpoint(source.checkpoint)
        unreadable = []
        for name in checkpoint.keys():  # noqa: SIM118
            try:
                checkpoint.read(name)
            except UnsupportedError:  # a fault only if a signature needs it
                pass
            except UnflowError as error:
                unreadable.append(error.message)
        if unreadable:
            yield Fault("variable", unreadable[0] + _and_more(unreadable))


def _signature_faults(
    inspection: Inspection, wanted: str | None, backend: str, target: Target | None
) -> Iterator[Fault]:
    try:
        frontend = inspection.frontend
    except UnsupportedError:  # an unknown op hides the type of an output
        unknown = {node.op: node.name for node, _, role in inspection.nodes if role == "serving" and not node.signature}
        yield from (_unsupported_op(op, [node]) for op, node in unknown.items())
        if unknown:
            return
        raise
    initialization = list(_guarded("initialization", partial(_initialize, frontend)))
    yield from initialization
    for name in frontend.signatures if wanted is None else [choose_signature(frontend.signatures, wanted)]:
        found = list(_unsupported(frontend, name))
        if not initialization:
            found += _lowering_faults(frontend, name)
            found = found or list(_guarded("compile", partial(_compile_faults, frontend, name, backend, target)))
        yield from found


def _initialize(frontend: Frontend) -> Iterable[Fault]:
    """Raises if restoring or an init op fails."""
    frontend.stored  # noqa: B018
    return ()


def _unsupported(frontend: Frontend, name: str) -> Iterator[Fault]:
    signature = frontend.signatures[name]
    if not signature.outputs and not frontend.source.signatures:
        yield Fault("signature", "the graph has no outputs")
    fetches, fed = (
        [Tensor.parse(p.tensor) for p in dense_parts(side)] for side in (signature.outputs, signature.inputs)
    )
    for op, nodes in sorted(frontend.unsupported_ops(fetches, fed).items()):
        yield _unsupported_op(op, nodes)


def _unsupported_op(op: str, nodes: Sequence[str]) -> Fault:
    reason = f": {refusals()[op]}" if op in refusals() else ""
    return Fault("unsupported", f"the op {op} is not supported, at node '{nodes[0]}'{_and_more(nodes)}{reason}")


def _lowering_faults(frontend: Frontend, name: str) -> Iterator[Fault]:
    facts = Facts(frontend, name)
    for origin, error in facts.faults:
        kind = "unsupported" if isinstance(error, UnsupportedError) else "operands"
        if origin is None:
            yield _fault(kind, error)
        elif not isinstance(error, UnknownOp):
            function, node = facts.place_of(origin)
            yield Fault(kind, f"node '{node}' ({origin.op}): {error.message}", node, function)


def _compile_faults(frontend: Frontend, name: str, backend: str, target: Target | None) -> Iterator[Fault]:
    if target is None:
        compile_program(frontend, frontend.request(name), backend)
    else:
        yield from (Fault("target", obstacle) for obstacle in target(frontend, name))


def _hazards(inspection: Inspection) -> Iterator[Fault]:
    groups = defaultdict(list)
    for node, _, role in inspection.nodes:
        prints_to_file = node.op == "PrintV2" and node.raw_attr("output_stream").s.startswith(b"file://")
        groups[node.op, role, node.signature is None, prints_to_file].append(node.name)
    for (op, role, is_unknown, prints_to_file), names in groups.items():
        where = f"at node '{names[0]}'{_and_more(names)} ({role.replace('_', ' ')})"
        effects = ["writes files"] * prints_to_file + [what for what, ops in _HAZARDS.items() if ops.fullmatch(op)]
        if effects and not op.startswith(_EXPECTED.get(role, ())):
            yield Fault("unsafe", f"in TensorFlow the op {op} {effects[0]}, {where}", names[0])
        elif is_unknown and role != "serving":
            yield Fault("unknown", f"the op {op} is not one of TensorFlow's, {where}", names[0])


def _and_more(items: Sequence[str]) -> str:
    return f" and {len(items) - 1} more" if len(items) > 1 else ""
