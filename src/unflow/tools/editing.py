"""Changing a model's graph and writing it out again."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal

from unflow.compiler.frontend import Frontend
from unflow.compiler.signatures import HAVE_DEFAULTS, describe
from unflow.core.errors import InvalidArgumentError, UnflowError, UnsupportedError
from unflow.core.files import replacing
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.formats import messages
from unflow.formats.locate import SAVED_MODEL_FILES
from unflow.formats.tensors import Shape
from unflow.graph import Graph, Tensor
from unflow.graph.source import SignatureDef, Source, TensorInfo, open_model
from unflow.tools.signatures import choose_signature
from unflow.transforms import encapsulate, placement, renaming
from unflow.transforms.control_flow import functionalize
from unflow.transforms.folding import fold_constants
from unflow.transforms.freeze import freeze, self_contained
from unflow.transforms.inline import inline_calls, tidy
from unflow.transforms.package import Package, write_saved_model
from unflow.transforms.prune import shaped

Format = Literal["savedmodel", "frozen", "pbtxt", "mlir"]


def edit(
    path: str | os.PathLike[str],
    *,
    tags: Sequence[str] | None = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Draft:
    """Open a model for editing: all of it, one signature, or the part between some tensors."""
    source = open_model(path, tags)
    draft = Draft(Package.of(source), source)
    if inputs is not None or outputs is not None:
        return draft.extract(inputs, outputs)
    return draft if signature is None else draft.only(signature)


class Draft:
    """A model that is being edited. Each method returns a new draft, and nothing is written before `save`."""

    def __init__(self, package: Package, source: Source | None = None) -> None:
        self.package = package
        self._origin = source

    @classmethod
    def from_graph(cls, graph: Graph) -> Draft:
        return cls(Package(graph, {}))

    @property
    def graph(self) -> Graph:
        return self.package.graph

    @property
    def signatures(self) -> Mapping[str, SignatureDef]:
        return self.package.signatures

    @cached_property
    def source(self) -> Source:
        """The draft as the compiler reads a model."""
        return self.package.as_source(self._origin.location if self._origin else None)

    def with_graph(self, graph: Graph) -> Draft:
        return self._with(self.package.with_graph(graph))

    def only(self, signature: str) -> Draft:
        """Keep one signature, and what it needs."""
        choose_signature(self.signatures, signature)
        return self._with(replace(self.package, signatures={signature: self.signatures[signature]}).pruned())

    def extract(self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> Draft:
        """The part between these tensors, as the one signature. Left out, they are the likely inputs or outputs."""
        package = replace(self.package, signatures={})
        spec = describe(package.as_source(), inputs, outputs)[DEFAULT_SIGNATURE]
        fed, fetched = (
            {key: TensorInfo("dense", (Tensor.parse(s.tensor),), s.dtype, s.shape) for key, s in side.items()}
            for side in (spec.inputs, spec.outputs)
        )
        package = replace(package, signatures={DEFAULT_SIGNATURE: SignatureDef("", fed, fetched)})
        cuts = {tensor for tensor in package.feeds if self.graph.nodes[tensor.node].op not in HAVE_DEFAULTS}
        return self._with(package.pruned(cuts))

    def freeze(self) -> Draft:
        """Move the checkpoint and the vocabularies into the graph. Variables that a signature writes stay variables."""
        draft = self._bounded()
        return self._with(freeze(draft.package, Frontend(draft.source).stored))

    def inline(self) -> Draft:
        """Replace each call by the nodes of its function."""
        package = self._bounded().package
        graph = tidy(inline_calls(package.graph), package.kept, package.targets, {*package.feeds, *package.assets})
        return self._with(package.with_graph(graph).pruned())

    def fold_constants(self) -> Draft:
        return self._pruned_after(lambda package: fold_constants(package.graph, package.fed_anywhere))

    def functionalize(self) -> Draft:
        """Turn v1 control flow into If and While nodes. Freeze first: v1 variables cannot enter a function."""
        draft = self._pruned_after(lambda p: functionalize(p.graph, p.kept, p.targets, p.cuts))
        for name in draft.graph.functions.keys() - self.graph.functions.keys():
            for node in draft.graph.functions[name].nodes.values():
                if node.signature and any(port.is_ref for port in node.signature.inputs):
                    problem = "takes a v1 variable into a branch or a loop, which If and While cannot do"
                    raise UnsupportedError(
                        f"node '{node.name}' {problem}; freeze the model first if it is never written"
                    )
        return draft

    def rename(self, names: Mapping[str, str]) -> Draft:
        """Rename inputs and outputs of the signatures, or else nodes."""
        return self._with(renaming.rename(self.package, names))

    def name_tensors_by_signature(self) -> Draft:
        """Give the nodes behind the inputs and outputs their keys as names, since a bare graph has no signature."""
        return self._with(renaming.name_by_keys(self._bounded().package))

    def set_shapes(self, shapes: Mapping[str, Shape]) -> Draft:
        """Set the shapes of inputs, named by their keys or their tensors."""
        keys = {key: info.tensors[0] for s in self.signatures.values() for key, info in s.inputs.items()}
        by_tensor = {keys.get(name) or Tensor.parse(name): shape for name, shape in shapes.items()}

        def updated(info: TensorInfo) -> TensorInfo:
            return replace(info, shape=by_tensor.get(info.tensors[0], info.shape)) if info.kind == "dense" else info

        signatures = {
            name: replace(signature, inputs={key: updated(info) for key, info in signature.inputs.items()})
            for name, signature in self.signatures.items()
        }
        return self._with(replace(self.package, graph=shaped(self.graph, by_tensor), signatures=signatures))

    def place(self, devices: Mapping[str, str]) -> Draft:
        """Ask for devices by name pattern, such as `{"*": "/device:CPU:0", "tower/*": "/device:GPU:0"}`."""
        return self.with_graph(placement.place(self.graph, devices))

    def clear_devices(self) -> Draft:
        return self.with_graph(placement.clear_devices(self.graph))

    def encapsulate(self, patterns: Iterable[str], name: str = "encapsulated") -> Draft:
        """Move the nodes whose names match the patterns into one function."""
        chosen: dict[str, None] = {}
        for pattern in patterns:
            matches = [node for node in self.graph.nodes if fnmatchcase(node, pattern)]
            if not matches:
                raise InvalidArgumentError(f"no node's name matches '{pattern}'")
            chosen.update(dict.fromkeys(matches))
        return self._encapsulated({name: chosen})

    def encapsulate_clusters(self, backend: str = "native") -> Draft:
        """Move each cluster that the backend would compile into a function, and leave the host's nodes outside."""
        from unflow.tools.facts import Facts

        draft = self.freeze().functionalize()
        on_host = {tensor.node for tensor in draft.package.fed_anywhere} | set(draft.package.init_ops)
        frontend = Frontend(draft.source)
        for signature in draft.signatures:
            on_host |= Facts(frontend, signature).outermost_host_nodes(backend)
        return draft._encapsulated(encapsulate.clusters(draft.graph, on_host))

    def save(self, path: str | os.PathLike[str], format: Format | None = None) -> Draft:
        """Write the draft, and return it as it was written. Without a format, the suffix decides."""
        target = Path(path)
        format = format or {".pb": "frozen", ".pbtxt": "pbtxt", ".mlir": "mlir"}.get(target.suffix, "savedmodel")  # type: ignore[assignment]
        check_target(target, format == "savedmodel", self._origin)
        draft = self._bounded() if format in ("savedmodel", "mlir") else self._bare()
        with replacing(target) as scratch:
            if format == "savedmodel":
                write_saved_model(draft.package, scratch)
            elif format == "mlir":
                from unflow.transforms.mlir import to_mlir

                scratch.write_text(to_mlir(draft.package))
            else:
                scratch.write_bytes(messages.serialize(draft.graph.to_proto(), text=format == "pbtxt"))
        return draft

    def _bare(self) -> Draft:
        """As a GraphDef alone can hold it. A graph that came without signatures or a checkpoint is written whole."""
        if not self.signatures and not self.package.targets:
            return self
        draft = (
            self.only(DEFAULT_SIGNATURE) if len(self.signatures) > 1 and DEFAULT_SIGNATURE in self.signatures else self
        )
        return self._with(self_contained(draft.freeze().package))

    def _bounded(self) -> Draft:
        return self if self.signatures else self.extract()

    def _encapsulated(self, groups: Mapping[str, Collection[str]]) -> Draft:
        package = self.package
        if fed := sorted({t.node for t in package.fed_anywhere}.intersection(n for g in groups.values() for n in g)):
            raise InvalidArgumentError(f"'{fed[0]}' is an input, so it cannot be moved into a function")
        return self.with_graph(encapsulate.encapsulate(self.graph, groups, package.kept))

    def _pruned_after(self, transform: Callable[[Package], Graph]) -> Draft:
        package = self._bounded().package.pruned()
        return self._with(package.with_graph(transform(package)).pruned())

    def _with(self, package: Package) -> Draft:
        return Draft(package, self._origin)

    def __repr__(self) -> str:
        return f"<Draft of {len(self.graph.nodes):,} nodes: {', '.join(self.signatures)}>"


def check_target(target: Path, is_folder: bool, source: Source | None = None) -> None:
    """Refuse to write where that would destroy the model that is read, or anything but an earlier result."""
    if not target.resolve().parent.is_dir():
        raise InvalidArgumentError(f"the folder {target.parent} does not exist")
    if source and any(file.resolve().is_relative_to(target.resolve()) for file in source.location.files):
        raise InvalidArgumentError(f"{target} holds the model that is being read; write somewhere else")
    if target.exists() and target.is_dir() != is_folder:
        raise InvalidArgumentError(f"{target} exists, and is {'not ' * is_folder}a folder")
    entries = {entry.name for entry in target.iterdir()} if target.is_dir() else set()
    if entries - {*SAVED_MODEL_FILES, "variables", "assets", "fingerprint.pb"} or (
        entries and entries.isdisjoint(SAVED_MODEL_FILES)
    ):
        raise InvalidArgumentError(f"{target} holds other files than a SavedModel's, so it is not replaced")


def obstacles(frontend: Frontend, signature: str, format: Format) -> list[str]:
    """Why the signature cannot be written in a format, found by writing it."""
    spec, draft = frontend.signatures[signature], Draft(Package.of(frontend.source), frontend.source)
    try:
        draft = (
            draft.only(signature) if signature in draft.signatures else draft.extract([*spec.inputs], [*spec.outputs])
        )
        with tempfile.TemporaryDirectory() as folder:
            draft.save(Path(folder, "trial"), format)
    except UnflowError as error:
        return [error.message]
    return []
