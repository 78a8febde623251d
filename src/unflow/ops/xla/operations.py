"""The StableHLO operations that are neither elementwise nor calls: each reads its attributes and builds its IR."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from unflow.core.dtypes import DType
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.xla import arithmetic, indexing, products, reductions
from unflow.ops.xla.random import random_bits
from unflow.ops.xla.reductions import Computation, Window

OPERATIONS: dict[str, Callable[..., Any]] = {}


class Use(NamedTuple):
    attrs: Mapping[str, Any]
    results: Sequence[Any]  # their declared types
    blocks: Sequence[Computation]

    @property
    def dtype(self) -> DType:
        return self.results[-1].dtype

    def shape(self, b: Lowering, given: Sequence[Value]) -> Shape:
        """The declared shape; the dynamic form of an operation has it as a last operand."""
        sizes = b.dims(given[0]) if given else self.results[-1].shape
        if None in sizes:
            raise UnsupportedError("the operation does not say what shape its result has")
        return tuple(size if known is None else known for known, size in zip(self.results[-1].shape, sizes))

    def ones(self, name: str, count: int) -> tuple[int, ...]:
        return self.attrs.get(name) or (1,) * count

    def pads(self, count: int) -> Shape:
        return tuple(np.ravel(self.attrs.get("padding", [0, 0] * count)).tolist())


def translates[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def pairs(sizes: Shape) -> list[tuple[Size, Size]]:
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def window_from(shape: Shape, strides: Sequence[int], pads: Shape, *dilations: Sequence[int]) -> Window:
    return Window(shape, strides, pairs(pads), *(dilations or [(1,) * len(shape)] * 2))


@translates("constant")
def constant(b: Lowering, use: Use) -> Value:
    return b.const(use.attrs["value"])


@translates("create_token", "after_all")
def token(b: Lowering, use: Use, *tokens: Value) -> Value:
    return b.const(False)


@translates("optimization_barrier", "sdy.sharding_constraint")
def identity(b: Lowering, use: Use, *xs: Value) -> Sequence[Value]:
    return xs


@translates("iota", "dynamic_iota")
def iota(b: Lowering, use: Use, *sizes: Value) -> Value:
    shape, axis = use.shape(b, sizes), use.attrs["iota_dimension"]
    return indexing.broadcast_in(b, b.iota(shape[axis], use.dtype), shape, [axis])


@translates("get_dimension_size")
def dimension_size(b: Lowering, use: Use, x: Value) -> Value:
    return b.from_dims(x.shape[use.attrs["dimension"]], use.dtype)


@translates("convert")
def convert(b: Lowering, use: Use, x: Value) -> Value:
    return arithmetic.unbroadcast(b, lambda x: arithmetic.convert(b, x, use.dtype), x)


@translates("bitcast_convert")
def bitcast(b: Lowering, use: Use, x: Value) -> Value:
    return b.emit(p.Bitcast(use.dtype), x)


@translates("compare")
def compare(b: Lowering, use: Use, x: Value, y: Value) -> Value:
    direction, total_order = use.attrs["comparison_direction"], use.attrs.get("compare_type") == "TOTALORDER"
    return arithmetic.unbroadcast(b, partial(arithmetic.compare, b, direction=direction, total_order=total_order), x, y)


@translates("reduce_precision")
def reduce_precision(b: Lowering, use: Use, x: Value) -> Value:
    return arithmetic.reduce_precision(b, x, use.attrs["exponent_bits"], use.attrs["mantissa_bits"])


@translates("reshape", "dynamic_reshape")
def reshape(b: Lowering, use: Use, x: Value, *sizes: Value) -> Value:
    return b.reshape(x, use.shape(b, sizes))


@translates("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast(b: Lowering, use: Use, x: Value, *sizes: Value) -> Value:
    shape = use.shape(b, sizes)
    return indexing.broadcast_in(b, x, shape, use.attrs["broadcast_dimensions"]) if shape else x


@translates("transpose")
def transpose(b: Lowering, use: Use, x: Value) -> Value:
    return b.transpose(x, use.attrs["permutation"])


@translates("reverse")
def reverse(b: Lowering, use: Use, x: Value) -> Value:
    for axis in use.attrs["dimensions"]:
        x = b.reverse(x, axis)
    return x


@translates("concatenate")
def concatenate(b: Lowering, use: Use, *parts: Value) -> Value:
    return b.concat(parts, use.attrs["dimension"])


@translates("slice")
def slice_(b: Lowering, use: Use, x: Value) -> Value:
    return b.slice(x, use.attrs["start_indices"], use.shape(b, ()), use.attrs["strides"])


@translates("real_dynamic_slice")
def sized_slice(b: Lowering, use: Use, x: Value, starts: Value, limits: Value, strides: Value) -> Value:
    """With steps of 1 it stands for a dynamic slice, whose limits are its starts plus its sizes."""
    steps, is_sum = b.ints(strides), limits.made_by(p.Elementwise) == p.Elementwise("add") and starts in limits.inputs
    if set(steps) != {1}:
        return b.slice(x, b.dims(starts), map(dims.ceildiv, b.dims(limits - starts), steps), steps)
    sizes = b.dims(limits.inputs[limits.inputs[0] is starts] if is_sum else limits - starts)
    return indexing.dynamic_slice(b, x, _scalars(b, starts), sizes)


def _scalars(b: Lowering, vector: Value) -> list[Value]:
    parts = vector.inputs if vector.made_by(p.Concat) else (vector,)
    return [b.pick(part, 0, position) for part in parts for position in range(int(part.size))]


@translates("dynamic_slice")
def dynamic_slice(b: Lowering, use: Use, x: Value, *starts: Value) -> Value:
    return indexing.dynamic_slice(b, x, starts, use.attrs["slice_sizes"])


@translates("dynamic_update_slice")
def dynamic_update_slice(b: Lowering, use: Use, x: Value, block: Value, *starts: Value) -> Value:
    return indexing.dynamic_update_slice(b, x, block, starts)


@translates("pad", "dynamic_pad")
def pad(b: Lowering, use: Use, x: Value, fill: Value, *amounts: Value) -> Value:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return indexing.pad(b, x, fill, *(map(b.dims, amounts) if amounts else map(use.attrs.__getitem__, names)))


@translates("gather", "dynamic_gather")
def gather(b: Lowering, use: Use, x: Value, indices: Value, *sizes: Value) -> Value:
    names = "offset_dims collapsed_slice_dims start_index_map index_vector_dim operand_batching_dims"
    layout = indexing.Windows(*map(use.attrs["dimension_numbers"].get, [*names.split(), "start_indices_batching_dims"]))
    return indexing.gather(b, x, indices, b.dims(sizes[0]) if sizes else use.attrs["slice_sizes"], layout)


@translates("scatter")
def scatter(b: Lowering, use: Use, x: Value, indices: Value, updates: Value, *more: Value) -> Value:
    if more:
        raise UnsupportedError("a scatter into several tensors at once is not supported")
    names = (
        "update_window_dims inserted_window_dims scattered_dims_to_operand_dims index_vector_dim input_batching_dims"
    )
    numbers = use.attrs["scatter_dimension_numbers"]
    layout = indexing.Windows(*map(numbers.__getitem__, [*names.split(), "scatter_indices_batching_dims"]))
    return indexing.scatter(b, x, indices, updates, reductions.scatter_combiner(b, use.blocks[0], x.dtype), layout)


@translates("dot_general")
def dot(b: Lowering, use: Use, x: Value, y: Value) -> Value:
    numbers = use.attrs["dot_dimension_numbers"]
    summed, batch = (
        (numbers[f"lhs_{kind}_dimensions"], numbers[f"rhs_{kind}_dimensions"]) for kind in ("contracting", "batching")
    )
    return products.dot(b, x, y, summed, batch, use.dtype)


@translates("convolution", "dynamic_conv")
def convolution(b: Lowering, use: Use, x: Value, weights: Value, *pads: Value) -> Value:
    if use.attrs["batch_group_count"] != 1:
        raise UnsupportedError("a convolution over groups of the batch is not supported")
    axes, rank = use.attrs["dimension_numbers"], x.rank - 2
    image, result = (
        (axes[f"{side}_batch_dimension"], *axes[f"{side}_spatial_dimensions"], axes[f"{side}_feature_dimension"])
        for side in ("input", "output")
    )
    channels = axes["kernel_input_feature_dimension"], axes["kernel_output_feature_dimension"]
    how = products.Convolution(
        image,
        (*axes["kernel_spatial_dimensions"], *channels),
        result,
        use.ones("window_strides", rank),
        pairs(b.dims(pads[0]) if pads else use.pads(rank)),
        use.ones("lhs_dilation", rank),
        use.ones("rhs_dilation", rank),
        use.attrs["feature_group_count"],
        use.attrs.get("window_reversal", ()),
    )
    return products.convolve(b, x, weights, how, use.dtype)


@translates("reduce")
def reduce(b: Lowering, use: Use, *operands: Value) -> Sequence[Value]:
    count = len(use.results)
    return reductions.reduce(b, operands[:count], operands[count:], use.attrs["dimensions"], use.blocks[0])


def _window(use: Use, rank: int) -> Window:
    shape, strides, *dilations = (
        use.ones(name, rank) for name in ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    )
    return window_from(shape, strides, use.pads(rank), *dilations)


@translates("reduce_window")
def reduce_window(b: Lowering, use: Use, *operands: Value) -> Sequence[Value]:
    count, window = len(use.results), _window(use, operands[0].rank)
    return reductions.reduce_window(b, operands[:count], operands[count:], window, use.blocks[0])


@translates("select_and_scatter")
def select_and_scatter(b: Lowering, use: Use, x: Value, source: Value, initial: Value) -> Value:
    return reductions.select_and_scatter(b, x, source, initial, _window(use, x.rank), *use.blocks)


@translates("sort")
def sort(b: Lowering, use: Use, *xs: Value) -> Sequence[Value]:
    return reductions.sort(b, xs, use.attrs.get("dimension", -1), use.blocks[0])


@translates("fft")
def fft(b: Lowering, use: Use, x: Value) -> Value:
    kind, lengths = use.attrs["fft_type"], use.attrs["fft_length"]
    name = kind + ("" if len(lengths) == 1 else f"{len(lengths)}D")
    if "R" not in kind:
        return b.op(name, x)
    return b.op(name, x, b.const(np.int32(lengths)), **{"Tcomplex" if kind == "RFFT" else "Treal": use.dtype})


@translates("rng_bit_generator")
def bits(b: Lowering, use: Use, state: Value) -> Sequence[Value]:
    return random_bits(b, state, use.shape(b, ()), use.dtype, use.attrs["rng_algorithm"] != "THREE_FRY")
