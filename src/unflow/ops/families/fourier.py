"""Fourier transforms, one axis at a time."""

import re
from collections.abc import Sequence

from unflow.core.errors import InvalidArgumentError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Size
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

RANKS = ("", "2D", "3D")


@lowers(*(f"{kind}{rank}" for kind in ("FFT", "IFFT") for rank in RANKS))
def complex_fft(b: Lowering, x: Value, *, op: str) -> Value:
    axes = _last_axes(x, op)
    return _transform(b, "ifft" if "IFFT" in op else "fft", x, axes, [x.shape[axis] for axis in axes])


@lowers(*(f"{kind}{rank}" for kind in ("RFFT", "IRFFT") for rank in RANKS))
def real_fft(b: Lowering, x: Value, fft_length: Value, *, op: str) -> Value:
    axes = _last_axes(x, op)
    lengths = b.dims(b.with_shape(fft_length, [len(axes)]))
    return _transform(b, "irfft" if op.startswith("I") else "rfft", x, axes, lengths)


@lowers("FFTND", "IFFTND", "RFFTND", "IRFFTND")
def any_fft(b: Lowering, x: Value, fft_length: Value, axes: Value, *, op: str) -> Value:
    chosen = [b.axis(axis, x.rank) for axis in b.ints(axes)]
    if not chosen or len(set(chosen)) < len(chosen):
        raise InvalidArgumentError(f"cannot transform along the axes {chosen}")
    return _transform(b, op[:-2].lower(), x, chosen, b.dims(b.with_shape(fft_length, [len(chosen)])))


def _last_axes(x: Value, op: str) -> range:
    count = int(re.sub(r"\D", "", op) or 1)
    if x.rank < count:
        raise InvalidArgumentError(f"the input must have at least {count} axes, but it is {x.type}")
    return range(x.rank - count, x.rank)


def _transform(b: Lowering, kind: str, x: Value, axes: Sequence[int], lengths: Sequence[Size]) -> Value:
    """A real transform is real along the last of the axes, which comes first going forward and last going back."""
    kinds = [kind.replace("r", "")] * (len(axes) - 1) + [kind]
    steps = list(zip(kinds, axes, lengths))
    for step, axis, length in steps if kind.startswith("i") else reversed(steps):
        b.require(dims.nonnegative(length), "fft_length {} must not be negative", tuple(lengths))
        wanted, have = length // 2 + 1 if step == "irfft" else length, x.shape[axis]
        fits = dims.nonnegative(have - wanted) | dims.equal(have, 0)
        b.require(fits, "axis {} of {} is too short for a transform of length {}", axis, x.shape, length)
        x = b.move_axis(x, axis, -1)
        x = b.zeros((*x.shape[:-1], wanted), x.dtype) if have == 0 else b.slice_axis(x, -1, 0, wanted)
        x = b.move_axis(b.emit(p.FFT(step, length), x), -1, axis)
    return x
