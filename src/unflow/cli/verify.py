"""`unflow verify`."""

from dataclasses import asdict

import click

from unflow.cli.options import ModelOptions, declare_option, model_options
from unflow.cli.text import echo

tolerance_option = click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="X",
    help="How far floats may differ, as a share of their output's largest value; 1e-4 for float32.",
)


@click.command()
@model_options
@click.argument("other")
@click.argument("data", required=False)
@tolerance_option
@click.option("--batch-size", type=click.IntRange(min=1), metavar="N", help="Rows in one call.")
@declare_option
def command(model: ModelOptions, other: str, data: str | None, tolerance: float | None, batch_size: int | None) -> None:
    """Compare two models, or one model on two engines.

    OTHER is a model in a format that unflow writes, or one of: tensorflow, native, numpy, onnxruntime, xla. Without
    DATA, the model's warm-up requests are used, or else generated inputs. The status is 1 if the results differ.
    """
    from unflow.tools.verifying import verify

    options = asdict(model)
    verdict = verify(options.pop("path"), other, data, tolerance=tolerance, batch_size=batch_size, **options)
    echo(str(verdict).split("\n"))
    if not verdict.ok:
        raise SystemExit(1)
