"""Finds the versions of a model on disk."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unflow.core.errors import InvalidModelError
from unflow.formats.locate import locate
from unflow.serve.config import ModelConfig

_VERSION = re.compile(r"[0-9]{1,18}")


class Files(NamedTuple):
    """A version's files at one moment. While they are being copied, no two looks are equal."""

    path: Path
    stamps: tuple[tuple[Path, int, int], ...]  # each file's path, size and time of change

    @property
    def size(self) -> int:
        return sum(size for _, size, _ in self.stamps)


def version_folders(base: Path) -> dict[int, Path]:
    with os.scandir(base) as entries:
        names = sorted(entry.name for entry in entries if _VERSION.fullmatch(entry.name) and entry.is_dir())
    return {int(name): base / name for name in names}


def versions(model: ModelConfig) -> dict[int, Path]:
    """The versions that the policy could choose from. Raises OSError if the base path cannot be read."""
    if model.version is not None:
        return {model.version: model.base_path}
    return {
        number: path
        for number, path in version_folders(model.base_path).items()
        if (model.specific is None or number in model.specific) and model.allows(path)
    }


def look_at(path: Path) -> Files:
    stamps = []
    with suppress(InvalidModelError, OSError):
        for file in (*locate(path).files, *sorted(path.glob("assets.extra/*"))):
            status = file.stat()
            stamps.append((file, status.st_size, status.st_mtime_ns))
    return Files(path, tuple(stamps))


def config_for(path: Path, name: str | None) -> ModelConfig:
    """Serve whatever is at `path`: a folder of versions, one version, or a model on its own."""
    path = Path(os.path.abspath(path))
    if path.is_dir() and version_folders(path):
        return ModelConfig(name or path.name, path)
    location = locate(path)
    if location.kind != "saved_model":
        return ModelConfig(name or path.stem, path, version=1)
    folder = location.folder
    if _VERSION.fullmatch(folder.name):
        return ModelConfig(name or folder.parent.name, folder, version=int(folder.name))
    return ModelConfig(name or folder.name, folder, version=1)
