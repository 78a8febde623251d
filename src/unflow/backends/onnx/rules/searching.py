"""Finding and grouping elements, and the helpers for rows of varying length."""

from typing import Any

from unflow.backends.onnx.emitter import Emitter, emits
from unflow.backends.onnx.graph import Graph, Tensor
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, FLOAT64, INT64
from unflow.core.errors import UnsupportedError
from unflow.ir.nodes import Node, Value


def indices_of(g: Graph, x: Tensor) -> Tensor:
    """A row for each true element."""
    return g.op("Transpose", g.op("NonZero", x), perm=[1, 0])


def sort(g: Graph, keys: Tensor) -> list[Tensor]:
    """The sorted vector, and where its elements were. Equal ones keep their order."""
    return g.ops("TopK", [None, INT64], keys, keys.shape, largest=0)


def splits_of(g: Graph, lengths: Tensor) -> Tensor:
    return g.running_sum(g.concat(g.vector(0), lengths))


def lengths_of(g: Graph, splits: Tensor, total: Tensor) -> Tensor:
    splits = splits.cast(INT64)
    lengths = splits[1:] - splits[:-1]
    g.check(splits[0].equals(0) & splits[-1].equals(total), "row splits must run from 0 to the number of values")
    g.check(lengths >= 0, "row splits must not decrease")
    return lengths


def counts_of(g: Graph, rows: Tensor, height: Tensor) -> Tensor:
    g.check((rows >= 0) & (rows < height), "a row index is out of range")
    one = g.constant(1, INT64)
    return g.scatter(g.constant(0, INT64).expand(height), rows, one.expand(rows.shape), "add")


def positions(g: Graph, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each element's row, and its place in that row."""
    splits = splits_of(g, lengths)
    rows = g.running_sum(counts_of(g, splits[1:], splits[-1] + 1))[:-1]
    return rows, g.iota(splits[-1]) - splits[rows]


def largest(g: Graph, x: Tensor) -> Tensor:
    """Of a vector of sizes and 0."""
    return g.reduce("Max", g.concat(g.vector(0), x).cast(FLOAT64), [0]).cast(INT64)


def columns(g: Graph, *vectors: Tensor) -> Tensor:
    return g.concat(*(x.unsqueeze(1) for x in vectors), axis=1)


def distinct(g: Graph, x: Tensor, ordered: bool) -> list[Tensor]:
    """The distinct elements, where each first occurs, and each element's number among them."""
    if dtypes.is_float(x.dtype):
        g.check(~g.op("IsNaN", x), "ONNX Runtime cannot tell distinct numbers from NaN")
    return g.ops("Unique", [None, INT64, INT64], x, sorted=int(ordered))


@emits("searching.nonzero")
def nonzero(e: Emitter, node: Node, x: Value) -> Any:
    found = indices_of(e.g, e[x].cast(BOOL) if x.rank else e[x].cast(BOOL).unsqueeze(0))
    return found if x.rank else found.part(1, 0, 0)


@emits("searching.group_equal")
def group_equal(e: Emitter, node: Node, x: Value) -> Any:
    if x.rank != 1:
        raise UnsupportedError("only the distinct elements of a vector have an ONNX form")
    return distinct(e.g, e[x], ordered=False)[1:]


@emits("searching.bisect")
def bisect(e: Emitter, node: Node, rows: Value, values: Value, *, upper: bool) -> Any:
    g, width = e.g, rows.shape[1]
    edges = g.op("Pad", e[rows], [0, 0, 0, 1])  # a finished search may look one past the end

    def halve(_: Tensor, first: Tensor, count: Tensor) -> list[Tensor]:
        half = count / 2
        middle = g.op("GatherElements", edges, first + half, axis=1)
        beyond = (~(wanted < middle) if upper else middle < wanted) & (count > 0)
        return [g.where(beyond, first + half + 1, first), g.where(beyond, count - half - 1, half)]

    wanted, rounds = e[values], width.bit_length() if isinstance(width, int) else 32
    return g.loop(e.scalar(rounds), [e.scalar(size).expand(wanted.shape) for size in (0, width)], halve)[0]


@emits("ctc.greedy")
def greedy(e: Emitter, node: Node, scores: Value, lengths: Value, *, merge: bool, blank: int) -> Any:
    g, odds = e.g, e.ordered(scores, (1, 0, 2))
    g.check(~g.op("IsNaN", odds), "a score is NaN")
    running = g.iota(e.size(scores.shape[0])) < e[lengths].cast(INT64).unsqueeze(1)
    best = g.op("ArgMax", odds, axis=2, keepdims=0)
    kept = running & ~best.equals(e.scalar(blank))
    if merge:
        kept = kept & ~best.equals(g.op("Pad", best, [0, 1, 0, 0], -1).part(1, 0, -1))
    counts = g.reduce("Sum", kept.cast(INT64), [1])
    cost = -g.reduce("Sum", g.where(running, g.reduce("Max", odds, [2]), 0), [1], True)
    labels = g.op("Compress", best.flat(), kept.flat(), axis=0)
    return [columns(g, *positions(g, counts)), labels, g.vector(counts.length, largest(g, counts)), cost]
