"""Ops that cut, join, repeat and pad tensors."""

from collections.abc import Sequence
from typing import NamedTuple

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape, Size
from unflow.ir.nodes import Value
from unflow.ops.families.shapes import sizes_in
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("Pack", "ParallelConcat", ignores=["shape"])
def pack(b: Lowering, parts: Sequence[Value], *, op: str, axis: int = 0) -> Value:
    return b.stack(parts, axis) if op == "Pack" else b.concat(parts, 0)


@lowers("Unpack")
def unpack(b: Lowering, x: Value, *, num: int, axis: int) -> list[Value]:
    return [b.squeeze(part, [axis]) for part in b.split(x, axis, [1] * num)]


@lowers("ConcatV2")
def concat(b: Lowering, parts: Sequence[Value], axis: Value) -> Value:
    rank = next((part.rank for part in parts if part.is_ranked), None)
    return b.concat(parts if rank is None else [b.with_rank(part, rank) for part in parts], b.scalar(axis))


@lowers("Concat")
def concat_with_axis_first(b: Lowering, axis: Value, parts: Sequence[Value]) -> Value:
    return concat(b, parts, axis)


@lowers("ConcatOffset")
def concat_offset(b: Lowering, along: Value, vectors: Sequence[Value]) -> list[Value]:
    shapes = [sizes_in(b, vector) for vector in vectors]
    axis = b.axis(b.scalar(along), len(shapes[0]))
    offsets: list[Value] = []
    start: list[Size] = [0] * len(shapes[0])
    for shape in shapes:
        fits = dims.same_shape(shape[:axis] + shape[axis + 1 :], shapes[0][:axis] + shapes[0][axis + 1 :])
        b.require(fits, "cannot join {} and {} along axis {}", shapes[0], shape, axis)
        offsets.append(b.from_dims(start, vectors[0].dtype))
        start[axis] += shape[axis]
    return offsets


@lowers("Split")
def split(b: Lowering, along: Value, x: Value, *, num_split: int) -> list[Value]:
    axis = b.axis(b.scalar(along), x.rank)
    return b.split(x, axis, [x.shape[axis] // num_split] * num_split)


@lowers("SplitV")
def split_unevenly(b: Lowering, x: Value, size_splits: Value, along: Value, *, num_split: int) -> list[Value]:
    axis = b.axis(b.scalar(along), x.rank)
    sizes = b.dims(b.with_shape(size_splits, [num_split]))
    free = [dims.equal(size, -1) for size in sizes]
    b.require(dims.total(free) <= 1, "only one size of {} may be -1", sizes)
    rest = x.shape[axis] - dims.total(sizes) - 1
    return b.split(x, axis, [dims.select(is_free, rest, size) for is_free, size in zip(free, sizes)])


@lowers("Slice")
def slice_(b: Lowering, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = (b.dims(b.with_shape(vector, [x.rank])) for vector in (begin, size))
    shape = []
    for start, wanted, limit in zip(starts, sizes, x.shape):
        shape.append(wanted if wanted in x.shape else dims.select(dims.equal(wanted, -1), limit - start, wanted))
        fits = (start >= 0) & (start + shape[-1] <= limit)
        b.require(fits, "a slice of size {} at {} does not fit in {}", sizes, starts, x.shape)
    return b.slice(x, starts, shape)


class Masks(NamedTuple):
    """Bit i of each says how to read entry i of a strided slice."""

    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink: int


class Window(NamedTuple):
    """A slice along each axis of a tensor, and the shape that it has once axes are added and dropped."""

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]
    shape: Shape


def _window(b: Lowering, shape: Shape, begin: Value, end: Value, strides: Value, masks: Masks) -> Window:
    steps = b.ints(b.with_rank(strides, 1))
    begins, ends = (b.dims(b.with_shape(vector, [len(steps)])) for vector in (begin, end))
    flags = [Masks(*(mask >> entry & 1 for mask in masks)) for entry in range(len(steps))]
    if masks.ellipsis & (masks.ellipsis - 1):
        raise InvalidArgumentError("a slice may have only one ellipsis")
    skipped = len(shape) - sum(not (flag.ellipsis or flag.new_axis) for flag in flags)
    if skipped < 0:
        raise InvalidArgumentError(f"too many indices for a tensor of rank {len(shape)}")
    entries = list(zip(begins, ends, steps, flags))
    if not any(flag.ellipsis for flag in flags):
        entries.append((0, 0, 1, Masks(0, 0, 1, 0, 0)))
    axes: list[tuple[Size, Size, int]] = []
    result: list[Size] = []
    for first, last, step, flag in entries:
        if flag.ellipsis:
            whole = shape[len(axes) : len(axes) + skipped]
            axes += [(0, size, 1) for size in whole]
            result += whole
        elif flag.new_axis:
            result.append(1)
        elif step == 0 or (flag.shrink and step < 0):
            raise InvalidArgumentError(f"a slice cannot have the stride {step}")
        elif flag.shrink:
            size = shape[len(axes)]
            b.require((first >= -size) & (first < size), "index {} is out of range for the size {}", first, size)
            axes.append((dims.select(first < 0, first + size, first), 1, 1))
        else:
            axes.append(_span(shape[len(axes)], None if flag.begin else first, None if flag.end else last, step))
            result.append(axes[-1][1])
    return Window(*(tuple(axis[part] for axis in axes) for part in range(3)), tuple(result))  # type: ignore[arg-type,call-arg]


def _span(size: Size, first: Size | None, last: Size | None, step: int) -> tuple[Size, Size, int]:
    """The start, count and step of the Python slice `first:last:step`."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    lower, upper = (first, last) if step > 0 else (last, first)
    # Each end is clamped on its own side only, so that `x[1:]` and `x[:-1]` get the very same size.
    lower = low if lower is None else dims.select(lower < 0, dims.maximum(lower + size, low), lower)
    upper = high if upper is None else dims.select(upper < 0, upper + size, dims.minimum(upper, high))
    start = dims.minimum(lower, high) if step > 0 else dims.maximum(upper, low)
    return start, dims.ceildiv(dims.maximum(upper - lower, 0), abs(step)), step


@lowers("StridedSlice")
def strided_slice(
    b: Lowering, x: Value, *bounds: Value,
    begin_mask: int, end_mask: int, ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int,
) -> Value:  # fmt: skip
    begin, end, strides = bounds
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    window = _window(b, x.shape, begin, end, strides, masks)
    return b.reshape(b.slice(x, window.starts, window.sizes, window.steps), window.shape)


@lowers("TensorStridedSliceUpdate", "StridedSliceGrad")
def strided_slice_update(
    b: Lowering, target: Value, begin: Value, end: Value, strides: Value, block: Value, *, op: str,
    begin_mask: int, end_mask: int, ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int,
) -> Value:  # fmt: skip
    """The gradient is an update of zeros, and `target` is then their shape."""
    x = b.zeros(sizes_in(b, target), block.dtype) if op == "StridedSliceGrad" else target
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    window = _window(b, x.shape, begin, end, strides, masks)
    block = b.with_shape(block, window.shape) if op == "StridedSliceGrad" else b.broadcast_to(block, window.shape)
    if all(step == 1 for step in window.steps):
        return b.emit(p.UpdateSlice(window.starts), x, b.reshape(block, window.sizes))
    places = b.slice(b.reshape(b.iota(x.size), x.shape), window.starts, window.sizes, window.steps)
    flat = (b.reshape(value, [value.size]) for value in (x, places, block))
    return b.reshape(b.emit(p.Scatter("set"), *flat), x.shape)


@lowers("Tile")
def tile(b: Lowering, x: Value, multiples: Value) -> Value:
    counts = b.dims(b.with_shape(multiples, [x.rank]))
    source: list[Size] = []
    target: list[Size] = []
    for count, size in zip(counts, x.shape):
        if count != 1 and size != 1:
            source += [1, size]
            target += [count, size]
        else:
            source.append(size)
            target.append(count * size)
    return b.reshape(b.broadcast_to(b.reshape(x, source), target), [n * size for n, size in zip(counts, x.shape)])


def paddings_in(b: Lowering, paddings: Value, count: int) -> list[tuple[Size, Size]]:
    sizes = b.dims(b.with_shape(paddings, [count, 2]))
    return list(zip(sizes[::2], sizes[1::2]))


@lowers("Pad", "PadV2")
def pad(b: Lowering, x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return b.pad(x, paddings_in(b, paddings, x.rank), fill)


@lowers("MirrorPad", mode={"REFLECT", "SYMMETRIC"})
def mirror_pad(b: Lowering, x: Value, paddings: Value, *, mode: str) -> Value:
    edge = int(mode == "REFLECT")
    for axis, (low, high) in enumerate(paddings_in(b, paddings, x.rank)):
        size = x.shape[axis]
        before, after = (b.slice_axis(x, axis, *span, -1) for span in ((low - 1 + edge, low), (size - 1 - edge, high)))
        x = b.concat([before, x, after], axis)
    return x


@lowers("MirrorPadGrad", mode={"REFLECT", "SYMMETRIC"})
def mirror_pad_grad(b: Lowering, x: Value, paddings: Value, *, mode: str) -> Value:
    edge = int(mode == "REFLECT")
    for axis, (low, high) in enumerate(paddings_in(b, paddings, x.rank)):
        size = x.shape[axis] - low - high
        before, x, after = b.split(x, axis, [low, size, high])
        for border, start in ((before, edge), (after, size - edge - high)):
            if (width := border.shape[axis]) != 0:
                pads = [(start, size - start - width) if other == axis else (0, 0) for other in range(x.rank)]
                x += b.pad(b.reverse(border, axis), pads)
    return x


@lowers("Reverse", "ReverseV2")
def reverse(b: Lowering, x: Value, which: Value, *, op: str) -> Value:
    if op == "Reverse":
        axes = [axis for axis, flag in enumerate(b.ints(b.with_shape(which, [x.rank]))) if flag]
    else:
        axes = [b.axis(axis, x.rank) for axis in b.ints(b.with_rank(which, 1))] if x.rank else []
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"the axes {axes} name one axis twice")
    for axis in axes:
        x = b.reverse(x, axis)
    return x


@lowers("ReverseSequence")
def reverse_sequence(b: Lowering, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    if seq_dim == batch_dim or not (0 <= seq_dim < x.rank and 0 <= batch_dim < x.rank):
        raise InvalidArgumentError(f"{seq_dim} and {batch_dim} must be two different axes of {x.type}")
    batch, steps = x.shape[batch_dim], x.shape[seq_dim]
    lengths = b.cast(b.checked(b.with_shape(lengths, [batch]), steps + 1, "sequence length"), dtypes.INT64)
    step, length = b.iota(steps), b.expand(lengths, 1)
    rows = b.select(step < length, length - 1 - step, step) + b.iota(batch, trailing=1) * steps
    perm = [batch_dim, seq_dim, *(axis for axis in range(x.rank) if axis not in (batch_dim, seq_dim))]
    moved = b.transpose(x, perm)
    return b.transpose(
        b.take(b.reshape(moved, (batch * steps, *moved.shape[2:])), rows), map(perm.index, range(x.rank))
    )


@lowers("Roll")
def roll(b: Lowering, x: Value, shifts: Value, axes: Value) -> Value:
    if x.rank == 0 or axes.rank > 1:
        raise InvalidArgumentError(f"cannot roll {x.type} along the axes {axes.type}")
    for shift, along in zip(b.dims(b.with_shape(shifts, axes.shape)), b.ints(axes)):
        axis = b.axis(along, x.rank)
        size = x.shape[axis]
        moved = dims.mod(shift, size)
        x = b.concat(b.split(x, axis, [size - moved, moved])[::-1], axis)
    return x
