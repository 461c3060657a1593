"""Makes a command's scratch folder, and removes folders that shardproof has made."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardproof._core.errors import UsageError


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    """Gives a new folder in `parent`, which is what `--scratch` names, and removes it again."""
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="shardproof", dir=parent)).resolve()
    except OSError as error:
        raise UsageError(f"cannot write in {parent} (--scratch): {error.strerror}") from None
    try:
        yield folder
    finally:
        remove_folder(folder)


def remove_folder(folder: Path) -> None:
    """Removes it even if a job has made its saves read-only. It follows no link.

    Before Python 3.11.8, `TemporaryDirectory` would change the mode of a link's target here.
    """
    if folder.is_symlink():
        folder.unlink()
        return
    _unlock(folder)
    for parent, names, _ in os.walk(folder):
        for name in names:
            _unlock(Path(parent, name))
    shutil.rmtree(folder, ignore_errors=True)


def _unlock(folder: Path) -> None:
    with suppress(OSError):
        if not folder.is_symlink():
            folder.chmod(0o700)
