"""The calls of PredictionService, from request message to response message."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from unflow.api import load
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, InvalidModelError, LimitError, UnflowError, UnsupportedError
from unflow.core.specs import TensorSpec
from unflow.formats import messages, schema, tensors
from unflow.formats.locate import locate
from unflow.formats.schema import Message
from unflow.formats.tfrecord import read_records
from unflow.serve import metrics
from unflow.serve.config import kind
from unflow.serve.errors import ServingError, as_serving_error
from unflow.serve.execution import Tensors
from unflow.serve.servable import Servable

Call = Callable[[Servable, Message, float | None], Awaitable[Message]]

_METHOD_PREFIX = "tensorflow/serving/"
_MAX_WARMUP_RECORDS = 1000


async def predict(servable: Servable, request: Message, deadline: float | None) -> Message:
    runner = servable.runner(request.model_spec.signature_name)
    signature, settings = runner.signature, servable.settings
    check_method(servable, signature.method, "predict", "classify", "regress")
    wanted = list(request.output_filter or signature.outputs)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= signature.outputs.keys():
        raise InvalidArgumentError(f"the output_filter must name each of {sorted(signature.outputs)} once at most")
    for name in wanted:
        if signature.outputs[name].parts:
            raise UnsupportedError(f"the output '{name}' is {signature.outputs[name]}, which a TensorProto cannot hold")
    feeds = _feeds(request.inputs, signature.inputs, settings.max_tensor_size)
    outputs = await servable.run(runner, "Predict", feeds, deadline)
    response = kind("PredictResponse")(model_spec=model_spec(servable.name, servable.number, signature.name))
    for name in wanted:
        if settings.enable_serialization_as_tensor_content:
            response.outputs[name].CopyFrom(tensors.from_array(outputs[name]))
        else:
            tensors.fill_typed(response.outputs[name], outputs[name])
    return response


def _feeds(given: Mapping[str, Message], inputs: Mapping[str, TensorSpec], limit: int) -> Tensors:
    feeds, size = {}, 0
    for name, proto in given.items():
        if name not in inputs:
            raise InvalidArgumentError(f"input tensor alias not found in signature: {name}; it has {sorted(inputs)}")
        dtype = inputs[name].dtype
        try:
            if tensors.numpy_dtype(proto.dtype) != dtype:
                raise InvalidModelError(f"it must be {dtypes.name_of(dtype)}, not {tensors.type_name(proto.dtype)}")
            # A few listed values stand for a tensor of any size, so a small message can ask for much.
            longest = max(map(len, proto.string_val[-1:]), default=0)
            count = math.prod(tensors.stored_shape(proto.tensor_shape, dtype))
            size += count * dtype.itemsize + max(count - len(proto.string_val), 0) * longest
            if size > limit:
                raise LimitError(f"the inputs need over {limit:,} bytes (--max_tensor_size)")
            feeds[name] = np.asarray(tensors.to_array(proto), order="C")
        except InvalidModelError as error:
            raise InvalidArgumentError(f"input '{name}': {error}") from None
    return feeds


async def classify(servable: Servable, request: Message, deadline: float | None) -> Message:
    spec, count, outputs = await _run_on_examples(servable, request, "classify", deadline)
    columns = {}
    for field, name, dtype in (("label", "classes", dtypes.STRING), ("score", "scores", dtypes.FLOAT32)):
        if name in outputs:
            columns[field] = array = outputs[name]
            if array.dtype != dtype or array.shape[:-1] != (count,):
                raise _wrong_output(name, array, dtypes.describe(dtype, (count, None)))
    if len({array.shape for array in columns.values()}) != 1:
        raise InvalidArgumentError("a classification needs an output 'classes' or 'scores', or both with one shape")
    rows = zip(*(array.tolist() for array in columns.values()))
    results = [{"classes": [dict(zip(columns, values)) for values in zip(*row)]} for row in rows]
    try:
        return kind("ClassificationResponse")(model_spec=spec, result={"classifications": results})
    except ValueError:
        raise InvalidArgumentError("the classes are not UTF-8; use predict to get them as bytes") from None


async def regress(servable: Servable, request: Message, deadline: float | None) -> Message:
    spec, count, outputs = await _run_on_examples(servable, request, "regress", deadline)
    if outputs.keys() != {"outputs"}:
        raise InvalidArgumentError(f"a regression has the one output 'outputs', not {sorted(outputs)}")
    values = outputs["outputs"]
    if values.dtype != dtypes.FLOAT32 or values.shape not in ((count,), (count, 1)):
        raise _wrong_output("outputs", values, f"float32[{count}] or float32[{count},1]")
    results = [{"value": value} for value in values.ravel().tolist()]
    return kind("RegressionResponse")(model_spec=spec, result={"regressions": results})


async def multi_inference(servable: Servable, request: Message, deadline: float | None) -> Message:
    names = {servable.runner(task.model_spec.signature_name, "INVALID_ARGUMENT") for task in request.tasks}
    if len(names) != len(request.tasks) or len({task.model_spec.name for task in request.tasks}) != 1:
        raise InvalidArgumentError("the tasks must name one model, and each a different signature")
    response = kind("MultiInferenceResponse")()
    for task in request.tasks:
        if task.method_name not in _TASKS:
            raise UnsupportedError(f"Unsupported signature method_name: {task.method_name}")
        call, field = _TASKS[task.method_name]
        part = kind("RegressionRequest")(model_spec=task.model_spec, input=request.input)
        answer = await call(servable, part, deadline)
        response.results.add(model_spec=answer.model_spec, **{field: answer.result})
    return response


_TASKS = {
    _METHOD_PREFIX + "classify": (classify, "classification_result"),
    _METHOD_PREFIX + "regress": (regress, "regression_result"),
}


async def _run_on_examples(
    servable: Servable, request: Message, method: str, deadline: float | None
) -> tuple[dict[str, Any], int, Tensors]:
    runner = servable.runner(request.model_spec.signature_name, "INVALID_ARGUMENT")
    signature = runner.signature
    check_method(servable, signature.method, method)
    if signature.inputs.keys() != {"inputs"} or any(spec.parts for spec in signature.outputs.values()):
        raise InvalidArgumentError(f"to {method}, a signature must have the one input 'inputs', and dense outputs")
    with_context = request.input.example_list_with_context
    examples = request.input.example_list.examples or with_context.examples
    if not examples:
        raise InvalidArgumentError("Input is empty.")
    context = with_context.context.SerializeToString()
    if len(context) * len(examples) > servable.settings.max_tensor_size:
        raise LimitError(f"the examples need over {servable.settings.max_tensor_size:,} bytes (--max_tensor_size)")
    # Messages that follow each other merge, and for a feature in both the later one wins.
    serialized = np.fromiter((context + example.SerializeToString() for example in examples), object, len(examples))
    metrics.example_counts.observe((servable.name,), len(examples))
    metrics.examples.add((servable.name,), len(examples))
    outputs = await servable.run(runner, method.title(), {"inputs": serialized}, deadline)
    return model_spec(servable.name, servable.number, signature.name), len(examples), outputs


def _wrong_output(name: str, array: Array, expected: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the output '{name}' must be {expected}, not {dtypes.describe(array.dtype, array.shape)}"
    )


def check_method(servable: Servable, method: str, *allowed: str) -> None:
    if servable.settings.enable_signature_method_name_check and method.removeprefix(_METHOD_PREFIX) not in allowed:
        raise InvalidArgumentError(f"Expected signature method_name to be {_METHOD_PREFIX}{allowed[0]}. Was: {method}")


def model_spec(name: str, number: int, signature: str = "") -> dict[str, Any]:
    return {"name": name, "version": {"value": number}, "signature_name": signature}


def signature_defs(path: Path, options: Mapping[str, Any]) -> Message:
    """The SignatureDefMap, as it was saved. A model without one gets what unflow made of it."""
    from unflow.graph.source import open_model

    result = kind("SignatureDefMap")()
    if locate(path).kind == "saved_model" and not (options.get("inputs") or options.get("outputs")):
        result.signature_def.MergeFrom(open_model(path, options.get("tags")).meta_graph.signature_def)
        return result
    for name, signature in load(path, **options).signatures.items():
        entry = result.signature_def[name]
        entry.method_name = signature.method
        for infos, specs in ((entry.inputs, signature.inputs), (entry.outputs, signature.outputs)):
            for key, spec in specs.items():
                dtype, shape = tensors.dtype_enum(spec.dtype), tensors.from_shape(spec.shape)
                infos[key].CopyFrom(schema.TensorInfo(name=spec.tensor, dtype=dtype, tensor_shape=shape))
    return result


async def warm_up(servable: Servable, path: Path) -> None:
    """Replay the version's warm-up records, if it has any. One that fails, fails the load."""
    file = path / "assets.extra/tf_serving_warmup_requests"
    if not file.is_file():
        return
    calls: dict[str, Call] = {
        "predict_log": predict,
        "classify_log": classify,
        "regress_log": regress,
        "multi_inference_log": multi_inference,
    }
    start, status = time.monotonic(), "OK"
    try:
        records = await asyncio.to_thread(list, islice(read_records(file), _MAX_WARMUP_RECORDS + 1))
        if len(records) > _MAX_WARMUP_RECORDS:
            raise InvalidArgumentError(f"there are more than {_MAX_WARMUP_RECORDS} records")
        for record in records:
            log = messages.parse(kind("PredictionLog"), record, "a record")
            if (field := log.WhichOneof("log_type")) not in calls:
                raise UnsupportedError("a record is no predict, classify, regress or multi-inference log")
            for _ in range(servable.settings.num_request_iterations_for_warmup):
                await calls[field](servable, getattr(log, field).request, None)
                await asyncio.sleep(0)  # short calls never yield, and requests are waiting
    except UnflowError as error:
        status = as_serving_error(error).code
        raise ServingError(status, f"the warm-up failed: {error}") from None
    finally:
        metrics.warmup_latency.observe((str(path), status), (time.monotonic() - start) * 1e6)
