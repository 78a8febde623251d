import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from tests.k8s.control_plane import NODES, running
from tests.serve.harness import until
from unflow.cli import cli

PROGRAMS = os.environ.get("UNFLOW_CONTROL_PLANE")
pytestmark = pytest.mark.skipif(
    not PROGRAMS, reason="needs a control plane: set UNFLOW_CONTROL_PLANE to what .ci/install-control-plane prints"
)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plane")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", PROGRAMS, prepend=os.pathsep)
        patch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        with running(folder) as plane:
            yield plane


def k8s(*arguments, status=0):
    result = CliRunner().invoke(cli, ["k8s", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def manifests(name, namespace, *options):
    return k8s("manifests", name, "--image=unflow:test", "-n", namespace, *options)


def pods(api, namespace):
    return api("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]


def serving(api, namespace, replicas, *options):
    """Deploys `web` on a volume of its own, and reports its pods as running."""
    api.namespace(namespace)
    volume = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/models"}}
    api(
        "POST",
        "/api/v1/persistentvolumes",
        {"metadata": {"name": namespace}, "spec": volume | {"storageClassName": namespace}},
    )
    api.apply(manifests("web", namespace, f"--replicas={replicas}", f"--storage-class={namespace}", *options))
    until(lambda: sum("nodeName" in pod["spec"] for pod in pods(api, namespace)) == replicas)
    container = {
        "name": "unflow",
        "ready": True,
        "restartCount": 1,
        "image": "a",
        "imageID": "a",
        "state": {"running": {}},
    }
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]}
    names = [pod["metadata"]["name"] for pod in pods(api, namespace)]
    for name in names:
        api("PATCH", f"/api/v1/namespaces/{namespace}/pods/{name}/status", {"status": status})
    return names


def test_the_manifests_apply_under_the_restricted_policy_and_text_stays_text(api):
    api.namespace("n")
    flag = "--grpc_channel_arguments=a: b\n#$(HOME)"
    api.apply(manifests("y", "n", "--token-secret=1e3", "--tls-secret=on", "--cpu=0.5", "--memory=1GB", "--", flag))
    [pod] = until(lambda: pods(api, "n"))
    assert pod["spec"]["containers"][0]["args"][-1] == flag.replace("$", "$$")
    scaler = api("GET", "/apis/autoscaling/v2/namespaces/n/horizontalpodautoscalers/y")["spec"]
    assert (scaler["scaleTargetRef"]["name"], scaler["minReplicas"]) == ("y", 2)
    assert (
        api("GET", "/api/v1/namespaces/n/services/y")["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    )


def test_concurrent_evictions_stop_at_the_budget(api):
    names = serving(api, "budget", 12, "--max-unavailable=3")
    until(
        lambda: k8s("status", "web", "-n", "budget").startswith(
            "web: 12 of 12 replicas ready, 12 up to date\ndisruptions allowed: 3\n"
        )
    )

    def evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return api.send("POST", f"/api/v1/namespaces/budget/pods/{name}/eviction", eviction)[0]

    with ThreadPoolExecutor(len(names)) as pool:
        assert Counter(pool.map(evict, names)) == {201: 3, 429: 9}
    status = json.loads(k8s("status", "web", "-n", "budget", "--json"))
    assert (status["disruptions_allowed"], Counter(pod["phase"] for pod in status["pods"])["Terminating"]) == (0, 3)


PENDING = {
    "no-class": ([], "has no storage class, and no volume", "FailedBinding"),
    "wrong-class": (["--storage-class=absent"], "class absent, which does not exist", "ProvisioningFailed"),
    "immediate": (["--storage-class=immediate"], "waits for the provisioner test/disk", "ExternalProvisioning"),
    "manual": (["--storage-class=manual"], "class manual has no provisioner", "WaitForFirstConsumer"),
    "late": (["--storage-class=late"], "waits for the provisioner test/disk", "ExternalProvisioning"),
    "no-claim": (["--claim=absent"], "claim absent does not exist", "scheduler:"),
}


@pytest.fixture(scope="module")
def pending(api):
    api.namespace("pending")
    for name, provisioner, mode in [
        ("immediate", "test/disk", "Immediate"),
        ("manual", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        ("late", "test/disk", "WaitForFirstConsumer"),
    ]:
        body = {"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": mode}
        api("POST", "/apis/storage.k8s.io/v1/storageclasses", body)
    api.apply("---\n".join(manifests(name, "pending", "--replicas=1", *case[0]) for name, case in PENDING.items()))


@pytest.mark.parametrize("name", PENDING)
def test_status_explains_a_pending_claim(pending, name):
    _, cause, event = PENDING[name]
    text = until(lambda: event in (text := k8s("status", name, "-n", "pending")) and text)
    assert cause in text
    assert text.count("Pending, not ready") == 1


def test_dump_carries_on_past_a_dead_node_and_holds_no_secret(api, tmp_path):
    serving(api, "dump", 2)
    api("POST", "/api/v1/namespaces/dump/secrets", {"metadata": {"name": "token"}, "stringData": {"token": "hunter2"}})
    other = json.loads(json.dumps(api("GET", "/apis/apps/v1/namespaces/dump/deployments/web")))
    other["metadata"], other["spec"]["replicas"] = {"name": "other", "namespace": "dump"}, 0
    other["spec"]["selector"]["matchLabels"] = other["spec"]["template"]["metadata"]["labels"] = {"app": "other"}
    other["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    api.apply(json.dumps(other))
    target = tmp_path / "out"
    assert "2 things could not be read" in k8s("dump", "web", target, "-n", "dump")
    alive, dead = (next((target / "nodes" / node).glob("web-*")) for node in NODES)
    assert (alive / "unflow.log").read_text() == f"log of /containerLogs/dump/{alive.name}/unflow\n"
    assert "previous=true" in (alive / "unflow.previous.log").read_text()
    assert dead.name in (target / "failures.txt").read_text()
    assert json.loads((dead / "pod.json").read_text())["spec"]["nodeName"] == NODES[1]
    for kind in ("persistentvolumeclaims", "poddisruptionbudgets", "events", "deployments"):
        assert json.loads((target / "objects" / f"{kind}.json").read_text())
    everything = "".join(path.read_text() for path in target.rglob("*") if path.is_file())
    assert "PASSWORD" in everything and "hunter2" not in everything and "aHVudGVyMg" not in everything
    assert "not an empty folder" in k8s("dump", "web", target, "-n", "dump", status=1)


def test_a_missing_deployment_is_a_short_error(api):
    assert '"absent" not found' in k8s("status", "absent", status=1)
