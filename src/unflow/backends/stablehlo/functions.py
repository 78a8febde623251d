"""A function of the IR inside the caller's own JAX program."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from unflow.backends.stablehlo.export import trace
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.nodes import Function
from unflow.runtime.xla.settings import own_settings
from unflow.runtime.xla.tracing import Tracer


def is_jax_array(value: Any) -> bool:
    return isinstance(value, jax.Array)


def with_dtype(x: Any, dtype: DType) -> Any:
    """Integers may widen, since JAX makes them 32 bits wide by default. A narrowed float has already lost digits."""
    if x.dtype == dtype:
        return x
    if not (x.weak_type and x.dtype.kind == dtype.kind) and not (x.dtype.kind in "iu" and np.can_cast(x.dtype, dtype)):
        hint = "; JAX narrows 64-bit types unless jax_enable_x64 is set" if dtype.itemsize > x.dtype.itemsize else ""
        raise InvalidArgumentError(f"got {x.dtype}{hint}")
    with own_settings():
        return x.astype(dtype)


class JaxProgram:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.tracer = Tracer({})  # that of the latest trace, which knows what each fault means
        self.jitted = jax.jit(self._model)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        with own_settings():
            fault, results = self.jitted(*arguments)
            if not self.tracer.checks:
                return results
            if isinstance(fault, jax.core.Tracer):
                return _guarded(self.tracer, fault, results)
            if fault:
                raise self.tracer.error(int(fault))
            return results

    def _model(self, *arguments: Any) -> tuple[Any, list[Any]]:
        sizes: dict[Any, Any] = {}
        for parameter, argument in zip(self.function.parameters, arguments):
            for size, have in zip(parameter.shape, argument.shape):
                if (symbol := dims.as_symbol(size)) is not None and sizes.setdefault(symbol, have) != have:
                    raise InvalidArgumentError(f"the sizes {sizes[symbol]} and {have} must be equal")
        self.tracer, fault, results = trace(self.function, arguments, sizes)
        return fault, results


def _guarded(tracer: Tracer, fault: Any, results: list[Any]) -> list[Any]:
    """Results that depend on a call back to Python, which happens only after a fault and raises its error."""

    def fail(faults: Any) -> NoReturn:
        raise tracer.error(int(np.max(faults)))

    def report(fault: Any) -> Any:
        # Under `vmap` both branches run, for the whole batch.
        return jax.pure_callback(
            lambda x: fail(x) if np.any(x) else x, jax.typeof(fault), fault, vmap_method="expand_dims"
        )

    failed = jax.lax.cond(fault != 0, report, lambda fault: fault, fault) != 0
    return [jnp.where(failed, jnp.zeros_like(x), x) for x in results]
