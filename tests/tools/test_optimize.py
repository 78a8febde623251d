import json

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import unflow
from tests.oracle import assert_same, floats
from unflow.cli import cli
from unflow.graph.source import open_model

v1 = tf.compat.v1


class Served(tf.Module):
    def __init__(self, vocabulary):
        self.filters, self.mean = tf.Variable(floats(3, 3, 2, 40)), tf.Variable(floats(40))
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), 0
        )
        self.embedding, self.cell = tf.Variable(floats(3, 4)), tf.Variable(floats(4, 4) / 3)
        self.total = tf.Variable(tf.zeros(4))

    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 2))])
    def image(self, x):
        y = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), self.filters, 1, "VALID", dilations=2)
        y, *_ = v1.nn.fused_batch_norm(y, self.mean + 3, self.mean, self.mean, self.mean**2, is_training=False)
        return {"y": tf.nn.elu(tf.nn.gelu(tf.nn.relu6(y))), "x": x}

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.string)])
    def text(self, words):
        state = self.total + 0
        for row in tf.gather(self.embedding, self.table.lookup(tf.strings.lower(words))):
            state = tf.tanh(tf.linalg.matvec(self.cell, state) + row)
        before = self.total.read_value()
        self.total.assign_add(state / 2)
        return {"before": before, "after": self.total * 3}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "words.txt").write_text("a\nb\nc\n")
    module = Served(str(folder / "words.txt"))
    tf.saved_model.save(module, str(folder / "model"), {"image": module.image, "text": module.text})
    return folder / "model"


def ops(path):
    return [node.op for node in open_model(path).graph.nodes.values()]


def test_tensorflow_gives_the_same_answers(served, tmp_path):
    report = unflow.optimize(served, tmp_path / "out")
    assert report.nodes[1] < report.nodes[0] and report.bytes[1] < report.bytes[0]
    assert not {"FusedBatchNormV3", "Pad", "SpaceToBatchND"} & set(ops(tmp_path / "out"))
    before, after = (tf.saved_model.load(str(path)) for path in (served, tmp_path / "out"))
    ours = unflow.load(tmp_path / "out", backend="numpy")
    calls = [("image", {"x": floats(2, 7, 6, 2)}), *[("text", {"words": np.array([b"B", b"c", b"?"], object)})] * 2]
    for name, feeds in calls:
        tensors = {key: tf.constant(value) for key, value in feeds.items()}
        got, own = after.signatures[name](**tensors), ours.signatures[name](feeds)
        for key, want in before.signatures[name](**tensors).items():
            assert_same(got[key].numpy(), want.numpy(), 1e-4, 1e-4)
            assert_same(own[key], want.numpy(), 1e-4, 1e-4)


def test_quantizing_keeps_every_signature_and_its_state(served, tmp_path):
    unflow.quantize(served, tmp_path / "out", signature="image", backend="numpy")
    before, after = (unflow.load(path, backend="numpy").signatures["text"] for path in (served, tmp_path / "out"))
    for _ in range(2):
        assert_same(after(["a", "c"])["after"], before(["a", "c"])["after"])


def test_the_command_keeps_one_signature(served, tmp_path):
    result = CliRunner().invoke(cli, ["optimize", str(served), str(tmp_path / "out"), "--signature", "image", "--json"])
    assert json.loads(result.output)["nodes"][1] == len(ops(tmp_path / "out"))
    assert list(unflow.load(tmp_path / "out").signatures) == ["image"]


def test_nothing_is_overwritten(served, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (served, tmp_path):
        with pytest.raises(unflow.InvalidArgumentError):
            unflow.optimize(served, target)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def optimized_graph(tmp_path, make):
    """A function from feeds to TensorFlow's `y`, for the optimized form of a frozen graph."""
    with tf.Graph().as_default() as graph:
        tf.identity(make(v1.placeholder(tf.float32, (None, 2), "x")), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    unflow.optimize(tmp_path / "graph.pb", tmp_path / "out", outputs=["y:0"])
    session = v1.Session(graph=tf.Graph())
    signature = v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).signature_def["serving_default"]
    return lambda **feeds: session.run(
        signature.outputs["y:0"].name, {signature.inputs[f"{key}:0"].name: value for key, value in feeds.items()}
    )


def test_an_input_keeps_its_default(tmp_path):
    run = optimized_graph(tmp_path, lambda x: x * v1.placeholder_with_default(2.0, (), "gain"))
    assert run(x=[[1, 2]]).tolist() == [[2, 4]]
    assert run(x=[[1, 2]], gain=3).tolist() == [[3, 6]]


def test_an_assertion_still_fails(tmp_path):
    def make(x):
        with tf.control_dependencies([v1.assert_positive(x)]):
            return x + 1

    run = optimized_graph(tmp_path, make)
    assert run(x=[[1, 2]]).tolist() == [[2, 3]]
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(x=[[1, -2]])


def test_constants_do_not_grow(tmp_path):
    run = optimized_graph(tmp_path, lambda x: x @ tf.cast(tf.ones((2, 50000), tf.int8), tf.float32))
    assert run(x=[[1, 2]]).sum() == 150000
    assert (tmp_path / "out" / "saved_model.pb").stat().st_size < 2000


def test_a_reference_variable_that_a_branch_writes_keeps_its_nodes(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        count, step = v1.Variable(1.0, use_resource=False), v1.placeholder(tf.bool, ())
        idle, _ = tf.raw_ops.Switch(data=count, pred=step)
        _, taken = tf.raw_ops.RefSwitch(data=count, pred=step)
        y, _ = tf.raw_ops.Merge(inputs=[idle, tf.identity(v1.assign_add(taken, 2.0))])
        session.run(count.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"step": step}, {"y": y})
    unflow.optimize(tmp_path / "model", tmp_path / "out")
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).signature_def["serving_default"]
        y, step = signature.outputs["y"].name, signature.inputs["step"].name
        assert [session.run(y, {step: flag}) for flag in (False, True, False)] == [1, 3, 3]
