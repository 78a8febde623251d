from types import SimpleNamespace

import numpy as np
import tensorflow as tf

import unflow
from tests.tools.test_quantize import save
from unflow.compiler.frontend import Frontend
from unflow.core.specs import TensorSpec
from unflow.graph.source import open_model
from unflow.tools.reference import Reference
from unflow.tools.samples import random_feeds


def test_a_model_that_parses_examples_gets_records(tmp_path):
    def parse(rows):
        wanted = {"size": tf.io.FixedLenFeature([2], tf.float32), "code": tf.io.FixedLenFeature([1], tf.string)}
        features = tf.io.parse_example(rows, wanted)
        return features["size"] + tf.strings.to_number(features["code"])

    model = unflow.load(save(tmp_path, parse, rows=tf.TensorSpec([None], tf.string)), backend="numpy")
    first, second = (model(random_feeds(model.default, 3, seed))["y"] for seed in (0, 1))
    assert first.shape == (3, 2) and np.isfinite(first).all() and (first != second).any()


def test_words_come_from_the_vocabulary(classifier):
    reference = Reference(Frontend(open_model(classifier)), "serving_default")
    feeds, _ = next(reference.made_up(rows=50))
    assert {b"a", b"b", b"c"} < set(feeds["words"])


def test_sparse_and_ragged_inputs_are_well_formed():
    part = TensorSpec(np.dtype("int64"), (None,))
    inputs = {
        "sparse": TensorSpec(np.dtype("float32"), (None, 5), kind="sparse", parts=(part,) * 3),
        "ragged": TensorSpec(np.dtype("float32"), (None, None, 2), kind="ragged", parts=(part,) * 2),
    }
    feeds = random_feeds(SimpleNamespace(inputs=inputs), 3)
    assert tf.sparse.to_dense(tf.SparseTensor(*feeds["sparse"])).shape == (3, 5)
    assert tf.RaggedTensor.from_nested_row_splits(*feeds["ragged"]).shape.as_list() == [3, None, 2]
