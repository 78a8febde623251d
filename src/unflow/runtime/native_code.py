"""Maps generated code into the process, and keeps the threads that help to run it."""

import ctypes
import mmap
import os
import threading
import weakref
from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import UnsupportedError
from unflow.runtime import native_abi as abi

ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)

_process = ctypes.CDLL(None, use_errno=True)  # with the C and maths libraries


def address_of(array: Array) -> int:
    return array.ctypes.data


def aligned(nbytes: int, alignment: int = 128) -> Array:
    """Zeros that take memory only once they are written."""
    raw = np.zeros(nbytes + alignment, np.uint8)
    start = -address_of(raw) % alignment
    return raw[start : start + nbytes]


class Image:
    def __init__(self, code: Array, imports: dict[str, int]) -> None:
        self._memory = np.frombuffer(mmap.mmap(-1, len(code), mmap.MAP_PRIVATE), np.uint8)
        self._memory[:] = code
        for name, offset in imports.items():
            self._memory[offset : offset + 8].view(np.uint64)[0] = _c_function(name)
        self.address = address_of(self._memory)
        start, size = ctypes.c_void_p(self.address), ctypes.c_size_t(len(code))
        # On Arm, the kernel also makes the instruction cache agree with a page that becomes executable.
        if _process.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            reason = os.strerror(ctypes.get_errno())
            raise UnsupportedError(f"this system does not let generated code run ({reason}); use backend='numpy'")


def _c_function(name: str) -> int:
    library = _process if hasattr(_process, name) else ctypes.CDLL("libm.so.6")
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


_images: weakref.WeakValueDictionary[bytes, Image] = weakref.WeakValueDictionary()


def image_of(payload: dict[str, Any]) -> Image:
    """The clusters of a program share one."""
    code = payload["image"].tobytes()
    return _images.get(code) or _images.setdefault(code, Image(payload["image"], payload["imports"]))


class Pool:
    """One for the process. Its threads are the C library's, hold no Python state, and sleep when there is no work."""

    def __init__(self) -> None:
        self.words = aligned(abi.POOL_WORDS * 8).view(np.int64)
        self.address = address_of(self.words)
        self._worker: tuple[Image, int] | None = None  # the code that the threads run
        self._forget_threads()
        os.register_at_fork(after_in_child=self._after_fork)

    def grow(self, threads: int, image: Image, worker: int) -> None:
        with self._lock:
            if self._threads == 1 < threads:
                self.words[[abi.WAKE_READ, abi.WAKE_WRITE]] = os.pipe()
                self._worker = self._worker or (image, worker)
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # the threads outlive even the interpreter
            while self._threads < threads and self._worker is not None:
                start, handle = ctypes.c_void_p(self._worker[0].address + self._worker[1]), ctypes.c_void_p()
                if _process.pthread_create(ctypes.byref(handle), None, start, ctypes.c_void_p(self.address)):
                    return  # the others take over its share
                self._threads += 1

    def _forget_threads(self) -> None:
        self.words[:] = 0
        self._threads, self._lock = 1, threading.Lock()

    def _after_fork(self) -> None:
        threads, pipe = self._threads, self.words[[abi.WAKE_READ, abi.WAKE_WRITE]].tolist()
        self._forget_threads()
        if self._worker is not None and threads > 1:
            for descriptor in pipe:
                os.close(descriptor)
            self.grow(threads, *self._worker)


POOL = Pool()
