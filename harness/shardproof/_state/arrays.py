"""An array whose cells lie in order, perhaps in pieces on several ranks or in several files."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from shardproof._state.dtypes import Array, cell_size, cell_type

Shape = tuple[int, ...]
Box = tuple[slice, ...]
Advance = Callable[[int], object]  # It is told of each so many bytes that have been read.
CHUNK_BYTES = 8 << 20  # So much is read at a time.
_MOST_AXES = 32
_MOST_SPLIT_AXES = 8


class Damaged(Exception):
    """A file is missing, cut short or fails its checksum. That is a problem, with status 1."""


@dataclass(frozen=True)
class Piece:
    start: Shape
    shape: Shape
    place: str  # The name of its file, or its rank in words.
    read: Callable[[Box], Array]  # Those cells, counted from the piece's own start.
    rank: int = 0  # Of a live job: the one that holds it.

    @classmethod
    def of(cls, cells: Array, place: str) -> Piece:
        return cls((0,) * cells.ndim, cells.shape, place, lambda box: np.asarray(cells[box]))

    @property
    def stop(self) -> Shape:
        return tuple(start + size for start, size in zip(self.start, self.shape))


@dataclass
class DenseArray:
    dtype: str
    shape: Shape
    pieces: list[Piece]
    grid: Shape  # The shape in cells. It is not `shape` if several values share a byte.

    @staticmethod
    def whole(dtype: str, piece: Piece) -> DenseArray:
        return DenseArray(dtype, checked_shape(piece.shape), [piece], piece.shape)

    @staticmethod
    def flat(dtype: str, content: bytes) -> DenseArray:
        """Takes the bytes of an array whose shape is not known."""
        dtype = "bytes" if len(content) % cell_size(dtype) else dtype
        cells = np.frombuffer(content, cell_type(cell_size(dtype)))
        return DenseArray(dtype, cells.shape, [Piece.of(cells, "")], cells.shape)

    @staticmethod
    def in_pieces(name: str, dtype: str, shape: Shape, pieces: Sequence[Piece]) -> DenseArray:
        held = [piece for piece in pieces if math.prod(piece.shape)]
        if not _cover_once(checked_shape(shape), held):
            covered = sum(math.prod(piece.shape) for piece in held)
            raise Damaged(
                f"the pieces of {name!r} do not cover it exactly once: they hold {covered:,} "
                f"values, and its shape {list(shape)} has {math.prod(shape):,}"
            )
        return DenseArray(dtype, shape, held, shape)

    @cached_property
    def is_in_one_piece(self) -> bool:
        return [piece.shape for piece in self.pieces] == [self.grid]

    @property
    def rows(self) -> int:
        return self.grid[0] if self.grid else 1

    @property
    def size(self) -> int:
        return math.prod(self.grid) * cell_size(self.dtype)

    def boxes(self) -> Iterator[Box]:
        return boxes_of(self.grid, cell_size(self.dtype))

    def read(self, box: Box) -> Array:
        """Returns the box's cells in two dimensions, of which the first is the array's first."""
        cells = self.pieces[0].read(box) if self.is_in_one_piece else self._joined(box)
        return np.ascontiguousarray(cells).reshape(len(cells) if box else 1, -1)

    def _joined(self, box: Box) -> Array:
        low, high = (np.array([getattr(x, end) for x in box], int) for end in ("start", "stop"))
        starts, stops = np.maximum(self._bounds[0], low), np.minimum(self._bounds[1], high)
        parts = []
        for at in np.flatnonzero((starts < stops).all(axis=1)):
            piece = self.pieces[at]
            content = piece.read(_box(starts[at] - piece.start, stops[at] - piece.start))
            parts.append((_box(starts[at] - low, stops[at] - low), content))
        cells = parts[0][1]
        if len(parts) > 1:
            cells = np.empty(high - low, cells.dtype)
            for place, content in parts:
                cells[place] = content
        return cells

    def tobytes(self) -> bytes:
        return b"".join(self.read(box).tobytes() for box in self.boxes())

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        starts, stops = zip(*((piece.start, piece.stop) for piece in self.pieces))
        return np.array(starts, int), np.array(stops, int)


def boxes_of(shape: Shape, cell_bytes: int) -> Iterator[Box]:
    """Yields boxes that cover an array in order. Each is small enough to hold in memory."""
    most = CHUNK_BYTES // cell_bytes
    if not math.prod(shape):
        return
    if math.prod(shape) <= most:
        yield tuple(slice(0, size) for size in shape)
        return
    axis = next(at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    rest = [slice(0, size) for size in shape[axis + 1 :]]
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            own = slice(start, min(start + step, shape[axis]))
            yield (*(slice(at, at + 1) for at in outer), own, *rest)


def chunks(rows: int, row_bytes: int) -> list[tuple[int, int]]:
    """Cuts so many rows into runs that are small enough to hold in memory."""
    step = max(1, CHUNK_BYTES // max(1, row_bytes))
    return [(start, min(rows, start + step)) for start in range(0, rows, step)]


def checked_shape(sizes: Any) -> Shape:
    shape = tuple(sizes)
    if len(shape) > _MOST_AXES or not all(type(x) is int and 0 <= x < 1 << 62 for x in shape):
        raise ValueError(f"a shape must be at most {_MOST_AXES} whole numbers, none negative")
    return shape


def _box(starts: Array, stops: Array) -> Box:
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def _cover_once(shape: Shape, pieces: Sequence[Piece]) -> bool:
    """Give a box's corners alternating signs. Where boxes fit together, their corners cancel."""
    if any(len(x.shape) != len(shape) or len(x.start) != len(shape) for x in pieces):
        return False
    if not math.prod(shape):
        return not pieces
    split = [
        axis
        for axis, size in enumerate(shape)
        if any((piece.start[axis], piece.shape[axis]) != (0, size) for piece in pieces)
    ]
    if len(split) > _MOST_SPLIT_AXES:
        raise ValueError(f"an array is split along more than {_MOST_SPLIT_AXES} axes")
    corners: Counter[Shape] = Counter()
    for sign, *ends in [(-1, (0,) * len(shape), shape), *((1, x.start, x.stop) for x in pieces)]:
        for sides in product((0, 1), repeat=len(split)):
            corner = tuple(ends[side][axis] for side, axis in zip(sides, split))
            corners[corner] += sign * (-1) ** sum(sides)
    return not any(corners.values())
