"""Lazy tensors: expressions over strided views of buffers. Moving data only changes the strides."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from unflow.core.dtypes import INT64, DType
from unflow.ir import dims
from unflow.ir.dims import Shape, Size


class Buffer:
    """Memory whose address is in a register. One in the arena gets its register when the arena is planned."""

    __slots__ = ("first", "last", "nbytes", "owners", "producer", "register")

    def __init__(self, register: int = -1, nbytes: Size = 0, owners: Sequence[Buffer] | None = None) -> None:
        self.register, self.nbytes = register, nbytes
        self.owners = ((self,) if register < 0 else ()) if owners is None else owners  # the arena's buffers behind it
        self.first = self.last = -1  # the steps that touch it
        self.producer: Any = None  # while set, the buffer is not filled yet, and may never be


class Access(NamedTuple):
    """Element `i` is at `offset + sum(i * strides)`. Without a buffer, that number itself is the element."""

    buffer: Buffer | None
    offset: Size
    strides: Shape


class Expr:
    """`op` is load, gather, index, literal, register, produced, or one of `kernels.scalar`."""

    __slots__ = ("access", "args", "detail", "dtype", "op", "weight")

    def __init__(
        self, op: str, dtype: DType, args: tuple[Expr, ...] = (), access: Access | None = None, detail: Any = None
    ) -> None:
        self.op, self.dtype, self.args, self.access, self.detail = op, dtype, args, access, detail
        self.weight: int = 1 + sum(arg.weight for arg in dict.fromkeys(args))

    def walk(self) -> Iterator[Expr]:
        seen, pending = {self}, [self]
        while pending:
            yield (expr := pending.pop())
            fresh = [arg for arg in dict.fromkeys(expr.args) if arg not in seen]
            seen.update(fresh)
            pending += fresh

    def rewritten(self, change: Callable[[Expr, tuple[Expr, ...]], Expr]) -> Expr:
        """`change` gets each expression and its new arguments. What was shared stays shared."""
        done: dict[Expr, Expr] = {}

        def visit(expr: Expr) -> Expr:
            if expr not in done:
                done[expr] = change(expr, tuple(map(visit, expr.args)))
            return done[expr]

        return visit(self)

    def using(self, args: tuple[Expr, ...], access: Access | None) -> Expr:
        return Expr(self.op, self.dtype, args, access, self.detail)


class Tensor(NamedTuple):
    shape: Shape
    expr: Expr

    @classmethod
    def view(
        cls, buffer: Buffer | None, dtype: DType, shape: Shape, strides: Shape | None = None, offset: Size = 0
    ) -> Tensor:
        strides = row_major(shape) if strides is None else strides
        access = Access(buffer, offset, tuple(0 if size == 1 else stride for size, stride in zip(shape, strides)))
        return cls(shape, Expr("load" if buffer else "index", dtype, access=access))

    @classmethod
    def of_size(cls, size: Size, shape: Shape = ()) -> Tensor:
        return cls.view(None, INT64, shape, (0,) * len(shape), size)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    @property
    def access(self) -> Access:
        assert self.expr.access is not None
        return self.expr.access

    @property
    def strides(self) -> Shape:
        return self.access.strides

    @property
    def accesses(self) -> list[Access]:
        return [expr.access for expr in self.expr.walk() if expr.access]

    @property
    def pending(self) -> list[Buffer]:
        """The buffers that it reads and that are not filled yet."""
        return list(dict.fromkeys(a.buffer for a in self.accesses if a.buffer and a.buffer.producer))

    @property
    def is_stored(self) -> bool:
        return self.expr.op == "load" and not self.pending

    @property
    def has_dense_rows(self) -> bool:
        return self.is_stored and (not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1)

    def is_row_major(self, access: Access) -> bool:
        return all(size == 1 or a == b for size, a, b in zip(self.shape, access.strides, row_major(self.shape)))

    def apply(self, op: str, dtype: DType, *others: Tensor, detail: Any = None) -> Tensor:
        return Tensor(self.shape, Expr(op, dtype, (self.expr, *(other.expr for other in others)), None, detail))

    def restride(self, shape: Shape, change: Callable[[Access], tuple[Size, Sequence[Size]]]) -> Tensor:
        """`change` gives each access its new offset and strides."""

        def move(expr: Expr, args: tuple[Expr, ...]) -> Expr:
            if expr.access is None:
                return expr.using(args, None) if args else expr
            offset, strides = change(expr.access)
            strides = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
            return expr.using(args, Access(expr.access.buffer, offset, strides))

        return Tensor(shape, self.expr.rewritten(move))

    def transposed(self, perm: Sequence[int]) -> Tensor:
        shape = tuple(self.shape[axis] for axis in perm)
        return self.restride(shape, lambda a: (a.offset, [a.strides[axis] for axis in perm]))

    def sliced(self, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int] = ()) -> Tensor:
        def move(a: Access) -> tuple[Size, Sequence[Size]]:
            offset = a.offset + dims.total(start * stride for start, stride in zip(starts, a.strides))
            return offset, [stride * step for stride, step in zip(a.strides, steps)] if steps else a.strides

        return self.restride(tuple(shape), move)

    def along(self, axis: int, start: Size, size: Size) -> Tensor:
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.sliced([start if other == axis else 0 for other in range(len(shape))], shape)

    def broadcast(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        # A size that differs only by its symbols may yet be 1 when the program runs.
        moving = [1 if size == wanted else 1 - dims.equal(size, 1) for size, wanted in zip(self.shape, shape[added:])]
        return self.restride(shape, lambda a: (a.offset, [0] * added + [s * m for s, m in zip(a.strides, moving)]))

    def reshaped(self, shape: Sequence[Size]) -> Tensor | None:
        """None if some view would need a copy."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        strides = {access: _reshaped_strides(self.shape, access.strides, shape) for access in self.accesses}
        if None in strides.values():
            return None
        return self.restride(shape, lambda a: (a.offset, strides[a] or ()))

    def as_shape(self, shape: Sequence[Size]) -> Tensor:
        """For reshapes that cannot fail: of contiguous tensors, or by axes of size 1, or that only split axes."""
        result = self.reshaped(shape)
        assert result is not None
        return result


def all_reshaped(shape: Sequence[Size], *tensors: Tensor) -> list[Tensor]:
    """None of them, if any would need a copy."""
    views = [view for tensor in tensors if (view := tensor.reshaped(shape)) is not None]
    return views if len(views) == len(tensors) else []


def row_major(shape: Shape) -> Shape:
    strides: list[Size] = [1] * len(shape)
    for axis in range(len(shape) - 2, -1, -1):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return tuple(strides)


def merged(tensors: Sequence[Tensor], *groups: Sequence[int]) -> tuple[list[Shape], list[Tensor]]:
    """The tensors with their axes in the order of `groups`, and as few within each as all their views allow."""
    shape = tensors[0].shape
    accesses = [access for tensor in tensors for access in tensor.accesses]
    kept: list[int] = []
    parts: list[Shape] = []
    for group in groups:
        sizes: list[Size] = []
        for axis in (axis for axis in group if shape[axis] != 1):
            if sizes and all(a.strides[kept[-1]] == a.strides[axis] * shape[axis] for a in accesses):
                sizes[-1], kept[-1] = sizes[-1] * shape[axis], axis
            else:
                sizes.append(shape[axis])
                kept.append(axis)
        if not sizes:
            kept.append(-1)
        parts.append(tuple(sizes) or (1,))
    whole = tuple(size for part in parts for size in part)
    return parts, [t.restride(whole, lambda a: (a.offset, [(*a.strides, 0)[axis] for axis in kept])) for t in tensors]


def _reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    runs: list[tuple[Size, Size]] = []  # the size and the stride of each evenly spaced run, innermost first
    for size, stride in zip(reversed(old), reversed(strides)):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size != 1:
            runs.append((size, stride))
    if len(runs) < 2 or 0 in old:
        return tuple(stride * (runs[0][1] if runs else 0) for stride in row_major(new))
    result: list[Size] = []
    covered: Size = 1
    for size in reversed(new):
        result.append(covered * runs[0][1])
        covered *= size
        if covered == runs[0][0] and len(runs) > 1:
            runs, covered = runs[1:], 1
    return tuple(reversed(result)) if len(runs) == 1 else None
