"""Winograd's minimal filtering along one axis: `side` outputs of a filter cost `side + taps - 1` multiplications."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from unflow.backends.native.codegen.language import Val
from unflow.core.dtypes import Array

# By the count of points, with their negatives, zero and infinity. These round less than whole numbers would.
POINTS = {4: (1.0,), 6: (0.6875, 1.5), 8: (0.5, 1.0, 2.0)}


class Filtering(NamedTuple):
    taps: int
    side: int

    @property
    def points(self) -> int:
        return self.side + self.taps - 1

    @property
    def of_filter(self) -> Array:
        return _matrices(self)[1]

    def of_input(self, line: Sequence[Val]) -> list[Val]:
        """A point and its negative share their even and odd terms."""
        if self.points == 1:
            return list(line)
        matrix = _matrices(self)[0]
        result = [_combination(matrix[0], line)]
        for row in matrix[1:-1:2]:
            even, odd = (_combination(row[parity::2], line[parity::2]) for parity in (0, 1))
            result += even + odd, even - odd
        return [*result, _combination(matrix[-1], line)]

    def of_output(self, line: Sequence[Val]) -> list[Val]:
        if self.points == 1:
            return list(line)
        pairs = list(zip(line[1:-1:2], line[2:-1:2]))
        sums, differences = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            _combination([row[0], *row[1:-1:2], row[-1]], [line[0], *(differences if n % 2 else sums), line[-1]])
            for n, row in enumerate(_matrices(self)[2])
        ]


def choices(taps: int, alone: bool) -> list[Filtering]:
    """Errors multiply across axes, so the most points are only for a long filter that has no other axis."""
    if taps == 1:
        return [Filtering(1, 1)]
    return [
        Filtering(taps, count - taps + 1) for count in POINTS if taps < count and (count < 8 or (alone and taps > 4))
    ]


@cache
def _matrices(filtering: Filtering) -> tuple[Array, Array, Array]:
    """The transforms of the input, the filter and the output, by the Cook-Toom construction."""
    taps, side = filtering
    if filtering.points == 1:
        return np.eye(1), np.eye(1), np.eye(1)
    points = [0.0, *(sign * point for point in POINTS[filtering.points] for sign in (1, -1))]
    others = [[other for other in points if other != point] for point in points]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    filters = [
        [point**n / np.prod(point - np.array(roots)) for n in range(taps)] for point, roots in zip(points, others)
    ]
    outputs = [[point**n for point in points] + [float(n == side - 1)] for n in range(side)]
    return np.array(inputs).round(12), np.array([*filters, np.eye(taps)[-1]]), np.array(outputs)


def _combination(factors: Sequence[float], values: Sequence[Val]) -> Val:
    terms = sorted(((float(f), v) for f, v in zip(factors, values) if f), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        total = (
            total + value if factor == 1 else total - value if factor == -1 else total.code.fma(value, factor, total)
        )
    return total
