"""What this machine offers to generated code."""

import math
import os
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__ as features

from unflow.core.errors import InvalidArgumentError

# The instruction sets that code is generated for, best first, each with the CPU features that it needs.
INSTRUCTION_SETS = {
    "avx512": ("AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ", "FMA3"),
    "avx2": ("AVX2", "FMA3"),
    "sse4": ("SSE42",),
    "neon": ("ASIMD",),
}


def instruction_set() -> str | None:
    """The best one that the CPU has, or the one that UNFLOW_ISA names."""
    offered = [name for name, needed in INSTRUCTION_SETS.items() if all(map(features.get, needed))]
    chosen = os.environ.get("UNFLOW_ISA", "").lower()
    if chosen and chosen not in offered:
        raise InvalidArgumentError(f"UNFLOW_ISA is '{chosen}', but this CPU has only: {', '.join(offered)}")
    return chosen or next(iter(offered), None)


def has_byte_products(instructions: str | None) -> bool:
    """Whether the CPU adds to that instruction set a dot product of four bytes."""
    return bool(features.get({"avx512": "AVX512VNNI", "neon": "ASIMDDP"}.get(instructions or "")))


@cache
def default_threads() -> int:
    """The cores that this process may use, within its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    root = Path("/sys/fs/cgroup")
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (root / files[0]).exists():
            quota, period = " ".join((root / name).read_text() for name in files).split()
            return min(cores, math.ceil(int(quota) / int(period))) if quota.isdecimal() else cores
    return cores
