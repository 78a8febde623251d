"""Real FFTs whose length is a power of two. Each lane of a vector holds another row, so no butterfly shuffles."""

from typing import TYPE_CHECKING

import numpy as np

from unflow.backends.native.codegen.language import Int, Pointer, Val
from unflow.backends.native.kernels import loops, scalar
from unflow.backends.native.kernels.base import Kernel, Output, Row
from unflow.backends.native.schedule import Cost
from unflow.backends.native.tensors import Tensor, all_reshaped, merged
from unflow.core.dtypes import FLOAT32
from unflow.ir import dims

if TYPE_CHECKING:
    from unflow.backends.native.planner import Planner

Complex = tuple[Val, Val]


class RealTransform:
    """The even and odd samples go through one complex transform of half the length, and are then told apart."""

    def __init__(self, plan: Planner, signal: Tensor, length: int) -> None:
        self.signal, self.length = signal, length
        turns = np.exp(-2j * np.pi * np.arange(length // 2 + 1) / length).astype(np.complex64)
        self.turns = plan.constant(turns.view(np.float32))

    def emit(self, plan: Planner, value: Tensor, destination: Tensor) -> bool:
        length, bins, last = self.length, self.length // 2 + 1, len(self.signal.shape) - 1
        (extents, _), (signal,) = merged([self.signal], range(last), [last])
        rows = dims.product(extents)
        if not (outputs := all_reshaped((rows, bins), value, destination)):
            return False
        k = plan.kernel()
        lanes, padded = k.lanes, -(-bins // k.lanes) * k.lanes
        one, other = (k.scratch(FLOAT32, 2 * padded * lanes) for _ in range(2))
        with k.tasks(dims.ceildiv(rows, lanes)) as (task,):
            first = task * lanes
            count, filled = k.min(k.size(rows) - first, lanes), k.variable(0)
            with k.grid([0, *map(k.size, extents[1:])], first, first + count) as indices:
                row = Row(k, signal, indices)
                with k.loop(0, length, lanes) as at:
                    (other + (at * lanes + filled.get() * lanes)).store(row.at(at, lanes))
                filled.set(filled.get() + 1)
            self._turn_squares(k, other, one, length)
            for stage in range(length.bit_length() - 2):
                self._butterflies(k, one, other, 1 << stage)
                one, other = other, one
            self._untangle(k, one, other, padded)
            self._turn_squares(k, other, one, 2 * padded)
            with k.loop(0, count) as line:
                output = Output(k, outputs[0], outputs[1], [first + line])
                for at, mask in k.spans(0, bins, lanes):
                    parts = ((one + ((at + line + shift) * lanes)).load(lanes) for shift in (0, padded))
                    output.write(at, scalar.complex_of(*parts), mask)
        flops = rows * (5 * length * length.bit_length() // 2)
        moved = loops.traffic(signal) + loops.traffic(destination)
        plan.launch(k, dims.ceildiv(rows, lanes), Cost("real FFT", flops // lanes, flops, moved))
        return True

    @staticmethod
    def _turn_squares(k: Kernel, source: Pointer, target: Pointer, vectors: int) -> None:
        with k.loop(0, vectors * k.lanes, k.lanes**2) as at:
            k.run(loops.transposer(k.target), source + at, k.lanes, target + at, k.lanes, k.lanes, k.lanes)

    def _turned(self, k: Kernel, z: Complex, step: Int) -> Complex:
        turns = k.address(self.turns) + step * 2
        re, im = turns[0], turns[1]
        return k.fma(z[0], re, -(z[1] * im)), k.fma(z[0], im, z[1] * re)

    def _butterflies(self, k: Kernel, source: Pointer, target: Pointer, stride: int) -> None:
        """One radix-2 stage in Stockham's order, which needs no bit reversal."""
        half = self.length // 4
        with k.loop(0, half, stride) as base, k.loop(0, stride) as offset:
            a, b = _read(k, source, base + offset), _read(k, source, base + offset + half)
            _write(k, target, base * 2 + offset, (a[0] + b[0], a[1] + b[1]))
            _write(k, target, base * 2 + offset + stride, self._turned(k, (a[0] - b[0], a[1] - b[1]), base * 2))

    def _untangle(self, k: Kernel, source: Pointer, target: Pointer, padded: int) -> None:
        """Into a plane of real parts and one of imaginary parts."""
        half = self.length // 2
        with k.loop(0, half + 1) as bin_:
            a, b = _read(k, source, bin_ & (half - 1)), _read(k, source, (half - bin_) & (half - 1))
            odd = self._turned(k, (a[1] + b[1], b[0] - a[0]), bin_)
            is_real = (bin_ & (half - 1)).eq(0)
            (target + bin_ * k.lanes).store((a[0] + b[0] + odd[0]) * 0.5)
            (target + (bin_ + padded) * k.lanes).store(k.select(is_real, 0, (a[1] - b[1] + odd[1]) * 0.5))


def _read(k: Kernel, data: Pointer, index: Val) -> Complex:
    return (data + index * (2 * k.lanes)).load(k.lanes), (data + (index * 2 + 1) * k.lanes).load(k.lanes)


def _write(k: Kernel, data: Pointer, index: Val, z: Complex) -> None:
    (data + index * (2 * k.lanes)).store(z[0])
    (data + (index * 2 + 1) * k.lanes).store(z[1])
