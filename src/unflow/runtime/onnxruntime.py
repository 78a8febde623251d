"""Runs ONNX models in ONNX Runtime: the clusters of the `onnxruntime` backend, and files."""

import json
import os
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import DeadlineError, InvalidArgumentError, InvalidModelError, UnsupportedError
from unflow.core.extras import require
from unflow.core.specs import TensorSpec
from unflow.runtime.interpreter import Host, Interpreter

CPU = "CPUExecutionProvider"
PROVIDERS = {"cpu": CPU, "cuda": "CUDAExecutionProvider"}
METADATA = "unflow"  # JSON: `state` maps outputs to the inputs that they feed, `renamed` to their keys; `nchw`
FATAL_ONLY = 4  # every error comes back as an exception anyway
TYPE_NAMES = {"float": "float32", "double": "float64"}


def _runtime() -> Any:
    return require("onnxruntime", "onnx")


@cache
def _faults() -> tuple[type[Exception], ...]:
    """ONNX Runtime's exceptions have no base class of their own."""
    kinds = vars(_runtime().capi.onnxruntime_pybind11_state).values()
    return (
        RuntimeError,
        ValueError,
        *(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Exception)),
    )


def providers_for(device: str) -> list[tuple[str, dict[str, str]]]:
    kind, _, number = device.partition(":")
    if kind not in PROVIDERS or not (number or "0").isdecimal():
        raise InvalidArgumentError(f"the onnxruntime backend has no device '{device}'; use cpu, cuda or cuda:N")
    if PROVIDERS[kind] not in _runtime().get_available_providers():
        raise UnsupportedError(f"this ONNX Runtime cannot use '{device}': install onnxruntime-gpu in its place")
    # TF32 would cut float32 products to ten bits.
    return (
        [(CPU, {})] if kind == "cpu" else [(PROVIDERS[kind], {"device_id": number or "0", "use_tf32": "0"}), (CPU, {})]
    )


def _session(model: bytes | str, options: Any, device: str = "cpu") -> Any:
    runtime, providers = _runtime(), providers_for(device)
    if device != "cpu":
        runtime.preload_dlls()
    options.log_severity_level = FATAL_ONLY
    try:
        session = runtime.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except _faults() as error:
        raise InvalidModelError(f"ONNX Runtime cannot load the model: {error}") from None
    if providers[0][0] not in session.get_providers():
        raise UnsupportedError(f"ONNX Runtime cannot start the device '{device}': check its driver, CUDA and cuDNN")
    return session


class Cluster:
    """The host repeats a call that fails, to say why in the model's terms, and takes those with empty operands."""

    def __init__(self, payload: Mapping[str, Any], host: Host) -> None:
        self.function, self.host = payload["function"], host
        self.session = None
        self.repeated = 0  # calls that ONNX Runtime failed
        if "model" in payload:
            runtime = _runtime()
            options = runtime.SessionOptions()
            options.intra_op_num_threads = host.threads
            self._weights = [runtime.OrtValue.ortvalue_from_numpy(array) for array in payload["weights"].values()]
            options.add_external_initializers(list(payload["weights"]), self._weights)
            self.session = _session(payload["model"].tobytes(), options, host.device)
            self._names = [port.name for port in self.session.get_inputs()]

    @cached_property
    def _on_host(self) -> Interpreter:
        return Interpreter(self.function, self.host)

    def __call__(self, arrays: Sequence[Any], deadline: float | None) -> list[Array]:
        if self.session is not None and all(array.size for array in arrays):
            feeds = {name: np.asarray(array, order="C") for name, array in zip(self._names, arrays)}
            try:
                return self.session.run(None, feeds) if deadline is None else self._run_until(feeds, deadline)
            except _faults():
                if deadline is not None and time.monotonic() > deadline:
                    raise DeadlineError("the call ran past its deadline") from None
                self.repeated += 1
        return [np.array(result) for result in self._on_host(arrays, deadline)]

    def _run_until(self, feeds: dict[str, Array], deadline: float) -> list[Array]:
        assert self.session is not None
        options = _runtime().RunOptions()
        timer = threading.Timer(deadline - time.monotonic(), setattr, (options, "terminate", True))
        timer.start()
        try:
            return self.session.run(None, feeds, options)
        finally:
            timer.cancel()


load = Cluster


class OnnxFile:
    """An ONNX file that is called like a signature. Of one that unflow wrote, it also carries the state along."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.session = _session(os.fspath(path), _runtime().SessionOptions())
        notes = json.loads(self.session.get_modelmeta().custom_metadata_map.get(METADATA, "{}"))
        self._next, self._keys, self._nchw = notes.get("state", {}), notes.get("renamed", {}), notes.get("nchw", ())
        self._state: dict[str, Array] = {}
        self._results = [port.name for port in self.session.get_outputs()]
        self.inputs = {port.name: self._spec(port) for port in self.session.get_inputs()}
        ports = [port for port in self.session.get_outputs() if port.name not in self._next]
        self.outputs = {self._keys.get(port.name, port.name): self._spec(port) for port in ports}

    def _spec(self, port: Any) -> TensorSpec:
        name = port.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) else None for size in port.shape]
        shape = [shape[0], *shape[2:], shape[1]] if port.name in self._nchw else shape
        return TensorSpec(dtypes.named(TYPE_NAMES.get(name, name)), tuple(shape), port.name)

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """A sparse or ragged input may come whole, or as its parts `key/0`, `key/1` and so on."""
        parts = {f"{key}/{n}": part for key, value in feeds.items() for n, part in enumerate(_parts(value))}
        given = {name: self._outgoing(name, value) for name, value in {**parts, **feeds}.items() if name in self.inputs}
        try:
            results = dict(zip(self._results, self.session.run(None, self._state | given)))
        except _faults() as error:
            raise InvalidArgumentError(f"ONNX Runtime failed: {error}") from None
        self._state = {name: results.pop(output) for output, name in self._next.items()}
        return {self._keys.get(name, name): self._incoming(name, array) for name, array in results.items()}

    def _outgoing(self, name: str, value: Any) -> Array:
        array = np.asarray(value, self.inputs[name].dtype)
        if array.dtype == dtypes.STRING:
            try:
                array = _each(lambda item: item.decode() if isinstance(item, bytes) else item, array)
            except UnicodeDecodeError:
                raise InvalidArgumentError(f"ONNX strings are UTF-8, and the input '{name}' is not") from None
        return np.asarray(np.moveaxis(array, -1, 1) if name in self._nchw else array, order="C")

    def _incoming(self, name: str, array: Array) -> Array:
        array = _each(str.encode, array) if array.dtype == dtypes.STRING else array
        return np.moveaxis(array, 1, -1) if name in self._nchw else array


def _each(function: Any, strings: Array) -> Array:
    return np.asarray(np.frompyfunc(function, 1, 1)(strings), object)


def _parts(value: Any) -> Sequence[Any]:
    if hasattr(value, "nested_row_splits"):
        return [value.flat_values, *value.nested_row_splits]
    return [value.indices, value.values, value.dense_shape] if hasattr(value, "dense_shape") else ()
