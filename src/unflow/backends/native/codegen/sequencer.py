"""The generated interpreter that calls a cluster's kernels in order, and the entry point that Python calls.

Since the order is data, compiling takes time only for the kernels that differ, however long the graph.
"""

from functools import cache

import numpy as np

from unflow.backends.native.codegen import pool
from unflow.backends.native.codegen.language import Code, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.core.dtypes import INT32, INT64, UINT8
from unflow.runtime import native_abi as abi

WORTH_SHARING = 12_000  # cycles
CYCLES_BETWEEN_PAUSES = 200_000_000
CYCLES_AN_INSTRUCTION = 50

# Words into CPython's and NumPy's objects, whose layouts are part of their C interfaces.
OBJECT_WORDS = object.__basicsize__ // 8
TYPE = OBJECT_WORDS - 1
TUPLE_ITEMS = tuple.__basicsize__ // 8
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, _, _, ARRAY_DTYPE, ARRAY_FLAGS = range(OBJECT_WORDS, OBJECT_WORDS + 7)
C_CONTIGUOUS = np.empty((2, 2)).flags.num & ~np.empty((2, 2), order="F").flags.num


@cache
def _execute(target: Target) -> Routine:
    """Runs instructions until they stop, fail, or have used the cycles that it was given."""
    k = Code(target, [[INT64], INT64], INT64)
    frame, allowed = k.parameters
    code, arguments = frame[abi.CODE].pointer(INT32), k.stack(INT64, abi.MAX_ARGUMENTS)
    position, budget = k.variable(frame[abi.RESUME]), k.variable(allowed)
    with k.repeat():
        here = position.get()
        with k.when(budget.get() < 0):
            frame[abi.RESUME] = here
            k.ret(abi.PAUSED)
        budget.set(budget.get() - CYCLES_AN_INSTRUCTION)
        words = code + here
        a, b, c, d = (words[n].to(INT64) for n in range(1, 5))
        for instruction in k.cases(words[0], range(abi.FAIL + 1)):
            if instruction == abi.STOP:
                k.ret(abi.DONE)
            elif instruction == abi.CALL:
                with k.loop(0, d) as n:
                    arguments[n] = frame[words[n * 2 + 5].to(INT64)] + frame[words[n * 2 + 6].to(INT64)]
                _call(k, frame, here, arguments, a, b, c)
                budget.set(budget.get() - frame[c])
                position.set(here + d * 2 + 5)
            elif instruction == abi.MULTIPLY_ADD:
                frame[a] = frame[b] * frame[c] + frame[d]
                position.set(here + 5)
            elif instruction == abi.LOAD:
                address = frame[b] + frame[c]
                for size in k.cases(d, (1, 4)):
                    frame[a] = address.pointer(UINT8 if size == 1 else INT32).load().to(INT64)
                position.set(here + 5)
            elif instruction == abi.JUMP_UNLESS:
                position.set(k.select(frame[a].eq(0), b, here + 3))
            elif instruction == abi.JUMP_IF_EQUAL:
                position.set(k.select(frame[a].eq(frame[b]), c, here + 4))
            else:
                frame[abi.FAILED] = a
                k.ret(abi.FAULT)
    return k.finish()


def ticks(k: Code) -> Val:
    """A steady counter."""
    if k.target.is_x86:
        return k.call("llvm.readcyclecounter", INT64, 1)
    return k.emit(INT64, 1, 'call i64 @llvm.read_volatile_register.i64(metadata !{!"cntvct_el0"})')


def _call(k: Code, frame: Pointer, here: Val, arguments: Pointer, offset: Val, tasks: Val, cycles: Val) -> None:
    kernel, count, profile, began = frame[abi.IMAGE] + offset, frame[tasks], frame[abi.PROFILE], k.variable(0)
    with k.when(profile.ne(0)):
        began.set(ticks(k))
    shared = (frame[cycles] >= WORTH_SHARING) & (count > 1) & (frame[abi.THREADS] > 1)
    with k.when(shared):
        k.run(pool.share_out(k.target), kernel, arguments, 0, count, frame)
    with k.when(~shared & (count > 0)):
        pool.call_kernel(k, kernel, arguments, 0, count, frame, 0)
    with k.when(profile.ne(0)):
        (profile.pointer(INT64) + here).atomic("add", ticks(k) - began.get())
    with k.when(frame[abi.FAILED].ne(0)):
        k.ret(abi.FAULT)


@cache
def run_chunks(target: Target) -> Routine:
    """A kernel whose tasks are chunks of the batch. Its scratch memory holds a frame, and then an arena."""
    k = Code(target, [[INT64], INT64, INT64, [INT64], [INT64]])
    _, start, stop, own, frame = k.parameters
    tables = frame[abi.CHUNKING].pointer(INT64)
    length, displacement = tables[0], own.address - frame[abi.SCRATCH]
    with k.loop(start, stop) as chunk:
        template = tables + (k.select((chunk + 1).eq(frame[abi.CHUNKS]), length, 0) + 1)
        by_thread, by_chunk = tables + (length * 2 + 1), tables + (length * 3 + 1)
        with k.loop(0, length) as n:
            own[n] = template[n] + (displacement & by_thread[n])
        with k.loop(abi.HEADER, frame[abi.EXPECTED].pointer(INT64)[1] + abi.HEADER) as n:
            own[n] = frame[n] + by_chunk[n] * chunk
        with k.when(k.run(_execute(target), own, 2**62).ne(abi.DONE)):
            frame[abi.FAILED], frame[abi.DETAIL] = own[abi.FAILED], own[abi.DETAIL]
    return k.finish()


@cache
def entry(target: Target) -> Routine:
    """Takes a frame and a tuple of the input and result arrays, which must be as the frame expects."""
    k = Code(target, [[INT64], [INT64]], INT64)
    frame, arrays = k.parameters
    expected = frame[abi.EXPECTED].pointer(INT64)
    array_type, count, cursor = expected[0], expected[1], k.variable(2)
    with k.loop(0, count) as n:
        array, wanted = arrays[n + TUPLE_ITEMS].pointer(INT64), expected + cursor.get()
        _mismatch_if(k, array[TYPE].ne(array_type))
        rank, flags = ((array + field).of(INT32).load().to(INT64) for field in (ARRAY_RANK, ARRAY_FLAGS))
        _mismatch_if(k, array[ARRAY_DTYPE].ne(wanted[0]) | rank.ne(wanted[1]) | (flags & C_CONTIGUOUS).eq(0))
        with k.loop(0, rank) as axis:
            _mismatch_if(k, array[ARRAY_SHAPE].pointer(INT64)[axis].ne(wanted[axis + 2]))
        frame[n + abi.HEADER] = array[ARRAY_DATA]
        cursor.set(cursor.get() + rank + 2)

    callers, mode = frame[abi.POOL].pointer(INT64) + abi.CALLERS, pool.flush_denormals(k)
    callers.atomic("add", 1)
    status, chunks = k.variable(abi.DONE), frame[abi.CHUNKS]
    with k.when(chunks.eq(0)):
        status.set(k.run(_execute(target), frame, CYCLES_BETWEEN_PAUSES))
    with k.when(chunks.ne(0)):
        start = frame[abi.RESUME]
        frame[abi.RESUME] = stop = k.min(start + frame[abi.CHUNKS_AT_ONCE], chunks)
        k.run(pool.share_out(target), k.address_of(run_chunks(target)), frame, start, stop, frame)
        status.set(k.select(frame[abi.FAILED].ne(0), abi.FAULT, k.select(stop < chunks, abi.PAUSED, abi.DONE)))
    callers.atomic("add", -1)
    pool.set_mode(k, mode)
    with k.when(status.get().ne(abi.PAUSED)):
        frame[abi.RESUME] = 0
    k.ret(status.get())
    return k.finish()


def _mismatch_if(k: Code, condition: Val) -> None:
    with k.when(condition):
        k.ret(abi.MISMATCH)
