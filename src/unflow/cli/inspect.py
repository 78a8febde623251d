"""`unflow inspect`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from unflow.cli.options import ModelOptions, declare_option, model_options, pairs, shapes_option
from unflow.cli.text import columns, echo, wrapped
from unflow.core.errors import InvalidArgumentError
from unflow.core.quantities import format_size

_FORMATS = {"saved_model": "SavedModel", "graph_def": "GraphDef", "meta_graph": "Meta graph"}
_LARGEST_WEIGHTS = 5


@click.command()
@model_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page with the graph.")
@click.option("--profile", type=click.File(), help="Colour the page by the output of `bench --profile --json`.")
@click.option("--op", "ops", metavar="OP", multiple=True, help="List the nodes of this op; * is a wildcard.")
@click.option(
    "--attr", "attrs", metavar="NAME=VALUE", multiple=True, callback=pairs, help="List nodes with this value."
)
@click.option("--tensor", "patterns", metavar="NAME", multiple=True, help="Infer a tensor's shape; * is a wildcard.")
@click.option("--weights", is_flag=True, help="List every weight.")
@click.option("--flops", is_flag=True, help="Count the arithmetic of products and convolutions.")
@click.option("--clusters", is_flag=True, help="Show what is compiled, and why the rest is not.")
@click.option("--ir", metavar="[PASS]", is_flag=False, flag_value="lower", help="Print the IR after a pass.")
@shapes_option
@declare_option
def command(model: ModelOptions, as_json: bool, html: Path | None, shapes: dict[str, Any], **asked: Any) -> None:
    """Show a model's signatures, ops, shapes and weights."""
    from unflow.tools.inspecting import inspect

    names = {"tags": model.tags, "signature": model.signature, "inputs": model.inputs, "outputs": model.outputs}
    inspection = inspect(model.path, shapes=shapes, **names)  # type: ignore[arg-type]
    extras: dict[str, Any] = {}
    if asked["ops"] or asked["attrs"]:
        extras["ops"] = inspection.op_counts(asked["ops"], asked["attrs"])
        extras["matches"] = [
            {"name": node.name, "op": node.op, "function": function, "role": role}
            for node, function, role in inspection.find(asked["ops"], asked["attrs"])
        ]
    if asked["patterns"]:
        extras["tensors"] = inspection.tensors(asked["patterns"])
        if not extras["tensors"]:
            faults = [error for _, error in inspection.facts.faults]
            raise faults[0] if faults else InvalidArgumentError("the signature computes no tensor of that name")
    if asked["weights"]:
        extras["weights"] = [weight._asdict() for weight in inspection.weights]
    if asked["flops"]:
        extras["flops"] = inspection.flops()
    if asked["clusters"]:
        extras |= inspection.clusters(model.backend)
    if asked["ir"]:
        extras["ir"] = inspection.ir(asked["ir"], model.backend)
    if html:
        from unflow.core.files import replacing
        from unflow.tools.editing import check_target
        from unflow.tools.page import read_profile

        check_target(html, False, inspection.source)
        page = inspection.to_html(model.backend, read_profile(asked["profile"]) if asked["profile"] else None)
        with replacing(html) as scratch:
            scratch.write_text(page, encoding="utf-8")

    if as_json:
        click.echo(json.dumps(inspection.summary() | extras, indent=1))
    elif extras or html:
        echo([*_details(extras), *([f"Wrote {html}"] if html else [])])
    else:
        echo(_overview(inspection.summary(), inspection.is_bare))


def _overview(summary: dict[str, Any], is_bare: bool) -> Iterator[str]:
    version = f" from TensorFlow {summary['tensorflow_version']}" if summary["tensorflow_version"] else ""
    yield f"{_FORMATS[summary['format']]}{version}: {summary['nodes']:,} nodes, {summary['functions']:,} functions"
    if summary["format"] == "saved_model":
        others = [",".join(tags) for tags in summary["tag_sets"] if tags != summary["tags"]]
        yield f"Tags: {','.join(summary['tags']) or 'none'}" + (f" (also: {'; '.join(others)})" if others else "")
    for name, signature in summary["signatures"].items():
        yield ""
        yield "Likely inputs and outputs" if is_bare else f"Signature {name}  {signature['method']}".rstrip()
        yield from columns(
            (side[:-1], key, _type(port), ", ".join(name for name in port["tensors"] if name != key))
            for side in ("inputs", "outputs")
            for key, port in signature[side].items()
        )
    if summary["weights"]:
        yield ""
        yield f"Weights: {summary['parameters']:,} values, {format_size(summary['weight_bytes'])}; the largest:"
        yield from _weights(summary["weights"][:_LARGEST_WEIGHTS])
    if summary["assets"]:
        yield from ("", f"Assets: {', '.join(summary['assets'])}")
    for role, counts in summary["ops"].items():
        if counts:
            yield from ("", f"Ops, {role.replace('_', ' ')}: {sum(counts.values()):,}")
            yield from wrapped(f"{op} {count:,}" for op, count in counts.items())


def _details(extras: dict[str, Any]) -> Iterator[str]:
    if "matches" in extras:
        yield from columns((m["name"], m["op"], m["role"].replace("_", " "), m["function"]) for m in extras["matches"])
        totals = {role.replace("_", " "): sum(counts.values()) for role, counts in extras["ops"].items() if counts}
        yield "Matching nodes: " + (", ".join(f"{count:,} {role}" for role, count in totals.items()) or "none")
    yield from columns((tensor["name"], tensor["type"], tensor["function"]) for tensor in extras.get("tensors", ()))
    yield from _weights(extras.get("weights", ()))
    if "flops" in extras:
        flops = extras["flops"]
        yield f"FLOPs: {flops:,}" if isinstance(flops, int) else f"FLOPs: {flops} (--shape gives the free sizes)"
    for number, counts in enumerate(extras.get("clusters", ())):
        yield f"Cluster {number}"
        yield from wrapped(f"{primitive} {count:,}" for primitive, count in counts.items())
    if "host" in extras:
        yield "On the host" + ("" if extras["host"] else ": nothing")
        yield from columns(dict.fromkeys((node["node"], node["op"], node["reason"]) for node in extras["host"]))
    yield from extras.get("ir", "").splitlines()


def _weights(weights: Sequence[dict[str, Any]]) -> Iterator[str]:
    return columns((format_size(weight["bytes"]), _type(weight), weight["name"]) for weight in weights)


def _type(port: dict[str, Any]) -> str:
    sizes = "*" if port["shape"] is None else ",".join("?" if size is None else str(size) for size in port["shape"])
    return f"{port['kind']} " * (port["kind"] in ("sparse", "ragged", "composite")) + f"{port['dtype']}[{sizes}]"
