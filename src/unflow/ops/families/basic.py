"""Constants, placeholders, and ops that pass their inputs on."""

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
    "GuaranteeConst", "DebugGradientIdentity", "Copy", "CopyHost", ignores=["message", "tensor_name"],
)  # fmt: skip
def identity(b: Lowering, x: Value | Sequence[Value]) -> Value | Sequence[Value]:
    return x


@lowers("Print", "PrintV2", ignores=["message", "first_n", "summarize", "output_stream", "end"])
def print_(b: Lowering, x: Value, data: Sequence[Value] | None = None) -> Value | None:
    """Prints nothing: a model's words do not belong in its caller's output, and its stream may name a file."""
    return None if data is None else x


@lowers("NoOp", "ControlTrigger")
def no_op(b: Lowering) -> None:
    return None
