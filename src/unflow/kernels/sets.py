"""Sparse tensors whose last axis holds a set or a sequence."""

import math
import operator
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.kernels import rows, sparse
from unflow.kernels.rows import expect

OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}


def _groups(indices: Array, values: Array) -> dict[tuple[int, ...], list[Any]]:
    groups: dict[tuple[int, ...], list[Any]] = {}
    for index, value in zip(indices[:, :-1].tolist(), values.tolist()):
        groups.setdefault(tuple(index), []).append(value)
    return groups


def _sets(indices: Array, values: Array, shape: Array, ordered: bool) -> dict[tuple[int, ...], set[Any]]:
    expect(len(shape) >= 2, "a tensor of sets needs at least two axes")
    sparse.check_bounds(indices, shape)
    sparse.check_order(indices if ordered else indices[sparse.group_starts(indices[:, :-1]), :-1])
    return {place: set(members) for place, members in _groups(indices, values).items()}


def all_indices(dense: Array) -> Array:
    return np.indices(dense.shape).reshape(dense.ndim, dense.size).T


def sizes(indices: Array, values: Array, shape: Array, *, ordered: bool) -> Array:
    result = rows.filled(shape[:-1].tolist(), 0, dtypes.INT32)
    for place, members in _sets(indices, values, shape, ordered).items():
        result[place] = len(members)
    return result


def operate(*operands: Array, operation: str, ordered: bool) -> sparse.Sparse:
    first, second = (_sets(indices, values, shape, ordered) for indices, values, shape in (operands[:3], operands[3:]))
    outer = operands[2][:-1]
    expect(np.array_equal(outer, operands[5][:-1]), "the tensors of sets differ in shape")
    places = sorted({*first, *second})
    results = [sorted(OPERATIONS[operation](first.get(place, set()), second.get(place, set()))) for place in places]
    values, lengths = rows.joined(results, operands[1].dtype)
    row, position = rows.positions(lengths)
    indices = np.column_stack([np.array(places, np.int64).reshape(-1, len(outer))[row], position])
    return indices, values, np.append(outer, lengths.max(initial=0))


def edit_distance(*operands: Array, normalize: bool) -> Array:
    shape = np.maximum(operands[2], operands[5])
    for indices in operands[::3]:
        sparse.check_bounds(indices[:, :-1], shape[:-1])
    guesses, truths = _groups(*operands[:2]), _groups(*operands[3:5])
    result = rows.filled(shape[:-1].tolist(), 0, dtypes.FLOAT32)
    for place in {*guesses, *truths}:
        truth = truths.get(place, [])
        distance = _levenshtein(guesses.get(place, []), np.array(truth, operands[4].dtype))
        result[place] = distance if not normalize else distance / len(truth) if truth else math.inf
    return result


def _levenshtein(guess: list[Any], truth: Array) -> int:
    distances = steps = np.arange(len(truth) + 1)
    for count, item in enumerate(guess, 1):
        differs = truth != np.array(item, truth.dtype)
        without_inserting = np.append(count, np.minimum(distances[1:] + 1, distances[:-1] + differs))
        distances = np.minimum.accumulate(without_inserting - steps) + steps
    return int(distances[-1])
