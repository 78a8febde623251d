"""Matrix products, and Einsum in terms of them."""

from collections.abc import Sequence

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

Label = str | int  # a letter, or the position from the end of an axis that the ellipsis stands for


def adjoint(b: Lowering, x: Value) -> Value:
    return b.move_axis(b.op("Conj", x), -1, -2)


@lowers("MatMul", "SparseMatMul", ignores=["a_is_sparse", "b_is_sparse"])
def matmul(b: Lowering, x: Value, y: Value, *, op: str, transpose_a: bool, transpose_b: bool) -> Value:
    x, y = (b.with_rank(b.widen(value) if op == "SparseMatMul" else value, 2) for value in (x, y))
    return (b.transpose(x, (1, 0)) if transpose_a else x) @ (b.transpose(y, (1, 0)) if transpose_b else y)


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    b: Lowering, x: Value, y: Value, *, op: str, adj_x: bool, adj_y: bool, Tout: DType | None = None
) -> Value:
    if min(x.rank, y.rank) < 2:
        raise InvalidArgumentError(f"expected matrices, got {x.type} and {y.type}")
    if op == "BatchMatMul":
        y = b.with_shape(y, (*x.shape[:-2], None, None))
    x, y = (value if Tout is None else b.cast(value, Tout) for value in (x, y))
    return (adjoint(b, x) if adj_x else x) @ (adjoint(b, y) if adj_y else y)


@lowers("Cross")
def cross(b: Lowering, x: Value, y: Value) -> Value:
    x = b.with_shape(x, (*x.shape[:-1], 3))
    u, v = (b.split(value, -1, [1, 1, 1]) for value in (x, b.with_shape(y, x.shape)))
    return b.concat([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


@lowers("Einsum")
def einsum(b: Lowering, operands: Sequence[Value], *, equation: str) -> Value:
    left, arrow, right = equation.partition("->")
    if not arrow or len(left.split(",")) != len(operands) or len(operands) > 2:
        raise InvalidArgumentError(f"the equation '{equation}' does not fit {len(operands)} operands")
    labelled = [_labels(term, x.rank) for term, x in zip(left.split(","), operands)]
    spread = max(sum(isinstance(label, int) for label in labels) for labels in labelled)
    wanted = _labels(right, len(right.replace("...", "")) + spread)
    if not set(wanted) <= set().union(*labelled):
        raise InvalidArgumentError(f"the result of '{equation}' has a label that no operand has")

    sizes: dict[Label, Size] = {}
    terms = []
    for position, (x, labels) in enumerate(zip(operands, labelled)):
        x = b.with_shape(x, [sizes.setdefault(k, n) if isinstance(k, str) else n for k, n in zip(labels, x.shape)])
        needed = set(wanted).union(*labelled[:position], *labelled[position + 1 :])
        terms.append(_reduced(b, x, labels, needed))
    x, labels = terms[0] if len(terms) == 1 else _contracted(b, *terms[0], *terms[1], wanted)
    return _arranged(b, x, labels, wanted)


def _labels(term: str, rank: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    spread = rank - len(before) - len(after)
    if spread < 0 or (spread and not ellipsis) or "." in before + after:
        raise InvalidArgumentError(f"the subscripts '{term}' do not fit a tensor of rank {rank}")
    return [*before, *range(-spread, 0), *after]


def _reduced(b: Lowering, x: Value, labels: list[Label], needed: set[Label]) -> tuple[Value, list[Label]]:
    """x with one axis for each label that is needed: repeated labels take the diagonal, and others are summed."""
    unique = list(dict.fromkeys(labels))
    if len(unique) < len(labels):
        flat = b.const(0, dtypes.INT64)
        for label, size in zip(labels, x.shape):
            flat = flat * size + b.iota(size, trailing=len(unique) - 1 - unique.index(label))
        x = b.take(b.reshape(x, [x.size]), flat)
    summed = [axis for axis, label in enumerate(unique) if label not in needed]
    return b.reduce("sum", x, summed), [label for label in unique if label in needed]


def _contracted(
    b: Lowering, x: Value, xs: list[Label], y: Value, ys: list[Label], wanted: list[Label]
) -> tuple[Value, list[Label]]:
    batch = [label for label in dict.fromkeys(wanted) if label in xs and label in ys]
    inner = [label for label in xs if label in ys and label not in batch]
    rows, columns = ([label for label in own if label not in batch + inner] for own in (xs, ys))
    x_sizes, y_sizes = dict(zip(xs, x.shape)), dict(zip(ys, y.shape))

    def as_matrices(value: Value, sizes: dict[Label, Size], down: list[Label], across: list[Label]) -> Value:
        moved = b.transpose(value, map(list(sizes).index, batch + down + across))
        merged = (dims.product(sizes[label] for label in group) for group in (down, across))
        return b.reshape(moved, (*moved.shape[: len(batch)], *merged))

    product = as_matrices(x, x_sizes, rows, inner) @ as_matrices(y, y_sizes, inner, columns)
    shape = (*product.shape[:-2], *(x_sizes[label] for label in rows), *(y_sizes[label] for label in columns))
    return b.reshape(product, shape), batch + rows + columns


def _arranged(b: Lowering, x: Value, labels: list[Label], wanted: list[Label]) -> Value:
    """A label that the result repeats puts the values on a diagonal."""
    unique = list(dict.fromkeys(wanted))
    sizes = dict(zip(labels, x.shape))
    x = b.transpose(x, map(labels.index, unique))
    x = b.reshape(x, [sizes[label] if wanted.index(label) == axis else 1 for axis, label in enumerate(wanted)])
    for axis, label in enumerate(wanted):
        if (first := wanted.index(label)) != axis:
            ends = (b.iota(sizes[label], trailing=len(wanted) - 1 - at) for at in (first, axis))
            x = b.select(b.equal(*ends), x, 0)
    return x
