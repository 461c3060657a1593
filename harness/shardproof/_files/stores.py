"""Where a checkpoint lies. The readers of formats see files only through a `Store`.

So another kind of store, such as a bucket of objects, needs one class here and no change to them.
"""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Protocol

import numpy as np

from shardproof._state.dtypes import Array


class Status(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: int = 0  # In nanoseconds.


class Store(Protocol):
    """It only reads."""

    def status(self, key: PurePosixPath) -> Status | None:
        """Returns None unless there is a file or a folder."""

    def names_in(self, folder: PurePosixPath) -> list[str]: ...

    def read(self, key: PurePosixPath, offset: int, size: int) -> bytes:
        """Returns fewer bytes if the file ends."""

    def view(self, key: PurePosixPath, offset: int, size: int) -> Array:
        """Returns read-only bytes, which should be loaded only as they are used."""

    def resolve(self, key: PurePosixPath) -> PurePosixPath:
        """Returns the absolute key, with no link in it."""

    def local_path(self, key: PurePosixPath) -> Path | None:
        """A library that opens files itself is faster with this, if there is one."""

    def for_tensorstore(self, folder: PurePosixPath) -> dict[str, Any]:
        """Returns the specification of TensorStore's key-value store for a folder."""


class LocalStore:
    def status(self, key: PurePosixPath) -> Status | None:
        if not Path(key).exists():
            return None
        mode, size, modified = (found := os.stat(key)).st_mode, found.st_size, found.st_mtime_ns
        # To open a pipe or a device could block for ever.
        is_plain = stat.S_ISDIR(mode) or stat.S_ISREG(mode)
        return Status(stat.S_ISDIR(mode), size, modified) if is_plain else None

    def names_in(self, folder: PurePosixPath) -> list[str]:
        return os.listdir(folder)

    def read(self, key: PurePosixPath, offset: int, size: int) -> bytes:
        with open(key, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def view(self, key: PurePosixPath, offset: int, size: int) -> Array:
        """The pages leave this process when the array is dropped."""
        return np.asarray(np.memmap(str(key), "u1", "r", offset, (size,)))

    def resolve(self, key: PurePosixPath) -> PurePosixPath:
        return PurePosixPath(os.path.realpath(key))

    def local_path(self, key: PurePosixPath) -> Path:
        return Path(key)

    def for_tensorstore(self, folder: PurePosixPath) -> dict[str, Any]:
        return {"driver": "file", "path": f"{self.resolve(folder)}/"}


@dataclass(frozen=True, order=True)
class StorePath:
    """A file or a folder in a store. Its methods do what those of `pathlib.Path` do."""

    key: PurePosixPath
    store: Store = field(compare=False)

    @classmethod
    def of(cls, path: "Path | StorePath") -> "StorePath":
        return path if isinstance(path, StorePath) else cls(PurePosixPath(path), LocalStore())

    def __str__(self) -> str:
        return str(self.key)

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
        return self.resolve() != self.parent.resolve() / self.name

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
