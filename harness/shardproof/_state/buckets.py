"""Goes through the keys of tables in sorted buckets, each of which fits in memory.

A key falls in the same bucket in every table. Many keys go through temporary files, once.
"""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardproof._core.threads import result_of, submit
from shardproof._state.arrays import chunks
from shardproof._state.dtypes import Array
from shardproof._state.state import KeyedRows
from shardproof._state.strings import KEY_BYTES

T = TypeVar("T")
BUCKET_KEYS = 1 << 18
THREADS = min(4, len(os.sched_getaffinity(0)))
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Bucket(NamedTuple):
    """Rows are given by their numbers, which count through all shards of the table."""

    keys: Array  # Sorted, each once.
    rows: Array
    repeated_keys: Array  # Sorted, with an item for each further copy of a key.
    repeated_rows: Array

    @property
    def repeated(self) -> Array:
        """The keys that are held more than once."""
        return np.unique(self.repeated_keys) if len(self.repeated_keys) else self.repeated_keys


def over_buckets(tables: Sequence[KeyedRows], work: Callable[[list[Bucket]], T]) -> Iterator[T]:
    """Calls `work` with one bucket of each table, in threads. The results keep their order."""
    count, kind = -(-max(table.rows for table in tables) // BUCKET_KEYS), _key_type(tables)
    if count <= 1 or kind.hasobject:  # Python's objects are in memory anyway.
        everything = (np.concatenate([np.zeros(0, kind), *_keys(x)], dtype=kind) for x in tables)
        yield work([_sorted(keys, np.arange(len(keys))) for keys in everything])
        return
    record = np.dtype([("key", kind), ("row", "<i8")])
    with (
        tempfile.TemporaryDirectory(prefix="shardproof") as scratch,
        ThreadPoolExecutor(THREADS) as pool,
    ):
        folders = [Path(scratch, str(number)) for number in range(len(tables))]
        pairs = zip(tables, folders, strict=True)
        for spill in [submit(pool, _spill, *pair, record, count) for pair in pairs]:
            result_of(spill)

        def one(number: int) -> T:
            spilled = (np.fromfile(folder / str(number), record) for folder in folders)
            return work([_sorted(np.ascontiguousarray(x["key"]), x["row"]) for x in spilled])

        pending: deque[Future[T]] = deque()
        for number in range(count):
            pending.append(submit(pool, one, number))
            if len(pending) > THREADS:
                yield result_of(pending.popleft())
        yield from map(result_of, pending)


def shared(first: Array, second: Array) -> tuple[Array, Array]:
    """Returns the places in each of the keys that both have. `second` must be sorted."""
    if not len(first) or not len(second):
        return np.zeros(0, int), np.zeros(0, int)
    places = np.minimum(np.searchsorted(second, first), len(second) - 1)
    in_first = np.flatnonzero(second[places] == first)
    return in_first, places[in_first]


def groups(numbers: Array, count: int) -> Iterator[tuple[int, Array]]:
    """Yields each of the numbers below `count` that occurs, with the places at which it does."""
    small = numbers.astype(np.min_scalar_type(count))  # NumPy sorts narrow integers by radix.
    order = np.argsort(small, kind="stable")
    sizes = np.bincount(small)
    ends = np.cumsum(sizes)
    for number in np.flatnonzero(sizes).tolist():
        yield number, order[ends[number] - sizes[number] : ends[number]]


class NumberedRows:
    """Finds a table's rows by their numbers."""

    def __init__(self, table: KeyedRows) -> None:
        self.shards = table.shards
        self._starts = np.cumsum([0, *(shard.rows for shard in table.shards)])
        self._contents = [shard.read_rows(0, shard.rows) for shard in table.shards]

    def shard_of(self, numbers: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, numbers, "right") - 1)

    def ranks_of(self, numbers: Array) -> Array:
        return np.array([shard.rank for shard in self.shards], int)[self.shard_of(numbers)]

    def places_of(self, numbers: Array) -> set[str]:
        """Names the shards that hold these rows, unless there is only one shard."""
        hit = np.unique(self.shard_of(numbers)) if len(self.shards) > 1 else ()
        return {str(self.shards[shard].place) for shard in hit}

    def take_from(self, shard: int, numbers: Array) -> Array:
        return np.asarray(np.take(self._contents[shard], numbers - self._starts[shard], axis=0))

    def take(self, numbers: Array, row_bytes: int) -> Array:
        rows = np.empty((len(numbers), row_bytes), "u1")
        for shard, places in groups(self.shard_of(numbers), len(self.shards)):
            rows[places] = self.take_from(shard, numbers[places])
        return rows


def _key_type(tables: Sequence[KeyedRows]) -> np.dtype[Any]:
    kinds = {x.read_keys(0, 1).dtype.kind for table in tables for x in table.shards if x.rows}
    return np.dtype(object if "O" in kinds else f"S{KEY_BYTES}" if "S" in kinds else "<i8")


def _keys(table: KeyedRows) -> Iterator[Array]:
    for shard in table.shards:
        key_bytes = KEY_BYTES if table.key_dtype == "string" else 8
        for start, stop in chunks(shard.rows, key_bytes):
            yield shard.read_keys(start, stop)


def _spill(table: KeyedRows, folder: Path, record: np.dtype[Any], count: int) -> None:
    folder.mkdir()
    for number in range(count):
        (folder / str(number)).touch()
    first = 0
    for keys in _keys(table):
        records = np.empty(len(keys), record)
        records["key"], records["row"] = keys, np.arange(first, first + len(keys))
        first += len(keys)
        mixed = np.zeros(len(records), "u8")
        for word in records.view("<u8").reshape(len(records), -1).T[:-1]:
            mixed = (mixed ^ word ^ word >> np.uint64(32)) * _MULTIPLIER
        numbers = (mixed >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
        for number, places in groups(numbers, count):
            with (folder / str(number)).open("ab") as file:
                np.take(records, places).tofile(file)


def _sorted(keys: Array, rows: Array) -> Bucket:
    order = np.argsort(keys)
    keys, rows = keys[order], rows[order]
    is_repeat = np.zeros(len(keys), bool)
    is_repeat[1:] = keys[1:] == keys[:-1]
    if not is_repeat.any():
        return Bucket(keys, rows, keys[:0], rows[:0])
    return Bucket(keys[~is_repeat], rows[~is_repeat], keys[is_repeat], rows[is_repeat])
