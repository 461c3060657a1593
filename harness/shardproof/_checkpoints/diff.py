"""Compares two checkpoints by key and by bytes."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from shardproof._checkpoints.buckets import Rows, buckets
from shardproof._checkpoints.contents import Array, Checkpoint, Table, Weight, chunks
from shardproof._checkpoints.inspection import Advance, describe
from shardproof._checkpoints.keys import are_addresses, plain_key
from shardproof._checkpoints.tally import EXAMPLES, Tally
from shardproof._state.dtypes import cell_size, show_cells
from shardproof._state.snapshot import Part

_SHOWN_COLUMNS = 4
_MOST_THREADS = 4
_CACHED_BYTES = 1 << 20  # Rows are compared in pieces that stay in the processor's cache.


@dataclass
class Comparison:
    """Of one table, slot or weight. A weight's keys are the numbers of its rows."""

    role: str
    name: str
    slot: str | None
    mismatch: str | None = None  # Why no row could be compared.
    equal: int = 0
    changed: Tally = field(default_factory=Tally)
    only_first: Tally = field(default_factory=Tally)
    only_second: Tally = field(default_factory=Tally)
    duplicates: Tally = field(default_factory=Tally)
    examples: list[dict[str, Any]] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        return any(
            [self.mismatch, self.changed, self.only_first, self.only_second, self.duplicates]
        )

    def add_rows(self, keys: Array, first: Array, second: Array, dtype: str) -> None:
        changed = _unequal(first, second)
        self.equal += len(keys) - len(changed)
        self.changed.add(keys[changed])
        for at in changed[: EXAMPLES - len(self.examples)]:
            self.examples.append(_example(keys[at], first[at], second[at], dtype))


def diff(first: Checkpoint, second: Checkpoint, advance: Advance) -> dict[str, Any]:
    """The result as JSON."""
    comparisons = compare_all(first, second, advance)
    differs = any(each.differs for each in comparisons)
    damaged = first.problems or second.problems
    return {
        "format": 1,
        "verdict": "different" if differs else "problems" if damaged else "equal",
        "first": describe(first),
        "second": describe(second),
        "compared": [{"differs": each.differs, **asdict(each)} for each in comparisons],
    }


def compare_all(first: Checkpoint, second: Checkpoint, advance: Advance) -> list[Comparison]:
    ones, others = _by_part(first), _by_part(second)
    comparisons = []
    for part in {**ones, **others}:
        comparisons.append(comparison := Comparison(*part))
        one, other = ones.get(part), others.get(part)
        if isinstance(one, Table) and isinstance(other, Table):
            _compare_tables(one, other, comparison, advance)
        elif isinstance(one, Weight) and isinstance(other, Weight):
            _compare_weights(one, other, comparison, advance)
        else:
            comparison.mismatch = f"only the {'first' if one else 'second'} has it"
    return comparisons


def _by_part(checkpoint: Checkpoint) -> dict[Part, Table | Weight]:
    weights = {Part("weight", weight.name): weight for weight in checkpoint.weights}
    return {**{table.part: table for table in checkpoint.tables}, **weights}


def _compare_tables(one: Table, other: Table, result: Comparison, advance: Advance) -> None:
    shapes = [f"{each.key_dtype} keys and {each.row_bytes} bytes a row" for each in (one, other)]
    if one.rows and other.rows and shapes[0] != shapes[1]:
        result.mismatch = f"the first has {shapes[0]}, and the second {shapes[1]}"
        return
    rows = Rows(one), Rows(other)
    with ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0)))) as pool:
        for first, second in buckets([one, other]):
            result.duplicates.add(first.repeated)
            result.duplicates.add(second.repeated)
            if first.keys.dtype.kind == "S" and are_addresses(first.keys).any():
                result.mismatch = "some string keys were saved as memory addresses"
            in_first, in_second = _shared(first.keys, second.keys)
            result.only_first.add(np.delete(first.keys, in_first))
            result.only_second.add(np.delete(second.keys, in_second))
            here, there = first.rows[in_first], second.rows[in_second]
            changed = _changed(rows, here, there, pool)
            keys = first.keys[in_first[changed]]
            result.equal += len(here) - len(changed)
            result.changed.add(keys)
            for key, at in zip(keys, changed[: EXAMPLES - len(result.examples)], strict=False):
                pair = rows[0].take(here[[at]])[0], rows[1].take(there[[at]])[0]
                result.examples.append(_example(key, *pair, one.dtype))
            advance(len(first.keys) * one.row_bytes)


def _changed(rows: tuple[Rows, Rows], here: Array, there: Array, pool: Executor) -> Array:
    """Which pairs of rows differ. Fetching scattered rows is mostly waiting, hence the threads."""

    def among(piece: Array) -> Array:
        return piece[_unequal(rows[0].take(here[piece]), rows[1].take(there[piece]))]

    # Pairs of rows from the same two shards then come together.
    others = rows[1].shard_of(there)
    shards = rows[0].shard_of(here) * (others.max(initial=0) + 1) + others
    order = np.argsort(shards.astype(np.min_scalar_type(shards.max(initial=0))), kind="stable")
    step = max(1, _CACHED_BYTES // max(1, rows[0].row_bytes))
    pieces = (order[start : start + step] for start in range(0, len(order), step))
    return np.sort(np.concatenate([order[:0], *pool.map(among, pieces)]))


def _unequal(first: Array, second: Array) -> Array:
    word = next(f"u{size}" for size in (8, 4, 2, 1) if first.shape[1] % size == 0)
    unequal = first.view(word) != second.view(word)
    return np.flatnonzero(unequal.any(axis=1)) if unequal.any() else np.zeros(0, int)


def _shared(first: Array, second: Array) -> tuple[Array, Array]:
    """Where the keys that both have stand in each."""
    if not len(first) or not len(second):
        return np.zeros(0, int), np.zeros(0, int)
    if np.array_equal(first, second):
        return np.arange(len(first)), np.arange(len(first))
    places = np.minimum(np.searchsorted(second, first), len(second) - 1)
    in_first = np.flatnonzero(second[places] == first)
    return in_first, places[in_first]


def _compare_weights(one: Weight, other: Weight, result: Comparison, advance: Advance) -> None:
    shapes = [f"{each.dtype} {list(each.shape)}" for each in (one, other)]
    if shapes[0] != shapes[1]:
        result.mismatch = f"the first is {shapes[0]}, and the second {shapes[1]}"
    elif one.row_bytes:
        for start, stop in chunks(one.rows, one.row_bytes):
            rows = one.read(start, stop), other.read(start, stop)
            result.add_rows(np.arange(start, stop), *rows, one.dtype)
            advance((stop - start) * one.row_bytes)


def _example(key: np.generic, first: Array, second: Array, dtype: str) -> dict[str, Any]:
    dtype = dtype if dtype.startswith(("float", "bfloat", "int", "uint")) else "uint8"
    size = cell_size(dtype)
    column = int(np.flatnonzero(first != second)[0]) // size
    example: dict[str, Any] = {"key": plain_key(key), "first_column": column}
    for name, row in [("first", first), ("second", second)]:
        numbers, bits = show_cells(row[column * size :][: _SHOWN_COLUMNS * size].tobytes(), dtype)
        example[name] = {"numbers": numbers, "bits": bits}
    return example
