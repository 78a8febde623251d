"""A cluster on a device."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from unflow.core.errors import DeadlineError, LimitError, UnsupportedError
from unflow.ir import dims
from unflow.ir.nodes import Function
from unflow.ir.types import DimsType
from unflow.runtime.interpreter import Host, Interpreter
from unflow.runtime.xla.settings import find_device, own_settings
from unflow.runtime.xla.sizes import shaping_symbols
from unflow.runtime.xla.tracing import Tracer, large_constants

KEPT_EXECUTABLES = 64
# XLA cannot be interrupted, so under a deadline the host takes over a loop that runs for longer than this.
ROUNDS_UNDER_DEADLINE = 10_000
ENDLESS = np.iinfo(np.int64).max


class Cluster:
    def __init__(self, function: Function, host: Host) -> None:
        self.function, self.host = function, host
        self.device = find_device(host.device)
        self.shaping = shaping_symbols(function)
        # As arguments, weights are on the device once, however many shapes are compiled.
        constants = large_constants(function)
        with own_settings():
            self.weights = jax.device_put(list(constants.values()), self.device)
        self.compiled = functools.lru_cache(KEPT_EXECUTABLES)(functools.partial(_jitted, function, list(constants)))

    def __call__(self, arrays: Sequence[Any], deadline: float | None) -> list[Any]:
        sizes = tuple(
            (symbol, number)
            for parameter, array in zip(self.function.parameters, arrays)
            for size, number in zip(parameter.type.sizes, parameter.type.measure(array))
            if (symbol := dims.as_symbol(size)) in self.shaping
        )
        rounds = np.int64(ENDLESS if deadline is None else ROUNDS_UNDER_DEADLINE)
        try:
            with own_settings(), jax.default_device(self.device), jax.debug_nans(False), jax.debug_infs(False):
                fault, results = self.compiled(sizes)([np.asarray(x) for x in arrays], self.weights, rounds)
                failed, results = bool(np.asarray(fault)), [np.asarray(result) for result in results]
        except jax.errors.JaxRuntimeError as error:
            kind = LimitError if "RESOURCE_EXHAUSTED" in str(error) else UnsupportedError
            raise kind(f"XLA failed on '{self.host.device}': {error}") from None
        if failed:  # the host can say what is wrong, and with which values
            return Interpreter(self.function, self.host)(arrays, deadline)
        if deadline is not None and time.monotonic() > deadline:
            raise DeadlineError("the call ran past its deadline")
        return results


def _jitted(function: Function, constants: Sequence[Any], sizes: Any) -> Any:
    def cluster(arguments: list[Any], weights: list[Any], rounds: Any) -> Any:
        tracer = Tracer(dict(zip(constants, weights)), rounds)
        for parameter, argument in zip(function.parameters, arguments):
            if isinstance(parameter.type, DimsType):
                tracer.sizes.bind(parameter.type.sizes, argument)
        tracer.sizes.known.update(sizes)
        return tracer.region(function, arguments, [result.type for result in function.results], np.int32(0))

    return jax.jit(cluster)
