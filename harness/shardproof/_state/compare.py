"""Compares two states bit for bit. Parts are paired by their names, and rows by their keys.

Every command and every assertion compares through this module. It reads a few megabytes at a time,
so it serves a snapshot of three rows and a checkpoint that is larger than memory alike.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardproof._core.threads import in_threads
from shardproof._state.arrays import Advance, Box, Damaged, DenseArray, chunks
from shardproof._state.buckets import Bucket, NumberedRows, groups, over_buckets, shared
from shardproof._state.comparison import EXAMPLES, Changes, Comparison, Tally
from shardproof._state.digest import row_digests
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.row_marks import RowMarks, needs_marks
from shardproof._state.state import Contents, KeyedRows, Part, State, Variable
from shardproof._state.strings import are_addresses

_SHOWN_CHARACTERS = 60
_SAMPLED_ROWS = 256  # Of a table that is compared by marks, so many changed rows are read again.
_CACHED_BYTES = 1 << 19  # Rows are compared in pieces that stay in the processor's cache.


def compare(
    first: State,
    second: State,
    most_keys: int | None = EXAMPLES,
    advance: Advance = lambda _: None,
    marks: RowMarks | None = None,
) -> list[Comparison]:
    """Returns a result for each part that either state has, with up to `most_keys` in a tally.

    If several ranks hold a row or a variable in the second state, each copy must be right.
    `marks` serves large tables in files, if others have worked out the marks of their rows.
    """
    results = []
    for part in {**first.parts, **second.parts}:
        results.append(result := Comparison(part, most_keys))
        one, other = first.parts.get(part), second.parts.get(part)
        result.is_plain = all(each.dtype == "text" for each in (one, other) if each)
        try:
            _compare_part(one, other, result, advance, marks)
        except Damaged as damage:
            result.mismatch = str(damage)
    return results


def away_from_their_table(state: State, slot: Part, most_keys: int | None = None) -> Tally:
    """Finds the rows of a slot that lie on another rank than their table's row does."""
    away = Tally(most_keys)
    own, table = state.parts[slot], state.parts.get(Part.of_table(slot.name))
    if not (isinstance(own, KeyedRows) and isinstance(table, KeyedRows)) or own is table:
        return away
    rows = NumberedRows(own), NumberedRows(table)

    def find(buckets: list[Bucket]) -> Array:
        first, second = buckets
        here, there = shared(first.keys, second.keys)
        is_away = rows[0].ranks_of(first.rows[here, 0]) != rows[1].ranks_of(second.rows[there, 0])
        keys = first.keys[here[is_away]]
        for each in buckets:  # A key that is held twice has no one place.
            keys = np.delete(keys, shared(keys, each.repeated_keys)[0]) if len(keys) else keys
        return np.asarray(keys)

    for keys in over_buckets([own, table], find):
        away.add(keys)
    return away


def _compare_part(
    one: Contents | None,
    other: Contents | None,
    result: Comparison,
    advance: Advance,
    marks: RowMarks | None,
) -> None:
    if isinstance(one, KeyedRows) and isinstance(other, KeyedRows):
        marks = (marks or RowMarks()) if needs_marks(one) or needs_marks(other) else None
        _compare_tables(one, other, result, advance, marks)
    elif isinstance(one, Variable) and isinstance(other, Variable):
        for _, copy in other.by_rank:
            _compare_values(one.value, copy, result, advance)
            if result.differs:
                break
    else:
        result.mismatch = f"only the {'second' if one is None else 'first'} has it"


def _compare_values(
    one: DenseArray | str, other: DenseArray | str, result: Comparison, advance: Advance
) -> None:
    if isinstance(one, str) and isinstance(other, str):
        result.equal = int(one == other)
        if one != other:
            start = next((at for at, x in enumerate(one) if x != other[at : at + 1]), len(one))
            shown = [_shortened(each, start) for each in (one, other)]
            result.mismatch = f"the first has {shown[0]}, and the second {shown[1]}"
    elif isinstance(one, str) or isinstance(other, str) or _layout(one) != _layout(other):
        result.equal = 0
        result.mismatch = f"the first is {_kind_of(one)}, and the second {_kind_of(other)}"
    else:
        _compare_arrays(one, other, result, advance)


def _layout(array: DenseArray) -> object:
    return array.dtype, array.shape, array.grid


def _kind_of(value: DenseArray | str) -> str:
    return _shortened(value, 0) if isinstance(value, str) else f"{value.dtype} {list(value.shape)}"


def _shortened(text: str, difference: int) -> str:
    start = max(0, difference - 10) if len(text) > _SHOWN_CHARACTERS else 0
    stop = start + _SHOWN_CHARACTERS
    return ("..." if start else "") + text[start:stop] + ("..." if len(text) > stop else "")


class _ChangedBox(NamedTuple):
    changes: Changes
    keys: Array
    column: int  # The box's first.
    examples: tuple[Array, Array]  # The first rows that have changed.


def _compare_arrays(
    one: DenseArray, other: DenseArray, result: Comparison, advance: Advance
) -> None:
    columns = math.prod(one.grid[1:])

    def changes_in(box: Box) -> _ChangedBox | None:
        first, second = one.read(box), other.read(box)
        advance(first.nbytes)
        if are_equal(first, second):
            return None
        start, *corner = [each.start for each in box] or [0]
        column = int(np.ravel_multi_index(corner, one.grid[1:])) if corner else 0
        places = (changes := Changes(one.dtype, columns)).add(first, second, column)
        changes.add_shards(*(_pieces_hit(each, box, first, second) for each in (one, other)))
        shown = places[:EXAMPLES]
        return _ChangedBox(changes, start + places, column, (first[shown], second[shown]))

    last_changed = -1
    for box in filter(None, in_threads(changes_in, one.boxes())):
        if last_changed < 0:
            result.changes = Changes(one.dtype, columns)
        result.changes.include(box.changes)
        if box.keys[0] > last_changed:  # A very long row comes in several boxes.
            result.changed.add(box.keys)
            result.add_examples(box.keys, *box.examples, one.dtype, box.column)
        last_changed = box.keys[-1]
    result.equal = one.rows - result.changed.count


def are_equal(first: Array, second: Array) -> bool:
    """Takes contiguous cells. It stops at the first difference, and lets other threads run."""
    word = next(f"u{size}" for size in (8, 4, 2, 1) if first.nbytes % size == 0)
    first, second = (each.reshape(-1).view(word) for each in (first, second))
    step = _CACHED_BYTES // first.itemsize
    return not any(
        (first[at : at + step] != second[at : at + step]).any() for at in range(0, len(first), step)
    )


def have_equal_cells(one: DenseArray, other: DenseArray) -> bool:
    boxes = one.boxes()
    return _layout(one) == _layout(other) and all(
        are_equal(one.read(box), other.read(box)) for box in boxes
    )


def _pieces_hit(array: DenseArray, box: Box, first: Array, second: Array) -> set[str]:
    if len({each.place for each in array.pieces}) < 2:
        return set()
    hit, unequal = set(), (first != second).reshape([each.stop - each.start for each in box])
    for piece in array.pieces:
        ends = zip(piece.start, piece.stop, box, strict=True)
        if unequal[
            tuple(slice(max(0, a - x.start), max(0, b - x.start)) for a, b, x in ends)
        ].any():
            hit.add(f"the piece at {list(piece.start)} in {piece.place}")
    return hit


def _unequal_rows(first: Array, second: Array) -> Array:
    """Returns their places. Wide words compare faster than the cells do."""
    first, second = first.view("u1"), second.view("u1")
    word = next(f"u{size}" for size in (8, 4, 2, 1) if first.shape[1] % size == 0)
    unequal = first.view(word) != second.view(word)
    return np.flatnonzero(unequal.any(axis=1)) if unequal.any() else np.zeros(0, int)


class _Pairing(NamedTuple):
    first: Bucket
    second: Bucket
    only_first: Array
    only_second: Array
    changed_keys: Array
    changed_rows: tuple[Array, Array]  # Their numbers in each table.


def _compare_tables(
    one: KeyedRows, other: KeyedRows, result: Comparison, advance: Advance, marks: RowMarks | None
) -> None:
    tables = one, other
    widths = {shard.row_bytes for table in tables for shard in table.shards if shard.rows}
    has_other_dtype = one.dtype != other.dtype and not (one.is_guessed or other.is_guessed)
    has_other_keys = one.rows and other.rows and _key_dtype(one) != _key_dtype(other)
    if has_other_dtype or has_other_keys or len(widths) > 1:
        result.mismatch = f"the first has {_rows_in_words(one)}, and the second "
        result.mismatch += _rows_in_words(other)
    if has_other_dtype or has_other_keys:
        return
    dtype, width = other.dtype if one.is_guessed else one.dtype, max(widths, default=0)
    dtype = "bytes" if width % cell_size(dtype) else dtype
    rows = NumberedRows(one, bool(marks)), NumberedRows(other, bool(marks))
    result.changes = Changes(dtype, width // cell_size(dtype))
    for pairing in over_buckets(tables, lambda both: _pair(both[0], both[1], rows), marks, advance):
        keys, changed = pairing.first.keys, pairing.changed_keys
        if keys.dtype.kind == "S" and are_addresses(keys).any():
            result.mismatch = "some string keys were saved as memory addresses"
        result.twice_in_first.add(pairing.first.repeated)
        result.twice_in_second.add(pairing.second.repeated)
        result.only_first.add(pairing.only_first)
        result.only_second.add(pairing.only_second)
        result.changed.add(changed)
        result.equal += len(keys) - len(pairing.only_first) - len(changed)
        if len(widths) == 1 and len(changed):
            sides = list(zip(rows, pairing.changed_rows, strict=True))
            result.changes.add_shards(*(x.places_of(at) for x, at in sides))
            earlier = result.changed.count - len(changed)
            count = min(len(changed), max(0, _SAMPLED_ROWS - earlier)) if marks else len(changed)
            for start, stop in chunks(count, width):
                taken = (x.take(at[start:stop], width) for x, at in sides)
                first, second = (each.view(cell_type(cell_size(dtype))) for each in taken)
                result.add_examples(changed[start:stop], first, second, dtype)
                result.changes.add(first, second)
        advance(0 if marks else len(keys) * width)
    if marks and result.changed.count > _SAMPLED_ROWS:
        result.changes.sampled_rows = _SAMPLED_ROWS


def _key_dtype(table: KeyedRows) -> str:
    if table.key_dtype or not table.rows:
        return table.key_dtype or "no"
    first = next(shard for shard in table.shards if shard.rows).read_keys(0, 1)[0]
    return "string" if isinstance(first, str) else "int64"


def _rows_in_words(table: KeyedRows) -> str:
    widths = sorted({shard.row_bytes for shard in table.shards if shard.rows}) or [0]
    words = f"{_key_dtype(table)} keys and {' or '.join(map(str, widths))} bytes a row"
    return words if table.is_guessed else f"{words} of {table.dtype}"


def _pair(first: Bucket, second: Bucket, rows: tuple[NumberedRows, NumberedRows]) -> _Pairing:
    if np.array_equal(first.keys, second.keys):
        keys, here, there = first.keys, first.rows, second.rows
        only = keys[:0], keys[:0]
    else:
        in_first, in_second = shared(first.keys, second.keys)
        keys, here, there = first.keys[in_first], first.rows[in_first], second.rows[in_second]
        only = np.delete(first.keys, in_first), np.delete(second.keys, in_second)
    if len(second.repeated_keys):
        further, in_first = shared(second.repeated_keys, first.keys)
        keys = np.concatenate([keys, second.repeated_keys[further]])
        here = np.concatenate([here, first.rows[in_first]])
        there = np.concatenate([there, second.repeated_rows[further]])
    changed = _changed(rows, here, there)
    if len(changed) and len(first.repeated_keys):
        # A key that had two owners may come back as either of them had it.
        others = _digests(rows[0], first.repeated_keys, first.repeated_rows)
        changed = changed[~np.isin(_digests(rows[1], keys[changed], there[changed]), others)]
    if len(second.repeated_keys):
        changed = changed[np.unique(keys[changed], return_index=True)[1]]
    return _Pairing(first, second, *only, keys[changed], (here[changed, 0], there[changed, 0]))


def _changed(rows: tuple[NumberedRows, NumberedRows], here: Array, there: Array) -> Array:
    """Returns the places of the pairs of rows that differ."""
    if here.shape[1] > 1:
        return np.flatnonzero((here[:, 1] != there[:, 1]) | (here[:, 2] != there[:, 2]))
    (first, second), here, there = rows, here[:, 0], there[:, 0]
    count, changed = len(second.shards), [np.zeros(0, int)]
    both = first.shard_of(here) * count + second.shard_of(there)
    for number, places in groups(both, len(first.shards) * count):
        one, other = divmod(number, count)
        if (width := first.shards[one].row_bytes) != second.shards[other].row_bytes:
            changed.append(places)
            continue
        for piece in _in_cached_pieces(places, width):
            pair = first.take_from(one, here[piece]), second.take_from(other, there[piece])
            changed.append(piece[_unequal_rows(*pair)])
    return np.sort(np.concatenate(changed))


def _digests(rows: NumberedRows, keys: Array, numbers: Array) -> Array:
    if numbers.shape[1] > 1:
        return row_digests(keys, np.ascontiguousarray(numbers[:, 1:]).view("u8"))
    digests, numbers = np.empty(len(keys), "u8"), numbers[:, 0]
    for shard, places in groups(rows.shard_of(numbers), len(rows.shards)):
        for piece in _in_cached_pieces(places, rows.shards[shard].row_bytes):
            digests[piece] = row_digests(keys[piece], rows.take_from(shard, numbers[piece]))
    return digests


def _in_cached_pieces(places: Array, row_bytes: int) -> Iterator[Array]:
    step = max(1, _CACHED_BYTES // max(1, row_bytes))
    return (places[start : start + step] for start in range(0, len(places), step))
