"""Where a call runs: on the event loop if it is known to be short, and otherwise on a thread."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from unflow.core.errors import DeadlineError
from unflow.serve.errors import ServingError

if TYPE_CHECKING:
    from unflow.api import Signature

type Tensors = dict[str, Any]

_SHORT = 500e-6  # seconds; a hand-off to a thread and back costs a good part of this
_PATIENCE = 0.02  # seconds before a call that was thought short starts again on a thread


class Executor:
    """The threads for long calls, and the bound on how many requests may wait."""

    def __init__(self, threads: int, max_queued: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "call")
        self._room = threads + max_queued

    @contextmanager
    def place(self) -> Iterator[None]:
        if self._room <= 0:
            raise ServingError("UNAVAILABLE", "the queue is full")
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1

    async def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await on_thread(partial(function, *arguments), self._pool)


async def on_thread[T](job: Callable[[], T], pool: ThreadPoolExecutor | None = None) -> T:
    """A pool holds its job and result a while past the answer, which could keep an unloaded model in memory."""
    jobs = [job]
    results: list[T] = []
    await asyncio.get_running_loop().run_in_executor(pool, lambda: results.append(jobs.pop()()))
    return results.pop()


def remaining(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()


class Runner:
    """Runs one signature, and learns up to which size of input its calls are short."""

    def __init__(self, signature: Signature, executor: Executor) -> None:
        self.signature, self.executor = signature, executor
        self._short_up_to = -1
        self._slow_calls = 0

    def run_if_short(self, feeds: Tensors) -> tuple[Tensors, float] | None:
        """The outputs and the seconds that they took, or None if the call belongs on a thread."""
        size = 0
        for array in feeds.values():
            size += array.size
        if size > self._short_up_to:
            return None
        start = time.perf_counter()
        try:
            outputs = self.signature.run(feeds, timeout=_PATIENCE)
        except DeadlineError:
            self._short_up_to = size - 1
            return None
        seconds = time.perf_counter() - start
        # One slow call may only mean that the process was not scheduled.
        self._slow_calls = self._slow_calls + 1 if seconds > 2 * _SHORT else 0
        if self._slow_calls > 2:
            self._short_up_to = size - 1
        return outputs, seconds

    async def run(self, feeds: Tensors, deadline: float | None, has_place: bool = False) -> Tensors:
        if timed := self.run_if_short(feeds):
            return timed[0]
        with nullcontext() if has_place else self.executor.place():
            async with asyncio.timeout(remaining(deadline)):
                outputs, seconds = await self.executor.call(self._timed, feeds, deadline)
        if seconds < _SHORT and not self.signature.stateful:  # a call that writes state may have to wait for its lock
            self._short_up_to = max(sum(array.size for array in feeds.values()), self._short_up_to)
        return outputs

    def _timed(self, feeds: Tensors, deadline: float | None) -> tuple[Tensors, float]:
        start = time.thread_time()  # the wall clock would count the wait for the interpreter's lock
        outputs = self.signature.run(feeds, timeout=remaining(deadline))
        return outputs, time.thread_time() - start
