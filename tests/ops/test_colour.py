import numpy as np

from tests.oracle import case, floats, ints, raw, table

IMAGES = [floats(2, 3, 4, 3, low=0, high=1), ints(4, 5, 3, high=3).astype(np.float32) / 2, floats(3, 3, 3)]

test_colour = table(
    [case(op, images=x) for op in (raw.RGBToHSV, raw.HSVToRGB) for x in IMAGES],
    [case(raw.AdjustHue, images=x, delta=delta) for x, delta in zip(IMAGES, np.float32([0.3, -0.8, 1.5]))],
    [case(raw.AdjustSaturation, images=x, scale=scale) for x, scale in zip(IMAGES, np.float32([0.3, 2, 1.5]))],
    case(raw.AdjustContrastv2, images=IMAGES[0], contrast_factor=np.float32(1.7)),
    case(raw.RGBToHSV, images=floats(0, 3, dtype=np.float64)),
    case(raw.RGBToHSV, images=floats(2, 4)).failing(),
    case(raw.AdjustContrastv2, images=floats(2, 3), contrast_factor=1.0).failing(),
    may_defer=False,
)
