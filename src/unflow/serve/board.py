"""What the workers share, as files in a private folder: the config in force, and each one's metrics."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any


class Board:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.folder = Path(tempfile.mkdtemp(prefix="unflow-serve-"))
        with suppress(OSError):  # cleaners of old temporary files leave a locked folder alone
            fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_SH)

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
