"""Functions of one string at a time: hashing, looking up, measuring and comparing."""

from collections.abc import Callable
from typing import Any

from unflow.backends.native.batches import ROW_WISE_KERNELS
from unflow.backends.native.codegen.language import Pointer, Val
from unflow.backends.native.kernels import scalar
from unflow.backends.native.kernels.base import Kernel
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.rules.strings import parts_of, string_of
from unflow.backends.native.tensors import Tensor
from unflow.backends.native.text import tables
from unflow.backends.native.text.farmhash import fingerprint
from unflow.backends.native.text.siphash import siphash
from unflow.core.dtypes import BOOL, INT64, STRING, UINT8, UINT64, Array
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value

MOST_DIGITS = 20  # of an int64, with its sign

ROW_WISE_KERNELS.update(
    ["hashing.fast_bucket", "hashing.strong_bucket", "hashing.integer_bucket", "lookup.index_of", "strings.equal"]
)
scalar.CYCLES.update(text=50)


def options_of(node: Node) -> dict[str, Any]:
    assert isinstance(node.primitive, p.Kernel)
    return dict(node.primitive.options)


def constant_strings(plan: Planner, array: Array) -> Tensor:
    text, bounds = map(plan.constant, tables.packed(array))

    def locate(k: Kernel, start: Val, end: Val) -> Val:
        return string_of(k.address(text) + start, end - start)

    starts, ends = (bounds.along(0, first, array.size).as_shape(array.shape) for first in (0, 1))
    return starts.apply("locate", STRING, ends, detail=locate)


def operand(plan: Planner, value: Value) -> Tensor:
    is_text = value.const is not None and value.dtype == STRING
    return constant_strings(plan, value.const) if is_text else plan.ready(value)  # type: ignore[arg-type]


def _each(plan: Planner, node: Node, compute: Callable[..., Val], *inputs: Value) -> Tensor:
    """The results go to memory at once, so that what follows can use vectors."""
    result = node.output
    first, *rest = (operand(plan, value).broadcast(result.shape) for value in inputs)
    plan.store(first.apply("text", result.dtype, *rest, detail=compute), home := plan.home(result))
    return home


def _bucket(k: Kernel, node: Node, text: Pointer, length: Val) -> Val:
    options = options_of(node)
    key = [k.const(half, UINT64) for half in options.get("key", ())]
    hashed = k.run((siphash if key else fingerprint)(k.target), text, length, *key)
    return (hashed % options["buckets"]).to(INT64)


@plans("hashing.fast_bucket", "hashing.strong_bucket")
def bucket(plan: Planner, node: Node, x: Value) -> Tensor:
    return _each(plan, node, lambda k, string: _bucket(k, node, *parts_of(string)), x)


@plans("hashing.integer_bucket")
def integer_bucket(plan: Planner, node: Node, x: Value) -> Tensor:
    return _each_scalar(plan, node, lambda k, number: _bucket(k, node, *_decimal(k, number)), x)


def _decimal(k: Kernel, number: Val) -> tuple[Pointer, Val]:
    digits, start = k.stack(UINT8, MOST_DIGITS + 1), k.variable(MOST_DIGITS + 1)
    rest = k.variable(k.select(number < 0, -number, number).to(UINT64))
    with k.repeat() as done:
        start.set(start.get() - 1)
        digits[start.get()] = (rest.get() % 10 + ord("0")).to(UINT8)
        rest.set(rest.get() // 10)
        k.jump(done, rest.get().eq(0))
    digits[start.get() - 1] = ord("-")
    first = start.get() - (number < 0).to(INT64)
    return digits + first, MOST_DIGITS + 1 - first


def _each_scalar(plan: Planner, node: Node, compute: Callable[[Kernel, Val], Val], x: Value) -> Tensor:
    """A function of integers that has branches, and so takes a vector's lanes in turn."""

    def by_lane(k: Kernel, numbers: Val) -> Val:
        if numbers.lanes == 1:
            return compute(k, numbers.to(INT64))
        given, results = k.stack(INT64, numbers.lanes), k.stack(INT64, numbers.lanes)
        given.store(numbers.to(INT64))
        with k.loop(0, numbers.lanes) as lane:
            results[lane] = compute(k, given[lane])
        return results.load(numbers.lanes)

    return _each(plan, node, by_lane, x)


def decline_keys(node: Node) -> str | None:
    keys = node.inputs[0]
    if keys.const is None:
        return "the table changes"
    return (
        None if (keys.dtype == STRING or keys.dtype.kind == "i") and tables.fits(keys.const) else "its keys do not fit"
    )


@plans("lookup.index_of", decline=decline_keys)
def index_of(plan: Planner, node: Node, keys: Value, queries: Value) -> Tensor:
    assert keys.const is not None
    table = tables.Table.of(plan, keys.const)
    if keys.dtype != STRING:
        return _each_scalar(plan, node, table.find_number, queries)
    return _each(plan, node, lambda k, string: table.find_text(k, *parts_of(string)), queries)


@plans("strings.equal")
def equal(plan: Planner, node: Node, *inputs: Value) -> Tensor:
    def compare(k: Kernel, first: Val, second: Val) -> Val:
        (a, length), (b, other_length) = parts_of(first), parts_of(second)
        alike = length.eq(other_length)
        return k.run(tables.same_bytes(k.target), a, b, k.select(alike, length, 0)).to(BOOL) & alike

    return _each(plan, node, compare, *inputs)
