import pytest

from unflow.core.errors import InvalidArgumentError
from unflow.serve.memory import Pressure, Reading, Threshold, read_cgroup


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (
            "0::/",
            {"memory.max": "1000\n", "memory.current": "700", "memory.stat": "anon 1\ninactive_file 200"},
            (1000, 500),
        ),
        ("0::/a", {"a/memory.max": "max\n"}, (10240, 4096)),
        (
            "0::/pod/own",
            {"pod/own/memory.max": "max", "pod/memory.max": "900", "pod/memory.current": "100"}
            | {"pod/memory.stat": "inactive_file 200"},
            (900, 0),
        ),
        (
            "4:memory:/outside/view\n0::/",
            {"memory/memory.limit_in_bytes": "1000", "memory/memory.usage_in_bytes": "700"}
            | {"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300"},
            (1000, 400),
        ),
        ("4:cpu,memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, (10240, 4096)),
    ],
    ids=["v2", "v2 unlimited", "v2 parent", "v1", "v1 unlimited"],
)
def test_working_set(tmp_path, membership, files, expected):
    write(tmp_path / "proc", {"self/cgroup": membership, "meminfo": "MemTotal:   10 kB\nMemAvailable:    6 kB\n"})
    write(tmp_path / "cgroup", files)
    assert read_cgroup(tmp_path / "proc", tmp_path / "cgroup") == expected


def follow(pressure, available_by_time):
    return [
        (pressure.observe(Reading(1000, 1000 - left), now), pressure.active) for now, left in available_by_time.items()
    ]


def test_hard_acts_at_once_and_the_condition_outlasts_it():
    steps = follow(Pressure(Threshold(100), transition_period=10), {0: 100, 1: 99, 2: 100, 10: 100, 11: 100})
    assert steps == [(None, False), ("hard", True), (None, True), (None, True), (None, False)]


def test_soft_must_hold_without_a_break():
    pressure = Pressure(Threshold(10), Threshold(percent=20), grace_period=5)
    steps = follow(pressure, {0: 150, 4: 150, 5: 200, 6: 150, 10: 150, 11: 150})
    assert steps == [(None, True), (None, True), (None, False), (None, True), (None, True), ("soft", True)]


def test_minimum_reclaim_counts_only_once_a_threshold_has_fired():
    steps = follow(Pressure(Threshold(100), minimum_reclaim=Threshold(50)), {0: 120, 1: 90, 2: 149, 3: 150, 4: 120})
    assert [threshold for threshold, _ in steps] == [None, "hard", "hard", None, None]


def test_thresholds_are_written_as_the_kubelet_writes_them():
    assert Threshold.parse("memory.available<1Ki").of(5000) == 1024
    assert Threshold.parse("10%").of(5000) == 500
    assert [Pressure().floor(size) for size in (1000, 2**40)] == [100, 100 * 2**20]
    for wrong in ("nodefs.available<10%", "100%", "much"):
        with pytest.raises(InvalidArgumentError):
            Threshold.parse(wrong)
