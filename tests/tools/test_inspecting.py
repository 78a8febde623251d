import json
import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner

import unflow
from unflow.cli import cli


def command(*words):
    result = CliRunner().invoke(cli, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.output


def test_the_summary(classifier):
    summary = json.loads(command("inspect", classifier, "--json"))
    assert summary["signatures"]["serving_default"]["inputs"]["words"]["shape"] == [None]
    assert (summary["tags"], summary["assets"]) == (["serve"], ["words.txt"])
    assert summary["weights"][0] == {
        "name": "kernel",
        "kind": "variable",
        "dtype": "float32",
        "shape": [5, 5],
        "bytes": 100,
    }
    assert summary["ops"]["serving"]["Tanh"] == summary["ops"]["save_and_restore"]["RestoreV2"] == 1
    assert "InitializeTableFromTextFileV2" in summary["ops"]["initialization"]
    assert re.search(r"input +words +string\[\?\]", command("inspect", classifier))


@pytest.mark.parametrize(
    ("attr", "names"),
    [
        ("padding=SAME", ["first/Conv2D"]),
        ("dilations=[1, 1, 1, 1]", ["first/Conv2D", "second/Conv2D"]),
        ("T=DT_FLOAT", ["first/Conv2D", "second/Conv2D"]),
        ("T=int32", []),
    ],
)
def test_nodes_are_filtered_by_op_and_attribute(attr, names, convnet):
    found = json.loads(command("inspect", convnet, "--op", "Conv*", "--attr", attr, "--json"))
    assert [match["name"] for match in found["matches"]] == names
    assert sum(found["ops"]["serving"].values()) == len(names)


def test_shapes_and_flops(convnet):
    inspection = unflow.inspect(convnet)
    assert [tensor["type"] for tensor in inspection.tensors(["*/relu"])] == ["float32[s0,8,8,3]", "float32[s0,6,6,3]"]
    per_image = 2 * (8 * 8 + 6 * 6) * 3 * 27
    assert inspection.flops() == f"{per_image}*pixels.shape[0]"
    assert f"FLOPs: {4 * per_image:,}" in command("inspect", convnet, "--flops", "--shape", "pixels=4,8,8,3")


def test_the_ir_and_the_clusters(convnet):
    assert "Conv(" in command("inspect", convnet, "--ir")
    with pytest.raises(unflow.InvalidArgumentError, match="choose from: lower, "):
        unflow.inspect(convnet).ir("no such pass")
    placement = unflow.inspect(convnet).clusters()
    assert placement["clusters"]
    assert all(node["reason"] for node in placement["host"])
    assert "text" in [node["node"] for node in placement["host"]]


def test_a_bare_graph_with_a_custom_op_is_still_shown(tmp_path):
    (tmp_path / "g.pbtxt").write_text(
        'node {name: "x" op: "Placeholder" attr {key: "dtype" value {type: DT_FLOAT}}}'
        'node {name: "y\\033[2J" op: "Mystery" input: "x"}'
    )
    output = command("inspect", tmp_path / "g.pbtxt")
    assert re.search(r"input +x:0.*output +y\\x1b\[2J:0.*Mystery 1", output, re.DOTALL)


def test_ops_lists_what_is_lowered():
    ops = json.loads(command("ops", "--json"))
    assert ops["Conv2D"]["inputs"] == ["input", "filter"]
    assert "Switch" in ops
    assert "PyFunc" not in ops


@pytest.fixture
def hostile_page(tmp_path):
    g = unflow.GraphBuilder()
    x = g.ops.Placeholder(dtype="float32", shape=[None, 3], name="x")
    for index in range(400):
        x = g.ops.Tanh(x, name=f"step_{index}")
    g.ops.Neg(x, name="</script><img src=x>$DATA$SCRIPT")
    unflow.Draft.from_graph(g.graph).save(tmp_path / "g.pb")
    (tmp_path / "profile.json").write_text(json.dumps({"profile": [{"node": "step_7", "seconds": 0.002}]}))
    command("inspect", tmp_path / "g.pb", "--html", tmp_path / "g.html", "--profile", tmp_path / "profile.json")
    return tmp_path / "g.html"


def test_names_stay_text_in_the_page(hostile_page):
    page = hostile_page.read_text()
    assert page.count("</script>") == 2
    nodes = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["bodies"][0]["nodes"]
    assert nodes[-1]["name"] == "</script><img src=x>$DATA$SCRIPT"
    assert (nodes[8]["types"], nodes[8]["seconds"]) == (["float32[s0,3]"], 0.002)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_draws_in_a_browser(hostile_page, tmp_path):
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    words = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'browser'}", hostile_page.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    assert dom.count('class="scope"') == 6
    assert "2.00 ms, 100.0%" in dom
    assert "<img" not in dom
