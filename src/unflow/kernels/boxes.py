"""Non-maximum suppression and box drawing. A box is two opposite corners: y, x, y, x."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size

BLOCK = 128  # candidates compared with each other at once
SORTED_FIRST = 4096  # few runs look past so many candidates, so the rest are sorted only on demand

Similarity = Callable[[Array, Array], Array]  # of each of some candidates with each of some others


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, for each pair."""
    corners = []
    for boxes in (first.T[:, :, None], second.T[:, None, :]):
        boxes = boxes.astype(np.float32, copy=False)
        low, high = np.minimum(boxes[:2], boxes[2:]), np.maximum(boxes[:2], boxes[2:])
        corners.append((low, high, (high[0] - low[0]) * (high[1] - low[1])))
    (low, high, area), (other_low, other_high, other_area) = corners
    height, width = np.maximum(np.minimum(high, other_high) - np.maximum(low, other_low), 0)
    shared = height * width
    return np.where((area <= 0) | (other_area <= 0), np.float32(0), shared / (area + other_area - shared))


def suppress(
    boxes: Array, scores: Array, limit: Array, threshold: Array, least_score: Array, sigma: Array, *, pairs: bool
) -> tuple[Array, Array]:
    """The positions and scores of the boxes kept. With `pairs`, `boxes` is the matrix of their overlaps."""
    if not pairs and not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"iou_threshold {threshold} is not in [0, 1]")
    if sigma < 0 or limit < 0:
        raise InvalidArgumentError(f"max_output_size {limit} and soft_nms_sigma {sigma} must not be negative")

    def similarity(some: Array, others: Array) -> Array:
        return boxes[np.ix_(some, others)] if pairs else overlaps(boxes[some], boxes[others])

    if sigma > 0:
        return _soft(scores, int(limit), least_score, sigma, similarity)
    kept = _greedy(scores, least_score, int(limit), lambda some, others: similarity(some, others) > threshold)
    return kept, scores[kept]


def suppress_by_class(
    boxes: Array, scores: Array, per_class: Array, threshold: Array, least_score: Array, *, size: int, clip: bool
) -> tuple[Array, Array, Array, Array]:
    """All classes go through one pass in order of score, which ends as soon as the result is full."""
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"iou_threshold {threshold} is not in [0, 1]")
    batch, _, classes = scores.shape
    check_tensor_size((batch, size, 6), 4)
    found, counts = np.zeros((batch, size, 6), np.float32), np.zeros(batch, np.int32)
    for image in range(batch):
        own = np.broadcast_to(boxes[image], (*scores.shape[1:], 4))

        def clash(some: Array, others: Array, own: Array = own) -> Array:
            first, second = np.divmod(some, classes), np.divmod(others, classes)
            return (first[1][:, None] == second[1]) & (overlaps(own[first], own[second]) > threshold)

        kept = _greedy(scores[image].ravel(), least_score, size, clash, classes, int(per_class))
        where = np.divmod(kept, max(classes, 1))
        counts[image] = len(kept)
        found[image, : len(kept)] = np.column_stack([own[where], scores[image][where], where[1]])
    return np.clip(found[..., :4], 0, 1) if clip else found[..., :4], found[..., 4], found[..., 5], counts


def _ranked(scores: Array, least_score: Array) -> Iterator[Array]:
    """The candidates in blocks, best first; of equals the earlier."""
    candidates = np.flatnonzero(scores > least_score)
    parts = [candidates]
    if len(candidates) > SORTED_FIRST:
        good = scores[candidates] >= np.partition(scores[candidates], -SORTED_FIRST)[-SORTED_FIRST]
        parts = [candidates[good], candidates[~good]]
    for part in parts:
        order = part[np.argsort(-scores[part], kind="stable")]
        for start in range(0, len(order), BLOCK):
            yield order[start : start + BLOCK]


def _greedy(
    scores: Array, least_score: Array, limit: int, clash: Similarity, classes: int = 1, per_class: float = np.inf
) -> Array:
    kept: list[int] = []
    counts: Counter[int] = Counter()
    for block in _ranked(scores, least_score) if limit else ():
        if kept:
            block = block[~clash(block, np.array(kept)).any(1)]
        rivals = np.packbits(clash(block, block), axis=1, bitorder="little")
        chosen = 0  # a bit for each of the block's candidates
        for position, candidate in enumerate(block.tolist()):
            if counts[candidate % classes] < per_class and not chosen & int.from_bytes(rivals[position].data, "little"):
                chosen |= 1 << position
                counts[candidate % classes] += 1
                kept.append(candidate)
                if len(kept) == limit:
                    return np.array(kept, np.int32)
    return np.array(kept, np.int32)


def _soft(scores: Array, limit: int, least_score: Array, sigma: Array, similarity: Similarity) -> tuple[Array, Array]:
    """A candidate's score decays only when it reaches the front, by the boxes kept since it was last there."""
    queue = [(-scores[index], index, 0) for index in np.flatnonzero(scores > least_score).tolist()]
    heapq.heapify(queue)
    kept: list[int] = []
    final = []
    while queue and len(kept) < limit:
        negated, index, seen = heapq.heappop(queue)
        score = -negated
        if seen < len(kept):
            shared = similarity(np.array([index]), np.array(kept[seen:][::-1]))[0]
            weights = np.exp(-0.5 / sigma * shared * shared).astype(scores.dtype)
            steps = np.cumprod(np.append(score, weights), dtype=scores.dtype)
            score = steps[np.argmax(steps <= least_score) or -1]
        if score == -negated:
            kept.append(index)
            final.append(score)
        elif score > least_score:
            heapq.heappush(queue, (-score, index, len(kept)))
    return np.array(kept, np.int32), np.array(final, scores.dtype)


# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
DEFAULT_COLOURS = np.array(
    [[2, 2, 0, 2], [0, 0, 2, 2], [2, 0, 0, 2], [0, 2, 0, 2], [1, 0, 1, 2],
     [1, 1, 0, 2], [1, 0, 0, 2], [0, 0, 1, 2], [0, 2, 2, 2], [2, 0, 2, 2]]
) / 2  # fmt: skip


def draw(images: Array, boxes: Array, colours: Array = DEFAULT_COLOURS) -> Array:
    _, height, width, channels = images.shape
    if channels not in (1, 3, 4) or colours.ndim != 2 or colours.shape[1] < channels:
        raise InvalidArgumentError(f"cannot draw colours of shape {list(colours.shape)} on {channels} channels")
    if colours is DEFAULT_COLOURS or not colours.size:
        colours = np.ones((1, 1)) if channels == 1 else DEFAULT_COLOURS
    canvas = images.copy()
    last = np.array([height - 1, width - 1] * 2, np.float32)
    corners = (boxes.astype(images.dtype).astype(np.float32) * last).astype(np.int64)
    for image, number in np.ndindex(*boxes.shape[:2]):
        top, left, bottom, right = corners[image, number].tolist()
        if top > bottom or left > right or bottom < 0 or right < 0:
            continue
        colour = colours[number % len(colours), :channels]
        rows, columns = slice(max(top, 0), bottom + 1), slice(max(left, 0), right + 1)
        canvas[image, [row for row in (top, bottom) if 0 <= row < height], columns] = colour
        canvas[image][rows, [column for column in (left, right) if 0 <= column < width]] = colour
    return canvas
