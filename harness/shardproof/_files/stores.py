"""Where a checkpoint lies. The readers of formats see files only through a `Store`.

A store remembers what it first saw of each file, so that one command sees one version of a folder,
and can tell at its end whether a file has changed meanwhile.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Protocol

from shardproof._core.errors import UsageError
from shardproof._core.threads import CORES

URL = re.compile(r"[A-Za-z][\w+.-]+(://|::\w)")


class Status(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: int = 0  # In nanoseconds.
    version: object = None  # It changes when another file takes its place.


class ChangedWhileRead(UsageError):
    def __init__(self, name: object) -> None:
        super().__init__(f"{name} changed while it was read; try again when its save has finished")


class Store(Protocol):
    """It only reads. Threads may share it."""

    block_bytes: int  # So much is best read at a time.
    at_once: int  # So many reads are best under way together.

    def status(self, key: PurePosixPath) -> Status | None:
        """Returns None unless there is a file or a folder."""

    def names_in(self, folder: PurePosixPath) -> list[str]: ...

    def read(self, key: PurePosixPath, offset: int, size: int) -> bytes:
        """Returns fewer bytes if the file ends."""

    def expect(self, reads: Iterable[tuple[PurePosixPath, int, int]]) -> None:
        """Says that these small reads will come soon, so that they can be made side by side."""

    def changed(self) -> PurePosixPath | None:
        """Returns a file that has changed since it was first seen, among those that were read."""

    def link_target(self, key: PurePosixPath) -> str | None: ...

    def resolve(self, key: PurePosixPath) -> PurePosixPath:
        """Returns the absolute key, with no link in it."""

    def shown(self, key: PurePosixPath) -> str: ...

    def local_path(self, key: PurePosixPath) -> Path | None:
        """A library that opens files itself is faster with this, if there is one."""

    def for_tensorstore(self, folder: PurePosixPath) -> dict[str, Any]:
        """Returns the specification of TensorStore's key-value store for a folder."""


class LocalStore:
    """It keeps no file open, and maps none: a mapped file that shrinks kills the process."""

    block_bytes = 1 << 20  # It stays in the processor's cache.
    at_once = CORES

    def __init__(self) -> None:
        self._seen: dict[str, Status | None] = {}
        self._names: dict[str, list[str]] = {}
        self._read: set[str] = set()

    def status(self, key: PurePosixPath) -> Status | None:
        if (name := str(key)) not in self._seen:
            self._seen[name] = _status_of(name)
        return self._seen[name]

    def names_in(self, folder: PurePosixPath) -> list[str]:
        if (name := str(folder)) not in self._names:
            self._names[name] = sorted(os.listdir(name))
        return self._names[name]

    def read(self, key: PurePosixPath, offset: int, size: int) -> bytes:
        self._read.add(name := str(key))
        try:
            descriptor = os.open(name, os.O_RDONLY)
            try:
                return os.pread(descriptor, size, offset)
            finally:
                os.close(descriptor)
        except OSError as error:  # A reader would take that for a fault of the file's contents.
            raise UsageError(f"cannot read {name}: {error.strerror}") from None

    def expect(self, reads: Iterable[tuple[PurePosixPath, int, int]]) -> None:
        pass

    def changed(self) -> PurePosixPath | None:
        seen = (name for name in sorted(self._read) if name in self._seen)
        return next((PurePosixPath(x) for x in seen if _status_of(x) != self._seen[x]), None)

    def link_target(self, key: PurePosixPath) -> str | None:
        return os.readlink(key) if os.path.islink(key) else None

    def resolve(self, key: PurePosixPath) -> PurePosixPath:
        return PurePosixPath(os.path.realpath(key))

    def shown(self, key: PurePosixPath) -> str:
        return str(key)

    def local_path(self, key: PurePosixPath) -> Path:
        return Path(key)

    def for_tensorstore(self, folder: PurePosixPath) -> dict[str, Any]:
        return {"driver": "file", "path": f"{self.resolve(folder)}/"}


def _status_of(name: str) -> Status | None:
    try:
        found = os.stat(name)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            return None
        raise
    is_folder = stat.S_ISDIR(found.st_mode)
    # To open a pipe or a device could block for ever.
    is_plain = is_folder or stat.S_ISREG(found.st_mode)
    return Status(is_folder, found.st_size, found.st_mtime_ns, found.st_ino) if is_plain else None


@dataclass(frozen=True, order=True)
class StorePath:
    """A file or a folder in a store. Its methods do what those of `pathlib.Path` do."""

    key: PurePosixPath
    store: Store = field(compare=False)

    @classmethod
    def of(cls, path: "Path | StorePath") -> "StorePath":
        return path if isinstance(path, StorePath) else cls(PurePosixPath(path), LocalStore())

    @property
    def is_local(self) -> bool:
        return self.store.local_path(self.key) is not None

    def __str__(self) -> str:
        return self.store.shown(self.key)

    def __truediv__(self, below: str | PurePosixPath) -> "StorePath":
        return StorePath(self.key / below, self.store)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "StorePath":
        return StorePath(self.key.parent, self.store)

    def with_name(self, name: str) -> "StorePath":
        return StorePath(self.key.with_name(name), self.store)

    def extended(self, ending: str) -> "StorePath":
        """Returns the path whose name goes on with this ending, as a prefix's files do."""
        return StorePath(PurePosixPath(f"{self.key}{ending}"), self.store)

    def resolve(self) -> "StorePath":
        return StorePath(self.store.resolve(self.key), self.store)

    def exists(self) -> bool:
        return self.store.status(self.key) is not None

    def is_dir(self) -> bool:
        return bool((status := self.store.status(self.key)) and status.is_folder)

    def is_file(self) -> bool:
        return bool((status := self.store.status(self.key)) and not status.is_folder)

    def is_symlink(self) -> bool:
        return self.store.link_target(self.key) is not None

    def head(self, size: int) -> bytes:
        """Returns the first bytes of a file, and none of anything else."""
        return (
            self.store.read(self.key, 0, min(size, self.status().size)) if self.is_file() else b""
        )

    def status(self) -> Status:
        if (status := self.store.status(self.key)) is None:
            raise FileNotFoundError(f"{self} does not exist")
        return status

    def iterdir(self) -> Iterator["StorePath"]:
        return (self / name for name in self.store.names_in(self.key))

    def glob(self, pattern: str) -> Iterator["StorePath"]:
        """The pattern is for one name."""
        names = self.store.names_in(self.key) if self.is_dir() else ()
        return (self / name for name in names if fnmatchcase(name, pattern))

    def files_below(self) -> Iterator["StorePath"]:
        """It follows no link to a folder."""
        for each in self.glob("*"):
            if each.is_file():
                yield each
            elif not each.is_symlink():
                yield from each.files_below()
