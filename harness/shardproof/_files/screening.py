"""Finds which pairs of arrays are equal, as fast as their bytes can be read.

Most arrays of a diff are equal, and need none of the analysis that `compare` makes. The work is cut
into tasks that threads or ranks can take in any order: a batch of small arrays, or one box of a
large one. Only the boxes that were not found equal are read again.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardproof._core.threads import in_threads
from shardproof._files.regions import (
    Region,
    StoredArray,
    StoredPiece,
    as_bytes,
    read_together,
    strides_in_order,
)
from shardproof._state.arrays import CHUNK_BYTES, Advance, Box, Damaged, DenseArray
from shardproof._state.compare import are_equal
from shardproof._state.dtypes import cell_size

_SMALL_ARRAY = 1 << 17
_MOST_IN_A_BATCH = 4096


class _Batch(NamedTuple):
    names: list[str]
    first: list[Region]
    second: list[Region]


class _OneBox(NamedTuple):
    name: str
    number: int
    box: Box
    first: DenseArray
    second: DenseArray


class Screening:
    def __init__(self, pairs: dict[str, tuple[DenseArray, DenseArray]]) -> None:
        """Both arrays of a pair must have the same dtype and shape."""
        self.tasks: list[_Batch | _OneBox] = []
        self.unequal: set[str] = set()
        self._equal_boxes: defaultdict[str, set[int]] = defaultdict(set)
        batch, size = _Batch([], [], []), 0
        for name, (one, other) in pairs.items():
            first, second = _bytes_of(one, other)
            if not (first and second and first.size <= _SMALL_ARRAY):
                self._add_boxes(name, one, other)
                continue
            batch.names.append(name)
            batch.first.append(first)
            batch.second.append(second)
            size += first.size
            if size >= CHUNK_BYTES // 2 or len(batch.names) >= _MOST_IN_A_BATCH:
                self.tasks.append(batch)
                batch, size = _Batch([], [], []), 0
        if batch.names:
            self.tasks.append(batch)

    def run(self, advance: Advance, at_once: int) -> None:
        """Carries out all tasks, but reads no more of an array that it has found unequal."""

        def carry_out(number: int) -> list[str]:
            task = self.tasks[number]
            if isinstance(task, _OneBox) and task.name in self.unequal:
                return [task.name]
            return self.unequal_in(number, advance)

        for number, names in enumerate(in_threads(carry_out, range(len(self.tasks)), at_once)):
            self.note(number, names)

    def unequal_in(self, number: int, advance: Advance) -> list[str]:
        """Carries out one task."""
        if isinstance(task := self.tasks[number], _Batch):
            return _unequal_in(task, advance)
        return [] if _is_equal(task, advance) else [task.name]

    def note(self, number: int, unequal: list[str]) -> None:
        self.unequal.update(unequal)
        if isinstance(task := self.tasks[number], _OneBox) and not unequal and task.number >= 0:
            self._equal_boxes[task.name].add(task.number)

    def remaining(self, name: str, array: DenseArray) -> DenseArray:
        """Returns the array with only those boxes that may differ from its partner's."""
        equal = self._equal_boxes[name] if name in self.unequal else None
        return _Remaining(array.dtype, array.shape, array.pieces, array.grid, equal)

    def _add_boxes(self, name: str, one: DenseArray, other: DenseArray) -> None:
        first, second = _bytes_of(one, other)
        # Two arrays that are transposed alike are best read in the order of their bytes.
        is_turned = bool(first and second and isinstance(one, StoredArray) and one.strides)
        if first and second and is_turned:
            one, other = as_bytes(first), as_bytes(second)
        for number, box in enumerate(one.boxes()):
            self.tasks.append(_OneBox(name, -1 if is_turned else number, box, one, other))


@dataclass
class _Remaining(DenseArray):
    equal: set[int] | None  # None stands for all.

    def boxes(self) -> Iterator[Box]:
        if self.equal is not None:
            yield from (x for number, x in enumerate(super().boxes()) if number not in self.equal)


def _bytes_of(one: DenseArray, other: DenseArray) -> tuple[Region | None, Region | None]:
    """Returns the regions that are equal just if the arrays are, where there are such."""
    if isinstance(one, StoredArray) and isinstance(other, StoredArray):
        if one.strides == other.strides and (not one.strides or _is_dense(one)):
            return one.region, other.region
        return None, None
    first, second = (
        x.pieces[0].region if x.is_in_one_piece and isinstance(x.pieces[0], StoredPiece) else None
        for x in (one, other)
    )
    return first, second


def _is_dense(array: StoredArray) -> bool:
    """Tells whether its cells fill its region, in some order of its axes."""
    axes = sorted(
        ((x, size) for x, size in zip(array.strides or (), array.shape, strict=True) if size > 1),
        reverse=True,
    )
    return tuple(stride for stride, _ in axes) == strides_in_order([size for _, size in axes])


def _unequal_in(batch: _Batch, advance: Advance) -> list[str]:
    first, second = read_together(batch.first), read_together(batch.second)
    advance(sum(map(len, first)))
    return [name for name, x, y in zip(batch.names, first, second, strict=True) if x != y]


def _is_equal(task: _OneBox, advance: Advance) -> bool:
    width = cell_size(task.first.dtype)
    size = width * math.prod(each.stop - each.start for each in task.box)
    advance(size)
    first, second = _bytes_of(task.first, task.second)
    if not (first and second):
        try:
            return are_equal(task.first.read(task.box), task.second.read(task.box))
        except Damaged:  # `compare` meets it again, and reports it.
            return False
    strides = strides_in_order(task.first.grid)
    start = width * sum(each.start * stride for each, stride in zip(task.box, strides, strict=True))
    step = max(each.path.store.block_bytes for each in (first, second))
    blocks = ((at, min(step, start + size - at)) for at in range(start, start + size, step))
    return all(are_equal(first.part(*x).array(), second.part(*x).array()) for x in blocks)
