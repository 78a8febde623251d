"""Which files make up a model. Every cached start runs this, so it imports next to nothing."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from unflow.core.errors import InvalidModelError
from unflow.formats import foreign

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_ARCHIVE_STARTS = (b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_MOST_WRAPPING_FOLDERS = 8
_NOT_GRAPHS = ("fingerprint", "keras_metadata", "tfhub_module")


class Location(NamedTuple):
    kind: Literal["saved_model", "graph_def", "meta_graph"]
    graph_file: Path
    folder: Path
    files: tuple[Path, ...]  # every file whose content the answers can depend on
    checkpoint: Path | None = None  # a prefix, not a file


def locate(path: str | os.PathLike[str]) -> Location:
    """Find the model at a SavedModel's folder, a GraphDef, a `.meta` file, or a checkpoint's prefix or folder.

    A folder of numbered versions gives the highest. An archive is unpacked, and may wrap the model in folders.
    """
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
        if (index := Path(f"{path}.index")).is_file():
            foreign.refuse_file(index)
        raise InvalidModelError(f"there is no model at {path}")
    head = _head(path)
    foreign.refuse_file(path, head)
    if head.startswith(_ARCHIVE_STARTS) or head[257:262] == b"ustar":
        return _locate_packed(path)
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
    for file in files[1:]:
        foreign.refuse_pointer(file, _head(file))
    return Location(kind, path, folder, files, prefix if checkpoint else None)  # type: ignore[arg-type]


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(foreign.HEAD_BYTES)


def _locate_packed(archive: Path) -> Location:
    from unflow.formats.archives import unpacked

    folder = unpacked(archive)
    try:
        graph_file = _graph_file_in(folder)
        if _head(graph_file).startswith(_ARCHIVE_STARTS):
            raise InvalidModelError(f"{graph_file} is an archive inside an archive")
        return _locate(graph_file)
    except InvalidModelError as error:
        raise InvalidModelError(error.message.replace(str(folder), str(archive))) from None


def pinned(path: str | os.PathLike[str]) -> str:
    """The absolute path that keeps meaning the same model: in a folder of versions, that of the highest now."""
    path = Path(os.path.abspath(path))
    try:
        version = _highest_version(path) if path.is_dir() and not _saved_model_in(path) else None
    except OSError:
        version = None  # `locate` reports it
    return str(version or path)


def is_inside(path: Path, folder: Path) -> bool:
    """Whether `path` is still under `folder` once links and `..` are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)


def _highest_version(folder: Path) -> Path | None:
    versions = [path for path in folder.iterdir() if path.name.isdecimal() and _saved_model_in(path)]
    return max(versions, key=lambda path: int(path.name), default=None)


def _graph_file_in(folder: Path, depth: int = 0) -> Path:
    if found := _saved_model_in(folder) or _saved_model_in(_highest_version(folder) or folder):
        return found
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    files, folders = [path for path in entries if path.is_file()], [path for path in entries if path.is_dir()]
    graphs = [path for path in files if path.suffix in (".pb", ".pbtxt", ".meta") and path.stem not in _NOT_GRAPHS]
    choices = graphs or [model for path in folders if (model := _saved_model_in(path))]
    if len(choices) == 1:
        return choices[0]
    if choices:
        names = ", ".join(str(path.relative_to(folder)) for path in choices[:10])
        raise InvalidModelError(f"{folder} holds no saved_model.pb; name one of its graphs: {names}")
    foreign.refuse_folder(folder, files)
    if len(folders) == 1 and not folders[0].name.startswith(("variables", "assets")) and depth < _MOST_WRAPPING_FOLDERS:
        return _graph_file_in(folders[0], depth + 1)
    raise InvalidModelError(f"{folder} holds no saved_model.pb")


def checkpoint_files(prefix: Path) -> list[Path]:
    if not prefix.parent.is_dir():
        return []
    return sorted(
        path
        for path in prefix.parent.iterdir()
        if (path.name in (prefix.name, f"{prefix.name}.index") or path.name.startswith(f"{prefix.name}.data-"))
        and path.is_file()
    )
