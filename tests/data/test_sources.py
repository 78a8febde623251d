import gzip
import io
import json
import sys
import wave

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image
from pyarrow import parquet

import unflow
from unflow.data import arrays, read_batches
from unflow.formats.tfrecord import read_records

GIVEN = [{"city": "007", "age": 31, "score": 1.5}, {"city": "Zürich", "age": -4, "score": 2.0}]
ROWS = [{"CITY": [row["city"]], "AGE": row["age"], "SCORE": [row["score"]]} for row in GIVEN]
COLUMNS = {key: [row[key] for row in GIVEN] for key in GIVEN[0]}
LINES = "".join(json.dumps(row) + "\n" for row in GIVEN)


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def example(**features):
    record = tf.train.Example()
    for name, value in features.items():
        values = [item.encode() if isinstance(item, str) else item for item in np.ravel(value).tolist()]
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(record.features.feature[name], kind).value.extend(values)
    return record.SerializeToString()


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)


FORMS = {
    "a.jsonl": LINES,
    "spaced.jsonl": "\ufeff\n" + LINES.replace("\n", "\r\n  \r\n"),
    "lines.json": LINES,
    "array.jsonl": json.dumps(GIVEN),
    "array.json": json.dumps(GIVEN, indent=2),
    "instances.json": json.dumps({"signature_name": "serving_default", "instances": GIVEN}),
    "bodies.jsonl": "\n".join(json.dumps({"instances": [row]}) for row in GIVEN),
    "inputs.json": json.dumps({"inputs": COLUMNS}),
    "columns.json": json.dumps({key.lower(): [row[key] for row in ROWS] for key in ROWS[0]}),
    "text.jsonl": LINES.replace("31", '"31"')
    .replace("-4", "-4.0")
    .replace("city", " City")
    .replace('"007"', '{"b64":"MDA3"}'),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "a.npz": saved(np.savez_compressed, **COLUMNS),
    "structured.npy": saved(np.save, np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS))),
    "a.parquet": saved(lambda file: parquet.write_table(pa.table(COLUMNS), file)),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_one_table(run, name):
    assert run(name, FORMS[name]) == ROWS
    assert run("-", FORMS[name]) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES.replace("2.0", "null"), "line 2, column 'score': the cell is empty"),
        ("a.jsonl", LINES.replace("-4", "0.5"), "line 2, column 'age': '0.5' is not a whole number"),
        ("a.jsonl", LINES.replace("1.5", "[1, 2]"), "line 1, column 'score': its shape is [2]"),
        ("a.jsonl", LINES + "{oops}", "line 3, column 2 is not valid JSON"),
        ("a.json", '[{"age": 1},]', "a comma too many"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.npy", saved(np.save, np.array([{}])), "never loaded"),
        ("a.npy", saved(np.save, np.zeros(9))[:-1], "cut short"),
        ("a.npz", FORMS["a.npz"][:-30], "cannot read"),
        ("a.parquet", FORMS["a.parquet"][:-30], "cannot read"),
        ("a.jsonl.gz", FORMS["a.jsonl.gz"][:-9], "cannot read"),
        ("a.xlsx", b"PK\x03\x04", "save it as CSV"),
        ("absent.csv", None, "No such file"),
    ],
    ids=range(13),
)
def test_faults_are_named(run, name, content, message):
    assert message in run.error(name, content)


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install 'unflow[tables]'" in run.error("a.parquet", FORMS["a.parquet"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", "[[1, 2, 3]]"),
        ("a.json", "[1, 2, 3]"),
        ("a.json", '{"x": [1, 2, 3]}'),
        ("a.json", '{"instances": [[1, 2, 3]]}'),
        ("a.json", '{"inputs": [[1, 2, 3]]}'),
        ("a.jsonl", "[1, 2, 3]\n"),
        ("a.jsonl", '{"a": 1, "b": 2, "c": 3}\n'),
        ("a.npy", saved(np.save, np.array([[1, 2, 3]], ">f8"))),
        ("a.npy", saved(np.save, [1, 2, 3])),
        ("a.npz", saved(np.savez, [[1, 2, 3]])),
        ("a.parquet", saved(lambda file: parquet.write_table(pa.table({"x": [[1, 2, 3]]}), file))),
    ],
    ids=range(11),
)
def test_one_vector(run, name, content):
    assert run(name, content, "--signature=vector") == [{"X": [1, 2, 3]}]


def test_a_request_picks_its_signature(run):
    body = '{"signature_name": "vector", "instances": [[1, 2, 3]]}'
    assert run("a.json", body) == [{"X": [1, 2, 3]}]
    assert "is for the signature 'vector'" in run.error("a.json", body, "--signature=total")


def test_rows_of_different_lengths_are_never_padded(run):
    ids = [[1, 2], [3, 4], [5], [], [6, 7]]
    assert [row["IDS"] for row in run("a.jsonl", "\n".join(map(json.dumps, ids)), "--signature=ids")] == ids


def test_fixed_batch_sizes_and_scalars(run):
    x = np.arange(15.0).reshape(5, 3)
    assert [row["X"] for row in run("a.npy", saved(np.save, x), "--signature=pairs")] == x.tolist()
    assert run("a.csv", "a,b\n1,TRUE\n2,0\n", "--signature=scalars") == [{"A": 1, "B": True}, {"A": 2, "B": False}]
    rows = run("a.csv", "a,b,c,rate\n1,2,3,4\n1,2,3,4\n1,2,3,5\n", "--signature=scaled")
    assert rows == [{"X": [1, 2, 3], "RATE": rate} for rate in (4, 4, 5)]


def test_outputs_without_rows(run):
    assert run("a.csv", "1,2,3\n4,5,6\n", "--signature=total") == [{"total": 6}, {"total": 15}]
    assert run("a.npy", saved(np.save, np.ones((2, 3))), "--signature=total") == [{"total": 6}]


def test_the_models_error_names_the_row(run):
    assert "a.csv, row 3\n" in run.error("a.csv", "i\n0\n2\n1\n", "--signature=pick")


@pytest.mark.parametrize("order", "CF")
def test_large_arrays_are_read_in_slices(mirror, tmp_path, monkeypatch, order):
    monkeypatch.setattr(arrays, "TABLE_BYTES", 100)
    x = np.arange(9000.0).reshape(-1, 3).copy(order)
    np.savez(tmp_path / "a.npz", x=x, id=np.arange(3000))
    batches = list(read_batches(unflow.load(mirror).signatures["vector"], tmp_path / "a.npz", keep=["id"]))
    assert [batch.rows for batch in batches] == [1024, 1024, 952]
    np.testing.assert_array_equal(np.concatenate([batch.feeds["x"] for batch in batches]), x)
    assert batches[-1].kept["id"][-1] == 2999


def test_lines_of_text(run):
    lines = ["text, with a comma", "", " [padded] "]
    for name in ("a.txt", "-"):
        given = lines[1:] if name == "-" else lines
        options = ["--format=lines"] * (name == "-")
        assert [row["TEXT"] for row in run(name, "\r\n".join(given), "--signature=text", *options)] == given
    assert run("-", "[CLS] good\nbad\n", "--signature=text") == [{"TEXT": "[CLS] good"}, {"TEXT": "bad"}]


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_records(run, tmp_path, compression):
    records = [example(**row) for row in GIVEN]
    write_records(tmp_path / "part-0", records, compression)
    assert list(read_records(tmp_path / "part-0")) == records
    assert run("part-0", None) == ROWS
    parsed = run("part-0", None, "--signature=examples", "--keep=score")
    assert [(row["AGE"], row["CITY"], row["score"]) for row in parsed] == [(31, ["007"], 1.5), (-4, ["Zürich"], 2)]


def test_a_plain_record_whose_length_looks_like_gzip(tmp_path):
    write_records(tmp_path / "a", [bytes(0x8B1F)])
    assert list(read_records(tmp_path / "a")) == [bytes(0x8B1F)]


def test_any_damage_to_a_record_is_found(tmp_path):
    write_records(path := tmp_path / "a", [b"first"])
    whole = path.read_bytes()
    for at in range(1, len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(unflow.UnflowError):
                list(read_records(path))


def test_a_table_feeds_examples(run, mirror, tmp_path):
    long = "x" * 200
    text = f'Age,city,point,tags\n-4,007,1 2,"[""a"",""b""]"\n300,,,one\n5,{long},"[3,4]",\n'
    assert run("a.csv", text, "--signature=examples") == [
        {"AGE": -4, "CITY": ["007"], "POINT": [1, 2], "TAGS": 2},
        {"AGE": 300, "CITY": ["nowhere"], "POINT": [7, 8], "TAGS": 1},
        {"AGE": 5, "CITY": [long], "POINT": [3, 4], "TAGS": 0},
    ]
    (batch,) = read_batches(unflow.load(mirror).signatures["examples"], tmp_path / "a.csv")
    expected = example(age=-4, city="007", point=[1.0, 2.0], tags=["a", "b"])
    assert tf.train.Example.FromString(batch.feeds["examples"][0]) == tf.train.Example.FromString(expected)
    assert "row 2, column 'age': the cell is empty" in run.error("a.csv", "age,city\n,a\n", "--signature=examples")
    body = '{"context": {"city": "Oslo"}, "examples": [{"age": 1}]}'
    assert run("a.json", body, "--signature=examples")[0]["CITY"] == ["Oslo"]


def test_images(run, tmp_path):
    (tmp_path / "photos/more").mkdir(parents=True)
    (tmp_path / "photos/notes.txt").touch()
    rng = np.random.default_rng(0)
    images = {"a.PNG": rng.integers(0, 256, (9, 5, 3), np.uint8), "more/é.png": np.ones((4, 6, 3), np.uint8)}
    for name, pixels in images.items():
        Image.fromarray(pixels).save(tmp_path / "photos" / name)
    rows = run("photos", None, "--signature=image", "--pixel-range=-1,1")
    assert [row["file"] for row in rows] == list(images)
    for row, pixels in zip(rows, images.values()):
        np.testing.assert_allclose(row["IMAGE"], tf.image.resize(pixels, (4, 6)) / 127.5 - 1, atol=1e-5)
    assert [row["IMAGE"] for row in run("photos", None, "--signature=any_image")] == [
        x.tolist() for x in images.values()
    ]
    assert "b64" in run("photos/a.PNG", None, "--signature=text")[0]["TEXT"]
    assert "cannot read the image" in run.error("photos/b.jpg", b"no image", "--signature=image")


def test_sounds(run, tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "w") as sound:
        sound.setparams((2, 2, 16000, 0, "NONE", ""))
        sound.writeframes(np.array([[16384, 0], [-32768, -32768]], "<i2").tobytes())
    assert run("a.wav", None, "--signature=sound") == [{"file": "a.wav", "SOUND": [0.25, -1, 0, 0, 0, 0]}]
    assert run("a.wav", None, "--signature=waveform") == [{"file": "a.wav", "SOUND": [0.25, -1]}]
