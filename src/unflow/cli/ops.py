"""`unflow ops`."""

import json

import click

from unflow.cli.text import echo, wrapped


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print an object keyed by op name.")
def command(as_json: bool) -> None:
    """List the supported TensorFlow ops."""
    from unflow.tools.coverage import supported_ops

    ops = supported_ops()
    if as_json:
        click.echo(json.dumps(ops, indent=1))
        return
    for family in sorted({entry["family"] for entry in ops.values()}):
        echo([family.replace("_", " "), *wrapped(name for name, entry in ops.items() if entry["family"] == family)])
    click.echo(f"{len(ops)} ops")
