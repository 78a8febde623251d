"""`unflow optimize`."""

import dataclasses
import json

import click

from unflow.cli.options import ModelOptions, model_options


@click.command("optimize")
@model_options
@click.argument("out")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(options: ModelOptions, out: str, as_json: bool) -> None:
    """Write a SavedModel with the same answers and less to compute.

    It has all of MODEL's signatures, or the one that --signature names.
    """
    from unflow.tools.optimize import optimize

    report = optimize(
        options.path,
        out,
        signature=options.signature,
        tags=options.tags,
        inputs=options.inputs,
        outputs=options.outputs,
    )
    click.echo(json.dumps(dataclasses.asdict(report)) if as_json else report)
