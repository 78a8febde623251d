"""Finds the scans that are an LSTM or a GRU, however their gates are spelled and ordered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflow.core.dtypes import FLOAT32, INT32, INT64, Array
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import Primitive
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType

MAX_TERMS = 64  # in one gate, which bounds the search


class Recurrent(Primitive):
    """ONNX's LSTM or GRU, forwards, with its operands in its order. Gives every step's output and the last state."""

    cell: str
    reset_after: bool
    masked: bool

    def infer(self, x: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        state = operands[4:]
        return (x.with_shape((x.shape[0], *state[0].shape)), *state)


class _Mismatch(Exception):
    pass


class _Affine(NamedTuple):
    """The sum of `value @ matrix` over the terms, and a bias."""

    terms: dict[Value, Array]
    bias: Array


class _Cell(NamedTuple):
    kind: str
    gates: list[_Affine]  # in ONNX's order, without the terms of the state
    weights: list[Array]  # of the state, for each gate
    reset_bias: Array | None  # for a GRU that resets after the product
    state: list[Value]  # the parameters h, and c
    new: list[Value]


def _operands(y: Value, op: str) -> tuple[Value, ...]:
    if y.made_by(p.Elementwise) != p.Elementwise(op):
        raise _Mismatch
    return y.inputs


def _is(y: Value, op: str) -> bool:
    return y.made_by(p.Elementwise) == p.Elementwise(op)


def _both_ways(y: Value, op: str) -> list[tuple[Value, ...]]:
    return [y.inputs, y.inputs[::-1]] if _is(y, op) else []


def _factor(y: Value, op: str) -> tuple[Value, Value]:
    """a and b, if y is `op(a) * b`."""
    for left, right in _both_ways(y, "mul"):
        if _is(left, op):
            return left.inputs[0], right
    raise _Mismatch


class _Matcher:
    def __init__(self, node: Node) -> None:
        self.scan, (self.body,) = node.typed(p.Scan), node.regions
        count, parameters = self.scan.carried, self.body.parameters[1:]
        self.starts = dict(zip(parameters[:count], node.inputs))
        self.sequences = dict(zip(parameters[count:], node.inputs[count:]))
        self.inner = {value for inner in self.body.nodes for value in inner.outputs}
        self.masks: set[tuple[Value, bool]] = set()
        self.results = [self._unmasked(value) for value in self.body.results]

    def _unmasked(self, y: Value) -> tuple[Value, Value | None]:
        """What a result is at the steps that count, and at the others."""
        if not _is(y, "select") or y.inputs[0] not in self.sequences or y.inputs[0].shape != (y.shape[0], 1):
            return y, None
        mask, a, b = y.inputs
        self.masks.add((self.sequences[mask], a in self.inner))
        return (a, b) if a in self.inner else (b, a)

    def cell(self) -> _Cell:
        carried = {parameter: new for parameter, (new, _) in zip(self.starts, self.results)}
        for h, new in carried.items():
            if h.rank != 2 or h.dtype != FLOAT32 or not isinstance(h.shape[1], int) or not h.shape[1]:
                break
            attempts = [(self._gru, pair) for pair in _both_ways(new, "add")] + [(self._lstm, (new,))]
            for attempt, operands in attempts:
                try:
                    return attempt(carried, h, *operands)
                except _Mismatch:
                    pass
        raise _Mismatch

    def _lstm(self, carried: dict[Value, Value], h: Value, new_h: Value) -> _Cell:
        output, squashed = _factor(new_h, "sigmoid")
        (new_c,) = _operands(squashed, "tanh")
        for kept, added in _both_ways(new_c, "add"):
            (forget, c), (admit, candidate) = _factor(kept, "sigmoid"), _factor(added, "sigmoid")
            if carried.get(c) is new_c and c.shape == h.shape:
                gates = [self._gate(x, h) for x in (admit, output, forget, *_operands(candidate, "tanh"))]
                return _Cell("LSTM", gates, [_pop(gate, h) for gate in gates], None, [h, c], [new_h, new_c])
        raise _Mismatch

    def _gru(self, carried: dict[Value, Value], h: Value, kept: Value, added: Value) -> _Cell:
        (update, old), (candidate, rest) = _factor(kept, "sigmoid"), _factor(added, "tanh")
        one, share = _operands(rest, "sub")
        if old is not h or one.const is None or (one.const != 1).any() or _operands(share, "sigmoid") != (update,):
            raise _Mismatch
        gate = self._gate(candidate, h)
        gated = next((value for value in gate.terms if value in self.inner), h)
        reset, operand = _factor(gated, "sigmoid")
        weights, reset_bias = _pop(gate, gated), None
        if operand is not h:
            product = self._gate(operand, h)
            if not np.array_equal(weights, np.eye(len(weights))) or set(product.terms) != {h}:
                raise _Mismatch
            weights, reset_bias = product.terms[h], product.bias
        gates = [self._gate(update, h), self._gate(reset, h)]
        return _Cell("GRU", [*gates, gate], [*(_pop(x, h) for x in gates), weights], reset_bias, [h], [carried[h]])

    def _gate(self, y: Value, h: Value) -> _Affine:
        if y.shape != h.shape:
            raise _Mismatch
        width = int(h.shape[1])
        gate, pending = _Affine({}, np.zeros(width, FLOAT32)), [(y, 0)]
        for _ in range(MAX_TERMS):
            if not pending:
                return gate
            x, start = pending.pop()
            x = self.sequences.get(x, x)
            cut, columns = x.made_by(p.Slice), slice(start, start + width)
            if x.const is not None and x.const.size in (1, *x.shape[-1:]):
                gate.bias[:] += x.const.ravel()[columns] if x.const.size > 1 else x.const.item()
            elif _is(x, "add") and all(term.shape == x.shape or term.const is not None for term in x.inputs):
                pending += [(term, start) for term in x.inputs]
            elif (
                cut and x.shape[:-1] == x.inputs[0].shape[:-1] and set(cut.steps) == {1} and dims.is_static(cut.starts)
            ):
                pending.append((x.inputs[0], start + int(cut.starts[-1])))
            elif x.made_by(p.MatMul) and (weights := x.inputs[1].const) is not None and weights.ndim == 2:
                self._add(gate, x.inputs[0], weights[:, columns])
            elif isinstance(x.shape[-1], int):
                self._add(gate, x, np.eye(x.shape[-1], width, -start, FLOAT32))
            else:
                break
        raise _Mismatch

    def _add(self, gate: _Affine, x: Value, weights: Array) -> None:
        joined = x in self.inner and x.made_by(p.Concat) == p.Concat(1)
        start = 0
        for part in x.inputs if joined else [x]:
            if not isinstance(size := part.shape[-1], int):
                raise _Mismatch
            source = self.sequences.get(part, part)
            gate.terms[source] = gate.terms.get(source, 0) + weights[start : start + size]
            start += size


def _pop(gate: _Affine, x: Value) -> Array:
    if x not in gate.terms:
        raise _Mismatch
    return gate.terms.pop(x)


class _Fuser(Rebuilder):
    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.primitive, p.Scan) and not node.has_effect:
            try:
                return self._fused(_Matcher(node))
            except _Mismatch:
                pass
        return super().visit(node, inputs)

    def _fused(self, found: _Matcher) -> list[Value]:
        b, cell, carried = self.b, found.cell(), found.scan.carried
        (batch, width), length = cell.state[0].shape, found.scan.length
        sources = list(dict.fromkeys(source for gate in cell.gates for source in gate.terms))
        if not sources or len(found.masks) > 1 or any(x.shape[:-1] != (length, batch) for x in sources):
            raise _Mismatch
        masked = bool(found.masks)
        for position, (new, other) in enumerate(found.results):
            if position < carried:
                fits = new in cell.new and other is (list(found.starts)[position] if masked else None)
            else:
                is_fill = other is not None and other not in found.inner and other not in found.body.parameters
                held = other in found.starts and found.results[list(found.starts).index(other)][0] is new
                fits = new is cell.new[0] and (is_fill or held or not masked)
            if not fits or any(mask.shape[0] != length for mask, _ in found.masks):
                raise _Mismatch

        def matrix(gate: _Affine) -> Array:
            return np.concatenate(
                [gate.terms.get(x, np.zeros((int(x.shape[-1]), int(width)), FLOAT32)) for x in sources]
            )

        blank = np.zeros(int(width), FLOAT32)
        reset_bias = blank if cell.reset_bias is None else cell.reset_bias
        bias = np.concatenate([*(gate.bias for gate in cell.gates), *[blank] * (len(cell.gates) - 1), reset_bias])
        matrices = [np.concatenate(parts, 1).T for parts in ([*map(matrix, cell.gates)], cell.weights)]
        x = b.concat([self.new(source) for source in sources], -1)
        lengths = b.const(0, INT32)
        if masked:
            ((given, counts_if_true),) = found.masks
            mask = self.new(given) if counts_if_true else ~self.new(given)
            x, lengths, latest = _packed(b, x, mask)
        made = Recurrent(cell.kind, cell.reset_bias is not None, masked)
        starts = [self.new(found.starts[parameter]) for parameter in cell.state]
        steps, *last = b.emit_all(made, x, *(b.const(w[None]) for w in (*matrices, bias)), lengths, *starts)

        results = []
        for position, (new, other) in enumerate(found.results):
            value = last[cell.new.index(new)] if position < carried else steps
            if other is not None:
                fill = self.new(found.starts.get(other, other))
                if position < carried:
                    value = b.select(b.expand(lengths, 1) > 0, value, fill)
                else:
                    spread = b.take(b.reshape(steps, (length * batch, width)), b.maximum(latest, 0))
                    value = b.select(b.expand(latest, 2) >= 0 if other in found.starts else mask, spread, fill)
            results.append(value)
        return results


def _packed(b: Builder, x: Value, mask: Value) -> tuple[Value, Value, Value]:
    """ONNX masks only the end of a sequence, so the steps that count move to the front.

    Also gives their number, and for each step the flat place of the latest one, which is negative before the first.
    """
    length, batch, depth = x.shape
    counts, size = b.reshape(mask, (length, batch)), length * batch
    so_far = b.emit(p.Cumulate("sum", 0), b.cast(counts, INT64))
    latest = (so_far - 1) * batch + b.iota(batch)
    targets = b.reshape(b.select(counts, latest, b.operand(size, INT64)), (size,))
    order = b.emit(p.Scatter("set"), b.zeros((size + 1,), INT64), targets, b.iota(size))
    moved = b.take(b.reshape(x, (size, depth)), b.slice_axis(order, 0, 0, size))
    return b.reshape(moved, x.shape), b.reduce("sum", b.cast(counts, INT32), [0]), latest


def fuse_recurrences(function: Function) -> Function:
    return _Fuser().run(function) if any(isinstance(node.primitive, p.Scan) for node in function.walk()) else function
