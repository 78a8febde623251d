"""The options that every command with a model shares."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unflow.core.errors import InvalidArgumentError
from unflow.core.names import BACKENDS

if TYPE_CHECKING:
    from unflow.api import Model, Signature


@dataclass(frozen=True)
class ModelOptions:
    path: str
    signature: str | None = None
    tags: list[str] | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    backend: str = "native"
    threads: int | None = None
    device: str = "cpu"

    def load(self) -> Model:
        from unflow.api import load

        return load(
            self.path,
            tags=self.tags,
            inputs=self.inputs,
            outputs=self.outputs,
            backend=self.backend,
            threads=self.threads,
            device=self.device,
        )

    def pick(self, model: Model) -> Signature:
        """The signature that `--signature` names, or the default one."""
        if self.signature is None:
            return model.default
        if self.signature not in model.signatures:
            known = ", ".join(model.signatures) or "none"
            raise InvalidArgumentError(f"the model has no signature '{self.signature}'; it has: {known}")
        return model.signatures[self.signature]


def comma_list(_context: click.Context, _parameter: click.Parameter, text: str | None) -> list[str] | None:
    """A click callback for options such as `--outputs a,b`."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


_PARAMETERS = (
    click.argument("path", metavar="MODEL"),
    click.option("--signature", metavar="NAME", help="The signature to use, if not the default one."),
    click.option("--tags", metavar="A,B", callback=comma_list, help="The tags of the meta graph to use."),
    click.option("--inputs", metavar="A,B", callback=comma_list, help="Tensors to feed, in place of a signature."),
    click.option("--outputs", metavar="A,B", callback=comma_list, help="Tensors to fetch, in place of a signature."),
    click.option("--backend", type=click.Choice(BACKENDS), default="native", show_default=True, help="What computes."),
    click.option("--threads", type=click.IntRange(min=1), metavar="N", help="Threads for one call; by default, all."),
    click.option("--device", metavar="NAME", default="cpu", show_default=True, help="Where the backend computes."),
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the MODEL argument and the shared options, as one ModelOptions in its first parameter.

    Put it straight under `@click.command()`, so that MODEL comes before the command's other arguments.
    """

    @functools.wraps(command)
    def wrapper(**values: Any) -> Any:
        options = ModelOptions(**{field.name: values.pop(field.name) for field in fields(ModelOptions)})
        return command(options, **values)

    decorated: Callable[..., Any] = wrapper
    for parameter in reversed(_PARAMETERS):
        decorated = parameter(decorated)
    return decorated


def pairs(_context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    """A click callback for repeated options such as `--rename old=new`."""
    for item in items:
        if "=" not in item:
            raise click.BadParameter(f"'{item}' lacks an equals sign")
    return dict(item.rsplit("=", 1) for item in items)


def _shapes(
    context: click.Context, parameter: click.Parameter, items: tuple[str, ...]
) -> dict[str, tuple[int | None, ...]]:
    shapes = {}
    for name, text in pairs(context, parameter, items).items():
        sizes = comma_list(context, parameter, text.strip("[]()").replace("x", ",")) or []
        if not all(size in ("?", "-1", "None") or (size.isdecimal() and len(size) < 19) for size in sizes):
            raise click.BadParameter(f"'{text}' is not a shape such as 1,224,224,3 or ?,128")
        shapes[name] = tuple(int(size) if size.isdecimal() else None for size in sizes)
    return shapes


def _declare(_context: click.Context, _parameter: click.Parameter, paths: tuple[Path, ...]) -> None:
    for path in paths:
        from unflow.graph import registry

        registry.declare(path.read_text(errors="replace"))


shapes_option = click.option(
    "--shape", "shapes", metavar="INPUT=1,?,3", multiple=True, callback=_shapes, help="Set an input's shape."
)
declare_option = click.option(
    "--declare",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    expose_value=False,
    callback=_declare,
    help="A file with the OpDef of a custom op, in text form.",
)
