"""What every reader needs from a store: parts of files, indexes, and temporary copies."""

import io
import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from shardproof._core.errors import UsageError
from shardproof._files.stores import StorePath
from shardproof._state.arrays import CHUNK_BYTES, Box, Damaged, DenseArray, Piece, Shape
from shardproof._state.dtypes import Array, cell_type

LARGEST_INDEX = 256 << 20
_LFS_POINTER = b"version https://git-lfs."
_MOST_EXPANSION = 1000
_ANY_EXPANSION = 1 << 30  # Up to this size, an array may come from a file of any size.


@contextmanager
def parsing(path: StorePath) -> Iterator[None]:
    """Whatever does not have the structure of its format is malformed, with status 2."""
    try:
        yield
    except RecursionError:
        raise UsageError(f"{path} is malformed: it is nested too deeply") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split()[:30])[:300]
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        raise UsageError(f"{path} is malformed: {cause}") from None


@dataclass(frozen=True)
class Region:
    """A run of bytes in a file."""

    path: StorePath
    offset: int
    size: int

    def part(self, offset: int, size: int) -> "Region":
        if min(offset, size) < 0:
            raise ValueError("an offset or a size is negative")
        if offset + size > self.size:
            raise Damaged(f"{self.path.name} is truncated")
        return Region(self.path, self.offset + offset, size)

    def read(self) -> bytes:
        return self.path.store.read(self.path.key, self.offset, self.size)

    def head(self, size: int) -> bytes:
        return self.part(0, min(size, self.size)).read()

    def mapped(self) -> Array:
        """Returns read-only bytes, which are loaded on demand."""
        if not self.size:
            return np.zeros(0, "u1")
        return self.path.store.view(self.path.key, self.offset, self.size)

    def chunks(self) -> Iterator[Array]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self.part(start, min(CHUNK_BYTES, self.size - start)).mapped()

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_RegionFile(self))


class _RegionFile(io.RawIOBase):
    def __init__(self, region: Region) -> None:
        self._region = region
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._region.size)[whence]
        if position < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = min(self._position, self._region.size)
        content = self._region.part(start, min(len(buffer), self._region.size - start)).read()
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


@dataclass(frozen=True, kw_only=True)
class StoredPiece(Piece):
    """A piece of an array whose cells lie in a region, in order."""

    region: Region

    @classmethod
    def at(cls, region: Region, shape: Shape, width: int) -> "StoredPiece":
        if region.size != math.prod(shape) * width:
            raise ValueError(f"{region.size} bytes do not fit the shape {list(shape)}")

        def read(box: Box) -> Array:
            return np.asarray(region.mapped().view(cell_type(width)).reshape(shape)[box])

        return cls((0,) * len(shape), shape, region.path.name, read, region=region)


def as_bytes(name: str, region: Region) -> DenseArray:
    """Takes data of no known structure for an array."""
    return DenseArray.whole(name, "bytes", StoredPiece.at(region, (region.size,), 1))


def whole(path: StorePath, may_be_empty: bool = False) -> Region:
    """Returns all of a file that the checkpoint needs."""
    if not path.is_file():
        raise Damaged(f"{path.name} is missing")
    region = Region(path, 0, path.status().size)
    if not region.size and not may_be_empty:
        raise Damaged(f"{path.name} is truncated: it is empty")
    if region.head(len(_LFS_POINTER)) == _LFS_POINTER:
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
    def _copies(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="shardproof")), "copies")
