"""Copies what a post-mortem needs out of a cluster, one folder a node, and carries on past failures."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unflow.core.errors import InvalidArgumentError
from unflow.core.files import replacing
from unflow.k8s.kubectl import Cluster, ClusterError, Object, check_name, events_of, name_of, selects

# Secrets and ConfigMaps are left out on purpose.
_KINDS = (
    "deployments",
    "replicasets",
    "services",
    "poddisruptionbudgets",
    "horizontalpodautoscalers",
    "persistentvolumeclaims",
    "storageclasses",
    "events",
    "pods",
    "nodes",
)
_NODES_AT_ONCE = 25
_UNSCHEDULED = "_unscheduled"  # no node can have this name
_PUBLIC_VARIABLES = ("MODEL_NAME", "MODEL_BASE_PATH")


def dump(cluster: Cluster, name: str, target: Path) -> list[str]:
    """Dump the namespace's objects and the logs of one Deployment's pods. Returns what could not be read."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InvalidArgumentError(f"{target} exists and is not an empty folder")
    selector = cluster.get("deployment", name)["spec"]["selector"]
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as folder, ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
        folder.mkdir(mode=0o700)  # logs may hold users' data
        collector = _Collector(cluster, folder)
        list(pool.map(collector.save_kind, _KINDS))
        by_node: dict[str, list[Object]] = {}
        for pod in collector.objects.get("pods", []):
            if selects(selector, pod):
                by_node.setdefault(pod["spec"].get("nodeName") or _UNSCHEDULED, []).append(pod)
        list(pool.map(collector.save_node, by_node, by_node.values()))
        if collector.failures:
            (folder / "failures.txt").write_text("".join(f"{failure}\n" for failure in collector.failures))
    return collector.failures


class _Collector:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster = cluster
        self.folder = folder
        self.objects: dict[str, list[Object]] = {}
        self.failures: list[str] = []

    @contextmanager
    def carrying_on(self) -> Iterator[None]:
        try:
            yield
        except (ClusterError, InvalidArgumentError) as error:
            self.failures.append(str(error))

    def save_kind(self, kind: str) -> None:
        with self.carrying_on():
            self.objects[kind] = self.cluster.all(kind)
            if kind not in ("pods", "nodes"):  # those go in the nodes' folders
                _write(self.folder / "objects" / f"{kind}.json", self.objects[kind])

    def save_node(self, node: str, pods: list[Object]) -> None:
        folder = self.folder / "nodes" / node
        with self.carrying_on():
            if node != _UNSCHEDULED:
                check_name(node, "the node")
            for item in self.objects.get("nodes", []):
                if name_of(item) == node:
                    _write(folder / "node.json", item)
            for pod in pods:
                self.save_pod(pod, folder / check_name(name_of(pod), "the pod"))

    def save_pod(self, pod: Object, folder: Path) -> None:
        _write(folder / "pod.json", pod)
        _write(folder / "events.json", events_of(pod, self.objects.get("events", [])))
        for container in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", []):
            name = check_name(container["name"], "the container")
            logs = {f"{name}.log": "--previous=false"}
            if container.get("restartCount"):
                logs[f"{name}.previous.log"] = "--previous=true"
            for file_name, option in logs.items():
                with self.carrying_on(), (folder / file_name).open("wb") as file:
                    self.cluster.run("logs", name_of(pod), f"--container={name}", option, output=file)


def _write(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(_redacted(value), indent=2) + "\n")


def _redacted(value: Any) -> Any:
    """Without the values of variables and headers, where people put passwords, or kubectl's copy of them."""
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    if not isinstance(value, dict):
        return value
    result = {key: _redacted(item) for key, item in value.items() if not key.endswith("/last-applied-configuration")}
    for key in ("env", "httpHeaders"):
        if isinstance(result.get(key), list):
            for setting in result[key]:
                if "value" in setting and setting["name"] not in _PUBLIC_VARIABLES:
                    setting["value"] = "(redacted)"
    return result
