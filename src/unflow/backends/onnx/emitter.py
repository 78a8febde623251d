"""Walks a function and applies a rule to each node.

A value may be held with its axes in another order. Transposing only changes that order, and the rules that can work
in any order keep it, so a network of convolutions stays channels-first from end to end. Likewise a dense layer gives
a matrix, and what follows works on that matrix where it can. The nodes that are left unread are dropped at the end.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from unflow.backends.onnx.graph import Graph, Tensor
from unflow.core import dtypes
from unflow.core.dtypes import INT64
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Atom, Dim, Shape, Size, Unknown
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitive import Composite, Primitive
from unflow.ir.types import DimsType, TensorType

Order = tuple[int, ...]  # the value's axis at each axis of the tensor
Rule = Callable[..., Any]  # the emitter, the node and its inputs -> what holds the result, or a list of those
RULES: dict[type[Primitive] | str, Rule] = {}
MAX_RESHAPES = 4  # how far back a tensor's other shapes are looked for
COMPLEX = "complex"  # the rule for every node that meets complex numbers


class Ordered(NamedTuple):
    tensor: Tensor
    order: Order


Restore = Callable[[Tensor], Ordered]


class Pair(NamedTuple):
    real: Tensor
    imaginary: Tensor


def emits(*keys: type[Primitive] | str) -> Callable[[Rule], Rule]:
    """For primitives, for host kernels by name, and for deferred ops by name."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


class Emitter:
    def __init__(self, g: Graph, exporting: bool) -> None:
        self.g = g
        self.exporting = exporting  # or else a backend, which has the host for what ONNX Runtime gets nearly right
        self.held: dict[Value, Any] = {}
        self.ranks: dict[Value, int] = {}  # what rules know of values that the IR leaves unranked
        self._sources: dict[Atom, tuple[Value, int]] = {}
        self._users: dict[Value, list[Node | None]] = {}
        self._absorbed: set[Node] = set()

    def inline(self, function: Function, arguments: Sequence[Any]) -> list[Value]:
        self.held.update(zip(function.parameters, arguments, strict=True))
        self._define(function.parameters, function.binds)
        self._users |= function.users()
        label = self.g.label
        for node in function.nodes:
            if node not in self._absorbed:
                self.g.label = f"{node.origin.name}/" if node.origin else label
                self.emit(node)
        self.g.label = label
        return list(function.results)

    def region(self, function: Function, arguments: Sequence[Tensor]) -> list[Tensor]:
        return [self[value] for value in self.inline(function, arguments)]

    def emit(self, node: Node) -> None:
        primitive = node.primitive
        key = getattr(primitive, "name", primitive.op if isinstance(primitive, p.Deferred) else type(primitive))
        values = (*node.operands, *node.outputs)
        if not all(isinstance(value.type, (TensorType, DimsType)) for value in values):
            raise UnsupportedError("its list or optional cannot become a plain tensor")
        rule = RULES.get(COMPLEX if any(dtypes.is_complex(value.dtype) for value in values) else key)
        if rule is None and isinstance(primitive, p.Deferred):
            raise UnsupportedError(f"it needs {primitive.reason} that only a run can tell")
        if rule is None and not isinstance(primitive, Composite):
            raise UnsupportedError(f"ONNX has nothing for {key if isinstance(key, str) else key.__name__}")
        try:
            options = dict(primitive.options) if isinstance(primitive, p.Kernel) else {}
            made = rule(self, node, *node.inputs, **options) if rule else self.decomposed(node)
        except Unknown as unknown:
            raise UnsupportedError(f"it needs {unknown}, which only a run can tell") from None
        for value, result in zip(node.outputs, made if isinstance(made, list) else [made]):
            self.held[value] = result.cast(value.dtype) if isinstance(result, Tensor) else result
        self._define(node.outputs, node.defines)

    def decomposed(self, node: Node) -> Any:
        return self.composed(node.typed(Composite).decompose, *node.inputs)

    def composed(self, build: Callable[..., Value], *inputs: Value) -> Any:
        """What holds `build(builder, *inputs)`, for a rule that is easier to state in the IR."""
        b = Builder()
        operands = [b.parameter(x.type) if x.const is None else b.const(x.const) for x in inputs]
        function = b.finish([build(b, *operands)])
        (result,) = self.inline(function, [self.holder(x) for x in inputs if x.const is None])
        return self.holder(result)

    def absorb(self, y: Value, op: str, fits: Callable[[Any], bool]) -> tuple[Value, Any]:
        """If all that reads y is `op(y, constant)` and the constant fits, that result and the constant.

        Otherwise y and None. The caller then computes the result, and `hold`s it.
        """
        (user, *others) = self.readers(y)
        if user is None or others or user.primitive != p.Elementwise(op) or user.inputs[0] is not y:
            return y, None
        constant = user.inputs[1].const
        if constant is None or user.output.shape != y.shape or not fits(constant):
            return y, None
        self._absorbed.add(user)
        return user.output, constant

    def readers(self, x: Value) -> list[Node | None]:
        """None stands for a reader that is not known, or is no node."""
        return self._users.get(x, [None])

    def stand_in(self, node: Node, result: Any) -> None:
        """For a later node, whose result the current rule has computed."""
        self._absorbed.add(node)
        self.hold(node.output, result)

    def hold(self, y: Value, result: Any) -> Any:
        self.held[y] = result
        return result

    # Values

    def holder(self, x: Value) -> Any:
        if x.const is None:
            return self.held[x]
        if dtypes.is_complex(x.dtype):
            return Pair(self.g.constant(x.const.real), self.g.constant(x.const.imag))
        if x.const.size > 1024:
            few = x.const[tuple(slice(None if stride else 1) for stride in x.const.strides)]
            if few.size < x.const.size:
                return self.g.constant(few).expand(*x.const.shape)
        return self.g.constant(x.const)

    def __getitem__(self, x: Value) -> Tensor:
        held = self.holder(x)
        if isinstance(held, Pair):
            raise UnsupportedError("ONNX Runtime has no complex numbers")
        return self.ordered(x, tuple(range(x.rank))) if isinstance(held, Ordered) else held

    def order_of(self, x: Value) -> Order:
        held = self.held.get(x)
        return held.order if isinstance(held, Ordered) else tuple(range(x.rank))

    def common_order(self, values: Iterable[Value], rank: int) -> Order:
        plain = tuple(range(rank))
        return next((order for x in values if x.rank == rank and (order := self.order_of(x)) != plain), plain)

    def ordered(self, x: Value, order: Order) -> Tensor:
        """x with its axes in this order, which may be longer than its rank, as in broadcasting."""
        added = len(order) - x.rank
        held = self.held.get(x)
        if not isinstance(held, Ordered) and (not x.rank or order == tuple(range(len(order)))):
            return self[x]
        if x.const is not None:
            key = ("constant", x, order)
            if key not in self.g.memo:
                self.g.memo[key] = self.g.constant(x.const[(None,) * added].transpose(order))
            return self.g.memo[key]
        held = self.holder(x)
        tensor, have = held if isinstance(held, Ordered) else (held, tuple(range(x.rank)))
        have, shape = (*range(added), *(axis + added for axis in have)), (1,) * added + x.shape
        if have == order:
            return tensor
        if [axis for axis in have if shape[axis] != 1] == [axis for axis in order if shape[axis] != 1]:
            return self.reshape(tensor, permuted(shape, have[added:]), permuted(shape, order))
        tensor = tensor.unsqueeze(*range(added)) if added else tensor
        return self.g.op("Transpose", tensor, perm=[have.index(axis) for axis in order])

    def reshape(self, x: Tensor, old: Shape, new: Shape) -> Tensor:
        if (earlier := self._earlier(x, old, new)) is not None:
            return earlier
        result = self._reshape(x, old, new)
        self.g.memo["reshaped", result.name] = x, old
        return result

    def _earlier(self, x: Tensor, shape: Shape, wanted: Shape) -> Tensor | None:
        """x, or what it was reshaped from, if that has the wanted shape."""
        for _ in range(MAX_RESHAPES):
            if shape == wanted:
                return x
            x, shape = self.g.memo.get(("reshaped", x.name), (x, shape))
        return None

    def rowwise(self, y: Value, inputs: Sequence[Value], order: Order) -> tuple[list[Tensor], Restore]:
        """The operands of an op that treats rows alike, as matrices if one was, and what then holds its result."""
        operands, shape = [self.ordered(x, order) for x in inputs], permuted(y.shape, order)
        full = [x for x, value in zip(operands, inputs) if value.shape == y.shape]
        fits = y.rank > 2 and order[-1] == y.rank - 1 and all(x.shape == y.shape or x.rank < 2 for x in inputs)
        if not fits or not any(self._earlier(x, shape, as_rows(shape)) for x in full):
            return operands, lambda result: Ordered(result, order)
        rows = as_rows(shape)
        operands = [
            self.reshape(x, shape, rows) if value.rank > 1 else self[value] for x, value in zip(operands, inputs)
        ]
        return operands, lambda result: Ordered(self.reshape(result, rows, shape), order)

    def _reshape(self, x: Tensor, old: Shape, new: Shape) -> Tensor:
        """With a constant operand wherever that is right for empty tensors too."""
        if (ones := _extra_ones(old, new)) is not None:
            return x.unsqueeze(*ones)
        if (ones := _extra_ones(new, old)) is not None:
            return self.g.op("Squeeze", x, ones)
        free = [axis for axis, size in enumerate(new) if isinstance(size, Dim)]
        if 0 not in new and all(new[axis : axis + 1] == old[axis : axis + 1] for axis in free):
            return self.g.op("Reshape", x, [0 if axis in free else size for axis, size in enumerate(new)])
        if 0 not in new and len(free) == 1:
            return self.g.op("Reshape", x, [-1 if axis in free else size for axis, size in enumerate(new)])
        return x.reshape(self.sizes(new))

    # Sizes

    def sizes(self, sizes: Iterable[Size]) -> Tensor:
        return self.g.known_vector(self.g.vector(*(self.size(s) if isinstance(s, Dim) else int(s) for s in sizes)))

    def size(self, size: Size) -> Tensor:
        """An int64 vector of one element."""
        if not isinstance(size, Dim):
            return self.g.constant([size], INT64)
        if size not in self.g.memo:
            terms = [
                reduce(Tensor.__mul__, [*map(self._atom, term), *([self.size(factor)] * (factor != 1 or not term))])
                for term, factor in size.terms.items()
            ]
            self.g.memo[size] = self.g.known_vector(reduce(Tensor.__add__, terms))
        return self.g.memo[size]

    def scalar(self, size: Size) -> Tensor:
        return self.size(size).reshape() if isinstance(size, Dim) else self.g.constant(size, INT64)

    def require(self, condition: Size, message: str) -> None:
        if dims.proved(condition):
            return
        terms = list(condition.terms) if isinstance(condition, Dim) else []
        if len(terms) == 1 and all(atom.kind == "nonnegative" for atom in terms[0]):
            for atom in terms[0]:
                self.g.forbid(self.size(atom.args[0]) < 0, message)
        else:
            self.g.forbid(self.size(condition).equals(0), message)

    def symbol(self, atom: Atom) -> Tensor:
        value, axis = self._sources[atom]
        return self.measure(value, axis)

    def measure(self, x: Value, axis: int) -> Tensor:
        held = self.held[x]
        if isinstance(x.type, DimsType):
            return held[axis : axis + 1]
        tensor, axis = (held.tensor, held.order.index(axis)) if isinstance(held, Ordered) else (held, axis)
        return (tensor.real if isinstance(tensor, Pair) else tensor).shape[axis : axis + 1]

    def _define(self, values: Sequence[Value], symbols: frozenset[Atom]) -> None:
        places = [(size, value, axis) for value in values if symbols for axis, size in enumerate(value.type.sizes)]
        for size, value, axis in reversed(places):
            if (symbol := dims.as_symbol(size)) is not None and symbol in symbols:
                self._sources[symbol] = value, axis

    def _atom(self, atom: Atom) -> Tensor:
        if atom.kind == "symbol":
            return self.symbol(atom)
        g, (a, *rest) = self.g, map(self.size, atom.args)
        if atom.kind in ("zero", "nonnegative"):
            return (a.equals(0) if atom.kind == "zero" else a >= 0).cast(INT64)
        if atom.kind == "select":
            return g.where(a.cast(dtypes.BOOL), *rest)
        (b,) = rest
        if atom.kind in ("max", "min"):
            return g.maximum(a, b) if atom.kind == "max" else g.minimum(a, b)
        if atom.kind == "broadcast":
            return g.where(a.equals(1), b, a)
        if isinstance(atom.args[1], Dim):  # dividing by zero gives zero
            a, b = g.where(b.equals(0), 0, a), g.where(b.equals(0), 1, b)
        if atom.kind == "mod":
            return a % b
        return a / b if min(dims.bounds(arg)[0] for arg in atom.args) >= 0 else (a - a % b) / b


def permuted(items: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


def as_rows(shape: Shape) -> Shape:
    return dims.product(shape[:-1]), shape[-1]


def channels_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))


def _extra_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that are all that `long` adds."""
    ones: list[int] = []
    for axis, size in enumerate(long):
        at = axis - len(ones)
        if short[at : at + 1] != (size,):
            if size != 1:
                return None
            ones.append(axis)
    return ones if len(long) - len(ones) == len(short) else None
