import csv
import json
import math

import numpy as np
import pytest
from pyarrow import parquet

from unflow.data import scoring

TABLE = "id,a,b,c\n007,1,2,0.1\né,4,nan,-inf\n"
OPTIONS = "--signature=vector", "--keep=id", "--batch-size=1"
X = np.array([[1, 2, 0.1], [4, math.nan, -math.inf]], np.float32)


def read_back(path):
    if path.suffix == ".npz":
        return [name.decode() for name in np.load(path)["id"]], np.load(path)["X"]
    if path.suffix in (".csv", ".tsv"):
        header, *rows = csv.reader(
            path.read_text("utf-8").splitlines(), delimiter="," if path.suffix == ".csv" else "\t"
        )
        assert header == ["id", "X_0", "X_1", "X_2"]
        return [row[0] for row in rows], [list(map(float, row[1:])) for row in rows]
    if path.suffix == ".parquet":
        rows = parquet.read_table(path).to_pylist()
    else:
        rows = (
            json.loads(path.read_bytes()) if path.suffix == ".json" else map(json.loads, path.read_bytes().splitlines())
        )
    return tuple(map(list, zip(*((row["id"], row["X"]) for row in rows))))


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet", "npz"])
def test_results_read_back_exactly(run, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    assert run("a.csv", TABLE, *OPTIONS, "-o", path) == []
    ids, x = read_back(path)
    assert ids == ["007", "é"]
    np.testing.assert_array_equal(np.array(x, np.float32), X)


def test_outputs_without_rows_keep_their_shape_in_npz(run, tmp_path):
    run("a.json", "[[1, 2, 3], [4, 5, 6]]", "--signature=total", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["total"].tolist() == 21


def test_text_never_becomes_a_formula(run, tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", "a=b"]
    rows = "\n".join(json.dumps({"text": text, "=id": text}) for text in texts)
    run("a.jsonl", rows, "--signature=text", "--keep==id", "-o", tmp_path / "out.csv")
    expected = [["'" + text] * 2 for text in texts[:-2]] + [[text] * 2 for text in texts[-2:]]
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [["'=id", "TEXT"], *expected]


@pytest.mark.parametrize("interrupted", [False, True])
def test_an_unfinished_run_leaves_the_output_untouched(run, tmp_path, monkeypatch, interrupted):
    def interrupt(signature, batches, score=scoring.score):
        yield next(score(signature, batches))
        raise KeyboardInterrupt

    if interrupted:
        monkeypatch.setattr(scoring, "score", interrupt)
    (output := tmp_path / "out.csv").write_text("earlier")
    result = run.invoke("a.csv", "a,b,c\n" + "1,2,3\n" * 5000 + "1,x,3\n", "--signature=vector", "-o", output)
    assert result.exit_code == (130 if interrupted else 1)
    assert output.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "out.csv"]


def test_the_output_never_replaces_the_data(run, tmp_path):
    assert "would replace the data" in run.error("a.csv", TABLE, *OPTIONS, "-o", tmp_path / "a.csv")
