"""Checks, regions, and nodes whose work is defined elsewhere."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir.dims import Size
from unflow.ir.primitive import Primitive
from unflow.ir.types import TensorType, Type

KERNEL_PACKAGE = "unflow.kernels."
CUSTOM_KERNELS: dict[str, Callable[..., Any]] = {}


class Require(Primitive):
    """A condition on sizes that could not be proved."""

    condition: Size
    message: str
    details: tuple[Any, ...]

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self) -> tuple[()]:
        return ()

    def evaluate(self) -> tuple[()]:
        if not self.condition:
            raise self.error()
        return ()

    def error(self) -> InvalidArgumentError:
        def show(detail: Any) -> str:
            return f"[{','.join(map(show, detail))}]" if isinstance(detail, tuple) else str(detail)

        return InvalidArgumentError(self.message.format(*map(show, self.details)))


class Assert(Primitive):
    """Fails unless its scalar operand is true. Further operands fill the message's `{}`."""

    message: str

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, condition: TensorType, *details: TensorType) -> tuple[()]:
        return ()

    def evaluate(self, condition: Array, *details: Array) -> tuple[()]:
        if not condition:
            raise InvalidArgumentError(self.message.format(*(np.array2string(x, threshold=8) for x in details)))
        return ()


class Typed(Primitive):
    """A primitive whose result types are given to it."""

    results: tuple[Type, ...]

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return self.results


class If(Typed):
    """Runs the region that its scalar operand picks: false or true, or a number, the last if out of range."""


class While(Typed):
    """Operands: whether to start, then the carried values. The region takes those, and gives whether to go on first."""


class Scan(Typed):
    """Runs its region `length` times.

    Operands: `carried` values, whose types stay fixed, then tensors of which step i sees row i. The region takes the
    int32 step, the carried values and the rows. It gives the carried values, then rows that are stacked into results.
    """

    length: Size
    carried: int


class Kernel(Typed):
    """A host kernel, named by its module and function under `unflow.kernels`, or a user's."""

    name: str
    options: tuple[tuple[str, Any], ...] = ()
    random: bool = False
    effect: bool = False

    @property
    def has_effect(self) -> bool:
        return self.effect

    @property
    def is_repeatable(self) -> bool:
        return not self.random

    @property
    def function(self) -> Callable[..., Any]:
        if self.name in CUSTOM_KERNELS:
            return CUSTOM_KERNELS[self.name]
        module, _, function = self.name.rpartition(".")
        if not module:
            raise UnsupportedError(f"no kernel is registered as '{self.name}'")
        return getattr(importlib.import_module(KERNEL_PACKAGE + module), function)

    def evaluate(self, *arrays: Any) -> tuple[Any, ...]:
        got = self.function(*arrays, **dict(self.options))
        values = () if not self.results else (got,) if len(self.results) == 1 else got
        return tuple(
            np.asarray(value, result.dtype) if isinstance(result, TensorType) else value
            for value, result in zip(values, self.results, strict=True)
        )


class Deferred(Typed):
    """An op whose lowering needs a rank or a value that only a run can tell, and so is lowered then."""

    op: str
    options: tuple[tuple[str, Any], ...]
    reason: str
    stateful: bool

    @property
    def has_effect(self) -> bool:
        return self.stateful

    @property
    def is_repeatable(self) -> bool:
        return not self.stateful


class Compiled(Typed):
    """A cluster that a backend has compiled. `runtime.<backend>.load` makes the payload callable."""

    backend: str
    payload: Any

    @property
    def has_effect(self) -> bool:
        return True

    @property
    def is_repeatable(self) -> bool:
        return False
