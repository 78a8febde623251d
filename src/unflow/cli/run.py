"""`unflow run`: score files."""

import codecs
import math
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unflow.cli.options import ModelOptions, comma_list, model_options
from unflow.core.files import replacing

if TYPE_CHECKING:
    from unflow.api import Signature
    from unflow.data.scoring import Results

INPUT_FORMATS = ("csv", "json", "jsonl", "lines", "parquet", "tfrecord", "npy", "npz")
OUTPUT_FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "npz")
_MOST_SPREAD_COLUMNS = 4096


def _pairs(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)


def _mapping(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    """`a=x,b=y` maps two inputs, and `a=x,y` fills one input from two columns."""
    mapping: dict[str, list[str]] = {}
    for text in texts:
        columns = None
        for part in text.split(","):
            if "=" in part:
                name, part = part.split("=", 1)
                columns = mapping[name.strip()] = []
            if columns is None:
                raise click.BadParameter("write it as INPUT=COLUMN")
            columns.append(part.strip())
    return mapping


def _names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return comma_list(context, parameter, ",".join(texts)) or []


def _range(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter("write it as LOW,HIGH, such as 0,1") from None
    return low, high


def _encoding(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"there is no text encoding '{name}'") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


@click.command()
@model_options
@click.argument("data", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The file to write; its suffix gives the format.",
)
@click.option(
    "--map",
    "mapping",
    metavar="INPUT=COLUMN[,...]",
    multiple=True,
    callback=_mapping,
    help="The columns that feed an input.",
)
@click.option("--keep", metavar="A,B", multiple=True, callback=_names, help="Columns to copy to the output.")
@click.option(
    "--default",
    "defaults",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="The value of empty cells, or of an input without a column.",
)
@click.option("--batch-size", type=click.IntRange(min=0), metavar="N", help="Rows in a call; 0 for a whole file.")
@click.option("--format", type=click.Choice(INPUT_FORMATS), help="The data's format, if its name does not show it.")
@click.option("--output-format", type=click.Choice(OUTPUT_FORMATS), help="The results' format, likewise.")
@click.option(
    "--encoding", metavar="NAME", default="utf-8", show_default=True, callback=_encoding, help="Of text files."
)
@click.option("--header-row", type=click.IntRange(min=0), metavar="N", help="A CSV file's header; 0 if it has none.")
@click.option("--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark.")
@click.option("--verbatim", is_flag=True, help="Take CSV cells exactly as they are, spaces and all.")
@click.option(
    "--pixel-range", metavar="LOW,HIGH", callback=_range, help="What black and white become; by default 0,255."
)
def command(
    options: ModelOptions, data: tuple[str, ...], output: str | None, output_format: str | None, **reading: Any
) -> None:
    """Score files: tables, JSON, TFRecord, arrays, lines of text, or folders of images or sounds.

    Without DATA, or with -, it reads standard input. Without -o, it prints one JSON object for each row.
    """
    from unflow.data.writers import writer_for

    target = None if output in (None, "-") else Path(str(output))
    is_device = target is not None and target.exists() and not target.is_file()
    suffix = target.suffix.lower().lstrip(".").replace("ndjson", "jsonl") if target and not is_device else "jsonl"
    if (kind := output_format or suffix) not in OUTPUT_FORMATS:
        raise click.UsageError(f"end the output's name in .{', .'.join(OUTPUT_FORMATS)}, or give --output-format")
    if target and not target.absolute().parent.is_dir():
        raise click.UsageError(f"there is no folder {target.parent} for the output")
    if target and target.is_file() and any(Path(path).exists() and target.samefile(path) for path in data):
        raise click.UsageError(f"the output would replace the data in {target}")

    signature, results = _start(options, data, reading)
    spread = {name for name, spec in signature.outputs.items() if _is_short_and_fixed(spec.shape)}
    write = writer_for(kind, spread)
    if sys.stderr.isatty() and (target or not sys.stdout.isatty()):
        results = _with_progress(results)
    if target is None:
        write(results, sys.stdout.buffer)
    elif is_device:
        with open(target, "wb") as file:
            write(results, file)
    else:
        with replacing(target) as draft, open(draft, "wb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            write(results, file)


def _start(
    options: ModelOptions, data: tuple[str, ...], reading: dict[str, Any]
) -> tuple[Signature, Iterator[Results]]:
    from unflow.data import read_batches
    from unflow.data.json_rows import OtherSignatureError
    from unflow.data.scoring import score, score_once

    model = options.load()
    signature = options.pick(model)
    if not data and all(spec.optional for spec in signature.inputs.values()):
        return signature, score_once(signature)
    if not data and sys.stdin.isatty():
        raise click.UsageError("name the data to score, or pipe it in")
    batches = read_batches(signature, data or ["-"], **reading)
    try:
        first = list(islice(batches, 1))
    except OtherSignatureError as error:
        if options.signature or not data or not all(Path(path).is_file() for path in data):
            raise
        signature = model.signatures[error.signature]
        first, batches = [], read_batches(signature, data, **reading)
    return signature, score(signature, chain(first, batches))


def _is_short_and_fixed(shape: tuple[int | None, ...] | None) -> bool:
    return shape is not None and all(shape[1:]) and math.prod(dim or 1 for dim in shape) <= _MOST_SPREAD_COLUMNS


def _with_progress(results: Iterator[Results]) -> Iterator[Results]:
    rows = 0
    with click.progressbar(range(1000), file=sys.stderr, item_show_func=lambda _: f"{rows:,} rows") as bar:
        for result in results:
            rows += result.rows
            bar.show_eta = result.progress > 0
            bar.make_step(max(0, int(result.progress * 1000) - bar.pos))
            bar.render_progress()  # a pipe has no length, but its count of rows still grows
            yield result
        bar.update(1000 - bar.pos)
