"""The random cuts of fractional pooling."""

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.kernels import random


def cuts(generator: Array, *, extent: tuple[int, ...], size: tuple[int, ...], pseudo: bool) -> tuple[Array, ...]:
    """For each axis, `size + 1` positions from 0 to its extent, with gaps that differ by at most one."""
    found, generator = [], generator.copy()
    for length, count in zip(extent, size):
        gap, longer = divmod(length, count)
        if pseudo:
            ratio = length / count
            room = min((gap + 2) / ratio - 1, (length + 1 - gap) / ratio - (count - 1))
            shift = random.uniform(generator, count=1, dtype=dtypes.FLOAT64) * room
            inner = np.ceil(ratio * (np.arange(1, count) + shift)) - 1
        else:
            inner = np.cumsum(gap + (random.permutation(generator, count=count) < longer))[:-1]
        found.append(np.concatenate([[0], inner, [length]]))
        generator[:1] += 1 if pseudo else -(-count // 4)
    return tuple(found)
