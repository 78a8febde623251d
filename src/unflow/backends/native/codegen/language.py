"""A small language of scalars, vectors, pointers and loops that writes LLVM's text form.

Python's own numbers mix freely with values, and scalars with vectors. No fast-math flag is ever set.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xxhash

from unflow.backends.native.codegen.target import Target
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, INT64, UINT8, DType

type Int = Val | int
type Number = Val | int | float

SELF = "@self"


class Routine(NamedTuple):
    """A finished function. Its name is a digest of its text, so equal routines are compiled and linked once."""

    name: str
    text: str
    calls: tuple[Routine, ...]
    result: DType | None


def scalar_type(dtype: DType) -> str:
    """A string is its address in the low half and its length in the high half."""
    if dtype.kind == "f":
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype == BOOL else f"i{size_of(dtype) * 8}"


def size_of(dtype: DType) -> int:
    return 16 if dtype == dtypes.STRING else dtype.itemsize


def type_of(dtype: DType, lanes: int) -> str:
    return scalar_type(dtype) if lanes == 1 else f"<{lanes} x {scalar_type(dtype)}>"


def _binary(on_floats: str, signed: str, unsigned: str = "", reflected: bool = False) -> Any:
    def apply(self: Val, other: Number) -> Val:
        a, b = self.code.unify(other, self) if reflected else self.code.unify(self, other)
        op = on_floats if a.dtype.kind == "f" else signed if a.dtype.kind == "i" else unsigned or signed
        return self.code.emit(BOOL if "cmp" in op else a.dtype, a.lanes, f"{op} {a}, {b.text}")

    return apply


class Val:
    """A scalar or a vector. Integer `//` and `%` truncate, and must not divide by zero."""

    __slots__ = ("code", "dtype", "lanes", "text")

    def __init__(self, code: Code, dtype: DType, lanes: int, text: str) -> None:
        self.code, self.dtype, self.lanes, self.text = code, dtype, lanes, text

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell the type."""
        element = f"f{self.dtype.itemsize * 8}" if self.dtype.kind == "f" else scalar_type(self.dtype)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth in Python; use `when` or `select`")

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _binary("fdiv", ""), _binary("fdiv", "", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("", "sdiv", "udiv"), _binary("", "sdiv", "udiv", reflected=True)
    __mod__, __rmod__ = _binary("frem", "srem", "urem"), _binary("frem", "srem", "urem", reflected=True)
    __and__, __or__, __xor__ = _binary("", "and"), _binary("", "or"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr", "lshr")
    __lt__, __le__ = _binary("fcmp olt", "icmp slt", "icmp ult"), _binary("fcmp ole", "icmp sle", "icmp ule")
    __gt__, __ge__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt"), _binary("fcmp oge", "icmp sge", "icmp uge")
    eq, ne = _binary("fcmp oeq", "icmp eq"), _binary("fcmp une", "icmp ne")

    def __neg__(self) -> Val:
        return self.code.emit(self.dtype, self.lanes, f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def to(self, dtype: DType) -> Val:
        """The same number in another type. A float beyond an integer type gives some value of that type."""
        source = self.dtype
        if dtype == BOOL and source != BOOL:
            return self.ne(0)
        if scalar_type(source) == scalar_type(dtype):
            return Val(self.code, dtype, self.lanes, self.text)
        wider = source == BOOL or size_of(dtype) > size_of(source)
        sign = "s" if (dtype if source.kind == "f" else source).kind == "i" else "u"
        if source.kind == "f":
            op = ("fpext" if wider else "fptrunc") if dtype.kind == "f" else f"fpto{sign}i"
        else:
            op = f"{sign}itofp" if dtype.kind == "f" else "trunc" if not wider else "sext" if sign == "s" else "zext"
        result = self.code.emit(dtype, self.lanes, f"{op} {self} to {type_of(dtype, self.lanes)}")
        return self.code.emit(dtype, self.lanes, f"freeze {result}") if op.startswith("fpto") else result

    def view(self, dtype: DType) -> Val:
        """The same bits as another type, and so perhaps as another number of lanes."""
        lanes = self.lanes * size_of(self.dtype) // size_of(dtype)
        return self.code.emit(dtype, lanes, f"bitcast {self} to {type_of(dtype, lanes)}")

    def splat(self, lanes: int) -> Val:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if not self.text.startswith("%"):
            return Val(self.code, self.dtype, lanes, f"splat ({self})")
        one = self.code.emit(self.dtype, lanes, f"insertelement {type_of(self.dtype, lanes)} poison, {self}, i32 0")
        return one.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        second = f"{self.type} poison" if other is None else other
        return self.code.emit(self.dtype, len(picks), f"shufflevector {self}, {second}, {mask}")

    def lane(self, index: Int) -> Val:
        return (
            self
            if self.lanes == 1
            else self.code.emit(self.dtype, 1, f"extractelement {self}, {self.code.integer(index)}")
        )

    def with_lane(self, index: Int, value: Val) -> Val:
        return self.code.emit(self.dtype, self.lanes, f"insertelement {self}, {value}, {self.code.integer(index)}")

    def pointer(self, dtype: DType) -> Pointer:
        """An address as a pointer."""
        return Pointer(self.code, dtype, self.code.assign(f"inttoptr {self} to ptr"))

    def any(self) -> Val:
        return self if self.lanes == 1 else self.code.call(f"llvm.vector.reduce.or.{self.suffix}", BOOL, 1, self)


class Pointer:
    """Points to elements of one type. Lanes that a mask leaves out are not touched, and load as zero."""

    __slots__ = ("code", "dtype", "text")

    def __init__(self, code: Code, dtype: DType, text: str) -> None:
        self.code, self.dtype, self.text = code, dtype, text

    def __str__(self) -> str:
        return f"ptr {self.text}"

    @property
    def _stored(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def __add__(self, offset: Int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        step = f"getelementptr {scalar_type(self._stored)}, {self}, {self.code.integer(offset)}"
        return Pointer(self.code, self.dtype, self.code.assign(step))

    def __getitem__(self, offset: Int) -> Val:
        return (self + offset).load()

    def __setitem__(self, offset: Int, value: Number) -> None:
        (self + offset).store(value if isinstance(value, Val) else self.code.const(value, self.dtype))

    def of(self, dtype: DType) -> Pointer:
        return Pointer(self.code, dtype, self.text)

    @property
    def address(self) -> Val:
        return self.code.emit(INT64, 1, f"ptrtoint {self} to i64")

    def load(self, lanes: int = 1, mask: Val | None = None) -> Val:
        zero = self.code.const(0, self._stored, lanes)
        if mask is None:
            return self.code.emit(self._stored, lanes, f"load {zero.type}, {self}, align 1").to(self.dtype)
        return self.code.call(f"llvm.masked.load.{zero.suffix}.p0", zero.dtype, lanes, self, mask, zero).to(self.dtype)

    def store(self, value: Val, mask: Val | None = None) -> None:
        value = value.to(self._stored)
        if mask is None:
            self.code.line(f"store {value}, {self}, align 1")
        else:
            value = value.splat(mask.lanes)
            self.code.call(f"llvm.masked.store.{value.suffix}.p0", None, 1, value, self, mask)

    def gather(self, offsets: Val, mask: Val | None = None) -> Val:
        places, mask = self._places(offsets, mask)
        zero = self.code.const(0, self._stored, offsets.lanes)
        name = f"llvm.masked.gather.{zero.suffix}.v{offsets.lanes}p0"
        return self.code.call(name, zero.dtype, zero.lanes, places, mask, zero).to(self.dtype)

    def scatter(self, offsets: Val, value: Val, mask: Val | None = None) -> None:
        places, mask = self._places(offsets, mask)
        value = value.to(self._stored).splat(offsets.lanes)
        self.code.call(f"llvm.masked.scatter.{value.suffix}.v{offsets.lanes}p0", None, 1, value, places, mask)

    def _places(self, offsets: Val, mask: Val | None) -> tuple[_Typed, Val]:
        places = self.code.assign(f"getelementptr {scalar_type(self._stored)}, {self}, {offsets}")
        return _Typed(f"<{offsets.lanes} x ptr>", places), self.code.const(
            1, BOOL, offsets.lanes
        ) if mask is None else mask

    def prefetch(self, locality: int = 2) -> None:
        """Any address will do. Locality 3 is the first cache level, and 2 the second."""
        self.code.call("llvm.prefetch.p0", None, 1, self, *(self.code.const(n, dtypes.INT32) for n in (0, locality, 1)))

    def atomic_load(self) -> Val:
        return self.code.emit(INT64, 1, f"load atomic i64, {self} seq_cst, align 8")

    def atomic_store(self, value: Int, order: str = "seq_cst") -> None:
        self.code.line(f"store atomic {self.code.integer(value)}, {self} {order}, align 8")

    def atomic(self, op: str, value: Int) -> Val:
        """Applies `add` or `xchg`, and gives the old value."""
        return self.code.emit(INT64, 1, f"atomicrmw {op} {self}, {self.code.integer(value)} seq_cst")


class _Typed(NamedTuple):
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


class Variable:
    """A value that changes in loops and branches. It ends up in a register."""

    def __init__(self, code: Code, initial: Number) -> None:
        self.first = first = initial if isinstance(initial, Val) else code.integer(int(initial))
        self.place = code.assign(f"alloca {first.type}", at_entry=True)
        self.set(first)

    def get(self) -> Val:
        return self.first.code.emit(self.first.dtype, self.first.lanes, f"load {self.first.type}, ptr {self.place}")

    def set(self, value: Number) -> None:
        self.first.code.line(f"store {self.first.code.unify(value, self.first)[0]}, ptr {self.place}")


class PointerVariable:
    def __init__(self, initial: Pointer) -> None:
        self.code, self.dtype = initial.code, initial.dtype
        self.place = self.code.assign("alloca ptr", at_entry=True)
        self.set(initial)

    def get(self) -> Pointer:
        return Pointer(self.code, self.dtype, self.code.assign(f"load ptr, ptr {self.place}"))

    def set(self, value: Pointer) -> None:
        self.code.line(f"store {value}, ptr {self.place}")


class Code:
    """One function under construction. A parameter is a dtype, or `[dtype]` for a pointer to it."""

    def __init__(self, target: Target, parameters: Sequence[Any] = (), result: DType | None = None) -> None:
        self.target, self.lanes, self.result = target, target.lanes, result
        self.parameters: list[Any] = [
            Pointer(self, kind[0], f"%p{n}") if isinstance(kind, list) else Val(self, kind, 1, f"%p{n}")
            for n, kind in enumerate(parameters)
        ]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declared: dict[str, None] = {}
        self._calls: dict[str, Routine] = {}
        self._count = 0

    def finish(self, features: str = "") -> Routine:
        """`features` are instructions that this routine may use beyond the target's."""
        returns = "void" if self.result is None else scalar_type(self.result)
        head = f"define hidden {returns} {SELF}({', '.join(map(str, self.parameters))}) #0 {{"
        last = "ret void" if self.result is None else "unreachable"
        extra = f' "target-features"="{self.target.features},{features}"' if features else ""
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="512" "no-builtins"{extra} }}'
        text = "\n".join([*self._declared, head, *self._entry, *self._lines, last, "}", attributes])
        name = "k" + xxhash.xxh3_128_hexdigest((self.target.name + text).encode())
        return Routine(name, text.replace(SELF, f"@{name}"), tuple(self._calls.values()), self.result)

    # Instructions

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, text: str, at_entry: bool = False) -> str:
        self._count += 1
        (self._entry if at_entry else self._lines).append(f"%v{self._count} = {text}")
        return f"%v{self._count}"

    def emit(self, dtype: DType, lanes: int, text: str) -> Val:
        return Val(self, dtype, lanes, self.assign(text))

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is computed meanwhile can be used anywhere in the function."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def call(self, callee: str | Routine | Pointer, dtype: DType | None, lanes: int, *arguments: Any) -> Any:
        """Call an intrinsic or a C library function by name, a routine, or a pointer to code."""
        arguments = tuple(self.integer(argument) if isinstance(argument, int) else argument for argument in arguments)
        returns = "void" if dtype is None else type_of(dtype, lanes)
        if isinstance(callee, Pointer):
            name = callee.text
        else:
            name = f"@{callee.name if isinstance(callee, Routine) else callee}"
            types = ", ".join(getattr(argument, "type", "ptr") for argument in arguments)
            self._declared[f"declare {'hidden ' * isinstance(callee, Routine)}{returns} {name}({types})"] = None
        if isinstance(callee, Routine):
            self._calls[callee.name] = callee
        text = f"call {returns} {name}({', '.join(map(str, arguments))})"
        return self.line(text) if dtype is None else self.emit(dtype, lanes, text)

    def run(self, routine: Routine, *arguments: Val | Pointer | int) -> Any:
        return self.call(routine, routine.result, 1, *arguments)

    def address_of(self, routine: Routine) -> Val:
        self._declared[f"declare hidden void @{routine.name}()"] = None
        self._calls[routine.name] = routine
        return Pointer(self, UINT8, f"@{routine.name}").address

    def intrinsic(self, name: str, *operands: Number) -> Val:
        """One whose operands and result have one type, such as `sqrt` or `smax`."""
        values = self.unify(*operands)
        return self.call(f"llvm.{name}.{values[0].suffix}", values[0].dtype, values[0].lanes, *values)

    def ret(self, value: Number | None = None) -> None:
        if value is not None and not isinstance(value, Val):
            value = self.const(value, self.result or INT64)
        self.line("ret void" if value is None else f"ret {value}")
        self.place(self.label())

    # Values

    def const(self, number: Any, dtype: DType, lanes: int = 1) -> Val:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            half = 1 << size_of(dtype) * 8 - 1
            text = str(bool(number)).lower() if dtype == BOOL else str((int(number) + half) % (2 * half) - half)
        return Val(self, dtype, 1, text).splat(lanes)

    def vector(self, numbers: Sequence[Any], dtype: DType) -> Val:
        items = [self.const(number, dtype) for number in numbers]
        return items[0] if len(items) == 1 else Val(self, dtype, len(items), f"<{', '.join(map(str, items))}>")

    def integer(self, value: Int) -> Val:
        return value if isinstance(value, Val) else Val(self, INT64, 1, str(value))

    def unify(self, *operands: Number) -> list[Val]:
        values = [operand for operand in operands if isinstance(operand, Val)] or [self.integer(0)]
        lanes, dtype = max(value.lanes for value in values), values[0].dtype
        return [x.splat(lanes) if isinstance(x, Val) else self.const(x, dtype, lanes) for x in operands]

    def select(self, condition: Val, a: Number, b: Number) -> Val:
        a, b = self.unify(a, b)
        a, b = a.splat(max(a.lanes, condition.lanes)), b.splat(max(b.lanes, condition.lanes))
        return self.emit(a.dtype, a.lanes, f"select {condition}, {a}, {b}")

    def min(self, a: Number, b: Number) -> Val:
        """If either is NaN the result is `a`, which makes this one instruction."""
        a, b = self.unify(a, b)
        return self.select(b < a, b, a)

    def max(self, a: Number, b: Number) -> Val:
        a, b = self.unify(a, b)
        return self.select(b > a, b, a)

    def fma(self, a: Number, b: Number, c: Number) -> Val:
        return self.intrinsic("fmuladd", a, b, c)

    def first_lanes(self, count: Int, lanes: int) -> Val:
        """The mask of the lanes below `count`."""
        if isinstance(count, int):
            return self.vector([lane < count for lane in range(lanes)], BOOL)
        return self.vector(range(lanes), dtypes.INT32) < self.min(count, lanes).to(dtypes.INT32)

    def fold(self, vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """A vector's lanes combined into a scalar, by halves."""
        while vector.lanes > 2:
            half = vector.lanes // 2
            vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
        return combine(vector.lane(0), vector.lane(1)) if vector.lanes == 2 else vector

    def transposed(self, rows: Sequence[Val]) -> list[Val]:
        """The columns of a square of vectors."""
        half = len(rows) // 2
        picks = [lane + side * 2 * half for lane in range(2 * half) for side in (0, 1)]
        for _ in range(half.bit_length()):
            rows = [
                a.shuffle(part, b) for a, b in zip(rows, rows[half:]) for part in (picks[: 2 * half], picks[2 * half :])
            ]
        return list(rows)

    def variable(self, initial: Number) -> Variable:
        return Variable(self, initial)

    def pointer_variable(self, initial: Pointer) -> PointerVariable:
        return PointerVariable(initial)

    def stack(self, dtype: DType, count: int) -> Pointer:
        return Pointer(self, dtype, self.assign(f"alloca i8, i64 {count * size_of(dtype)}, align 64", at_entry=True))

    # Control

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def place(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str, condition: Val | None = None) -> None:
        following = self.label()
        self.line(f"br label %{label}" if condition is None else f"br {condition}, label %{label}, label %{following}")
        self.place(following)

    def fall_to(self, label: str) -> None:
        self.line(f"br label %{label}")
        self.place(label)

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        after = self.label()
        self.jump(after, ~condition)
        yield
        self.fall_to(after)

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """An endless loop; jump to the label that this gives to leave it."""
        head, after = self.label(), self.label()
        self.fall_to(head)
        yield after
        self.line(f"br label %{head}")
        self.place(after)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Val]:
        counter = self.variable(start)
        head, after = self.label(), self.label()
        self.jump(after, self.integer(start) >= stop)
        self.fall_to(head)
        yield (index := counter.get())
        counter.set(following := self.emit(INT64, 1, f"add nsw {index}, {self.integer(step).text}"))
        self.line(f"br {following < stop}, label %{head}, label %{after}")
        self.place(after)

    def true_lanes(self, mask: Val) -> Iterator[Val]:
        """Loops over the numbers of those of 64 lanes that are true, in order."""
        left = self.variable(self.emit(INT64, 1, f"bitcast {mask} to i64"))
        with self.repeat() as done:
            self.jump(done, (bits := left.get()).eq(0))
            left.set(bits & (bits - 1))
            yield self.call("llvm.cttz.i64", INT64, 1, bits, self.const(True, BOOL))

    def steps(self, count: int, unrolled: bool) -> Iterator[Int]:
        if unrolled:
            yield from range(count)
        else:
            with self.loop(0, count) as index:
                yield index

    def cases(self, value: Val, numbers: Sequence[int]) -> Iterator[int]:
        """A switch: the code made while each number is current runs for that number."""
        labels, after = [self.label() for _ in numbers], self.label()
        arms = " ".join(f"{value.type} {number}, label %{label}" for number, label in zip(numbers, labels))
        self.line(f"switch {value}, label %{after} [{arms}]")
        for number, label in zip(numbers, labels):
            self.place(label)
            yield number
            self.line(f"br label %{after}")
        self.place(after)

    def spans(self, start: Int, stop: Int, lanes: int, whole: bool = False) -> Iterator[tuple[Val, Val | None]]:
        """Covers a range with vectors: a position and no mask in a loop, then, unless it is `whole`, a masked rest."""
        if whole or lanes == 1:
            end, rest = stop, 0
        else:
            rest = (stop - start) & (lanes - 1)
            end = stop - rest
        if not (isinstance(end, int) and isinstance(start, int) and end == start):
            with self.loop(start, end, lanes) as position:
                yield position, None
        if isinstance(rest, Val) or rest:
            with self.when(self.integer(rest) > 0):
                yield self.integer(end), self.first_lanes(rest, lanes)

    @contextmanager
    def grid(self, extents: Sequence[Int], start: Int, stop: Int) -> Iterator[list[Val]]:
        """The indices of positions `start` to `stop` of a row-major grid. It divides once a run of the last axis."""
        if len(extents) < 2:
            with self.loop(start, stop) as index:
                yield [index] * len(extents)
            return
        position = self.variable(start)
        with self.repeat() as done:
            self.jump(done, (rest := position.get()) >= stop)
            left = stop - rest
            indices: list[Val] = []
            for extent in reversed(extents[1:]):
                quotient = rest // extent
                indices.insert(0, rest - quotient * extent)
                rest = quotient
            *outer, first = rest, *indices
            count = self.min(left, extents[-1] - first)
            with self.loop(first, first + count) as index:
                yield [*outer, index]
            position.set(position.get() + count)
