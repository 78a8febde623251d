import os
import subprocess
import sys

import numpy as np
import pytest

import unflow
from tests.oracle import BACKENDS
from unflow.runtime import cache

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "k" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: %d } } } }
node { name: "y" op: "Mul" input: "x" input: "k" attr { key: "T" value { type: DT_FLOAT } } }
"""
CALL = """
import sys, unflow
print(unflow.load(sys.argv[1], backend=sys.argv[2])([2.0])["y:0"][0])
print(*(name for name in ("google.protobuf", "unflow.compiler", "unflow.ops", "unflow.passes") if name in sys.modules))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "graph.pbtxt").write_text(GRAPH % 3)
    return path


def call(path):
    return unflow.load(path, backend="numpy")([2.0])["y:0"][0]


def start(path, backend):
    return subprocess.Popen([sys.executable, "-c", CALL, path, backend], stdout=subprocess.PIPE, text=True)


def test_an_entry_comes_back_as_it_was_stored():
    arrays = {"empty": np.zeros((0, 2)), "text": np.array([b"a\0", b""], object), "view": np.arange(6).reshape(2, 3).T}
    cache.store("name", (arrays, b"\xff", float("inf"), None))
    loaded, *rest = cache.load("name")
    assert rest == [b"\xff", float("inf"), None]
    for key, array in arrays.items():
        np.testing.assert_array_equal(loaded[key], array, strict=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_processes_may_race_and_a_restart_imports_no_compiler(path, folder, backend):
    for process in [start(path, backend) for _ in range(2)]:
        assert process.communicate()[0].split()[0] == "6.0"
    assert start(path, backend).communicate()[0].split() == ["6.0"]
    assert [entry.suffix for entry in folder.iterdir()] == [".entry"] * 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:20], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data * 2],
)
def test_a_damaged_entry_is_made_anew(path, folder, damage):
    call(path)
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
        assert cache.load(entry.stem) is None
    assert call(path) == 6
    assert all(cache.load(entry.stem) is not None for entry in folder.iterdir())


def test_a_changed_model_of_the_same_size_and_time_is_noticed(path):
    assert call(path) == 6
    before = path.stat()
    path.write_text(GRAPH % 4)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert call(path) == 8


def test_a_model_that_changes_after_loading_is_not_mixed_up(path):
    call(path)
    model = unflow.load(path, backend="numpy")
    path.write_text(GRAPH % 4)
    with pytest.raises(unflow.InvalidModelError, match="have changed"):
        model([[2.0]])
    path.write_text(GRAPH % 3)
    assert unflow.load(path, backend="numpy")([[2.0]])["y:0"] == 6


def test_entries_are_private_and_others_are_not_trusted(path, folder):
    mask = os.umask(0)
    try:
        call(path)
    finally:
        os.umask(mask)
    entry = next(folder.iterdir())
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    entry.chmod(0o666)
    assert cache.load(entry.stem) is None


def test_a_model_runs_without_a_cache(path, folder):
    folder.write_text("not a folder")
    assert call(path) == 6
    assert folder.read_text() == "not a folder"
