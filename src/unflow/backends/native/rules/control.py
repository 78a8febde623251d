"""Checks, branches and loops, which become the sequencer's jumps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from unflow.backends.native.codegen.language import size_of
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.schedule import Label
from unflow.backends.native.tensors import Buffer, Expr, Tensor
from unflow.core.dtypes import BOOL, INT32, INT64
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node, Value
from unflow.runtime import native_abi as abi


def _fail_unless(plan: Planner, register: int, check: p.Require | str) -> None:
    passed = Label()
    plan.schedule.emit(abi.JUMP_IF_EQUAL, register, plan.schedule.size(1), passed)
    plan.schedule.emit(abi.FAIL, plan.fault(check))
    plan.schedule.place(passed)


def _in_register(plan: Planner, scalar: Tensor) -> int:
    buffer, offset, _ = scalar.access
    register, size = plan.schedule.variable(), size_of(scalar.dtype)
    assert buffer is not None
    plan.schedule.emit(abi.LOAD, register, buffer, plan.schedule.size(offset * size), size)
    return register


@plans(p.Require)
def require(plan: Planner, node: Node) -> None:
    check = node.typed(p.Require)
    if plan.depth:
        _fail_unless(plan, plan.schedule.size(check.condition), check)
    else:
        plan.requirements.append((check, node.origin))


@plans(p.Assert, decline=lambda node: "its message shows values" if len(node.inputs) > 1 else None)
def assert_(plan: Planner, node: Node, condition: Value) -> None:
    _fail_unless(plan, _in_register(plan, plan.stored(condition)), node.typed(p.Assert).message.format())


def _decline_regions(node: Node) -> str | None:
    return "sizes change inside it" if node.defines or any(region.defines for region in node.regions) else None


@contextmanager
def _inside(plan: Planner, node: Node) -> Iterator[None]:
    """What regions read is computed before them: once, and whichever way they go."""
    for value in node.operands[len(node.inputs) :]:
        plan.stored(value)
    plan.depth += 1
    yield
    plan.depth -= 1


@plans(p.If, decline=_decline_regions)
def if_(plan: Planner, node: Node, index: Value) -> list[Tensor]:
    schedule, homes = plan.schedule, [plan.home(value) for value in node.outputs]
    labels, after = [Label() for _ in node.regions], Label()
    with _inside(plan, node):
        chosen = _in_register(
            plan, plan.stored(index) if index.dtype == BOOL else plan.copy(plan[index].apply("cast", INT32))
        )
        for number, label in enumerate(labels[:-1]):
            schedule.emit(abi.JUMP_IF_EQUAL, chosen, schedule.size(number), label)
        for label, region in reversed(list(zip(labels, node.regions))):
            schedule.place(label)
            plan.run(region, (), homes)
            schedule.emit(abi.JUMP_UNLESS, abi.ZERO, after)
        schedule.place(after)
    return homes


class _Carried:
    """Two buffers that change places after each step, or one if a step only writes a part of it."""

    def __init__(self, plan: Planner, initial: Tensor, body: Function, parameter: Value, result: Value) -> None:
        self.plan = plan
        self.buffers: list[Buffer] = []
        self.now = self.next = first = plan.copy(initial)
        if (reads := _reads_before_update(body, parameter, result)) is not None:
            plan.eager.update(reads)
            return
        second = plan.buffer(initial.dtype, initial.shape)
        owners = [tensor.access.buffer for tensor in (first, second) if tensor.access.buffer]
        self.buffers = [Buffer(plan.schedule.variable(), owners=owners) for _ in owners]
        for moving, owner in zip(self.buffers, owners):
            plan.schedule.assign(moving.register, owner)
        self.now, self.next = (Tensor.view(buffer, initial.dtype, initial.shape) for buffer in self.buffers)

    def swap(self) -> None:
        if not self.buffers:
            return
        schedule, (now, following) = self.plan.schedule, self.buffers
        schedule.assign(spare := schedule.variable(), now)
        schedule.assign(now.register, following)
        schedule.assign(following.register, spare)


def _reads_before_update(body: Function, parameter: Value, result: Value) -> list[Value] | None:
    """If the result may overwrite the parameter, the rows that are taken from it first."""
    update = result.node
    if not (result.made_by(p.Scatter) or result.made_by(p.UpdateSlice)) or result.inputs[0] is not parameter:
        return None
    readers = [node for node in body.nodes for value in node.operands if value is parameter]
    taken = [node.output for node in readers[:-1] if isinstance(node.primitive, p.Take)]
    alone = parameter not in body.results and body.results.count(result) == 1
    return taken if alone and readers[-1] is update and len(taken) == len(readers) - 1 else None


class _Rows:
    """A view that moves down the first axis of a stored tensor."""

    def __init__(self, plan: Planner, whole: Tensor) -> None:
        buffer, offset, strides = whole.access
        assert buffer is not None
        self.schedule, self.step = plan.schedule, strides[0] * size_of(whole.dtype)
        self.buffer = Buffer(plan.schedule.variable(), owners=buffer.owners)
        self.schedule.assign(self.buffer.register, buffer)
        self.row = Tensor.view(self.buffer, whole.dtype, whole.shape[1:], strides[1:], offset)

    def advance(self) -> None:
        self.schedule.assign(self.buffer.register, self.buffer, self.step)


@plans(p.While, decline=_decline_regions)
def while_(plan: Planner, node: Node, start: Value, *initial: Value) -> list[Tensor]:
    body, go = node.regions[0], plan.copy(plan[start])
    carried = [_Carried(plan, plan[x], body, *ends) for x, *ends in zip(initial, body.parameters, body.results[1:])]
    with _inside(plan, node), plan.schedule.loop() as done:
        plan.schedule.emit(abi.JUMP_UNLESS, _in_register(plan, go), done)
        plan.run(body, [value.now for value in carried], [go, *(value.next for value in carried)])
        for value in carried:
            value.swap()
    return [value.now for value in carried]


@plans(p.Scan, decline=_decline_regions)
def scan(plan: Planner, node: Node, *inputs: Value) -> Sequence[Tensor]:
    loop = node.typed(p.Scan)
    schedule, stacks = plan.schedule, [plan.home(value) for value in node.outputs[loop.carried :]]
    body, initial = node.regions[0], inputs[: loop.carried]
    carried = [_Carried(plan, plan[x], body, *ends) for x, *ends in zip(initial, body.parameters[1:], body.results)]
    read = [_Rows(plan, plan.stored(value)) for value in inputs[loop.carried :]]
    written = [_Rows(plan, stack) for stack in stacks]
    schedule.assign(counter := schedule.variable(), abi.ZERO)
    step = Tensor((), Expr("register", INT64, detail=counter)).apply("cast", INT32)
    with _inside(plan, node), schedule.loop(loop.length) as done:
        schedule.emit(abi.JUMP_IF_EQUAL, counter, schedule.size(dims.maximum(loop.length, 0)), done)
        arguments = [step, *(value.now for value in carried), *(rows.row for rows in read)]
        outer, plan.step = plan.step, counter
        plan.run(body, arguments, [*(value.next for value in carried), *(rows.row for rows in written)])
        plan.step = outer
        for value in carried:
            value.swap()
        for rows in read + written:
            rows.advance()
        schedule.assign(counter, counter, 1)
    return [*(value.now for value in carried), *stacks]
