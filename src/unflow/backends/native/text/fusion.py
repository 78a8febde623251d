"""Rewrites work on strings into the kernels that have native code.

The main one is the chain behind Keras's TextVectorization: clean texts, split them, look the words up, and pad the
rows. Its strings and its ragged sizes all disappear.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.backends.native.text.elements import options_of
from unflow.backends.native.text.records import is_usual
from unflow.core.dtypes import BOOL, INT64, STRING, DType
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Size
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.elementwise import only_element
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import DimsType
from unflow.kernels import examples, hashing, strings, words

BYTEWISE = ("strings.lower", "strings.upper", "strings.delete_bytes", "strings.map_bytes")
BUCKETS = ("hashing.fast_bucket", "hashing.strong_bucket")
NEVER_FAIL = {"select", "equal", "not_equal", "less", "less_equal", "add", "sub", "mul", "and", "or", "not"}
PLAIN_DECIMAL = {"flag": b"", "width": -1, "precision": -1, "style": b"d"}
DEEPEST = 32


class Unfit(Exception):
    """The nodes are not of the kind that fuses."""


def _made_by(value: Value, *names: str) -> Node | None:
    kernel = value.made_by(p.Kernel)
    return value.node if kernel and kernel.name in names else None


def _whitespace_split(row_ids: Value) -> Node:
    column = row_ids.inputs[0] if row_ids.made_by(p.Reshape) else row_ids
    part = column.made_by(p.Slice)
    split = _made_by(column.inputs[0], "strings.split") if part else None
    if not (part and split and column.inputs[0] is split.outputs[0]):
        raise Unfit
    whole_column = part == p.Slice((0, 0), (split.outputs[0].shape[0], 1), (1, 1))
    if not whole_column or only_element(split.inputs[1]) != b"" or options_of(split)["most"] >= 0:
        raise Unfit
    return split


def _cleaning(texts: Value) -> tuple[Value, dict[str, Any]]:
    """The texts before the steps that work byte by byte, and what those do together."""
    steps = []
    while (node := _made_by(texts, *BYTEWISE)) or texts.made_by(p.Reshape):
        steps += [node.primitive] if node else []
        texts = texts.inputs[0]
    becomes = np.array([bytes([code]) for code in range(256)], object)
    for step in reversed(steps):
        (becomes,) = step.evaluate(becomes)
    deleted = bytes(code for code, result in enumerate(becomes) if not result)
    return texts, {"mapping": b"".join(result or b"\0" for result in becomes), "deleted": deleted}


class _Padded:
    """Recomputes functions of a split's words on a padded matrix of them."""

    def __init__(self, b: Builder, texts: Value, cleaning: dict[str, Any], tokens: Value, width: Size) -> None:
        self.b, self.texts, self.cleaning, self.tokens, self.width = b, texts, cleaning, tokens, width
        self.done: dict[Value, Value] = {}
        self.absent: Value | None = None

    def of(self, value: Value) -> Value:
        if value.const is not None:
            return self.b.const(value.const)
        if value not in self.done:
            self.done[value] = self._computed(value)
        return self.done[value]

    def _computed(self, value: Value) -> Value:
        assert value.node is not None
        if value.made_by(p.Kernel):
            return self.b.maximum(self._positions(value.inputs[0].const), -1)
        if self.tokens not in value.inputs:
            return self.b.emit(value.node.primitive, *map(self.of, value.inputs))
        other = next(x for x in value.inputs if x is not self.tokens)
        same = self._positions(other.const) >= 0 if only_element(other) else self.b.const(False)
        return same if value.node.primitive == p.Elementwise("equal") else ~same

    def _positions(self, keys: Any) -> Value:
        results = [(INT64, (self.texts.size, self.width))]
        inputs = self.b.const(keys.ravel()), self.texts
        (positions,) = self.b.kernel(words.index_of, *inputs, results=results, width=self.width, **self.cleaning)
        self.absent = self.b.equal(positions, words.NO_WORD)
        return positions


def _looks_up(value: Value, tokens: Value, seen: dict[Value, bool], depth: int = 0) -> bool:
    """Whether a function of each word has a lookup in it. Raises `Unfit` if it is no such function."""
    if value.const is not None and value.rank <= 1 and value.size == 1 and value.dtype != STRING:
        return False
    if value not in seen:
        if depth > DEEPEST or value.node is None or value.shape != tokens.shape or value.dtype == STRING:
            raise Unfit
        function, inputs = value.made_by(p.Elementwise), value.inputs
        if _made_by(value, "lookup.index_of") and inputs[0].const is not None and inputs[1] is tokens:
            return True
        if function and function.op in ("equal", "not_equal") and tokens in inputs:
            if all(only_element(x) is None for x in inputs):
                raise Unfit
            return False
        if value.made_by(p.Take) and inputs[0].const is not None:
            inputs = inputs[1:]
        elif not (value.made_by(p.Cast) or (function and function.op in NEVER_FAIL)):
            raise Unfit
        seen[value] = any([_looks_up(x, tokens, seen, depth + 1) for x in inputs])  # noqa: C419
    return seen[value]


class _Fuser(Rebuilder):
    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        b, primitive = self.b, node.primitive
        name = primitive.name if isinstance(primitive, p.Kernel) else ""
        if name == "ragged.to_tensor":
            try:
                return [self._padded_words(node)]
            except Unfit:
                pass
        elif name in BUCKETS and (number := _made_by(node.inputs[0], "numerals.as_string")):
            if options_of(number) == PLAIN_DECIMAL and number.inputs[0].dtype.kind == "i":
                x = self.new(number.inputs[0])
                return b.kernel(hashing.integer_bucket, x, results=[node.output.type], **options_of(node))
        elif name == "examples.listed" and is_usual(**options_of(node)):
            return self._lists(node, inputs[0], **options_of(node))
        elif _compares_strings(node):
            (same,) = b.kernel(strings.equal, *inputs, results=[(BOOL, node.output.shape)])
            return [same if primitive == p.Elementwise("equal") else ~same]
        return super().visit(node, inputs)

    def _lists(self, node: Node, records: Value, keys: tuple[bytes, ...], types: tuple[DType, ...]) -> list[Value]:
        """Native code counts the values, the host learns the sizes, and native code reads the values."""
        b, results = self.b, list(node.outputs)
        for dtype in dict.fromkeys(types):
            chosen = [index for index, its in enumerate(types) if its == dtype]
            options: Any = {"keys": tuple(keys[index] for index in chosen), "dtype": dtype}
            sizes = [node.outputs[2 * index].size for index in chosen]
            (counts,) = b.kernel(examples.lengths, records, results=[(INT64, (len(chosen), records.size))], **options)
            self._define(sizes, b.reduce("sum", counts, [1]))
            ends = b.reshape(b.emit(p.Cumulate("sum", 0), b.reshape(counts, (counts.size,))), counts.shape)
            flat = [(dtype, (dims.total(sizes),))]
            (values,) = b.kernel(examples.concatenated, records, counts, ends, results=flat, **options)
            for row, (index, part) in enumerate(zip(chosen, b.split(values, 0, sizes))):
                results[2 * index : 2 * index + 2] = part, b.pick(counts, 0, row)
        return results

    def _define(self, sizes: Sequence[Size], numbers: Value) -> None:
        """Gives their values to symbols that a replaced node defined."""
        node = Node(p.ToDims(), (numbers,), (), self.b.origin)
        self.b.append(node, (DimsType(tuple(sizes)),), dims.symbols_of(sizes))

    def _padded_words(self, node: Node) -> Value:
        b, result = self.b, node.output
        if options_of(node)["kinds"] != ("VALUE_ROWIDS",) or result.rank != 2:
            raise Unfit
        wanted, values, default, _, row_ids = node.inputs
        split = _whitespace_split(row_ids)
        texts, cleaning = _cleaning(split.inputs[0])
        height, width = result.shape
        fits = height == texts.size and wanted.const is not None and wanted.const[0] < 0
        if not fits or not _looks_up(values, split.outputs[1], {}):
            raise Unfit
        texts = self.new(texts)
        if node.defines:
            (counts,) = b.kernel(words.count, texts, results=[(INT64, (height,))], **cleaning)
            self._define([width], b.maximum(b.reduce("max", counts, keep=True), 0))
        padded = _Padded(b, texts, cleaning, split.outputs[1], width)
        computed = padded.of(values)
        assert padded.absent is not None
        return b.select(padded.absent, self.new(default), computed)


def _compares_strings(node: Node) -> bool:
    return node.primitive in (p.Elementwise("equal"), p.Elementwise("not_equal")) and node.inputs[0].dtype == STRING


def fuse_text(function: Function) -> Function:
    has_strings = any(value.dtype == STRING for node in function.walk() for value in node.inputs)
    return _Fuser().run(function) if has_strings else function
