"""Compares two models, or one model on two engines."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from unflow.api import load
from unflow.compiler.frontend import Frontend
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.core.names import BACKENDS
from unflow.core.specs import TensorSpec
from unflow.graph import Graph, Tensor
from unflow.graph.source import TensorInfo, open_model
from unflow.tools import runners
from unflow.tools.agreement import Comparison, Tensors, flat_specs
from unflow.tools.editing import Draft, edit
from unflow.tools.reference import DraftSignature, Reference, SharedFrontend
from unflow.tools.runners import Runner
from unflow.tools.samples import random_feeds, warm_up_feeds
from unflow.tools.signatures import choose_signature
from unflow.tools.splitting import plain_types
from unflow.tools.tensorflow_process import in_tensorflow
from unflow.tools.trials import MADE_UP, Data, Trial, Verdict

ENGINES = (*BACKENDS, "tensorflow")
MADE_UP_CALLS = 3


def verify(
    model: str | os.PathLike[str],
    other: str | os.PathLike[str],
    data: Data | None = None,
    *,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    backend: str = "native",
    device: str = "cpu",
    threads: int | None = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
) -> Verdict:
    """Compare `model` with another model in any format that unflow writes, or with itself on the engine `other`.

    `data` is a file, the inputs of one call, or those of several. Without it, the model's warm-up requests are used, or
    else generated inputs. Floats may differ by `tolerance` times the largest value of their output.
    """
    if tolerance is not None and not tolerance >= 0:
        raise InvalidArgumentError(f"the tolerance must not be negative, but is {tolerance}")
    first = _Side(Path(model), backend, device, threads, signature, tags, inputs, outputs)
    if other in ENGINES:
        if first.format:
            raise InvalidArgumentError(f"{model} is no TensorFlow model, so it runs on one engine only")
        second = replace(first, engine=str(other), device="cpu" if other in ("native", "numpy") else device)
        first = replace(first, device="cpu") if backend in ("native", "numpy") else first
    else:
        second = _counterpart(first, Path(other))
    with ExitStack() as stack:
        one, two = first.open(stack), second.open(stack)
        is_turned = bool(first.format and not second.format)  # the reference sets the names
        one, two = (_aligned(two, one), two) if is_turned else (one, _aligned(one, two))
        side = second if is_turned else first
        shapes = (
            {}
            if side.format
            else runners.fixed_shapes(side.frontend.signatures[side.name].inputs, (one if is_turned else two).inputs)
        )
        reference = None if side.format else Reference(side.frontend, side.name, shapes)
        trial = Trial(reference, one, two, tolerance)
        takes: Any = reference or SimpleNamespace(name="", inputs=one.inputs, outputs={}, graph=lambda: Graph())
        if data is not None:
            verdict = trial.on_data(takes, data, batch_size)
        elif reference and (requests := list(warm_up_feeds(reference, side.frontend.source.folder))):
            verdict = trial.on(requests, "the warm-up requests")
        elif reference:
            try:
                verdict = trial.on_made_up(MADE_UP_CALLS, batch_size or 1)
            except UnflowError as error:
                raise error.add_context("the model takes none of the generated inputs; give it data") from None
        else:
            verdict = trial.on((random_feeds(takes, seed + 1, seed) for seed in range(MADE_UP_CALLS)), MADE_UP)
        if verdict.feeds is not None and not (first.format or second.format):
            with suppress(UnflowError):  # such as a model that cannot be frozen; the verdict stands without a node
                verdict.node = _first_node(first, second, verdict, tolerance, stack)
    return verdict


@dataclass(frozen=True)
class _Side:
    path: Path
    engine: str
    device: str
    threads: int | None
    signature: str | None = None
    tags: Sequence[str] | None = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None

    @cached_property
    def format(self) -> str | None:
        return runners.format_of(self.path)

    @cached_property
    def frontend(self) -> Frontend:
        return SharedFrontend(open_model(self.path, self.tags), self.inputs, self.outputs)

    @property
    def name(self) -> str:
        return choose_signature(self.frontend.signatures, self.signature)

    def open(self, stack: ExitStack) -> Runner:
        if self.format:
            return runners.of_file(self.path, self.format)
        if self.engine == "tensorflow":
            return stack.enter_context(in_tensorflow(self.frontend.source, self.frontend.signatures[self.name]))
        options: dict[str, Any] = {name: getattr(self, name) for name in ("tags", "inputs", "outputs", "threads")}
        model = stack.enter_context(load(self.path, backend=self.engine, device=self.device, **options))
        return runners.of_signature(model.signatures[self.name])

    @cached_property
    def flat(self) -> Draft:
        """With the nodes of its functions in the open, under names that do not depend on the engine."""
        draft = edit(self.path, tags=self.tags, inputs=self.inputs, outputs=self.outputs)
        return (draft.only(self.name) if draft.signatures else draft.extract()).freeze().functionalize()

    def trace(self, tensors: Sequence[Tensor], feeds: Tensors, stack: ExitStack) -> Tensors:
        package = self.flat.package
        ((name, signature),) = package.signatures.items()
        types = {tensor: package.graph.nodes[tensor.node].output_dtypes[tensor.port] for tensor in tensors}
        outputs = {str(tensor): TensorInfo("dense", (tensor,), dtype, None) for tensor, dtype in types.items()}
        probe = Draft(replace(package, signatures={name: replace(signature, outputs=outputs)}), self.flat.source)
        if self.engine != "tensorflow":
            return runners.of_signature(DraftSignature(Frontend(probe.source), name, self.engine, self.device))(feeds)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "probe")
        probe.save(folder, "savedmodel")
        return _Side(folder, self.engine, self.device, self.threads).open(stack)(feeds)


def _counterpart(first: _Side, path: Path) -> _Side:
    """The options apply to the other model as far as it has what they name."""
    side = replace(first, path=path)
    if side.format or first.format:
        return side
    try:
        source = open_model(path, first.tags)
    except InvalidArgumentError:
        side, source = replace(side, tags=None), open_model(path)
    if first.inputs is not None or first.outputs is not None:
        return replace(side, inputs=None, outputs=None) if source.signatures and not _has(source.graph, first) else side
    if source.signatures:
        return replace(side, signature=first.name if first.name in source.signatures else None)
    spec = first.frontend.signatures[first.name]
    for naming in (lambda key, part: key, lambda key, part: part.tensor):  # a frozen graph has only names of nodes
        names = [[naming(*item) for item in flat_specs(specs).items()] for specs in (spec.inputs, spec.outputs)]
        if _has(source.graph, named := replace(side, signature=None, inputs=names[0], outputs=names[1])):
            return named
    return replace(side, signature=None)


def _has(graph: Graph, side: _Side) -> bool:
    return all(Tensor.parse(name).node in graph.nodes for name in (*(side.inputs or ()), *(side.outputs or ())))


def _aligned(model: Runner, other: Runner) -> Runner:
    """`other` under the names of `model`."""
    inputs, outputs = _matches(model.inputs, other.inputs), _matches(model.outputs, other.outputs)
    if lacking := [name for name, spec in other.inputs.items() if not spec.optional and name not in inputs.values()]:
        raise InvalidArgumentError(f"one model takes {', '.join(lacking)}, and the other {', '.join(model.inputs)}")
    if not outputs:
        raise InvalidArgumentError(
            f"one model gives {', '.join(other.outputs)}, and the other {', '.join(model.outputs)}"
        )
    return other.renamed(inputs, outputs)


def _matches(ours: Mapping[str, TensorSpec], theirs: Mapping[str, TensorSpec]) -> dict[str, str]:
    """By key, else by the tensor's name; and if each side is left with one, these two."""
    by_tensor = {spec.tensor: key for key, spec in theirs.items() if spec.tensor and key not in ours}
    found = {key: key if key in theirs else by_tensor.get(spec.tensor) for key, spec in ours.items()}
    left, right = [key for key in ours if found[key] is None], [key for key in theirs if key not in found.values()]
    found |= {left[0]: right[0]} if len(left) == len(right) == 1 else {}
    return {key: name for key, name in found.items() if name is not None}


def _first_node(first: _Side, second: _Side, verdict: Verdict, tolerance: float | None, stack: ExitStack) -> str | None:
    """Walks back from an output that differs, to a node whose nearest shared sources all agree.

    A rewritten model may use a name for something else. Such a node is passed over if those after it agree, or if its
    shape is another while the output's is the same.
    """
    assert verdict.feeds is not None
    ours, theirs = (plain_types(Frontend(side.flat.source)) for side in (first, second))
    shared = [tensor for tensor in ours if tensor in theirs and ours[tensor].dtype == theirs[tensor].dtype]
    (spec,), (other_spec,) = (Frontend(side.flat.source).signatures.values() for side in (first, second))
    names = _matches(flat_specs(spec.inputs), flat_specs(other_spec.inputs))
    renamed = {names[key]: value for key, value in verdict.feeds.items() if key in names}
    expected, actual = first.trace(shared, verdict.feeds, stack), second.trace(shared, renamed, stack)
    nodes, seen, found = first.flat.graph.nodes, set(), None
    pending = [Tensor.parse(flat_specs(spec.outputs)[verdict.differences[0].output].tensor)]
    end = str(pending[0])
    is_shape_fault = end in expected and expected[end].shape != actual[end].shape
    while pending:
        if (tensor := pending.pop()) in seen:
            continue
        seen.add(tensor)
        node = nodes[tensor.node]
        if str(tensor) in expected and (is_shape_fault or expected[str(tensor)].shape == actual[str(tensor)].shape):
            comparison = Comparison(expected[str(tensor)], actual[str(tensor)], tolerance)
            if not comparison.differs:
                continue
            found, pending = f"'{node.name}' ({node.op}): {comparison.describe()}", []
        pending += reversed(node.inputs)
    return found
