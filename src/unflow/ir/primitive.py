"""What a primitive is: attributes, a type rule and a meaning on NumPy arrays."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, get_origin

from unflow.ir.dims import Atom, Dim, Size
from unflow.ir.types import Type

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value

# A condition on sizes, the message for when it fails, and what fills the message's `{}`.
Condition = tuple[Size, str, tuple[Any, ...]]

PRIMITIVES: dict[str, type[Primitive]] = {}


@dataclass_transform(frozen_default=True)
class Primitive:
    """A subclass's annotations are its attributes. Not a dataclass, since every start imports these."""

    fields: ClassVar[tuple[str, ...]] = ()
    moves_data: ClassVar[bool] = False  # so `evaluate` also folds small tensors of symbolic dims

    if not TYPE_CHECKING:

        def __init_subclass__(cls):
            cls.fields += tuple(name for name, kind in cls.__annotations__.items() if get_origin(kind) is not ClassVar)
            PRIMITIVES[cls.__name__] = cls

        def __init__(self, *args, **named):
            self.__dict__.update(zip(self.fields, args), **named)

    @property
    def has_effect(self) -> bool:
        """True if the node must run although nothing reads its results."""
        return False

    @property
    def is_repeatable(self) -> bool:
        """True if equal operands give equal results, so that nodes can be folded and shared."""
        return True

    @property
    def attrs(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self.fields)

    # Subclasses name their operands, so these rules are typed loosely here.
    infer: ClassVar[Callable[..., Any]]  # operand types -> a type, or a tuple of them
    evaluate: ClassVar[Callable[..., Any]]  # arrays -> an array, or a tuple of them; sizes in attributes are numbers

    def conditions(self, *types: Any, **_: Any) -> Iterable[Condition]:
        """What the operands' sizes must meet. The builder proves or checks these, and backends rely on them."""
        return ()

    def simplify(self, b: Builder, *operands: Any, **_: Any) -> Value | None:
        return None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**dict(zip(self.fields, self.attrs)) | changes)

    def map_sizes(self, change: Callable[[Dim], Size]) -> Self:
        return type(self)(*map_sizes(self.attrs, change))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Primitive) and type(other) is type(self) and self.attrs == other.attrs

    def __hash__(self) -> int:
        return hash((type(self), self.attrs))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in zip(self.fields, self.attrs))})"


class Composite(Primitive):
    """Stays whole for the backends that have it; its decomposition is its meaning."""

    decompose: ClassVar[Callable[..., Any]]  # a builder and operand values -> a value, or a tuple of them

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        from unflow.ir.builder import Builder

        b = Builder(eager=True)
        result = self.decompose(b, *map(b.const, arrays))
        return tuple(value.const for value in result) if isinstance(result, tuple) else result.const


def map_sizes(attr: Any, change: Callable[[Dim], Size]) -> Any:
    if isinstance(attr, Dim):
        return change(attr)
    if isinstance(attr, tuple):
        return tuple(map_sizes(item, change) for item in attr)
    return type(attr)(*map_sizes(attr.fields, change)) if isinstance(attr, Type) else attr


def symbols_in(attr: Any) -> Iterator[Atom]:
    if isinstance(attr, Dim):
        yield from attr.symbols
    elif isinstance(attr, (tuple, Type)):
        for item in attr.fields if isinstance(attr, Type) else attr:
            if type(item) is not int:
                yield from symbols_in(item)
