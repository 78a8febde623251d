"""Times a signature: its calls, and the steps inside one."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from unflow.api import Signature
from unflow.backends.native import gauges
from unflow.backends.native.codegen.target import TARGETS
from unflow.runtime import machine
from unflow.runtime.profiling import Profiler, Step

FEWEST_CALLS = 5


class Latency(NamedTuple):
    calls: int
    median: float
    fastest: float
    p99: float


class Profile(NamedTuple):
    steps: list[Step]
    limits: gauges.Limits | None


def latency(call: Callable[[], Any], seconds: float) -> Latency:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < FEWEST_CALLS:
        call()
        times.append(time.perf_counter() - start)
    times.sort()
    return Latency(len(times), statistics.median(times), times[0], times[len(times) * 99 // 100])


def profile(signature: Signature, feeds: Mapping[str, Any], seconds: float) -> Profile:
    ready, arguments = signature.program_for(feeds)
    profiler = Profiler(ready.program.function, ready.run.host)
    name = machine.instruction_set()
    limits = gauges.measure(TARGETS[name], ready.run.host.threads) if name else None
    profiler(arguments)
    profiler.restart()
    calls = latency(lambda: profiler(arguments), seconds).calls
    return Profile(list(profiler.steps(calls, limits.ticks_a_second if limits else 1)), limits)
