import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, table


def boxes(*shape):
    corner = floats(*shape, 2, low=-0.1, high=0.8)
    return np.concatenate([corner, corner + floats(*shape, 2, low=-0.1, high=0.5)], -1)


BOXES, SCORES = boxes(300), floats(300, low=-0.2, high=1)
ONE_CLASS = {"boxes": BOXES, "scores": SCORES, "iou_threshold": 0.2}


def combined(count, own_boxes, classes, per_class, total, **options):
    scores = floats(2, count, classes, low=0, high=1)
    return case(tf.image.combined_non_max_suppression, boxes(2, count, own_boxes), scores, per_class, total, **options)


test_suppression = table(
    case(raw.NonMaxSuppression, max_output_size=1000, **ONE_CLASS),
    case(raw.NonMaxSuppressionV2, max_output_size=np.int32(0), **ONE_CLASS),
    case(raw.NonMaxSuppressionV3, max_output_size=20, score_threshold=0.5, **ONE_CLASS),
    case(
        raw.NonMaxSuppressionV4,
        max_output_size=np.int32(90),
        score_threshold=0.8,
        pad_to_max_output_size=True,
        **ONE_CLASS,
    ),
    [
        case(raw.NonMaxSuppressionV5, max_output_size=60, score_threshold=0.3, soft_nms_sigma=sigma, **ONE_CLASS)
        for sigma in (0.0, 0.3)
    ],
    case(tf.image.non_max_suppression, BOXES, ints(300, high=3).astype(np.float32), 50, 0.0),
    case(tf.image.non_max_suppression, boxes(5000), floats(5000), 5000, 0.01),
    case(tf.image.non_max_suppression, BOXES[:0], SCORES[:0], 5),
    case(tf.image.non_max_suppression, BOXES[:3], np.float32([1, np.nan, 2]), 5),
    case(tf.image.non_max_suppression_overlaps, floats(20, 20, low=0, high=1), SCORES[:20], 10, 0.8),
    case(tf.image.non_max_suppression, BOXES, SCORES[:5], 5).failing(),
    case(tf.image.non_max_suppression, BOXES, SCORES, 5, 1.5).failing(),
    may_defer=False,
)

test_combined = table(
    combined(200, 1, 3, 10, 25, iou_threshold=0.3),
    combined(20, 3, 3, 4, 50, score_threshold=0.8, clip_boxes=False),
    combined(20, 1, 2, 3, 50, pad_per_class=True),
    combined(20, 2, 3, 3, 5).failing(),
    may_defer=False,
)

test_drawing = table(
    case(raw.DrawBoundingBoxes, images=floats(2, 9, 8, 3), boxes=boxes(2, 11)),
    case(raw.DrawBoundingBoxes, images=floats(1, 9, 8, 1), boxes=boxes(1, 11)),
    case(raw.DrawBoundingBoxesV2, images=floats(2, 9, 8, 4), boxes=boxes(2, 3) * 2 - 0.5, colors=floats(2, 4)),
    may_defer=False,
)
