import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, table

IMAGE = floats(2, 7, 10, 2)
CONVENTIONS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]


def with_gradient(op, **attrs):
    def function(x, *operands):
        y = op(images=x, **dict(zip(["size", "scale", "translation"], operands)), **attrs)
        return y, tf.gradients(y, x, tf.cos(y))

    return function


test_resize = table(
    [
        case(with_gradient(op, **convention), IMAGE, [13, 4])
        for op in (raw.ResizeNearestNeighbor, raw.ResizeBilinear, raw.ResizeBicubic)
        for convention in CONVENTIONS
    ],
    [case(raw.ResizeArea, images=IMAGE, size=[3, 13], align_corners=align) for align in (False, True)],
    case(raw.ResizeArea, images=IMAGE, size=np.int32([1, 5])),
    case(raw.ResizeNearestNeighbor, images=ints(1, 5, 5, 1), size=np.int32([9, 1]), align_corners=True),
    case(raw.ResizeBilinear, images=ints(1, 5, 5, 3, dtype=np.uint8, high=255), size=np.int32([1, 8])),
    case(raw.ResizeBilinear, images=floats(0, 2, 2, 1), size=[4, 4]),
    case(raw.ResizeBilinear, images=IMAGE, size=np.int32([0, 4])).failing(),
    case(raw.ResizeBicubic, images=floats(1, 0, 2, 1), size=[4, 4]).failing(),
    may_defer=False,
)

test_scale_and_translate = table(
    [
        case(with_gradient(raw.ScaleAndTranslate, kernel_type=kind), IMAGE, [12, 5], [1.5, 0.4], [0.7, -0.3])
        for kind in FILTERS
    ],
    case(with_gradient(raw.ScaleAndTranslate, antialias=False), IMAGE, [3, 4], np.float32([0.5, 0.3]), [0.0, 0.0]),
    case(lambda x: tf.image.resize(x, [3, 4], "bilinear", antialias=True), IMAGE),
    case(raw.ScaleAndTranslate, images=IMAGE, size=[3, 3], scale=np.float32([0, 1]), translation=[0.0, 0.0]).failing(),
    may_defer=False,
)
