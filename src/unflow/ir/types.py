"""The types of IR values."""

from typing import Any, Self

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir.dims import Shape, Size, Unknown

Sizes = tuple["Size | None", ...]  # None asks the builder for a new symbol


class Type:
    """`sizes` are the numbers that a run-time value shows; the first value to show a symbol defines it."""

    __slots__: tuple[str, ...] = ()
    dtype: DType

    @property
    def fields(self) -> tuple[Any, ...]:
        """The constructor's arguments."""
        return tuple(getattr(self, name) for name in self.__slots__)

    @property
    def sizes(self) -> Sizes:
        return ()

    def with_sizes(self, sizes: Sizes) -> Self:
        return self

    def measure(self, value: Any) -> tuple[int, ...]:
        """The sizes of a run-time value."""
        return ()

    def join(self, other: Type) -> Type | None:
        """A type that holds the values of both, with None for the sizes that differ."""
        return self if self == other else None

    def forget(self, symbols: frozenset[dims.Atom]) -> Type:
        """This type as seen from outside the region that defines `symbols`."""
        return self.with_sizes(without(self.sizes, symbols))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and type(other) is type(self) and self.fields == other.fields

    def __hash__(self) -> int:
        return hash(self.fields)


class TensorType(Type):
    __slots__ = ("dtype", "known_shape")

    def __init__(self, dtype: DType, known_shape: Sizes | None) -> None:
        self.dtype = dtype
        self.known_shape: Any = known_shape

    @property
    def shape(self) -> Shape:
        if self.known_shape is None:
            raise Unknown("a rank")
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    def with_shape(self, shape: Sizes) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    @property
    def sizes(self) -> Sizes:
        return self.known_shape or ()

    def with_sizes(self, sizes: Sizes) -> Self:
        return self if self.known_shape is None else type(self)(self.dtype, sizes)

    def measure(self, value: Any) -> tuple[int, ...]:
        return () if self.known_shape is None else value.shape

    def join(self, other: Type) -> Type | None:
        if not isinstance(other, TensorType) or other.dtype != self.dtype:
            return None
        return TensorType(self.dtype, join_shapes(self.known_shape, other.known_shape))

    def __repr__(self) -> str:
        return dtypes.describe(self.dtype, self.known_shape)


class DimsType(Type):
    """Symbols whose values come from data. At run time, an int64 vector."""

    __slots__ = ("values",)
    dtype = dtypes.INT64

    def __init__(self, values: Sizes) -> None:
        self.values = values

    @property
    def sizes(self) -> Sizes:
        return self.values

    def with_sizes(self, sizes: Sizes) -> Self:
        return type(self)(sizes)

    def measure(self, value: Any) -> tuple[int, ...]:
        return tuple(value.tolist())

    def __repr__(self) -> str:
        return f"dims[{','.join(map(str, self.values))}]"


class HandleType(Type):
    """Names a slot of state. Handles exist only while a graph is lowered."""

    __slots__ = ("slot", "details")  # noqa: RUF023
    dtype = dtypes.RESOURCE

    def __init__(self, slot: str, details: tuple[Any, ...] = ()) -> None:
        self.slot, self.details = slot, details

    def __repr__(self) -> str:
        return f"handle[{self.slot}]"


def join_shapes(a: Sizes | None, b: Sizes | None) -> Sizes | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b))


def without(sizes: Sizes, symbols: frozenset[dims.Atom]) -> Sizes:
    return tuple(None if isinstance(size, dims.Dim) and size.symbols & symbols else size for size in sizes)
