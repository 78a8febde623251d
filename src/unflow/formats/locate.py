"""Which files make up a model. Every cached start runs this, so it imports next to nothing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, NamedTuple

from unflow.core.errors import InvalidModelError

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


class Location(NamedTuple):
    kind: Literal["saved_model", "graph_def", "meta_graph"]
    graph_file: Path
    folder: Path
    files: tuple[Path, ...]  # every file whose content the answers can depend on
    checkpoint: Path | None = None  # a prefix, not a file


def locate(path: str | os.PathLike[str]) -> Location:
    """Find the model at a SavedModel's folder, a GraphDef, a `.meta` file, or a checkpoint's prefix or folder."""
    try:
        return _locate(Path(path).absolute())
    except OSError as error:
        raise InvalidModelError(f"cannot read {error.filename}: {error.strerror}") from None


def _locate(path: Path) -> Location:
    if path.is_dir():
        return _locate(_graph_file_in(path))
    meta = Path(f"{str(path).removesuffix('.index')}.meta")
    if meta.is_file() and path.suffix not in (".pb", ".pbtxt"):
        path = meta
    if not path.is_file():
        raise InvalidModelError(f"there is no model at {path}")
    folder = path.parent
    if path.name in SAVED_MODEL_FILES:
        kind, prefix = "saved_model", folder / "variables" / "variables"
    elif path.suffix == ".meta":
        kind, prefix = "meta_graph", path.with_suffix("")
    else:
        return Location("graph_def", path, folder, (path,))
    checkpoint = checkpoint_files(prefix)
    assets = sorted(Path(parent, name) for parent, _, names in os.walk(folder / "assets") for name in names)
    files = (path, *checkpoint, *(asset for asset in assets if asset.is_file() and is_inside(asset, folder)))
    return Location(kind, path, folder, files, prefix if checkpoint else None)  # type: ignore[arg-type]


def is_inside(path: Path, folder: Path) -> bool:
    """Whether `path` is still under `folder` once links and `..` are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _graph_file_in(folder: Path) -> Path:
    for name in SAVED_MODEL_FILES:
        if (folder / name).is_file():
            return folder / name
    graphs = sorted(path for path in folder.iterdir() if path.suffix in (".pb", ".pbtxt", ".meta") and path.is_file())
    if len(graphs) == 1:
        return graphs[0]
    hint = f"; name one of its graphs: {', '.join(path.name for path in graphs[:10])}" if graphs else ""
    raise InvalidModelError(f"{folder} holds no saved_model.pb{hint}")


def checkpoint_files(prefix: Path) -> list[Path]:
    if not prefix.parent.is_dir():
        return []
    return sorted(
        path
        for path in prefix.parent.iterdir()
        if (path.name in (prefix.name, f"{prefix.name}.index") or path.name.startswith(f"{prefix.name}.data-"))
        and path.is_file()
    )
