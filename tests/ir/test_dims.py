import itertools
import math
import operator
import random

import pytest

from unflow.ir import dims
from unflow.ir.dims import Dim, Unknown

N, M, SIGNED = dims.symbol(), dims.symbol(), dims.symbol(signed=True)
POINTS = [
    {N.atom: n, M.atom: m, SIGNED.atom: s}
    for n, m, s in itertools.product((0, 1, 2, 7, 12), (0, 1, 3, 8), (-5, -1, 0, 4))
]

# Each function on sizes, beside what it means on plain integers.
FUNCTIONS = [
    *((function, function) for function in (operator.add, operator.add, operator.sub, operator.mul)),
    *((function, function) for function in (operator.lt, operator.le, operator.gt, operator.ge)),
    (dims.floordiv, lambda a, b: a // b if b else 0),
    (dims.floordiv, lambda a, b: a // b if b else 0),
    (dims.mod, lambda a, b: a % b if b else 0),
    (dims.maximum, max),
    (dims.minimum, min),
    (dims.equal, operator.eq),
    (lambda a, b: dims.select(a < b, a + 1, b), lambda a, b: a + 1 if a < b else b),
]


def expression(draw, depth):
    """A size, and its value at each point."""
    if depth == 0 or draw.random() < 0.2:
        leaf = draw.choice([N, N, M, SIGNED, *draw.sample(range(-3, 9), 3)])
        return leaf, [point[leaf.atom] if isinstance(leaf, Dim) else leaf for point in POINTS]
    symbolic, plain = draw.choice(FUNCTIONS)
    (a, left), (b, right) = expression(draw, depth - 1), expression(draw, draw.randrange(depth))
    return symbolic(a, b), [int(plain(x, y)) for x, y in zip(left, right)]


@pytest.mark.parametrize("seed", range(8))
def test_sizes_compute_like_integers_and_stay_within_their_bounds(seed):
    draw = random.Random(seed)
    for _ in range(150):
        size, values = expression(draw, 4)
        assert [dims.substitute(size, point) for point in POINTS] == values, size
        low, high = dims.bounds(size)
        assert low <= min(values) and max(values) <= high, size


def test_substituting_in_two_steps_gives_the_same():
    draw = random.Random(0)
    for _ in range(200):
        size, _ = expression(draw, 3)
        halfway = dims.substitute(size, {N.atom: M * 2 + 1})
        for point in POINTS[:16]:
            assert dims.substitute(halfway, point) == dims.substitute(size, point | {N.atom: point[M.atom] * 2 + 1})


def test_exact_division_is_floor_division_wherever_the_divisor_is_not_zero():
    draw = random.Random(0)
    for _ in range(300):
        (a, left), (b, right), (common, factors) = (expression(draw, 2) for _ in range(3))
        quotient = dims.exact_div(a * common, b * common)
        for point, x, y, factor in zip(POINTS, left, right, factors):
            assert y * factor == 0 or dims.substitute(quotient, point) == x // y, (a, b, common)


@pytest.mark.parametrize(
    ("size", "simplest"),
    [
        ((N + 1) * (N - 1) - N * N, -1),
        ((4 * N + 2) // 2, 2 * N + 1),
        (N // 2 // 3, N // 6),
        ((6 * N + 4) % 3, 1),
        (dims.exact_div(N * M * 12, N * 4), 3 * M),
        (dims.maximum(N + 1, 0), N + 1),
        (dims.minimum(N, N + M), N),
        (dims.minimum(N, 5) <= N, 1),
        (dims.ceildiv(N, 2) <= N, 1),
        (N % 4 < 4, 1),
        (dims.equal(N + 1, 0), 0),
        (dims.equal(2 * N, 2 * M), dims.equal(M, N)),
        (dims.broadcast(dims.broadcast(N, M), N), dims.broadcast(M, N)),
        (dims.broadcast(N, 0), 0),
        (dims.broadcast(dims.minimum(N, 512), N), N),
    ],
)
def test_what_can_be_decided_is(size, simplest):
    assert size == simplest and type(size) is type(simplest)


@pytest.mark.parametrize(("n", "m"), [(0, 1), (1, 0), (1, 5), (3, 3), (1, 1)])
def test_broadcasting_is_not_the_maximum(n, m):
    assert dims.substitute(dims.broadcast(N, M), {N.atom: n, M.atom: m}) == (m if n == 1 else n)


@pytest.mark.parametrize("ask", [bool, int, operator.index, lambda size: bool(size > 3), math.factorial])
def test_a_symbol_has_no_value_to_branch_on(ask):
    with pytest.raises(Unknown):
        ask(N)


def test_two_symbols_are_not_equal_until_proved_so():
    assert N != M and not dims.proved(dims.equal(N, M)) and not dims.proved(SIGNED >= 0)
    assert dims.proved(dims.same_shape((N, 2), (N, 2))) and dims.same_shape((N,), (N, 1)) == 0
