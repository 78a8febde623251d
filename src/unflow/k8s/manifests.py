"""The objects that run the server on a cluster."""

import re
from dataclasses import dataclass
from typing import Any

from unflow.core.errors import InvalidArgumentError
from unflow.core.extras import require
from unflow.core.quantities import parse_size
from unflow.k8s.kubectl import Object, check_name

_PORTS = {"grpc": 8500, "http": 8501}
_USER = 65532
_ENDPOINT_DELAY = 5  # seconds for a stopping pod to leave its Service's endpoints
_EXIT_MARGIN = 2  # seconds between the end of the drain and SIGKILL


@dataclass(frozen=True)
class Release:
    name: str
    image: str
    namespace: str | None = None
    model_name: str | None = None
    model_config_file: str | None = None
    min_replicas: int = 2
    max_replicas: int = 10
    cpu_target: int = 70
    max_unavailable: int = 1
    cpu: str = "1"
    memory: str = "2Gi"
    claim: str | None = None
    storage: str = "10Gi"
    storage_class: str | None = None
    access_mode: str = "ReadWriteMany"
    grace_period: int = 30
    token_secret: str | None = None
    tls_secret: str | None = None
    server_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", self.name):
            raise InvalidArgumentError(
                f"'{self.name}' cannot name a Service: use up to 63 lower-case letters, digits and '-', a letter first"
            )
        for field in ("namespace", "claim", "storage_class", "token_secret", "tls_secret"):
            if value := getattr(self, field):
                check_name(value, f"the {field.replace('_', ' ')}")
        if not re.fullmatch(r"\d+(\.\d+)?|\d+m", self.cpu):
            raise InvalidArgumentError(f"'{self.cpu}' is not a number of CPUs such as 2 or 500m")
        if not 1 <= self.min_replicas <= self.max_replicas:
            raise InvalidArgumentError("the replicas must be 1 <= minimum <= maximum")
        if self.grace_period <= _ENDPOINT_DELAY + _EXIT_MARGIN:
            raise InvalidArgumentError(f"the grace period must be over {_ENDPOINT_DELAY + _EXIT_MARGIN} seconds")

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": "unflow", "app.kubernetes.io/instance": self.name}

    @property
    def claim_name(self) -> str:
        return self.claim or f"{self.name}-models"


def objects(release: Release) -> list[Object]:
    def make(version: str, kind: str, spec: Object, name: str = release.name) -> Object:
        namespace = {"namespace": release.namespace} if release.namespace else {}
        metadata = {"name": name, **namespace, "labels": release.labels}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    ports = [{"name": name, "port": port, "targetPort": name} for name, port in _PORTS.items()]
    budget = {
        "selector": {"matchLabels": release.labels},
        "maxUnavailable": release.max_unavailable,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",  # or a pod that never gets ready would block a node's drain
    }
    result = [
        make("apps/v1", "Deployment", _deployment(release)),
        make("v1", "Service", {"selector": release.labels, "ports": ports}),
        make("policy/v1", "PodDisruptionBudget", budget),
    ]
    if release.max_replicas > release.min_replicas:
        result.append(make("autoscaling/v2", "HorizontalPodAutoscaler", _autoscaler(release)))
    if not release.claim:
        result.insert(0, make("v1", "PersistentVolumeClaim", _claim(release), release.claim_name))
    return result


def _deployment(release: Release) -> Object:
    volumes: list[Object] = [
        {"name": "models", "persistentVolumeClaim": {"claimName": release.claim_name, "readOnly": True}},
        {"name": "scratch", "emptyDir": {}},
    ]
    mounts: list[Object] = [
        {"name": "models", "mountPath": "/models", "readOnly": True},
        {"name": "scratch", "mountPath": "/tmp"},
    ]
    for name, secret in (("token", release.token_secret), ("tls", release.tls_secret)):
        if secret:
            volumes.append({"name": name, "secret": {"secretName": secret}})
            mounts.append({"name": name, "mountPath": f"/etc/unflow/{name}", "readOnly": True})
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": release.labels},
    }
    pod = {
        "terminationGracePeriodSeconds": release.grace_period,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [spread],
        "containers": [_container(release) | {"volumeMounts": mounts}],
        "volumes": volumes,
    }
    # With an autoscaler, a count here would undo its work at each `kubectl apply`.
    replicas = {"replicas": release.min_replicas} if release.min_replicas == release.max_replicas else {}
    return {
        **replicas,
        "selector": {"matchLabels": release.labels},
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        "template": {"metadata": {"labels": release.labels}, "spec": pod},
    }


def _container(release: Release) -> Object:
    def probe(path: str, period: int, failures: int) -> Object:
        request = {"path": path, "port": "http", "scheme": "HTTPS" if release.tls_secret else "HTTP"}
        return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}

    memory = _quantity(release.memory)
    return {
        "name": "unflow",
        "image": release.image,
        "command": ["unflow", "serve"],
        "args": [flag.replace("$", "$$") for flag in _server_flags(release)],  # the kubelet expands $(NAME)
        "ports": [{"name": name, "containerPort": port} for name, port in _PORTS.items()],
        "resources": {"requests": {"cpu": release.cpu, "memory": memory}, "limits": {"memory": memory}},
        "startupProbe": probe("/livez", 2, 300),
        "livenessProbe": probe("/livez", 10, 6),
        "readinessProbe": probe("/readyz", 2, 2),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _server_flags(release: Release) -> list[str]:
    model = release.model_name or release.name
    flags = ["--host=0.0.0.0", f"--port={_PORTS['grpc']}", f"--rest_api_port={_PORTS['http']}"]
    if release.model_config_file:
        flags += [f"--model_config_file={release.model_config_file}", "--model_config_file_poll_wait_seconds=10"]
    else:
        flags += [f"--model_name={model}", f"--model_base_path=/models/{model}"]
    flags += [f"--shutdown_delay={_ENDPOINT_DELAY}s", f"--shutdown_grace_period={release.grace_period - _EXIT_MARGIN}s"]
    if release.token_secret:
        flags.append("--token_file=/etc/unflow/token/token")
    if release.tls_secret:
        flags += ["--tls_cert=/etc/unflow/tls/tls.crt", "--tls_key=/etc/unflow/tls/tls.key"]
    return [*flags, *release.server_flags]


def _autoscaler(release: Release) -> Object:
    target = {"type": "Utilization", "averageUtilization": release.cpu_target}
    return {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": release.name},
        "minReplicas": release.min_replicas,
        "maxReplicas": release.max_replicas,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }


def _claim(release: Release) -> Object:
    storage_class = {} if release.storage_class is None else {"storageClassName": release.storage_class}
    return {
        "accessModes": [release.access_mode],
        "resources": {"requests": {"storage": _quantity(release.storage)}},
        **storage_class,
    }


def _quantity(text: str) -> str:
    size = parse_size(text)
    return text if re.fullmatch(r"[\d.]+([KMGT]i|[kMGT])", text) else str(size)


def to_yaml(items: list[Object]) -> str:
    yaml = require("yaml", "serve")

    def represent_text(dumper: Any, text: str) -> Any:
        # Kubernetes reads `y`, `n` and `1e3` as booleans and numbers, and PyYAML would leave them bare.
        plain = re.fullmatch(r"(--|/)?[A-Za-z][\w./=-]+", text)
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')

    dumper = type("Dumper", (yaml.SafeDumper,), {})
    yaml.add_representer(str, represent_text, dumper)
    return yaml.dump_all(items, Dumper=dumper, sort_keys=False, width=120)
