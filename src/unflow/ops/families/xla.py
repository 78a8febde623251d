"""The ops of jax2tf and of `tf2xla`: whole StableHLO modules, and single XLA operations."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidModelError
from unflow.graph import FunctionRef
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.xla import arithmetic, indexing, products, reductions
from unflow.ops.xla.operations import pairs, window_from
from unflow.ops.xla.random import random_bits

THREE_FRY = 2
MOST_FIELDS = 12


@cache
def _numbers_message() -> Any:
    """Every field of XLA's dimension numbers reads as a repeated integer."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, field = descriptor_pb2.FileDescriptorProto(name="numbers"), descriptor_pb2.FieldDescriptorProto
    fields = file.message_type.add(name="Numbers").field
    for number in range(1, MOST_FIELDS + 1):
        fields.add(name=f"field{number}", number=number, label=field.LABEL_REPEATED, type=field.TYPE_INT64)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Numbers"))


def _numbers(serialized: bytes) -> dict[int, list[int]]:
    """By the fields' numbers in xla_data.proto. A single zero is left out, and so is empty."""
    from google.protobuf.message import DecodeError

    try:
        fields = _numbers_message().FromString(serialized).ListFields()
    except DecodeError:
        raise InvalidModelError("the dimension numbers are damaged") from None
    return defaultdict(list, {field.number: list(values) for field, values in fields})


def _windows(serialized: bytes) -> indexing.Windows:
    n = _numbers(serialized)
    return indexing.Windows(n[1], n[2], n[3], sum(n[4]), n[5], n[6])


def _scalars(b: Lowering, vector: Value, count: int) -> list[Value]:
    return [b.pick(b.with_shape(vector, (count,)), 0, position) for position in range(count)]


@lowers("XlaCallModule", ignores=["disabled_checks", "use_shardy_partitioner", "has_token_input_output"])
def call_module(
    b: Lowering, arguments: Sequence[Value], *, module: bytes, platforms: Sequence[str],
    function_list: Sequence[FunctionRef],
) -> list[Value]:  # fmt: skip
    from unflow.ops.xla.module import read_module
    from unflow.ops.xla.translate import Translator

    if len(platforms) > 1:
        arguments = [b.const(platforms.index("CPU") if "CPU" in platforms else 0, dtypes.INT32), *arguments]
    return Translator(b, read_module(module), function_list).main(arguments)


@lowers("XlaSharding", "XlaOptimizationBarrier", ignores=["sharding", "unspecified_dims"])
def identity(b: Lowering, x: Value | Sequence[Value]) -> Value | Sequence[Value]:
    return x


@lowers("XlaDot", "XlaDotV2")
def dot(
    b: Lowering, x: Value, y: Value, *, dimension_numbers: bytes, preferred_element_type: DType | None = None
) -> Value:
    n, dtype = _numbers(dimension_numbers), x.dtype if preferred_element_type is None else preferred_element_type
    return products.dot(b, x, y, (n[1], n[2]), (n[3], n[4]), dtype)


@lowers("XlaEinsum")
def einsum(b: Lowering, x: Value, y: Value, *, equation: str) -> Value:
    return b.op("Einsum", [x, y], equation=equation)


@lowers("XlaConv", "XlaConvV2")
def convolution(
    b: Lowering, x: Value, weights: Value, strides: Value, pads: Value, image_dilations: Value, dilations: Value,
    groups: Value, *, dimension_numbers: bytes, preferred_element_type: DType | None = None,
) -> Value:  # fmt: skip
    n = _numbers(dimension_numbers)
    axes = (sum(n[7]), *n[11], sum(n[8])), (*n[6], sum(n[3]), sum(n[4])), (sum(n[9]), *n[12], sum(n[10]))
    rates = (b.ints(rates) or (1,) * len(n[6]) for rates in (image_dilations, dilations))
    how = products.Convolution(*axes, b.ints(strides), pairs(b.dims(pads)), next(rates), next(rates), b.scalar(groups))
    return products.convolve(b, x, weights, how, x.dtype if preferred_element_type is None else preferred_element_type)


@lowers("XlaPad")
def pad(b: Lowering, x: Value, fill: Value, low: Value, high: Value, interior: Value) -> Value:
    return indexing.pad(b, x, b.with_rank(fill, 0), b.dims(low), b.dims(high), b.dims(interior))


@lowers("XlaDynamicSlice")
def dynamic_slice(b: Lowering, x: Value, starts: Value, sizes: Value) -> Value:
    return indexing.dynamic_slice(b, x, _scalars(b, starts, x.rank), b.dims(sizes))


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(b: Lowering, x: Value, block: Value, starts: Value) -> Value:
    return indexing.dynamic_update_slice(b, x, block, _scalars(b, starts, x.rank))


@lowers("XlaGather")
def gather(b: Lowering, x: Value, indices: Value, sizes: Value, *, dimension_numbers: bytes) -> Value:
    return indexing.gather(b, x, indices, b.dims(sizes), _windows(dimension_numbers))


@lowers("XlaReducePrecision")
def reduce_precision(b: Lowering, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    return arithmetic.reduce_precision(b, x, exponent_bits, mantissa_bits)


@lowers("XlaRngBitGenerator")
def bits(b: Lowering, algorithm: Value, state: Value, shape: Value, *, dtype: DType) -> list[Value]:
    return random_bits(b, state, b.dims(shape), dtype, b.scalar(algorithm) != THREE_FRY)


# The ops below call functions of the model, so they cannot wait until it runs to learn a rank.


@lowers("XlaScatter", passes_handles=True)
def scatter(
    b: Lowering, x: Value, indices: Value, updates: Value, *, update_computation: FunctionRef, dimension_numbers: bytes
) -> Value:
    combine = reductions.scatter_combiner(b, partial(b.call, update_computation), x.dtype)
    return indexing.scatter(b, x, indices, updates, combine, _windows(dimension_numbers))


@lowers("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2", passes_handles=True)
def reduce(
    b: Lowering, xs: Value | Sequence[Value], initial: Any, *, dimensions_to_reduce: Sequence[int], reducer: FunctionRef
) -> list[Value]:
    xs, initial = ([xs], [initial]) if isinstance(xs, Value) else (xs, initial)
    return reductions.reduce(b, xs, initial, dimensions_to_reduce, partial(b.call, reducer))


@lowers("XlaReduceWindow", passes_handles=True)
def reduce_window(
    b: Lowering, x: Value, initial: Value, shape: Value, strides: Value, image_dilations: Value, dilations: Value,
    pads: Value, *, computation: FunctionRef,
) -> list[Value]:  # fmt: skip
    window = window_from(b.dims(shape), b.ints(strides), b.dims(pads), b.ints(image_dilations), b.ints(dilations))
    return reductions.reduce_window(b, [x], [initial], window, partial(b.call, computation))


@lowers("XlaSelectAndScatter", passes_handles=True)
def select_and_scatter(
    b: Lowering, x: Value, shape: Value, strides: Value, pads: Value, source: Value, initial: Value, *,
    select: FunctionRef, scatter: FunctionRef,
) -> Value:  # fmt: skip
    window, computations = window_from(b.dims(shape), b.ints(strides), b.dims(pads)), (select, scatter)
    return reductions.select_and_scatter(b, x, source, initial, window, *(partial(b.call, f) for f in computations))


@lowers("XlaVariadicSort", passes_handles=True)
def sort(b: Lowering, xs: Sequence[Value], axis: Value, *, comparator: FunctionRef) -> list[Value]:
    return reductions.sort(b, xs, b.scalar(axis), partial(b.call, comparator))
