import fcntl
import json

from click.testing import CliRunner

from unflow.cli import cli


def cache(folder, *arguments):
    return CliRunner().invoke(cli, ["cache", *arguments], env={"UNFLOW_CACHE_DIR": str(folder)}, catch_exceptions=False)


def test_a_cache_that_does_not_exist_yet(tmp_path):
    assert "0 entries" in cache(tmp_path / "none").output
    assert "removed 0" in cache(tmp_path / "none", "prune").output


def test_show_and_prune(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.entry").write_bytes(bytes(1024))
    with (tmp_path / "a.entry").open() as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        assert "2 entries, 1 in use\n2.0 KiB of" in cache(tmp_path).output
        assert "removed 0" in cache(tmp_path, "prune", "--max-size=1k").output
        assert "removed 1" in cache(tmp_path, "prune", "--all").output
    assert [entry["name"] for entry in json.loads(cache(tmp_path, "--json").output)["entries"]] == ["a.entry"]
    assert cache(tmp_path, "prune", "--low-threshold=99").exit_code == 1
