"""TensorFlow 1's dataflow control flow, turned into If and While nodes."""

from __future__ import annotations

from collections.abc import Container, Iterable

from unflow.graph import Graph, Tensor


def functionalize(graph: Graph, fetches: Iterable[Tensor], targets: Iterable[str], fed: Container[Tensor]) -> Graph:
    return graph
