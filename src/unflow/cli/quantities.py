"""Option types for sizes, durations and the like."""

from collections.abc import Callable
from typing import Any

import click

from unflow.core.errors import UnflowError
from unflow.core.quantities import parse_duration, parse_size


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in newer releases
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except (UnflowError, ValueError) as error:
            self.fail(str(error), param, ctx)


SIZE = Parsed("size", parse_size)
DURATION = Parsed("duration", parse_duration)
