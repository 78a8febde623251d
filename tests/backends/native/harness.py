"""Runs a function of the IR natively, in several ways, and compares with the host."""

import ctypes
import mmap
import zlib

import numpy as np

from unflow.backends.native.backend import Native
from unflow.backends.native.codegen.target import TARGETS
from unflow.compiler.pipeline import passes_for
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.types import TensorType
from unflow.runtime import machine
from unflow.runtime import native_abi as abi
from unflow.runtime.interpreter import Host, Interpreter
from unflow.runtime.native import Cluster, Context
from unflow.runtime.native_code import address_of

RUNNABLE = [
    name
    for name, needed in machine.INSTRUCTION_SETS.items()
    if name in TARGETS and all(map(machine.features.get, needed))
]


def normal(*shape, scale=1.0):
    return np.asarray(
        np.random.default_rng(zlib.crc32(repr(shape).encode())).standard_normal(shape) * scale, np.float32
    )


def trace(build, arrays, free=()):
    """The sizes at the axes in `free` are symbols, the same where they are equal."""
    b, symbols = Builder(), {}
    shapes = [
        tuple(
            symbols.setdefault((axis, size), dims.symbol()) if axis in free else size
            for axis, size in enumerate(x.shape)
        )
        for x in arrays
    ]
    results = build(b, *(b.parameter(TensorType(x.dtype, s), dims.symbols_of(s)) for x, s in zip(arrays, shapes)))
    return b.finish(results if isinstance(results, (tuple, list)) else [results])


def compiled(function, target=RUNNABLE[0]):
    """Without the portable passes, so that the kernels get the function as it is written. It must be one cluster."""
    for name, run in passes_for(Native(TARGETS[target])):
        function = run(function) if name in ("decompose", "prepare", "cluster") else function
    assert [type(node.primitive) for node in function.nodes] == [p.Compiled], function
    return function


def kernels_of(function):
    return [step[1] for step in function.nodes[0].primitive.payload["steps"]]


def assert_close(actual, expected, tolerance):
    """Floats within a share of the largest result."""
    for have, want in zip(actual, expected, strict=True):
        assert (have.dtype, have.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(have, want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=0))
        else:
            np.testing.assert_array_equal(have, want)


def check(build, *arrays, free=(), target=RUNNABLE[0], tolerance=1e-5):
    function = trace(build, arrays, free)
    expected = Interpreter(function, Host())(arrays)
    function = compiled(function, target)
    for threads in (1, 2, 3):
        assert_close(Interpreter(function, Host(threads=threads))(arrays), expected, tolerance)
    for at_end in (True, False):
        assert_close(guarded_run(function, arrays, at_end), expected, tolerance)
    return function


def guarded(nbytes, at_end):
    """Bytes that begin, or end, right at a page that no code may touch. They read as NaN."""
    page = mmap.PAGESIZE
    size = -(-nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    memory[:] = 0xFF
    for offset in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address_of(memory) + offset), ctypes.c_size_t(page), 0) == 0
    start = page + size - nbytes if at_end else page
    return memory[start : start + nbytes] if nbytes else memory[start:][:0]


def relocated(function, arrays, place, threads=1):
    """A cluster's call with every buffer in memory from `place(nbytes)`; its arrays; and the function's results."""
    (node,) = function.nodes
    cluster = Cluster({**node.primitive.payload, "batch": None}, Host(threads=threads))
    payload, given = cluster.payload, dict(zip(function.parameters, arrays))

    def copied(array):
        copy = place(array.nbytes).view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    inputs = [copied(given[value]) for value in node.inputs]
    call = cluster._prepared(Context(), inputs)
    results = [copied(np.zeros(*form)) for form in call.results]
    known = dict(call.layout.sizes)
    buffers = {register: copied(array) for register, array in [*payload["constants"], (abi.CODE, payload["code"])]}
    for register, sizes in [*payload["slots"], (abi.SCRATCH, payload["scratch"])]:
        buffers[register] = place(max(0, *(dims.evaluate(size, known) for size in sizes)))
    for register, buffer in [*buffers.items(), *enumerate([*inputs, *results], abi.HEADER)]:
        call.frame[register] = address_of(buffer)
    made = dict(zip(node.outputs, results))
    return cluster, call, (*inputs, *results), [made[value] for value in function.results], buffers


def guarded_run(function, arrays, at_end=True):
    cluster, call, everything, results, _buffers = relocated(function, arrays, lambda nbytes: guarded(nbytes, at_end))
    assert cluster._finish(call, everything, cluster._entry(call.address, everything), None)
    return [result.copy() for result in results]
