"""The copy of a checkpoint that `verify` gives to the user's code, which may do anything to it."""

import errno
import fcntl
import os
import re
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from google.protobuf import text_encoding

from shardproof._core.errors import UsageError
from shardproof._core.progress import activity, printable, say
from shardproof._files.formats.tensorflow_folders import TABLES
from shardproof._files.left_out import is_log

_FICLONE = 0x40049409  # Python names it only from 3.12 on.
_STATE_FILE = "checkpoint"
_LARGEST_STATE_FILE = 16 << 20
_RECORDED_PATH = re.compile(rb'(model_checkpoint_paths?\s*:\s*")((?:[^"\\\n]|\\.)*)')
_MOST_NAMED = 3


@contextmanager
def guarded_copy(path: Path, scratch: Path, spare_bytes: int) -> Iterator[Path]:
    """Gives what stands for `path` in the copy. `scratch` must have `spare_bytes` left after it.

    Code may still know a way to the original, so a change there is an error at the block's end.
    """
    copy = _Copy(Path(os.path.abspath(path)), scratch)
    before = copy.stamps_of_original()
    with activity("copying the checkpoint"):
        copy.make(spare_bytes)
    try:
        yield copy.path
    finally:
        after = copy.stamps_of_original()
        if changed := sorted(x for x in {*before, *after} if before.get(x) != after.get(x)):
            more = " and more" if changed[_MOST_NAMED:] else ""
            raise UsageError(
                "the real checkpoint changed during the restore, in "
                f"{', '.join(map(str, changed[:_MOST_NAMED]))}{more}. Your code was given a copy, "
                "so either it found the original by a path of its own, such as one that a file "
                "records, or another job writes there. Nothing was compared."
            )


class _Copy:
    """No link in it leads out of it, and it shares no file with the original."""

    def __init__(self, path: Path, scratch: Path) -> None:
        folder = path if path.is_dir() else path.parent
        self._prefix = None if folder == path else path
        self._original = folder.resolve()
        self._scratch = scratch
        twin = scratch / "checkpoint" / folder.name
        self.path = twin / path.relative_to(folder)
        # By the real path of each original.
        self._folders: dict[Path, Path] = {}
        self._files: dict[Path, Path] = {}
        self._links: dict[Path, Path] = {}  # From one place in the copy to another.
        self._plan(twin)

    def make(self, spare_bytes: int) -> None:
        try:
            for folder in self._folders.values():
                folder.mkdir(parents=True)
            unshared = [x for x, target in self._files.items() if not _clone(x, target)]
            needed = spare_bytes + sum(each.stat().st_size for each in unshared)
            if needed > (free := shutil.disk_usage(self._scratch).free):
                raise self._no_room(f"{needed / 1e6:,.1f} MB needed, {free / 1e6:,.1f} MB free")
            for source in unshared:
                shutil.copyfile(source, self._files[source])
            for link, target in self._links.items():
                link.symlink_to(os.path.relpath(target, link.parent))
            for source, target in self._files.items():
                if target.name == _STATE_FILE and target.stat().st_size <= _LARGEST_STATE_FILE:
                    self._redirect_state_file(source, target)
            # A routine may choose the latest checkpoint by its time.
            for source, target in [*self._files.items(), *reversed(self._folders.items())]:
                shutil.copystat(source, target)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise self._no_room(str(error.strerror)) from None
            raise UsageError(f"cannot copy the checkpoint: {error}") from None

    def stamps_of_original(self) -> dict[Path, tuple[int, ...]]:
        """Logs are left out, and so are the neighbours of a prefix: others may write those."""
        paths = set(self._files)
        for folder in filter(os.path.isdir, self._folders):
            paths.update(self._entries(folder))
        stamps: dict[Path, tuple[int, ...]] = {}
        for path in filter(self._is_state, paths):
            with suppress(FileNotFoundError, NotADirectoryError):
                status = path.lstat()
                stamps[path] = (status.st_ino, status.st_mode)
                if not os.path.isdir(path):  # A folder's times change when it gets a log.
                    stamps[path] += (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return stamps

    def _plan(self, twin: Path) -> None:
        """Links come last, so that whatever has a place of its own in the folder keeps it."""
        waiting = deque([(self._original, twin)])
        while waiting:
            source, target = waiting.popleft()
            real = Path(os.path.realpath(source))
            if copied := self._folders.get(real) or self._files.get(real):
                self._links[target] = copied
            elif real in self._original.parents:
                say(printable(f"Not copying {source}, a link to a folder around the checkpoint"))
            elif os.path.isfile(real):
                self._files[real] = target
            elif os.path.isdir(real):  # It is neither if it is a broken link, a loop or a pipe.
                self._folders[real] = target
                for entry in self._entries(real):
                    add = waiting.append if entry.is_symlink() else waiting.appendleft
                    add((entry, target / entry.name))

    def _entries(self, folder: Path) -> list[Path]:
        entries = sorted(each for each in folder.iterdir() if each != self._scratch)
        if self._prefix and folder == self._original:
            # Beside a prefix there may be any number of folders that are not its own.
            own = (TABLES, self._prefix.name)
            return [x for x in entries if x.name.startswith(own) or not os.path.isdir(x)]
        return entries

    def _is_state(self, path: Path) -> bool:
        if not path.is_relative_to(self._original):
            return not is_log(path.name)
        parts = path.relative_to(self._original).parts
        is_own = not self._prefix or parts[0].startswith((TABLES, _STATE_FILE, self._prefix.stem))
        return is_own and not any(map(is_log, parts))

    def _redirect_state_file(self, source: Path, target: Path) -> None:
        """TensorFlow restores from the paths that it records, and deletes old saves by them."""

        def redirected(match: re.Match[bytes]) -> bytes:
            with suppress(ValueError):  # TensorFlow cannot read such a path either.
                recorded = Path(os.fsdecode(text_encoding.CUnescape(match[2].decode())))
                folder = Path(os.path.realpath(source.parent / recorded.parent))
                leaves_its_folder = recorded.is_absolute() or ".." in recorded.parts
                if leaves_its_folder and folder in self._folders:
                    inside = os.fsencode(self._folders[folder] / recorded.name)
                    return match[1] + text_encoding.CEscape(inside, as_utf8=False).encode()
            return match[0]

        target.write_bytes(_RECORDED_PATH.sub(redirected, target.read_bytes()))

    def _no_room(self, why: str) -> UsageError:
        return UsageError(
            f"{self._scratch.parent} has no room for a copy of the checkpoint and for the "
            f"restored state ({why}); name a larger place with --scratch"
        )


def _clone(source: Path, target: Path) -> bool:
    """Tells whether the file system made a copy that takes no room until either is written."""
    with source.open("rb") as original, target.open("wb") as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:
            return False
    return True
