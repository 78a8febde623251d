"""What the workers share, as files in a private folder: the config in force, and each one's metrics."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, name: str, value: Any) -> None:
        draft = self.folder / f".{os.getpid()}"
        self.folder.mkdir(0o700, exist_ok=True)  # a cleaner of old temporary files may have taken it
        draft.write_text(json.dumps(value))
        draft.replace(self.folder / name)

    def read(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / name).read_text())
        return None

    def read_all(self, prefix: str) -> list[Any]:
        return [self.read(path.name) for path in self.folder.glob(f"{prefix}-*")]
