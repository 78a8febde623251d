"""One version of a model, in memory and ready for calls."""

import asyncio
import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unflow.api import load
from unflow.core.errors import InvalidModelError, UnflowError, UnsupportedError
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.core.specs import TensorSpec
from unflow.serve import logs, metrics
from unflow.serve.batching import Batcher
from unflow.serve.config import Batching, read_batching
from unflow.serve.errors import ServingError
from unflow.serve.execution import Executor, Runner, Tensors
from unflow.serve.json_forms import Forms

if TYPE_CHECKING:
    from unflow.api import Model, Signature
    from unflow.serve.settings import Settings


class Servable:
    def __init__(self, name: str, number: int, path: Path, settings: Settings, executor: Executor) -> None:
        """Loads and compiles, so it belongs on a thread."""
        self.name, self.number, self.settings = name, number, settings
        self.model, self._refused = _compile(str(path), settings.load_options)
        for key, reason in self._refused.items():
            logs.warning("SignatureRefused", f"model {name} cannot serve signature {key}: {reason}", model=name)
        self.stateful = any(signature.stateful for signature in self.model.signatures.values())
        if self.stateful and settings.workers > 1:
            raise UnsupportedError("the model has state, and each worker would keep its own: serve it with --workers=1")
        batching = None if self.stateful else _batching(path, settings)
        self.forms = Forms()
        self._runners: dict[str, Runner | Batcher] = {}
        for key, signature in self.model.signatures.items():
            if key not in self._refused:
                runner = Runner(signature, executor)
                self._runners[key] = Batcher(runner, batching) if batching and _is_dense(signature) else runner
        if len(self.model.signatures) == 1:
            self._runners.setdefault(DEFAULT_SIGNATURE, *self._runners.values())

    def runner(self, signature: str, code: str = "FAILED_PRECONDITION") -> Runner | Batcher:
        name = signature or DEFAULT_SIGNATURE
        if name in self._runners:
            return self._runners[name]
        if name in self._refused:
            raise UnsupportedError(self._refused[name])
        known = ", ".join(self.model.signatures)
        raise ServingError(code, f'Serving signature name: "{name}" not found in signature def; there are: {known}')

    async def run(self, runner: Runner | Batcher, api: str, feeds: Tensors, deadline: float | None) -> Tensors:
        start = time.perf_counter()
        outputs = await runner.run(feeds, deadline)
        metrics.runtime_latency.observe((self.name, api, "TF1"), (time.perf_counter() - start) * 1e6)
        return outputs


def _compile(path: str, options: Mapping[str, Any]) -> tuple[Model, dict[str, str]]:
    """The model, and why some of its signatures cannot be served. The default one must be."""
    model = load(path, **options)
    refused = {}
    for name, signature in model.signatures.items():
        try:
            signature.compile()
            if any(spec.parts for spec in signature.inputs.values()):
                raise UnsupportedError("the serving protocol has no sparse or ragged inputs")
        except UnsupportedError as error:
            if name == DEFAULT_SIGNATURE:
                raise
            refused[name] = str(error)
    if len(refused) == len(model.signatures):
        raise InvalidModelError(next(iter(refused.values()), "the model has no signatures"))
    return model, refused


def _batching(path: Path, settings: Settings) -> Batching | None:
    if settings.batching and settings.enable_per_model_batching_parameters:
        for file in (path / "batching_params.pbtxt", path / "assets.extra/batching_params.pbtxt"):
            if file.is_file():
                return read_batching(file)
    return settings.batching


def _is_dense(signature: Signature) -> bool:
    outputs: Mapping[str, TensorSpec] = signature.outputs
    return not any(spec.parts for spec in outputs.values())


async def compile_apart(path: Path, options: Mapping[str, Any]) -> None:
    """Fill the compile cache from another process, so that compiling neither stalls this one's requests nor ends it."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, str(path), json.dumps(options)),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        reason, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise InvalidModelError(reason.decode(errors="replace") or f"compiling ended with status {process.returncode}")


if __name__ == "__main__":
    try:
        _compile(sys.argv[1], json.loads(sys.argv[2]))
    except UnflowError as failure:
        sys.stdout.write(str(failure))
        sys.exit(1)
