"""What Python and generated code agree on: the frame of a call, the thread pool, and the instructions between kernels.

A kernel is `void(int64 *arguments, int64 start, int64 stop, byte *scratch, int64 *frame)`. It does the tasks from
`start` to `stop`, and reports a failed check in the frame.
"""

# A frame is an int64 vector: this header, and then the program's registers.
(
    ZERO,
    CODE,  # the instructions
    IMAGE,  # the kernels
    POOL,
    THREADS,
    SCRATCH,
    SCRATCH_BYTES,  # for each thread
    RESUME,  # the next instruction, or the next chunk
    FAILED,  # the number of the check that failed, from 1
    DETAIL,  # the value that failed it
    EXPECTED,  # the count of arrays, then for each its dtype object, its rank and its sizes
    PROFILE,  # if not zero, where the ticks of each instruction add up
    CHUNKS,  # if not zero, the batch is split in so many, each run on one thread with a frame of its own
    CHUNKING,  # the length of a frame, then frames for a full and for the last chunk, steps by thread and by chunk
    CHUNKS_AT_ONCE,
    BYTES_TYPE,  # the address of Python's `bytes`
    HEADER,  # the addresses of the inputs and results come first
) = range(17)

DONE, PAUSED, MISMATCH, FAULT = range(4)  # a call pauses now and then, so that Python sees signals and deadlines
NOT_BYTES = -1  # in FAILED: a string input holds another kind of object

# Instructions are int32 words; their operands are registers, unless they are targets or checks.
(
    STOP,
    CALL,  # kernel, tasks, cycles, count, then for each argument two registers to add
    MULTIPLY_ADD,  # result, a, b, c
    LOAD,  # result, two registers that add up to an address, bytes (1 or 4)
    JUMP_UNLESS,  # condition, target
    JUMP_IF_EQUAL,  # a, b, target
    FAIL,  # check
) = range(7)

MAX_ARGUMENTS = 1024
MAX_THREADS = 256

# The pool is an int64 vector. What different threads write is 128 bytes apart.
LINE = 16
EPOCH = 0  # odd while a job is open
JOB_KERNEL, JOB_ARGUMENTS, JOB_FRAME, JOB_THREADS, JOB_GRAIN = range(1, 6)
ACTIVE = LINE  # workers inside the job
SLEEPERS = 2 * LINE
WAKE_READ, WAKE_WRITE, STARTED = range(2 * LINE + 1, 2 * LINE + 4)
OWNER, CALLERS = 3 * LINE, 3 * LINE + 1
SHARES = 4 * LINE  # for each thread, a line with its next task and its last
POOL_WORDS = SHARES + MAX_THREADS * LINE
