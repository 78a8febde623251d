"""Runs `unflow serve` on loopback, and talks to it."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import grpc

from unflow.formats import schema


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never came about"
        time.sleep(0.03)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_certificate(folder):
    certificate, key = folder / "tls.crt", folder / "tls.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def config_text(**models):
    """Each model is its base path, or that and more fields."""
    entries = [
        f'config {{ name: "{name}" base_path: "{path}" model_platform: "tensorflow" {more} }}'
        for name, value in models.items()
        for path, more in [value if isinstance(value, tuple) else (value, "")]
    ]
    return "model_config_list {\n" + "\n".join(entries) + "\n}"


class Server:
    def __init__(self, *arguments, environment=None, wait=True):
        self.grpc_port, self.port = free_ports(2)
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        ports = [f"--port={self.grpc_port}", f"--rest_api_port={self.port}"]
        command = [sys.executable, "-m", "unflow", "serve", *ports, *map(str, arguments)]
        self.process = subprocess.Popen(command, stderr=self.log, env=os.environ | (environment or {}))
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", [("grpc.max_receive_message_length", -1)])
        self.wait = wait

    def __enter__(self):
        try:
            until(lambda: not self.wait or listens(self.port) or self.process.poll() is not None)
            assert not self.wait or self.process.poll() is None, self.text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)
        print(self.text()[-5000:] if _ and _[0] else "", end="")
        self.log.close()

    def text(self):
        return Path(self.log.name).read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.text().splitlines(keepends=True) if line.endswith("}\n")]
        return [line for line in lines if line.get("event") == name]

    def request(self, method, path, body=None, headers=None, tls=None):
        """The response, with its content in `.content`."""
        options = {"timeout": 60} | ({"context": tls} if tls else {})
        connection = (http.client.HTTPSConnection if tls else http.client.HTTPConnection)(
            "127.0.0.1", self.port, **options
        )
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            response.content = response.read()
            return response
        finally:
            connection.close()

    def get(self, path):
        response = self.request("GET", path)
        return response.status, json.loads(response.content)

    def post(self, route, body=None, **fields):
        response = self.request("POST", f"/v1/models/{route}", fields if body is None else body)
        return response.status, json.loads(response.content)

    def states(self, model):
        return {
            int(s["version"]): s["state"] for s in self.get(f"/v1/models/{model}")[1].get("model_version_status", [])
        }

    def rpc(self, name, *, timeout=60, metadata=None, channel=None, **fields):
        service = "ModelService" if name in ("GetModelStatus", "HandleReloadConfigRequest") else "PredictionService"
        method = schema.POOL.FindMethodByName(f"tensorflow.serving.{service}.{name}")
        request, response = (schema.message(kind.full_name) for kind in (method.input_type, method.output_type))
        call = (channel or self.channel).unary_unary(f"/tensorflow.serving.{service}/{name}")
        return response.FromString(call(request(**fields).SerializeToString(), timeout=timeout, metadata=metadata))

    def rpc_code(self, name, **fields):
        try:
            self.rpc(name, **fields)
        except grpc.RpcError as error:
            return error.code().name
        return "OK"
