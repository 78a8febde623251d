"""`unflow cache`: shows and prunes the compile cache."""

import json
from datetime import datetime

import click

from unflow.core.errors import UnflowError
from unflow.core.quantities import format_size
from unflow.runtime import cache
from unflow.runtime.cache_collection import Policy, capacity, collect, entries, in_use


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every entry.")
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Show or prune the compile cache."""
    if context.invoked_subcommand is None:
        context.invoke(show, as_json=as_json)


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every entry.")
def show(as_json: bool) -> None:
    """Say where the cache is, how full it is, and when it is collected."""
    folder, policy = cache.directory(), Policy.from_environment()
    found = entries(folder)
    size = sum(entry.size for entry in found)
    room = capacity(folder, size, policy)
    if as_json:
        listed = [
            {
                "name": entry.path.name,
                "size": entry.size,
                "last_used": datetime.fromtimestamp(entry.last_used).astimezone().isoformat(timespec="seconds"),
                "in_use": in_use(entry),
            }
            for entry in found
        ]
        report = {"directory": str(folder), "size": size, "capacity": room, "policy": vars(policy), "entries": listed}
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"{folder}: {len(found)} entries, {sum(map(in_use, found))} in use")
    click.echo(f"{format_size(size)} of {format_size(room)}")
    if policy.high_threshold < 100:
        click.echo(f"at {policy.high_threshold}%, the least recently used go until it is at {policy.low_threshold}%")
    if policy.max_age:
        click.echo(f"an entry goes after {policy.max_age / 86400:g} days without use")


@command.command()
@click.option("--all", "everything", is_flag=True, help="Remove every entry that is not in use.")
@click.option("--max-size", metavar="SIZE", help="The capacity, such as 2Gi.")
@click.option("--high-threshold", metavar="PERCENT", help="The usage at which to remove entries; 100 for never.")
@click.option("--low-threshold", metavar="PERCENT", help="The usage to get down to.")
@click.option("--min-age", metavar="DURATION", help="Spare entries used this recently, such as 2m.")
@click.option("--max-age", metavar="DURATION", help="Remove entries unused for this long, such as 7d; 0 for never.")
def prune(everything: bool, **overrides: str | None) -> None:
    """Collect now. The options override the UNFLOW_CACHE_* variables."""
    result = collect(cache.directory(), Policy(0, 0, 0, 0) if everything else Policy.from_environment(**overrides))
    click.echo(f"removed {len(result.removed)} entries, {format_size(sum(entry.size for entry in result.removed))}")
    if result.shortfall and not result.failures:
        click.echo(f"{format_size(result.shortfall)} more is in use, or was used too recently", err=True)
    if result.failures:
        raise UnflowError("some entries could not be removed").add_context(*result.failures)
