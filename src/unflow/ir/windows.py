"""The arithmetic of sliding windows, and the composites that are built on it. Images are channels-last."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir.dims import Shape, Size

if TYPE_CHECKING:
    from unflow.ir.builder import Builder, Operand
    from unflow.ir.nodes import Value

Pads = Sequence[tuple[Size, Size]]


class Placement(NamedTuple):
    """Where a window goes along each spatial axis. The fields are those of the `Windowed` primitives."""

    size: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Shape

    def pads(self, extent: Shape, window: Shape) -> list[tuple[Size, Size]]:
        """The least padding before and after each axis that holds every tap."""
        return [
            (before, dims.maximum((count - 1) * stride + span(taps, dilation) - before - length, 0))
            for length, taps, count, stride, dilation, before in zip(extent, window, *self, strict=True)
        ]


def span(taps: Size, dilation: int) -> Size:
    return (taps - 1) * dilation + 1


def place(
    extent: Shape, window: Shape, strides: Sequence[int], dilations: Sequence[int], padding: str | Pads
) -> Placement:
    """`padding` is "SAME", "VALID" or the amounts. A window that does not fit gives a size of zero or below."""
    if min(*strides, *dilations, 1) < 1:
        raise InvalidArgumentError(f"strides {list(strides)} and dilations {list(dilations)} must be positive")
    sizes, paddings = [], []
    for axis, (length, taps, stride, dilation) in enumerate(zip(extent, window, strides, dilations, strict=True)):
        if padding == "SAME":
            size = dims.ceildiv(length, stride)
            before = dims.maximum((size - 1) * stride + span(taps, dilation) - length, 0) // 2
        else:
            before, after = (0, 0) if isinstance(padding, str) else padding[axis]
            room = length + before + after - span(taps, dilation) + stride
            size = 0 if isinstance(room, int) and -stride < room < 0 else room // stride
        sizes.append(size)
        paddings.append(before)
    return Placement(tuple(sizes), tuple(strides), tuple(dilations), tuple(paddings))


def patches(b: Builder, x: Value, window: Shape, at: Placement, fill: Operand | None = None) -> Value:
    """What the window sees from each position, as [batch, *size, taps, channels]."""
    rank = len(window)
    x = b.pad(x, [(0, 0), *at.pads(x.shape[1:-1], window), (0, 0)], fill)
    for axis in reversed(range(rank)):
        index = b.iota(at.size[axis], trailing=1) * at.strides[axis] + b.iota(window[axis]) * at.dilations[axis]
        x = b.take(x, index, axis + 1)
    x = b.transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])
    return b.reshape(x, (x.shape[0], *at.size, dims.product(window), x.shape[-1]))


def spread(b: Builder, x: Value, strides: Sequence[int]) -> Value:
    """x with `stride - 1` zeros after each position."""
    for axis, stride in enumerate(strides, 1):
        if stride > 1:
            pads = [(0, stride - 1 if other == axis + 1 else 0) for other in range(x.rank + 1)]
            shape = (*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :])
            x = b.reshape(b.pad(b.expand(x, axis + 1), pads), shape)
    return x
