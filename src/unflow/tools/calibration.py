"""The data that quantizing is tuned and judged on, and the measurements that are taken with it."""

import itertools
import math
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unflow.api import Signature
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError

Feeds = Mapping[str, Any]
Outputs = Mapping[str, Any]
Data = str | os.PathLike[str] | Feeds | Iterable[str | os.PathLike[str] | Feeds]

HELD_OUT_EVERY = 4
BINS = 2048
TIMED_SECONDS = 0.3


def read_samples(signature: Signature, data: Data, limit: int) -> list[Feeds]:
    """The first samples in some files or feeds. A sample is one row, where the inputs have a free batch axis."""
    from unflow.data import read_batches

    items: Any = [data] if isinstance(data, (str, os.PathLike, Mapping, np.ndarray)) else data
    batches = itertools.chain.from_iterable(
        (batch.feeds for batch in read_batches(signature, item, 1)) if isinstance(item, (str, os.PathLike)) else [item]
        for item in items
    )
    samples = list(itertools.islice((row for feeds in batches for row in _rows(signature, feeds)), limit))
    if not samples:
        raise InvalidArgumentError("the calibration data has no rows")
    return samples


def _rows(signature: Signature, given: Any) -> Iterator[Feeds]:
    needed = [key for key, spec in signature.inputs.items() if not spec.optional]
    if not isinstance(given, Mapping) and len(needed) != 1:
        raise InvalidArgumentError(f"give the calibration data by the names of the inputs: {', '.join(needed)}")
    feeds = given if isinstance(given, Mapping) else {needed[0]: given}
    specs = {key: signature.inputs.get(key) for key in feeds}
    batched = [key for key, spec in specs.items() if spec and spec.shape and spec.shape[0] is None and not spec.parts]
    lengths = {len(feeds[key]) if hasattr(feeds[key], "__len__") else 0 for key in batched}
    if len(lengths) != 1 or any(key not in batched and (not spec or spec.shape != ()) for key, spec in specs.items()):
        yield feeds
        return
    for row in range(lengths.pop()):
        yield {key: value[row : row + 1] if key in batched else value for key, value in feeds.items()}


def hold_out(samples: Sequence[Feeds]) -> tuple[list[Feeds], list[Feeds]]:
    """The samples to tune on, and those to judge on. Both are spread over the data, which may be sorted."""
    if len(samples) < 2:
        raise InvalidArgumentError(
            "calibration needs two samples or more, since some are kept out to measure the error"
        )
    return [sample for at, sample in enumerate(samples) if at % HELD_OUT_EVERY != 1], list(samples[1::HELD_OUT_EVERY])


def find_ranges(
    run: Callable[[Feeds], Outputs], samples: Sequence[Feeds], percentile: float | None
) -> dict[str, tuple[float, float]]:
    """For each output, a range that holds zero and all finite values, or all but those beyond a percentile."""
    ranges: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    for key, values in _finite_outputs(run, samples):
        ranges[key] = float(values.min(initial=ranges[key][0])), float(values.max(initial=ranges[key][1]))
    if percentile is None:
        return ranges
    counts: dict[str, Array] = defaultdict(lambda: np.zeros(BINS, np.int64))
    for key, values in _finite_outputs(run, samples):
        counts[key] += np.histogram(values, BINS, ranges[key])[0]
    for key, (low, high) in ranges.items():
        tail, width = counts[key].sum() * (1 - percentile / 100), (high - low) / BINS
        below, above = (
            int(np.searchsorted(np.cumsum(bins), tail, "right")) for bins in (counts[key], counts[key][::-1])
        )
        ranges[key] = min(0.0, low + below * width), max(0.0, high - above * width)
    return ranges


def _finite_outputs(run: Callable[[Feeds], Outputs], samples: Sequence[Feeds]) -> Iterator[tuple[str, Array]]:
    for feeds in samples:
        for key, values in run(feeds).items():
            finite = np.isfinite(values)
            yield key, values if finite.all() else values[finite]


class Deviation(NamedTuple):
    """`error` is the size of the difference over the size of the reference, or the share of labels that differ."""

    error: float
    same_top: float | None  # the share of rows with the same largest element, for outputs that have rows of scores


def deviations(wanted: Sequence[Outputs], got: Sequence[Outputs]) -> dict[str, Deviation]:
    return {
        key: _deviation([pair for a, b in zip(wanted, got) for pair in zip(_parts(a[key]), _parts(b[key]))])
        for key in wanted[0]
    }


def _parts(value: Any) -> list[Array]:
    return [array for part in value for array in _parts(part)] if isinstance(value, tuple) else [value]


def _deviation(pairs: Sequence[tuple[Array, Array]]) -> Deviation:
    difference = size = unequal = count = same_top = rows = 0.0
    for want, have in pairs:
        is_number = dtypes.is_float(want.dtype) or dtypes.is_complex(want.dtype)
        if want.shape != have.shape:
            count, unequal = count + max(want.size, have.size), unequal + max(want.size, have.size)
            continue
        count += want.size
        if not is_number:
            unequal += np.count_nonzero(want != have)
            continue
        want, have = (
            array.astype(np.complex128 if dtypes.is_complex(want.dtype) else np.float64) for array in (want, have)
        )
        finite = np.isfinite(want)
        difference += float(np.square(np.abs(want[finite] - have[finite])).sum())
        size += float(np.square(np.abs(want[finite])).sum())
        if want.ndim == 2 and want.shape[1] > 1:
            same_top, rows = same_top + np.count_nonzero(want.argmax(1) == have.argmax(1)), rows + len(want)
    relative = math.sqrt(difference / size) if size else math.inf if difference else 0.0
    error = math.inf if math.isnan(relative) else max(relative, unequal / max(count, 1))
    return Deviation(float(error), float(same_top / rows) if rows else None)


def latency(run: Callable[[Feeds], Outputs], feeds: Feeds) -> float:
    """The median seconds of a call, once it is compiled."""
    seconds: list[float] = []
    while len(seconds) < 3 or (sum(seconds) < TIMED_SECONDS and len(seconds) < 100):
        start = time.perf_counter()
        run(feeds)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
