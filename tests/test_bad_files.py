"""Damaged and hostile files end in a result or an UnflowError. scripts/ has the long forms of these checks."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import unflow
from scripts import fuzz
from unflow.formats import schema

ROOT = Path(__file__).parents[1]
WINE = ROOT / "examples/wine/model"
FINDINGS = [
    ("json", b'{"context": {"a": 1}, "examp,les": [{"c": "x"}]}'),
]


@pytest.mark.parametrize(
    ("target", "data"),
    [*FINDINGS, *((target, seed) for target in fuzz.TARGETS for seed in fuzz.seeds(target))],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parsers_raise_only_their_own_errors(target, data):
    for end in {len(data), *range(0, len(data), 9)}:
        with suppress(unflow.UnflowError):
            fuzz.TARGETS[target](data[:end])


def test_seeded_corruptions():
    command = [sys.executable, ROOT / "scripts/corrupt_models.py", WINE, "--count=40"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "error" in done.stdout


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(WINE, tmp_path / "model")


@pytest.mark.parametrize("position", [100, -1], ids=["a weight", "a tensor that no signature reads"])
def test_a_flipped_bit_is_caught_after_a_cached_run(copy, position):
    unflow.load(copy, backend="numpy").default.compile()
    shard = copy / "variables/variables.data-00000-of-00001"
    data = bytearray(shard.read_bytes())
    data[position] ^= 1
    shard.write_bytes(data)
    with pytest.raises(unflow.UnflowError, match="checksum"):
        unflow.load(copy, backend="numpy").default.compile()


def test_a_missing_shard_is_named(copy):
    (copy / "variables/variables.data-00000-of-00001").unlink()
    with pytest.raises(unflow.UnflowError, match="data-00000-of-00001"):
        unflow.load(copy)


def test_an_asset_outside_the_folder(copy):
    (copy.parent / "secret").write_text("secret")
    saved = schema.SavedModel.FromString((copy / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].asset_file_def.add(filename="../../secret", tensor_info={"name": "saver_filename:0"})
    (copy / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(unflow.UnflowError, match="outside the model's folder"):
        unflow.load(copy).default.compile()


def constant(name, dtype, dims, values):
    shape = " ".join(f"dim {{ size: {dim} }}" for dim in dims)
    return f"""node {{ name: "{name}" op: "Const" attr {{ key: "dtype" value {{ type: {dtype} }} }}
        attr {{ key: "value" value {{ tensor {{ dtype: {dtype} tensor_shape {{ {shape} }} {values} }} }} }} }}"""


HOSTILE = {
    "a huge constant": constant("y", "DT_FLOAT", [1 << 21, 1 << 21], "float_val: 1"),
    "a huge fill": constant("dims", "DT_INT32", [2], "int_val: 2097152")
    + constant("one", "DT_FLOAT", [], "float_val: 1")
    + 'node { name: "y" op: "Fill" input: "dims" input: "one" attr { key: "T" value { type: DT_FLOAT } } }',
    "endless recursion": """node { name: "y" op: "f" } library { function {
        signature { name: "f" output_arg { name: "out" type: DT_FLOAT } }
        node_def { name: "again" op: "f" } ret { key: "out" value: "again:out:0" } } }""",
}


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", HOSTILE)
def test_graphs_that_would_exhaust_the_machine(tmp_path, name, backend):
    (tmp_path / "graph.pbtxt").write_text(HOSTILE[name])
    with pytest.raises(unflow.UnflowError, match=r"limit|recurs|itself|deep|memory"):
        unflow.load(tmp_path / "graph.pbtxt", outputs=["y:0"], backend=backend)()


def test_an_unwritable_cache_costs_only_the_caching(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UNFLOW_CACHE_DIR", str(tmp_path / "file/cache"))
    model = unflow.load(WINE)
    assert model({name: [1.0] for name in model.default.inputs})["probabilities"].sum() == pytest.approx(1)


def test_a_full_disk_costs_only_the_caching(tmp_path, monkeypatch):
    monkeypatch.setenv("UNFLOW_CACHE_DIR", str(tmp_path))
    full = "import resource, unflow.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); unflow.cli.main()"
    command = [sys.executable, "-B", "-c", full, "run", WINE, WINE.parent / "wines.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 36), done.stderr
    assert not any(path.stat().st_size for path in tmp_path.iterdir())
