"""Writes that either finish or leave the target as it was."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a fresh path to make a file or a folder at; on success it takes the place of `target`."""
    target = target.resolve()
    scratch = Path(tempfile.mkdtemp(prefix=".unflow-", dir=target.parent))
    try:
        draft = scratch / "new" / target.name
        draft.parent.mkdir()
        yield draft
        if draft.is_dir() and target.is_dir():
            old = target.rename(scratch / "old")
            try:
                draft.rename(target)
            except BaseException:
                old.rename(target)
                raise
        else:
            os.replace(draft, target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
