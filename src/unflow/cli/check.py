"""`unflow check`."""

import importlib
import json
from functools import partial
from typing import TYPE_CHECKING

import click

from unflow.cli.options import ModelOptions, declare_option, model_options
from unflow.cli.text import echo
from unflow.core.names import BACKENDS
from unflow.tools.targets import EXPORTERS, GRAPH_FORMATS

if TYPE_CHECKING:
    from unflow.tools.checking import Target


@click.command()
@model_options
@click.option(
    "--target",
    type=click.Choice([*BACKENDS, *EXPORTERS, *GRAPH_FORMATS]),
    help="Check for this backend, or for conversion to this format.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@declare_option
def command(model: ModelOptions, target: str | None, as_json: bool) -> None:
    """List every reason why a model is invalid, or would not run or convert."""
    from unflow.tools.checking import check

    report = check(
        model.path,
        tags=model.tags,
        signature=model.signature,
        inputs=model.inputs,
        outputs=model.outputs,
        backend=target if target in BACKENDS else model.backend,
        target=_obstacles(target),
    )
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=1))
    else:
        count = len(report.errors)
        verdict = f"{count} error{'s' * (count > 1)}" if count else "No errors"
        echo([*(f"error: {f}" for f in report.errors), *(f"warning: {f}" for f in report.warnings), verdict])
    if not report.ok:
        raise SystemExit(1)


def _obstacles(target: str | None) -> Target | None:
    if target in GRAPH_FORMATS:
        from unflow.tools.editing import obstacles

        return partial(obstacles, format=target)  # type: ignore[arg-type]
    return importlib.import_module(EXPORTERS[target]).obstacles if target in EXPORTERS else None
