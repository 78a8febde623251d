"""Decides which versions are in memory: loads one when there is room, and unloads idle ones when there is not."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from unflow.core.quantities import format_size
from unflow.runtime import cache
from unflow.serve import inference, logs, memory, metrics
from unflow.serve.errors import ServingError
from unflow.serve.execution import Executor, on_thread
from unflow.serve.memory import Reading
from unflow.serve.servable import Servable
from unflow.serve.settings import CRITICAL, Settings
from unflow.serve.versions import Version

Turn = Callable[[Path], AbstractAsyncContextManager[Any]]

_ROOM_WAIT = 5  # seconds that a load waits for busy models to fall idle


class Residency:
    def __init__(self, settings: Settings, measure: Callable[[], Reading | None], turn: Turn = nullcontext) -> None:
        self.settings, self.turn = settings, turn
        self.executor = Executor(settings.request_threads, settings.max_queued_requests)
        self.pressure = memory.Pressure(
            settings.eviction_hard,
            settings.eviction_soft,
            settings.eviction_soft_grace_period,
            settings.eviction_pressure_transition_period,
            settings.eviction_minimum_reclaim,
        )
        self._measure = measure
        self._reading: Reading | None = None
        self._resident: set[Version] = set()
        self._loading = asyncio.Lock()  # one at a time, so that each sees what the last one took
        self._stuck = False

    async def load(self, version: Version) -> None:
        path, settings = version.files.path, self.settings
        async with self.turn(path), self._loading:
            await self._admit(version)
            start, outcome = time.monotonic(), "fail"
            try:
                servable = await on_thread(
                    partial(Servable, version.model, version.number, path, settings, self.executor)
                )
                if settings.enable_model_warmup:
                    await inference.warm_up(servable, path)
                outcome = "success"
            finally:
                metrics.load_attempts.add((str(path), outcome))
                await asyncio.to_thread(memory.trim_heap)
            metrics.load_latency.add((str(path),), (time.monotonic() - start) * 1e6)
            version.servable, version.note, version.last_used = servable, "", time.monotonic()
            self._resident.add(version)
            metrics.resident.set((), len(self._resident))

    async def unload(self, version: Version) -> None:
        if version not in self._resident:
            return
        mapped = memory.mapped_files(cache.directory())
        self._resident.remove(version)
        metrics.resident.set((), len(self._resident))
        version.servable = None

        def give_back() -> None:
            memory.trim_heap()
            unmapped = mapped - memory.mapped_files(cache.directory())
            memory.drop_from_page_cache([*unmapped, *(path for path, _, _ in version.files.stamps)])

        await asyncio.to_thread(give_back)

    async def relieve(self) -> None:
        """One round of the monitor: unload one idle version at a time, measuring again after each."""
        idle_since = time.monotonic() - self.settings.eviction_monitoring_period
        while threshold := await self._observe():
            victims = [version for version in self._ranked() if not version.requests and version.last_used < idle_since]
            if not victims:
                if not self._stuck:
                    logs.warning("EvictionFailed", "memory is short, and no model is idle", threshold=threshold)
                self._stuck = True
                return
            await self._evict(victims[0], threshold)
        self._stuck = False

    def status(self) -> dict[str, Any]:
        figures = {**self._reading._asdict(), "available": self._reading.available} if self._reading else {}
        return {"pressure": self.pressure.active, **figures}

    async def _admit(self, version: Version) -> None:
        needed, give_up = version.files.size, time.monotonic() + _ROOM_WAIT
        await self._observe()
        if self.pressure.active and self.settings.priority(version.model) < 0:
            raise ServingError("UNAVAILABLE", "memory is short, and the model's priority is below 0")
        while self._reading and self._reading.available - needed < self.pressure.floor(self._reading.capacity):
            # A version never makes way for its own successor, which may turn out to be broken.
            others = [other for other in self._ranked() if other.model != version.model or version.state == "AVAILABLE"]
            if idle := [other for other in others if not other.requests]:
                await self._evict(idle[0], "admission")
            elif others and time.monotonic() < give_up:
                await asyncio.sleep(0.01)
            elif needed > self._reading.available:
                left = format_size(max(self._reading.available, 0))
                raise ServingError(
                    "UNAVAILABLE", f"the model needs {format_size(needed)} of memory, and {left} is left"
                )
            else:
                return
            await self._observe()

    async def _observe(self) -> str | None:
        self._reading = reading = await asyncio.to_thread(self._measure)
        if reading is None:
            return None
        was_active = self.pressure.active
        threshold = self.pressure.observe(reading, time.monotonic())
        metrics.pressure.set((), self.pressure.active)
        metrics.available.set((), reading.available)
        metrics.working_set.set((), reading.working_set)
        if self.pressure.active and not was_active:
            logs.warning("MemoryPressure", f"memory is short: {format_size(reading.available)} is available")
        elif was_active and not self.pressure.active:
            logs.event("MemoryPressureEnded", "memory is no longer short")
        return threshold

    def _ranked(self) -> list[Version]:
        """The first to go comes first. A model with state never goes, since its state would be lost."""
        priority = self.settings.priority
        spare = [v for v in self._resident if v.servable and not v.servable.stateful and priority(v.model) < CRITICAL]
        return sorted(spare, key=lambda version: (priority(version.model), version.last_used))

    async def _evict(self, version: Version, threshold: str) -> None:
        version.note = "unloaded under memory pressure; it loads on its next request"
        metrics.evictions.add((version.model, threshold))
        message = f"unloaded model {version.model}, version {version.number}, for want of memory"
        logs.event("Evicted", message, model=version.model, version=version.number, threshold=threshold)
        await self.unload(version)
