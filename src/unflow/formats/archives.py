"""Models in `.tar.gz` and `.zip` files, as model hubs give them out."""

import atexit
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from unflow.core.errors import InvalidModelError, LimitError
from unflow.core.limits import MAX_ARCHIVE_FILES, MAX_ARCHIVE_GROWTH, SMALL_ARCHIVE_BYTES

_lock = threading.Lock()
_unpacked: dict[tuple[int, ...], Path] = {}


def unpacked(archive: Path) -> Path:
    """A private folder with the archive's files, which lasts as long as this process."""
    status = archive.stat()
    version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    with _lock:
        if version not in _unpacked or not _unpacked[version].is_dir():
            folder = Path(tempfile.mkdtemp(prefix="unflow-"))
            try:
                _unpack(archive, folder, max(SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_GROWTH * status.st_size))
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            atexit.register(_remove, folder, os.getpid())
            _unpacked[version] = folder
        return _unpacked[version]


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _unpack(archive: Path, folder: Path, limit: int) -> None:
    total = 0
    try:
        for count, (name, size, content) in enumerate(_members(archive), 1):
            total += size
            if total > limit or count > MAX_ARCHIVE_FILES:
                raise LimitError(
                    f"{archive} holds over {limit:,} bytes or {MAX_ARCHIVE_FILES:,} files; unpack it yourself"
                )
            relative = PurePosixPath(name.replace("\\", "/"))
            if relative.is_absolute() or ".." in relative.parts:
                raise InvalidModelError(f"{archive} holds {name!r}, which lies outside its folder")
            if content and "__MACOSX" not in relative.parts and not relative.name.startswith("._"):
                (folder / relative).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / relative, "wb") as file:
                    shutil.copyfileobj(content, file, 1 << 20)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
        ValueError,
        OSError,
    ) as error:
        raise InvalidModelError(f"cannot unpack {archive}: {getattr(error, 'strerror', None) or error}") from None


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each member's name, size and content; a folder has none. Links are never made, so none can lead outside."""
    with open(archive, "rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if stat.S_ISLNK(entry.external_attr >> 16):
                    raise _not_a_file(archive, entry.filename)
                yield entry.filename, entry.file_size, None if entry.is_dir() else zipped.open(entry)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if not member.isfile() and not member.isdir():
                raise _not_a_file(archive, member.name)
            yield member.name, member.size, tarred.extractfile(member)


def _not_a_file(archive: Path, name: str) -> InvalidModelError:
    return InvalidModelError(f"{archive} holds {name!r}, which is a link or a device")
