"""The order of file operations that makes a save safe. The three safe examples share it.

A save gets the name `save-N` only when all of it is on disk, and loses that name before any of it
is removed. So whatever has such a name is complete.
"""

import os
import shutil
from pathlib import Path

SAVES_TO_KEEP = 2


def unfinished(folder: Path) -> Path:
    return folder / "unfinished"


def latest(folder: Path) -> Path | None:
    return next(reversed(_complete(folder)), None)


def commit(folder: Path, step: int, written: Path | None = None) -> None:
    """One rank calls this, when every rank has closed its files.

    It syncs the other ranks' files too. On a network file system, let each rank sync its own.
    """
    written = written or unfinished(folder)
    for path in [*written.rglob("*"), written]:
        _sync(path)
    written.rename(folder / f"save-{step}")
    _sync(folder)
    for old in _complete(folder)[:-SAVES_TO_KEEP]:
        shutil.rmtree(folder / "removed", ignore_errors=True)
        old.rename(folder / "removed")
        shutil.rmtree(folder / "removed")


def _complete(folder: Path) -> list[Path]:
    return sorted(folder.glob("save-*"), key=lambda path: int(path.name.removeprefix("save-")))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
