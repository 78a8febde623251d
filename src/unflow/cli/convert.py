"""`unflow convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unflow.cli.options import ModelOptions, comma_list, declare_option, model_options, pairs, shapes_option
from unflow.cli.text import echo
from unflow.cli.verify import tolerance_option
from unflow.tools.targets import EXPORTERS, GRAPH_FORMATS

if TYPE_CHECKING:
    from unflow.tools.editing import Draft


@click.command()
@model_options
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--to", "target", type=click.Choice([*EXPORTERS, *GRAPH_FORMATS]), required=True, help="The format.")
@shapes_option
@click.option("--split", is_flag=True, help="Write a folder: the numeric core, and the parts before and after it.")
@click.option("--data", metavar="FILE", help="Compare the result with the source on these inputs.")
@tolerance_option
@click.option("--opset", type=int, metavar="N", help="ONNX: the operator set.")
@click.option("--nchw", metavar="A,B", callback=comma_list, help="ONNX: the images that have their channels first.")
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
def command(model: ModelOptions, out: Path, target: str, shapes: dict[str, Any], **given: Any) -> None:
    """Write a model in another format, with edits on the way.

    The result is loaded and compared with the source first. If they differ, nothing is written.
    """
    from unflow.tools.converting import convert
    from unflow.tools.editing import edit

    source = edit(model.path, tags=model.tags, signature=model.signature, inputs=model.inputs, outputs=model.outputs)
    is_graph = target in GRAPH_FORMATS and not given["split"]
    draft = _edited(source.set_shapes(shapes) if shapes and is_graph else source, target, model.backend, given)
    options = {name: given[name] for name in ("split", "data", "tolerance", "opset", "nchw") if given[name] is not None}
    echo(convert(draft, out, target, shapes=None if is_graph else shapes, original=source, **options).lines())


def _edited(draft: Draft, target: str, backend: str, edits: dict[str, Any]) -> Draft:
    if edits["freeze"] or (
        target in ("frozen", "pbtxt", "mlir") and (edits["fold_constants"] or edits["functionalize"])
    ):
        draft = draft.freeze()
    for step in ("inline", "functionalize", "fold_constants", "clear_devices"):
        draft = getattr(draft, step)() if edits[step] else draft
    for step in ("rename", "place", "encapsulate"):
        draft = getattr(draft, step)(edits[step]) if edits[step] else draft
    if edits["encapsulate_clusters"]:
        draft = draft.encapsulate_clusters(backend)
    if edits["signature_names"]:
        draft = draft.name_tensors_by_signature()
    return draft
