"""Operations that take a computation on scalars. Since it is elementwise, it also applies to whole tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.emitter import Scope
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import only_element
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType
from unflow.ir.windows import Pads, Placement, patches, place, span
from unflow.ops import regions
from unflow.ops.families.gathering import scatter_rows
from unflow.ops.lowering import Lowering
from unflow.ops.xla.indexing import Axes, pad

Computation = Callable[[Sequence[Value]], Sequence[Value]]
REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}
MAX_TAPS = 1024  # that are visited one by one


def _traced(b: Lowering, computation: Computation, types: Sequence[DType]) -> tuple[Scope, Value]:
    with b.region() as scope:
        return scope, computation([b.parameter(TensorType(dtype, ())) for dtype in types])[0]


def combiner(b: Lowering, computation: Computation, dtype: DType) -> str | None:
    """The elementwise function that a computation of two scalars is, or "set" if it gives the second."""
    scope, result = _traced(b, computation, [dtype] * 2)
    if result is scope.parameters[1]:
        return "set"
    function = result.made_by(p.Elementwise)
    if function is None or set(result.inputs) != set(scope.parameters):
        return None
    op = {"or": "max", "and": "min"}.get(function.op, function.op) if dtype == dtypes.BOOL else function.op
    return op if op in REDUCTIONS or (op == "sub" and result.inputs[0] is scope.parameters[0]) else None


def scatter_combiner(b: Lowering, computation: Computation, dtype: DType) -> str:
    if (op := combiner(b, computation, dtype)) is None:
        raise UnsupportedError("a scatter may only set, add, subtract, multiply or keep an extreme")
    return op


def _with_initial(b: Lowering, op: str, x: Value, initial: Value) -> Value:
    neutral = {"add": 0, "mul": 1, "max": dtypes.lowest(x.dtype), "min": dtypes.highest(x.dtype)}[op]
    return x if only_element(initial) == neutral else b.map(op, x, initial)


def reduce(b: Lowering, xs: Sequence[Value], initial: Sequence[Value], axes: Axes, how: Computation) -> list[Value]:
    if len(xs) == 1 and (op := combiner(b, how, xs[0].dtype)) in REDUCTIONS:
        return [_with_initial(b, op, b.reduce(REDUCTIONS[op], xs[0], axes), initial[0])]
    kept = [axis for axis in range(xs[0].rank) if axis not in axes]
    shape, length = [xs[0].shape[axis] for axis in kept], dims.product(xs[0].shape[axis] for axis in axes)
    rows = [b.reshape(b.transpose(x, [*axes, *kept]), (length, *shape)) for x in xs]
    rows = [b.concat([b.broadcast_to(first, (1, *shape)), x], 0) for first, x in zip(initial, rows, strict=True)]

    def halve(rows: Sequence[Value]) -> list[Value]:
        pairs, odd = rows[0].shape[0] // 2, rows[0].shape[0] % 2
        combined = how([b.slice_axis(x, 0, start, pairs, 2) for start in (0, 1) for x in rows])
        return [
            b.concat([b.broadcast_to(y, (pairs, *shape)), b.slice_axis(x, 0, 2 * pairs, odd)], 0)
            for x, y in zip(rows, combined, strict=True)
        ]

    while isinstance(length, int) and rows[0].shape[0] != 1:
        rows = halve(rows)
    rows = regions.loop(b, rows, lambda rows: b.from_dims(rows[0].shape[0] > 1, dtypes.BOOL), halve)
    return [b.pick(x, 0, 0) for x in rows]


class Window(NamedTuple):
    shape: Shape
    strides: Sequence[int]
    pads: Pads
    image_dilations: Sequence[int]
    dilations: Sequence[int]

    def placed(self, shape: Shape) -> Placement:
        at = place(tuple(map(span, shape, self.image_dilations)), self.shape, self.strides, self.dilations, self.pads)
        return at._replace(size=tuple(dims.maximum(size, 0) for size in at.size))

    def moving_axes(self) -> list[int]:
        return [axis for axis, settings in enumerate(zip(*self)) if settings != (1, 1, (0, 0), 1, 1)]

    def seen(self, b: Lowering, x: Value, fill: Value) -> Value:
        """What it covers from each position, along a last axis."""
        at = self.placed(x.shape)._replace(padding=(0,) * x.rank)
        low, high = (tuple(sides[end] for sides in self.pads) for end in (0, 1))
        x = pad(b, x, fill, low, high, tuple(dilation - 1 for dilation in self.image_dilations))
        covered = patches(b, b.reshape(x, (1, *x.shape, 1)), self.shape, at, fill)
        return b.reshape(covered, (*at.size, dims.product(self.shape)))


def reduce_window(
    b: Lowering, xs: Sequence[Value], initial: Sequence[Value], window: Window, how: Computation
) -> list[Value]:
    op = combiner(b, how, xs[0].dtype) if len(xs) == 1 else None
    if op in REDUCTIONS and _with_initial(b, op, xs[0], initial[0]) is xs[0]:
        for special in (_running, _pooled):
            if (result := special(b, xs[0], op, window)) is not None:
                return [result]
    return reduce(b, [window.seen(b, x, fill) for x, fill in zip(xs, initial)], initial, [xs[0].rank], how)


def _running(b: Lowering, x: Value, op: str, window: Window) -> Value | None:
    """A cumulative sum is spelled as a window as long as its axis."""
    if len(axes := window.moving_axes()) != 1 or op not in ("add", "mul"):
        return None
    axis, size = axes[0], x.shape[axes[0]]
    running, settings = p.Cumulate(REDUCTIONS[op], axis), tuple(field[axis] for field in window)
    if settings == (size, 1, (0, size - 1), 1, 1):
        return b.reverse(b.emit(running, b.reverse(x, axis)), axis)
    return b.emit(running, x) if settings == (size, 1, (size - 1, 0), 1, 1) else None


def _pooled(b: Lowering, x: Value, op: str, window: Window) -> Value | None:
    axes = window.moving_axes()
    plain = set(window.image_dilations) == {1} and all(
        dims.proved(side >= 0) for sides in window.pads for side in sides
    )
    if not (axes and plain and op in ("add", "max") and dtypes.is_float(x.dtype) and dims.is_static(window.shape)):
        return None
    moving, shape = slice(axes[0], axes[-1] + 1), window.placed(x.shape).size
    if op == "add":  # the mean of a pool would leave the padding out
        x, window = b.pad(x, window.pads), window._replace(pads=[(0, 0)] * x.rank)
    at, taps = Placement(*(field[moving] for field in window.placed(x.shape))), tuple(map(int, window.shape[moving]))  # type: ignore[arg-type]
    x = b.reshape(x, (dims.product(x.shape[: moving.start]), *x.shape[moving], dims.product(x.shape[moving.stop :])))
    pooled = b.reshape(b.emit(p.Pool(*at, "max" if op == "max" else "mean", taps), x), shape)
    return pooled if op == "max" else pooled * dims.product(taps)


def select_and_scatter(
    b: Lowering, x: Value, source: Value, initial: Value, window: Window, select: Computation, how: Computation
) -> Value:
    if (taps := int(dims.product(window.shape))) > MAX_TAPS:
        raise UnsupportedError(f"a window that selects may cover {MAX_TAPS} elements, not {taps}")
    values = window.seen(b, x, initial)
    places = window.seen(b, b.reshape(b.iota(x.size), x.shape), b.const(-1, dtypes.INT64))
    best, chosen = b.pick(values, -1, 0), b.pick(places, -1, 0)
    for tap in range(1, taps):
        value, position = b.pick(values, -1, tap), b.pick(places, -1, tap)
        stays = (position < 0) | ((chosen >= 0) & select([best, value])[0])
        best, chosen = b.select(stays, best, value), b.select(stays, chosen, position)
    combine = scatter_combiner(b, how, x.dtype)
    source, combine = (-source, "add") if combine == "sub" else (source, combine)
    return b.reshape(scatter_rows(b, combine, b.broadcast_to(initial, [x.size]), chosen, source, chosen >= 0), x.shape)


def sort(b: Lowering, xs: Sequence[Value], axis: int, comes_first: Computation) -> list[Value]:
    """Stable. The computation takes each operand's two elements in turn."""
    xs = [b.move_axis(x, axis, -1) for x in xs]
    order = None
    for key, ascending in reversed(_sort_keys(b, xs, comes_first)):
        key = b.cast(key, dtypes.INT32) if key.dtype == dtypes.BOOL else key
        key = key if not ascending else ~key if dtypes.is_integer(key.dtype) else -key
        places = b.emit_all(p.TopK(key.shape[-1]), key if order is None else b.take_along(key, order, -1))[1]
        order = places if order is None else b.take_along(order, places, -1)
    assert order is not None
    return [b.move_axis(b.take_along(x, order, -1), -1, axis) for x in xs]


def _sort_keys(b: Lowering, xs: Sequence[Value], comes_first: Computation) -> list[tuple[Value, bool]]:
    """The computation must be `f(a) < f(b)`, or that `or f(a) == f(b) and` another such."""
    refusal = UnsupportedError("a sort must order by keys, each compared with < or >")
    with b.region() as scope:
        test = comes_first([b.parameter(x.type) for x in xs for _ in range(2)])[0]
    pairs = []
    while test.made_by(p.Elementwise) == p.Elementwise("or"):
        less, rest = test.inputs
        if less.made_by(p.Elementwise) != p.Elementwise("less") or rest.made_by(p.Elementwise) != p.Elementwise("and"):
            raise refusal
        tie, test = rest.inputs
        if tie.made_by(p.Elementwise) != p.Elementwise("equal") or set(tie.inputs) != set(less.inputs):
            raise refusal
        pairs.append(less.inputs)
    if test.made_by(p.Elementwise) != p.Elementwise("less"):
        raise refusal
    keys = []
    for pair in [*pairs, test.inputs]:
        sides = [{n % 2 for n, x in enumerate(scope.parameters) if x in scope.finish([key]).users()} for key in pair]
        inliner = Rebuilder()
        inliner.b = b
        key, twin = inliner.inline(scope.finish(pair), [x for x in xs for _ in range(2)])
        same = key is twin or (
            key.const is not None and twin.const is not None and key.const.tobytes() == twin.const.tobytes()
        )
        if sides not in ([{0}, {1}], [{1}, {0}]) or not same:
            raise refusal
        keys.append((key, sides[0] == {0}))
    return keys
