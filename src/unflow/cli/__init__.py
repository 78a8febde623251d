"""The `unflow` command."""

import importlib
import sys
from collections.abc import Sequence

import click

from unflow.core.errors import UnflowError

# Each command is the click command named `command` in its module, which is imported only when it is needed.
COMMANDS: dict[str, str] = {
    "inspect": "unflow.cli.inspect",
    "check": "unflow.cli.check",
    "ops": "unflow.cli.ops",
    "convert": "unflow.cli.convert",
    "verify": "unflow.cli.verify",
    "optimize": "unflow.cli.optimize",
    "quantize": "unflow.cli.quantize",
    "run": "unflow.cli.run",
    "bench": "unflow.cli.bench",
    "serve": "unflow.cli.serve",
    "cache": "unflow.cli.cache",
    "k8s": "unflow.cli.k8s",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(COMMANDS[cmd_name]).command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except UnflowError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("out of memory") from None
        except BrokenPipeError:  # click ends quietly
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="unflow")
def cli() -> None:
    """Run, inspect, convert and serve TensorFlow models without TensorFlow."""


def main(arguments: Sequence[str] | None = None) -> None:
    cli.main(arguments, prog_name="unflow")
