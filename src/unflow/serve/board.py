"""What the workers share, as files in a private folder: the config in force, and each one's metrics."""

import asyncio
import fcntl
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any


class Board:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.folder = Path(tempfile.mkdtemp(prefix="unflow-serve-"))
        self._turns = (self.folder / "turns").open("wb")
        with suppress(OSError):  # cleaners of old temporary files leave a locked folder alone
            fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_SH)

    @asynccontextmanager
    async def turn(self, path: Path) -> AsyncIterator[None]:
        """One worker at a time loads a model. Two that compiled it at once would each map a copy of their own."""
        byte = zlib.crc32(os.fsencode(path))
        while True:
            try:
                fcntl.lockf(self._turns, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                break
            except BlockingIOError, PermissionError:
                await asyncio.sleep(0.01)
        try:
            yield
        finally:
            fcntl.lockf(self._turns, fcntl.LOCK_UN, 1, byte)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def write(self, name: str, value: Any) -> None:
        draft = self.folder / f".{os.getpid()}"
        draft.write_text(json.dumps(value))
        draft.replace(self.folder / name)

    def read(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / name).read_text())
        return None

    def read_all(self, prefix: str) -> list[Any]:
        return [self.read(path.name) for path in self.folder.glob(f"{prefix}-*")]
