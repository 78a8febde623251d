"""A model as IR that can be rewritten and then saved as a SavedModel again."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import collector_paused
from unflow.core.errors import UnsupportedError
from unflow.core.files import replacing
from unflow.core.specs import SignatureSpec, TensorSpec, dense_parts
from unflow.formats.locate import locate
from unflow.graph import Graph, Tensor
from unflow.graph.order import needed
from unflow.graph.source import SignatureDef, TensorInfo
from unflow.ir.nodes import Function, Origin, Value
from unflow.ir.types import Type
from unflow.passes.portable import PORTABLE
from unflow.runtime.program import Request
from unflow.tools.editing import Draft, check_target
from unflow.tools.signatures import choose_signature
from unflow.transforms.opening import open_graph
from unflow.transforms.package import write_saved_model
from unflow.transforms.raising import Raiser

# Merged products would lose their names, and TensorFlow copies each slice of one. The others make nothing that it has.
LEFT_TO_THE_COMPILER = ("loops", "merge-siblings", "integers")


class Entry(NamedTuple):
    """A signature. The function's results are a placeholder for each dense input, and then the dense outputs."""

    function: Function
    spec: SignatureSpec

    @property
    def input_count(self) -> int:
        return len(dense_parts(self.spec.inputs))


class OpenedModel:
    def __init__(self, frozen: Draft) -> None:
        structured = frozen.functionalize()
        self._package, self._frontend = structured.package, Frontend(structured.source)
        self.signatures = self._frontend.signatures
        self._entries: dict[str, Entry] = {}

    def entry(self, name: str) -> Entry:
        """The signature, after the portable passes."""
        if name not in self._entries:
            spec = self.signatures[choose_signature(self.signatures, name)]
            inputs, outputs = dense_parts(spec.inputs), dense_parts(spec.outputs)
            with collector_paused():
                types = self._types(name, inputs)
                function = open_graph(self._package.graph, inputs, outputs, types, list(self._package.assets))
                for title, run in PORTABLE:
                    function = function if title in LEFT_TO_THE_COMPILER else run(function)
            self._entries[name] = Entry(function, spec)
        return self._entries[name]

    def _types(self, name: str, inputs: Sequence[TensorSpec]) -> dict[Origin, list[Type]]:
        """Those that hold for every call: no sizes are taken to be equal, or to stay as the state has them now."""
        types: dict[Origin, list[Type]] = {}

        def observe(origin: Origin, outputs: Sequence[Value]) -> None:
            if origin.caller is None:
                types[origin] = [value.type for value in outputs]

        fed = {spec.tensor: spec.shape if spec.strict else None for spec in inputs}
        with suppress(UnsupportedError):  # such a node stays as it is, and the ranks after it are unknown
            self._frontend.lower(Request(name, tuple(fed.items()), (), tied=False), observe)
        if not any(spec.stateful for spec in self.signatures.values()):
            return types
        return {at: [type.with_sizes((None,) * len(type.sizes)) for type in found] for at, found in types.items()}

    def write(self, folder: Path, entries: Mapping[str, Entry]) -> Graph:
        package, graph = self._package, self._package.graph
        shared = [
            node.replace(controls=())
            for node in graph.nodes.values()
            if not node.inputs and (Tensor(node.name) in package.assets or (node.signature and node.signature.stateful))
        ]
        raiser = Raiser(graph.functions, [*shared, *needed(graph.nodes, (), package.init_ops)])
        signatures = {}
        with collector_paused():
            for name, entry in entries.items():
                spec = entry.spec
                names = [Tensor.parse(part.tensor).node for part in dense_parts(spec.outputs)]
                tensors = iter(raiser.add(entry.function, entry.input_count, names))
                inputs, outputs = (
                    {k: _info(s, tensors) for k, s in side.items()} for side in (spec.inputs, spec.outputs)
                )
                signatures[name] = SignatureDef(spec.method, inputs, outputs, spec.defaults)
            package = replace(package, graph=graph.with_nodes(raiser.nodes.values()), signatures=signatures).pruned()
            with replacing(folder) as scratch:
                write_saved_model(package, scratch)
        return package.graph


def _info(spec: TensorSpec, tensors: Iterator[Tensor]) -> TensorInfo:
    parts = tuple(next(tensors) for _ in spec.parts or (spec,))
    return TensorInfo(spec.kind, parts, spec.dtype, spec.shape)  # type: ignore[arg-type]


@contextmanager
def writing(draft: Draft, out: str | os.PathLike[str]) -> Iterator[Path]:
    """A path for a SavedModel, which becomes `out` if nothing fails meanwhile."""
    check_target(Path(out), True, draft.source)
    with replacing(Path(out)) as scratch:
        yield scratch


def bytes_of(model: str | os.PathLike[str]) -> int:
    return sum(file.stat().st_size for file in locate(model).files)
