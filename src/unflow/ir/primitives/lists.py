"""Lists of tensors. They run on the host; `passes.loops` turns the common uses into plain tensors."""

from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.core.limits import check_tensor_size
from unflow.ir import dims
from unflow.ir.containers import ListType
from unflow.ir.dims import Shape, Size
from unflow.ir.primitive import Primitive
from unflow.ir.types import TensorType, Type
from unflow.kernels.lists import Items, blank


class ListNew(Primitive):
    """A list of unwritten items."""

    type: ListType

    def infer(self) -> ListType:
        return self.type

    def evaluate(self) -> Items:
        return Items(self.type.length)


class ListSet(Primitive):
    """The list with the item at a scalar index replaced, if the condition `when` holds."""

    grow: bool = False
    when: Size = 1

    def infer(self, items: ListType, index: TensorType, item: Type) -> ListType:
        return items.holding(item, None if self.grow else items.length)

    def evaluate(self, items: Items, index: Array, item: Any) -> Items:
        return items.updated([(int(index), item)], self.grow) if self.when else items


class ListPush(Primitive):
    def infer(self, items: ListType, item: Type) -> ListType:
        return items.holding(item, items.length + 1)

    def evaluate(self, items: Items, item: Any) -> Items:
        return items.updated([(items.length, item)], grow=True)


class ListScatter(Primitive):
    """The list, lengthened to `length`, with the rows of a tensor at a vector of indices."""

    length: Size

    def infer(self, items: ListType, indices: TensorType, rows: TensorType) -> ListType:
        return items.holding(TensorType(rows.dtype, rows.known_shape and rows.shape[1:]), self.length)

    def evaluate(self, items: Items, indices: Array, rows: Array) -> Items:
        if rows.shape[:1] != indices.shape:
            raise InvalidArgumentError(f"{indices.size} indices do not match a tensor of shape {list(rows.shape)}")
        changes = ((index, rows[row, ...]) for row, index in enumerate(indices.tolist()))
        return Items(int(self.length), items.tree).updated(changes)


class ListRead(Primitive):
    """Unwritten items read as zeros. What `pattern` leaves open of their shape (-1, None) is that of the others."""

    item: Type
    pattern: Shape | None

    @property
    def is_complete(self) -> Size:
        """The condition that the pattern leaves nothing open."""
        return 0 if self.pattern is None else dims.product(map(dims.nonnegative, self.pattern))

    def zeros(self, items: Items) -> Array:
        return blank(items.complete(self.pattern), self.item.dtype)  # type: ignore[arg-type]

    def checked(self, item: Any) -> Any:
        if not isinstance(self.item, TensorType) or (wanted := self.item.known_shape) is None:
            return item
        if len(wanted) != item.ndim or any(want not in (None, have) for want, have in zip(wanted, item.shape)):
            raise InvalidArgumentError(f"the list holds an item of shape {list(item.shape)}, not {self.item}")
        return item


class ListGet(ListRead):
    def infer(self, items: ListType, index: TensorType) -> Type:
        return self.item

    def evaluate(self, items: Items, index: Array) -> Any:
        item = items[int(index)]
        return self.checked(self.zeros(items) if item is None else item)


class ListGather(ListRead):
    """The items at a vector of indices, stacked."""

    def infer(self, items: ListType, indices: TensorType) -> TensorType:
        assert isinstance(self.item, TensorType)
        return TensorType(self.item.dtype, None if self.item.known_shape is None else indices.shape + self.item.shape)

    def evaluate(self, items: Items, indices: Array) -> Array:
        assert isinstance(self.item, TensorType)
        found = [items[index] for index in indices.tolist()]
        if not found:
            known = self.item.known_shape is not None and None not in self.item.known_shape
            return blank((0, *(self.item.known_shape if known else self.zeros(items).shape)), self.item.dtype)
        if any(item is None for item in found):
            zeros = self.zeros(items)
            found = [zeros if item is None else item for item in found]
        if len({item.shape for item in found}) > 1:
            raise InvalidArgumentError("cannot stack a list whose items differ in shape")
        check_tensor_size((len(found), *self.checked(found[0]).shape), found[0].itemsize)
        return np.stack(found)
