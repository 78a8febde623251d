"""Writes a model in another format, and keeps the result only if it computes what the source does."""

import importlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import collector_paused
from unflow.core.errors import InvalidArgumentError, UnflowError, UnsupportedError
from unflow.core.files import replacing
from unflow.core.specs import TensorSpec
from unflow.graph.source import open_model
from unflow.ir.nodes import Origin
from unflow.tools import runners
from unflow.tools.agreement import flat_specs
from unflow.tools.editing import Draft, check_target, edit
from unflow.tools.reference import DraftSignature, Reference, Shapes, SharedFrontend
from unflow.tools.runners import Runner
from unflow.tools.signatures import choose_signature
from unflow.tools.targets import EXPORTERS, GRAPH_FORMATS
from unflow.tools.trials import Data, Trial, Verdict

CORE_FILES = {"onnx": "core.onnx", "stablehlo": "core.mlir", "savedmodel": "core"}


@dataclass
class Conversion:
    path: Path
    details: list[str] = field(default_factory=list)  # what was written
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by signature
    unchecked: dict[str, str] = field(default_factory=dict)  # why a signature could not be compared

    def lines(self) -> list[str]:
        lines = [f"Wrote {self.path}", *(f"  {line}" for line in self.details)]
        is_one = len(self.verdicts) + len(self.unchecked) == 1
        outcomes = {name: verdict.lines() for name, verdict in self.verdicts.items()}
        outcomes |= {name: [f"Not compared with the source: {reason}"] for name, reason in self.unchecked.items()}
        for name, (first, *rest) in outcomes.items():
            lines += [first if is_one else f"{first} (signature '{name}')", *rest]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())


def convert(
    model: str | os.PathLike[str] | Draft,
    out: str | os.PathLike[str],
    to: str,
    *,
    signature: str | None = None,
    shapes: Shapes | None = None,
    split: bool = False,
    data: Data | None = None,
    tolerance: float | None = None,
    original: Draft | None = None,
    **options: Any,
) -> Conversion:
    """Write `model` as `to`, load the result, and compare it with the source on `data` or on generated inputs.

    If they differ, it raises and writes nothing. `original` is the draft before its edits, to compare with that.
    `options` are the format's own, such as ONNX's `opset`.
    """
    if to not in (formats := [*CORE_FILES] if split else [*EXPORTERS, *GRAPH_FORMATS]):
        raise InvalidArgumentError(
            f"{'a split' if split else 'a'} model cannot be '{to}'; choose from: {', '.join(formats)}"
        )
    if options and to != "onnx":
        raise InvalidArgumentError(f"the option '{min(options)}' is for ONNX only")
    draft = model if isinstance(model, Draft) else edit(model)
    draft = draft if signature is None else draft.only(signature)
    job = _Job(draft, original or draft, Conversion(Path(out)), to, shapes or {}, data, tolerance, options)
    with collector_paused():
        (job.split if split else job.export if to in EXPORTERS else job.save)()
    return job.result


@dataclass
class _Job:
    draft: Draft
    original: Draft
    result: Conversion
    format: str
    shapes: Shapes
    data: Data | None
    tolerance: float | None
    options: Mapping[str, Any]

    def export(self) -> None:
        out, frontend = self.result.path, SharedFrontend(self.draft.source)
        check_target(out, False, self.draft.source)
        name = choose_signature(frontend.signatures)
        with replacing(out) as scratch:
            try:
                self._export(frontend, name, scratch, self.shapes)
            except UnsupportedError as error:
                names_nodes = any(line.startswith("node '") for line in error.context)
                raise error.add_context(*["--split leaves such nodes outside the file"] * names_nodes) from None
            written = self._loaded(scratch, self.format)
            self._compare(frontend, name, written)
            for key, spec in frontend.signatures[name].inputs.items():
                if spec.shape is None and key not in self.shapes and key in written.inputs:
                    chosen = f"the file takes {written.inputs[key]}; --shape sets another"
                    self.result.details.append(f"the model declares no rank for '{key}', so {chosen}")
            for companion in set(scratch.parent.iterdir()) - {scratch}:  # weights that the format keeps outside
                check_target(out.resolve().with_name(companion.name), False, self.draft.source)
                companion.replace(out.resolve().with_name(companion.name))
                self.result.details.append(f"its weights are in {companion.name}")

    def save(self) -> None:
        out, shapes = self.result.path, {key: tuple(shape) for key, shape in self.shapes.items()}
        draft = self.draft.set_shapes(shapes) if shapes else self.draft
        check_target(out, self.format == "savedmodel", draft.source)
        with replacing(out) as scratch:
            # The format is told from the suffix when the file is read again.
            file = scratch.with_name("model.pbtxt" if self.format == "pbtxt" else "model.pb")
            file = file if self.format in ("frozen", "pbtxt") else scratch
            written = draft.save(file, self.format)  # type: ignore[arg-type]
            self.result.details += _contents(written, self.format)
            if self.format == "mlir":
                self._unchecked("", "MLIR in TensorFlow's dialect cannot be run")
            else:
                source = open_model(file)
                source.signatures = source.signatures or dict(written.signatures)
                for name in written.signatures or [""]:
                    try:
                        ours, theirs = SharedFrontend(written.source), Frontend(source)
                        name = name or choose_signature(ours.signatures)
                    except UnflowError as error:  # a graph that unflow can edit but not run
                        self._unchecked(name, error.message)
                        continue
                    runner = runners.of_signature(DraftSignature(theirs, name))
                    self._compare(ours, name, runner, narrowed=True)
            file.rename(scratch)

    def split(self) -> None:
        from unflow.tools.splitting import CORE, split

        out, frontend = self.result.path, SharedFrontend(self.draft.source)
        _check_split_target(out, self.draft)
        name = choose_signature(frontend.signatures)
        if unknown := self.shapes.keys() - frontend.signatures[name].inputs.keys():
            raise InvalidArgumentError(f"the signature '{name}' has no input '{min(unknown)}'")
        single = self.draft.only(name) if self.draft.signatures else self.draft.extract()
        parts = split(single, self.shapes, self._blocked)
        files = {
            part: (CORE_FILES[self.format], self.format) if part == CORE else (part, "savedmodel")
            for part in parts.parts
        }
        manifest = parts.manifest(files)
        with replacing(out) as scratch:
            scratch.mkdir()
            for part, (path, format) in files.items():
                if format in EXPORTERS:
                    core = Frontend(parts.parts[part].source)
                    self._export(core, choose_signature(core.signatures), scratch / path, {})
                else:
                    parts.parts[part].save(scratch / path, "savedmodel")
            (scratch / runners.MANIFEST).write_text(json.dumps(manifest, indent=1))
            self._compare(frontend, name, self._loaded(scratch, "split"))
        for entry in manifest["parts"]:
            self.result.details.append(f"{entry['path']}: {_listed(entry['inputs'])} -> {_listed(entry['outputs'])}")

    def _export(self, frontend: Frontend, name: str, path: Path, shapes: Shapes) -> None:
        importlib.import_module(EXPORTERS[self.format]).convert(frontend, name, path, shapes, **self.options)

    def _blocked(self, core: Frontend) -> Iterator[Origin]:
        if self.format in EXPORTERS:
            options = {key: value for key, value in self.options.items() if key == "opset"}
            exporter = importlib.import_module(EXPORTERS[self.format])
            yield from exporter.blocked_origins(core, choose_signature(core.signatures), **options)

    def _loaded(self, path: Path, format: str) -> Runner:
        try:
            return runners.of_file(path, format)
        except UnflowError as error:
            raise UnsupportedError("the converted model does not load, so nothing was written").add_context(
                error.message, *error.context
            ) from None

    def _compare(self, edited: Frontend, name: str, written: Runner, narrowed: bool = False) -> None:
        """`edited` has the names that were written. If `narrowed`, the shapes to try are those of `written`."""
        frontend = edited if self.original is self.draft and not narrowed else SharedFrontend(self.original.source)
        before, after = frontend.signatures[name], edited.signatures[name]
        inputs, outputs = (_renaming(getattr(before, side), getattr(after, side)) for side in ("inputs", "outputs"))
        if inputs is None or outputs is None:
            return self._unchecked(name, "the edits have changed which tensors are its inputs or outputs")
        other = written.renamed(
            {old: new for old, new in inputs.items() if new in written.inputs},
            {old: new for old, new in outputs.items() if new in written.outputs},
        )
        shapes = {old: self.shapes[new] for old, new in inputs.items() if new in self.shapes and old in before.inputs}
        open_ended = {key: spec for key, spec in before.inputs.items() if narrowed or spec.shape is None}
        reference = Reference(frontend, name, {**runners.fixed_shapes(open_ended, other.inputs), **shapes})
        trial = Trial(reference, None, other, self.tolerance)
        if self.data is not None and name == choose_signature(edited.signatures):
            verdict = trial.on_data(reference, self.data)
        else:
            try:
                verdict = trial.on_made_up(1)
            except UnflowError as error:
                return self._unchecked(name, f"it does not run on generated inputs, so give --data: {error.message}")
        if not verdict.ok:
            problem = f"the converted signature '{name}' does not compute what the source does, so nothing was written"
            unranked = [key for key, spec in open_ended.items() if spec.shape is None and key not in shapes]
            advice = [f"the model declares no rank for '{key}'; set one with --shape" for key in unranked]
            raise UnsupportedError(problem).add_context(*verdict.lines(), *(advice if verdict.feeds is None else ()))
        self.result.verdicts[name] = verdict
        return None

    def _unchecked(self, name: str, reason: str) -> None:
        if self.data is not None and self.format == "mlir":
            raise InvalidArgumentError(f"the data is of no use: {reason}")
        self.result.unchecked[name] = reason


def _renaming(before: Mapping[str, TensorSpec], after: Mapping[str, TensorSpec]) -> dict[str, str] | None:
    """Edits keep the order of the keys that they rename."""
    old, new = list(flat_specs(before)), list(flat_specs(after))
    is_reordered = set(old) == set(new) and all(before[key].tensor == after[key].tensor for key in before)
    return dict(zip(old, old if is_reordered else new)) if len(old) == len(new) else None


def _contents(written: Draft, format: str) -> Iterator[str]:
    yield f"{len(written.graph.nodes):,} nodes, {len(written.graph.functions):,} functions"
    for signature in written.signatures.values() if format in ("frozen", "pbtxt") else ():
        for side, infos in (("input", signature.inputs), ("output", signature.outputs)):
            yield from (f"{side} {key} is {', '.join(map(str, info.tensors))}" for key, info in infos.items())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} tensors"


def _check_split_target(out: Path, draft: Draft) -> None:
    """An earlier split may be replaced, and nothing else that has content."""
    from unflow.tools.splitting import PARTS

    entries = {entry.name for entry in out.iterdir()} if out.is_dir() else set()
    ours = {runners.MANIFEST, *PARTS, *CORE_FILES.values(), CORE_FILES["onnx"] + ".data"}
    if entries and (runners.MANIFEST not in entries or entries - ours):
        raise InvalidArgumentError(f"{out} holds other files than a split model's, so it is not replaced")
    if not entries:
        check_target(out, True, draft.source)
    for entry in entries - {runners.MANIFEST}:
        check_target(out / entry, (out / entry).is_dir(), draft.source)
