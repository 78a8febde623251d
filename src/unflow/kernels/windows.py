"""Convolution and pooling over channels-last arrays, one filter tap at a time."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from unflow.core.dtypes import Array

Index = tuple[slice, ...]


def taps(
    extent: Sequence[int],
    size: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[int],
) -> Iterator[tuple[tuple[int, ...], Index, Index]]:
    """For each tap: its position, the part of the image that it reads, and the outputs that it reaches."""
    for axes in itertools.product(*map(_axis_taps, extent, size, window, strides, dilations, padding)):
        tap, read, reached = zip(*axes) if axes else ((), (), ())
        yield tap, (slice(None), *read), (slice(None), *reached)


def _axis_taps(
    limit: int, count: int, window: int, stride: int, dilation: int, pad: int
) -> Iterator[tuple[int, slice, slice]]:
    """Only the taps that can meet the image, however large the window."""
    for at in range(max(0, (pad - (count - 1) * stride) // dilation), min(window, (limit + pad) // dilation + 1)):
        offset = at * dilation - pad
        first, stop = max(0, -(offset // stride)), min(count, (limit - 1 - offset) // stride + 1)
        if first < stop:
            yield at, slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride), slice(first, stop)


def mix_channels(x: Array, weights: Array) -> Array:
    """`x[..., groups * inputs]` times `weights[inputs, groups * outputs]`, group by group."""
    inputs, outputs = weights.shape
    groups = x.shape[-1] // inputs
    if groups == 1:
        return (x.reshape(-1, inputs) @ weights).reshape(*x.shape[:-1], outputs)
    if inputs == 1:
        return (x if outputs == groups else np.repeat(x, outputs // groups, -1)) * weights[0]
    grouped = x.reshape(-1, groups, inputs).transpose(1, 0, 2) @ weights.reshape(inputs, groups, -1).transpose(1, 0, 2)
    return grouped.transpose(1, 0, 2).reshape(*x.shape[:-1], outputs)
