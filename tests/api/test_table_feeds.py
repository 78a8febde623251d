import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import unflow
from unflow.api.tables import table_feeds
from unflow.core.specs import TensorSpec
from unflow.formats.tables import as_columns

ROOT = Path(__file__).parents[2]
WINE = ROOT / "examples/wine"
KINDS = pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pa.record_batch])


@KINDS
def test_the_example_model_takes_a_table(make):
    wines = pd.read_csv(WINE / "wines.csv").rename(columns=str.title)
    cultivars = unflow.load(WINE / "model", backend="numpy")(make(wines))["cultivar"]
    assert [name.decode() for name in cultivars] == list(wines["Label"])


@KINDS
@pytest.mark.parametrize("columns", [{"a": [1, 4], "b": [2.5, 5]}, {"x": [[1, 2.5], [4, 5]], "id": ["a", "b"]}])
def test_a_vector(make, columns):
    feeds = table_feeds(as_columns(make(columns)), {"x": TensorSpec(np.dtype("f"), (None, 2))})
    assert feeds["x"].tolist() == [[1, 2.5], [4, 5]]


@KINDS
def test_strings_and_empty_cells(make):
    inputs = {"x": TensorSpec(np.dtype(object), (None, 1))}
    assert table_feeds(as_columns(make({"x": ["007", "é"]})), inputs)["x"].shape == (2, 1)
    with pytest.raises(unflow.UnflowError, match="'x' is empty in row 1"):
        table_feeds(as_columns(make({"x": ["007", None]})), inputs)


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_model_goes_to_worker_processes(start):
    """In a process of its own: one that has imported TensorFlow cannot fork safely."""
    program = f"""
import multiprocessing, unflow
model = unflow.load({str(WINE / "model")!r})
feeds = [{{name: [value] * 5000 for name in model.default.inputs}} for value in (1.0, 9.0)]
expected = [model(each)["probabilities"].tolist() for each in feeds]
with multiprocessing.get_context({start!r}).Pool(1) as pool:
    assert [result["probabilities"].tolist() for result in pool.map(model, feeds)] == expected
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")
def test_scoring_on_a_local_ray(tmp_path):
    # Even with usage statistics off, Ray asks cloud metadata servers where it runs, unless this file tells it.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on every system
    }
    start = "import ray; ray.init('local', num_cpus=2, include_dashboard=False, _node_ip_address='127.0.0.1')\n"
    page = (ROOT / "docs/running.md").read_text("utf-8")
    example = page.partition("## Ray Data")[2].partition("```python\n")[2].partition("```")[0]
    check = (
        "\nrows = scored.take_all(); assert len(rows) == 36 and all(r['cultivar'].decode() == r['label'] for r in rows)"
    )
    command = [sys.executable, "-c", start + example + check]
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True, timeout=240)
