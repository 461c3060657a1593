"""Runs of bytes in the files of a store, and the arrays whose cells lie in them."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardproof._core.words import first_few
from shardproof._files.stores import ChangedWhileRead, StorePath
from shardproof._state.arrays import CHUNK_BYTES, Box, Damaged, DenseArray, Piece, Shape
from shardproof._state.dtypes import Array, cell_size, cell_type

T = TypeVar("T")
_WIDEST_GAP = 1 << 14  # Up to this many bytes between two regions, one read serves both.
_EXPECTED_TOGETHER = 128


class Region(NamedTuple):
    path: StorePath
    offset: int
    size: int
    # It is given each read with its offset, except for a look through `head` or `open`.
    listener: Callable[[int, bytes], None] | None = None

    def part(self, offset: int, size: int) -> "Region":
        if offset < 0 or size < 0:
            raise ValueError("an offset or a size is negative")
        if offset + size > self.size:
            raise Damaged(f"{self.path.name} is truncated")
        return Region(self.path, self.offset + offset, size, self.listener)

    def read(self) -> bytes:
        content = self.path.store.read(self.path.key, self.offset, self.size)
        if len(content) < self.size:
            raise ChangedWhileRead(self.path)
        if self.listener:
            self.listener(self.offset, content)
        return content

    def head(self, size: int) -> bytes:
        return Region(self.path, self.offset, min(size, self.size)).read()

    def array(self) -> Array:
        return np.frombuffer(self.read(), "u1")

    def open(self, buffer_bytes: int = io.DEFAULT_BUFFER_SIZE) -> io.BufferedReader:
        quiet = self._replace(listener=None)
        return open_ranges(self.size, lambda *run: quiet.part(*run).read(), buffer_bytes)


def open_ranges(
    size: int, read: Callable[[int, int], bytes], buffer_bytes: int = io.DEFAULT_BUFFER_SIZE
) -> io.BufferedReader:
    """Returns a file of this size. `read` takes an offset and a size."""
    return io.BufferedReader(_RangesFile(size, read), buffer_bytes)


class _RangesFile(io.RawIOBase):
    def __init__(self, size: int, read: Callable[[int, int], bytes]) -> None:
        self._size, self._read = size, read
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = min(self._position, self._size)
        content = self._read(start, min(len(buffer), self._size - start))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def read_together(regions: Sequence[Region]) -> list[bytes]:
    """Reads many small regions, with one read for each run of them that follow each other."""
    contents: list[bytes] = []
    while len(contents) < len(regions):
        path, start, size, _ = regions[len(contents)]
        stop, count = start + size, 1
        for at in range(len(contents) + 1, len(regions)):
            own, offset, size, _ = regions[at]
            if own is not path or not 0 <= offset - stop <= _WIDEST_GAP:
                break
            stop, count = offset + size, count + 1
        content = Region(path, start, stop - start).read()
        for _, offset, size, listener in regions[len(contents) : len(contents) + count]:
            contents.append(content[offset - start : offset - start + size])
            if listener:
                listener(offset, contents[-1])
    return contents


def read_ahead(items: Iterable[T], needs: Callable[[T], Iterable[Region]]) -> Iterator[T]:
    """Yields the items, having told their store which small regions each is about to need."""
    items = iter(items)
    while batch := list(islice(items, _EXPECTED_TOGETHER)):
        first = next((region for item in batch for region in needs(item)), None)
        if first:  # A local store does not even look at them.
            regions = (region for item in batch for region in needs(item))
            first.path.store.expect((x.path.key, x.offset, x.size) for x in regions)
        yield from batch


@dataclass(frozen=True, kw_only=True)
class StoredPiece(Piece):
    """A piece of an array whose cells lie in a region, in order."""

    region: Region

    @classmethod
    def at(cls, region: Region, shape: Shape, width: int) -> "StoredPiece":
        if region.size != math.prod(shape) * width:
            raise ValueError(f"{region.size} bytes do not fit the shape {list(shape)}")
        read = partial(_cells_in, region, width, strides_in_order(shape))
        return cls((0,) * len(shape), shape, region.path.name, read, region=region)


class StoredArray(DenseArray):
    """An array that lies in one region. A checkpoint may have very many, so it is quick to make.

    `strides` count cells. They are None if the cells lie in order, and then fill the region.
    """

    def __init__(
        self, dtype: str, shape: Shape, region: Region, strides: Shape | None = None
    ) -> None:
        self.dtype = dtype
        self.shape = self.grid = shape
        self.region = region
        self.strides = strides

    @cached_property
    def pieces(self) -> list[Piece]:  # type: ignore[override]
        width = cell_size(self.dtype)
        if self.strides is None:
            return [StoredPiece.at(self.region, self.grid, width)]
        read = partial(_cells_in, self.region, width, self.strides)
        return [Piece((0,) * len(self.grid), self.grid, self.region.path.name, read)]


def as_bytes(region: Region) -> StoredArray:
    """Takes data of no known structure for an array."""
    return StoredArray("bytes", (region.size,), region)


def in_order(dtype: str, shape: Shape, region: Region) -> StoredArray:
    if region.size != math.prod(shape) * cell_size(dtype):
        raise ValueError(f"{region.size} bytes do not fit the shape {list(shape)}")
    return StoredArray(dtype, shape, region)


def joined_and_shaped(name: str, runs: Sequence[DenseArray], shape: Shape) -> DenseArray:
    """Returns the array whose cells are those of the runs, which have one axis each."""
    pieces, count = [], 0
    for run in runs:
        pieces += [
            Piece((count + x.start[0],), x.shape, x.place, x.read) for x in run.pieces if x.shape[0]
        ]
        count += run.rows
    if count != math.prod(shape) or len({(x.dtype, len(x.shape)) for x in runs}) != 1:
        raise Damaged(f"the pieces of {name!r} do not fit its shape {list(shape)}")
    flat = DenseArray(runs[0].dtype, (count,), pieces, (count,))

    def read(box: Box) -> Array:
        strides, sizes = strides_in_order(shape), [each.stop - each.start for each in box]
        start = sum(each.start * stride for each, stride in zip(box, strides, strict=True))
        cells = flat.read((slice(start, start + _span(sizes, strides)),))
        return np.ndarray(sizes, cells.dtype, cells, 0, [x * cells.itemsize for x in strides])

    place = first_few(list(dict.fromkeys(piece.place for piece in pieces)), 2)
    return DenseArray.whole(flat.dtype, Piece((0,) * len(shape), shape, place, read))


def placed_together(
    name: str, dtype: str, arrays: Iterable[tuple[Shape, DenseArray]]
) -> DenseArray:
    """Takes each array with its start, where nothing records the shape of the whole."""
    pieces = [replace(array.pieces[0], start=start) for start, array in arrays]
    shape = tuple(map(max, zip(*(piece.stop for piece in pieces), strict=True)))
    return DenseArray.in_pieces(name, dtype, shape, pieces)


def strides_in_order(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _span(sizes: Sequence[int], strides: Shape) -> int:
    """Counts the cells from a box's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def _cells_in(region: Region, width: int, strides: Shape, box: Box) -> Array:
    """If the box's cells lie far apart, it is read in halves, so that memory stays bounded."""
    sizes = [each.stop - each.start for each in box]
    if not math.prod(sizes):
        return np.zeros(sizes, cell_type(width))
    span = _span(sizes, strides)
    if span <= max(math.prod(sizes), CHUNK_BYTES // width):
        start = sum(each.start * stride for each, stride in zip(box, strides, strict=True))
        content = region.part(start * width, span * width).read()
        steps = [x * width if size > 1 else 0 for x, size in zip(strides, sizes, strict=True)]
        return np.ndarray(sizes, cell_type(width), content, 0, steps)
    axis = max(range(len(box)), key=lambda at: (sizes[at] - 1) * strides[at])
    middle = box[axis].start + sizes[axis] // 2
    halves = slice(box[axis].start, middle), slice(middle, box[axis].stop)
    boxes = [(*box[:axis], half, *box[axis + 1 :]) for half in halves]
    return np.concatenate([_cells_in(region, width, strides, x).copy() for x in boxes], axis)
