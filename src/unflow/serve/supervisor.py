"""Starts the workers, replaces one that dies, and passes signals on. It never loads a model itself."""

import asyncio
import multiprocessing
import os
import signal
import socket
import ssl
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.serve import logs
from unflow.serve.board import Board
from unflow.serve.settings import Settings

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_STABLE = 10  # seconds that a worker must live for its successor to start at once
_MAX_BACKOFF = 10
_KILL_MARGIN = 3  # seconds past the grace period


@dataclass
class _Slot:
    index: int
    process: BaseProcess | None = None
    started: float = 0
    backoff: float = 0
    next_start: float = 0


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT, once the requests have drained."""
    _check_tls(settings)
    with ExitStack() as stack:
        if settings.port:
            # gRPC lets any process share its port, so take it alone first to learn that nobody else has it.
            reserved = stack.enter_context(_bind(settings, settings.port))
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        listener = stack.enter_context(_bind(settings, settings.rest_api_port)) if settings.rest_api_port else None
        board = stack.enter_context(closing(Board()))
        _Supervisor(settings, listener, board).run()


def _bind(settings: Settings, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise InvalidArgumentError(f"cannot listen on {settings.address(port)}: {error.strerror}") from None
    return bound


def _check_tls(settings: Settings) -> None:
    if settings.tls_cert:
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=settings.tls_client_ca)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except ssl.SSLError as error:
            raise InvalidArgumentError(f"the TLS files are not matching, unencrypted PEM: {error.strerror}") from None


class _Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket | None, board: Board) -> None:
        self.settings, self.listener, self.board = settings, listener, board
        self.slots = [_Slot(index) for index in range(settings.workers)]
        self.reports, self.reporter = multiprocessing.Pipe(duplex=False)
        self.received: int | None = None
        self.has_served = False

    def run(self) -> None:
        previous = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
        try:
            while self.received is None:
                for slot in self.slots:
                    if slot.process is None and time.monotonic() >= slot.next_start:
                        self._start(slot)
                wait([self.reports, *(process.sentinel for process in self._processes())], timeout=0.05)
                self._read_reports()
                for slot in self.slots:
                    if slot.process and slot.process.exitcode is not None and self.received is None:
                        self._bury(slot, slot.process.exitcode)
        finally:
            self._stop()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _frame: Any) -> None:
        if self.received == number == signal.SIGINT:  # a second Ctrl-C does not wait
            for process in self._processes():
                process.kill()
        self.received = number

    def _processes(self) -> list[BaseProcess]:
        return [slot.process for slot in self.slots if slot.process]

    def _start(self, slot: _Slot) -> None:
        arguments = (self.settings, self.listener, self.board, slot.index, self.reporter)
        slot.process = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # until the child has dropped this process's handlers
        try:
            slot.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        slot.started = time.monotonic()

    def _read_reports(self) -> None:
        while self.reports.poll():
            failure = self.reports.recv_bytes().decode()
            if failure and not self.has_served:
                raise UnflowError(failure)
            if failure:
                logs.warning("WorkerFailed", failure)
            self.has_served = True

    def _bury(self, slot: _Slot, status: int) -> None:
        self._read_reports()
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        if not self.has_served:
            raise UnflowError(f"a worker {how} before it could serve")
        now = time.monotonic()
        slot.backoff = 0 if now - slot.started > _STABLE else min(2 * slot.backoff or 0.1, _MAX_BACKOFF)
        slot.process, slot.next_start = None, now + slot.backoff
        logs.warning("WorkerReplaced", f"worker {slot.index} {how}; starting another", worker=slot.index)

    def _stop(self) -> None:
        if self.listener:
            self.listener.close()  # or connections would queue for nobody once the workers have closed theirs
        for process in self._processes():
            if process.is_alive() and process.pid:
                os.kill(process.pid, self.received or signal.SIGINT)
        end = time.monotonic() + self.settings.shutdown_grace_period + _KILL_MARGIN
        for process in self._processes():
            process.join(max(end - time.monotonic(), 0))
            process.kill()
            process.join()


def _work(settings: Settings, listener: socket.socket | None, board: Board, slot: int, reporter: Connection) -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log is not JSON
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # this process forks only to execute
    import uvloop

    from unflow.serve.worker import Worker  # gRPC must not be imported before the fork

    async def main() -> None:
        status = 1
        try:
            await Worker(settings, listener, board, slot).run(lambda: reporter.send_bytes(b""))
            status = 0
        except UnflowError as error:
            reporter.send_bytes(str(error).encode(errors="replace"))
        except Exception as error:
            logs.if_unexpected(error)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0)  # lets a compiler that is still running be killed
        os._exit(status)  # a thread that is past its deadline must not hold up the exit

    uvloop.run(main())
