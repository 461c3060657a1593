"""Goes through the keys of tables in sorted buckets, each of which fits in memory.

A key falls in the same bucket in every table. Very many keys go through temporary files, once.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardproof._core.threads import CORES, in_threads
from shardproof._state.arrays import Advance, chunks
from shardproof._state.dtypes import Array
from shardproof._state.row_marks import RowMarks
from shardproof._state.state import KeyedRows, RowShard
from shardproof._state.strings import KEY_BYTES

T = TypeVar("T")
BUCKET_KEYS = 1 << 17
MOST_HELD_BYTES = 160 << 20  # Of the records of all buckets. More go into files.
_THREADS = min(8, CORES)  # Each holds a bucket.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Bucket(NamedTuple):
    """A row is given by its number through all shards of the table, and then by any mark."""

    keys: Array  # Sorted, each once.
    rows: Array
    repeated_keys: Array  # Sorted, with an item for each further copy of a key.
    repeated_rows: Array

    @property
    def repeated(self) -> Array:
        """The keys that are held more than once."""
        return np.unique(self.repeated_keys) if len(self.repeated_keys) else self.repeated_keys


class _Run(NamedTuple):
    shard: RowShard
    start: int
    stop: int
    first: int  # The number of its first row.


def over_buckets(
    tables: Sequence[KeyedRows],
    work: Callable[[list[Bucket]], T],
    marks: RowMarks | None = None,
    advance: Advance = lambda _: None,
) -> Iterator[T]:
    """Calls `work` with one bucket of each table, in threads. The results keep their order."""
    kind, most = _key_type(tables), max(table.rows for table in tables)

    def marks_of(run: _Run) -> Array:
        assert marks
        advance((run.stop - run.start) * run.shard.row_bytes)
        return marks.of(run.shard, run.start, run.stop)

    def as_one_bucket(table: KeyedRows) -> Bucket:
        keys = [shard.read_keys(0, shard.rows) for shard in table.shards if shard.rows]
        rows = np.arange(table.rows)[:, None]
        if marks:
            own = in_threads(marks_of, _runs(table, with_rows=True), _THREADS)
            rows = np.hstack([rows, np.concatenate([np.zeros((0, 2), "i8"), *own])])
        return _sorted(np.concatenate([np.zeros(0, kind), *keys], dtype=kind), rows)

    if most <= BUCKET_KEYS or kind.hasobject:  # Python's objects are in memory anyway.
        yield work([as_one_bucket(table) for table in tables])
        return
    record = np.dtype([("key", kind), ("row", "<i8", (3 if marks else 1,))])
    count = -(-most // BUCKET_KEYS)

    def dealt(run: _Run) -> tuple[Array, Array]:
        records = np.empty(run.stop - run.start, record)
        records["key"] = run.shard.read_keys(run.start, run.stop)
        records["row"][:, 0] = np.arange(run.first, run.first + len(records))
        if marks:
            records["row"][:, 1:] = marks_of(run)
        return _in_bucket_order(records, count)

    with ExitStack() as cleanup:
        scratch = ""
        if sum(x.rows for x in tables) * record.itemsize > MOST_HELD_BYTES:
            scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardproof"))
        piles = [_Piles(record, count, scratch and f"{scratch}/{x}-") for x in range(len(tables))]
        for table, own in zip(tables, piles, strict=True):
            for records, ends in in_threads(dealt, _runs(table, bool(marks)), _THREADS):
                own.add(records, ends)
        yield from in_threads(lambda x: work([y.bucket(x) for y in piles]), range(count), _THREADS)


class _Piles:
    """The records of one table, by bucket. With a prefix, they go into files that start so.

    It holds them as plain bytes, since NumPy is slow to cut and join many small arrays of records.
    """

    def __init__(self, record: np.dtype[Any], count: int, prefix: str) -> None:
        self._record, self._prefix = record, prefix
        self._held: list[list[memoryview]] = [[] for _ in range(count)]
        self._held_bytes = 0

    def add(self, records: Array, ends: Array) -> None:
        content, stops = records.view("u1").data, (ends * records.itemsize).tolist()
        for own, (start, stop) in zip(self._held, pairwise([0, *stops]), strict=True):
            if start < stop:
                own.append(content[start:stop])
        self._held_bytes += records.nbytes
        if self._prefix and self._held_bytes > MOST_HELD_BYTES // 4:
            for number, own in enumerate(self._held):
                with open(f"{self._prefix}{number}", "ab") as file:
                    file.write(b"".join(own))
                own.clear()
            self._held_bytes = 0

    def bucket(self, number: int) -> Bucket:
        path = Path(f"{self._prefix}{number}")
        spilled = [path.read_bytes()] if self._prefix and path.exists() else []
        records = np.frombuffer(b"".join([*spilled, *self._held[number]]), self._record)
        return _sorted(np.ascontiguousarray(records["key"]), records["row"])


def shared(first: Array, second: Array) -> tuple[Array, Array]:
    """Returns the places in each of the keys that both have. `second` must be sorted."""
    if not len(first) or not len(second):
        return np.zeros(0, int), np.zeros(0, int)
    places = np.minimum(np.searchsorted(second, first), len(second) - 1)
    in_first = np.flatnonzero(second[places] == first)
    return in_first, places[in_first]


def groups(numbers: Array, count: int) -> Iterator[tuple[int, Array]]:
    """Yields each of the numbers below `count` that occurs, with the places at which it does."""
    order, sizes = _order_and_counts(numbers, count)
    ends = np.cumsum(sizes)
    for number in np.flatnonzero(sizes).tolist():
        yield number, order[ends[number] - sizes[number] : ends[number]]


class NumberedRows:
    """Finds a table's rows by their numbers."""

    def __init__(self, table: KeyedRows, one_by_one: bool = False) -> None:
        """With `one_by_one` it reads only the rows that are taken, and otherwise all at once."""
        self.shards = table.shards
        self._starts = np.cumsum([0, *(shard.rows for shard in table.shards)])
        self._one_by_one = one_by_one

    @cached_property
    def _contents(self) -> list[Array]:
        return [shard.read_rows(0, shard.rows) for shard in self.shards]

    def shard_of(self, numbers: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, numbers, "right") - 1)

    def ranks_of(self, numbers: Array) -> Array:
        return np.array([shard.rank for shard in self.shards], int)[self.shard_of(numbers)]

    def places_of(self, numbers: Array) -> set[str]:
        """Names the shards that hold these rows, unless there is only one shard."""
        hit = np.unique(self.shard_of(numbers)) if len(self.shards) > 1 else ()
        return {str(self.shards[shard].place) for shard in hit}

    def take_from(self, shard: int, numbers: Array) -> Array:
        places = numbers - self._starts[shard]
        if self._one_by_one:
            return np.concatenate([self.shards[shard].read_rows(x, x + 1) for x in places.tolist()])
        return np.asarray(np.take(self._contents[shard], places, axis=0))

    def take(self, numbers: Array, row_bytes: int) -> Array:
        rows = np.empty((len(numbers), row_bytes), "u1")
        for shard, places in groups(self.shard_of(numbers), len(self.shards)):
            rows[places] = self.take_from(shard, numbers[places])
        return rows


def _key_type(tables: Sequence[KeyedRows]) -> np.dtype[Any]:
    kinds = {x.read_keys(0, 1).dtype.kind for table in tables for x in table.shards if x.rows}
    return np.dtype(object if "O" in kinds else f"S{KEY_BYTES}" if "S" in kinds else "<i8")


def runs_of(shard: RowShard, with_rows: bool) -> list[tuple[int, int]]:
    return chunks(shard.rows, max(KEY_BYTES, shard.row_bytes if with_rows else 0))


def _runs(table: KeyedRows, with_rows: bool) -> Iterator[_Run]:
    first = 0
    for shard in table.shards:
        yield from (_Run(shard, *run, first + run[0]) for run in runs_of(shard, with_rows))
        first += shard.rows


def _in_bucket_order(records: Array, count: int) -> tuple[Array, Array]:
    """Also returns where each bucket ends."""
    mixed = np.zeros(len(records), "u8")
    for word in records.view("<u8").reshape(len(records), -1).T[: records["key"].itemsize // 8]:
        mixed = (mixed ^ word ^ word >> np.uint64(32)) * _MULTIPLIER
    numbers = (mixed >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
    order, sizes = _order_and_counts(numbers, count)
    return np.take(records, order), np.cumsum(sizes)


def _order_and_counts(numbers: Array, count: int) -> tuple[Array, Array]:
    """Returns the places that sort these numbers below `count`, and how often each occurs."""
    small = numbers.astype(np.min_scalar_type(count))  # NumPy sorts narrow integers by radix.
    return np.argsort(small, kind="stable"), np.bincount(small, minlength=count)


def _sorted(keys: Array, rows: Array) -> Bucket:
    order = np.argsort(keys)
    keys, rows = keys[order], np.take(rows, order, axis=0)
    is_repeat = np.zeros(len(keys), bool)
    is_repeat[1:] = keys[1:] == keys[:-1]
    if not is_repeat.any():
        return Bucket(keys, rows, keys[:0], rows[:0])
    return Bucket(keys[~is_repeat], rows[~is_repeat], keys[is_repeat], rows[is_repeat])
