"""`unflow bench`."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from unflow.cli.options import ModelOptions, model_options
from unflow.cli.text import columns, echo
from unflow.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from unflow.api import Signature
    from unflow.tools.benchmark import Profile


@click.command()
@model_options
@click.argument("data", required=False)
@click.option("--batch-size", type=click.IntRange(min=1), metavar="N", help="Rows in a call; without DATA, 1.")
@click.option("--seconds", type=click.FloatRange(min=0), default=2.0, show_default=True, help="How long to time.")
@click.option("--profile", "profiled", is_flag=True, help="Time each kernel too.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with times in seconds.")
def command(
    options: ModelOptions, data: str | None, batch_size: int | None, seconds: float, profiled: bool, as_json: bool
) -> None:
    """Time a model on the first batch of DATA, or on random inputs."""
    start = time.perf_counter()
    signature = options.pick(options.load())
    loading = time.perf_counter() - start
    feeds, rows = _inputs(signature, data, batch_size)
    start = time.perf_counter()
    signature(feeds)
    first = time.perf_counter() - start

    from unflow.tools import benchmark

    latency = benchmark.latency(lambda: signature(feeds), seconds)
    report: dict[str, Any] = {"load": loading, "first_call": first, **latency._asdict()}
    report |= {"rows": rows, "rows_a_second": rows / latency.median}
    profile = benchmark.profile(signature, feeds, seconds) if profiled else None
    if as_json:
        click.echo(json.dumps(report | (_profile_as_json(profile) if profile else {}), indent=2))
        return
    spread = f"fastest {_duration(latency.fastest)}, 99th percentile {_duration(latency.p99)}, of {latency.calls:,}"
    summary = [
        ("load", _duration(loading)),
        ("first call", f"{_duration(first)} (with compiling, unless cached)"),
        ("call", f"{_duration(latency.median)} ({spread})"),
        ("throughput", f"{report['rows_a_second']:,.1f} rows a second, {rows:,} a call"),
    ]
    echo([*columns(summary), *(_profile_as_text(profile) if profile else ())])


def _inputs(signature: Signature, data: str | None, batch_size: int | None) -> tuple[dict[str, Any], int]:
    if data is None:
        from unflow.tools.samples import random_feeds

        return random_feeds(signature, batch_size or 1), batch_size or 1
    from unflow.data import read_batches

    for batch in read_batches(signature, data, batch_size):
        return batch.feeds, batch.rows
    raise InvalidArgumentError(f"{data} has no rows")


def _profile_as_json(profile: Profile) -> dict[str, Any]:
    # A kernel's time counts for the first of its nodes, which is the one that the others were fused onto.
    steps = [{"node": next(iter(step.nodes), step.kind), **step._asdict()} for step in profile.steps]
    return {"profile": steps, "limits": profile.limits and profile.limits._asdict()}


def _profile_as_text(profile: Profile) -> Iterator[str]:
    total = sum(step.seconds for step in profile.steps) or 1
    rows: list[tuple[str, ...]] = [("time", "share", "GFLOP/s", "GB/s", "kernel", "nodes")]
    kinds: dict[str, float] = defaultdict(float)
    for kind, nodes, seconds, flops, moved in profile.steps:
        rates = (f"{amount / seconds / 1e9:.0f}" if amount and seconds else "" for amount in (flops, moved))
        names = ", ".join(nodes) if len(nodes) < 3 else f"{nodes[0]} ... {nodes[-1]} ({len(nodes)})"
        rows.append((_duration(seconds), f"{seconds / total:.1%}", *rates, kind, names))
        kinds[kind] += seconds
    yield ""
    yield from columns(rows)
    yield ""
    ranked = sorted(kinds, key=kinds.__getitem__, reverse=True)
    yield from columns((_duration(kinds[kind]), f"{kinds[kind] / total:.1%}", kind) for kind in ranked)
    if profile.limits:
        peak, bandwidth = profile.limits.flops_a_second / 1e9, profile.limits.bytes_a_second / 1e9
        yield f"  The machine's limits: {peak:.0f} GFLOP/s, and {bandwidth:.0f} GB/s from main memory."


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"
