"""Compares two tables, pairing their rows by key."""

from typing import NamedTuple

import numpy as np

from shardproof._files.buckets import Bucket, Rows, over_buckets
from shardproof._files.cells import cell_type, width_of
from shardproof._files.changes import Changes
from shardproof._files.checksums import Advance
from shardproof._files.comparison import Comparison, unequal_rows
from shardproof._files.contents import Table, chunks
from shardproof._files.files import Array
from shardproof._files.keys import are_addresses

_CACHED_BYTES = 1 << 19  # Rows are compared in pieces that stay in the processor's cache.


class _Pairing(NamedTuple):
    first: Bucket
    second: Bucket
    only_first: Array
    only_second: Array
    changed_keys: Array
    changed_rows: tuple[Array, Array]  # Their numbers in each table.


def compare_tables(one: Table, other: Table, result: Comparison, advance: Advance) -> None:
    shapes = [f"{each.key_dtype} keys and {each.row_bytes} bytes a row" for each in (one, other)]
    if not (one.is_guessed or other.is_guessed):
        shapes = [f"{x} of {each.dtype}" for x, each in zip(shapes, (one, other), strict=True)]
    if one.rows and other.rows and shapes[0] != shapes[1]:
        result.mismatch = f"the first has {shapes[0]}, and the second {shapes[1]}"
        return
    dtype, rows = other.dtype if one.is_guessed else one.dtype, (Rows(one), Rows(other))
    changes = Changes(dtype, one.row_bytes // width_of(dtype))
    for pairing in over_buckets([one, other], lambda both: _pair(both[0], both[1], rows)):
        keys = pairing.first.keys
        if keys.dtype.kind == "S" and are_addresses(keys).any():
            result.mismatch = "some string keys were saved as memory addresses"
        result.duplicates.add(pairing.first.repeated)
        result.duplicates.add(pairing.second.repeated)
        result.only_first.add(pairing.only_first)
        result.only_second.add(pairing.only_second)
        result.equal += len(keys) - len(pairing.only_first) - len(pairing.changed_keys)
        for start, stop in chunks(len(pairing.changed_keys), one.row_bytes):
            sides = [(x, at[start:stop]) for x, at in zip(rows, pairing.changed_rows, strict=True)]
            first, second = (x.take(at).view(cell_type(width_of(dtype))) for x, at in sides)
            result.add_changed(pairing.changed_keys[start:stop], first, second, dtype)
            changes.add(first, second)
            changes.add_shards(*(x.places_of(at) for x, at in sides))
        advance(len(keys) * one.row_bytes)
    result.describe_changes(changes)


def _pair(first: Bucket, second: Bucket, rows: tuple[Rows, Rows]) -> _Pairing:
    if np.array_equal(first.keys, second.keys):
        keys, here, there = first.keys, first.rows, second.rows
        only = keys[:0], keys[:0]
    else:
        in_first, in_second = shared(first.keys, second.keys)
        keys, here, there = first.keys[in_first], first.rows[in_first], second.rows[in_second]
        only = np.delete(first.keys, in_first), np.delete(second.keys, in_second)
    changed = _changed(rows, here, there)
    return _Pairing(first, second, *only, keys[changed], (here[changed], there[changed]))


def shared(first: Array, second: Array) -> tuple[Array, Array]:
    """Where the keys that both sorted arrays have stand in each."""
    if not len(first) or not len(second):
        return np.zeros(0, int), np.zeros(0, int)
    places = np.minimum(np.searchsorted(second, first), len(second) - 1)
    in_first = np.flatnonzero(second[places] == first)
    return in_first, places[in_first]


def _changed(rows: tuple[Rows, Rows], here: Array, there: Array) -> Array:
    """Which pairs of rows differ."""

    def among(piece: Array) -> Array:
        return piece[unequal_rows(rows[0].take(here[piece]), rows[1].take(there[piece]))]

    # Pairs of rows from the same two shards then come together.
    others = rows[1].shard_of(there)
    shards = rows[0].shard_of(here) * (others.max(initial=0) + 1) + others
    order = np.argsort(shards.astype(np.min_scalar_type(shards.max(initial=0))), kind="stable")
    step = max(1, _CACHED_BYTES // max(1, rows[0].row_bytes))
    pieces = (order[start : start + step] for start in range(0, len(order), step))
    return np.sort(np.concatenate([order[:0], *map(among, pieces)]))
