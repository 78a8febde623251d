"""One way to call a model, whatever its format and whichever engine runs it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, InvalidModelError
from unflow.core.specs import TensorSpec
from unflow.formats.locate import is_inside
from unflow.tools.agreement import Tensors, flat_specs, flatten

if TYPE_CHECKING:
    from unflow.api import Signature

MANIFEST = "split.json"


@dataclass(frozen=True)
class Runner:
    """Takes and gives dense arrays, named as `flatten` names them."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    call: Callable[[Tensors], Tensors]
    keeps_state: bool = True  # if not, each call starts from the initial state

    def __call__(self, feeds: Tensors) -> Tensors:
        return self.call({name: value for name, value in feeds.items() if name in self.inputs})

    def renamed(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Runner:
        """The mappings go from the new names to the present ones."""

        def call(feeds: Tensors) -> Tensors:
            results = self({inputs[name]: value for name, value in feeds.items()})
            return {new: results[old] for new, old in outputs.items()}

        taken = {new: self.inputs[old] for new, old in inputs.items()}
        return Runner(taken, {new: self.outputs[old] for new, old in outputs.items()}, call, self.keeps_state)


def of_signature(signature: Signature) -> Runner:
    def call(feeds: Tensors) -> Tensors:
        whole = {
            key: tuple(feeds[name] for name in names) if spec.parts else feeds[key]
            for key, spec in signature.inputs.items()
            if (names := flat_specs({key: spec}).keys()) <= feeds.keys()
        }
        return flatten(signature(whole))

    return Runner(flat_specs(signature.inputs), flat_specs(signature.outputs), call)


def fixed_shapes(ours: Mapping[str, TensorSpec], theirs: Mapping[str, TensorSpec]) -> dict[str, tuple[int | None, ...]]:
    """Our dense inputs of which the other model fixes a size or the rank that ours leaves free."""
    shapes = {}
    for key, spec in ours.items():
        if (
            not (spec.parts or spec.optional)
            and key in theirs
            and (known := theirs[key].shape) not in (None, spec.shape)
        ):
            pairs = zip(known or (), (known if spec.shape is None else spec.shape) or ())
            shapes[key] = tuple(fixed if size is None else size for fixed, size in pairs)
    return shapes


def format_of(path: Path) -> str | None:
    """None for TensorFlow's own formats."""
    if (path / MANIFEST).is_file():
        return "split"
    if not path.is_file() or path.suffix.lower() in (".pb", ".pbtxt", ".meta"):
        return None
    if path.suffix.lower() == ".onnx":
        return "onnx"
    from unflow.backends.stablehlo.files import is_stablehlo

    if is_stablehlo(path):
        return "stablehlo"
    if path.suffix.lower() == ".mlir":
        raise InvalidArgumentError(f"{path} is not StableHLO, and MLIR in TensorFlow's dialect cannot be run")
    return None


def of_file(path: Path, format: str) -> Runner:
    if format == "split":
        return _of_split(path)
    if format == "onnx":
        from unflow.runtime.onnxruntime import OnnxFile

        file = OnnxFile(path)
        return Runner(file.inputs, file.outputs, file)
    if format == "stablehlo":
        from unflow.backends.stablehlo.files import ModuleFile

        module = ModuleFile(path)
        return Runner(module.inputs, module.outputs, module, keeps_state=False)
    from unflow.compiler.frontend import Frontend
    from unflow.graph.source import open_model
    from unflow.tools.reference import DraftSignature
    from unflow.tools.signatures import choose_signature

    frontend = Frontend(open_model(path))
    return of_signature(DraftSignature(frontend, choose_signature(frontend.signatures)))


def _of_split(folder: Path) -> Runner:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        specs = {
            name: TensorSpec(dtypes.named(value["dtype"]), None if value["shape"] is None else tuple(value["shape"]))
            for name, value in manifest["values"].items()
        }
        inputs = {name: specs[name] for name in manifest["inputs"]}
        sources = dict(manifest["outputs"])
        outputs = {key: specs[name] for key, name in sources.items()}
        files = [(folder / part["path"], str(part["format"])) for part in manifest["parts"]]
        if outside := [path for path, format in files if format == "split" or not is_inside(path, folder)]:
            raise ValueError(f"{outside[0]} is no part of it")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InvalidModelError(f"{folder / MANIFEST} does not describe a split model: {error!r}") from None
    parts = [of_file(*file) for file in files]

    def call(feeds: Tensors) -> Tensors:
        values = dict(feeds)
        for part in parts:
            values |= part(values)
        if missing := set(sources.values()) - values.keys():
            raise InvalidModelError(f"no part of {folder} gives '{min(missing)}'")
        return {key: values[name] for key, name in sources.items()}

    return Runner(inputs, outputs, call, all(part.keeps_state for part in parts))
