"""Measures memory, decides when it is short as the kubelet does, and gives it back."""

import ctypes
import gc
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unflow.core.errors import InvalidArgumentError
from unflow.core.quantities import parse_size

PROC = Path("/proc")
_CGROUP_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2: ("memory.max", "memory.current", "inactive_file"),
}


class Reading(NamedTuple):
    capacity: int
    working_set: int

    @property
    def available(self) -> int:
        return self.capacity - self.working_set


class Threshold(NamedTuple):
    size: int = 0
    percent: float = 0

    @classmethod
    def parse(cls, text: str) -> Threshold:
        """`memory.available<200Mi`, or just `200Mi` or `10%`."""
        amount = re.sub(r"^memory\.available[<=]", "", text.strip())
        if not amount.endswith("%"):
            return cls(parse_size(amount))
        if not re.fullmatch(r"\d\d?(\.\d+)?%", amount):
            raise InvalidArgumentError(f"'{text}' is not a percentage below 100")
        return cls(percent=float(amount[:-1]))

    def of(self, capacity: int) -> int:
        return self.size + int(capacity * self.percent / 100)


def read_cgroup(proc: Path = PROC, root: Path = Path("/sys/fs/cgroup")) -> Reading | None:
    """Whichever has least left: the machine, this process's cgroup, or one above it. None off Linux."""
    try:
        machine = _table(proc / "meminfo")
        lines = [line.split(":", 2) for line in (proc / "self/cgroup").read_text().splitlines()]
    except OSError:
        return None
    total = machine["MemTotal"] * 1024
    readings = [Reading(total, total - machine["MemAvailable"] * 1024)]
    paths = {name: Path(path.lstrip("/")) for _, controllers, path in lines for name in controllers.split(",")}
    version, mount, own = (
        (1, root / "memory", paths["memory"]) if "memory" in paths else (2, root, paths.get("", Path()))
    )
    limit_file, usage_file, inactive = _CGROUP_FILES[version]
    for folder in (mount / group for group in (own, *own.parents)):  # in a container, only the mount itself exists
        with suppress(OSError):
            limit = (folder / limit_file).read_text().strip()
            if limit.isdecimal() and int(limit) < total:
                usage = int((folder / usage_file).read_text())
                readings.append(Reading(int(limit), max(0, usage - _table(folder / "memory.stat")[inactive])))
    return min(readings, key=lambda reading: reading.available)


def proportional_size(processes: Iterable[int]) -> int:
    """What the processes hold, with each shared page split among those that map it."""
    total = 0
    for process in processes:
        with suppress(OSError, KeyError):
            total += _table(PROC / str(process) / "smaps_rollup")["Pss"] * 1024
    return total


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", path.read_text(), re.MULTILINE)}


@dataclass
class Pressure:
    """Follows the readings, and says when something must be unloaded and whether the condition is on."""

    hard: Threshold | None = None
    soft: Threshold | None = None
    grace_period: float = 0
    transition_period: float = 0
    minimum_reclaim: Threshold | None = None
    active: bool = False
    _soft_since: float | None = None
    _last_crossed: float = -float("inf")
    _fired: str | None = None

    def floor(self, capacity: int) -> int:
        """The hard threshold. The default is the kubelet's 100 MiB, or a tenth of a smaller capacity."""
        return min(100 * 2**20, capacity // 10) if self.hard is None else self.hard.of(capacity)

    def observe(self, reading: Reading, now: float) -> str | None:
        """The threshold, "hard" or "soft", that calls for an eviction now."""
        reclaim = self.minimum_reclaim.of(reading.capacity) if self.minimum_reclaim else 0
        hard = reading.available < self.floor(reading.capacity) + reclaim * (self._fired == "hard")
        soft = self.soft is not None and (
            reading.available < self.soft.of(reading.capacity) + reclaim * (self._fired == "soft")
        )
        self._soft_since = None if not soft else now if self._soft_since is None else self._soft_since
        if hard or soft:
            self._last_crossed = now
        self.active = hard or soft or now - self._last_crossed < self.transition_period
        overdue = self._soft_since is not None and now - self._soft_since >= self.grace_period
        self._fired = "hard" if hard else "soft" if overdue else None
        return self._fired


def mapped_files(folder: Path) -> set[Path]:
    with suppress(OSError):
        maps = os.fsdecode((PROC / "self/maps").read_bytes())
        return set(map(Path, re.findall(f" ({re.escape(os.path.realpath(folder))}/.*)$", maps, re.MULTILINE)))
    return set()


def trim_heap() -> None:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed memory until it is asked
        trim(0)


def drop_from_page_cache(files: Iterable[Path]) -> None:
    """A file's pages count in the cgroup's working set even once it is unmapped. Those that others map stay."""
    for path in files if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError), path.open("rb") as file:
            with suppress(OSError):
                os.fdatasync(file.fileno())  # pages that are not written yet cannot be dropped
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
