"""Turns IR that `opening` made, and passes have rewritten, back into TensorFlow nodes."""

import functools
import math
import random
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import xxhash

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.formats import tensors
from unflow.graph import Library, Node, Tensor
from unflow.ir import dims, nodes
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Atom, Dim, Shape, Size
from unflow.ir.nodes import Function, Value
from unflow.ir.primitive import map_sizes
from unflow.ir.types import DimsType
from unflow.ops.registry import rules
from unflow.passes.decompose import decompose
from unflow.passes.layers import GELU_CUBIC, GELU_SLOPE
from unflow.passes.matching import op_of
from unflow.passes.rewriting import Rewriting, rewrite, rewriter
from unflow.transforms.opening import Foreign, with_callees
from unflow.transforms.spelling import SPELLINGS

Operand = Value | Tensor
CHECKED_BY_TENSORFLOW = (p.Elementwise, p.MatMul, p.Concat, p.BroadcastTo)
TRIAL_SIZES = (0, 1, 2, 3, 4, 5, 8, 12, 17, 1000, 1 << 30)
ON_SIZES = {"floordiv": "FloorDiv", "mod": "FloorMod", "max": "Maximum", "min": "Minimum"}


@rewrite("gelu", "gelu_tanh")
def spell_out_gelu(b: Rewriting, y: Value) -> Value:
    (x,) = y.inputs
    if op_of(y) == "gelu":
        return (b.map("erf", x * math.sqrt(0.5)) + 1) * 0.5 * x
    return (b.map("tanh", (x * x * x * GELU_CUBIC + x) * GELU_SLOPE) + 1) * 0.5 * x


class Raiser:
    """Adds the nodes of functions to one graph. Equal constants and equal stateless nodes are made once.

    `kept` are nodes of the original graph that go into the new one under their own names. A foreign node without inputs
    that is among them is not made again, so that signatures and initializers still mean one table by it.
    """

    def __init__(self, library: Library, kept: Collection[Node]) -> None:
        self.library = library
        self.nodes = {node.name: node for node in kept}
        self.stem = ""  # of new nodes' names
        self._numbers: dict[str, int] = {}
        self._made: dict[object, Tensor] = {}
        self._tensors: dict[Value, Tensor] = {}
        self._definers: dict[Atom, tuple[Value, int]] = {}

    def add(self, function: Function, inputs: int, names: Sequence[str]) -> list[Tensor]:
        """The tensors for a function's results: that many placeholders, then outputs, which get these names if free."""
        function = rewriter(spell_out_gelu)(decompose(function, keep=lambda node: type(node.primitive) in SPELLINGS))
        implied = _implied_conditions(function)
        in_sequence = any(self._writes(node.primitive) for node in function.nodes)
        effects: list[str] = []
        for node in function.nodes:
            self.stem, primitive = node.origin.name if node.origin else "node", node.primitive
            if isinstance(primitive, Foreign):
                made = self._foreign(node, primitive, effects if in_sequence else [])
                effects += [self._finished(made)] if primitive.ordered and node.inputs else []
                self._tensors.update((value, Tensor(made.name, port)) for port, value in enumerate(node.outputs))
            elif isinstance(primitive, p.Require):
                effects += [self._assertion(primitive)] if _can_fail(primitive.condition, implied) else []
            elif isinstance(primitive, p.ToDims):
                self._tensors[node.output] = self.converted(self.tensor(node.inputs[0]), dtypes.INT64)
            else:
                self._tensors[node.output] = SPELLINGS[type(primitive)](self, node.output, *node.inputs)
            for value in node.outputs if node.defines else ():
                for axis, size in enumerate(value.type.sizes):
                    if (symbol := dims.as_symbol(size)) is not None and symbol in node.defines:
                        self._definers[symbol] = value, axis
        results = [self.tensor(value) for value in function.results]
        for position, name in enumerate(names, inputs):
            attrs = {"T": self._type_of(results[position])}
            output = Node.create(self.library, self._free_name(name), "Identity", [results[position]], attrs, effects)
            self.nodes[output.name], results[position] = output, Tensor(output.name)
        return results

    def _writes(self, primitive: object) -> bool:
        """Whether it matters what runs before and after it. Hidden state, such as a TensorArray's, counts."""
        if not isinstance(primitive, Foreign) or not primitive.ordered:
            return False
        return any(
            node.op not in rules() or rules()[node.op].writes or node.op.startswith(("TensorArray", "Stack", "Assign"))
            for node in with_callees(primitive.node)
            if node.op not in self.library
        )

    def _foreign(self, node: nodes.Node, primitive: Foreign, effects: list[str]) -> Node:
        """If it is ordered, it waits for the effects, and takes their place in the list."""
        original = primitive.node
        if not node.inputs and (kept := self.nodes.get(original.name)) and kept.proto is original.proto:
            return kept
        controls: tuple[str, ...] = ()
        if primitive.ordered and node.inputs:
            controls, effects[:] = tuple(effects), []
        made = original.with_attrs({}, without=["_class"]) if "_class" in original.proto.attr else original
        inputs = tuple(map(self.tensor, node.inputs))
        made = made.replace(name=self._free_name(original.name), inputs=inputs, controls=controls, device="")
        self.nodes[made.name] = made
        return made

    def _finished(self, node: Node) -> str:
        """A node to wait for. TensorFlow skips the parts of a function whose results nothing reads."""
        if not node.output_count or not any(node.called_functions()):
            return node.name
        return self.op("IdentityN", [Tensor(node.name, port) for port in range(node.output_count)]).node

    def _assertion(self, check: p.Require) -> str:
        message = check.replace(details=map_sizes(check.details, lambda size: "?")).error().message  # type: ignore[arg-type,return-value]
        holds = self.converted(self.size(check.condition), dtypes.BOOL)
        return self.op("Assert", holds, [self.constant(np.array(message.encode(), object))]).node

    # What spellings are written in

    def op(self, op: str, *operands: Operand | list[Operand], **attrs: Any) -> Tensor:
        """A node's first output. Attributes for types and lengths follow from the operands."""
        signature = self.library.signature(op)
        assert signature is not None
        inputs: list[Tensor] = []
        for port, given in zip(signature.inputs, operands, strict=True):
            items = [self.tensor(x) for x in (given if isinstance(given, list) else [given])]
            types = tuple(map(self._type_of, items))
            attrs |= {port.number_attr: len(items), port.type_list_attr: types, port.type_attr: types[0]}
            inputs += items
        attrs.pop("", None)
        key = (op, tuple(inputs), tuple(attrs.items()))
        if key not in self._made:
            self._made[key] = self._new(op, inputs, attrs)
        return self._made[key]

    def tensor(self, x: Operand) -> Tensor:
        if isinstance(x, Tensor):
            return x
        if x not in self._tensors:
            assert x.const is not None
            self._tensors[x] = self.constant(x.const)
        return self._tensors[x]

    def constant(self, data: Array | np.generic) -> Tensor:
        array = np.asarray(data, order="C")
        key = digest(array)
        if key not in self._made:
            self._made[key] = self._new("Const", [], {"dtype": array.dtype, "value": array})
        return self._made[key]

    def reshaped(self, x: Value, shape: Shape) -> Tensor:
        return self.op("Reshape", x, self.sizes(shape)) if x.const is None else self.constant(x.const.reshape(shape))

    def converted(self, x: Tensor, dtype: DType) -> Tensor:
        return x if self._type_of(x) == tensors.dtype_enum(dtype) else self.op("Cast", x, DstT=dtype)

    def size(self, size: Size) -> Tensor:
        """As an int64 scalar."""
        if not isinstance(size, Dim):
            return self.constant(np.int64(size))
        if size not in self._made:
            terms = [
                functools.reduce(
                    functools.partial(self.op, "Mul"),
                    [*map(self._atom, term), *([self.size(factor)] if factor != 1 or not term else [])],
                )
                for term, factor in size.terms.items()
            ]
            self._made[size] = functools.reduce(functools.partial(self.op, "AddV2"), terms)
        return self._made[size]

    def sizes(self, sizes: Sequence[Size]) -> Tensor:
        if dims.is_static(sizes):
            return self.constant(np.array(sizes, np.int64))
        return self.op("Pack", list(map(self.size, sizes)))

    def size_pairs(self, pairs: Sequence[tuple[Size, Size]]) -> Tensor:
        if all(map(dims.is_static, pairs)):
            return self.constant(np.array(pairs, np.int64).reshape(-1, 2))
        return self.op("Pack", list(map(self.sizes, pairs)))

    def _atom(self, atom: Atom) -> Tensor:
        if atom.kind == "symbol":
            value, axis = self._definers[atom]
            vector = value if isinstance(value.type, DimsType) else self.op("Shape", value, out_type=dtypes.INT64)
            return self.op("GatherV2", vector, self.size(axis), self.size(0))
        first, *others = map(self.size, atom.args)
        if atom.kind in ("floordiv", "mod") and isinstance(atom.args[1], Dim):  # by zero, sizes give zero
            is_zero = self.op("Equal", others[0], self.size(0))
            result = self.op(ON_SIZES[atom.kind], first, self.op("SelectV2", is_zero, self.size(1), others[0]))
            return self.op("SelectV2", is_zero, self.size(0), result)
        if atom.kind in ON_SIZES:
            return self.op(ON_SIZES[atom.kind], first, *others)
        if atom.kind == "broadcast":
            return self.op("SelectV2", self.op("Equal", first, self.size(1)), others[0], first)
        if atom.kind == "select":
            return self.op("SelectV2", self.converted(first, dtypes.BOOL), *others)
        return self.converted(
            self.op("Equal" if atom.kind == "zero" else "LessEqual", self.size(0), first), dtypes.INT64
        )

    def _new(self, op: str, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
        name = self._free_name(self.stem if self.stem.endswith(op) else f"{self.stem}/{op}")
        self.nodes[name] = Node.create(self.library, name, op, inputs, attrs)
        return Tensor(name)

    def _type_of(self, tensor: Tensor) -> int:
        return self.nodes[tensor.node].output_types[tensor.port]

    def _free_name(self, wanted: str) -> str:
        name = wanted = re.sub(r"^(?=[^A-Za-z0-9.])", "node", re.sub(r"[^A-Za-z0-9_.\-/]", "_", wanted))
        while name in self.nodes:
            self._numbers[wanted] = number = self._numbers.get(wanted, 0) + 1
            name = f"{wanted}_{number}"
        return name


def digest(array: Array) -> object:
    """Equal for equal arrays."""
    content = tuple(array.flat) if array.dtype.hasobject else xxhash.xxh3_128_digest(array.ravel().view(np.uint8).data)
    return array.dtype, array.shape, content


def _can_fail(condition: Size, implied: Collection[Dim]) -> bool:
    """Many conditions always hold, though `dims` cannot prove it. A miss here only costs an error message."""
    if not isinstance(condition, Dim) or condition in implied:
        return False
    symbols, rng = sorted(condition.symbols, key=lambda symbol: symbol.serial), random.Random(0)
    trials = ({symbol: rng.choice(TRIAL_SIZES) for symbol in symbols} for _ in range(4 * len(TRIAL_SIZES)))
    return any(symbol.low < 0 for symbol in symbols) or not all(dims.substitute(condition, sizes) for sizes in trials)


def _implied_conditions(function: Function) -> set[Dim]:
    b = Builder()
    for node in function.nodes:
        if isinstance(node.primitive, CHECKED_BY_TENSORFLOW):
            for condition, message, details in node.primitive.conditions(*(x.tensor_type for x in node.inputs)):
                b.require(condition, message, *details)
    return b.scopes[0].required
