"""Keeps the compile cache bounded, as the kubelet keeps a node's images bounded."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unflow.core.errors import InvalidArgumentError
from unflow.core.quantities import parse_duration, parse_size

_ABANDONED_AFTER = 86400  # seconds; no write takes this long
_CROWDED = 200  # entries, from which listing them takes longer than compiling a small model
_PERIOD = 60  # seconds between the passes over a crowded cache
_SMALL_SHARE = 0.001  # of the size limit


@dataclass(frozen=True)
class Policy:
    """The thresholds are percentages of the capacity. A high threshold of 100, or a maximum age of 0, is off."""

    max_size: int = 10 * 2**30
    high_threshold: int = 85
    low_threshold: int = 80
    min_age: float = 120
    max_age: float = 30 * 86400

    def __post_init__(self) -> None:
        if not 0 <= self.low_threshold <= self.high_threshold <= 100:
            raise InvalidArgumentError(
                f"the cache's thresholds must be 0 <= low <= high <= 100, "
                f"but low is {self.low_threshold} and high is {self.high_threshold}"
            )

    @classmethod
    def from_environment(cls, **overrides: str | None) -> Policy:
        """Each field comes from `overrides`, or else from a variable such as UNFLOW_CACHE_MAX_SIZE."""
        values = {}
        for name, parse in _PARSERS.items():
            if text := overrides.get(name) or os.environ.get(f"UNFLOW_CACHE_{name.upper()}"):
                values[name] = parse(text)
        return cls(**values)


def _parse_percent(text: str) -> int:
    if not text.removesuffix("%").isdecimal():
        raise InvalidArgumentError(f"'{text}' is not a whole percentage")
    return int(text.removesuffix("%"))


_PARSERS: dict[str, Callable[[str], Any]] = {
    "max_size": parse_size,
    "high_threshold": _parse_percent,
    "low_threshold": _parse_percent,
    "min_age": parse_duration,
    "max_age": parse_duration,
}


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    last_used: float


@dataclass
class Collection:
    """What one pass did. `shortfall` is how many bytes it should have freed and could not."""

    removed: list[Entry] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    shortfall: int = 0
    listed: int = 0


def entries(directory: Path) -> list[Entry]:
    """Least recently used first."""
    found = []
    for path in directory.glob("*.entry"):
        with suppress(FileNotFoundError):
            stat = path.stat()
            found.append(Entry(path, stat.st_size, stat.st_mtime))
    return sorted(found, key=lambda entry: entry.last_used)


def capacity(directory: Path, used: int, policy: Policy) -> int:
    """What the cache may grow to: its size limit, or less if the disk has less room."""
    return min(policy.max_size, used + shutil.disk_usage(directory).free) if directory.is_dir() else policy.max_size


def in_use(entry: Entry) -> bool:
    with suppress(FileNotFoundError), entry.path.open("rb") as file:
        return not _lock(file.fileno())
    return False


def collect_after_write(directory: Path, size: int) -> None:
    """In a crowded cache, small writes share a pass."""
    policy, stamp = Policy.from_environment(), directory / "collected"
    with suppress(FileNotFoundError):
        if size < policy.max_size * _SMALL_SHARE and 0 <= time.time() - stamp.stat().st_mtime < _PERIOD:
            return
    if collect(directory, policy).listed >= _CROWDED:
        stamp.touch()


def collect(directory: Path, policy: Policy | None = None) -> Collection:
    """Remove expired entries; then, at the high threshold, the least recently used down to the low one."""
    policy = policy or Policy.from_environment()
    now = time.time()
    listed = entries(directory)
    result = Collection(listed=len(listed))
    kept = [entry for entry in listed if not (0 < policy.max_age < now - entry.last_used and _remove(entry, result))]
    used = sum(entry.size for entry in kept)
    room = capacity(directory, used, policy)
    if policy.high_threshold < 100 and 100 * used >= policy.high_threshold * room:
        excess = used - room * policy.low_threshold // 100
        for entry in kept:
            if excess > 0 and now - entry.last_used >= policy.min_age and _remove(entry, result):
                excess -= entry.size
        result.shortfall = max(excess, 0)
    for scratch in directory.glob(".unflow-*"):  # left by a writer that was killed
        with suppress(OSError):
            if now - scratch.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(scratch)
    return result


def _remove(entry: Entry, result: Collection) -> bool:
    """True if the entry is gone. One that is open, or was used since it was listed, stays."""
    try:
        with entry.path.open("rb") as file:
            if not _lock(file.fileno()) or entry.path.stat().st_mtime != entry.last_used:
                return False
            entry.path.unlink()
    except FileNotFoundError:
        return True
    except OSError as error:
        result.failures.append(f"{entry.path.name}: {error.strerror}")
        return False
    result.removed.append(entry)
    return True


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
