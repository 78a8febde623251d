"""The rule that recognizes attention: a product of rows, scaled and masked, then a softmax and another product."""

from typing import NamedTuple

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import only_element
from unflow.passes.affine import MAX_FACTOR
from unflow.passes.matching import op_of, primitive_of, with_constant, with_number
from unflow.passes.rewriting import Rewriting, rewrite

MAX_STEPS = 8
ABSORBING = -9e29


class Bias(NamedTuple):
    value: Value
    factor: float
    added_to: Shape


class Scores(NamedTuple):
    """`scale * q @ kT` plus the biases, in any shape with the same last two axes."""

    q: Value
    k: Value
    scale: float
    biases: tuple[Bias, ...]


def _flipped(b: Rewriting, x: Value) -> Value:
    return b.move_axis(x, -1, -2)


def _scores(b: Rewriting, y: Value, scale: float, biases: tuple[Bias, ...], steps: int) -> Scores | None:
    if not steps or not b.single_use(y) or y.rank < 2:
        return None
    if y.made_by(p.MatMul):
        return Scores(y.inputs[0], _flipped(b, y.inputs[1]), scale, biases)
    if (moved := y.made_by(p.Transpose)) and moved.perm == (*range(y.rank - 2), y.rank - 1, y.rank - 2):
        (product,) = y.inputs
        if product.made_by(p.MatMul) and b.single_use(product):
            return Scores(_flipped(b, product.inputs[1]), product.inputs[0], scale, biases)
    if y.made_by(p.Reshape) and _same_matrices(y, y.inputs[0]):
        return _scores(b, y.inputs[0], scale, biases, steps - 1)
    if scaled := with_number(y, "mul"):
        return _scores(b, scaled[0], scale * scaled[1], biases, steps - 1)
    if (shifted := with_number(y, "add")) and abs(shifted[1] * scale) <= 1:  # softmax ignores it
        return _scores(b, shifted[0], scale, biases, steps - 1)
    op = op_of(y)
    for x, other in (y.inputs, y.inputs[::-1]) if op == "add" else (y.inputs,) if op == "sub" else ():
        bias = Bias(other, scale if op == "add" else -scale, y.shape)
        if x.shape == y.shape and (found := _scores(b, x, scale, (bias, *biases), steps - 1)):
            return found
    return None


def _same_matrices(a: Value, b: Value) -> bool:
    return a.shape[-2:] == b.shape[-2:] and dims.product(a.shape[:-2]) == dims.product(b.shape[:-2])


def _unscaled(b: Rewriting, x: Value, steps: int = 3) -> tuple[Value, float]:
    if not steps or not b.single_use(x):
        return x, 1.0
    if scaled := with_number(x, "mul"):
        return scaled
    if x.made_by(p.Reshape) or x.made_by(p.Transpose):
        source, factor = _unscaled(b, x.inputs[0], steps - 1)
        if source is not x.inputs[0]:
            return b.emit(primitive_of(x), source), factor
    return x, 1.0


def _selects_scores(y: Value) -> bool:
    """Whether y has, in place of some scores, a number so low that adding a score does not change it."""
    if op_of(y) != "select" or y.inputs[1].shape != y.shape or (fill := only_element(y.inputs[2])) is None:
        return False
    return bool(fill <= ABSORBING)


def _projected(y: Value) -> Value | None:
    """x, if y is a dense layer of x, rearranged."""
    for _ in range(MAX_STEPS):
        if y.made_by(p.MatMul):
            return y.inputs[0] if y.inputs[1].const is not None else None
        if not (y.made_by(p.Reshape) or y.made_by(p.Transpose) or with_constant(y, "add") or with_number(y, "mul")):
            break
        y = y.inputs[0]
    return None


@rewrite(p.MatMul, needs=[p.Softmax, "exp"], exact=False)
def attention(b: Rewriting, y: Value) -> Value | None:
    shares, v = y.inputs
    softmax = shares.inputs[0] if shares.made_by(p.Reshape) and _same_matrices(shares, shares.inputs[0]) else shares
    if not softmax.made_by(p.Softmax) or not b.single_use(shares) or not b.single_use(softmax):
        return None
    (masked,) = softmax.inputs
    is_selected = _selects_scores(masked) and b.single_use(masked)
    scores = _scores(b, masked.inputs[1] if is_selected else masked, 1.0, (), MAX_STEPS)
    if not scores or shares.shape[:-2] != v.shape[:-2]:
        return None
    q, k, scale, biases = scores
    if is_selected:
        # A select hides NaN and an addition does not. In self-attention the same NaN is among the values, so the
        # result is not finite either way; only an infinity in a row that is masked throughout comes out as NaN.
        if biases or (source := _projected(v)) is None or _projected(q) is not source or _projected(k) is not source:
            return None
        biases = (Bias(b.select(masked.inputs[0], 0, masked.inputs[2]), 1.0, masked.shape),)
    has_merged_heads = v.rank == 3 and v.made_by(p.Reshape) and v.inputs[0].rank == 4 and _same_matrices(v, v.inputs[0])
    batch = (biases[0].added_to if biases else v.inputs[0].shape if has_merged_heads else y.shape)[:-2]
    if len(batch) > 2 or q.shape[:-2] != k.shape[:-2] or any(bias.added_to[:-2] != batch for bias in biases):
        return None
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:  # backends may rely on these being one size
        return None
    (q, q_scale), (k, k_scale) = _unscaled(b, q), _unscaled(b, k)
    if not all(1 / MAX_FACTOR <= abs(factor) <= MAX_FACTOR for factor in (scale, q_scale, k_scale)):
        return None

    def in_heads(x: Value, leading: Shape) -> Value:
        return b.reshape(x, (*leading, *[1] * (2 - len(leading)), *x.shape[-2:]))

    operands = [in_heads(x, batch) for x in (q, k, v)]
    if biases:
        first, *others = (bias.value * bias.factor for bias in biases)
        total = sum(others, first)
        total = b.reshape(total, (1,) * (len(batch) + 2 - total.rank) + total.shape)
        operands.append(in_heads(total, total.shape[:-2]))
    return b.reshape(b.emit(p.Attention(scale * q_scale * k_scale), *operands), y.shape)
