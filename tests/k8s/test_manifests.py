import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from unflow.cli import cli
from unflow.cli.serve import command as serve
from unflow.k8s.kubectl import selects


def manifests(*arguments):
    return CliRunner().invoke(cli, ["k8s", "manifests", "--image=unflow:test", *arguments], catch_exceptions=False)


def by_kind(*arguments):
    return {item["kind"]: item["spec"] for item in yaml.safe_load_all(manifests(*arguments).output)}


def test_the_defaults():
    objects = by_kind("web")
    assert list(objects) == [
        "PersistentVolumeClaim",
        "Deployment",
        "Service",
        "PodDisruptionBudget",
        "HorizontalPodAutoscaler",
    ]
    assert "replicas" not in objects["Deployment"]
    pod = objects["Deployment"]["template"]["spec"]
    [container] = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"] and container["resources"]["limits"] == {"memory": "2Gi"}
    assert [container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("liveness", "readiness")] == [
        "/livez",
        "/readyz",
    ]


def test_fixed_replicas_and_an_existing_claim():
    objects = by_kind("web", "--replicas=3", "--claim=mine")
    assert (list(objects), objects["Deployment"]["replicas"]) == (["Deployment", "Service", "PodDisruptionBudget"], 3)


def test_the_server_understands_the_flags_of_the_manifests_and_of_the_image():
    pod = by_kind("web", "--grace-period=60")["Deployment"]["template"]["spec"]
    flags = serve.make_context("serve", pod["containers"][0]["args"]).params
    assert (flags["words"], flags["host"], flags["model_base_path"]) == ((), "0.0.0.0", "/models/web")
    assert 0 < flags["shutdown_delay"] < flags["shutdown_grace_period"] < pod["terminationGracePeriodSeconds"] == 60
    entry = json.loads(re.search("ENTRYPOINT (.*)", (Path(__file__).parents[2] / "Containerfile").read_text())[1])
    flags = serve.make_context("serve", [*entry[2:], "--port=9000"]).params
    assert (flags["words"], flags["host"], flags["port"], flags["rest_api_port"]) == ((), "0.0.0.0", 9000, 8501)


@pytest.mark.parametrize(
    "arguments",
    ["My_Model", "web --min-replicas=11", "web --memory=lots", "web --cpu=x", "web --grace-period=3", "web -n A"],
)
def test_wrong_settings(arguments):
    assert manifests(*arguments.split()).exit_code == 1


def test_label_selectors():
    def matches(operator, key, *values):
        term = {"key": key, "operator": operator, "values": list(values)}
        return selects({"matchExpressions": [term]}, {"metadata": {"labels": {"a": "1"}}})

    assert all(
        [matches("In", "a", "1"), matches("NotIn", "b", "1"), matches("Exists", "a"), matches("DoesNotExist", "b")]
    )
    assert not any(
        [matches("In", "a", "2"), matches("NotIn", "a", "1"), matches("Exists", "b"), matches("DoesNotExist", "a")]
    )
    assert selects({}, {"metadata": {}}) and not selects(None, {"metadata": {}})


def test_without_kubectl(tmp_path):
    result = CliRunner().invoke(cli, ["k8s", "status", "web"], env={"PATH": str(tmp_path)})
    assert (result.exit_code, "needs kubectl" in result.output) == (1, True)
