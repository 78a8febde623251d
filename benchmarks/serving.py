"""Time the server's REST path against its HTTP server alone, and against that server calling TensorFlow.

    python -m benchmarks.serving ZOO/tabular_mlp/model

Needs wrk, and TensorFlow in this environment. Everything stays on loopback.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import orjson
import uvicorn
import uvloop

import unflow
from tests.serve.harness import Server, free_ports, listens, until
from unflow.core.specs import TensorSpec
from unflow.data.tensor_json import request_feeds
from unflow.serve.http import http_server
from unflow.serve.json_reading import parse_object


def run_peer(kind, model, port):
    """The same HTTP server, sending the body back or calling TensorFlow. The stock one lacks our joined writes."""
    if kind == "tensorflow":
        import tensorflow as tf

        loaded = tf.saved_model.load(model)
        signature = loaded.signatures["serving_default"]

    async def application(scope, receive, send):
        body = (await receive()).get("body", b"")
        if kind == "tensorflow":
            [y] = signature(tf.constant(np.array(orjson.loads(body)["instances"], np.float32))).values()
            body = orjson.dumps({"predictions": y.numpy()}, option=orjson.OPT_SERIALIZE_NUMPY)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    if kind == "stock echo":
        quiet = {"access_log": False, "proxy_headers": False, "server_header": False, "date_header": False}
        uvicorn.run(application, host="127.0.0.1", port=port, lifespan="off", **quiet)
    else:
        uvloop.run(http_server(application, host="127.0.0.1", port=port).serve())


def rate(port, script, seconds):
    url = f"http://127.0.0.1:{port}/v1/models/m:predict"
    report = subprocess.check_output(["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", script, url], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(report)
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])


def throughput(model, seconds, rounds):
    [spec] = unflow.load(model).default.inputs.values()
    row = np.random.default_rng(0).normal(size=(1, *spec.shape[1:])).astype(np.float32)
    with ExitStack() as stack:
        script = Path(stack.enter_context(tempfile.TemporaryDirectory()), "post.lua")
        script.write_text(f"wrk.method = 'POST'\nwrk.body = '{json.dumps({'instances': row.tolist()})}'\n")
        ports = dict(zip(("stock echo", "echo", "tensorflow"), free_ports(3)))
        for kind, port in ports.items():
            command = [sys.executable, "-m", __spec__.name, model, "--peer", kind, str(port)]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
            until(lambda port=port: listens(port))
        ports["unflow"] = stack.enter_context(Server(model, "--model_name=m")).port
        for port in ports.values():
            rate(port, script, 1)
        runs = [{kind: rate(port, script, seconds) for kind, port in ports.items()} for _ in range(rounds)]
    rates = {kind: statistics.median(run[kind] for run in runs) for kind in ports}
    for kind, median in rates.items():
        print(f"{kind:<10} {median:>8,.0f} requests/s  ({', '.join(f'{run[kind]:,.0f}' for run in runs)})")
    for kind in ("stock echo", "echo"):
        print(f"unflow holds {rates['unflow'] / rates[kind]:.0%} of the rate of the {kind} (goal 60%)")
    print(f"unflow is {rates['unflow'] / rates['tensorflow']:.1f} times as fast as with TensorFlow (goal 3)")


def decoding():
    image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    body = json.dumps({"instances": image.tolist()}).encode()
    inputs = {"x": TensorSpec(image.dtype, None)}
    decoders = [
        lambda: request_feeds(parse_object(body, arrays=True), inputs)["x"],
        lambda: np.array(json.loads(body)["instances"], np.float32),
    ]
    assert all(np.array_equal(decode(), image) for decode in decoders)
    ours, plain = (statistics.median(timeit.repeat(decode, number=1, repeat=21)) * 1000 for decode in decoders)
    print(f"a 224x224x3 image: {ours:.1f} ms; json and np.array {plain:.1f} ms; {plain / ours:.1f} times (goal 5)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        run_peer(arguments.peer[0], arguments.model, int(arguments.peer[1]))
    else:
        decoding()
        throughput(arguments.model, arguments.seconds, arguments.rounds)
