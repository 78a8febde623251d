"""Parses features of fixed length from tf.Examples, by the same rules as `kernels.example_wire`.

The code is the same for any set of features: a table describes them, and those of each type share one matrix.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from unflow.backends.native.batches import ROW_WISE_KERNELS
from unflow.backends.native.codegen.language import Int, Pointer, Val
from unflow.backends.native.kernels.base import Kernel, Row
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.rules.strings import parts_of, string_of
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor
from unflow.backends.native.text.elements import operand, options_of
from unflow.backends.native.text.tables import Table, packed
from unflow.core.dtypes import FLOAT32, INT64, STRING, UINT8, UINT64, DType
from unflow.ir.nodes import Node, Value
from unflow.kernels import example_wire as wire
from unflow.kernels import examples

TAG, SIZE, COLUMN, DEFAULT = range(4)  # what the table says of a feature; a required one has the default -1
FAULTS = MISSING, WRONG_TYPE, WRONG_SIZE = range(3)
CYCLES_A_FEATURE = 80

ROW_WISE_KERNELS.add("examples.fixed")


class Reader:
    """Takes bytes from the front of a span of addresses. Whatever would pass its end jumps to `malformed`."""

    def __init__(self, k: Kernel, start: Val, end: Val, malformed: str) -> None:
        self.k, self.position, self.end, self.malformed = k, k.variable(start), end, malformed

    @property
    def left(self) -> Val:
        return self.end - self.position.get()

    def require(self, condition: Val) -> None:
        self.k.jump(self.malformed, ~condition)

    def take(self, count: Int) -> Val:
        self.require(self.k.int(count).to(UINT64) <= self.left.to(UINT64))
        self.position.set((start := self.position.get()) + count)
        return start

    def byte(self) -> Val:
        return self.take(1).pointer(UINT8).load().to(INT64)

    def varint(self) -> Val:
        k = self.k
        number, shift = k.variable(first := self.byte()), k.variable(0)
        with k.when(first > 127), k.repeat() as done:
            shift.set(bits := shift.get() + 7)
            self.require(bits < 7 * wire.MAX_VARINT_BYTES)
            byte = self.byte()
            number.set(number.get() & (k.int(1) << bits) - 1 | byte << bits)
            k.jump(done, byte < 128)
        return number.get()

    def sized(self) -> Reader:
        start = self.take(self.varint())
        return Reader(self.k, start, self.position.get(), self.malformed)

    @contextmanager
    def until_end(self) -> Iterator[None]:
        with self.k.repeat() as done:
            self.k.jump(done, self.left.eq(0))
            yield

    @contextmanager
    def repeated(self) -> Iterator[Reader]:
        with self.until_end():
            self.require(self.byte().eq(wire.FIRST))
            yield self.sized()


@contextmanager
def _entries(k: Kernel, record: Reader) -> Iterator[tuple[Pointer, Val, Val, Val]]:
    """Each key and its length, and the start and end of its feature."""
    with record.until_end():
        kind = (tag := record.varint()) & 7
        record.require(kind.eq(0) | kind.eq(1) | kind.eq(2) | kind.eq(5))
        record.take(sum(kind.eq(wire_type).to(INT64) * size for wire_type, size in wire.FIXED_SIZES.items()))
        with k.when(kind.eq(0)):
            record.varint()
        with k.when(kind.eq(2)):
            content = record.sized()
            with k.when(tag.eq(wire.FIRST)), content.repeated() as entry:
                first_tag, first, second_tag, second = entry.byte(), entry.sized(), entry.byte(), entry.sized()
                key_first = first_tag.eq(wire.FIRST) & second_tag.eq(wire.SECOND)
                entry.require(entry.left.eq(0) & (key_first | first_tag.eq(wire.SECOND) & second_tag.eq(wire.FIRST)))
                spans = [(first.position.get(), second.position.get()), (first.end, second.end)]
                key, key_end = (k.select(key_first, a, b) for a, b in spans)
                start, end = (k.select(key_first, b, a) for a, b in spans)
                yield key.pointer(UINT8), key_end - key, start, end


def _decode(k: Kernel, values: Reader, dtype: DType, destination: Pointer, size: Val) -> Val:
    """Counts a list's values, and stores no more than `size` of them."""
    count = k.variable(0)

    def keep(value: Val) -> None:
        with k.when(count.get() < size):
            destination[count.get()] = value
        count.set(count.get() + 1)

    def number(source: Reader) -> Val:
        return source.varint() if dtype == INT64 else source.take(4).pointer(FLOAT32).load()

    if dtype == STRING:
        with values.repeated() as text:
            keep(string_of(text.position.get().pointer(UINT8), text.left))
        return count.get()
    with values.until_end():
        tag = values.byte()
        is_packed = tag.eq(wire.FIRST) & count.get().eq(0)
        with k.when(is_packed):
            inner = values.sized()
            values.take(values.left)
            inner.end -= inner.left & 3 if dtype == FLOAT32 else 0
            with inner.until_end():
                keep(number(inner))
        with k.when(~is_packed):
            values.require(tag.eq(wire.ONE_INTEGER if dtype == INT64 else wire.ONE_FLOAT))
            keep(number(values))
    return count.get()


class Matrix:
    """The features of one type, side by side, and their defaults."""

    def __init__(self, plan: Planner, node: Node, dtype: DType) -> None:
        self.columns: dict[int, tuple[int, int]] = {}  # by feature: its first column, and its first default
        defaults, width, stored = [], 0, 0
        for index, (size, default) in enumerate(zip(options_of(node)["sizes"], node.inputs[1:])):
            if default.dtype == dtype and default.const is not None:
                self.columns[index] = width, stored
                width, stored = width + size, stored + default.const.size
                defaults.append(default.const.ravel())
        self.values = plan.buffer(dtype, (node.inputs[0].size, width))
        flat = np.concatenate(defaults)
        self.defaults = [plan.constant(part) for part in (packed(flat) if dtype == STRING else [flat])]

    def default(self, k: Kernel, index: Val) -> Val:
        if self.values.dtype != STRING:
            return k.address(self.defaults[0])[index]
        text, bounds = map(k.address, self.defaults)
        return string_of(text + bounds[index], bounds[index + 1] - bounds[index])


def _decline(node: Node) -> str | None:
    options, defaults = options_of(node), node.inputs[1:]
    if any(default.const is None or default.size not in (0, size) for default, size in zip(defaults, options["sizes"])):
        return "a default is not a constant of the feature's size"
    usual = len(set(options["keys"])) == len(defaults) and all(default.dtype in wire.LIST_TAGS for default in defaults)
    return None if usual else "a feature is asked for twice, or as a type that examples lack"


@plans("examples.fixed", decline=_decline)
def fixed(plan: Planner, node: Node, serialized: Value, *defaults: Value) -> list[Tensor]:
    keys, sizes = options_of(node)["keys"], options_of(node)["sizes"]
    matrices = {dtype: Matrix(plan, node, dtype) for dtype in dict.fromkeys(default.dtype for default in defaults)}
    places = [matrices[default.dtype].columns[index] for index, default in enumerate(defaults)]
    described = [
        (wire.LIST_TAGS[default.dtype], size, column, first if default.size else -1)
        for default, size, (column, first) in zip(defaults, sizes, places)
    ]
    faults = [plan.fault(wire.MALFORMED)]
    for key, size, default in zip(keys, sizes, defaults):
        faults += map(
            plan.fault, [examples.missing(key), wire.wrong_type(key, default.dtype), examples.wrong_size(key, size)]
        )

    table, records = Table.of(plan, np.array(keys, object)), operand(plan, serialized)
    k = plan.kernel()
    features, count, spans = (
        k.address(plan.constant(np.array(described))),
        k.size(len(keys)),
        k.scratch(INT64, 2 * len(keys)),
    )
    malformed, finished = k.label(), k.label()
    with k.tasks(serialized.size) as (row,):
        text, length = parts_of(Row(k, records, []).at(row, 1))
        with k.loop(0, count * 2) as index:
            spans[index] = 0
        with _entries(k, Reader(k, text.address, text.address + length, malformed)) as (key, key_length, start, end):
            index = table.find_text(k, key, key_length)
            with k.when((index >= 0) & start.ne(end)):
                spans[index * 2], spans[index * 2 + 1] = start, end
        with k.loop(0, count) as index:
            fault = k.size(faults[1]) + index * len(FAULTS)
            feature = Reader(k, spans[index * 2], spans[index * 2 + 1], malformed)
            for dtype, matrix in matrices.items():
                with k.when(features[index * 4 + TAG].eq(wire.LIST_TAGS[dtype])):
                    _feature(k, feature, features + index * 4, matrix, row, fault)
    k.jump(finished)
    k.fall_to(malformed)
    k.fail(k.int(0).eq(0), faults[0])
    k.fall_to(finished)
    plan.launch(k, serialized.size, Cost("parse examples", serialized.size * len(keys) * CYCLES_A_FEATURE))
    return [matrices[x.dtype].values.along(1, column, size) for x, size, (column, _) in zip(defaults, sizes, places)]


def _feature(k: Kernel, feature: Reader, described: Pointer, matrix: Matrix, row: Val, fault: Val) -> None:
    destination, size = k.locate(matrix.values, [row]) + described[COLUMN], described[SIZE]
    absent = feature.left.eq(0)
    with k.when(absent):
        k.fail(described[DEFAULT] < 0, fault + MISSING)
        with k.loop(0, size) as index:
            destination[index] = matrix.default(k, described[DEFAULT] + index)
    with k.when(~absent):
        k.fail(feature.byte().ne(described[TAG]), fault + WRONG_TYPE)
        k.fail(_decode(k, feature.sized(), matrix.values.dtype, destination, size).ne(size), fault + WRONG_SIZE)
