"""A real Kubernetes control plane on loopback. It has no kubelet, so the tests play that part."""

import json
import secrets
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.serve.harness import free_ports, make_certificate, until

NODES = ("node-a", "node-b")
CONTROLLERS = "deployment,replicaset,disruption,serviceaccount,persistentvolume-binder"


class Api:
    def __init__(self, url, token, certificate, kubeconfig):
        self.url, self.token, self.kubeconfig = url, token, kubeconfig
        handlers = (
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate)),
        )
        self.opener = urllib.request.build_opener(*handlers)

    def send(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        try:
            response = self.opener.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    def __call__(self, method, path, body=None):
        status, content = self.send(method, path, body)
        assert status < 300, content
        return json.loads(content)

    def is_up(self):
        with suppress(OSError):
            return self.send("GET", "/readyz")[0] == 200

    def namespace(self, name):
        self(
            "POST",
            "/api/v1/namespaces",
            {"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
        )
        until(lambda: self.send("GET", f"/api/v1/namespaces/{name}/serviceaccounts/default")[0] == 200)

    def apply(self, text):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", "apply", "--validate=strict", "--filename=-"]
        done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")


class Logs(BaseHTTPRequestHandler):
    """The part of the kubelet's API that serves logs."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"log of {self.path}\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def running(folder):
    etcd, peer, port, closed = free_ports(4)
    certificate, key = make_certificate(folder)
    url, token, kubeconfig = f"https://127.0.0.1:{port}", secrets.token_hex(), folder / "kubeconfig"
    (folder / "tokens.csv").write_text(f'{token},admin,1,"system:masters"\n')
    config = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test", **config}))
    api = Api(url, token, certificate, kubeconfig)
    with ExitStack() as stack:

        def start(command):
            log = stack.enter_context((folder / f"{command.split()[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)

        store, peers = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peer}"
        start(
            f"etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} "
            f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        )
        start(
            f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--secure-port={port} --endpoint-reconciler-type=none --tls-cert-file=tls.crt "
            "--tls-private-key-file=tls.key --token-auth-file=tokens.csv --authorization-mode=RBAC "
            "--service-account-key-file=tls.key --service-account-signing-key-file=tls.key "
            f"--service-account-issuer={url} --service-cluster-ip-range=192.0.2.0/24 "
            "--kubelet-preferred-address-types=InternalIP"
        )
        until(api.is_up, 180)
        shared = "--kubeconfig=kubeconfig --secure-port=0 --bind-address=127.0.0.1 --leader-elect=false"
        start(f"kube-controller-manager {shared} --flex-volume-plugin-dir=flex --controllers={CONTROLLERS}")
        start(f"kube-scheduler {shared}")

        logs = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Logs))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        logs.socket = tls.wrap_socket(logs.socket, server_side=True)
        threading.Thread(target=logs.serve_forever).start()
        stack.callback(logs.shutdown)
        for name, kubelet in zip(NODES, (logs.server_port, closed)):  # the second node's kubelet is down
            add_node(api, name, kubelet)
        yield api


def add_node(api, name, kubelet_port):
    room = {"cpu": "100", "memory": "200Gi", "pods": "100"}
    status = {
        "capacity": room,
        "allocatable": room,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
    }
    api("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}})
    api("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})
    api("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
