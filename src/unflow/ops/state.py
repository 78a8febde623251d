"""Variables and tables while a graph is lowered: each slot holds the value that it would have at that point."""

from collections.abc import Mapping
from typing import NamedTuple

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.ir.builder import Builder
from unflow.ir.nodes import Value
from unflow.ir.types import HandleType

REFERENCE = ("reference",)  # the details of a handle that ops read without being asked to
LOCAL = "\0local:"  # starts the slots that end with the call
PART = "\0"  # between a slot's name and the name of a part


class Stored(NamedTuple):
    """The state before a call, and why some of it could not be set up."""

    values: Mapping[str, Array]
    faults: Mapping[str, UnflowError]


class State:
    """A resource with several tensors, such as a table, keeps each in a `part`."""

    def __init__(self, b: Builder, stored: Stored) -> None:
        self.b, self.stored = b, stored
        self.current: dict[str, Value] = {}
        self.taken_as_constant: set[str] = set()

    def holds(self, handle: Value, part: str = "") -> bool:
        return self.find(self.slot(handle, part)) is not None

    def read(self, handle: Value, part: str = "") -> Value:
        value = self.find(self.slot(handle, part))
        if value is None:
            name = handle_type(handle).slot
            raise InvalidArgumentError(f"'{name}' has no value: it is not in a checkpoint, and nothing initializes it")
        return value

    def write(self, handle: Value, value: Value, part: str = "") -> None:
        self.current[self.slot(handle, part)] = value

    def discard(self, handle: Value) -> None:
        """Forget a resource of this call, with its parts."""
        name = handle_type(handle).slot
        if self.current.pop(name, None) is not None:
            self.current = {slot: value for slot, value in self.current.items() if not slot.startswith(name + PART)}

    def find(self, slot: str) -> Value | None:
        if slot in self.current:
            return self.current[slot]
        if slot.startswith(LOCAL):  # a part starts as what it is a part of
            return self.current.get(slot.rpartition(PART)[0])
        self.taken_as_constant.add(slot)
        return self.b.const(self.stored.values[slot]) if slot in self.stored.values else None

    def slot(self, handle: Value, part: str = "") -> str:
        name = handle_type(handle).slot
        if fault := self.stored.faults.get(name):
            raise type(fault)(f"'{name}' could not be initialized: {fault}")
        return f"{name}{PART}{part}" if part else name


def handle_type(handle: Value) -> HandleType:
    if not isinstance(handle.type, HandleType):
        raise InvalidArgumentError(f"expected a variable or another resource, got {handle.type}")
    return handle.type
