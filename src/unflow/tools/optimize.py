"""Writes a model as the compiler's portable passes leave it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from unflow.core.errors import UnsupportedError
from unflow.core.quantities import format_size
from unflow.graph import Graph
from unflow.graph.source import open_model
from unflow.tools.editing import edit
from unflow.tools.opened import OpenedModel, bytes_of, writing


@dataclass(frozen=True)
class OptimizeReport:
    """Each figure before and after. Nodes include those of functions, and those for saving and training."""

    nodes: tuple[int, int]
    bytes: tuple[int, int]

    def __str__(self) -> str:
        return "nodes  {:,} -> {:,}\nsize   {} -> {}".format(*self.nodes, *map(format_size, self.bytes))


def optimize(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> OptimizeReport:
    """Write a SavedModel of standard ops with the same signatures, the same answers, and less to compute.

    If a `signature` is named, the others are left out.
    """
    draft = edit(model, tags=tags, signature=signature, inputs=inputs, outputs=outputs)
    with writing(draft, out) as folder:
        frozen = draft.freeze()
        try:
            opened = OpenedModel(frozen)
        except UnsupportedError:  # v1 control flow that only TensorFlow's own nodes can express
            written = frozen.fold_constants().save(folder, "savedmodel").graph
        else:
            written = opened.write(folder, {name: opened.entry(name) for name in opened.signatures})
        nodes = _nodes(open_model(model, tags).graph), _nodes(written)
        return OptimizeReport(nodes, (bytes_of(model), bytes_of(folder)))


def _nodes(graph: Graph) -> int:
    return len(graph.nodes) + sum(len(function.unwired_nodes()) for function in graph.functions.values())
