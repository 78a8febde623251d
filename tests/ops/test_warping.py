import numpy as np
import tensorflow as tf

from tests.oracle import case, floats, ints, raw, table

IMAGE = floats(2, 7, 6, 2)
BOXES = np.float32([[0, 0, 1, 1], [0.9, 0.1, 0.2, 0.8], [-0.3, 0.5, 0.6, 1.4]])
TRANSFORMS = np.float32([[0.8, -0.6, -9.3, 0.6, 0.8, 15.1, 0, 0], [1.9, 0.1, -2.2, 0, 2.3, -4.1, 0.01, 0.02]])


def crop(boxes=BOXES, owners=(1, 0, 1), size=(3, 4), image=IMAGE, **attrs):
    return case(raw.CropAndResize, image=image, boxes=boxes, box_ind=np.int32(owners), crop_size=list(size), **attrs)


def crop_gradient(gradient, boxes, method):
    return raw.CropAndResizeGradImage(
        grads=gradient, boxes=boxes, box_ind=[1, 0, 1], image_size=IMAGE.shape, T=tf.float32, method=method
    )


test_crop = table(
    crop(extrapolation_value=7.0),
    crop(np.float32([[start / 37, start / 41, 1, 1] for start in range(30)]), [0] * 30, (24, 11)),  # ends on the edge
    crop(method="nearest", image=ints(2, 7, 6, 1, dtype=np.uint8)),
    crop(size=(1, 1)),
    crop(BOXES[:0], ()),
    crop(owners=(0, 2, 0)).failing(),
    crop(BOXES * np.nan).failing(),
    [case(crop_gradient, floats(3, 3, 4, 2), BOXES, method) for method in ("bilinear", "nearest")],
    [
        case(
            raw.CropAndResizeGradBoxes, grads=floats(3, height, 4, 2), image=IMAGE, boxes=BOXES, box_ind=[1, 0, 1]
        ).within(1e-4)
        for height in (1, 3)
    ],
    may_defer=False,
)

test_projective = table(
    [
        case(
            raw.ImageProjectiveTransformV3,
            images=IMAGE,
            transforms=TRANSFORMS,
            output_shape=[8, 5],
            fill_value=3.0,
            interpolation=interpolation,
            fill_mode=mode,
        ).within(1e-4)
        for interpolation in ("NEAREST", "BILINEAR")
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ],
    [
        case(
            raw.ImageProjectiveTransformV2,
            images=ints(3, 4, 4, 1, dtype=np.uint8, high=255),
            transforms=transforms,
            output_shape=np.int32([4, 4]),
            interpolation="BILINEAR",
        )
        for transforms in [np.float32([[1, 0, 0.5, 0, 1, 0, -0.5, 0]])]
    ],
    case(
        raw.ImageProjectiveTransformV2,
        images=floats(3, 4, 4, 1),
        transforms=TRANSFORMS,
        output_shape=[4, 4],
        interpolation="NEAREST",
    ).failing(),
    may_defer=False,
)

test_glimpse = table(
    [
        case(
            op,
            input=IMAGE,
            size=[3, 4],
            offsets=np.float32([[0.3, -0.9], [1.1, 0.6]]) * (1 if normalized else 3),
            centered=centered,
            normalized=normalized,
            uniform_noise=False,
            noise="zero",
        )
        for op in (raw.ExtractGlimpse, raw.ExtractGlimpseV2)
        for centered in (False, True)
        for normalized in (False, True)
    ],
    [
        case(
            raw.ExtractGlimpseV2, input=np.full((1, 3, 3, 1), 5, np.float32), size=[4, 4], offsets=floats(1, 2), **noise
        )
        for noise in ({}, {"uniform_noise": False, "noise": "gaussian"})
    ],
    may_defer=False,
)

test_patches = table(
    case(tf.image.extract_patches, IMAGE, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
    case(tf.image.extract_patches, ints(1, 4, 4, 3), [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID"),
    case(tf.extract_volume_patches, floats(1, 3, 4, 3, 2), [1, 2, 3, 2, 1], [1, 1, 2, 2, 1], "SAME"),
    may_defer=False,
)
