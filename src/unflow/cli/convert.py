"""`unflow convert`."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import click

from unflow.cli.options import ModelOptions, declare_option, model_options, pairs, shapes_option

# The formats that are not TensorFlow's. Each module has
#   convert(frontend, signature, path, shapes) -> None, which writes the file atomically, and
#   obstacles(frontend, signature) -> list[str], every reason why it could not, for `unflow check --target`.
EXPORTERS: dict[str, str] = {}
GRAPH_FORMATS = ("frozen", "pbtxt", "savedmodel", "mlir")


@click.command()
@model_options
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--to", "target", type=click.Choice([*EXPORTERS, *GRAPH_FORMATS]), required=True, help="The format.")
@shapes_option
@click.option("--rename", metavar="OLD=NEW", multiple=True, callback=pairs, help="Rename an input, output or node.")
@click.option("--signature-names", is_flag=True, help="Name the graph's inputs and outputs after the signature's.")
@click.option("--freeze", is_flag=True, help="Turn variables into constants, also in a SavedModel.")
@click.option("--inline", is_flag=True, help="Replace calls by the nodes of their functions.")
@click.option("--fold-constants", is_flag=True, help="Compute what depends on constants only.")
@click.option("--functionalize", is_flag=True, help="Turn v1 control flow into If and While.")
@click.option("--clear-devices", is_flag=True, help="Drop devices and colocation.")
@click.option("--place", metavar="PATTERN=DEVICE", multiple=True, callback=pairs, help="Place the matching nodes.")
@click.option("--encapsulate", metavar="PATTERN", multiple=True, help="Move the matching nodes into a function.")
@click.option("--encapsulate-clusters", is_flag=True, help="Move each compiled cluster into a function.")
@declare_option
def command(model: ModelOptions, out: Path, target: str, shapes: dict[str, Any], **edits: Any) -> None:
    """Write a model in another format, with edits on the way."""
    from unflow.compiler.frontend import Frontend
    from unflow.tools.editing import check_target, edit
    from unflow.tools.signatures import choose_signature

    draft = edit(model.path, tags=model.tags, signature=model.signature, inputs=model.inputs, outputs=model.outputs)
    if shapes and target in GRAPH_FORMATS:
        draft = draft.set_shapes(shapes)
    if edits["freeze"] or (
        target in ("frozen", "pbtxt", "mlir") and (edits["fold_constants"] or edits["functionalize"])
    ):
        draft = draft.freeze()
    for step in ("inline", "functionalize", "fold_constants", "clear_devices"):
        draft = getattr(draft, step)() if edits[step] else draft
    for step in ("rename", "place", "encapsulate"):
        draft = getattr(draft, step)(edits[step]) if edits[step] else draft
    if edits["encapsulate_clusters"]:
        draft = draft.encapsulate_clusters(model.backend)
    if edits["signature_names"]:
        draft = draft.name_tensors_by_signature()

    if target in EXPORTERS:
        check_target(out, False, draft.source)
        frontend = Frontend(draft.source)
        importlib.import_module(EXPORTERS[target]).convert(frontend, choose_signature(frontend.signatures), out, shapes)
        click.echo(f"Wrote {out}")
        return
    written = draft.save(out, target)  # type: ignore[arg-type]
    click.echo(f"Wrote {out}: {len(written.graph.nodes):,} nodes, {len(written.graph.functions):,} functions")
    for signature in written.signatures.values() if target in ("frozen", "pbtxt") else ():
        for side, infos in (("input", signature.inputs), ("output", signature.outputs)):
            for key, info in infos.items():
                click.echo(f"  {side} {key} is {', '.join(map(str, info.tensors))}")
