"""One serving process, from loading its models to draining their requests."""

import asyncio
import gc
import os
import signal
import socket
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import numpy as np

from unflow.serve import logs, memory, metrics
from unflow.serve.board import Board
from unflow.serve.errors import ServingError
from unflow.serve.http import http_server
from unflow.serve.reloads import Reloads
from unflow.serve.repository import Repository
from unflow.serve.residency import Residency
from unflow.serve.rest import RestApi
from unflow.serve.rpc import RpcApi
from unflow.serve.settings import Settings

_TICK = 0.2  # seconds between looks at the board and at the supervisor
_LAST_ARRIVALS = 0.1  # seconds for connections that were just accepted to send their requests
_YOUNG_OBJECTS = 10_000  # the default is fewer than the requests in flight hold, which makes each turn collect
_FLUSH = 1  # seconds for the last answers to be written


class Worker:
    def __init__(self, settings: Settings, listener: socket.socket | None, board: Board, slot: int) -> None:
        self.settings, self.listener, self.board, self.slot = settings, listener, board, slot
        self.repository = Repository(Residency(settings, self._measure, board.turn))
        self.reloads = Reloads(self.repository, board, slot)
        self.rest = RestApi(self.repository, self._metrics_text)
        self.rpc = RpcApi(self.repository, self.reloads)
        self.http = http_server(
            self.rest,
            self.rest.shortcut,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ssl_ca_certs=settings.tls_client_ca and str(settings.tls_client_ca),
            ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca else ssl.CERT_NONE,
        )
        self.http.servers = []
        self._stop: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._jobs: list[asyncio.Task[None]] = []

    async def run(self, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._request_stop, self.settings.shutdown_delay)
        loop.add_signal_handler(signal.SIGINT, self._request_stop, 0)
        sys.setswitchinterval(0.001)  # a thread that holds the interpreter keeps the event loop waiting this long
        np.seterr(over="ignore")  # as in TensorFlow, a number too large for a float32 is infinite
        gc.freeze()  # collections then skip the libraries
        gc.set_threshold(_YOUNG_OBJECTS)
        self.board.write(f"process-{self.slot}", os.getpid())
        self._every(_TICK, self._watch_supervisor)
        starting: asyncio.Future[Any] = asyncio.create_task(self._start())
        await asyncio.wait([starting, self._stop], return_when=asyncio.FIRST_COMPLETED)
        if starting.done():
            starting.result()
            on_ready()
            await self._shut_down(await self._stop)

    async def _start(self) -> None:
        settings, repository = self.settings, self.repository
        await self.reloads.start()
        self._every(_TICK, self.reloads.follow)
        self._every(settings.file_system_poll_wait_seconds, self._poll_versions)
        self._every(settings.eviction_monitoring_period, repository.residency.relieve)
        self._every(1, self._post_metrics)
        if (path := settings.model_config_file) and self.slot == 0:
            self._every(settings.model_config_file_poll_wait_seconds, lambda: self.reloads.poll_file(path))
        # The ports stay closed until there is something to serve, since people probe them for readiness.
        while (entries := repository.current()) and not any(entry.latest for entry in entries):
            versions = [version for entry in entries for version in entry.versions.values()]
            given_up = versions and all(version.failures > settings.max_num_load_retries for version in versions)
            if given_up or not (settings.wait_for_models and settings.file_system_poll_wait_seconds):
                raise entries[0].failure()
            await asyncio.sleep(_TICK)
        repository.serving = True
        addresses = [settings.address(settings.port)] if settings.port else []
        if settings.grpc_socket_path and self.slot == 0:
            addresses.append(f"unix:{settings.grpc_socket_path}")
        try:
            await self.rpc.start(addresses)
        except RuntimeError:
            raise ServingError("UNAVAILABLE", f"cannot serve gRPC on {' and '.join(addresses)}") from None
        if self.listener:
            try:
                await self.http.startup([self.listener])
            except OSError as error:  # another process took the port while the models were loading
                raise ServingError("UNAVAILABLE", f"cannot listen on port {settings.rest_api_port}: {error}") from None
        places = [f"gRPC on {address}" for address in addresses]
        places += [f"REST on {settings.address(settings.rest_api_port)}"] if self.listener else []
        logs.event("Serving", f"serving {' and '.join(places)}")

    async def _shut_down(self, delay: float) -> None:
        settings = self.settings
        end = time.monotonic() + settings.shutdown_grace_period
        logs.event("ShuttingDown", f"not ready; accepting requests for another {delay:g} s")
        self.rest.begin_shutdown()
        await self.rpc.begin_shutdown()
        for job in self._jobs:
            job.cancel()
        await asyncio.sleep(min(delay, settings.shutdown_grace_period))
        for server in self.http.servers:
            server.close()
        rpc_stopped = asyncio.create_task(self.rpc.server.stop(max(end - time.monotonic(), 0) + _FLUSH))
        await asyncio.sleep(_LAST_ARRIVALS)
        for models, seconds in shutdown_groups(settings, list(self.repository.entries)):
            await self.repository.drain(models, min(seconds, end - time.monotonic()))
        with suppress(TimeoutError):  # bodies that are still coming in get what is left of the time
            async with asyncio.timeout(max(end - time.monotonic(), 0) + _FLUSH):
                await self.http.shutdown()
        await asyncio.wait([rpc_stopped], timeout=_FLUSH)  # a health watch would hold it up for ever
        logs.event("Stopped", "stopped")

    def _request_stop(self, delay: float) -> None:
        if not self._stop.done():
            self._stop.set_result(delay)

    def _every(self, seconds: float, job: Callable[[], Awaitable[None]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await job()
                except Exception as error:
                    logs.if_unexpected(error)
                    logs.warning("UpkeepFailed", str(error))

        if seconds > 0:
            self._jobs.append(asyncio.create_task(repeat()))

    async def _watch_supervisor(self) -> None:
        if os.getppid() != self.board.owner:
            self._request_stop(0)
            self.board.close()

    async def _poll_versions(self) -> None:
        self.repository.poll()

    async def _post_metrics(self) -> None:
        if self.settings.workers > 1:
            self.board.write(f"metrics-{os.getpid()}", metrics.snapshot())

    def _metrics_text(self) -> bytes:
        if self.settings.workers == 1:
            return metrics.exposition([metrics.snapshot()])
        # Even this worker's figures go by the board, so that no later scrape of another can show less.
        self.board.write(f"metrics-{os.getpid()}", metrics.snapshot())
        return metrics.exposition(self.board.read_all("metrics"))

    def _measure(self) -> memory.Reading | None:
        readings = [reading] if (reading := memory.read_cgroup()) else []
        if budget := self.settings.memory_budget:
            processes = {self.board.owner, os.getpid(), *self.board.read_all("process")}
            readings.append(memory.Reading(budget, memory.proportional_size(processes)))
        return min(readings, key=lambda reading: reading.available, default=None)


def shutdown_groups(settings: Settings, models: list[str]) -> list[tuple[list[str], float]]:
    """Lowest priority first. A model joins the highest group that is not above it, or else the lowest."""
    periods = settings.shutdown_grace_period_by_priority or {0: settings.shutdown_grace_period}
    groups: dict[int, list[str]] = {priority: [] for priority in sorted(periods)}
    for model in models:
        groups[max((p for p in groups if p <= settings.priority(model)), default=min(groups))].append(model)
    return [(members, periods[priority]) for priority, members in groups.items()]
