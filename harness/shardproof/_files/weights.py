"""An array whose rows are stored in order, perhaps in pieces in several files."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from shardproof._files.cells import cell_type, width_of
from shardproof._files.files import CHUNK_BYTES, Array, Damaged, Region, Workspace

Shape = tuple[int, ...]
Box = tuple[slice, ...]
_MOST_AXES = 32
_MOST_SPLIT_AXES = 8


@dataclass(frozen=True)
class Piece:
    start: Shape
    shape: Shape
    file: str
    read: Callable[[Box], Array]  # Those cells, counted from the piece's own start.
    region: Region | None = None  # If the cells lie there in order.

    @classmethod
    def at(cls, region: Region, shape: Shape, width: int) -> "Piece":
        if region.size != math.prod(shape) * width:
            raise ValueError(f"{region.size} bytes do not fit the shape {list(shape)}")

        def read(box: Box) -> Array:
            return np.asarray(region.mapped().view(cell_type(width)).reshape(shape)[box])

        return cls((0,) * len(shape), shape, region.path.name, read, region)

    @classmethod
    def of(cls, cells: Array, file: str) -> "Piece":
        return cls((0,) * cells.ndim, cells.shape, file, lambda box: np.asarray(cells[box]))

    @property
    def stop(self) -> Shape:
        return tuple(start + size for start, size in zip(self.start, self.shape, strict=True))


@dataclass
class Weight:
    name: str
    dtype: str
    shape: Shape
    pieces: list[Piece]
    grid: Shape  # The shape in cells. It is not `shape` if several values share a byte.

    @classmethod
    def whole(cls, name: str, dtype: str, piece: Piece) -> "Weight":
        return cls(name, dtype, checked_shape(piece.shape), [piece], piece.shape)

    @classmethod
    def of_bytes(cls, name: str, region: Region) -> "Weight":
        return cls.whole(name, "bytes", Piece.at(region, (region.size,), 1))

    @classmethod
    def in_pieces(cls, name: str, dtype: str, shape: Shape, pieces: Sequence[Piece]) -> "Weight":
        held = [piece for piece in pieces if math.prod(piece.shape)]
        if not _cover_once(checked_shape(shape), held):
            covered = sum(math.prod(piece.shape) for piece in held)
            raise Damaged(
                f"the pieces of {name!r} do not cover it exactly once: they hold {covered:,} "
                f"values, and its shape {list(shape)} has {math.prod(shape):,}"
            )
        return cls(name, dtype, shape, held, shape)

    @property
    def file(self) -> str:
        files = list(dict.fromkeys(piece.file for piece in self.pieces))
        return ", ".join(files[:2]) + f" and {len(files) - 2} more" * (len(files) > 2) or "no file"

    @property
    def rows(self) -> int:
        return self.grid[0] if self.grid else 1

    @property
    def size(self) -> int:
        return math.prod(self.grid) * width_of(self.dtype)

    def boxes(self) -> Iterator[Box]:
        """They cover the array in order, and each is small enough to hold in memory."""
        grid, most = self.grid, CHUNK_BYTES // width_of(self.dtype)
        if not grid or not self.size:
            yield from [()] * bool(self.size)
            return
        axis = next(at for at in range(len(grid)) if math.prod(grid[at + 1 :]) <= most)
        step = most // math.prod(grid[axis + 1 :])
        rest = [slice(0, size) for size in grid[axis + 1 :]]
        for outer in np.ndindex(grid[:axis]):
            for start in range(0, grid[axis], step):
                own = slice(start, min(start + step, grid[axis]))
                yield (*(slice(at, at + 1) for at in outer), own, *rest)

    def read(self, box: Box) -> Array:
        """The box's cells in two dimensions, of which the first is the array's first."""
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
        return np.ascontiguousarray(cells).reshape(len(cells) if box else 1, -1)

    def in_one_region(self, workspace: Workspace) -> Region:
        if len(self.pieces) == 1 and self.pieces[0].region:
            return self.pieces[0].region
        return workspace.store(self.read(box).tobytes() for box in self.boxes())

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        starts, stops = zip(*((piece.start, piece.stop) for piece in self.pieces), strict=True)
        return np.array(starts, int), np.array(stops, int)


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
            corner = tuple(ends[side][axis] for side, axis in zip(sides, split, strict=True))
            corners[corner] += sign * (-1) ** sum(sides)
    return not any(corners.values())
