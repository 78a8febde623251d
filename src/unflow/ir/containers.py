"""The types of lists and optionals. None among the sizes of what they hold means that it varies."""

from typing import Any, Self

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import UnsupportedError
from unflow.ir.dims import Atom, Shape, Size
from unflow.ir.types import Sizes, TensorType, Type, join_shapes, without


class ListType(Type):
    """`item` holds every item written so far, and is None before the first.

    `declared` is the shape that the model gave for the items, with -1 for the sizes that it left open.
    """

    __slots__ = ("item_dtype", "length", "item", "declared")  # noqa: RUF023
    dtype = dtypes.VARIANT

    def __init__(self, item_dtype: DType, length: Size | None, item: Type | None, declared: Shape | None) -> None:
        self.item_dtype, self.item, self.declared = item_dtype, item, declared
        self.length: Any = length

    @property
    def sizes(self) -> Sizes:
        return (self.length,)

    def with_sizes(self, sizes: Sizes) -> Self:
        return type(self)(self.item_dtype, sizes[0], self.item, self.declared)

    def measure(self, value: Any) -> tuple[int, ...]:
        return (value.length,)

    def holding(self, item: Type | None, length: Size | None) -> ListType:
        """The type after a write."""
        return ListType(self.item_dtype, length, _either(self.item, item), self.declared)

    def join(self, other: Type) -> Type | None:
        if not isinstance(other, ListType) or other.item_dtype != self.item_dtype:
            return None
        length = self.length if self.length == other.length else None
        declared = _open(join_shapes(self.declared, other.declared))
        return ListType(self.item_dtype, length, _either(self.item, other.item), declared)

    def forget(self, symbols: frozenset[Atom]) -> Type:
        declared = self.declared and _open(without(self.declared, symbols))
        item = self.item and self.item.forget(symbols)
        return ListType(self.item_dtype, without(self.sizes, symbols)[0], item, declared)

    def __repr__(self) -> str:
        item = (
            dtypes.describe(self.item_dtype, self.item.known_shape) if isinstance(self.item, TensorType) else self.item
        )
        return f"list[{'?' if self.length is None else self.length} of {item or dtypes.name_of(self.item_dtype)}]"


class OptionalType(Type):
    """`parts` is None while no path has given it a value."""

    __slots__ = ("parts",)
    dtype = dtypes.VARIANT

    def __init__(self, parts: tuple[Type, ...] | None) -> None:
        self.parts = parts

    def join(self, other: Type) -> Type | None:
        if not isinstance(other, OptionalType):
            return None
        if self.parts is None or other.parts is None:
            return other if self.parts is None else self
        parts = [joined for a, b in zip(self.parts, other.parts) if (joined := a.join(b)) is not None]
        return OptionalType(tuple(parts)) if len(parts) == len(self.parts) == len(other.parts) else None

    def forget(self, symbols: frozenset[Atom]) -> Type:
        return OptionalType(self.parts and tuple(part.forget(symbols) for part in self.parts))

    def __repr__(self) -> str:
        return f"optional[{', '.join(map(str, self.parts or ()))}]"


def _either(a: Type | None, b: Type | None) -> Type | None:
    if a is None or b is None:
        return a or b
    if (joined := a.join(b)) is None:
        raise UnsupportedError(f"one list cannot hold both {a} and {b}")
    return joined


def _open(sizes: Sizes | None) -> Shape | None:
    return None if sizes is None else tuple(-1 if size is None else size for size in sizes)
