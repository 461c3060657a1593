"""What every reader needs from a store: whole files, indexes, and temporary copies."""

import json
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar, cast

from shardproof._core.errors import Malformed, UsageError
from shardproof._files.regions import Region, StoredPiece
from shardproof._files.stores import URL, ChangedWhileRead, Store, StorePath
from shardproof._state.arrays import Damaged, DenseArray

if TYPE_CHECKING:
    from shardproof._files.guarded import GuardedLibrary

T = TypeVar("T")
LARGEST_INDEX = 256 << 20
_LFS_POINTER = b"version https://git-lfs."
_LARGEST_POINTER = 1024
_MOST_EXPANSION = 1000
_ANY_EXPANSION = 1 << 30  # Up to this size, an array may come from a file of any size.


class Unsupported(Exception):
    """A file has a known format that shardproof does not read. Its message names that."""


@contextmanager
def parsing(path: StorePath | str) -> Iterator[None]:
    """Whatever does not have the structure of its format is malformed, with status 2."""
    try:
        yield
    except RecursionError:
        raise Malformed(f"{path} is malformed: it is nested too deeply") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        cause = " ".join(str(error).split()[:30])[:300]
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        raise Malformed(f"{path} is malformed: {cause}") from None


def whole(path: StorePath, may_be_empty: bool = False) -> Region:
    """Returns all of a file that the checkpoint needs."""
    if not path.is_file():
        raise Damaged(f"{path.name} is missing")
    region = Region(path, 0, path.status().size)
    if not region.size and not may_be_empty:
        raise Damaged(f"{path.name} is truncated: it is empty")
    # Even a read of nothing tells the store that the file is in use.
    if region.head(len(_LFS_POINTER) if region.size < _LARGEST_POINTER else 0) == _LFS_POINTER:
        raise Damaged(f"{path.name} is a Git LFS pointer, not the real file: run `git lfs pull`")
    return region


def index_bytes(region: Region) -> bytes:
    """Returns a file that is read into memory, since it describes the others."""
    if region.size > LARGEST_INDEX:
        raise ValueError(f"it is larger than {LARGEST_INDEX >> 20} MiB")
    return region.read()


def read_json(path: StorePath, **options: Any) -> Any:
    with parsing(path):
        return json.loads(index_bytes(whole(path)), **options)


def named_by(index: StorePath, name: str) -> StorePath:
    """Returns the file that an index names, which must lie in the index's folder or below it."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise UsageError(f"{index} points outside its folder, to {name!r}")
    return index.parent / relative


def refuse_expansion(size: int, stored: int) -> None:
    """Compression and repeated values must not let a small file take hours or fill the disk."""
    if size > max(_ANY_EXPANSION, _MOST_EXPANSION * stored):
        raise ValueError(f"it claims {size:,} bytes, which is far larger than the file")


def in_number_order(name: str) -> list[str | int]:
    """Returns a sort key by which ckpt-9 comes before ckpt-10."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


class Workspace(ExitStack):
    """Holds the open files and the temporary copies of the checkpoints that are being read."""

    def __init__(self) -> None:
        super().__init__()
        self._parsed: dict[tuple[object, bytes], Any] | None = None

    def watched(self, place: str | Path) -> StorePath:
        """Takes a path or a URL. If a file there changes before the block ends, that is an error.

        It takes the place of any other error or result, which the change may have caused.
        """
        if isinstance(place, str) and place.startswith("file://"):
            place = place.removeprefix("file://")
        if isinstance(place, str) and URL.match(place) and not os.path.lexists(place):
            from shardproof._files.remote_store import path_of_url

            path = path_of_url(place)
        else:
            path = StorePath.of(Path(place))
        self.push(lambda kind, *_: _refuse_changes(path.store, kind))
        return path

    @contextmanager
    def remembering_indexes(self) -> Iterator[None]:
        """Two checkpoints of one model often have the same index, which is then parsed once."""
        self._parsed = {}
        try:
            yield
        finally:
            self._parsed = None

    def parsed(self, parse: Callable[[bytes], T], content: bytes) -> T:
        """The result may be shared, so it must not be changed."""
        if self._parsed is None:
            return parse(content)
        if (parse, content) not in self._parsed:
            self._parsed[parse, content] = parse(content)
        return cast(T, self._parsed[parse, content])

    def store(self, chunks: Iterable[Any]) -> Region:
        """Keeps what is compressed or scattered on disk, and must be read by position."""
        with self._copies.open("ab") as file:
            start = file.tell()
            for chunk in chunks:
                file.write(chunk)
            return Region(StorePath.of(self._copies), start, file.tell() - start)

    def region_of(self, array: DenseArray) -> Region:
        """Returns where the array's cells lie in order, copying them there if they do not yet."""
        if len(array.pieces) == 1 and isinstance(array.pieces[0], StoredPiece):
            return array.pieces[0].region
        return self.store(array.read(box).tobytes() for box in array.boxes())

    @cached_property
    def guarded(self) -> "GuardedLibrary":
        from shardproof._files.guarded import GuardedLibrary

        self.callback((library := GuardedLibrary()).close)
        return library

    @cached_property
    def _copies(self) -> Path:
        import tempfile  # Most commands need no copies, and start sooner without it.

        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shardproof")), "copies")


def _refuse_changes(store: Store, raised: type[BaseException] | None) -> None:
    if raised and not issubclass(raised, Exception):
        return
    # If the store has stopped answering, the first error says it best.
    try:
        key = store.changed()
    except UsageError:
        if raised:
            return
        raise
    if key:
        raise ChangedWhileRead(store.shown(key)) from None
