"""Whole servers, through their starts, reloads, crashes and ends."""

import json
import os
import re
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import numpy as np
import pytest
from google.protobuf import text_format
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.serve.harness import Server, config_text, listens, make_certificate, until
from unflow.formats.tensors import from_array
from unflow.serve.config import kind
from unflow.serve.memory import PROC

ONE = {"x": from_array(np.ones(1, np.float32))}


@contextmanager
def traffic(server, model):
    """Yields the set of answers, which REST and gRPC clients keep adding to."""
    answers, done = set(), threading.Event()

    def ask():
        while not done.wait(0.005):
            answers.add(server.post(f"{model}:predict", inputs=[1])[1]["outputs"][0])
            answers.add(server.rpc("Predict", model_spec={"name": model}, inputs=ONE).outputs["y"].float_val[0])

    with ThreadPoolExecutor() as pool:
        client = pool.submit(ask)
        try:
            until(lambda: answers or client.done())
            yield answers
        finally:
            done.set()
        client.result()


def test_no_request_fails_across_new_versions_and_a_reload(publish, tmp_path):
    base, other, config = publish("times2", tmp_path / "m/1"), publish("times3", tmp_path / "n/1"), tmp_path / "config"
    config.write_text(config_text(m=base))
    polls = ["--file_system_poll_wait_seconds=0.1", "--model_config_file_poll_wait_seconds=0.1"]
    with Server(f"--model_config_file={config}", *polls) as server, traffic(server, "m") as answers:
        (base / "2").mkdir()
        (base / "2/saved_model.pb").write_bytes(b"\0broken")
        until(lambda: server.states("m") == {2: "END", 1: "AVAILABLE"})
        assert "damaged" in server.events("LoadFailed")[-1]["message"]
        publish("times3", base / "3")
        until(lambda: server.states("m")[1] == "END" and 3 in answers)
        config.write_text("")
        until(lambda: server.events("ConfigRefused"))
        config.write_text(config_text(m=(base, 'version_labels { key: "new" value: 3 }'), n=other))
        until(lambda: server.states("n") == {1: "AVAILABLE"})
        assert server.post("m/labels/new:predict", inputs=[1])[1] == {"outputs": [3]}
    assert answers == {2, 3}


def test_workers_share_a_reload_and_their_metrics_and_a_dead_one_is_replaced(publish, saved, tmp_path):
    base, other = publish("times2", tmp_path / "m/1"), publish("times3", tmp_path / "n/1")
    cold = {"UNFLOW_CACHE_DIR": str(tmp_path / "cache")}
    with Server(base, "--workers=2", "--enable_reload_rpc", f"--model_root={tmp_path}", environment=cold) as server:

        def reload(**models):
            config = text_format.Parse(config_text(**models), kind("ModelServerConfig")())
            return server.rpc_code("HandleReloadConfigRequest", config=config)

        def counted():
            text = server.request("GET", "/monitoring/prometheus/metrics").content.decode()
            return re.findall(r'request_count\{model_name="n",status="OK"\} (\d+)', text)

        until(lambda: len(server.events("Serving")) == 2)
        if PROC.is_dir():
            maps = [(PROC / str(event["pid"]) / "maps").read_text() for event in server.events("Serving")]
            first, second = (set(re.findall(r"(\d+) +\S+\.entry", text)) for text in maps)  # the files' inodes
            assert first and first == second
        assert reload(n=saved) == "PERMISSION_DENIED"
        assert reload(m=(base, 'version_labels { key: "new" value: 2 }')) == "FAILED_PRECONDITION"
        assert reload(n=other) == "OK"
        assert [server.post("n:predict", inputs=[1])[1] for _ in range(20)] == [{"outputs": [3]}] * 20
        assert server.post("m:predict", inputs=[1])[0] == 404
        until(lambda: counted() == ["20"])
        for event in server.events("Serving"):
            os.kill(event["pid"], signal.SIGKILL)
        until(lambda: len(server.events("WorkerReplaced")) == 2)
        assert server.post("n:predict", inputs=[1])[1] == {"outputs": [3]}
        server.process.kill()
        until(lambda: not listens(server.port))


def test_sigterm_drains_by_priority_and_exits_with_0(publish, tmp_path):
    slow = publish("times2", tmp_path / "slow/1")
    stuck = publish("times2", tmp_path / "stuck/1")
    for base, seconds in ((slow, 3), (stuck, 1000)):  # a request that waits for its batch is in flight, at no cost
        (base / "1/batching_params.pbtxt").write_text(f"batch_timeout_micros {{ value: {seconds * 10**6} }}")
    (tmp_path / "config").write_text(config_text(slow=slow, stuck=stuck, quick=publish("times3", tmp_path / "quick/1")))
    flags = [
        f"--model_config_file={tmp_path / 'config'}",
        "--enable_batching",
        "--enable_per_model_batching_parameters",
    ]
    flags += ["--shutdown_delay=2s", "--model_priority=slow=1", "--shutdown_grace_period_by_priority=0=100ms,1=20s"]
    with Server(*flags) as server, ThreadPoolExecutor(4) as pool:
        rest = [pool.submit(server.post, f"{name}:predict", inputs=[1]) for name in ("slow", "stuck")]
        rpc = [pool.submit(server.rpc_code, "Predict", model_spec={"name": n}, inputs=ONE) for n in ("slow", "stuck")]
        server.process.terminate()
        until(lambda: server.request("GET", "/readyz").status == 503)
        late = server.request("POST", "/v1/models/quick:predict", {"inputs": [1]})
        assert (late.status, late.headers["Connection"], server.request("GET", "/livez").status) == (200, "close", 200)
        health = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
        assert health.status == health.NOT_SERVING
        assert [call.result() for call in rest] == [
            (200, {"outputs": [2]}),
            (503, {"error": "the server is shutting down"}),
        ]
        assert [call.result() for call in rpc] == ["OK", "UNAVAILABLE"]
        assert server.process.wait(60) == 0
        assert all(json.loads(line)["level"] == "info" for line in server.text().splitlines())


def test_tls_and_the_token_guard_both_ports(saved, tmp_path):
    certificate, key = make_certificate(tmp_path)
    (tmp_path / "token").write_text("secret\n")
    guards = [f"--tls_cert={certificate}", f"--tls_key={key}", f"--token_file={tmp_path / 'token'}"]
    others = ["--enable_serialization_as_tensor_content", "--enable_signature_method_name_check"]
    with Server(saved / "times2", "--model_name=m", *guards, *others) as server:
        tls = ssl.create_default_context(cafile=certificate)
        routes = [("POST", "/v1/models/m:predict"), ("GET", "/v1/models/m"), ("GET", "/statusz"), ("GET", "/v1/models")]
        for method, path in [*routes, ("GET", "/monitoring/prometheus/metrics")]:
            headers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer secret"}]
            assert [server.request(method, path, {"inputs": [1]}, h, tls).status for h in headers] == [401, 401, 200]
        probe = server.request("GET", "/readyz", tls=tls)
        assert (probe.status, probe.headers["Access-Control-Allow-Origin"]) == (200, None)
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        with grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", credentials) as channel:
            call = {"model_spec": {"name": "m"}, "metadata": [("authorization", "Bearer secret")]}
            assert server.rpc_code("GetModelStatus", **call) == "UNAVAILABLE"
            assert server.rpc_code("GetModelStatus", channel=channel, model_spec={"name": "m"}) == "UNAUTHENTICATED"
            y = server.rpc("Predict", channel=channel, inputs=ONE, **call).outputs["y"]
            assert y.tensor_content == np.float32(2).tobytes()
        refusal = server.request("POST", "/v1/models/m:regress", {"examples": [{}]}, headers[-1], tls)
        assert b"method_name" in refusal.content
        assert "secret" not in server.text()


@pytest.fixture
def identities(tmp_path):
    """The certificate and key of the server, of a client that it trusts, and of one that it does not."""
    folders = [tmp_path / name for name in ("server", "friend", "stranger")]
    for folder in folders:
        folder.mkdir()
    return [make_certificate(folder) for folder in folders]


def grpc_code_for(server, authority, identity):
    certificate, key = (path.read_bytes() for path in identity) if identity else (None, None)
    credentials = grpc.ssl_channel_credentials(authority.read_bytes(), key, certificate)
    with grpc.secure_channel(f"127.0.0.1:{server.grpc_port}", credentials) as channel:
        return server.rpc_code("GetModelStatus", channel=channel, model_spec={"name": "m"})


def test_client_certificates_guard_both_ports(saved, identities):
    (certificate, key), friend, stranger = identities

    def rest_status(identity):
        tls = ssl.create_default_context(cafile=certificate)
        if identity:
            tls.load_cert_chain(*identity)
        with suppress(OSError):
            return server.request("GET", "/v1/models/m", tls=tls).status

    guards = [f"--tls_cert={certificate}", f"--tls_key={key}", f"--tls_client_ca={friend[0]}"]
    with Server(saved / "times2", "--model_name=m", *guards) as server:
        assert [rest_status(identity) for identity in (friend, stranger, None)] == [200, None, None]
        codes = [grpc_code_for(server, certificate, identity) for identity in (friend, stranger, None)]
        assert codes == ["OK", "UNAVAILABLE", "UNAVAILABLE"]


def test_an_ssl_config_guards_grpc(saved, identities, tmp_path):
    (certificate, key), friend, stranger = identities
    texts = {"server_cert": certificate.read_text(), "server_key": key.read_text(), "custom_ca": friend[0].read_text()}
    (tmp_path / "ssl").write_text(text_format.MessageToString(kind("SSLConfig")(**texts, client_verify=True)))
    with Server(saved / "times2", "--model_name=m", f"--ssl_config_file={tmp_path / 'ssl'}") as server:
        codes = [grpc_code_for(server, certificate, identity) for identity in (friend, stranger, None)]
        assert codes == ["OK", "UNAVAILABLE", "UNAVAILABLE"]
        assert server.rpc_code("GetModelStatus", model_spec={"name": "m"}) == "UNAVAILABLE"


def test_the_ports_open_once_there_is_a_model(publish, tmp_path):
    environment = {"MODEL_BASE_PATH": str(tmp_path), "MODEL_NAME": "late"}
    flags = ["--file_system_poll_wait_seconds=0.1", "--rest_api_timeout_in_ms=200", f"--grpc_socket_path={tmp_path}/s"]
    with Server(*flags, environment=environment, wait=False) as server:
        until(lambda: server.events("NoVersions"))
        assert not listens(server.port) and not listens(server.grpc_port)
        publish("many", tmp_path / "draft")
        (tmp_path / "late").mkdir()
        (tmp_path / "draft").rename(tmp_path / "late/1")
        until(lambda: listens(server.port))
        assert server.post("late:predict", signature_name="spin", inputs=2**62)[0] == 504
        with grpc.insecure_channel(f"unix:{tmp_path}/s") as channel:
            assert server.rpc_code("GetModelStatus", channel=channel, model_spec={"name": "late"}) == "OK"


def test_a_broken_model_or_a_taken_port_is_a_short_error(saved, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\0broken")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = f"--port={taken.getsockname()[1]}"
        for arguments, message in (([tmp_path], "damaged"), ([saved / "times2", port], "already in use")):
            with Server(*arguments, wait=False) as server:
                assert server.process.wait(60) == 1
                assert message in server.text().splitlines()[-1] and "Traceback" not in server.text()
