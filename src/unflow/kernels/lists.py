"""Lists and optionals at run time. A write gives a new list in constant time, and the old one stays valid."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size

Pattern = Sequence[int] | None  # a shape with -1 for each unknown size, or None if even the rank is unknown
Tree = dict[int, Any]
SHIFTS = (24, 16, 8, 0)  # the tree has a level for each byte of an int32 index
MAX_LENGTH = (1 << 31) - 1


class Items:
    """An item that nothing has written is None."""

    __slots__ = ("length", "tree")

    def __init__(self, length: int, tree: Tree | None = None) -> None:
        if not 0 <= length <= MAX_LENGTH:
            raise InvalidArgumentError(f"a list cannot have {length} items")
        self.length, self.tree = length, tree or {}

    def __getitem__(self, index: int) -> Any:
        self._check(index, self.length)
        node = self.tree
        for shift in SHIFTS[:-1]:
            node = node.get(index >> shift & 255) or {}
        return node.get(index & 255)

    def written(self) -> Iterator[tuple[int, Any]]:
        def walk(node: Tree, prefix: int, depth: int) -> Iterator[tuple[int, Any]]:
            for key, child in node.items():
                if depth > 1:
                    yield from walk(child, prefix << 8 | key, depth - 1)
                elif child is not None:
                    yield prefix << 8 | key, child

        return walk(self.tree, 0, len(SHIFTS))

    def updated(self, changes: Iterable[tuple[int, Any]], grow: bool = False) -> Items:
        tree, length = dict(self.tree), self.length
        copied: set[int] = set()
        for index, item in changes:
            self._check(index, MAX_LENGTH if grow else length)
            length, node = max(length, index + 1), tree
            for shift in SHIFTS[:-1]:
                key = index >> shift & 255
                if key not in node or id(node[key]) not in copied:
                    node[key] = dict(node.get(key, ()))
                    copied.add(id(node[key]))
                node = node[key]
            node[index & 255] = item
        return Items(length, tree)

    def complete(self, pattern: Pattern) -> tuple[int, ...]:
        """The shape of unwritten items: what the pattern leaves open comes from the written ones."""
        if pattern is None or min(pattern, default=0) < 0:
            shapes = {item.shape for _, item in self.written()}
            if len(shapes) != 1:
                raise InvalidArgumentError(
                    "the list's items differ in shape" if shapes else "the shape of the list's items is not known"
                )
            return shapes.pop()
        return tuple(pattern)

    def _check(self, index: int, limit: int) -> None:
        if not 0 <= index < limit:
            raise InvalidArgumentError(f"list index {index} is not in [0, {self.length})")


def blank(shape: tuple[int, ...], dtype: DType) -> Array:
    check_tensor_size(shape, dtype.itemsize)
    return dtypes.zeros(shape, dtype)


def resize(items: Items, *, length: int) -> Items:
    if length >= items.length:
        return Items(length, items.tree)
    if length == items.length - 1 >= 0:
        return Items(length, items.updated([(length, None)]).tree)
    return Items(length).updated(entry for entry in items.written() if entry[0] < length)


def split(items: Items, x: Array, lengths: Array) -> Items:
    """The list with the pieces of x as its first items."""
    if x.ndim == 0 or lengths.ndim != 1 or (lengths < 0).any() or lengths.sum() != len(x):
        raise InvalidArgumentError(f"a tensor of shape {list(x.shape)} does not split into {lengths.tolist()}")
    return items.updated(enumerate(np.split(x, np.cumsum(lengths))[:-1]), grow=True)


def concat(items: Items, leading: Array, *, pattern: Pattern, dtype: DType) -> tuple[Array, Array]:
    """`leading` has the first sizes of unwritten items, where the pattern lacks them."""
    check_tensor_size([items.length], 8)
    written = dict(items.written())
    trailing = {item.shape[1:] if item.ndim else None for item in written.values()}
    if pattern is not None and min(pattern[1:], default=0) >= 0:
        trailing.add(tuple(pattern[1:]))
    if len(trailing) != 1 or (rest := trailing.pop()) is None:
        raise InvalidArgumentError("the list's items must have one known shape after their first axis")
    firsts = {len(item) for item in written.values()}
    usual = firsts.pop() if len(firsts) == 1 and not leading.size else None
    first = pattern[0] if pattern and pattern[0] >= 0 else usual

    def item(index: int) -> Array:
        if index in written:
            return written[index]
        if first is None and index >= leading.size:
            raise InvalidArgumentError(f"the length of the unwritten item {index} is not known")
        return blank((int(leading[index]) if first is None else first, *rest), dtype)

    parts = [item(index) for index in range(items.length)]
    return np.concatenate(parts or [blank((0, *rest), dtype)]), np.array([len(part) for part in parts], np.int64)


def zeros_like(value: Any) -> Any:
    if isinstance(value, Items):
        return Items(value.length).updated((index, zeros_like(item)) for index, item in value.written())
    if isinstance(value, list):
        return [zeros_like(part) for part in value]
    return None if value is None else dtypes.zeros(value.shape, value.dtype)


def add(a: Any, b: Any) -> Any:
    """Of tensors, lists or optionals. What is unwritten counts as zeros."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, Items):
        if a.length != b.length:
            raise InvalidArgumentError(f"cannot add lists of {a.length} and {b.length} items")
        return accumulate(a, b)
    if isinstance(a, list):
        return [add(x, y) for x, y in zip(a, b, strict=True)]
    if a.shape != b.shape:
        raise InvalidArgumentError(f"cannot add items of shapes {list(a.shape)} and {list(b.shape)}")
    return np.asarray(a + b)


def accumulate(total: Items, more: Items) -> Items:
    """The sum of two lists, as long as the longer one."""
    sums = ((index, add(total[index] if index < total.length else None, item)) for index, item in more.written())
    return total.updated(sums, grow=True)


def gradient_item(gradient: Items, forward: Items, index: Array) -> Any:
    at = int(index)
    item = gradient[at] if at < gradient.length else None
    if item is None and forward[at] is None:
        return zeros_like(next((item for _, item in forward.written()), None))
    return zeros_like(forward[at]) if item is None else item


def wrap(*parts: Any, present: bool) -> list[Any] | None:
    return list(parts) if present else None


def has_value(optional: list[Any] | None) -> bool:
    return optional is not None


def unwrap(optional: list[Any] | None) -> Any:
    if optional is None:
        raise InvalidArgumentError("the optional has no value")
    return optional[0] if len(optional) == 1 else optional


def row_numbers(x: Array) -> Array:
    if not x.ndim:
        raise InvalidArgumentError("cannot make a list of a scalar's rows")
    return np.arange(len(x))
