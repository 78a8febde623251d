"""The only place where nodes are made. It infers, checks, folds and shares as it goes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.core.limits import MAX_RANK
from unflow.ir import dims
from unflow.ir.dims import Atom, Dim, Size
from unflow.ir.nodes import Function, Node, Origin, Value
from unflow.ir.primitive import Primitive
from unflow.ir.primitives import FromDims, Require
from unflow.ir.symbolic import fold_sizes
from unflow.ir.types import DimsType, TensorType, Type

if TYPE_CHECKING:
    from unflow.ir.builder import Builder

SHARED_CONSTANT_BYTES = 256
FOLDED_ELEMENTS = 1 << 18  # folding may grow data this far, and larger data not at all


class Scope:
    """A function under construction."""

    def __init__(self) -> None:
        self.parameters: list[Value] = []
        self.binds: set[Atom] = set()
        self.nodes: list[Node] = []
        self.shared: dict[tuple[Primitive, tuple[Value, ...]], tuple[Value, ...]] = {}
        self.required: set[Dim] = set()

    def finish(self, results: Iterable[Value]) -> Function:
        """The function, without the nodes that nothing needs."""
        results = tuple(results)
        values = set(results)
        symbols: set[Atom] = set()
        kept = []
        for node in reversed(self.nodes):
            if not values.isdisjoint(node.outputs) or not symbols.isdisjoint(node.defines) or node.has_effect:
                values.update(node.operands)
                symbols |= node.symbols
                kept.append(node)
        return Function(tuple(self.parameters), frozenset(self.binds), kept[::-1], results)


class Emitter:
    def __init__(self, eager: bool = False) -> None:
        self.eager = eager  # fold whatever the size
        self.origin: Origin | None = None
        self.scopes = [Scope()]
        self._constants: dict[object, Value] = {}

    def finish(self, results: Iterable[Value]) -> Function:
        return self.scopes[-1].finish(results)

    @contextmanager
    def region(self) -> Iterator[Scope]:
        """Nodes made meanwhile go into a new scope, whose `finish` gives the region."""
        self.scopes.append(Scope())
        try:
            yield self.scopes[-1]
        finally:
            self.scopes.pop()

    def parameter(self, type: Type, binds: Iterable[Atom] = ()) -> Value:
        """It defines a new symbol for each size that is None, and the given symbols."""
        type, fresh = _with_symbols(type)
        self.scopes[-1].binds.update(fresh, binds)
        self.scopes[-1].parameters.append(value := self.value(type))
        return value

    def value(self, type: Type, node: Node | None = None, const: Array | None = None) -> Value:
        return Value(cast("Builder", self), type, node, const)

    def const(self, data: Any, dtype: DType | None = None) -> Value:
        array = np.asarray(data, dtypes.STRING if isinstance(data, bytes) else dtype)
        small = array.nbytes <= SHARED_CONSTANT_BYTES and not array.dtype.hasobject
        key = (array.dtype, array.shape, array.tobytes()) if small else id(array)
        if key not in self._constants:
            self._constants[key] = self.value(TensorType(array.dtype, array.shape), const=array)
        return self._constants[key]

    def from_dims(self, sizes: Any, dtype: DType) -> Value:
        """A tensor of a size, or of nested sequences of them."""
        array = np.array(sizes, object)
        elements = tuple(size if isinstance(size, Dim) else int(size) for size in array.flat)
        return self.emit(FromDims(elements, array.shape, dtype))

    def require(self, condition: Size, message: str, *details: Any) -> None:
        """Prove a condition on sizes, or check it at run time. Sizes and shapes in `details` fill the `{}`."""
        if not isinstance(condition, Dim):
            if not condition:
                raise Require(0, message, details).error()
        elif len(condition.terms) == 1 and len(term := next(iter(condition.terms))) > 1:
            for atom in term:
                self.require(atom.dim, message, *details)
        elif not any(condition in scope.required for scope in self.scopes):
            self.scopes[-1].required.add(condition)
            self.scopes[-1].nodes.append(Node(Require(condition, message, details), (), (), self.origin))

    def emit(self, primitive: Primitive, *inputs: Value) -> Value:
        return self.emit_all(primitive, *inputs)[0]

    def emit_all(self, primitive: Primitive, *inputs: Value, regions: Sequence[Function] = ()) -> tuple[Value, ...]:
        types = [value.type for value in inputs]
        inferred = primitive.infer(*types)
        for condition, message, details in primitive.conditions(*types):
            self.require(condition, message, *details)
        return self._make(primitive, inputs, tuple(regions), inferred if isinstance(inferred, tuple) else (inferred,))

    def copy(self, node: Node, inputs: Sequence[Value], regions: Sequence[Function] = ()) -> tuple[Value, ...]:
        """Another function's node on new inputs. It keeps its types, and so the symbols that it defines."""
        types = tuple(value.type for value in node.outputs)
        try:
            if isinstance(check := node.primitive, Require):
                self.require(check.condition, check.message, *check.details)
                return ()
            if not node.defines:
                return self._make(node.primitive, tuple(inputs), tuple(regions), types)
        except InvalidArgumentError, IndexError:
            pass  # the node may be in a branch, so only a run that gets there fails
        return self.append(Node(node.primitive, tuple(inputs), tuple(regions), self.origin), types, node.defines)

    def _make(
        self, primitive: Primitive, inputs: tuple[Value, ...], regions: tuple[Function, ...], types: tuple[Type, ...]
    ) -> tuple[Value, ...]:
        if any(len(type.sizes) > MAX_RANK for type in types if isinstance(type, TensorType)):
            raise LimitError(f"a tensor has more than {MAX_RANK} axes")
        shareable = primitive.is_repeatable and not regions
        key = (primitive, inputs)
        for scope in self.scopes if shareable else ():
            if (known := scope.shared.get(key)) is not None:
                return known
        node = Node(primitive, inputs, regions, self.origin)
        outputs = self._without_node(node, types) if shareable else None
        if outputs is None:
            named = [_with_symbols(type) for type in types]
            fresh = frozenset(symbol for _, symbols in named for symbol in symbols)
            outputs = self.append(node, tuple(type for type, _ in named), fresh)
        if shareable:
            self.scopes[-1].shared[key] = outputs
        return outputs

    def append(self, node: Node, types: tuple[Type, ...], defines: frozenset[Atom]) -> tuple[Value, ...]:
        """Add a node as it is, without folding or sharing."""
        node.symbols -= defines
        node.outputs, node.defines = tuple(self.value(type, node) for type in types), defines
        self.scopes[-1].nodes.append(node)
        return node.outputs

    def _without_node(self, node: Node, types: tuple[Type, ...]) -> tuple[Value, ...] | None:
        primitive, inputs = node.primitive, node.inputs
        if not node.symbols and all(value.const is not None for value in inputs) and self._worth_folding(node, types):
            with np.errstate(all="ignore"):
                result = primitive.evaluate(*(value.const for value in inputs))
            return tuple(map(self.const, result if isinstance(result, tuple) else (result,)))
        if (sizes := fold_sizes(node, types)) is not None:
            return (self.from_dims(sizes, types[0].dtype),)
        simpler = primitive.simplify(cast("Builder", self), *inputs)
        return None if simpler is None else (simpler,)

    def _worth_folding(self, node: Node, types: tuple[Type, ...]) -> bool:
        if not hasattr(node.primitive, "evaluate") or not all(isinstance(type, TensorType) for type in types):
            return False
        made = sum(math.prod(size for size in type.sizes if isinstance(size, int)) for type in types)
        return self.eager or made <= FOLDED_ELEMENTS + 2 * sum(int(value.size) for value in node.inputs)


def _with_symbols(type: Type) -> tuple[Type, list[Atom]]:
    if not any(size is None for size in type.sizes):
        return type, []
    signed = isinstance(type, DimsType)
    sizes = tuple(dims.symbol(signed) if size is None else size for size in type.sizes)
    fresh = [dims.as_symbol(new) for old, new in zip(type.sizes, sizes) if old is None]
    return type.with_sizes(sizes), cast("list[Atom]", fresh)
