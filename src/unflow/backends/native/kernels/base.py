"""A kernel under construction: its arguments, its scratch memory, and how it reads and writes lazy tensors."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from unflow.backends.native.codegen.language import Code, Int, Pointer, Val, size_of
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels import scalar
from unflow.backends.native.schedule import Schedule
from unflow.backends.native.tensors import Access, Buffer, Expr, Tensor
from unflow.core import dtypes
from unflow.core.dtypes import INT64, UINT8, UINT64, DType
from unflow.ir import dims
from unflow.ir.dims import Size
from unflow.runtime import native_abi as abi

CACHE_LINE = 64


class Kernel(Code):
    """Sizes and addresses are arguments, so that one routine serves every layer of the same structure."""

    def __init__(self, target: Target, schedule: Schedule) -> None:
        super().__init__(target, [[INT64], INT64, INT64, [UINT8], [INT64]])
        self._arguments, self.start, self.stop, self._scratch, self._frame = self.parameters
        self.schedule = schedule
        self.arguments: list[int | Buffer] = []  # pairs, whose sums the kernel gets
        self.scratch_bytes: Size = 0

    def argument(self, base: int | Buffer, offset: Size = 0) -> Val:
        self.arguments += base, self.schedule.size(offset)
        with self.at_entry():
            return self._arguments[len(self.arguments) // 2 - 1]

    def size(self, size: Size) -> Val:
        return self.argument(abi.ZERO, size)

    def fixed(self, size: Size) -> Int:
        """A size as a number in the code, where it is one."""
        return size if isinstance(size, int) else self.size(size)

    def sizes(self, sizes: Sequence[Size]) -> Pointer:
        """A table of sizes."""
        first = self.size(len(self.arguments) // 2 + 1)
        self.arguments += [word for size in sizes for word in (abi.ZERO, self.schedule.size(size))]
        with self.at_entry():
            return self._arguments + first

    def address(self, tensor: Tensor) -> Pointer:
        """Of a stored tensor's first element."""
        return self.pointer(tensor.access, tensor.dtype)

    def pointer(self, access: Access, dtype: DType) -> Pointer:
        assert access.buffer is not None and access.buffer.producer is None
        address = self.argument(access.buffer, access.offset * size_of(dtype))
        with self.at_entry():
            return address.pointer(dtype)

    def locate(self, tensor: Tensor, indices: Sequence[Int]) -> Pointer:
        """Of a stored tensor's element at the leading indices."""
        return self.address(tensor) + self.offset(tensor.strides, indices)

    def offset(self, strides: Sequence[Size], indices: Sequence[Int]) -> Int:
        terms = [
            index if stride == 1 else self.size(stride) * index
            for stride, index in zip(strides, indices)
            if stride != 0
        ]
        return sum(terms[1:], terms[0]) if terms else 0

    def scratch(self, dtype: DType, count: Size) -> Pointer:
        """Memory of this thread's own, aligned, with any content."""
        offset = self.size(self.scratch_bytes)
        self.scratch_bytes += dims.ceildiv(count * size_of(dtype), CACHE_LINE) * CACHE_LINE
        with self.at_entry():
            return (self._scratch + offset).of(dtype)

    def tasks(self, *extents: Size) -> AbstractContextManager[list[Val]]:
        """Loops over this call's share of a grid of tasks."""
        return self.grid([0, *map(self.size, extents[1:])] if extents else [], self.start, self.stop)

    def fail(self, condition: Val, fault: Int, detail: Val | None = None) -> None:
        """Where a lane of `condition` is true, end the call with a fault of the schedule's."""
        number = fault if isinstance(fault, Val) else self.size(fault)
        with self.when(condition.any()):
            self._frame[abi.FAILED] = number
            if detail is not None:
                culprit = self.variable(0)
                with self.loop(0, condition.lanes) as step:
                    lane = condition.lanes - 1 - step
                    culprit.set(self.select(condition.lane(lane), detail.lane(lane).to(INT64), culprit.get()))
                self._frame[abi.DETAIL] = culprit.get()
            self.ret()

    def clamped(self, index: Val, limit: Size) -> Val:
        """An index from data as a safe one, whether or not anything has checked it."""
        return self.min(index.to(INT64).to(UINT64), self.size(limit - 1).to(UINT64)).to(INT64)

    def lanes_for(self, extent: Size, *tensors: Tensor, most: int = 1) -> int:
        """The vector length for a loop: up to `most` registers, if so many divide the extent."""
        if extent == 1 or any(expr.dtype == dtypes.STRING for tensor in tensors for expr in tensor.expr.walk()):
            return 1
        return self.lanes * next((n for n in (4, 2) if n <= most and self.divides(n * self.lanes, extent)), 1)

    @staticmethod
    def divides(lanes: int, extent: Size) -> bool:
        return dims.proved(dims.divides(lanes, extent))


class Row:
    """One row of a lazy tensor. What does not change along it is computed at once, and the rest by `at`."""

    def __init__(self, k: Kernel, tensor: Tensor, indices: Sequence[Int]) -> None:
        self.k, self.expr, self.indices = k, tensor.expr, indices
        self._constant: dict[Expr, Val] = {}
        self._starts: dict[Expr, Any] = {}
        self._shared: dict[Any, Val] = {}
        self._prepare(tensor.expr, set())

    def at(self, column: Int, lanes: int, mask: Val | None = None, produced: Val | None = None) -> Val:
        values = dict(self._constant)
        shared: dict[Any, Val] = {}

        def visit(expr: Expr) -> Val:
            if expr not in values:
                values[expr] = self._value(
                    expr, [visit(arg) for arg in expr.args], column, lanes, mask, produced, shared
                )
            return values[expr]

        return visit(self.expr).splat(lanes)

    def store(self, column: Int, value: Val, mask: Val | None = None) -> None:
        """For a row of a stored tensor."""
        assert self.expr.access is not None
        start, stride = self._starts[self.expr], self.expr.access.strides[-1]
        if stride in (0, 1):
            (start + column).store(value, mask)
        elif value.lanes == 1:
            (start + self.k.size(stride) * column).store(value)
        else:
            start.scatter(self._spread(stride, column, value.lanes), value, mask)

    def _prepare(self, expr: Expr, seen: set[Expr]) -> None:
        if expr in seen:
            return
        seen.add(expr)
        for arg in expr.args:
            self._prepare(arg, seen)
        k, access = self.k, expr.access
        fixed_args = all(arg in self._constant for arg in expr.args)
        if access is not None:
            offset = k.offset(access.strides[:-1], self.indices)
            if access.buffer is None:
                self._starts[expr] = k.size(access.offset) + offset
            else:
                self._starts[expr] = k.pointer(access, expr.dtype) + offset
            if expr.op == "gather" and fixed_args:
                self._starts[expr] += self._picked(expr, self._constant[expr.args[0]])
        if fixed_args and expr.op != "produced" and (access is None or access.strides[-1] == 0):
            args = [self._constant[arg] for arg in expr.args]
            self._constant[expr] = self._value(expr, args, 0, 1, None, None, self._shared)

    def _picked(self, gather: Expr, index: Val) -> Val:
        stride, limit = gather.detail
        return self.k.clamped(index, limit) * self.k.size(stride)

    def _spread(self, stride: Size, column: Int, lanes: int) -> Val:
        return (self.k.vector(range(lanes), INT64) + column) * self.k.fixed(stride)

    def _value(
        self,
        expr: Expr,
        args: list[Val],
        column: Int,
        lanes: int,
        mask: Val | None,
        produced: Val | None,
        shared: dict[Any, Val],
    ) -> Val:
        key = expr.op, expr.dtype, expr.access, repr(expr.detail), *args
        if key not in shared:
            shared[key] = self._compute(expr, args, column, lanes, mask, produced)
        return shared[key]

    def _compute(
        self, expr: Expr, args: list[Val], column: Int, lanes: int, mask: Val | None, produced: Val | None
    ) -> Val:
        k = self.k
        if expr.access is None:
            if expr.op == "produced":
                assert produced is not None
                return produced
            if expr.op == "literal":
                return k.const(expr.detail, expr.dtype)
            return k.argument(expr.detail) if expr.op == "register" else scalar.apply(k, expr, args, mask)
        start, stride = self._starts[expr], expr.access.strides[-1]
        if expr.op == "index":
            return start + self._spread(stride, column, lanes)
        if expr.op == "gather" and expr.args[0] not in self._constant:
            offsets = self._picked(expr, args[0]) + self._spread(stride, column, lanes)
        elif stride in (0, 1):
            return (start + column).load(lanes, mask) if stride else start.load()
        else:
            offsets = self._spread(stride, column, lanes)
        return start[offsets] if lanes == 1 else start.gather(offsets, mask)


class Output:
    """Where a kernel's results go: through the elementwise ops that follow it, into their destination."""

    def __init__(self, k: Kernel, value: Tensor, destination: Tensor, indices: Sequence[Int]) -> None:
        self.value, self.destination = Row(k, value, indices), Row(k, destination, indices)

    def write(self, column: Int, produced: Val, mask: Val | None = None) -> None:
        self.destination.store(column, self.value.at(column, produced.lanes, mask, produced), mask)
