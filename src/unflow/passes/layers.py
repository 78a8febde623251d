"""Rules that recognize normalization, GELU and softmax where a model spells them out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.primitive import Primitive
from unflow.passes.matching import close, is_number, op_of, reduced, with_number
from unflow.passes.polynomials import expand, ingredients, numbers, term
from unflow.passes.rewriting import Rewriting, rewrite

GELU_SLOPE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


class Spread(NamedTuple):
    """The mean square of x along some axes, about its mean or, without one, about zero."""

    x: Value
    axes: tuple[int, ...]
    mean: Value | None


def _squared(y: Value) -> Value | None:
    return y.inputs[0] if op_of(y) == "mul" and y.inputs[0] is y.inputs[1] else None


def _spreads(variance: Value) -> Iterator[Spread]:
    """The ways to read a value as a spread, the most complete first."""
    if (clamped := with_number(variance, "max")) and clamped[1] == 0:
        variance = clamped[0]
    is_difference = op_of(variance) == "sub"  # E[x^2] - E[x]^2
    squares = reduced(variance.inputs[0] if is_difference else variance, "mean")
    if not squares or (x := _squared(squares[0])) is None:
        return
    axes = squares[1]
    mean = _squared(variance.inputs[1]) if is_difference else None
    if is_difference and (mean is None or reduced(mean, "mean") != (x, axes)):
        return
    for source, own_mean in (x.inputs, x.inputs[::-1]) if op_of(x) == "sub" else ():
        if reduced(own_mean, "mean") == (source, axes):
            yield Spread(source, axes, own_mean)
    yield Spread(x, axes, mean)


def _along(b: Rewriting, primitive: Primitive, x: Value, axes: tuple[int, ...]) -> Value | None:
    """A primitive that works on the last axis, applied to these axes if that moves no data."""
    first = min((axis for axis in axes if x.shape[axis] != 1), default=x.rank)
    if first == x.rank or any(axis not in axes and x.shape[axis] != 1 for axis in range(first, x.rank)):
        return None
    return b.reshape(b.emit(primitive, b.reshape(x, (*x.shape[:first], dims.product(x.shape[first:])))), x.shape)


@rewrite("add", "sub", "mul", needs=["rsqrt", "sqrt", "pow"], exact=False)
def normalization(b: Rewriting, y: Value) -> Value | None:
    for scale in ingredients(y, 5):
        if op_of(scale) != "rsqrt" and not (op_of(scale) == "pow" and is_number(scale.inputs[1], -0.5)):
            continue
        variance, epsilon = with_number(scale.inputs[0], "add") or (scale.inputs[0], 0.0)
        for spread in _spreads(variance) if 0 <= epsilon < math.inf else ():
            if spread.x.shape == y.shape and (found := _normalized(b, y, spread, scale, epsilon)) is not None:
                return found
    return None


def _normalized(b: Rewriting, y: Value, spread: Spread, scale: Value, epsilon: float) -> Value | None:
    """If y is `(x - mean) * scale * gain + offset`."""
    x, axes, mean = spread
    terms = expand(y, x, scale, *([] if mean is None else [mean]))
    offset, gain = terms.pop((), None), terms.pop(term(x, scale), None)
    if gain is None or not np.isfinite(gain).all():
        return None
    if mean is not None and not np.array_equal(terms.pop(term(mean, scale), np.nan), -gain):
        return None
    if terms or (normal := _along(b, p.Normalize(epsilon, mean is not None), x, axes)) is None:
        return None
    return normal * gain if offset is None else normal * gain + offset


@rewrite("mul", "add", needs=["erf", "erfc", "tanh"], exact=False)
def gelu(b: Rewriting, y: Value) -> Value | None:
    curve = next((value for value in ingredients(y, 4) if op_of(value) in ("erf", "erfc", "tanh")), None)
    if curve is None:
        return None
    op, (argument,) = op_of(curve), curve.inputs
    for x in ingredients(argument, 5):
        if op == "tanh":
            wanted = {term(x): GELU_SLOPE, term(x, x, x): GELU_SLOPE * GELU_CUBIC}
        else:
            wanted = {term(x): math.sqrt(0.5) * (1 if op == "erf" else -1)}
        inner = numbers(expand(argument, x), *wanted)
        if inner is None or not all(close(have, want, y) for have, want in zip(inner, wanted.values())):
            continue
        outer = numbers(expand(y, x, curve), term(x, curve), *([] if op == "erfc" else [term(x)]))
        if outer is not None and outer[0] == outer[-1] and math.isfinite(outer[0]):
            return b.map("gelu_tanh" if op == "tanh" else "gelu", x) * (2 * outer[0])
    return None


@rewrite("div", "mul", needs=["exp"], exact=False)
def softmax(b: Rewriting, y: Value) -> Value | None:
    """Only with the maximum taken off first: without that, large inputs give NaN."""
    powers, total = y.inputs
    if op_of(y) == "mul":
        powers, share = (powers, total) if op_of(powers) == "exp" else (total, powers)
        if op_of(share) != "div" or not is_number(share.inputs[0], 1):
            return None
        total = share.inputs[1]
    summed = reduced(total, "sum")
    if not summed or summed[0] is not powers or op_of(powers) != "exp" or op_of(powers.inputs[0]) != "sub":
        return None
    x, peak = powers.inputs[0].inputs
    return _along(b, p.Softmax(), x, summed[1]) if reduced(peak, "max") == (x, summed[1]) else None


@rewrite(p.Softmax, exact=False)
def softmax_needs_no_shift(b: Rewriting, y: Value) -> Value | None:
    (shifted,) = y.inputs
    if op_of(shifted) != "sub":
        return None
    x, peak = shifted.inputs
    return b.softmax(x) if reduced(peak, "max") == (x, (x.rank - 1,)) else None


RULES = (normalization, gelu, softmax, softmax_needs_no_shift)
