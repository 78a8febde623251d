"""Connectionist temporal classification. Scores are [time, batch, classes]; the blank is last unless named."""

import heapq
import itertools
import math
from collections.abc import Sequence

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError


def greedy(scores: Array, lengths: Array, *, merge: bool, blank: int) -> tuple[Array, ...]:
    running = np.arange(len(scores)) < lengths[:, None]
    best = np.where(np.isnan(scores), -np.inf, scores).argmax(-1).T
    kept = running & (best != blank)
    if merge:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    cost = -np.where(running, scores.max(-1).T, 0).sum(1, keepdims=True)
    return *_sparse([labels[chosen] for labels, chosen in zip(best, kept)]), cost


def beam_search(log_odds: Array, lengths: Array, *, width: int, paths: int, merge: bool) -> tuple[Array, ...]:
    beams = [_search(log_odds[: max(length, 0), item], width)[:paths] for item, length in enumerate(lengths)]
    if any(len(beam) < paths for beam in beams):
        raise InvalidArgumentError(f"the beam holds fewer than the {paths} paths asked for")
    decoded = [_sparse([beam[rank].labels(merge) for beam in beams]) for rank in range(paths)]
    totals = np.array([[prefix.total for prefix in beam] for beam in beams])
    return *itertools.chain.from_iterable(zip(*decoded)), totals


def _sparse(rows: Sequence[Array]) -> tuple[Array, Array, Array]:
    counts = np.array([len(row) for row in rows])
    width = counts.max()
    return np.argwhere(np.arange(width) < counts[:, None]), np.concatenate(rows), np.array([len(rows), width])


class _Prefix:
    """A labelling so far, with the log probabilities of reaching it through a blank, through its label, and at all."""

    __slots__ = ("children", "label", "parent", "total", "via_blank", "via_label")

    def __init__(self, parent: _Prefix | None, label: int) -> None:
        self.parent, self.label = parent, label
        self.children: dict[int, _Prefix] = {}
        self.reach(-math.inf, -math.inf)

    def reach(self, via_blank: float, via_label: float) -> None:
        self.via_blank, self.via_label = via_blank, via_label
        self.total = _log_sum(via_blank, via_label)

    def labels(self, merge: bool) -> Array:
        found, at = [], self
        while at.parent is not None:
            found.append(at.label)
            at = at.parent
        return np.array([label for label, _ in itertools.groupby(found)] if merge else found, np.int64)[::-1]


def _log_sum(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b))) if min(a, b) > -math.inf else max(a, b)


def _search(log_odds: Array, width: int) -> list[_Prefix]:
    """Prefixes grow best first and push the worst out at once, as in TensorFlow, where that order shapes the result."""
    beam = [_Prefix(None, -1)]
    beam[0].reach(0, -math.inf)
    serial = itertools.count()
    for row in log_odds.astype(np.float64):
        odds = row.tolist()
        before = {prefix: (prefix.via_blank, prefix.total) for prefix in beam}
        for prefix in beam:
            entered = (
                before[prefix.parent][prefix.label != prefix.parent.label] if prefix.parent in before else -math.inf
            )
            prefix.reach(before[prefix][1] + odds[-1], _log_sum(prefix.via_label, entered) + odds[prefix.label])
        heap = [(prefix.total, next(serial), prefix) for prefix in beam]
        heapq.heapify(heap)

        def bar(heap: list[tuple[float, int, _Prefix]] = heap) -> float:
            return heap[0][0] if len(heap) == width else -math.inf

        for prefix in beam:
            if prefix not in before or not before[prefix][1] > bar():
                continue
            promising = np.flatnonzero(row[:-1] + before[prefix][1] > bar()).tolist()
            for label in sorted({*promising, *prefix.children}):
                child = prefix.children.get(label)
                if child is not None and child.total > -math.inf:
                    continue
                score = odds[label] + before[prefix][label != prefix.label]
                if score > bar():
                    child = prefix.children[label] = child or _Prefix(prefix, label)
                    child.reach(-math.inf, score)
                    if len(heap) == width:
                        heapq.heappop(heap)[2].reach(-math.inf, -math.inf)
                    heapq.heappush(heap, (score, next(serial), child))
                elif child is not None:
                    before.pop(child, None)
        beam = [prefix for *_, prefix in sorted(heap, reverse=True)]
    return beam


def loss(
    log_odds: Array, places: Array, labels: Array, lengths: Array, *, collapse: bool, merge: bool, skip_long: bool
) -> tuple[Array, Array]:
    """The negative log probability of each labelling, and its gradient with respect to the logits."""
    _, batch, classes = log_odds.shape
    items, positions = np.diff(places, axis=0).T
    if (places < 0).any() or (places[:, 0] >= batch).any() or ((items < 0) | (items == 0) & (positions <= 0)).any():
        raise InvalidArgumentError(f"the labels' indices must be ordered, and within a batch of {batch}")
    costs, gradient = np.zeros(batch), np.zeros(log_odds.shape)
    groups = np.split(labels, np.searchsorted(places[:, 0], np.arange(1, batch)))
    for item, (wanted, length) in enumerate(zip(groups, lengths.tolist())):
        if length < 0:
            raise InvalidArgumentError(f"the sequence length {length} is negative")
        wanted = wanted[np.diff(wanted, prepend=wanted[:1] - 1) != 0] if collapse else wanted
        real = wanted[wanted < classes - 1]  # blanks may pad the end
        if (real < 0).any() or (wanted[: len(real)] != real).any():
            raise InvalidArgumentError(f"the labels {wanted.tolist()} are not all in [0, {classes - 1})")
        if len(real) > length:
            if skip_long:
                continue
            raise InvalidArgumentError(f"{length} steps are too few for {len(real)} labels")
        if length:
            costs[item], gradient[:length, item] = _forward_backward(log_odds[:length, item], real, merge)
    return costs, gradient


def _forward_backward(log_odds: Array, labels: Array, merge: bool) -> tuple[float, Array]:
    states = np.full(2 * len(labels) + 1, log_odds.shape[1] - 1)
    states[1::2] = labels
    emitted = log_odds[:, states].astype(np.float64)
    arriving, leaving = _arrivals(emitted, states, merge), _arrivals(emitted[::-1, ::-1], states[::-1], merge)
    through = arriving + emitted + leaving[::-1, ::-1]
    total = np.logaddexp.reduce(through[0])
    gradient = np.exp(log_odds, dtype=np.float64)
    if total != -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - total).T)
    return -total, gradient


def _arrivals(emitted: Array, states: Array, merge: bool) -> Array:
    """The log probability of being in each state at each time, before it emits."""
    is_label = states != states[0]
    stay = np.where(merge | ~is_label, 0, -np.inf)
    skip = np.where(is_label[2:] & ((states[2:] != states[:-2]) | (not merge)), 0, -np.inf)
    arrivals = np.full(emitted.shape, -np.inf)
    arrivals[0, :2] = 0
    for time in range(1, len(emitted)):
        before, now = arrivals[time - 1] + emitted[time - 1], arrivals[time]
        now[:] = before + stay
        now[1:] = np.logaddexp(now[1:], before[:-1])
        now[2:] = np.logaddexp(now[2:], before[:-2] + skip)
    return arrivals
