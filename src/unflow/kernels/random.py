"""TensorFlow's random numbers, bit for bit: Philox 4x32-10, and the distributions that its CPU kernels draw from it.

A generator is three uint64 words: the counter's low and high halves, and the key.
"""

import math
import os

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size

MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
SCRAMBLING_KEY = 0x02461E29_3EC8F720
WORD = 0xFFFFFFFF
RESERVED = 256  # the words that each result of a rejection sampler may use


def _words(generator: Array, blocks: Array) -> Array:
    """The four words of each of these blocks, counted from the generator's counter."""
    start, high, key = generator.astype(np.uint64)
    low = blocks.astype(np.uint64) + start
    high = high + (low < start)
    a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
    for turn in range(10):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a = (second >> 32) ^ b ^ ((int(key) + turn * KEY_STEPS[0]) & WORD)
        c = (first >> 32) ^ d ^ (((int(key) >> 32) + turn * KEY_STEPS[1]) & WORD)
        b, d = second & WORD, first & WORD
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def _stream(generator: Array, count: int) -> Array:
    """The words of as many blocks as hold `count` words."""
    check_tensor_size([count], 24)
    return _words(generator, np.arange(-(-count // 4))).ravel()


def _words_each(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def _unit(words: Array, dtype: DType) -> Array:
    """Floats in [0, 1): the words fill the fraction of a number in [1, 2)."""
    if dtype == dtypes.FLOAT64:
        words = words[..., ::2].astype(np.uint64) << 32 | words[..., 1::2]
    fraction = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[dtype.name]
    return ((words & (1 << fraction) - 1) * 0.5**fraction).astype(dtype)


def _box_muller(words: Array, dtype: DType) -> Array:
    unit = _unit(words, dtype if dtype == dtypes.FLOAT64 else dtypes.FLOAT32)
    radius = np.sqrt(-2 * np.log(np.maximum(unit[..., ::2], 1e-7)))
    angle = (2 * np.pi * unit[..., 1::2].astype(np.float64)).astype(unit.dtype)
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], -1).reshape(unit.shape)


def entropy() -> Array:
    return np.frombuffer(os.urandom(24), np.uint64)


def from_seed(seed: Array) -> Array:
    generator = np.append(seed.astype(np.int64).view(np.uint64), np.uint64(SCRAMBLING_KEY))
    key, counter = _stream(generator, 4).view(np.uint64)
    return np.array([0, counter, key], np.uint64)


def skip(generator: Array, results: Array) -> Array:
    counter = int(generator[0]) + (int(generator[1]) << 64) + (int(results) * RESERVED) % (1 << 64)
    return np.array([counter % (1 << 64), (counter >> 64) % (1 << 64), generator[2]], np.uint64)


def bits(generator: Array, *, count: int, dtype: DType) -> Array:
    return _stream(generator, count * _words_each(dtype)).view(dtype)[:count]


def integers(generator: Array, low: Array, high: Array, *, count: int) -> Array:
    if count and low >= high:
        raise InvalidArgumentError(f"the lowest number, {low}, must be below the limit, {high}")
    drawn = bits(generator, count=count, dtype=np.dtype(f"u{low.itemsize}"))
    return (drawn % max(int(high) - int(low), 1)).astype(low.dtype) + low


def uniform(generator: Array, *, count: int, dtype: DType) -> Array:
    return _unit(_stream(generator, count * _words_each(dtype)), dtype)[:count]


def normal(generator: Array, *, count: int, dtype: DType) -> Array:
    return _box_muller(_stream(generator, count * _words_each(dtype)), dtype)[:count].astype(dtype)


def truncated_normal(generator: Array, *, count: int, dtype: DType) -> Array:
    """Each group of results keeps the first numbers within two deviations from a stretch of its own."""
    check_tensor_size([count], 64)
    group = 4 // _words_each(dtype)
    results = np.empty((-(-count // group), group), dtype)
    pending, blocks = np.arange(len(results)), 2
    while pending.size:
        words = _words(generator, pending[:, None] * (group * RESERVED // 4) + np.arange(blocks))
        drawn = _box_muller(words.reshape(len(pending), -1), dtype)
        kept = np.abs(drawn) < 2
        done = kept.sum(1) >= group
        results[pending[done]] = drawn[kept & done[:, None] & (kept.cumsum(1) <= group)].reshape(-1, group)
        pending, blocks = pending[~done], blocks * 2
    return results.ravel()[:count]


def categories(generator: Array, logits: Array, *, count: int) -> Array:
    check_tensor_size([len(logits), count], 8)
    logits = logits.astype(np.float64)
    finite = np.where(np.isfinite(logits), logits, -np.inf)
    totals = np.nan_to_num(np.exp(finite - finite.max(1, keepdims=True))).cumsum(1)
    drawn = uniform(generator, count=len(logits) * count, dtype=dtypes.FLOAT64).reshape(len(logits), count)
    rows = [np.searchsorted(total, numbers * total[-1], "right") for total, numbers in zip(totals, drawn)]
    return np.reshape(rows, drawn.shape)


def permutation(generator: Array, *, count: int) -> Array:
    words, order = _stream(generator, count)[:count], list(range(count))
    for position, offset in enumerate((words % np.arange(count, 0, -1)).tolist()):
        order[position], order[position + offset] = order[position + offset], order[position]
    return np.array(order, np.int64)


def sample(generator: Array, *parameters: Array, distribution: str, shape: tuple[int, ...]) -> Array:
    """From one of NumPy's distributions, for the ops that promise no particular numbers."""
    check_tensor_size(shape, 8)
    draw = getattr(np.random.default_rng(generator.tolist()), distribution)
    return draw(*(x.astype(np.float64) for x in parameters), size=shape)


def bounded_normal(generator: Array, low: Array, high: Array) -> Array:
    """Standard normal numbers between bounds, by rejection from whichever proposal suits the interval."""
    if not (low < high).all():
        raise InvalidArgumentError("each lower bound must be below its upper bound, and each deviation positive")
    source, flip = np.random.default_rng(generator.tolist()), np.where(high < 0, -1.0, 1.0).ravel()
    low, high = np.sort([low.ravel() * flip, high.ravel() * flip], 0)
    results, pending = np.empty(low.size), np.arange(low.size)
    while pending.size:
        a, b, nearest = low[pending], high[pending], np.maximum(low[pending], 0)
        rate = (nearest + np.hypot(nearest, 2)) / 2
        flat, tail = a + (b - a) * source.random(a.size), a + source.exponential(1 / rate)
        cases = [(b - a) * rate < math.e, a > 0]
        drawn = np.select(cases, [flat, tail], source.standard_normal(a.size))
        chance = np.select(cases, [np.exp((nearest**2 - flat**2) / 2), np.exp(-((tail - rate) ** 2) / 2)], 1)
        accepted = (source.random(a.size) < chance) & (a <= drawn) & (drawn <= b)
        results[pending[accepted]], pending = drawn[accepted], pending[~accepted]
    return results * flip
