"""Runs clusters with XLA, which compiles each one anew for every set of input shapes."""

from collections.abc import Callable, Sequence
from typing import Any

from unflow.core.extras import require
from unflow.runtime.interpreter import Host


def load(payload: dict[str, Any], host: Host) -> Callable[[Sequence[Any], float | None], list[Any]]:
    require("jax", "xla")
    from unflow.runtime.xla.clusters import Cluster

    return Cluster(payload["function"], host)
