"""A loaded model."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from unflow.api.programs import Options, Programs
from unflow.api.signature import Signature, State
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.names import BACKENDS, DEFAULT_SIGNATURE
from unflow.formats.locate import pinned
from unflow.runtime import machine


def load(
    path: str | os.PathLike[str],
    *,
    tags: Iterable[str] | str | None = None,
    inputs: Iterable[str] | str | None = None,
    outputs: Iterable[str] | str | None = None,
    backend: str = "native",
    threads: int | None = None,
    device: str = "cpu",
) -> Model:
    """Open a SavedModel, a frozen graph, or a `.meta` file with its checkpoint.

    `tags` picks a meta graph. `inputs` and `outputs` name tensors to use in place of the model's signatures. `threads`
    is how many one call may use, by default the cores that the process has.
    """
    if backend not in BACKENDS:
        raise InvalidArgumentError(f"there is no backend '{backend}'; choose from {', '.join(BACKENDS)}")
    if device != "cpu" and backend in ("native", "numpy"):
        raise InvalidArgumentError(f"the {backend} backend runs only on the CPU; for '{device}' use onnxruntime or xla")
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InvalidArgumentError(f"threads must be a positive number, not {threads!r}")
    options = Options(_names(tags), _names(inputs), _names(outputs), backend, device)
    return Model(Programs(pinned(path), options, threads or machine.default_threads()), State())


class _Signatures(dict[str, Signature]):
    def __missing__(self, name: str) -> NoReturn:
        raise _NoSuchSignature(f"the model has no signature '{name}'; it has: {', '.join(self)}")


class _NoSuchSignature(InvalidArgumentError, KeyError):
    pass


class Model:
    """Calling it calls its default signature. Threads may share it; calls that write state take turns."""

    def __init__(self, programs: Programs, state: State) -> None:
        self._programs, self._state = programs, state
        self.path = Path(programs.path)
        self.signatures: Mapping[str, Signature] = _Signatures(
            (name, Signature(name, programs, state)) for name in programs.signatures
        )
        only = next(iter(self.signatures)) if len(self.signatures) == 1 else DEFAULT_SIGNATURE
        self._default = self.signatures.get(only)

    @property
    def default(self) -> Signature:
        """`serving_default`, or else the only signature."""
        if self._default is None:
            raise InvalidArgumentError(f"the model has no default signature; choose from: {', '.join(self.signatures)}")
        return self._default

    def __call__(self, feeds: Any = None, /, **named: Any) -> dict[str, Any]:
        signature = self._default or self.default
        return signature(named) if feeds is None else signature(feeds, **named)

    def reset(self) -> None:
        """Put the variables and tables back as they were loaded."""
        with self._state.lock:
            self._state.written = {}

    def stream(self) -> Model:
        """The same model, sharing its code and weights, with fresh state of its own."""
        return Model(self._programs, State())

    def close(self) -> None:
        """Give the model's memory back. A later call maps it again."""
        self._programs.close()
        for signature in self.signatures.values():
            signature._forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "\n  ".join([f"<Model {self.path}>", *map(repr, self.signatures.values())])

    def __reduce__(self) -> tuple[Any, ...]:
        programs = self._programs
        threads = None if programs.threads == machine.default_threads() else programs.threads
        return _reloaded, (programs.path, {**programs.options._asdict(), "threads": threads}, self._state.written)


def _reloaded(path: str, options: dict[str, Any], written: dict[str, Array]) -> Model:
    model = load(path, **options)
    model._state.written = written
    return model


def _names(names: Iterable[str] | str | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(filter(None, names.split(","))) if isinstance(names, str) else tuple(names)
