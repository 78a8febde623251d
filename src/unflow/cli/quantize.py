"""`unflow quantize`."""

import dataclasses
import json
import math
from typing import Any

import click

from unflow.cli.options import ModelOptions, model_options


@click.command("quantize")
@model_options
@click.argument("out")
@click.option(
    "--mode",
    type=click.Choice(["weights", "dynamic", "static", "float16"]),
    help="What to round. By default static with --calibration, and else dynamic.",
)
@click.option("--calibration", metavar="DATA", multiple=True, help="Typical inputs, in any form that `run` reads.")
@click.option("--samples", type=click.IntRange(min=2), default=512, show_default=True, help="How many rows to use.")
@click.option("--percentile", type=float, metavar="P", help="Clip static ranges to this percentile, such as 99.99.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="A kind of layer, an op or nodes to keep in float.")
@click.option("--max-error", type=float, metavar="E", help="Keep sensitive layers in float until the error is below E.")
@click.option("--force", is_flag=True, help="Write the model even if its error is large or cannot be measured.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(options: ModelOptions, out: str, calibration: tuple[str, ...], as_json: bool, **choices: Any) -> None:
    """Write a SavedModel with int8 or float16 weights, and report its size, speed and error."""
    from unflow.tools.quantize import quantize

    loading = dataclasses.asdict(options)
    report = quantize(loading.pop("path"), out, calibration=calibration or None, **choices, **loading)
    outputs = {
        key: {"error": error if math.isfinite(error) else None, "same_top": same_top}
        for key, (error, same_top) in report.outputs.items()
    }
    click.echo(json.dumps(dataclasses.asdict(report) | {"outputs": outputs}) if as_json else report)
