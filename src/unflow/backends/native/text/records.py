"""Reads serialized tf.Examples, by the same rules as `kernels.example_wire`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from unflow.backends.native.codegen.language import Int, Pointer, Val
from unflow.backends.native.kernels.base import Kernel, Row
from unflow.backends.native.planner import Planner
from unflow.backends.native.rules.strings import parts_of, string_of
from unflow.backends.native.schedule import Cost
from unflow.backends.native.text.elements import operand
from unflow.backends.native.text.tables import Table
from unflow.core.dtypes import BOOL, FLOAT32, INT64, STRING, UINT8, UINT64, DType
from unflow.ir.nodes import Value
from unflow.kernels import example_wire as wire

CYCLES_A_FEATURE = 80


def is_usual(keys: Sequence[bytes], types: Sequence[DType]) -> bool:
    return len(set(keys)) == len(keys) and all(dtype in wire.LIST_TAGS for dtype in types)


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
        self.require(self.k.integer(count).to(UINT64) <= self.left.to(UINT64))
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
            number.set(number.get() & (k.integer(1) << bits) - 1 | byte << bits)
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


def decode(k: Kernel, values: Reader, dtype: DType, destination: Pointer, size: Int) -> Val:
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


@contextmanager
def each_feature(
    plan: Planner, serialized: Value, keys: Sequence[bytes], empty_replaces: bool
) -> Iterator[tuple[Kernel, Val, Val, Reader]]:
    """Launches a kernel over records and keys. This gives it, their indices, and the feature, which may be empty."""
    table, records = Table.of(plan, np.array(keys, object)), operand(plan, serialized)
    k = plan.kernel()
    count, spans, malformed, finished = k.size(len(keys)), k.scratch(INT64, 2 * len(keys)), k.label(), k.label()
    with k.tasks(serialized.size) as (row,):
        text, length = parts_of(Row(k, records, []).at(row, 1))
        with k.loop(0, count * 2) as index:
            spans[index] = 0
        with _entries(k, Reader(k, text.address, text.address + length, malformed)) as (key, key_length, start, end):
            index = table.find_text(k, key, key_length)
            with k.when((index >= 0) & (start.ne(end) | empty_replaces)):
                spans[index * 2], spans[index * 2 + 1] = start, end
        with k.loop(0, count) as index:
            yield k, row, index, Reader(k, spans[index * 2], spans[index * 2 + 1], malformed)
    k.jump(finished)
    k.fall_to(malformed)
    k.fail(k.const(True, BOOL), plan.fault(wire.MALFORMED))
    k.fall_to(finished)
    plan.launch(k, serialized.size, Cost("parse examples", serialized.size * len(keys) * CYCLES_A_FEATURE))
