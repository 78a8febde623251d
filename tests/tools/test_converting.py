import json

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from click.testing import CliRunner

import unflow
from tests.tools.test_quantize import save
from tests.tools.test_verifying import WEIGHTS, X, network
from unflow.cli import cli
from unflow.compiler.frontend import Frontend
from unflow.tools import onnx_export

IDS = tf.TensorSpec([None], tf.int32)
WORDS = tf.TensorSpec([None], tf.string)


def exporting(monkeypatch, model):
    """Makes the exporter write another model than the one that it is given."""
    convert = onnx_export.convert
    monkeypatch.setattr(onnx_export, "convert", lambda _, *rest: convert(Frontend(unflow.edit(model).source), *rest))


def both(tmp_path, right, wrong, **inputs):
    for name in ("right", "wrong", "out"):
        (tmp_path / name).mkdir()
    return save(tmp_path / "right", right, **inputs), save(tmp_path / "wrong", wrong, **inputs)


def test_a_wrong_file_is_not_written_and_the_old_one_stays(tmp_path, monkeypatch):
    right, wrong = both(tmp_path, network(), network(0.21), x=X)
    out = tmp_path / "out/model.onnx"
    out.write_bytes(b"earlier")
    exporting(monkeypatch, wrong)
    result = CliRunner().invoke(cli, ["convert", str(right), str(out), "--to", "onnx"])
    assert result.exit_code == 1 and "nothing was written" in result.output and "output 'y'" in result.output
    assert list(out.parent.iterdir()) == [out] and out.read_bytes() == b"earlier"


def test_generated_ids_reach_beyond_the_first_rows(tmp_path, monkeypatch):
    table = np.arange(1000, dtype="float32")
    right, wrong = both(tmp_path, lambda x: tf.gather(table, x), lambda x: tf.gather(table.clip(0, 9), x), x=IDS)
    exporting(monkeypatch, wrong)
    with pytest.raises(unflow.UnsupportedError, match="does not compute what the source does"):
        unflow.convert(right, tmp_path / "out/model.onnx", "onnx")
    assert unflow.convert(right, tmp_path / "out/model.onnx", "onnx", data={"x": [3, 9]}).verdicts


def test_a_file_that_does_not_load_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "convert", lambda frontend, name, path, shapes: path.write_bytes(b"\x08"))
    with pytest.raises(unflow.UnsupportedError, match="does not load"):
        unflow.convert(save(tmp_path, network(), x=X), tmp_path / "m.onnx", "onnx")
    assert not (tmp_path / "m.onnx").exists()


def test_a_source_that_rejects_generated_inputs_is_converted_with_a_note(tmp_path):
    model = save(tmp_path, lambda x: tf.gather(WEIGHTS, x - 100), x=IDS)
    assert "give --data" in str(unflow.convert(model, tmp_path / "m.onnx", "onnx"))
    assert not unflow.convert(model, tmp_path / "m.onnx", "onnx", data={"x": [101]}).unchecked


def test_a_partly_given_shape_keeps_the_declared_sizes(tmp_path):
    assert unflow.convert(save(tmp_path, network(), x=X), tmp_path / "m.onnx", "onnx", shapes={"x": (2, None)}).verdicts


def test_a_nan_inside_the_model_does_not_hide_a_wrong_file(tmp_path, monkeypatch):
    def masked(x):
        return tf.where(x < 100, x, tf.sqrt(-1 - x * x))

    right, wrong = both(tmp_path, masked, lambda x: x * 2, x=X)
    exporting(monkeypatch, wrong)
    with pytest.raises(unflow.UnsupportedError, match="does not compute what the source does"):
        unflow.convert(right, tmp_path / "out/model.onnx", "onnx")


def test_each_signature_of_an_edited_model_is_compared(classifier, tmp_path):
    options = ["--to", "savedmodel", "--freeze", "--rename", "words=a", "--rename", "calls=z"]
    result = CliRunner().invoke(cli, ["convert", str(classifier), str(tmp_path / "m"), *options])
    assert result.exit_code == 0 and result.output.count("Same results") == 2, result.output


class Tagger(tf.Module):
    def __init__(self):
        self.ids = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b", "c"], [1, 2, 3]), 0)
        self.embedding = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[WORDS, X])
    def __call__(self, words, x):
        tf.debugging.assert_none_equal(words, "forbidden")
        scores = tf.tanh((tf.gather(self.embedding, self.ids.lookup(words)) + x * 2.0) @ WEIGHTS)
        return {"scores": scores, "label": words + ":" + tf.strings.as_string(tf.argmax(scores, 1)), "x": x + 1.0}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("tagger"), Tagger()
    tf.saved_model.save(module, str(folder), module.__call__)
    return folder


def test_the_parts_of_a_split_connect_as_described(tagger, tmp_path, in_tensorflow):
    out = tmp_path / "split"
    unflow.convert(tagger, out, "onnx", split=True)
    manifest = json.loads((out / "split.json").read_text())
    assert [part["path"] for part in manifest["parts"]] == ["before", "core.onnx", "after"]
    values = feeds = {"words": np.array([b"b", b"zebra"], object), "x": WEIGHTS[:2]}
    for part in manifest["parts"]:
        given = {name: values[name] for name in part["inputs"]}
        if part["format"] == "onnx":
            assert all(manifest["values"][name]["dtype"] != "string" for name in (*given, *part["outputs"]))
            results = onnxruntime.InferenceSession(out / part["path"]).run(part["outputs"], given)
            values = values | dict(zip(part["outputs"], results))
        else:
            values = values | in_tensorflow(out / part["path"], given)
    expected = in_tensorflow(tagger, feeds)
    assert values[manifest["outputs"]["label"]].tolist() == expected["label"].tolist()
    for key in ("scores", "x"):
        np.testing.assert_allclose(values[manifest["outputs"][key]], expected[key], atol=1e-5)
    with pytest.raises(unflow.InvalidArgumentError, match="forbidden"):
        unflow.verify(out, out, {"words": ["forbidden"], "x": WEIGHTS[:1]})


def test_a_split_replaces_only_an_earlier_split(tagger, tmp_path):
    for to in ("savedmodel", "stablehlo"):
        unflow.convert(tagger, tmp_path / "split", to, split=True)
    assert {path.name for path in (tmp_path / "split").iterdir()} == {"before", "core.mlir", "after", "split.json"}
    assert unflow.verify(tagger, tmp_path / "split", backend="numpy").ok
    (tmp_path / "split/notes.txt").touch()
    with pytest.raises(unflow.InvalidArgumentError, match="holds other files"):
        unflow.convert(tagger, tmp_path / "split", "onnx", split=True)


def test_what_the_format_cannot_hold_leaves_the_core(tmp_path):
    model = save(tmp_path, lambda x: tf.unique(tf.argmax(x @ WEIGHTS, 1))[0], x=X)
    result = unflow.convert(model, tmp_path / "split", "stablehlo", split=True)
    assert [line.split(":")[0] for line in result.details] == ["core.mlir", "after"] and result.verdicts


def test_a_model_of_strings_alone_has_no_core(tmp_path):
    with pytest.raises(unflow.UnsupportedError, match="no numeric core"):
        unflow.convert(save(tmp_path, lambda x: x + "!", x=WORDS), tmp_path / "split", "onnx", split=True)
    assert not (tmp_path / "split").exists()
