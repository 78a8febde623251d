"""Image resizing, for the backends that have it as one operation."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from unflow.ir import dims, sampling
from unflow.ir.dims import Shape
from unflow.ir.primitive import Composite, Condition
from unflow.ir.types import TensorType

if TYPE_CHECKING:
    from unflow.ir.builder import Builder
    from unflow.ir.nodes import Value


class Resize(Composite):
    """Over [batch, height, width, channels]. Nearest rounds down, or half up with `align_corners`.

    With `half_pixel`, nearest reads at `(i + 0.5) * step`, and bilinear half a pixel before that.
    """

    method: str  # nearest or bilinear (of float32)
    size: Shape
    pixels: str  # asymmetric, align_corners or half_pixel

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape((x.shape[0], *self.size, x.shape[-1]))

    def conditions(self, x: TensorType) -> Iterable[Condition]:
        for length in (*x.shape[1:-1], *self.size):
            yield dims.nonnegative(length - 1), "cannot resize {} to {}", (x.shape, self.size)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x if x.shape[1:-1] == self.size else None

    def decompose(self, b: Builder, x: Value) -> Value:
        for axis in (2, 1):
            extent, size = x.shape[axis], self.size[axis - 1]
            if self.method == "nearest":
                x = b.take(x, sampling.nearest(b, extent, size, self.pixels), axis)
            else:
                before, after, share = sampling.between(b, sampling.coordinates(b, extent, size, self.pixels), extent)
                first = b.take(x, before, axis)
                x = first + (b.take(x, after, axis) - first) * b.reshape(share, (size, *[1] * (3 - axis)))
        return x
