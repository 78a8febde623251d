"""How a Deployment is doing, and why its pods are not running."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from unflow.k8s.kubectl import Cluster, ClusterError, Object, events_of, name_of, selects

_KINDS = ("pods", "poddisruptionbudgets", "persistentvolumeclaims", "events")
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


@dataclass(frozen=True)
class Pod:
    name: str
    phase: str
    ready: bool
    node: str | None
    restarts: int
    reasons: list[str]


@dataclass(frozen=True)
class Status:
    name: str
    desired: int
    ready: int
    up_to_date: int
    disruptions_allowed: int | None  # None without a budget
    problems: list[str]
    pods: list[Pod]

    def __str__(self) -> str:
        allowed = "any (no budget)" if self.disruptions_allowed is None else self.disruptions_allowed
        lines = [
            f"{self.name}: {self.ready} of {self.desired} replicas ready, {self.up_to_date} up to date",
            f"disruptions allowed: {allowed}",
            *self.problems,
        ]
        for pod in self.pods:
            facts = [pod.phase, "ready" if pod.ready else "not ready"]
            facts += [f"on {pod.node}"] if pod.node else []
            facts += [f"{pod.restarts} restarts"] if pod.restarts else []
            lines += [f"pod {pod.name}: {', '.join(facts)}", *(f"  {reason}" for reason in pod.reasons)]
        return "\n".join(lines)


def read_status(cluster: Cluster, name: str) -> Status:
    deployment = cluster.get("deployment", name)
    with ThreadPoolExecutor(len(_KINDS) + 1) as pool:
        classes = pool.submit(_storage_classes, cluster)
        pods, budgets, claims, events = pool.map(cluster.all, _KINDS)
    spec, status = deployment["spec"], deployment.get("status", {})
    budgets = [budget for budget in budgets if selects(budget["spec"].get("selector"), spec["template"])]
    problems = [
        f"{condition['reason']}: {condition['message']}"
        for condition in status.get("conditions", [])
        if (condition["type"], condition["status"]) in (("ReplicaFailure", "True"), ("Progressing", "False"))
    ]
    allowed = budgets[0].get("status", {}).get("disruptionsAllowed", 0) if budgets else None
    if len(budgets) > 1:
        allowed = 0
        problems.append(f"every eviction fails, since several budgets match: {', '.join(map(name_of, budgets))}")
    storage = _Storage({name_of(claim): claim for claim in claims}, classes.result(), events)
    return Status(
        name,
        spec["replicas"],
        status.get("readyReplicas", 0),
        status.get("updatedReplicas", 0),
        allowed,
        problems,
        [_describe_pod(pod, storage) for pod in pods if selects(spec["selector"], pod)],
    )


def _storage_classes(cluster: Cluster) -> dict[str, Object] | None:
    try:
        return {name_of(item): item for item in cluster.all("storageclasses")}
    except ClusterError:  # they belong to no namespace, so many users may not read them
        return None


def _describe_pod(pod: Object, storage: _Storage) -> Pod:
    status = pod["status"]
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    reasons = [status["message"]] if status.get("message") else []
    if status["phase"] == "Pending":
        for volume in pod["spec"].get("volumes", []):
            if "persistentVolumeClaim" in volume:
                reasons += storage.explain(volume["persistentVolumeClaim"]["claimName"])
        if conditions.get("PodScheduled", {}).get("status") == "False":
            reasons.append(f"scheduler: {conditions['PodScheduled'].get('message', 'no node fits')}")
        elif warnings := [event for event in events_of(pod, storage.events) if event.get("type") == "Warning"]:
            reasons.append(f"{warnings[-1]['reason']}: {warnings[-1]['message']}")
    for container in containers:
        if waiting := container.get("state", {}).get("waiting"):
            reasons.append(
                f"container {container['name']}: {waiting.get('reason')} {waiting.get('message', '')}".strip()
            )
        if not container.get("ready") and (ended := container.get("lastState", {}).get("terminated")):
            reasons.append(f"container {container['name']} last ended with {ended['exitCode']}: {ended.get('reason')}")
    return Pod(
        name_of(pod),
        "Terminating" if "deletionTimestamp" in pod["metadata"] else status["phase"],
        conditions.get("Ready", {}).get("status") == "True",
        pod["spec"].get("nodeName"),
        sum(container.get("restartCount", 0) for container in containers),
        reasons,
    )


@dataclass(frozen=True)
class _Storage:
    claims: dict[str, Object]
    classes: dict[str, Object] | None
    events: list[Object]

    def explain(self, name: str) -> list[str]:
        """Why a claim holds a pod up. The pod itself may show nothing, so this reads the claim."""
        claim = self.claims.get(name)
        if claim is None:
            return [f"claim {name} does not exist"]
        if claim["status"]["phase"] == "Bound":
            return []
        latest = {event["reason"]: event["message"] for event in events_of(claim, self.events)}
        return [
            f"claim {name} {self._cause(claim)}",
            *(f"claim {name}, event {reason}: {message}" for reason, message in latest.items()),
        ]

    def _cause(self, claim: Object) -> str:
        name = claim["spec"].get("storageClassName")
        if claim["status"]["phase"] == "Lost":
            return "has lost its volume"
        if volume := claim["spec"].get("volumeName"):
            return f"waits for the volume {volume}"
        if not name:
            return "has no storage class, and no volume matches it: create a PersistentVolume or name a class"
        if self.classes is None:
            return f"is not bound; its storage class {name} could not be read"
        if name not in self.classes:
            return f"names the storage class {name}, which does not exist"
        provisioner = self.classes[name]["provisioner"]
        if provisioner == _NO_PROVISIONER:
            return f"has no volume to bind: the class {name} has no provisioner, so create a PersistentVolume in it"
        has_node = "volume.kubernetes.io/selected-node" in claim["metadata"].get("annotations", {})
        if self.classes[name].get("volumeBindingMode") == "WaitForFirstConsumer" and not has_node:
            return "waits for its pod to be given a node"
        return f"waits for the provisioner {provisioner} to make a volume: check that it is installed and running"
