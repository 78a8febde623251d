"""The smallest model of each family in keras.applications, at its smallest input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tf_keras

from scripts.exports.checking import PATTERNS, Subject, floats

SIDES = {
    "ConvNeXtTiny": 32, "DenseNet121": 32, "EfficientNetB0": 32, "EfficientNetV2B0": 32, "InceptionResNetV2": 75,
    "InceptionV3": 75, "MobileNet": 32, "MobileNetV2": 32, "MobileNetV3Small": 32, "NASNetMobile": 32,
    "RegNetX002": 32, "RegNetY002": 32, "ResNet50": 32, "ResNet50V2": 32, "ResNetRS50": 32, "VGG16": 32, "Xception": 71,
}  # fmt: skip


def subjects() -> dict[str, Callable[[], Subject]]:
    return {
        f"applications{version}.{name}": partial(_subject, library, name)
        for version, library in ((2, tf_keras), (3, keras))
        for name in SIDES
        if hasattr(library.applications, name)
    }


def _subject(library: Any, name: str) -> Subject:
    library.backend.clear_session()
    shape = (SIDES[name], SIDES[name], 3)
    model = getattr(library.applications, name)(weights=None, input_shape=shape, classes=10, classifier_activation=None)
    for variable in model.weights:  # fresh offsets are all zero, which would hide a misplaced one
        if len(variable.shape) == 1:
            variable.assign(np.asarray(variable) + floats(*variable.shape, low=0, high=0.1))
    return Subject(lambda x: model(x, training=False), [floats(2, *shape)], patterns=PATTERNS[1:])
