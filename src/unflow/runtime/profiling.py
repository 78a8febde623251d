"""Times each step of a program: the host's nodes, and the kernels inside native clusters."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node
from unflow.runtime.interpreter import Action, Frame, Host, Interpreter
from unflow.runtime.native import Cluster


class Step(NamedTuple):
    kind: str
    nodes: tuple[str, ...]  # TensorFlow's
    seconds: float
    flops: int = 0
    moved: int = 0  # bytes


class Profiler(Interpreter):
    def __init__(self, function: Function, host: Host) -> None:
        self.seconds: dict[Node, float] = defaultdict(float)
        super().__init__(function, host)
        self.restart()

    def restart(self) -> None:
        self.seconds.clear()
        for cluster in self.clusters.values():
            if isinstance(cluster, Cluster):
                cluster.start_profile()

    def steps(self, calls: int, ticks_a_second: float) -> Iterator[Step]:
        """What one call took, if there have been so many since the restart."""
        for node, seconds in self.seconds.items():
            cluster, primitive = self.clusters.get(node), node.primitive
            if isinstance(cluster, Cluster):
                yield from _kernels(cluster, calls * ticks_a_second)
            else:
                kind = primitive.name if isinstance(primitive, p.Kernel) else type(primitive).__name__
                place = primitive.backend if isinstance(primitive, p.Compiled) else f"host {kind}"
                yield Step(place, (node.origin.name,) if node.origin else (), seconds / calls)

    def _action(self, node: Node) -> Action:
        action = super()._action(node)

        def timed(frame: Frame, inputs: list[Any]) -> Any:
            start = time.perf_counter()
            results = action(frame, inputs)
            self.seconds[node] += time.perf_counter() - start
            return results

        return action if node.regions else timed


def _kernels(cluster: Cluster, ticks_a_second: float) -> Iterator[Step]:
    layout = cluster.latest_layout
    assert layout is not None and cluster.ticks is not None
    known = dict(layout.sizes)
    side_by_side = cluster.threads if layout.chunks else 1  # each thread counted its own chunks' time
    for position, kind, nodes, flops, moved in cluster.payload["steps"]:
        seconds = int(cluster.ticks[position]) / ticks_a_second / side_by_side
        yield Step(kind, tuple(nodes), seconds, dims.evaluate(flops, known), dims.evaluate(moved, known))
