"""Rules that merge steps with constants, and fold them into weights.

A subtraction that cancels is exact only as written, so an offset moves or merges only behind a value that has been
rounded at that magnitude already.
"""

from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.passes.matching import PRODUCTS, is_number, is_product, per_channel, primitive_of, with_constant
from unflow.passes.rewriting import Rewriting, rewrite

MAX_FACTOR = 2.0**32  # moving a factor within this range takes no plausible value to zero or infinity
MAX_CANCELLED = 2.0**12  # adding and subtracting more than this is a way to round


def _moderate(factor: Array) -> bool:
    size = np.abs(factor)
    return bool(((size <= MAX_FACTOR) & ((size >= 1 / MAX_FACTOR) | (size == 0))).all())


def _no_larger(a: Array, b: Array) -> bool:
    """Whether combining two constants needs no more room than one of them."""
    return np.broadcast(a, b).size <= max(a.size, b.size)


def _is_scaled_product(x: Value) -> bool:
    scaled = with_constant(x, "mul")
    return is_product(scaled[0] if scaled else x)


def _is_rounded(x: Value) -> bool:
    scaled = with_constant(x, "mul")
    if scaled and (np.abs(np.frexp(scaled[1])[0]) != 0.5).all():  # powers of two scale exactly
        return True
    source = scaled[0] if scaled else x
    return is_product(source) or source.made_by(p.Normalize) is not None


@rewrite("sub")
def subtract_constant(b: Rewriting, y: Value) -> Value | None:
    x, other = y.inputs
    return x + -other.const if other.const is not None and y.dtype.kind == "f" else None


@rewrite("div", exact=False)
def divide_by_constant(b: Rewriting, y: Value) -> Value | None:
    x, divisor = y.inputs
    return (
        x * (1 / divisor.const)
        if divisor.const is not None and divisor.const.all() and _moderate(divisor.const)
        else None
    )


@rewrite("sub", "neg", needs=PRODUCTS, exact=False)
def negate_product(b: Rewriting, y: Value) -> Value | None:
    *minuend, x = y.inputs
    shifted = with_constant(x, "add")
    if (
        not _is_scaled_product(shifted[0] if shifted else x)
        or not b.single_use(x)
        or any(c.const is None for c in minuend)
    ):
        return None
    return x * -1 + minuend[0] if minuend else x * -1


@rewrite("mul", exact=False)
def merge_factors(b: Rewriting, y: Value) -> Value | None:
    if not (outer := with_constant(y, "mul")) or not (inner := with_constant(outer[0], "mul")):
        return None
    if not (b.single_use(outer[0]) and _no_larger(inner[1], outer[1]) and _moderate(inner[1]) and _moderate(outer[1])):
        return None
    factor = inner[1] * outer[1].astype(np.float64)
    return inner[0] * factor if _moderate(factor) else None


@rewrite("mul", exact=False)
def scale_before_offset(b: Rewriting, y: Value) -> Value | None:
    if not (scaled := with_constant(y, "mul")) or not (shifted := with_constant(scaled[0], "add")):
        return None
    (x, offset), factor = shifted, scaled[1]
    if not (b.single_use(scaled[0]) and b.single_use(x) and _is_rounded(x) and _no_larger(offset, factor)):
        return None
    if not _moderate(factor) or not (np.abs(offset) <= MAX_FACTOR).all():
        return None
    return x * factor + offset * factor


@rewrite("add", exact=False)
def merge_offsets(b: Rewriting, y: Value) -> Value | None:
    if not (outer := with_constant(y, "add")):
        return None
    if is_number(y.inputs[1], 0) and _is_rounded(outer[0]):
        return outer[0]
    if not (inner := with_constant(outer[0], "add")) or not b.single_use(outer[0]):
        return None
    (x, first), second = inner, outer[1]
    if not _no_larger(first, second) or not all((np.abs(offset) <= MAX_FACTOR).all() for offset in (first, second)):
        return None
    total = first + second
    if _is_scaled_product(x) and (np.abs(first) <= np.maximum(np.abs(total), MAX_CANCELLED)).all():
        return x + total
    lossless = (total - first == second) & (total - second == first) & (np.abs(total) >= np.abs(first))
    return x + total if lossless.all() else None


def _constant_weights(y: Value) -> Any:
    weights = y.inputs[1].const if is_product(y) else None
    return weights if weights is not None and weights.size else None


@rewrite("mul", needs=PRODUCTS, exact=False)
def scale_into_weights(b: Rewriting, y: Value) -> Value | None:
    if not (scaled := with_constant(y, "mul")) or (weights := _constant_weights(scaled[0])) is None:
        return None
    product, factor = scaled
    if not (b.single_use(product) and b.owns(product.inputs[1]) and per_channel(factor) and _moderate(factor)):
        return None
    b.take_origin(product)
    return b.emit(primitive_of(product), product.inputs[0], b.const(weights * factor.ravel()))


@rewrite(*PRODUCTS, needs=["mul"], exact=False)
def input_scale_into_weights(b: Rewriting, y: Value) -> Value | None:
    weights = _constant_weights(y)
    if weights is None or not (scaled := with_constant(y.inputs[0], "mul")):
        return None
    x, factor = scaled
    if not (b.single_use(y.inputs[0]) and b.owns(y.inputs[1]) and per_channel(factor) and _moderate(factor)):
        return None
    groups = conv.groups if (conv := y.made_by(p.Conv)) else 1
    inputs, outputs = weights.shape[-2:]
    by_group = np.broadcast_to(factor.ravel(), groups * inputs).reshape(groups, inputs).T
    by_output = by_group if groups == 1 else np.repeat(by_group, outputs // groups, 1)
    return b.emit(primitive_of(y), x, b.const(weights * by_output))


SPELLINGS = (subtract_constant, divide_by_constant)
MERGES = (negate_product, merge_factors, scale_before_offset, merge_offsets)
INTO_WEIGHTS = (scale_into_weights, input_scale_into_weights)
