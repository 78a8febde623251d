"""Joins requests along axis 0, and gives each caller what it would have got alone."""

import asyncio
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.serve import logs, metrics
from unflow.serve.config import Batching
from unflow.serve.errors import ServingError
from unflow.serve.execution import Runner, Tensors, remaining

_TRIAL_BATCHES = 4  # so many batches are checked against requests run alone


class _Task(NamedTuple):
    feeds: Tensors
    rows: int
    deadline: float | None
    queued: float
    answer: asyncio.Future[Tensors]


@dataclass
class _Batch:
    tasks: list[_Task] = field(default_factory=list)
    rows: int = 0
    full: asyncio.Event = field(default_factory=asyncio.Event)


class Batcher:
    """Only requests with the same inputs and row shapes share a batch, so no row is ever padded."""

    def __init__(self, runner: Runner, options: Batching) -> None:
        self.signature = runner.signature
        self._runner, self._options = runner, options
        self._open: dict[Hashable, _Batch] = {}
        self._waiting: Counter[Hashable] = Counter()
        self._threads = asyncio.Semaphore(options.num_batch_threads)
        self._jobs: set[asyncio.Task[None]] = set()
        self._trials = _TRIAL_BATCHES
        self._rows_are_independent = True

    async def run(self, feeds: Tensors, deadline: float | None) -> Tensors:
        lengths = {len(array) if array.ndim else 0 for array in feeds.values()}
        rows = lengths.pop() if len(lengths) == 1 else 0
        if not 0 < rows <= self._options.max_batch_size or not self._rows_are_independent:
            return await self._runner.run(feeds, deadline)
        task = _Task(feeds, rows, deadline, time.monotonic(), asyncio.get_running_loop().create_future())
        with self._runner.executor.place():
            self._enqueue(task)
            async with asyncio.timeout(remaining(deadline)):
                return await task.answer

    def _enqueue(self, task: _Task) -> None:
        key = frozenset((name, array.shape[1:]) for name, array in task.feeds.items())
        batch = self._open.get(key)
        if batch is None or batch.rows + task.rows > self._options.max_batch_size:
            if self._waiting[key] >= self._options.max_enqueued_batches:
                raise ServingError("UNAVAILABLE", "the batch scheduling queue is full")
            if batch is not None:
                batch.full.set()
            batch = self._open[key] = _Batch()
            self._waiting[key] += 1
            job = asyncio.create_task(self._schedule(key, batch))
            self._jobs.add(job)
            job.add_done_callback(self._jobs.discard)
        batch.tasks.append(task)
        batch.rows += task.rows
        if batch.rows == self._options.max_batch_size:
            batch.full.set()

    async def _schedule(self, key: Hashable, batch: _Batch) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._options.batch_timeout_micros / 1e6):
                await batch.full.wait()
        async with self._threads:
            if self._open.get(key) is batch:
                del self._open[key]
            self._waiting -= Counter([key])
            for task in batch.tasks:
                metrics.queuing_latency.observe((), (time.monotonic() - task.queued) * 1e6)
            await self._answer(batch.tasks)

    async def _answer(self, tasks: list[_Task]) -> None:
        """A batch that fails is halved until the bad request stands alone."""
        tasks = [task for task in tasks if not task.answer.done()]
        if not tasks:
            return
        try:
            answers = await self._compute(tasks)
        except Exception as error:
            if len(tasks) > 1:
                await self._answer(tasks[: len(tasks) // 2])
                await self._answer(tasks[len(tasks) // 2 :])
            elif not tasks[0].answer.done():
                tasks[0].answer.set_exception(error)
            return
        for task, answer in zip(tasks, answers):
            if not task.answer.done():
                task.answer.set_result(answer)

    async def _compute(self, tasks: list[_Task]) -> list[Tensors]:
        if self._rows_are_independent and (answers := await self._together(tasks)):
            if len(tasks) == 1 or self._trials <= 0:
                return answers
            alone = [await self._together([task]) for task in (tasks[0], tasks[-1])]
            if all(own and _agree(own[0], answer) for own, answer in zip(alone, (answers[0], answers[-1]))):
                self._trials -= 1
                return answers
        if self._rows_are_independent:
            self._rows_are_independent = False
            logs.warning("BatchingOff", f"signature {self.signature.name} does not answer row by row: not batching it")
        return [await self._runner.run(task.feeds, task.deadline, has_place=True) for task in tasks]

    async def _together(self, tasks: list[_Task]) -> list[Tensors] | None:
        """Each task's rows of one call, or None if an output has not kept axis 0."""
        ends = list(accumulate(task.rows for task in tasks))
        size = next((size for size in self._options.allowed_batch_sizes if size >= ends[-1]), ends[-1])
        feeds = {
            name: np.concatenate([*(task.feeds[name] for task in tasks), first[:1].repeat(size - ends[-1], 0)])
            for name, first in tasks[0].feeds.items()
        }
        deadlines = [task.deadline for task in tasks if task.deadline is not None]
        deadline = max(deadlines) if len(deadlines) == len(tasks) else None
        outputs = await self._runner.run(feeds, deadline, has_place=True)
        if any(array.shape[:1] != (size,) for array in outputs.values()):
            return None
        return [{name: array[end - t.rows : end] for name, array in outputs.items()} for t, end in zip(tasks, ends)]


def _agree(alone: Tensors, batched: Tensors) -> bool:
    def same(a: dtypes.Array, b: dtypes.Array) -> bool:
        if a.shape != b.shape or not (dtypes.is_float(a.dtype) or dtypes.is_complex(a.dtype)):
            return np.array_equal(a, b)
        a, b, tolerance = a.astype(complex), b.astype(complex), 1e-2 if dtypes.is_half(a.dtype) else 1e-4
        return np.allclose(a, b, tolerance, tolerance * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True)

    return all(same(array, batched[name]) for name, array in alone.items())
