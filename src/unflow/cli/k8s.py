"""`unflow k8s`: the server on Kubernetes."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from unflow.k8s.dump import dump as write_dump
from unflow.k8s.kubectl import Cluster
from unflow.k8s.manifests import Release, objects, to_yaml
from unflow.k8s.status import read_status

_namespace = click.option("--namespace", "-n", metavar="NAME", help="By default, that of the current context.")
_POSITIVE = click.IntRange(min=1)


def _cluster_options(function: Callable[..., Any]) -> Callable[..., Any]:
    function = click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")(function)
    return _namespace(click.option("--kubeconfig", metavar="FILE", help="By default, kubectl's.")(function))


def _setting(name: str, summary: str, **options: Any) -> Any:
    default = getattr(Release, name.replace("-", "_"))
    return click.option(f"--{name}", default=default, show_default=True, help=summary, **options)


@click.group()
def command() -> None:
    """Deploy the server on Kubernetes, and see how it is doing."""


@command.command()
@click.argument("name")
@click.argument("server_flags", nargs=-1, metavar="[-- SERVER_FLAGS]")
@click.option("--image", required=True, help="The image built from the Containerfile.")
@_namespace
@_setting("model-name", "The model, at /models/MODEL_NAME on the claim; by default, NAME.")
@_setting("model-config-file", "A config file's path in the container, for several models.")
@click.option("--replicas", type=_POSITIVE, help="A fixed number of pods, with no autoscaler.")
@_setting("min-replicas", "The autoscaler's fewest pods.", type=_POSITIVE)
@_setting("max-replicas", "Its most.", type=_POSITIVE)
@_setting("cpu-target", "The percentage of --cpu that it aims at.", type=_POSITIVE)
@_setting("max-unavailable", "How many pods evictions may take at once.", type=click.IntRange(min=0))
@_setting("cpu", "A pod's CPU request.")
@_setting("memory", "A pod's memory request and limit.")
@_setting("claim", "An existing claim that holds the models; by default one is made.")
@_setting("storage", "The new claim's size.")
@_setting("storage-class", "Its class; by default, the cluster's.")
@_setting("access-mode", "Its access mode.", type=click.Choice(["ReadWriteMany", "ReadOnlyMany", "ReadWriteOnce"]))
@_setting("grace-period", "Seconds from SIGTERM to SIGKILL.")
@_setting("token-secret", "A Secret whose key 'token' is the bearer token.")
@_setting("tls-secret", "A Secret of type kubernetes.io/tls.")
def manifests(replicas: int | None, **fields: Any) -> None:
    """Print a Deployment, a Service, a disruption budget, an autoscaler and a claim, all called after NAME."""
    if replicas:
        fields.update(min_replicas=replicas, max_replicas=replicas)
    click.echo(to_yaml(objects(Release(**fields))), nl=False)


@command.command()
@click.argument("name")
@_cluster_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(name: str, as_json: bool, **cluster: str | None) -> None:
    """Show the Deployment NAME's replicas, the disruptions allowed, and why a pod is pending."""
    result = read_status(Cluster(**cluster), name)
    click.echo(json.dumps(asdict(result), indent=2) if as_json else str(result))


@command.command()
@click.argument("name")
@click.argument("folder", type=click.Path(path_type=Path))
@_cluster_options
def dump(name: str, folder: Path, **cluster: str | None) -> None:
    """Copy the Deployment NAME's logs, and its namespace's events and objects, to the new FOLDER. Never secrets."""
    failures = write_dump(Cluster(**cluster), name, folder)
    click.echo(f"wrote {folder}" + (f"; {len(failures)} things could not be read (failures.txt)" if failures else ""))
