"""Pooling over cells of random sizes, and its gradients."""

from collections.abc import Sequence

import numpy as np

from unflow.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.kernels import fractional, random
from unflow.ops.families.pooling import add_at
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers


@lowers("FractionalMaxPool", "FractionalAvgPool")
def fractional_pool(
    b: Lowering, x: Value, *, op: str,
    pooling_ratio: Sequence[float], pseudo_random: bool, overlapping: bool, deterministic: bool, seed: int, seed2: int,
) -> list[Value]:  # fmt: skip
    if len(pooling_ratio) != 4 or pooling_ratio[0] != 1 or pooling_ratio[3] != 1 or not min(pooling_ratio) >= 1:
        raise InvalidArgumentError(f"pooling_ratio {list(pooling_ratio)} may only shrink the height and the width")
    x = b.with_rank(x, 4)
    extent = b.cast(b.from_dims(x.shape[1:3], INT64), FLOAT32)
    size = b.dims(b.cast(extent / b.const(pooling_ratio[1:3], FLOAT32), INT64))
    b.require(dims.nonnegative(dims.minimum(*size) - 1), "pooling leaves nothing of {}", x.shape)
    if deterministic:
        generator = b.const(np.array([0, seed2, seed], np.int64).view(UINT64))
    else:
        (generator,) = b.kernel(random.entropy, results=[(UINT64, [3])], random=True)
    results = [(INT64, [count + 1]) for count in size]
    cuts = b.kernel(fractional.cuts, generator, results=results, extent=x.shape[1:3], size=size, pseudo=pseudo_random)
    index, real = _cells(b, x.shape, cuts, overlapping)
    seen = b.take(b.reshape(x, [x.size]), index)
    if "Max" in op:
        return [b.reduce("max", seen, [3]), *cuts]
    return [b.reduce("sum", b.select(real, seen, 0), [3]) / b.reduce("sum", b.cast(real, x.dtype), [3]), *cuts]


@lowers("FractionalMaxPoolGrad")
def fractional_max_grad(
    b: Lowering, x: Value, pooled: Value, gradient: Value, *cuts: Value, overlapping: bool
) -> Value:
    x = b.with_rank(x, 4)
    index, _ = _cells(b, x.shape, cuts, overlapping)
    winners = b.emit(p.ArgReduce("max", 3), b.take(b.reshape(x, [x.size]), index))
    return add_at(b, x.shape, b.squeeze(b.take_along(index, winners, 3), [3]), gradient)


@lowers("FractionalAvgPoolGrad")
def fractional_avg_grad(b: Lowering, image_shape: Value, gradient: Value, *cuts: Value, overlapping: bool) -> Value:
    shape = b.dims(b.with_shape(image_shape, [4]))
    index, real = _cells(b, shape, cuts, overlapping)
    gradient = b.with_shape(gradient, (*index.shape[:3], shape[3]))
    shares = b.expand(b.cast(gradient, FLOAT64), 3) / b.reduce("sum", b.cast(real, FLOAT64), [3], keep=True)
    return b.cast(add_at(b, shape, index, b.select(real, shares, 0)), gradient.dtype)


def _cells(b: Lowering, shape: Shape, cuts: Sequence[Value], overlapping: bool) -> tuple[Value, Value]:
    """Each cell's elements as [batch, rows, columns, taps, channels], and which taps are not repeats of its edge."""
    places, real = [], []
    for axis, extent in enumerate(shape[1:3]):
        edges = b.checked(b.with_rank(cuts[axis], 1), extent + 1, "cut")
        count = edges.shape[0] - 1
        start, stop = (b.reshape(b.slice_axis(edges, 0, first, count), (count, *[1] * (3 - axis))) for first in (0, 1))
        b.check(start < stop, "the cuts {} do not ascend", edges)
        last = b.minimum(stop - int(not overlapping), extent - 1)
        taps = start + b.iota(b.dim(b.maximum(b.reduce("max", last - start), 0)) + 1, trailing=1 - axis)
        places.append(b.minimum(taps, last))
        real.append(taps <= last)
    pixels, counted = places[0] * shape[2] + places[1], real[0] & real[1]
    cell_shape = (1, *pixels.shape[:2], dims.product(pixels.shape[2:]), 1)
    index = (b.iota(shape[0], trailing=4) * (shape[1] * shape[2]) + b.reshape(pixels, cell_shape)) * shape[3]
    return index + b.iota(shape[3]), b.reshape(counted, cell_shape)
