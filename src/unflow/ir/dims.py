"""Symbolic sizes: integer polynomials over atoms. A condition is a size that is 0 or 1.

Whatever can be decided comes back as a plain `int`, so static shapes never meet this module's classes.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

type Size = int | Dim
type Shape = tuple[Size, ...]
type Monomial = tuple[Atom, ...]

_serials = itertools.count()
_by_serial = operator.attrgetter("serial")


class Unknown(Exception):
    """A rank, a size or a value is needed that only a run can tell."""


class Atom:
    """A symbol, or a function of sizes that is no polynomial. Equal atoms are one object."""

    __slots__ = ("__weakref__", "args", "high", "kind", "low", "serial", "symbols")

    def __init__(self, kind: str, args: Shape, low: float, high: float) -> None:
        self.kind, self.args, self.low, self.high = kind, args, low, high
        self.serial = next(_serials)
        self.symbols: frozenset[Atom] = frozenset([self]) if kind == "symbol" else symbols_of(args)

    @property
    def dim(self) -> Dim:
        return Dim({(self,): 1})

    def __repr__(self) -> str:
        return f"s{self.serial}" if self.kind == "symbol" else f"{self.kind}({', '.join(map(str, self.args))})"


class Dim:
    """A size that is not a constant. `==` compares structure; `equal` states a condition."""

    __slots__ = ("_hash", "symbols", "terms")
    __array_priority__ = 1

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.symbols: frozenset[Atom] = frozenset().union(*(atom.symbols for term in terms for atom in term))

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is no more than one."""
        (term, factor), *rest = self.terms.items()
        return term[0] if not rest and factor == 1 and len(term) == 1 else None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._hash == other._hash and self.terms == other.terms

    def __bool__(self) -> bool:
        raise Unknown(f"whether {self} holds")

    def __index__(self) -> int:
        raise Unknown(f"the size {self}")

    def __add__(self, other: Size) -> Size:
        if not is_size(other):
            return NotImplemented
        terms = dict(self.terms)
        for term, factor in _terms(other).items():
            terms[term] = terms.get(term, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: Size) -> Size:
        if not is_size(other):
            return NotImplemented
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            term = tuple(sorted(left + right, key=_by_serial)) if left and right else left or right
            terms[term] = terms.get(term, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if is_size(other) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return mod(self, other)

    def __rmod__(self, other: Size) -> Size:
        return mod(other, self)

    def __or__(self, other: Size) -> Size:
        return maximum(self, other)

    __ror__ = __or__

    def __ge__(self, other: Size) -> Size:
        return nonnegative(self - other)

    def __gt__(self, other: Size) -> Size:
        return nonnegative(self - other - 1)

    def __le__(self, other: Size) -> Size:
        return nonnegative(other - self)

    def __lt__(self, other: Size) -> Size:
        return nonnegative(other - self - 1)

    def __repr__(self) -> str:
        return spell(self, repr)


def spell(size: Size, name: Callable[[Atom], str]) -> str:
    parts = [
        "*".join(([str(factor)] if factor != 1 or not term else []) + [name(atom) for atom in term])
        for term, factor in sorted(_terms(size).items(), key=lambda item: -len(item[0]))
    ]
    return "+".join(parts).replace("+-", "-") or "0"


def symbol(signed: bool = False) -> Dim:
    """A new size. Only those read from a tensor's elements can be negative."""
    return Atom("symbol", (), -math.inf if signed else 0, math.inf).dim


def as_symbol(size: object) -> Atom | None:
    atom = size.atom if isinstance(size, Dim) else None
    return atom if atom is not None and atom.kind == "symbol" else None


def symbols_of(sizes: Iterable[object]) -> frozenset[Atom]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Dim)))


def is_size(value: object) -> bool:
    return isinstance(value, (int, Dim)) or (getattr(value, "ndim", 1) == 0 and hasattr(value, "__index__"))


def is_static(sizes: Iterable[object]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def proved(condition: Size) -> bool:
    return not isinstance(condition, Dim) and bool(condition)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    return sum(sizes, 0)


def bounds(size: Size) -> tuple[float, float]:
    low = high = 0.0
    for term, factor in _terms(size).items():
        least = most = float(factor)
        for atom in term:
            corners = [a * b if a and b else 0.0 for a in (least, most) for b in (atom.low, atom.high)]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def nonnegative(size: Size) -> Size:
    if not isinstance(size, Dim):
        return int(size >= 0)
    if _never_negative(size):
        return 1
    return 0 if _never_negative(-size - 1) else _atom("nonnegative", (size,), 0, 1)


def equal(a: Size, b: Size) -> Size:
    difference = a - b
    if not isinstance(difference, Dim):
        return int(difference == 0)
    low, high = bounds(difference)
    if low > 0 or high < 0:
        return 0
    leading = max(difference.terms, key=lambda term: [atom.serial for atom in term])
    divisor = math.gcd(*difference.terms.values()) * (1 if difference.terms[leading] > 0 else -1)
    return _atom("zero", (Dim({term: factor // divisor for term, factor in difference.terms.items()}),), 0, 1)


def same_shape(a: Shape, b: Shape) -> Size:
    return product(equal(x, y) for x, y in zip(a, b)) if len(a) == len(b) else 0


def divides(divisor: Size, size: Size) -> Size:
    return equal(mod(size, divisor), 0)


def select(condition: Size, a: Size, b: Size) -> Size:
    if not isinstance(condition, Dim):
        return a if condition else b
    if a == b:
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _atom("select", (condition, a, b), min(a_low, b_low), max(a_high, b_high))


def maximum(a: Size, b: Size) -> Size:
    if _never_negative(a - b):
        return a
    if _never_negative(b - a):
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _atom("max", _ordered(a, b), max(a_low, b_low), max(a_high, b_high))


def minimum(a: Size, b: Size) -> Size:
    if _never_negative(a - b):
        return b
    if _never_negative(b - a):
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _atom("min", _ordered(a, b), min(a_low, b_low), min(a_high, b_high))


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def broadcast(a: Size, b: Size) -> Size:
    """The size of `a` against `b`, given that they are equal or that one is 1."""
    if a == b or b == 1:
        return a
    if a == 1 or not isinstance(b, Dim):
        return b
    if not isinstance(a, Dim):
        return a
    for outer, inner in ((a, b), (b, a)):
        if outer.atom is not None and outer.atom.kind == "broadcast" and inner in outer.atom.args:
            return outer
        capped = inner.atom.args if inner.atom is not None and inner.atom.kind == "min" else ()
        if outer in capped and all(arg == outer or proved(arg > 1) for arg in capped):  # as in `x + table[: len(x)]`
            return outer
    return _atom("broadcast", _ordered(a, b), 0, math.inf)


def floordiv(a: Size, b: Size) -> Size:
    """Division by zero gives zero; an op that minds requires a divisor."""
    if not isinstance(b, Dim):
        b = int(b)
        if not isinstance(a, Dim) or b == 0:
            return a // b if b else 0
        return _divide_by_constant(a, b) if b > 0 else floordiv(-a, -b)
    positive = bounds(a)[0] >= 0 and bounds(b)[0] >= 0
    return _atom("floordiv", (a, b), 0 if positive else -math.inf, math.inf)


def exact_div(a: Size, b: Size) -> Size:
    """`a // b`, where a caller that divides zero by zero wants common factors cancelled."""
    if not isinstance(b, Dim):
        return floordiv(a, b)
    quotient: Size = 0
    rest = a

    def rank(term: Monomial) -> tuple[int, list[int]]:
        return len(term), [atom.serial for atom in reversed(term)]

    lead = max(b.terms, key=rank)
    while isinstance(rest, Dim):
        term = max(rest.terms, key=rank)
        left = list(term)
        for atom in lead:
            if atom not in left:
                return floordiv(a, b)
            left.remove(atom)
        if rest.terms[term] % b.terms[lead]:
            content = math.gcd(*b.terms.values())
            return floordiv(exact_div(a, b // content), content) if content > 1 else floordiv(a, b)
        step = _polynomial({tuple(left): rest.terms[term] // b.terms[lead]})
        quotient, rest = quotient + step, rest - step * b
    return quotient if rest == 0 else floordiv(a, b)


def ceildiv(a: Size, b: Size) -> Size:
    return floordiv(a + b - 1, b)


def mod(a: Size, b: Size) -> Size:
    if isinstance(b, Dim):
        return _atom("mod", (a, b), 0 if bounds(b)[0] >= 0 else -math.inf, math.inf)
    b = int(b)
    rest = _polynomial({term: factor % b for term, factor in _terms(a).items()}) if b else 0
    return _atom("mod", (rest, b), min(0, b + 1), max(0, b - 1)) if isinstance(rest, Dim) else rest


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "floordiv": floordiv,
    "mod": mod,
    "max": maximum,
    "min": minimum,
    "broadcast": broadcast,
    "select": select,
    "nonnegative": nonnegative,
    "zero": lambda size: equal(size, 0),
}


def substitute(size: Size, values: Mapping[Atom, Size], memo: dict[Atom, Size] | None = None) -> Any:
    """Replace symbols. With a number for each of them, the result is a number."""
    if not isinstance(size, Dim):
        return size
    memo = {} if memo is None else memo
    result: Size = 0
    for term, factor in size.terms.items():
        part: Size = factor
        for atom in term:
            value = values.get(atom, memo.get(atom))
            if value is None:
                args = [substitute(arg, values, memo) for arg in atom.args]
                value = memo[atom] = FUNCTIONS[atom.kind](*args) if args else atom.dim
            part = part * value
        result = result + part
    return result


ON_NUMBERS: dict[str, Callable[..., Any]] = FUNCTIONS | {"max": max, "min": min, "zero": lambda size: int(size == 0)}


def evaluate(size: Size, known: dict[Atom, int]) -> int:
    """A quicker `substitute`, given a number for every symbol. It adds the atoms that it meets to `known`."""
    if not isinstance(size, Dim):
        return size
    result = 0
    for term, part in size.terms.items():
        for atom in term:
            if atom not in known:
                known[atom] = ON_NUMBERS[atom.kind](*[evaluate(arg, known) for arg in atom.args])
            part *= known[atom]
        result += part
    return result


_atoms: WeakValueDictionary[tuple[str, Shape], Atom] = WeakValueDictionary()


def _atom(kind: str, args: Shape, low: float, high: float) -> Dim:
    args = tuple(arg if isinstance(arg, Dim) else int(arg) for arg in args)
    atom = _atoms.get((kind, args))
    if atom is None:
        atom = _atoms[kind, args] = Atom(kind, args, low, high)
    return atom.dim


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def _polynomial(terms: dict[Monomial, int]) -> Size:
    terms = {term: factor for term, factor in terms.items() if factor}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _ordered(a: Size, b: Size) -> Shape:
    def rank(size: Size) -> list[tuple[list[int], int]]:
        return sorted(([atom.serial for atom in term], factor) for term, factor in _terms(size).items())

    return (a, b) if rank(a) <= rank(b) else (b, a)


def _divide_by_constant(a: Dim, b: int) -> Size:
    whole = _polynomial({t: f // b for t, f in a.terms.items() if not t or f % b == 0})
    rest = a - whole * b
    if not isinstance(rest, Dim):
        return whole
    common = math.gcd(b, *(factor for term, factor in rest.terms.items() if term))
    rest, b = Dim({t: f // common for t, f in rest.terms.items() if f // common}), b // common
    offset = rest.terms.get((), 0)
    inner = (rest - offset).atom  # type: ignore[union-attr]
    if inner is not None and inner.kind == "floordiv" and isinstance(inner.args[1], int):
        return whole + floordiv(inner.args[0] + offset * inner.args[1], inner.args[1] * b)
    low, high = (bound // b if math.isfinite(bound) else bound for bound in bounds(rest))
    return whole + (int(low) if low == high else _atom("floordiv", (rest, b), low, high))


def _never_negative(size: Size, depth: int = 3) -> bool:
    if not isinstance(size, Dim):
        return size >= 0
    if bounds(size)[0] >= 0:
        return True
    for term, factor in size.terms.items() if depth else ():
        if len(term) != 1:
            continue
        atom = term[0]
        others = size - atom.dim * factor
        if atom.kind in ("max", "min"):
            cases = (_never_negative(others + arg * factor, depth - 1) for arg in atom.args)
            if any(cases) if (atom.kind == "max") == (factor > 0) else all(cases):
                return True
        elif atom.kind == "floordiv" and isinstance(divisor := atom.args[1], int):
            # divisor * atom lies within divisor - 1 below its dividend
            extreme = atom.args[0] - (divisor - 1 if factor > 0 else 0)
            if _never_negative(others * divisor + extreme * factor + divisor - 1, depth - 1):
                return True
    return False
