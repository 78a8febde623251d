"""Keeps the versions that are served in step with the config and the disk, and takes each request to its own."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unflow.core.errors import InvalidArgumentError
from unflow.formats.locate import locate
from unflow.formats.schema import Message
from unflow.serve import inference, logs, metrics, storage
from unflow.serve.config import ModelConfig
from unflow.serve.errors import ServingError, as_serving_error
from unflow.serve.execution import remaining
from unflow.serve.residency import Residency
from unflow.serve.servable import Servable, compile_apart
from unflow.serve.versions import Entry, Version

_SETTLE = 0.2  # seconds for which a new version's files must stay the same
_REMOVED_KEPT = 100


class Target(NamedTuple):
    name: str
    version: int | None = None
    label: str | None = None


class Repository:
    def __init__(self, residency: Residency) -> None:
        self.residency, self.settings = residency, residency.settings
        self.entries: dict[str, Entry] = {}
        self.serving = False  # the ports are open
        self._jobs: set[asyncio.Task[None]] = set()
        self._compiling = asyncio.Lock()
        self._aborted: set[asyncio.Task[Any]] = set()

    def resolve(self, target: Target) -> Version:
        name, number, label = target
        entry = self.entries.get(name)
        if label is not None:
            if entry is None or entry.removed or label not in entry.config.labels:
                raise InvalidArgumentError(f"Unrecognized servable version label: {label}")
            number = entry.config.labels[label]
        version = None if entry is None else entry.latest if number is None else entry.versions.get(number)
        # One that has just failed to wake keeps its requests until a stand-in is known.
        if version is None or (version.state != "AVAILABLE" and not (version.error and version.is_waking)):
            if not name:
                raise InvalidArgumentError("Missing ModelSpec")
            wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
            raise ServingError("NOT_FOUND", f"Servable not found for request: {wanted}")
        return version

    async def call[T](
        self,
        target: Target,
        handler: Callable[[Servable, Any, float | None], Awaitable[T]],
        request: Any,
        deadline: float | None,
        labels: tuple[str, str],
    ) -> T:
        """Run a request on its version, which stays in memory meanwhile. `labels` are the API and the entry point."""
        start, task, status = time.monotonic(), asyncio.current_task(), "OK"
        try:
            version = self.resolve(target)
            version.requests.add(task)
            try:
                while version.servable is None and not await self._wake(version, deadline):
                    version.requests.discard(task)
                    version = self.resolve(target)
                    version.requests.add(task)
                assert version.servable is not None
                result = await handler(version.servable, request, deadline)
            finally:
                version.requests.discard(task)
                version.last_used = now = time.monotonic()
            metrics.request_latency.observe((target.name, *labels), (now - start) * 1e6)
            return result
        except asyncio.CancelledError:
            status = "UNAVAILABLE" if task in self._aborted else "CANCELLED"
            if task is None or task not in self._aborted:
                raise
            task.uncancel()
            raise ServingError(status, "the server is shutting down") from None
        except Exception as error:
            status = as_serving_error(error).code
            raise
        finally:  # a name that clients make up must not grow the metrics
            metrics.requests.add((target.name if target.name in self.entries else "", status))

    def statuses(self, target: Target) -> list[dict[str, Any]]:
        entry = self.entries.get(target.name)
        if entry is None or not entry.versions:
            raise ServingError("NOT_FOUND", f"Could not find any versions of model {target.name}")
        if target.version is None:
            return entry.statuses()
        if target.version not in entry.versions:
            raise ServingError("NOT_FOUND", f"Could not find version {target.version} of model {target.name}")
        return [entry.versions[target.version].status()]

    async def signature_defs(self, version: Version) -> Message:
        if version.signature_defs is None:
            options = self.settings.load_options
            version.signature_defs = await asyncio.to_thread(inference.signature_defs, version.files.path, options)
        return version.signature_defs

    def current(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if not entry.removed]

    def check_labels(self, models: Sequence[ModelConfig]) -> None:
        for model in models:
            entry = self.entries.get(model.name) or Entry(ModelConfig(model.name, model.base_path))
            available = {version.number for version in entry.available()}
            for label, number in model.labels.items():
                before = entry.config.labels.get(label)
                excused = before is None and self.settings.allow_version_labels_for_unavailable_models
                if number not in available and number != before and not excused:
                    message = f"label {label} names version {number} of model {model.name}, which is not available"
                    raise ServingError("FAILED_PRECONDITION", message)

    async def configure(self, models: Sequence[ModelConfig]) -> None:
        """Serve exactly these models. Returns once each has been tried."""
        names = {model.name for model in models}
        changed = []
        for entry in self.current():
            if entry.config.name not in names:
                entry.removed = True
                changed.append(entry)
        for model in models:
            entry = self.entries.setdefault(model.name, Entry(model, removed=True))
            if entry.removed or entry.config != model:
                entry.config, entry.removed = model, False
                changed.append(entry)

        async def bring_in_step(entry: Entry) -> None:
            await self._reconcile(entry)
            while entry.settling:
                await self._reconcile(entry)

        await asyncio.gather(*map(bring_in_step, changed))
        for name in [name for name, entry in self.entries.items() if entry.removed][:-_REMOVED_KEPT]:
            del self.entries[name]

    def poll(self) -> None:
        for entry in self.current():
            if not entry.lock.locked():
                self._spawn(self._reconcile(entry))

    async def drain(self, models: Sequence[str], seconds: float) -> None:
        """Wait for these models' requests, and answer UNAVAILABLE to those that outlast the time."""
        end = time.monotonic() + seconds
        versions = [version for name in models for version in self.entries[name].versions.values()]
        while any(version.requests for version in versions) and time.monotonic() < end:
            await asyncio.sleep(0.01)
        for task in {task for version in versions for task in version.requests if task}:
            self._aborted.add(task)
            task.cancel()

    async def _reconcile(self, entry: Entry) -> None:
        async with entry.lock:
            entry.settling, config = False, entry.config
            try:
                found = {} if entry.removed else await asyncio.to_thread(storage.versions, config)
            except OSError as error:  # a mount that is gone for a while must not unload anything
                return self._report(entry, f"cannot read {config.base_path}: {error.strerror}")
            if not entry.removed:
                self._report(entry, "" if found else f"no version to serve under {config.base_path}")
            chosen: set[int] = set()
            for number in sorted(found, reverse=True):
                if len(chosen) != config.latest and await self._bring_up(entry, number, found[number]):
                    chosen.add(number)
            for version in list(entry.versions.values()):
                if version.state == "AVAILABLE" and version.number not in chosen and (chosen or not found):
                    self._retire(entry, version)
                elif version.error and version.number not in found:
                    del entry.versions[version.number]

    def _report(self, entry: Entry, problem: str) -> None:
        if problem and problem != entry.problem:
            logs.warning("NoVersions", f"model {entry.config.name}: {problem}", model=entry.config.name)
        entry.problem = problem

    async def _bring_up(self, entry: Entry, number: int, path: Path) -> bool:
        """Load the version if it is new, has changed, or is due for another try. True if it is available."""
        files = await asyncio.to_thread(storage.look_at, path)
        old = entry.versions.get(number)
        serving = old if old and old.state == "AVAILABLE" else None
        if serving:
            has_state = serving.servable and serving.servable.stateful and serving.files.path == path
            if files in (serving.files, serving.rejected) or not files.stamps or has_state:
                return True
        failures = old.failures if old and old.error and old.files == files else 0
        if old and failures and (failures > self.settings.max_num_load_retries or time.monotonic() < old.retry_at):
            return False
        if self.serving:
            await asyncio.sleep(_SETTLE)
            if files != await asyncio.to_thread(storage.look_at, path):
                entry.settling = True
                return serving is not None
        version = Version(entry.config.name, number, files, failures=failures)
        if not serving:
            entry.versions.pop(number, None)  # ended versions are forgotten in the order of this table
            entry.versions[number] = version
        try:
            await self._load(entry, version)
        except Exception as error:
            self._fail(version, error)
            if serving:
                serving.rejected = files
            return serving is not None
        version.state, entry.versions[number] = "AVAILABLE", version
        entry.update()
        if serving:
            self._retire(entry, serving)
        logs.event(
            "Available", f"model {version.model}, version {number}, is available", model=version.model, version=number
        )
        return True

    async def _load(self, entry: Entry, version: Version) -> None:
        path = version.files.path
        await asyncio.to_thread(locate, path)
        if not all(entry.config.allows(file) for file, _, _ in version.files.stamps):
            raise ServingError("PERMISSION_DENIED", f"{path} links to files outside the model roots")
        if self.settings.load_on_demand and not any(other.servable for other in entry.available()):
            version.note = "not in memory; it loads on its first request"
            return
        if self.serving:
            async with self._compiling, self.residency.turn(path):
                await compile_apart(path, self.settings.load_options)
        await self.residency.load(version)

    def _fail(self, version: Version, error: Exception) -> None:
        logs.if_unexpected(error)
        version.state, version.error = "END", as_serving_error(error)
        version.failures += (
            version.error.code != "UNAVAILABLE" or not version.failures
        )  # want of memory is tried forever
        version.retry_at = time.monotonic() + self.settings.load_retry_interval_micros / 1e6
        message = f"model {version.model}, version {version.number}, failed to load: {version.error}"
        logs.warning("LoadFailed", message, model=version.model, version=version.number)

    async def _wake(self, version: Version, deadline: float | None) -> bool:
        """Bring an available version into memory. False if it is broken, and another has taken its place."""
        if version.waking is None or not version.is_waking:
            version.waking = self._spawn(self._load_again(version))
        with self.residency.executor.place():
            async with asyncio.timeout(remaining(deadline)):
                await asyncio.shield(version.waking)
        return version.servable is not None

    async def _load_again(self, version: Version) -> None:
        entry = self.entries[version.model]
        try:
            await self.residency.load(version)
        except Exception as error:
            if as_serving_error(error).code == "UNAVAILABLE":
                raise
            self._fail(version, error)
            await self._reconcile(entry)
            entry.update()
            if entry.latest is None:
                raise entry.failure() from None

    def _retire(self, entry: Entry, version: Version) -> None:
        async def finish() -> None:
            while version.requests or version.is_waking:
                await asyncio.sleep(0.01)
            await self.residency.unload(version)
            version.state, version.note, version.signature_defs = "END", "", None
            entry.update()
            message = f"model {version.model}, version {version.number}, is unloaded"
            logs.event("Unloaded", message, model=version.model, version=version.number)

        version.state = "UNLOADING"
        entry.update()
        self._spawn(finish())

    def _spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task
