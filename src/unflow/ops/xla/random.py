"""XLA's random bits."""

from unflow.core import dtypes
from unflow.core.dtypes import UINT64, DType
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.kernels import random as kernels
from unflow.ops.lowering import Lowering


def random_bits(b: Lowering, state: Value, shape: Shape, dtype: DType, is_philox: bool) -> list[Value]:
    """The next state, and the bits. A state is a key and a counter, whose high half may be the key again."""
    if not is_philox or state.dtype != UINT64 or not dtypes.is_integer(dtype):
        raise UnsupportedError("only Philox bits are supported, as integers")
    words, count = int(b.with_rank(state, 1).size), dims.product(shape)
    key, low, high = (b.slice_axis(state, 0, position, 1) for position in (0, 1, 2 if words > 2 else 0))
    drawn = dtype if dtype.itemsize > 4 else dtypes.UINT32
    generator = b.concat([low, high, key], 0)
    (bits,) = b.kernel(kernels.bits, generator, results=[(drawn, (count,))], count=count, dtype=drawn)
    moved = low + dims.ceildiv(count * drawn.itemsize, 16)
    after = [key, moved, high + b.cast(moved < low, UINT64)]
    return [b.concat(after[:words], 0), b.cast(b.reshape(bits, shape), dtype)]
