"""The thread pool, as generated code.

Each thread starts on its own share of a job's tasks, whose data is in its cache from the step before, and then helps
with the others'. The caller therefore never waits for a worker to wake, only for tasks under way.
"""

from functools import cache

from unflow.backends.native.codegen.language import Code, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.core.dtypes import INT32, INT64, UINT8
from unflow.runtime import native_abi as abi

SPINS_BEFORE_SLEEP = 30_000
SPINS_BEFORE_YIELD = 4_000
GRAINS_A_SHARE = 8
FLUSH_DENORMALS = 0x8040  # in MXCSR, as TensorFlow sets it


def flush_denormals(k: Code) -> Pointer | None:
    """Gives where the former mode is kept."""
    if not k.target.is_x86:
        return None
    modes = k.stack(INT32, 2)
    k.call("llvm.x86.sse.stmxcsr", None, 1, modes)
    modes[1] = modes[0] | FLUSH_DENORMALS
    set_mode(k, modes + 1)
    return modes


def set_mode(k: Code, mode: Pointer | None) -> None:
    if mode is not None:
        k.call("llvm.x86.sse.ldmxcsr", None, 1, mode)


def call_kernel(
    k: Code, kernel: Val, arguments: Pointer, start: Val | int, stop: Val, frame: Pointer, thread: Val | int
) -> None:
    scratch = (frame[abi.SCRATCH] + frame[abi.SCRATCH_BYTES] * thread).pointer(UINT8)
    k.call(kernel.pointer(UINT8), None, 1, arguments, start, stop, scratch, frame)


def _pause(k: Code) -> None:
    if k.target.is_x86:
        k.call("llvm.x86.sse2.pause", None, 1)
    else:
        k.call("llvm.aarch64.isb", None, 1, k.const(15, INT32))


@cache
def _take_part(target: Target) -> Routine:
    k = Code(target, [[INT64], INT64])
    pool, thread = k.parameters
    threads, grain = pool[abi.JOB_THREADS], pool[abi.JOB_GRAIN]
    kernel, arguments, frame = pool[abi.JOB_KERNEL], pool[abi.JOB_ARGUMENTS], pool[abi.JOB_FRAME]
    with k.loop(thread, thread + threads) as turn:
        share = pool + (k.select(turn < threads, turn, turn - threads) * abi.LINE + abi.SHARES)
        end = share[1]
        with k.repeat() as exhausted:
            k.jump(exhausted, share.atomic_load() >= end)
            start = share.atomic("add", grain)
            k.jump(exhausted, start >= end)
            call_kernel(
                k, kernel, arguments.pointer(INT64), start, k.min(start + grain, end), frame.pointer(INT64), thread
            )
    return k.finish()


@cache
def worker(target: Target) -> Routine:
    """The life of a pool thread."""
    k = Code(target, [[INT64]])
    (pool,) = k.parameters
    flush_denormals(k)
    thread = (pool + abi.STARTED).atomic("add", 1) + 1
    seen, spins, token = k.variable(0), k.variable(SPINS_BEFORE_SLEEP), k.stack(UINT8, 1)
    with k.repeat():
        epoch = (pool + abi.EPOCH).atomic_load()
        with k.when(epoch.ne(seen.get()) & (epoch & 1).eq(1)):
            seen.set(epoch)
            (pool + abi.ACTIVE).atomic("add", 1)
            # The job stays as it is while anyone is active, if it was still open after that was said.
            with k.when((pool + abi.EPOCH).atomic_load().eq(epoch)), k.when(thread < pool[abi.JOB_THREADS]):
                k.run(_take_part(target), pool, thread)
                spins.set(0)
            (pool + abi.ACTIVE).atomic("add", -1)
        _pause(k)
        spins.set(spins.get() + 1)
        with k.when(spins.get() > SPINS_BEFORE_SLEEP):
            # A wake-up missed just here costs the help with one job, and nothing else.
            (pool + abi.SLEEPERS).atomic("add", 1)
            k.call("read", INT64, 1, pool[abi.WAKE_READ].to(INT32), token, 1)
            spins.set(0)
    return k.finish()


@cache
def share_out(target: Target) -> Routine:
    """Runs a kernel's tasks on the pool, or on this thread alone if other callers need the cores."""
    k = Code(target, [INT64, [INT64], INT64, INT64, [INT64]])
    kernel, arguments, start, stop, frame = k.parameters
    pool, tasks = frame[abi.POOL].pointer(INT64), stop - start
    threads = k.min(frame[abi.THREADS] - (pool + abi.CALLERS).atomic_load() + 1, tasks)
    with k.when(threads > 1), k.when((pool + abi.OWNER).atomic("xchg", 1).eq(0)):
        with k.loop(0, threads) as thread:
            share = pool + (thread * abi.LINE + abi.SHARES)
            share[0], share[1] = start + tasks * thread // threads, start + tasks * (thread + 1) // threads
        pool[abi.JOB_KERNEL], pool[abi.JOB_ARGUMENTS], pool[abi.JOB_FRAME] = kernel, arguments.address, frame.address
        pool[abi.JOB_THREADS], pool[abi.JOB_GRAIN] = threads, k.max(tasks // (threads * GRAINS_A_SHARE), 1)
        epoch = pool[abi.EPOCH]
        (pool + abi.EPOCH).atomic_store(epoch + 1, "release")
        with k.when((pool + abi.SLEEPERS).atomic_load() > 0):
            sleepers = k.min((pool + abi.SLEEPERS).atomic("xchg", 0), abi.MAX_THREADS)
            k.call("write", INT64, 1, pool[abi.WAKE_WRITE].to(INT32), pool, sleepers)
        k.run(_take_part(target), pool, 0)
        (pool + abi.EPOCH).atomic_store(epoch + 2)
        spins = k.variable(0)
        with k.repeat() as finished:
            k.jump(finished, (pool + abi.ACTIVE).atomic_load().eq(0))
            _pause(k)
            spins.set(spins.get() + 1)
            with k.when(spins.get() > SPINS_BEFORE_YIELD):
                k.call("sched_yield", INT32, 1)
        (pool + abi.OWNER).atomic_store(0, "release")
        k.ret()
    call_kernel(k, kernel, arguments, start, stop, frame, 0)
    return k.finish()
