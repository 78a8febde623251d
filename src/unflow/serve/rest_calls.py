"""The REST API's calls to a model, from request body to response body."""

import time

import orjson

from unflow.data.tensor_json import request_feeds
from unflow.serve import inference, json_reading, json_writing, metrics
from unflow.serve.batching import Batcher
from unflow.serve.execution import Runner, Tensors
from unflow.serve.repository import Repository, Target
from unflow.serve.servable import Servable

_SMALL = 4096  # bytes of a body whose form is worth keeping


def predict_at_once(repository: Repository, target: Target, body: bytes) -> bytes | None:
    """For a small request to a quick model, where getting ready to wait would cost more than the answer.

    None leaves the request to `predict`, which also reports and counts the errors.
    """
    start = time.monotonic()
    try:
        version = repository.resolve(target)
        if version.servable is None:
            return None
        runner, feeds, in_rows = _read(version.servable, body)
        if type(runner) is not Runner or not (timed := runner.run_if_short(feeds)):
            return None
        answer = json_writing.predictions(timed[0], in_rows)
    except Exception:
        return None
    version.last_used = now = time.monotonic()
    metrics.rest_predict_recorder(target.name)(now - start, timed[1])
    return answer


async def predict(servable: Servable, body: bytes, deadline: float | None) -> bytes:
    runner, feeds, in_rows = _read(servable, body)
    return json_writing.predictions(await servable.run(runner, "Predict", feeds, deadline), in_rows)


def _read(servable: Servable, body: bytes) -> tuple[Runner | Batcher, Tensors, bool]:
    if len(body) <= _SMALL and (known := servable.forms.read(body)):
        return known
    document = json_reading.parse_object(body, arrays=True)
    runner = servable.runner(json_reading.signature_name(document), "INVALID_ARGUMENT")
    inference.check_method(servable, runner.signature.method, "predict", "classify", "regress")
    feeds = request_feeds(document, runner.signature.inputs)
    if type(runner) is Runner and len(body) <= _SMALL:
        servable.forms.learn(body, document, runner, feeds)
    return runner, feeds, "instances" in document


async def classify(servable: Servable, body: bytes, deadline: float | None) -> bytes:
    request = json_reading.examples_request(json_reading.parse_object(body))
    rows = (await inference.classify(servable, request, deadline)).result.classifications
    return orjson.dumps({"results": [[[c.label, json_writing.number(c.score)] for c in row.classes] for row in rows]})


async def regress(servable: Servable, body: bytes, deadline: float | None) -> bytes:
    request = json_reading.examples_request(json_reading.parse_object(body))
    rows = (await inference.regress(servable, request, deadline)).result.regressions
    return orjson.dumps({"results": [json_writing.number(row.value) for row in rows]})


CALLS = {"predict": predict, "classify": classify, "regress": regress}
