"""Goes through the keys of tables in sorted buckets, each of which fits in memory.

A key falls in the same bucket in every table. Many keys go through temporary files, once.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from shardproof._core.threads import result_of, submit
from shardproof._files.checksums import THREADS
from shardproof._files.contents import Table, chunks, rows_of
from shardproof._files.files import Array
from shardproof._files.keys import KEY_BYTES, read_keys

T = TypeVar("T")
BUCKET_KEYS = 1 << 18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Bucket(NamedTuple):
    keys: Array  # Sorted, each once.
    rows: Array  # The number of each one's row, counted through all shards.
    repeated: Array


def over_buckets(tables: Sequence[Table], work: Callable[[list[Bucket]], T]) -> Iterator[T]:
    """Calls `work` with one bucket of each table, in threads. The results keep their order."""
    count = -(-max(table.rows for table in tables) // BUCKET_KEYS)
    if count <= 1:
        yield work([_sorted(np.concatenate([_no_records(x), *_records(x)])) for x in tables])
        return
    with (
        tempfile.TemporaryDirectory(prefix="shardproof") as scratch,
        ThreadPoolExecutor(THREADS) as pool,
    ):
        folders = [Path(scratch, str(number)) for number in range(len(tables))]
        for spill in [submit(pool, _spill, *x, count) for x in zip(tables, folders, strict=True)]:
            result_of(spill)

        def one(number: int) -> T:
            files = zip(folders, map(_no_records, tables), strict=True)
            return work([_sorted(np.fromfile(x / str(number), kind.dtype)) for x, kind in files])

        pending: deque[Future[T]] = deque()
        for number in range(count):
            pending.append(submit(pool, one, number))
            if len(pending) > THREADS:
                yield result_of(pending.popleft())
        yield from map(result_of, pending)


class Rows:
    """A table's rows by their numbers."""

    def __init__(self, table: Table) -> None:
        self.row_bytes = table.row_bytes
        self._shards = [rows_of(shard.values, shard.rows) for shard in table.shards]
        self._places = [str(shard.place) for shard in table.shards]
        self._starts = np.cumsum([0, *(shard.rows for shard in table.shards)])

    def shard_of(self, numbers: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, numbers, "right") - 1)

    def places_of(self, numbers: Array) -> set[str]:
        """Those of the shards that hold these rows, unless there is only one shard."""
        shards = np.unique(self.shard_of(numbers))
        return {self._places[shard] for shard in shards if len(self._places) > 1}

    def take(self, numbers: Array) -> Array:
        shards = self.shard_of(numbers)
        if len(numbers) and shards.min() == shards.max():
            shard = int(shards[0])
            return np.asarray(np.take(self._shards[shard], numbers - self._starts[shard], axis=0))
        rows = np.empty((len(numbers), self.row_bytes), "u1")
        for shard, places in _groups(shards, len(self._shards)):
            rows[places] = np.take(self._shards[shard], numbers[places] - self._starts[shard], 0)
        return rows


def _no_records(table: Table) -> Array:
    return np.zeros(0, [("key", "S24" if table.key_dtype == "string" else "<i8"), ("row", "<i8")])


def _records(table: Table) -> Iterator[Array]:
    first = 0
    for shard in table.shards:
        for start, stop in chunks(shard.rows, KEY_BYTES[table.key_dtype]):
            records = np.empty(stop - start, _no_records(table).dtype)
            records["key"] = read_keys(shard, table.key_dtype, start, stop)
            records["row"] = np.arange(first + start, first + stop)
            yield records
        first += shard.rows


def _spill(table: Table, folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        (folder / str(number)).touch()
    for records in _records(table):
        mixed = np.zeros(len(records), "u8")
        for word in records.view("<u8").reshape(len(records), -1).T[:-1]:
            mixed = (mixed ^ word ^ word >> np.uint64(32)) * _MULTIPLIER
        numbers = (mixed >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)
        for number, places in _groups(numbers, count):
            with (folder / str(number)).open("ab") as file:
                np.take(records, places).tofile(file)


def _groups(numbers: Array, count: int) -> Iterator[tuple[int, Array]]:
    """The places at which each number stands."""
    small = numbers.astype(np.min_scalar_type(count))  # NumPy sorts narrow integers by radix.
    order = np.argsort(small, kind="stable")
    ends = np.cumsum(np.bincount(small, minlength=count))
    for number, places in enumerate(np.split(order, ends[:-1])):
        if len(places):
            yield number, places


def _sorted(records: Array) -> Bucket:
    keys = np.ascontiguousarray(records["key"])
    order = np.argsort(keys)
    keys, rows = keys[order], records["row"][order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return Bucket(keys[is_first], rows[is_first], np.unique(keys[~is_first]))
