"""Calls, branches, loops and assertions."""

from collections.abc import Sequence
from functools import partial

from unflow.core import dtypes
from unflow.graph import FunctionRef
from unflow.ir.nodes import Value
from unflow.ops import regions
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("PartitionedCall", "StatefulPartitionedCall", ignores=["config", "config_proto", "executor_type"])
def call(b: Lowering, arguments: Sequence[Value], *, f: FunctionRef) -> list[Value]:
    return b.call(f, arguments)


@lowers(
    "BatchFunction",
    ignores=[
        "max_enqueued_batches", "allowed_batch_sizes", "container", "shared_name", "batching_queue",
        "enable_large_batch_splitting", "batch_padding_policy",
    ],
)  # fmt: skip
def batch_function(b: Lowering, batched: Sequence[Value], captured: Sequence[Value], *, f: FunctionRef) -> list[Value]:
    """Each call is a batch of its own."""
    return b.call(f, [*batched, *captured])


@lowers("ToBool")
def to_bool(b: Lowering, x: Value) -> Value:
    return regions.truth(b, x)


def _predicate(b: Lowering, x: Value) -> Value:
    return b.with_rank(b.op("ToBool", b.dereference(x)), 0)


@lowers("If", "StatelessIf", ignores=["output_shapes"], passes_handles=True)
def if_(
    b: Lowering, condition: Value, arguments: Sequence[Value], *, then_branch: FunctionRef, else_branch: FunctionRef
) -> list[Value]:
    branches = [partial(b.call, function, arguments) for function in (else_branch, then_branch)]
    return regions.branch(b, _predicate(b, condition), branches)


@lowers("Case", "StatelessCase", ignores=["output_shapes"], passes_handles=True)
def case(b: Lowering, index: Value, arguments: Sequence[Value], *, branches: Sequence[FunctionRef]) -> list[Value]:
    index = b.with_rank(b.dereference(index), 0)
    return regions.branch(b, index, [partial(b.call, function, arguments) for function in branches])


@lowers("While", "StatelessWhile", "XlaWhile", ignores=["output_shapes", "parallel_iterations"], passes_handles=True)
def while_(b: Lowering, initial: Sequence[Value], *, cond: FunctionRef, body: FunctionRef) -> list[Value]:
    return regions.loop(b, initial, lambda values: _predicate(b, b.call(cond, values)[0]), partial(b.call, body))


@lowers("DeviceIndex")
def device_index(b: Lowering, *, device_names: Sequence[str]) -> Value:
    """Picks among a function's variants for several devices; the one after them is for any other."""
    return b.const([*device_names, "CPU"].index("CPU"), dtypes.INT32)


@lowers("For")
def for_(
    b: Lowering, start: Value, limit: Value, stride: Value, initial: Sequence[Value], *, body: FunctionRef
) -> list[Value]:
    start, limit, stride = (b.with_rank(x, 0) for x in (start, limit, stride))
    rounds = b.op("Size", b.op("Range", start, limit, stride))

    def step(values: Sequence[Value]) -> list[Value]:
        return [values[0] + 1, *b.call(body, [start + values[0] * stride, *values[1:]])]

    return regions.loop(b, [b.zeros((), start.dtype), *initial], lambda values: values[0] < rounds, step)[1:]


@lowers("Assert", ignores=["summarize"])
def assert_(b: Lowering, condition: Value, data: Sequence[Value]) -> None:
    # Only constants go into the message, so that a check that holds computes nothing for it.
    words = [word for item in data if item.const is not None and item.const.size < 9 for word in item.const.flat]
    text = " ".join(word.decode(errors="replace") if isinstance(word, bytes) else str(word) for word in words)
    b.check(
        b.with_rank(condition, 0) if not condition.is_ranked else condition,
        regions.literal(f"assertion failed: {text}"),
    )
