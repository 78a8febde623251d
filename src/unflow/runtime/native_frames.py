"""Works out a native cluster's sizes, memory and frame for the shapes of its inputs."""

import ctypes
import math
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from unflow.core import limits
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.ir import dims
from unflow.ir.dims import Atom
from unflow.ir.types import TensorType
from unflow.runtime import native_abi as abi
from unflow.runtime.native_code import POOL, address_of

HUGE_PAGE = 2 << 20
SKEW = 320  # bytes between buffers, so that equal sizes do not put them in the same cache sets
CHUNK_OVERHEAD = 0.03  # the share of a chunk's time that may go into starting it
CYCLES_AT_ONCE = 200_000_000
SMALLEST_SPLIT = 24_000  # cycles


class Sizing(NamedTuple):
    """A frame whose slots of the arena are still offsets."""

    frame: Array
    nbytes: int
    scratch: int


class Layout(NamedTuple):
    sizes: dict[Atom, int]
    results: list[tuple[int, ...]]
    whole: Sizing
    chunks: tuple[Sizing, ...] = ()  # if the batch is split: a full chunk and the last one
    chunk_size: int = 0

    @property
    def nbytes(self) -> int:
        return self.whole.nbytes + self.whole.scratch * int(self.whole.frame[abi.THREADS])


class Arena:
    def __init__(self, nbytes: int) -> None:
        if nbytes > limits.MAX_TENSOR_BYTES:
            raise LimitError(f"the call needs {nbytes:,} bytes; the limit is {limits.MAX_TENSOR_BYTES:,}")
        alignment = HUGE_PAGE if nbytes >= HUGE_PAGE // 2 else mmap.PAGESIZE
        self.nbytes = _rounded(nbytes, alignment)
        try:
            self._memory = mmap.mmap(-1, self.nbytes + alignment, mmap.MAP_PRIVATE)
        except OSError:
            raise LimitError(f"out of memory: the call needs {nbytes:,} bytes") from None
        self.address = _rounded(address_of(np.frombuffer(self._memory, np.uint8)), alignment)
        if alignment == HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # not every kernel has them
                self._memory.madvise(mmap.MADV_HUGEPAGE)


def lay_out(payload: dict[str, Any], arrays: Sequence[Array], threads: int) -> Layout | None:
    """None if the arrays do not have the parameters' shapes."""
    sizes: dict[Atom, int] = {payload["threads"].atom: threads}
    shown = [(type.sizes, type.measure(array)) for type, array in zip(payload["parameters"], arrays)]
    for wanted, given in shown:
        sizes.update((symbol, size) for symbol, size in zip(map(dims.as_symbol, wanted), given) if symbol)
    if any(len(wanted) != len(given) for wanted, given in shown):
        return None
    known = dict(sizes)
    if any(tuple(dims.evaluate(size, known) for size in wanted) != given for wanted, given in shown):
        return None
    whole = _sizing(payload, known)
    results = [tuple(dims.evaluate(size, known) for size in type.shape) for type in payload["results"]]
    for shape, type in zip(results, payload["results"]):
        limits.check_tensor_size(shape, type.dtype.itemsize)
    layout = Layout(sizes, results, whole)
    if chunk := _chunk_size(payload, known, threads):
        try:
            return _split(payload, layout, chunk)
        except InvalidArgumentError:  # the model minds how large its batch is
            pass
    return layout


def _sizing(payload: dict[str, Any], known: dict[Atom, int]) -> Sizing:
    for check, origin in payload["requirements"]:
        if not dims.evaluate(check.condition, known):
            error = check.map_sizes(lambda size: dims.evaluate(size, known)).error()
            raise error.add_context(*(origin.trail() if origin else ()))
    frame = payload["template"].tolist()
    for register, size in payload["sizes"]:
        frame[register] = dims.evaluate(size, known)
    offset = 0
    for register, members in payload["slots"]:
        frame[register] = offset
        offset += _rounded(max(0, *(dims.evaluate(size, known) for size in members))) + SKEW
    frame[abi.THREADS] = known[payload["threads"].atom]
    scratch = _rounded(max(dims.evaluate(size, known) for size in payload["scratch"])) + SKEW
    try:
        return Sizing(np.array(frame, np.int64), offset, scratch)
    except OverflowError:
        raise LimitError("a size in the model does not fit in 64 bits") from None


def _chunk_size(payload: dict[str, Any], known: dict[Atom, int], threads: int) -> int:
    """The smallest that is efficient and gives each thread the same work; 0 if the batch should stay whole."""
    if payload["batch"] is None:
        return 0
    symbol, overhead, steps = payload["batch"]
    batch, cycles = known[symbol.atom], sum(dims.evaluate(size, known) for size in steps)
    if batch < 2 or cycles < SMALLEST_SPLIT:
        return 0
    affordable = int(cycles * CHUNK_OVERHEAD / max(dims.evaluate(overhead, known), 1))
    for rounds in range(max(1, min(affordable, batch) // threads), 0, -1):
        chunk = -(-batch // (rounds * threads))
        longest = -(-batch // (chunk * threads)) * chunk
        if chunk < batch and longest * threads <= 1.1 * batch:
            return chunk
    return 0


def _split(payload: dict[str, Any], layout: Layout, chunk: int) -> Layout:
    symbol, _, steps = payload["batch"]
    batch = layout.sizes[symbol.atom]
    count = -(-batch // chunk)
    alone = [layout.sizes | {payload["threads"].atom: 1, symbol.atom: n} for n in (chunk, batch - (count - 1) * chunk)]
    chunks = tuple(_sizing(payload, known) for known in alone)
    frame = layout.whole.frame
    cycles = sum(dims.evaluate(size, alone[0]) for size in steps)
    frame[abi.CHUNKS], frame[abi.CHUNKS_AT_ONCE] = count, frame[abi.THREADS] * max(1, CYCLES_AT_ONCE // max(cycles, 1))
    own = _rounded(frame.nbytes) + max(sizing.nbytes + sizing.scratch for sizing in chunks)
    return layout._replace(whole=Sizing(frame, 0, _rounded(own, mmap.PAGESIZE)), chunks=chunks, chunk_size=chunk)


class Call:
    """A frame with real addresses, and the tables that it points to."""

    __slots__ = ("_arena", "_tables", "address", "frame", "layout", "results")

    def __init__(
        self,
        payload: dict[str, Any],
        layout: Layout,
        forms: Sequence[tuple[tuple[int, ...], DType]],
        arena: Arena,
        image: int,
        ticks: int,
    ) -> None:
        self.layout, self.results, self._arena = layout, forms[len(payload["parameters"]) :], arena
        slots = [register for register, _ in payload["slots"]]
        described = [word for shape, dtype in forms for word in (id(dtype), len(shape), *shape)]
        self._tables = [np.array([id(np.ndarray), len(forms), *described], np.int64)]

        def placed(sizing: Sizing, start: int) -> Array:
            frame = sizing.frame.copy()
            frame[slots] += start
            for register, array in payload["constants"]:
                frame[register] = address_of(array)
            frame[abi.CODE], frame[abi.IMAGE], frame[abi.POOL] = address_of(payload["code"]), image, POOL.address
            frame[abi.SCRATCH], frame[abi.SCRATCH_BYTES] = start + sizing.nbytes, sizing.scratch
            frame[abi.EXPECTED], frame[abi.PROFILE] = address_of(self._tables[0]), ticks
            frame[abi.BYTES_TYPE] = id(bytes)
            return frame

        self.frame = placed(layout.whole, arena.address)
        if layout.chunks:
            by_thread, by_chunk = np.zeros((2, len(self.frame)), np.int64)
            by_thread[[*slots, abi.SCRATCH]] = -1
            for n, (type, (shape, dtype)) in enumerate(zip((*payload["parameters"], *payload["results"]), forms)):
                if isinstance(type, TensorType) and type.shape[:1] == payload["batch"][:1]:
                    by_chunk[abi.HEADER + n] = layout.chunk_size * math.prod(shape[1:]) * dtype.itemsize
            frames = [placed(sizing, arena.address + _rounded(self.frame.nbytes)) for sizing in layout.chunks]
            self._tables.append(np.concatenate([[len(self.frame)], *frames, by_thread, by_chunk]))
            self.frame[abi.CHUNKING] = address_of(self._tables[1])
        self.address = ctypes.c_void_p(address_of(self.frame))


def _rounded(size: int, multiple: int = 64) -> int:
    return -(-size // multiple) * multiple
