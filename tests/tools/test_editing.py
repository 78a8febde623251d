import shutil

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import unflow
from unflow.cli import cli
from unflow.graph import Tensor

WORDS = {"words": np.array([b"b", b"zzz", b"a"], object)}
IMAGE = np.random.default_rng(1).normal(size=(2, 8, 8, 3)).astype("float32")


def ops_of(draft):
    return {node.op for node in draft.graph.nodes.values()}.union(*(f.ops for f in draft.graph.functions.values()))


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def scores(classifier, in_tensorflow):
    return in_tensorflow(classifier, WORDS)["scores"]


@pytest.fixture(scope="module")
def scaled(convnet, in_tensorflow):
    return in_tensorflow(convnet, {"pixels": IMAGE})["y"]


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_a_frozen_graph_needs_no_checkpoint_and_fills_its_tables(name, classifier, scores, in_tensorflow, tmp_path):
    draft = unflow.edit(classifier, signature="serving_default").name_tensors_by_signature().save(tmp_path / name)
    assert not ops_of(draft) & {
        "VarHandleOp",
        "ReadVariableOp",
        "StatefulPartitionedCall",
        "InitializeTableFromTextFileV2",
    }
    feeds = {"words:0": WORDS["words"]}
    model = unflow.load(tmp_path / name, backend="numpy")
    for got in (
        *in_tensorflow(tmp_path / name, feeds, feeds, outputs="scores:0"),
        *(model(feeds)["scores:0"] for _ in "12"),
    ):
        close(got, scores)


def test_state_is_refused_in_a_frozen_graph_and_kept_in_a_saved_model(classifier, scores, in_tensorflow, tmp_path):
    with pytest.raises(unflow.UnsupportedError, match="write a SavedModel"):
        unflow.edit(classifier, signature="count").save(tmp_path / "frozen.pb")
    assert not list(tmp_path.glob("*.pb"))
    unflow.edit(classifier).freeze().save(tmp_path / "model")
    counts = in_tensorflow(tmp_path / "model", {"by": 1}, {"by": 2}, signature="count")
    assert [result["calls"] for result in counts] == [11, 13]
    close(in_tensorflow(tmp_path / "model", WORDS)["scores"], scores)


@pytest.mark.parametrize("step", [None, "inline", "freeze", "clear_devices", "fold_constants"])
def test_a_written_saved_model_loads_everywhere(step, classifier, scores, tmp_path):
    draft = unflow.edit(classifier)
    (getattr(draft, step)() if step else draft).save(tmp_path / "model")
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    close(loaded.signatures["serving_default"](words=tf.constant(WORDS["words"]))["scores"], scores)
    close(unflow.load(tmp_path / "model", backend="numpy")(WORDS)["scores"], scores)


def test_a_meta_graph_becomes_a_saved_model(convnet, scaled, in_tensorflow, tmp_path):
    draft = unflow.edit(convnet.with_name("model.ckpt.meta"), outputs=["scaled"]).rename({"scaled": "out"})
    draft.save(tmp_path / "model")
    close(in_tensorflow(tmp_path / "model", {"image:0": IMAGE})["out"], scaled)
    close(tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"](tf.constant(IMAGE))["out"], scaled)


def test_two_extracts_compose_to_the_whole(convnet, scaled, in_tensorflow, tmp_path):
    front = unflow.edit(convnet, outputs=["first/relu:0"]).save(tmp_path / "front.pb")
    back = unflow.edit(convnet, inputs=["first/relu:0"], outputs=["scaled:0"]).save(tmp_path / "back.pb")
    assert "second/w" not in front.graph.nodes
    assert back.graph.nodes["first/relu"].op == "Placeholder"
    middle = in_tensorflow(tmp_path / "front.pb", {"image:0": IMAGE}, outputs="first/relu:0")
    close(in_tensorflow(tmp_path / "back.pb", {"first/relu:0": middle}, outputs="scaled:0"), scaled)


def test_the_command_renames_folds_and_sets_shapes(convnet, scaled, in_tensorflow, tmp_path):
    options = "--to savedmodel --freeze --fold-constants --shape pixels=2,8,8,3 --rename pixels=x --rename pooled=mean"
    result = CliRunner().invoke(cli, ["convert", str(convnet), str(tmp_path / "model"), *options.split()])
    assert result.exit_code == 0, result.output
    draft = unflow.edit(tmp_path / "model")
    assert (
        draft.signatures["serving_default"].inputs["x"].shape
        == draft.graph.nodes["image"].attrs["shape"]
        == IMAGE.shape
    )
    assert (draft.graph.nodes["Sqrt"].op, draft.graph.nodes["mean"].op) == ("Const", "Mean")
    close(in_tensorflow(tmp_path / "model", {"x": IMAGE})["y"], scaled)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda draft: draft.rename({"nothing": "x"}), "no input, output or node 'nothing'"),
        (lambda draft: draft.rename({"pooled": "scaled"}), "same name"),
        (lambda draft: draft.rename({"y": "label"}), "same name"),
        (lambda draft: draft.rename({"pooled": "a b"}), "does not accept"),
        (lambda draft: draft.set_shapes({"pooled": [1]}), "no placeholder"),
        (lambda draft: draft.set_shapes({"pixels": [1, 8]}), "contradicts"),
        (lambda draft: draft.only("other"), "choose one from: serving_default"),
        (lambda draft: draft.place({"*": "gpu0"}), "not a device"),
        (lambda draft: draft.place({"first/w": "/gpu:0", "first/w/read": "/gpu:1"}), "must share a device"),
        (lambda draft: draft.encapsulate(["first/relu", "second/relu"]), "comes back"),
        (lambda draft: draft.encapsulate(["first/w"]), "cannot be moved"),
    ],
)
def test_a_wrong_edit_is_explained(change, message, convnet):
    with pytest.raises(unflow.InvalidArgumentError, match=message):
        change(unflow.edit(convnet))


def test_placement_follows_colocation(convnet):
    placed = unflow.edit(convnet).place({"first/w": "/job:ps/gpu:1"})
    devices = {name: placed.graph.nodes[name].device for name in ("first/w/read", "first/w/Assign", "first/relu")}
    assert list(devices.values()) == ["/job:ps/device:GPU:1", "/job:ps/device:GPU:1", "/device:CPU:0"]
    assert not any(node.device or node.colocated_with for node in placed.clear_devices().graph.nodes.values())


def test_chosen_nodes_move_into_a_function(convnet, scaled, in_tensorflow, tmp_path):
    draft = unflow.edit(convnet).freeze().encapsulate(["second/*", "pooled*"], name="head").save(tmp_path / "model")
    assert {"Conv2D", "Relu", "Mean"} <= draft.graph.functions["head"].ops
    close(in_tensorflow(tmp_path / "model", {"pixels": IMAGE})["y"], scaled)


def test_clusters_move_into_functions_and_host_nodes_stay(convnet, scaled, in_tensorflow, tmp_path):
    draft = unflow.edit(convnet).encapsulate_clusters().save(tmp_path / "model")
    assert draft.graph.nodes["text"].op == "AsString"
    assert "Conv2D" in draft.graph.functions["cluster_0"].ops
    close(in_tensorflow(tmp_path / "model", {"pixels": IMAGE})["y"], scaled)


def test_saving_never_destroys_other_files(convnet, tmp_path):
    model = shutil.copytree(convnet, tmp_path / "model")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "keep.txt").write_text("mine")
    for target in (model, tmp_path, tmp_path / "notes", model / "saved_model.pb", tmp_path / "missing" / "out"):
        with pytest.raises(unflow.InvalidArgumentError):
            unflow.edit(model).save(target)
    assert (tmp_path / "notes" / "keep.txt").read_text() == "mine"
    assert (model / "saved_model.pb").read_bytes() == (convnet / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("freeze", [False, True])
def test_tensorflow_parses_the_mlir(freeze, classifier, convnet, tmp_path):
    for model, expected in ((classifier, '"tf.While"'), (convnet, "/device:CPU:0")):
        draft = unflow.edit(model)
        (draft.freeze() if freeze else draft).save(tmp_path / "model.mlir")
        assert expected in tf.mlir.experimental.run_pass_pipeline((tmp_path / "model.mlir").read_text(), "", False)


def test_a_built_graph_runs_in_tensorflow(in_tensorflow, tmp_path):
    g = unflow.GraphBuilder()
    x = g.ops.Placeholder(dtype="float32", shape=[None, 2], name="x")
    left, right = g.ops.Split(1, x, num_split=2)
    total = g.ops.AddV2(g.ops.ConcatV2([right, left], axis=1), 1, name="total")
    g.ops.TopKV2(g.ops.MatMul(total, [[1, 0], [0, 10]], name="product"), k=1, name="top")
    g.redirect(total, g.ops.Neg(total))
    g.set_attrs("product", transpose_b=True)
    unflow.Draft.from_graph(g.graph).save(tmp_path / "graph.pb")
    assert in_tensorflow(tmp_path / "graph.pb", {"x:0": [[1, 2]]}, outputs="top:0").tolist() == [[-3]]
    assert total == Tensor("total", 0)


def test_an_input_that_the_graph_can_compute_stays_optional(in_tensorflow, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        text = v1.placeholder(tf.string, [None])
        number = tf.strings.to_number(text)
        factor = v1.get_variable("factor", initializer=3.0, use_resource=True)
        session.run(factor.initializer)
        v1.saved_model.simple_save(
            session, str(tmp_path / "a"), {"text": text, "number": number}, {"y": number * factor}
        )
    unflow.edit(tmp_path / "a", signature="serving_default").save(tmp_path / "b")
    results = in_tensorflow(tmp_path / "b", {"text": [b"2"]}, {"number": [5]})
    assert [result["y"].tolist() for result in results] == [[6], [15]]


def test_a_widened_input_is_not_held_to_its_old_shape(in_tensorflow, tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: {"n": tf.raw_ops.Shape(input=x + 1)}, input_signature=[tf.TensorSpec([1, 2])])
    tf.saved_model.save(module, str(tmp_path / "a"), module.f)
    unflow.edit(tmp_path / "a").set_shapes({"x": [None, 2]}).save(tmp_path / "b")
    assert in_tensorflow(tmp_path / "b", {"x": np.zeros((3, 2))})["n"].tolist() == [3, 2]
