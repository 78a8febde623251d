"""Exports one subject, and compares unflow's answers with TensorFlow's."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

import unflow
from unflow.compiler.frontend import Frontend
from unflow.core.errors import UnsupportedError
from unflow.graph.source import open_model
from unflow.ir.primitives import Deferred

FAULTS = ("wrong", "error")
CALLS = 24  # enough that a random choice between two shows itself
TOLERANCE = 2e-4  # relative to the largest element of each output

# A subject is exported with as many dynamic sizes as it accepts.
PATTERNS: list[Callable[[tuple[int, ...]], list[int | None]]] = [
    lambda shape: [None] * len(shape[:-1]) + list(shape[-1:]),
    lambda shape: [None, *shape[1:]] if len(shape) > 1 else list(shape),
    list,
]

tf.get_logger().setLevel("ERROR")


@dataclass
class Subject:
    function: Callable[..., Any]
    inputs: Sequence[Any]
    owner: Any = None  # holds the variables and tables
    patterns: Sequence[Callable[..., Any]] = field(default_factory=lambda: PATTERNS)


def floats(*shape: int, low: float = 0.1, high: float = 0.9, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def check(make: Callable[[], Subject], backends: Sequence[str]) -> tuple[str, str]:
    """The verdict, and the reason for any but "pass"."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            feeds, runs = _export(make(), folder)
        except Exception as error:
            return "skipped", f"TensorFlow cannot export or run it: {type(error).__name__}: {error}"
        for backend in backends:
            try:
                with unflow.load(folder, backend=backend) as model:
                    results = model(feeds)
            except UnsupportedError as error:
                return "refused", str(error)
            except Exception as error:
                return "error", f"on {backend}: {type(error).__name__}: {error}"
            for key in runs[0]:
                if difference := _difference(results[key], [run[key] for run in runs]):
                    return "wrong", f"on {backend}, {key}: {difference}"
        frontend = Frontend(open_model(folder))
        nodes = frontend.lower(frontend.request("serving_default")).function.walk()
        deferred = [node.primitive for node in nodes if isinstance(node.primitive, Deferred)]
        return ("deferred", f"{deferred[0].op} needs {deferred[0].reason}") if deferred else ("pass", "")


def _export(subject: Subject, folder: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The feeds, and TensorFlow's results of several calls."""

    def serve(*inputs: Any) -> dict[str, Any]:
        results = tf.nest.flatten(subject.function(*inputs), expand_composites=True)
        return {f"y{number}": tf.convert_to_tensor(y) for number, y in enumerate(results) if y is not None}

    tensors = {f"x{number}": tf.constant(x) for number, x in enumerate(subject.inputs)}
    for pattern in subject.patterns:
        specs = [tf.TensorSpec(pattern(tuple(x.shape)), x.dtype, key) for key, x in tensors.items()]
        try:
            concrete = tf.function(serve, autograph=False).get_concrete_function(*specs)
            runs = [{key: np.asarray(y) for key, y in concrete(*tensors.values()).items()} for _ in range(CALLS)]
            break
        except Exception:
            if pattern is subject.patterns[-1]:
                raise
    root = tf.Module()
    root.owner, root.captured = subject.owner, list(concrete.variables)
    tf.saved_model.save(root, folder, {"serving_default": concrete})
    return {key: x.numpy() for key, x in tensors.items()}, runs


def _difference(result: Any, runs: Sequence[Any]) -> str:
    """What TensorFlow itself does not repeat is random, and is compared only by its type."""
    wanted, *repeated = (x.astype(object) if x.dtype.kind == "S" else x for x in runs)
    if result.dtype != wanted.dtype or (
        result.shape != wanted.shape and all(x.shape == wanted.shape for x in repeated)
    ):
        return f"{result.dtype}{list(result.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    inexact = wanted.dtype.kind in "fc"
    if not all(np.array_equal(wanted, x, equal_nan=inexact) for x in repeated):
        return ""
    if inexact:
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-30)
        same = np.isclose(result, wanted, 0, TOLERANCE * scale, equal_nan=True)
    else:
        same = np.asarray(result == wanted)
    return "" if same.all() else f"{(~same).sum()} of {same.size} differ: {result[~same][:3]}, not {wanted[~same][:3]}"
