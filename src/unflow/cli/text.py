"""Plain-text layout for reports."""

import re
from collections.abc import Iterable, Iterator, Sequence

import click

_WIDTH = 100
_WIDEST_COLUMN = 60
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def echo(lines: Iterable[str]) -> None:
    """Names come from the model, so control characters are shown, not sent to the terminal."""
    click.echo("\n".join(_CONTROL.sub(lambda match: repr(match[0])[1:-1], line) for line in lines))


def columns(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    rows = list(rows)
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows)]
    return (("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def wrapped(items: Iterable[str]) -> Iterator[str]:
    """A comma-separated list, broken only between items."""
    line = ""
    for item in items:
        if line and len(line) + len(item) > _WIDTH:
            yield f"  {line},"
            line = ""
        line += f", {item}" if line else item
    yield f"  {line}"
