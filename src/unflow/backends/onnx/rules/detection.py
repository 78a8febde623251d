"""Non-maximum suppression."""

from typing import Any

from unflow.backends.onnx.emitter import Emitter, emits
from unflow.backends.onnx.graph import Tensor
from unflow.backends.onnx.rules.searching import counts_of, positions, sort
from unflow.core.dtypes import FLOAT32, INT64
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.ir.nodes import Node, Value


def _chosen(e: Emitter, boxes: Tensor, scores: Tensor, limit: Value, threshold: Value, least: Value) -> Tensor:
    """Rows of image, class and box."""
    most, overlap = e[limit].cast(INT64), e[threshold].cast(FLOAT32)
    e.g.check((most >= 0) & (overlap >= 0) & (overlap <= 1), "max_output_size or iou_threshold is out of range")
    options = (x.reshape(1) for x in (most, overlap, e[least].cast(FLOAT32)))
    return e.g.op("NonMaxSuppression", boxes.cast(FLOAT32), scores.cast(FLOAT32), *options)


@emits("boxes.suppress")
def suppress(
    e: Emitter,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value,
    threshold: Value,
    least: Value,
    sigma: Value,
    *,
    pairs: bool,
) -> Any:
    if pairs or sigma.const is None or sigma.const != 0:
        raise UnsupportedError("ONNX has no soft suppression, and none by given overlaps")
    kept = _chosen(e, e[boxes].unsqueeze(0), e[scores].unsqueeze(0, 1), limit, threshold, least).take(2, 1)
    return [kept, e[scores][kept]]


@emits("boxes.suppress_by_class")
def suppress_by_class(
    e: Emitter,
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value,
    threshold: Value,
    least: Value,
    *,
    size: Size,
    clip: bool,
) -> Any:
    g, (batch, count, classes) = e.g, scores.shape
    if boxes.shape[2] == 1:
        image, label, box = (
            _chosen(e, e[boxes].take(0, 2), e.ordered(scores, (0, 2, 1)), limit, threshold, least).take(n, 1)
            for n in range(3)
        )
    else:  # each class of each image is an image of its own
        own = e.ordered(boxes, (0, 2, 1, 3)).expand(e.sizes((batch, classes, count, 4)))
        odds = e.ordered(scores, (0, 2, 1)).reshape(e.sizes((batch * classes, 1, count)))
        rows = _chosen(e, own.reshape(e.sizes((batch * classes, count, 4))), odds, limit, threshold, least)
        image, label, box = rows.take(0, 1) / e.size(classes), rows.take(0, 1) % e.size(classes), rows.take(2, 1)

    # By image, then by falling score, then by position.
    flat, _ = sort(g, (image * e.size(count) + box) * e.size(classes) + label)
    flat = flat[sort(g, -e[scores].flat()[flat])[1]]
    image, order = sort(g, flat / e.size(count * classes))
    flat, found = flat[order], counts_of(g, image, e.scalar(batch))
    place = positions(g, found)[1]
    corners = e[boxes].reshape(e.sizes((dims.product(boxes.shape[:3]), 4)))
    corners = corners[flat / e.size(dims.exact_div(classes, boxes.shape[2]))]
    details = (x.unsqueeze(1) for x in (e[scores].flat()[flat], (flat % e.size(classes)).cast(FLOAT32)))
    table = g.op("Pad", g.concat(g.op("Clip", corners, 0, 1) if clip else corners, *details, axis=1), [0, 0, 1, 0])
    target = g.where(place < e.size(size), image * e.size(size) + place, -1)
    source = g.scatter(g.constant(-1, INT64).expand(e.size(batch * size + 1)), target, g.iota(flat.length))[:-1]
    result = table[source].reshape(e.sizes((batch, size, 6)))
    return [result.part(2, 0, 4), result.take(4, 2), result.take(5, 2), g.minimum(found, e.size(size))]
