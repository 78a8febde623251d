"""Non-maximum suppression, and drawing boxes."""

from unflow.core.dtypes import FLOAT32, INT32
from unflow.ir import dims
from unflow.ir.nodes import Value
from unflow.kernels import boxes as kernels
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5", "WithOverlaps")))
def non_max_suppression(
    b: Lowering, boxes: Value, scores: Value, limit: Value, *given: Value,
    op: str, iou_threshold: float = 0, pad_to_max_output_size: bool = False,
) -> list[Value]:  # fmt: skip
    """Each version is given one more of the overlap threshold, the least score and the sigma of soft suppression."""
    pairs, scores = op.endswith("Overlaps"), b.with_rank(scores, 1)
    boxes, limit = b.with_shape(boxes, scores.shape * 2 if pairs else (*scores.shape, 4)), b.with_rank(limit, 0)
    defaults = [b.const(default, FLOAT32) for default in (iou_threshold, -float("inf"), 0)]
    settings = [b.cast(b.with_rank(setting, 0), scores.dtype) for setting in (*given, *defaults[len(given) :])]
    results = [(INT32, [None]), (scores.dtype, [None])]
    kept, kept_scores = b.kernel(kernels.suppress, boxes, scores, limit, *settings, results=results, pairs=pairs)
    outputs = [kept, b.reshape(kept_scores, kept.shape)] if op.endswith("V5") else [kept]
    if pad_to_max_output_size:
        outputs = [b.pad(output, [(0, b.dim(limit) - kept.size)]) for output in outputs]
    return [*outputs, b.from_dims(kept.size, INT32)] if op.endswith(("V4", "V5")) else outputs


@lowers("CombinedNonMaxSuppression")
def combined_non_max_suppression(
    b: Lowering, boxes: Value, scores: Value, *settings: Value, pad_per_class: bool, clip_boxes: bool
) -> tuple[Value, ...]:
    scores = b.with_rank(scores, 3)
    batch, count, classes = scores.shape
    boxes = b.with_shape(boxes, (batch, count, None, 4))
    fits = dims.equal(boxes.shape[2], 1) | dims.equal(boxes.shape[2], classes)
    b.require(fits, "boxes {} do not fit scores {}", boxes.shape, scores.shape)
    per_class, total, *thresholds = (b.with_rank(setting, 0) for setting in settings)
    limits = b.dim(per_class), b.dim(total)
    b.require(dims.nonnegative(dims.minimum(*limits) - 1), "the limits {} on detections must be positive", limits)
    size = dims.minimum(limits[1], limits[0] * classes) if pad_per_class else limits[1]
    results = [(FLOAT32, [batch, size, 4]), (FLOAT32, [batch, size]), (FLOAT32, [batch, size]), (INT32, [batch])]
    operands = boxes, scores, per_class, *thresholds
    return b.kernel(kernels.suppress_by_class, *operands, results=results, size=size, clip=clip_boxes)


@lowers("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_bounding_boxes(b: Lowering, images: Value, boxes: Value, *colours: Value) -> tuple[Value, ...]:
    images = b.with_rank(images, 4)
    return b.kernel(
        kernels.draw, images, b.with_shape(boxes, (images.shape[0], None, 4)), *colours, results=[images.type]
    )
