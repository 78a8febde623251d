"""The compile cache: one checksummed file an entry, whose arrays are memory-mapped and so shared between processes.

An entry is a 16-byte digest of the rest, the header's length, a JSON header, and then the arrays.
"""

import fcntl
import json
import mmap
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from unflow.runtime.encoding import Decoder, Encoder, NotStorable

DIGEST, LENGTH, ALIGNMENT = 16, 8, 64
CHUNK = 1 << 18
PART = 1 << 24  # a larger file is hashed in parts of this size, on several threads


def directory() -> Path:
    if chosen := os.environ.get("UNFLOW_CACHE_DIR"):
        return Path(chosen)
    usual = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(usual), "unflow")


def key(*parts: object) -> str:
    """The name for what unflow, as it is installed now, makes of `parts`."""
    return xxhash.xxh3_128_hexdigest(repr((_installation(), parts)).encode(errors="surrogatepass"))


def content_of(files: Iterable[Path]) -> list[tuple[str, bytes]]:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append((path.name, _digest(file.fileno(), 0)))
    return digests


def load(name: str) -> Any:
    """The entry, or None if it is missing, damaged or not this user's alone."""
    try:
        with (directory() / f"{name}.entry").open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            if file.read(DIGEST) != _digest(file.fileno(), DIGEST):
                return None
            return _mapped(file.fileno())
    except OSError:
        return None


def store(name: str, content: Any) -> Any:
    """Give `content` back, from its new entry if one could be written."""
    from unflow.core.files import replacing
    from unflow.runtime.cache_collection import collect_after_write

    folder = directory()
    try:
        encoder = Encoder()
        encoded = encoder.encode(content)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(folder / f"{name}.entry") as draft, open(draft, "w+b", opener=_private) as file:
            _write(file, encoder, encoded)
            stored, size = _mapped(file.fileno()), file.tell()
        collect_after_write(folder, size)
    except OSError, NotStorable:
        return content
    return stored


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _write(file: Any, encoder: Encoder, encoded: Any) -> None:
    header = json.dumps([[array.nbytes for array in encoder.arrays], encoder.table, encoded]).encode()
    file.write(bytes(DIGEST) + len(header).to_bytes(LENGTH, "little") + header)
    for array in encoder.arrays:
        file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(array.ravel().view(np.uint8))
    file.flush()
    os.pwrite(file.fileno(), _digest(file.fileno(), DIGEST), 0)


def _mapped(descriptor: int) -> Any:
    # The map keeps its own descriptor, and with it the lock that tells the collector that the entry is in use.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.utime(descriptor)
    data = np.frombuffer(mmap.mmap(descriptor, 0, prot=mmap.PROT_READ), np.uint8)
    at = DIGEST + LENGTH + int.from_bytes(data[DIGEST : DIGEST + LENGTH].tobytes(), "little")
    sizes, table, encoded = json.loads(data[DIGEST + LENGTH : at].tobytes())
    blobs = []
    for size in sizes:
        at += -at % ALIGNMENT
        blobs.append(data[at : at + size])
        at += size
    return Decoder(table, blobs).decode(encoded)


def _digest(descriptor: int, start: int) -> bytes:
    """Reads instead of mapping, so that weights that no call touches never count as this process's memory."""
    starts = range(start, os.fstat(descriptor).st_size, PART)
    digests = [b""] * len(starts)
    pending = iter(enumerate(starts))

    def work() -> None:
        buffer = memoryview(bytearray(CHUNK))
        for index, first in pending:
            state = xxhash.xxh3_128()
            for offset in range(first, first + PART, CHUNK):
                count = os.preadv(descriptor, [buffer], offset)
                state.update(buffer[:count])
                if count < CHUNK:
                    break
            digests[index] = state.digest()

    helpers = [threading.Thread(target=work) for _ in range(min(len(starts), os.cpu_count() or 1, 4) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if not all(digests):
        raise OSError("a part of the file could not be read")
    return xxhash.xxh3_128_digest(b"".join(digests))


@cache
def _installation() -> list[object]:
    facts: list[object] = [sys.version, np.__version__]
    pending = [os.path.dirname(os.path.dirname(__file__))]
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=lambda entry: entry.name):
            if not entry.is_dir():
                status = entry.stat()
                facts.append((entry.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            elif entry.name != "__pycache__":
                pending.append(entry.path)
    return facts
