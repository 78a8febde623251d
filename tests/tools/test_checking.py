import json
import shutil

import pytest
from click.testing import CliRunner

import unflow
from unflow.cli import cli

FLOAT = 'attr {key: "T" value {type: DT_FLOAT}}'


def placeholder(name, *sizes, dtype="DT_FLOAT"):
    shape = " ".join(f"dim {{size: {size}}}" for size in sizes)
    attrs = f'attr {{key: "dtype" value {{type: {dtype}}}}} attr {{key: "shape" value {{shape {{{shape}}}}}}}'
    return f'node {{name: "{name}" op: "Placeholder" {attrs}}}'


def node(name, op, *inputs, attrs=FLOAT):
    return f'node {{name: "{name}" op: "{op}" input: {json.dumps(inputs)} {attrs}}}'


def checked(tmp_path, *nodes, options=()):
    (tmp_path / "g.pbtxt").write_text("\n".join([*nodes, "versions {producer: 100}"]))
    result = CliRunner().invoke(cli, ["check", str(tmp_path / "g.pbtxt"), "--json", "--backend", "numpy", *options])
    report = json.loads(result.output)
    assert result.exit_code == bool(report["errors"])
    return report


def test_good_models_pass(classifier, convnet):
    for model in (classifier, convnet):
        report = unflow.check(model)
        assert (report.errors, report.warnings) == ([], [])


def test_every_structural_fault_is_listed_at_once(tmp_path):
    call = (
        'attr {key: "Tin" value {list {}}} attr {key: "Tout" value {list {}}} attr {key: "f" value {func {name: "f"}}}'
    )
    report = checked(
        tmp_path,
        placeholder("x", 2),
        placeholder("n", 2, dtype="DT_INT32"),
        *[placeholder("twice")] * 2,
        node("dangling", "Neg", "nowhere"),
        node("port", "Neg", "x:1"),
        node("a", "Neg", "b"),
        node("b", "Neg", "a"),
        node("untyped", "Neg", "x", attrs=""),
        node("choice", "MirrorPad", "x", "n", attrs=FLOAT + 'attr {key: "mode" value {s: "WRAP"}}'),
        node("mixed", "Mul", "x", "n"),
        node("arity", "Mul", "x"),
        node("call", "PartitionedCall", attrs=call),
    )
    assert {fault["node"]: fault["kind"] for fault in report["errors"]} == {
        "twice": "duplicate",
        "dangling": "dangling",
        "port": "dangling",
        "a": "cycle",
        "untyped": "attribute",
        "choice": "attribute",
        "mixed": "type",
        "arity": "type",
        "call": "function",
    }


def test_shape_conflicts_and_unsupported_ops_are_listed_together(tmp_path):
    types = " ".join(f'attr {{key: "{name}" value {{list {{type: DT_FLOAT}}}}}}' for name in ("Tin", "Tout"))
    python = f'attr {{key: "token" value {{s: "t"}}}} {types}'
    report = checked(
        tmp_path,
        placeholder("x", 2, 3),
        placeholder("y", 4),
        node("sum", "AddV2", "x", "y"),
        node("after", "Neg", "sum"),
        node("product", "MatMul", "x", "x"),
        node("script", "PyFunc", "x", attrs=python),
    )
    assert sorted(fault["node"] or fault["kind"] for fault in report["errors"]) == ["product", "sum", "unsupported"]
    assert ["runs Python" in fault["message"] for fault in report["warnings"]] == [True]


def test_a_custom_op_is_verified_once_declared(tmp_path):
    nodes = placeholder("x", 2), node("y", "CheckedCustomOp", "x", "x", attrs="")
    assert "CheckedCustomOp is not supported" in checked(tmp_path, *nodes)["errors"][0]["message"]
    ports = 'input_arg {name: "x" type: DT_FLOAT} output_arg {name: "y" type: DT_FLOAT}'
    (tmp_path / "op.txt").write_text(f'name: "CheckedCustomOp" {ports}')
    report = checked(tmp_path, *nodes, options=["--declare", str(tmp_path / "op.txt")])
    assert "has 2 inputs, but its op takes 1" in report["errors"][0]["message"]


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("assets/words.txt", "words.txt is missing"),
        ("variables/*.data-*", "No such file"),
        ("variables/*", "has no value"),
    ],
)
def test_a_missing_file_is_an_error(lost, message, classifier, tmp_path):
    model = shutil.copytree(classifier, tmp_path / "model")
    for path in model.glob(lost):
        path.unlink()
    assert any(message in fault.message for fault in unflow.check(model, backend="numpy").errors)


def test_a_target_adds_its_own_obstacles(classifier):
    result = CliRunner().invoke(cli, ["check", str(classifier), "--target", "frozen"])
    assert result.exit_code == 1
    assert "write a SavedModel" in result.output
