"""Measures what this machine can do, as the scale to read a profile against."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from unflow.backends.native.codegen import sequencer, toolchain
from unflow.backends.native.codegen.language import Code, Routine
from unflow.backends.native.codegen.target import Target
from unflow.core.dtypes import FLOAT32, INT64
from unflow.runtime.native_code import Image, address_of

CHAINS, STEPS = 12, 10_000_000
STREAMED_FLOATS = 1 << 26  # far more than a cache holds
GAUGE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


class Limits(NamedTuple):
    flops_a_second: float
    bytes_a_second: float  # read from main memory
    ticks_a_second: float  # of the counter that profiles use


def measure(target: Target, threads: int) -> Limits:
    routines = _gauge(target, streams=False), _gauge(target, streams=True)
    linked = toolchain.build(routines, target)
    image = Image(np.frombuffer(linked.code, np.uint8), linked.imports)
    multiply, stream = (GAUGE(image.address + linked.offsets[routine.name]) for routine in routines)
    data = np.ones((threads, STREAMED_FLOATS // threads), np.float32)
    vectors = data.shape[1] // (CHAINS * target.lanes)
    start = time.perf_counter()
    ticks = multiply(address_of(data), STEPS) / (time.perf_counter() - start)

    def best(gauge: Callable[[int, int], int], steps: int) -> float:
        """Vectors a second, on all threads."""
        with ThreadPoolExecutor(threads) as pool:
            runs = [max(pool.map(lambda part: gauge(address_of(part), steps), data)) for _ in range(5)]
        return threads * steps * CHAINS * ticks / min(runs)

    return Limits(best(multiply, STEPS) * 2 * target.lanes, best(stream, vectors) * 4 * target.lanes, ticks)


def _gauge(target: Target, streams: bool) -> Routine:
    """Gives the ticks that so many steps took, each of which multiplies, or reads, a number of vectors."""
    k = Code(target, [[FLOAT32], INT64], INT64)
    data, steps = k.parameters
    began, factor = sequencer.ticks(k), data.load(k.lanes)
    sums = [k.variable((data + chain * k.lanes).load(k.lanes)) for chain in range(CHAINS)]
    with k.loop(0, steps) as step:
        for chain, total in enumerate(sums):
            other = (data + (step * CHAINS + chain) * k.lanes).load(k.lanes) if streams else factor
            total.set(k.fma(other, factor, total.get()))
    for chain, total in enumerate(sums):
        (data + chain * k.lanes).store(k.min(total.get(), 1))
    k.ret(sequencer.ticks(k) - began)
    return k.finish()
