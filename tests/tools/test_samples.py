import numpy as np
import tensorflow as tf

import unflow
from tests.tools.test_quantize import save
from unflow.tools.samples import random_feeds


def test_a_model_that_parses_examples_gets_records(tmp_path):
    def parse(rows):
        wanted = {"size": tf.io.FixedLenFeature([2], tf.float32), "code": tf.io.FixedLenFeature([1], tf.string)}
        features = tf.io.parse_example(rows, wanted)
        return features["size"] + tf.strings.to_number(features["code"])

    model = unflow.load(save(tmp_path, parse, rows=tf.TensorSpec([None], tf.string)), backend="numpy")
    first, second = (model(random_feeds(model.default, 3, seed))["y"] for seed in (0, 1))
    assert first.shape == (3, 2) and np.isfinite(first).all() and (first != second).any()
