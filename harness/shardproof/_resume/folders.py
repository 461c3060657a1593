"""Lists, copies and removes the folders into which a job saves."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from shardproof._core.errors import UsageError
from shardproof._core.scratch import remove_folder, scratch_folder

NUMBER = re.compile(r"\d+(?:\.\d+(?:e-?\d+)?)?")


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    is_folder: bool = False


Stamps = Mapping[str, Stamp]  # By the path within a folder.


@contextmanager
def own_folders(parent: Path | None, fixed: Path | None) -> Iterator[tuple[Path, Path]]:
    """Makes a scratch folder and the job's own, which is `fixed` if the job insists on that."""
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(scratch_folder(parent))
        folder = fixed.resolve() if fixed else scratch / "job"
        try:
            for each in (each for each in reversed(folder.parents) if not each.exists()):
                each.mkdir()
                cleanup.callback(_remove_if_empty, each)
            folder.mkdir()
        except OSError as error:
            raise UsageError(f"cannot make {fixed} (--dir): {error.strerror}") from None
        cleanup.callback(remove_folder, folder)
        yield scratch, folder


def stamps_of(folder: Path) -> dict[str, Stamp]:
    """A link is not followed. A pipe or a socket holds no state, and is left out."""
    return dict(_stamps(folder, ""))


def changed_files(before: Stamps, after: Stamps) -> set[str]:
    return {path for path, x in after.items() if not x.is_folder and before.get(path) != x}


def kind_of(path: str) -> str:
    """Files of one kind differ only in their numbers, such as a step, a rank or a score."""
    return NUMBER.sub("N", path)


def is_text(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return not re.search(rb"[\x00-\x07\x0e-\x1a]", file.read(4096))
    return False


def copy_folder(
    source: Path, target: Path, twin_of: Callable[[str], Path | None] | None = None
) -> Path:
    """`twin_of` may name, for a path within it, an equal file to link to."""

    def special(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [x.name for x in paths if not (x.is_symlink() or x.is_file() or x.is_dir())]

    def copy(path: str, to: str) -> None:
        if twin := twin_of and twin_of(os.path.relpath(path, source)):
            with suppress(OSError):  # Some file systems have no hard links.
                os.link(twin, to)
                return
        shutil.copy2(path, to)

    shutil.copytree(source, target, True, special, copy, dirs_exist_ok=True)
    return target


def move_folder(source: Path, target: Path) -> None:
    source.chmod(0o700)
    try:
        source.rename(target)
    except OSError:  # They lie on two file systems.
        copy_folder(source, target)
        remove_folder(source)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _stamps(folder: Path, prefix: str) -> Iterator[tuple[str, Stamp]]:
    # The job may be removing files meanwhile.
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                x, path = entry.stat(follow_symlinks=False), prefix + entry.name
                if stat.S_ISDIR(x.st_mode):
                    yield path, Stamp(x.st_ino, 0, 0, is_folder=True)
                    yield from _stamps(folder / entry.name, f"{path}/")
                elif stat.S_ISREG(x.st_mode) or stat.S_ISLNK(x.st_mode):
                    yield path, Stamp(x.st_ino, x.st_size, x.st_mtime_ns)
