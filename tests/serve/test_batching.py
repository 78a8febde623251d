import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import unflow
from unflow.serve.batching import Batcher
from unflow.serve.config import Batching
from unflow.serve.execution import Executor, Runner


@pytest.fixture(scope="module")
def model(saved):
    return unflow.load(saved / "many")


def together(signature, requests, queue=100, **options):
    """The answers or errors, and the number of rows in each call of the model."""
    sizes = []

    def run(feeds, timeout):
        sizes.append(len(next(iter(feeds.values()))))
        return signature.run(feeds)

    async def main():
        runner = Runner(SimpleNamespace(run=run, name=signature.name, stateful=False), Executor(1, queue))
        batcher = Batcher(runner, Batching(batch_timeout_micros=2000, num_batch_threads=1, **options))
        [(name, spec)] = signature.inputs.items()
        calls = [batcher.run({name: np.array(request, spec.dtype)}, None) for request in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    return [a if isinstance(a, Exception) else a["y"].tolist() for a in asyncio.run(main())], sizes


def test_each_caller_gets_its_own_rows(model):
    rng = np.random.default_rng(0)
    requests = [rng.integers(100, size=(rng.integers(0, 4), rng.integers(1, 3))) for _ in range(80)] + [
        np.ones((40, 1))
    ]
    answers, sizes = together(model.default, requests, max_batch_size=16)
    assert answers == [(request * 2).tolist() for request in requests]
    assert 13 < max(set(sizes) - {40}) <= 16


def test_a_bad_request_fails_alone(model):
    answers, sizes = together(model.signatures["lookup"], [[1], [2, 3], [99], [4], [5]])
    assert isinstance(answers.pop(2), unflow.InvalidArgumentError)
    assert (answers, sizes[0]) == ([[10], [20, 30], [40], [50]], 6)


def test_models_that_mix_rows_are_not_batched(model):
    assert together(model.signatures["total"], [[1, 2], [3]])[0] == [3, 3]
    assert together(model.signatures["centred"], [[1, 3], [10, 20]])[0] == [[-1, 1], [-5, 5]]


def test_batches_are_padded_to_an_allowed_size(model):
    answers, sizes = together(model.signatures["eight"], [[1, 2], [3]], max_batch_size=8, allowed_batch_sizes=(8,))
    assert (answers, set(sizes)) == ([[2, 3], [4]], {8})


def test_a_full_queue_is_unavailable(model):
    answers, _ = together(model.signatures["lookup"], [[1]] * 5, max_batch_size=2, max_enqueued_batches=2)
    assert (answers[:4], answers[4].code) == ([[10]] * 4, "UNAVAILABLE")


def test_a_full_queue_is_unavailable_without_batching(model):
    async def main():
        runner, all_sent = Runner(model.signatures["total"], Executor(1, 2)), threading.Event()
        busy = asyncio.create_task(runner.executor.call(all_sent.wait))
        answers = asyncio.gather(*(runner.run({"x": np.ones(2)}, None) for _ in range(4)), return_exceptions=True)
        await asyncio.sleep(0)
        all_sent.set()
        await busy
        return await answers

    assert [getattr(answer, "code", "OK") for answer in asyncio.run(main())] == ["OK", "OK", "OK", "UNAVAILABLE"]


def test_admitted_requests_are_answered_though_the_queue_is_full(model):
    answers, _ = together(model.signatures["lookup"], [[1]] * 4, queue=2)
    assert (answers[:3], answers[3].code) == ([[10]] * 3, "UNAVAILABLE")
