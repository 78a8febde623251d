"""Constants, placeholders, and ops that pass their inputs on."""

from __future__ import annotations

from collections.abc import Sequence

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("Const", "HostConst")
def const(b: Lowering, *, value: Array) -> Value:
    return b.const(value)


@lowers("Placeholder", "PlaceholderV2", ignores=["shape"])
def placeholder(b: Lowering) -> Value:
    raise InvalidArgumentError("this placeholder needs a value, but it is not among the inputs")


@lowers(
    "Identity", "IdentityN", "PlaceholderWithDefault", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy",
    "GuaranteeConst", "DebugGradientIdentity", ignores=["message"],
)  # fmt: skip
def identity(b: Lowering, x: Value | Sequence[Value]) -> Value | Sequence[Value]:
    return x


@lowers("NoOp", "ControlTrigger")
def no_op(b: Lowering) -> None:
    return None
