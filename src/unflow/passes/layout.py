"""Rules that sink transposes and reshapes towards the results, where they meet their inverses and cancel."""

import math
from collections.abc import Sequence

import numpy as np

from unflow.core.dtypes import Array
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.passes.matching import inverse, primitive_of
from unflow.passes.rewriting import Rewriting, rewrite


def _permuted[T](items: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def _untransposed(b: Rewriting, operands: Sequence[Value], perm: tuple[int, ...]) -> list[Value] | None:
    """The operands with the transpose undone, if that moves no data at run time."""
    back = inverse(perm)
    shapes = [(1,) * (len(perm) - x.rank) + x.shape for x in operands]
    for x, shape in zip(operands, shapes):
        moved = [axis for axis in back if shape[axis] != 1]
        if x.const is None and x.made_by(p.Transpose) != p.Transpose(perm) and moved != sorted(moved):
            return None
    return [b.transpose(b.reshape(x, shape), back) if x.rank else x for x, shape in zip(operands, shapes)]


@rewrite(p.Elementwise, p.Cast, needs=[p.Transpose])
def transpose_after_elementwise(b: Rewriting, y: Value) -> Value | None:
    for x in y.inputs:
        if (moved := x.made_by(p.Transpose)) and x.shape == y.shape:
            operands = _untransposed(b, y.inputs, moved.perm)
            return None if operands is None else b.transpose(b.emit(primitive_of(y), *operands), moved.perm)
    return None


@rewrite(p.Concat, needs=[p.Transpose])
def transpose_after_concat(b: Rewriting, y: Value) -> Value | None:
    moved = next(filter(None, (x.made_by(p.Transpose) for x in y.inputs)), None)
    if moved is None or (parts := _untransposed(b, y.inputs, moved.perm)) is None:
        return None
    return b.transpose(b.concat(parts, moved.perm[primitive_of(y).axis]), moved.perm)


@rewrite(p.Reduce, p.ArgReduce, p.Cumulate, p.Pad, p.Slice, p.Take, needs=[p.Transpose])
def transpose_after_axes(b: Rewriting, y: Value) -> Value | None:
    x, *others = y.inputs
    primitive = primitive_of(y)
    if not (moved := x.made_by(p.Transpose)) or x.rank != y.rank:
        return None
    back = inverse(perm := moved.perm)
    if isinstance(primitive, p.Reduce):
        primitive = primitive.replace(axes=tuple(sorted(_permuted(perm, primitive.axes))))
    elif isinstance(primitive, (p.Pad, p.Slice)):
        primitive = type(primitive)(*(_permuted(attr, back) for attr in primitive.attrs))
    else:
        primitive = primitive.replace(axis=perm[primitive.axis])
    return b.transpose(b.emit(primitive, x.inputs[0], *others), perm)


@rewrite(p.Softmax, p.Normalize, needs=[p.Transpose])
def transpose_after_rows(b: Rewriting, y: Value) -> Value | None:
    (x,) = y.inputs
    if not (moved := x.made_by(p.Transpose)) or moved.perm[-1] != x.rank - 1:
        return None
    return b.transpose(b.emit(primitive_of(y), x.inputs[0]), moved.perm)


@rewrite(p.Elementwise, p.Cast)
def reshape_after_elementwise(b: Rewriting, y: Value) -> Value | None:
    source = next((x.inputs[0] for x in y.inputs if x.made_by(p.Reshape) and x.shape == y.shape), None)
    if source is None:
        return None
    operands = []
    for x in y.inputs:
        if x.made_by(p.Reshape) and x.shape == y.shape and x.inputs[0].shape == source.shape:
            operands.append(x.inputs[0])
        elif x.const is not None and (constant := _constant_for(x.const, y.shape, source.shape)) is not None:
            operands.append(b.const(constant))
        else:
            return None
    return b.reshape(b.emit(primitive_of(y), *operands), y.shape)


def _constant_for(constant: Array, shape: Shape, source: Shape) -> Array | None:
    """A constant that broadcasts against `shape`, as a vector that does the same to the rows of `source`."""
    if constant.size == 1:
        return constant.reshape(())
    for count in range(1, len(shape) + 1) if source and isinstance(source[-1], int) and constant.size else ():
        tail = shape[-count:]
        if dims.product(tail) == source[-1] and math.prod(constant.shape[:-count]) == 1:
            return np.broadcast_to(constant.reshape(constant.shape[-count:]), tail).ravel()  # type: ignore[arg-type]
    return None


@rewrite(p.MatMul, p.Softmax, p.Normalize)
def reshape_after_rows(b: Rewriting, y: Value) -> Value | None:
    x, *weights = y.inputs
    if not x.made_by(p.Reshape) or any(matrix.rank != 2 for matrix in weights):
        return None
    (source,) = x.inputs
    if source.rank < 2 or source.shape[-1] != x.shape[-1] or not _same_rows(source, x):
        return None
    return b.reshape(b.emit(primitive_of(y), source, *weights), y.shape)


def _same_rows(a: Value, b: Value) -> bool:
    """For two shapes of one tensor with the same last axis. Empty rows can be reshaped to any number of them."""
    return dims.product(a.shape[:-1]) == dims.product(b.shape[:-1]) or dims.proved(dims.nonnegative(a.shape[-1] - 1))


@rewrite(p.Reshape, needs=[p.MatMul])
def product_in_final_shape(b: Rewriting, y: Value) -> Value | None:
    (product,) = y.inputs
    if not product.made_by(p.MatMul) or not b.single_use(product):
        return None
    x, weights = product.inputs
    if weights.rank != 2 or y.rank < 2 or y.shape[-1] != product.shape[-1] or not _same_rows(product, y):
        return None
    if not x.made_by(p.Reshape) or x.inputs[0].shape[-1:] == x.shape[-1:]:
        return None
    b.take_origin(product)
    return b.reshape(x, (*y.shape[:-1], x.shape[-1])) @ weights


@rewrite(p.MatMul)
def weights_as_matrix(b: Rewriting, y: Value) -> Value | None:
    x, weights = y.inputs
    matrix = _source_of_broadcast(weights)
    if weights.rank == 2 or matrix.shape[-2:] != weights.shape[-2:] or any(size != 1 for size in matrix.shape[:-2]):
        return None
    if dims.product(x.shape[:-1]) != dims.product(y.shape[:-1]):
        return None
    return b.reshape(x @ b.reshape(matrix, matrix.shape[-2:]), y.shape)


def _source_of_broadcast(x: Value) -> Value:
    return x.inputs[0] if x.made_by(p.BroadcastTo) else x


RULES = (
    transpose_after_elementwise, transpose_after_concat, transpose_after_axes, transpose_after_rows,
    reshape_after_elementwise, weights_as_matrix, reshape_after_rows, product_in_final_shape,
)  # fmt: skip
