"""Counts and looks up the words of texts without ever storing them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from unflow.backends.native.batches import ROW_WISE_KERNELS
from unflow.backends.native.codegen.language import Pointer, Val
from unflow.backends.native.kernels.base import Kernel, Row
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.rules.strings import parts_of
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor
from unflow.backends.native.text.elements import decline_keys, operand, options_of
from unflow.backends.native.text.tables import Table
from unflow.core.dtypes import INT64, UINT8
from unflow.ir.nodes import Node, Value
from unflow.kernels.words import NO_WORD

DELETED, SPACE = -1, -2
CYCLES_A_TEXT, CYCLES_A_WORD = 600, 80

ROW_WISE_KERNELS.update(["words.count", "words.index_of"])


@contextmanager
def _texts(plan: Planner, k: Kernel, node: Node) -> Iterator[tuple[Val, Pointer, Val, Pointer]]:
    """Each text's row, bytes and length, and what each byte becomes."""
    options, texts = options_of(node), operand(plan, node.inputs[-1])
    texts = texts.reshaped([texts.size]) or plan.copy(texts).as_shape([texts.size])
    becomes = [bytes([code]).translate(options["mapping"], options["deleted"]) for code in range(256)]
    classes = plan.constant(np.array([SPACE if x.isspace() else x[0] if x else DELETED for x in becomes], np.int16))
    with k.tasks(texts.size) as (row,):
        yield row, *parts_of(Row(k, texts, []).at(row, 1)), k.address(classes)


@plans("words.count")
def count(plan: Planner, node: Node, texts: Value) -> Tensor:
    counts, k = plan.buffer(INT64, [texts.size]), plan.kernel()
    with _texts(plan, k, node) as (row, text, length, classes):
        total, inside = k.variable(0), k.variable(0)
        with k.loop(0, length) as position:
            becomes = classes[text[position].to(INT64)]
            now = k.select(becomes.eq(DELETED), inside.get(), (becomes >= 0).to(INT64))
            total.set(total.get() + (now & ~inside.get()))
            inside.set(now)
        k.address(counts)[row] = total.get()
    plan.launch(k, texts.size, Cost("count words", texts.size * CYCLES_A_TEXT))
    return counts


@plans("words.index_of", decline=decline_keys)
def index_of(plan: Planner, node: Node, keys: Value, texts: Value) -> Tensor:
    assert keys.const is not None
    table, longest = Table.of(plan, keys.const), max(map(len, keys.const), default=0)
    positions, k = plan.buffer(INT64, node.output.shape), plan.kernel()
    # A word that is longer than every key is cut one byte past the longest, and so still matches none.
    spelled, room, width = k.scratch(UINT8, longest + 2), k.size(longest + 1), k.size(positions.shape[1])
    with _texts(plan, k, node) as (row, text, length, classes):
        results, found, position = k.locate(positions, [row]), k.variable(0), k.variable(0)
        with k.repeat() as done:
            k.jump(done, (position.get() >= length) | (found.get() >= width))
            size = k.variable(0)
            with k.repeat() as ended:
                k.jump(ended, (at := position.get()) >= length)
                position.set(at + 1)
                k.jump(ended, (becomes := classes[text[at].to(INT64)]).eq(SPACE))
                spelled[size.get()] = becomes.to(UINT8)
                size.set(k.min(size.get() + (becomes >= 0).to(INT64), room))
            with k.when(size.get() > 0):
                results[found.get()] = table.find_text(k, spelled, size.get())
                found.set(found.get() + 1)
        with k.loop(found.get(), width) as column:
            results[column] = NO_WORD
    plan.launch(k, texts.size, Cost("look up words", positions.size * CYCLES_A_WORD))
    return positions
