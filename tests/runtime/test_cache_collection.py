import fcntl
import os
import shutil
import time
from pathlib import Path

import pytest

from unflow.core.errors import InvalidArgumentError
from unflow.runtime import cache_collection
from unflow.runtime.cache_collection import Policy, collect, collect_after_write, entries, in_use

DAY = 86400


def fill(directory, **ages):
    for name, age in ages.items():
        path = directory / f"{name}.entry"
        path.write_bytes(bytes(100))
        os.utime(path, (time.time() - age,) * 2)


def names(directory):
    return "".join(sorted(path.stem for path in directory.glob("*.entry")))


def test_nothing_goes_below_the_high_threshold(tmp_path):
    fill(tmp_path, a=900, b=800, c=700, d=600)
    assert not collect(tmp_path, Policy(max_size=471, low_threshold=10)).removed


def test_least_recently_used_go_until_the_low_threshold(tmp_path):
    fill(tmp_path, a=600, b=900, c=700, d=800)
    result = collect(tmp_path, Policy(max_size=470, low_threshold=50))
    assert [entry.path.stem for entry in result.removed] == ["b", "d"]
    assert (names(tmp_path), result.shortfall) == ("ac", 0)


def test_young_and_open_entries_stay_and_the_shortfall_is_told(tmp_path):
    fill(tmp_path, a=99 * DAY, b=900, c=10)
    with (tmp_path / "a.entry").open() as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        assert [in_use(entry) for entry in entries(tmp_path)] == [True, False, False]
        result = collect(tmp_path, Policy(max_size=100, low_threshold=50))
    assert (names(tmp_path), result.shortfall) == ("ac", 150)


def test_an_entry_used_during_the_pass_stays(tmp_path, monkeypatch):
    fill(tmp_path, a=900, b=800)
    listed = entries(tmp_path)
    (tmp_path / "a.entry").touch()
    monkeypatch.setattr(cache_collection, "entries", lambda _: listed)
    collect(tmp_path, Policy(max_size=1))
    assert names(tmp_path) == "a"


def test_maximum_age_applies_at_any_usage_and_zero_turns_it_off(tmp_path):
    fill(tmp_path, a=31 * DAY, b=29 * DAY)
    assert not collect(tmp_path, Policy(max_age=0, max_size=1, high_threshold=100)).removed
    collect(tmp_path)
    assert names(tmp_path) == "b"


def test_a_full_disk_shrinks_the_capacity(tmp_path, monkeypatch):
    fill(tmp_path, a=900, b=800, c=700, d=600)
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    collect(tmp_path)
    assert names(tmp_path) == "bcd"


def test_a_failed_removal_is_noted_and_the_pass_goes_on(tmp_path, monkeypatch):
    fill(tmp_path, a=900, b=800)

    def unlink(path):
        if path.stem == "a":
            raise PermissionError(13, "Permission denied")
        os.unlink(path)

    monkeypatch.setattr(Path, "unlink", unlink)
    assert collect(tmp_path, Policy(max_size=1)).failures == ["a.entry: Permission denied"]
    assert names(tmp_path) == "a"


def test_only_entries_and_abandoned_drafts_are_touched(tmp_path):
    for name, age in {".unflow-old": 2 * DAY, ".unflow-new": 5, "other": 99 * DAY}.items():
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    collect(tmp_path)
    assert sorted(os.listdir(tmp_path)) == [".unflow-new", "other"]


@pytest.mark.parametrize(
    ("crowd", "size", "since", "stays"),
    [(300, 1, 5, True), (300, 2**30, 5, False), (300, 1, 90, False), (9, 1, 5, False)],
)
def test_small_writes_to_a_crowded_cache_share_a_pass(tmp_path, monkeypatch, crowd, size, since, stays):
    fill(tmp_path, **dict.fromkeys(map(str, range(crowd)), 0))
    collect_after_write(tmp_path, 1)
    fill(tmp_path, expired=99 * DAY)
    later = time.time() + since
    monkeypatch.setattr(time, "time", lambda: later)
    collect_after_write(tmp_path, size)
    assert (tmp_path / "expired.entry").exists() == stays


def test_policy_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("UNFLOW_CACHE_MAX_SIZE", "1.5Gi")
    monkeypatch.setenv("UNFLOW_CACHE_MIN_AGE", "1m30s")
    monkeypatch.setenv("UNFLOW_CACHE_LOW_THRESHOLD", "10")
    assert Policy.from_environment(low_threshold="70%") == Policy(3 * 2**29, 85, 70, 90)


@pytest.mark.parametrize(
    "wrong", [{"low_threshold": "90"}, {"high_threshold": "many"}, {"max_size": "-1"}, {"max_age": "soon"}]
)
def test_a_wrong_policy_is_refused(wrong):
    with pytest.raises(InvalidArgumentError):
        Policy.from_environment(**wrong)
