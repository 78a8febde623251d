"""Builds branches and loops. They carry the variables that they write, and their types widen until they fit."""

from collections.abc import Callable, Sequence

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import primitives as p
from unflow.ir.emitter import Scope
from unflow.ir.nodes import Node, Value
from unflow.ir.types import HandleType, Type
from unflow.ops.lowering import Lowering
from unflow.ops.state import LOCAL, PART, REFERENCE

Key = int | str  # a value's position, or a slot of state
Values = dict[Key, Value]


def branch(b: Lowering, index: Value, branches: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
    """The results of the branch that a scalar picks: false or true, or a number, the last if out of range."""
    if index.const is not None:
        chosen = int(index.const)
        return list(branches[chosen if 0 <= chosen < len(branches) else -1]())
    before = b.state.current
    built: list[tuple[Scope, Values | None]] = []
    faults = []
    for build in branches:
        with b.region() as scope:
            b.state.current = dict(before)
            try:
                built.append((scope, _outcome(b, build(), before)))
            except InvalidArgumentError as fault:  # only a run that takes this branch fails
                faults.append(fault)
                _fail_if(b, b.const(True), fault)
                built.append((scope, None))
    b.state.current = before
    working = [values for _, values in built if values is not None]
    if not working:
        raise faults[0]
    merged: Values = {}
    types: dict[Key, Type] = {}
    for key in dict.fromkeys(key for values in working for key in values):
        options = [values[key] if key in values else values.setdefault(key, _before(b, key)) for values in working]
        first = options[0]
        same_handle = isinstance(first.type, HandleType) and all(option.type == first.type for option in options)
        is_outer = first.const is not None or len(options) > 1
        if same_handle or (is_outer and all(option is first for option in options)):
            merged[key] = first
            continue
        for values in working:
            values[key] = _plain(b, values[key], values)
        types[key] = _joined([values[key].type for values in working])
    regions = [scope.finish(values[key] for key in types) if values else scope.finish(()) for scope, values in built]
    inner = frozenset().union(*(node.defines for scope, _ in built for node in scope.nodes))
    outputs = b.emit_all(p.If(tuple(type.forget(inner) for type in types.values())), index, regions=regions)
    return _commit(b, merged | dict(zip(types, outputs)))


def loop(
    b: Lowering,
    initial: Sequence[Value],
    condition: Callable[[Sequence[Value]], Value],
    body: Callable[[Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """A while loop. A value that the body gives back unchanged is not carried, so constants and handles stay so."""
    go = condition(initial)
    if go.const is not None and not go.const:
        return list(initial)
    before = b.state.current
    outer: Values = dict(enumerate(initial))
    types: dict[Key, Type] = {}
    while True:
        with b.region() as scope:
            given = outer | {key: b.parameter(type) for key, type in types.items()}
            b.state.current = before | {key: value for key, value in given.items() if isinstance(key, str)}
            try:
                results = body([given[position] for position in range(len(initial))])
                go_on = condition(results)
                after = _outcome(b, results, before)
            except InvalidArgumentError as error:
                fault = error
                break
            finally:
                b.state.current = before
        inner = frozenset(scope.binds).union(*(node.defines for node in scope.nodes))
        widened = dict(types)
        for key, value in after.items():
            start = outer[key] if key in outer else outer.setdefault(key, _before(b, key))
            same_handle = isinstance(start.type, HandleType) and start.type == value.type
            if key in types or not (value is start or same_handle):
                outer[key], after[key] = start, value = _plain(b, start, {}), _plain(b, value, after)
                widened[key] = _joined([types.get(key, start.type), value.type.forget(inner)])
        if widened == types:
            region = scope.finish([go_on, *(after[key] for key in types)])
            outputs = b.emit_all(p.While(tuple(types.values())), go, *(outer[key] for key in types), regions=[region])
            return _commit(b, outer | dict(zip(types, outputs)))
        types = widened
    _fail_if(b, go, fault)
    return list(initial)


def truth(b: Lowering, x: Value) -> Value:
    """A scalar is true if it is not zero or empty; any other tensor if it has elements."""
    if x.rank:
        return b.from_dims(x.size > 0, dtypes.BOOL)
    return x if x.dtype == dtypes.BOOL else b.map("not_equal", x, b.zeros((), x.dtype))


def _outcome(b: Lowering, results: Sequence[Value], before: dict[str, Value]) -> Values:
    """A region's results, and the slots that it changed."""
    values: Values = dict(enumerate(results))
    for slot, value in b.state.current.items():
        outlives = slot in before or slot.rpartition(PART)[0] in before or not slot.startswith(LOCAL)
        if before.get(slot) is not value and outlives:
            values[slot] = value
    return values


def _before(b: Lowering, key: Key) -> Value:
    value = b.state.find(key) if isinstance(key, str) else None
    if value is None:
        raise UnsupportedError(f"'{key}' gets its first value inside a branch or a loop")
    return value


def _plain(b: Lowering, value: Value, changed: Values) -> Value:
    """The value itself, or what it refers to at the end of a region that has `changed` these slots."""
    if not isinstance(value.type, HandleType) or value.type.details != REFERENCE:
        return value
    return changed[value.type.slot] if value.type.slot in changed else b.state.read(value)


def _joined(types: Sequence[Type]) -> Type:
    result = types[0]
    for other in types[1:]:
        joined = None if isinstance(other, HandleType) else result.join(other)
        if joined is None:
            raise UnsupportedError(f"one value would be {result} or {other}, depending on the path taken")
        result = joined
    return result


def _commit(b: Lowering, values: Values) -> list[Value]:
    b.state.current.update((key, value) for key, value in values.items() if isinstance(key, str))
    return [values[position] for position in sorted(key for key in values if isinstance(key, int))]


def literal(message: str) -> str:
    """Text as a message without `{}` to fill."""
    return message.replace("{", "{{").replace("}", "}}")


def _fail_if(b: Lowering, condition: Value, fault: Exception) -> None:
    b.append(Node(p.Assert(literal(str(fault))), (b.map("not", condition),), (), b.origin), (), frozenset())
