"""Reads a cluster through kubectl, which knows every way of logging in to one."""

import json
import re
import subprocess
from dataclasses import dataclass
from typing import IO, Any

from unflow.core.errors import InvalidArgumentError, UnflowError

type Object = dict[str, Any]

_TIMEOUT_SECONDS = 60


class ClusterError(UnflowError):
    """The cluster cannot be reached, or refuses a request."""


def check_name(name: str, what: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", name):
        raise InvalidArgumentError(f"{what} '{name}' is not a Kubernetes name: use lower-case letters, digits and '-'")
    return name


@dataclass(frozen=True)
class Cluster:
    namespace: str | None = None
    kubeconfig: str | None = None
    context: str | None = None

    def get(self, kind: str, name: str) -> Object:
        return json.loads(self.run("get", kind, check_name(name, f"the {kind}"), "--output=json"))

    def all(self, kind: str) -> list[Object]:
        return json.loads(self.run("get", kind, "--output=json"))["items"]

    def run(self, *arguments: str, output: IO[bytes] | None = None) -> bytes:
        options = [f"--{name}={value}" for name, value in vars(self).items() if value]
        try:
            done = subprocess.run(
                ["kubectl", *options, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise ClusterError("this needs kubectl, which is not on PATH") from None
        except subprocess.TimeoutExpired:
            raise ClusterError(f"kubectl {arguments[0]}: no answer within {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ClusterError(f"kubectl {' '.join(arguments[:2])}: {reason}")
        return done.stdout


def name_of(item: Object) -> str:
    return item["metadata"]["name"]


def selects(selector: Object | None, item: Object) -> bool:
    """Whether a label selector matches an object. No selector matches nothing; an empty one, everything."""
    labels = item["metadata"].get("labels", {})

    def holds(term: Object) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(map(holds, selector.get("matchExpressions", [])))
    )


def events_of(item: Object, events: list[Object]) -> list[Object]:
    """Oldest first."""
    own = [event for event in events if event["involvedObject"].get("uid") == item["metadata"]["uid"]]
    return sorted(own, key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
