"""A signature as a JAX function."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unflow.api.feeds import to_array
from unflow.backends.stablehlo.functions import JaxProgram, is_jax_array, with_dtype
from unflow.compiler.frontend import Frontend
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.graph.source import open_model
from unflow.tools.signatures import choose_signature
from unflow.tools.to_stablehlo import declined, lowered, refuse

KEPT_SHAPES = 16
WHAT = "a JAX function"


def to_jax(
    path: str | os.PathLike[str],
    *,
    signature: str | None = None,
    tags: Iterable[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> JaxFunction:
    """A pure function from a model's inputs to a dict of its outputs, for `jax.jit`, `jax.grad` and `jax.vmap`."""
    frontend = Frontend(open_model(os.fspath(path), None if tags is None else tuple(tags)), inputs, outputs)
    return JaxFunction(frontend, choose_signature(frontend.signatures, signature))


class JaxFunction:
    """Call it with a mapping of inputs, with keywords, or with the one input that it needs."""

    def __init__(self, frontend: Frontend, signature: str) -> None:
        self.__name__ = signature
        self._frontend, self._spec = frontend, frontend.signatures[signature]
        self.inputs, self.outputs = self._spec.inputs, self._spec.outputs
        ports = [*self.inputs.items(), *self.outputs.items()]
        refuse(WHAT, [f"'{key}' is a {spec.kind} tensor" for key, spec in ports if spec.parts])
        self._program = functools.lru_cache(KEPT_SHAPES)(self._compile)

    def __call__(self, feeds: Any = None, /, **named: Any) -> dict[str, Any]:
        arrays = self._arrays({**self._spec.defaults, **self._as_mapping(feeds), **named})
        # A size that JAX leaves symbolic, as `jax.export` does, stays free.
        shapes = tuple((key, tuple(n if isinstance(n, int) else None for n in x.shape)) for key, x in arrays.items())
        program, tensors = self._program(shapes)
        by_tensor = {self.inputs[key].tensor: x for key, x in arrays.items()}
        return dict(zip(self.outputs, program([by_tensor[tensor] for tensor in tensors])))

    def _as_mapping(self, feeds: Any) -> Mapping[str, Any]:
        if feeds is None or isinstance(feeds, Mapping):
            return feeds or {}
        keys = [key for key, spec in self.inputs.items() if not spec.optional] or list(self.inputs)
        if len(keys) != 1:
            raise InvalidArgumentError(f"give the inputs by name: {', '.join(self.inputs) or 'there are none'}")
        return {keys[0]: feeds}

    def _arrays(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        needed = {key for key, spec in self.inputs.items() if not spec.optional}
        if not needed <= feeds.keys() <= self.inputs.keys():
            raise InvalidArgumentError(f"the inputs are {', '.join(self.inputs)}, but got {', '.join(feeds) or 'none'}")
        arrays = {}
        for key, value in sorted(feeds.items()):
            spec = self.inputs[key]
            try:
                x = arrays[key] = with_dtype(value, spec.dtype) if is_jax_array(value) else to_array(value, spec.dtype)
            except (UnflowError, TypeError, ValueError, OverflowError) as error:
                raise InvalidArgumentError(f"the input '{key}' must be {spec}: {error}") from None
            wanted = spec.shape if spec.strict and spec.shape is not None else (None,) * np.ndim(x)
            if len(wanted) != x.ndim or any(n is not None and n != have for n, have in zip(wanted, x.shape)):
                raise InvalidArgumentError(f"the input '{key}' must be {spec}, but has the shape {list(x.shape)}")
        return arrays

    def _compile(self, shapes: tuple[tuple[str, tuple[int | None, ...]], ...]) -> tuple[JaxProgram, list[str]]:
        request = self._frontend.request(self.__name__, dict(shapes))
        program = lowered(self._frontend, request)
        writes = [f"it writes the variable '{slot}', and a JAX function is pure" for slot in program.writes]
        refuse(WHAT, writes + declined(program))
        return JaxProgram(program.function), [tensor for tensor, _ in request.inputs]
