"""Check that TensorFlow Serving's own client, and curl, get TensorFlow's recorded answers from the server.

    python -m benchmarks.serving_clients CASE...

A case is a folder with `case.json` and `data.npz`, as the conformance suite and the zoo keep them. Needs curl and the
package tensorflow-serving-api. Everything stays on loopback.
"""

import base64
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

from benchmarks.cases import load_case, mismatch
from tests.serve.harness import Server


def by_official_client(server, case):
    """The outputs from Predict, and from Classify or Regress if that is the signature's method."""
    spec = {"name": "m", "signature_name": case.signature}
    status = model_service_pb2_grpc.ModelServiceStub(server.channel).GetModelStatus(
        get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
    )
    assert status.model_version_status[0].state == get_model_status_pb2.ModelVersionStatus.AVAILABLE
    stub = prediction_service_pb2_grpc.PredictionServiceStub(server.channel)
    signatures = get_model_metadata_pb2.SignatureDefMap()
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    inputs = {name: tf.make_tensor_proto(value) for name, value in case.inputs.items()}
    outputs = stub.Predict(predict_pb2.PredictRequest(model_spec=spec, inputs=inputs), 120).outputs
    yield "Predict", {name: tf.make_ndarray(proto) for name, proto in outputs.items()}
    method = signatures.signature_def[case.signature].method_name
    if method.endswith(("classify", "regress")):
        examples = {"example_list": {"examples": map(tf.train.Example.FromString, case.inputs["inputs"].ravel())}}
        if method.endswith("classify"):
            rows = stub.Classify(classification_pb2.ClassificationRequest(model_spec=spec, input=examples)).result
            yield "Classify", {"scores": np.float32([[c.score for c in row.classes] for row in rows.classifications])}
        else:
            rows = stub.Regress(regression_pb2.RegressionRequest(model_spec=spec, input=examples)).result.regressions
            yield "Regress", {"outputs": np.float32([row.value for row in rows]).reshape(case.outputs["outputs"].shape)}


def by_curl(server, case):
    inputs = {name: value.tolist() for name, value in case.inputs.items()}
    body = json.dumps(
        {"signature_name": case.signature, "inputs": inputs},
        default=lambda raw: {"b64": base64.b64encode(raw).decode()},
    )
    url = f"http://127.0.0.1:{server.port}/v1/models/m:predict"
    command = ["curl", "--silent", "--fail-with-body", "--noproxy", "*", "--data-binary", "@-", url]
    outputs = json.loads(subprocess.check_output(command, input=body.encode()))["outputs"]
    named = outputs if isinstance(outputs, dict) else dict.fromkeys(case.outputs, outputs)
    yield "curl", {name: np.array(named[name], expected.dtype) for name, expected in case.outputs.items()}


if __name__ == "__main__":
    wrong = 0
    for folder in map(Path, sys.argv[1:]):
        case, results = load_case(folder), {}
        for client in (by_official_client, by_curl):
            with Server(case.model, "--model_name=m") as server:  # a new one, since a call may change the model's state
                results |= {route: mismatch(case, outputs) or "ok" for route, outputs in client(server, case)}
        wrong += any(result != "ok" for result in results.values())
        print(f"{folder.parent.name}/{folder.name}: {results}", flush=True)
    sys.exit(bool(wrong))
