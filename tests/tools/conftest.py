"""Small models that TensorFlow writes once for all the tests of the tools."""

import numpy as np
import pytest
import tensorflow as tf

v1 = tf.compat.v1


class Classifier(tf.Module):
    """Variables in a nested function, a loop and a branch; a table from a file; a counter."""

    def __init__(self, vocabulary):
        random = np.random.default_rng(0)
        self.embedding = tf.Variable(random.normal(size=(4, 5)).astype("float32"))
        self.kernel = tf.Variable(random.normal(size=(5, 5)).astype("float32"))
        self.calls = tf.Variable(10)
        lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(lines, 3)
        self.extra = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        self.extra.insert(["b"], [2.5])

    @tf.function
    def step(self, x):
        return tf.tanh(x @ self.kernel)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "words")])
    def predict(self, words):
        x = tf.gather(self.embedding, self.table.lookup(words)) + self.extra.lookup(words)[:, None]
        for _ in tf.range(3):
            x = self.step(x)
        return {"scores": tf.cond(tf.size(words) > 1, lambda: x * self.kernel[0], lambda: x)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "by")])
    def count(self, by):
        return {"calls": self.calls.assign_add(by)}


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    (folder / "words.txt").write_text("a\nb\nc\n")
    module = Classifier(folder / "words.txt")
    tf.saved_model.save(module, str(folder / "model"), {"serving_default": module.predict, "count": module.count})
    return folder / "model"


@pytest.fixture(scope="session")
def convnet(tmp_path_factory):
    """A TF1 SavedModel with reference variables and devices, and beside it `model.ckpt.meta` with its checkpoint."""
    folder, random = tmp_path_factory.mktemp("convnet"), np.random.default_rng(0)
    with tf.Graph().as_default(), v1.Session() as session, tf.device("/device:CPU:0"):
        x = image = v1.placeholder(tf.float32, [None, 8, 8, 3], "image")
        for name, padding in (("first", "SAME"), ("second", "VALID")):
            with tf.name_scope(name):
                weights = v1.Variable(random.normal(size=(3, 3, 3, 3)).astype("float32"), name="w", use_resource=False)
                x = tf.nn.relu(tf.nn.conv2d(x, weights, 1, padding), name="relu")
        scaled = tf.multiply(tf.reduce_mean(x, [1, 2], name="pooled"), tf.sqrt(tf.constant(4.0)), name="scaled")
        text = tf.strings.as_string(tf.argmax(scaled, 1), name="text")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model.ckpt"))
        signature = v1.saved_model.predict_signature_def({"pixels": image}, {"y": scaled, "label": text})
        builder = v1.saved_model.Builder(str(folder / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
    return folder / "model"


@pytest.fixture(scope="session")
def in_tensorflow():
    """Runs a SavedModel's signature, or a graph file's tensors, in a session, once for each set of feeds."""

    def run(path, *calls, signature="serving_default", outputs=None):
        with v1.Session(graph=tf.Graph()) as session:
            if path.is_dir():
                spec = v1.saved_model.load(session, ["serve"], str(path)).signature_def[signature]
                outputs = {key: info.name for key, info in spec.outputs.items()}
                calls = [{spec.inputs[key].name: value for key, value in feeds.items()} for feeds in calls]
            else:
                from google.protobuf import text_format

                is_text = path.suffix == ".pbtxt"
                data = path.read_bytes()
                tf.import_graph_def(
                    text_format.Parse(data, v1.GraphDef()) if is_text else v1.GraphDef.FromString(data), name=""
                )
            results = [session.run(outputs, feeds) for feeds in calls]
        return results if len(results) > 1 else results[0]

    return run
