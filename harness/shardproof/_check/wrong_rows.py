"""Explains a wrong row by where its bytes came from.

A comparison says only that a row differs. A ledger entry must predict more, or it would excuse any
loss in its kind of case. Every state that the case has seen is at hand: each save, and the job as
it was just before it restored. So each wrong row is looked for in them, in three steps.

1. Its value is traced. It may be that of another save, of the live job, or of another key or table.
   It may also be the saved value after a known change, such as a cast. Every description that fits
   goes into the fact `holds`, and `stale` says that some other state had the row just so.
2. Rows with different origins form groups, which the ledger matches one by one. Two bugs that
   strike one table therefore need no entry for the pair, and one stray row cannot hide among many.
3. The keys are traced to ranks. Files hold whole shards, so a mix-up of files leaves a table with
   the keys of whole shards. A restore that drops or invents a row does not.

`rows_in_files` does the same with the bytes of damaged and unfinished files. Nothing here decides
whether a row is wrong.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardproof._check.difference import HOLDINGS, Difference, Holding, RowGroup
from shardproof._check.rows_in_files import has_flipped
from shardproof._play.history import DamagedBytes
from shardproof._state.dtypes import cell_size, is_float, numpy_dtype
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import SLOT_ROLES, Part, RowKey, split_rows

_FLOATS = ("float64", "float32", "float16", "bfloat16")
_SWAP = 2  # So many rows can hold each other's values without a shift.


@dataclass
class WrongRows:
    """The states in which the wrong rows of one restore are looked for."""

    expected: Snapshot
    actual: Snapshot
    others: Sequence[Snapshot]  # Of every other save, and of a live job before it restored.
    before: Snapshot | None  # The job just before it restored, if it was listed then.
    damaged: DamagedBytes | None
    origins: Sequence[Snapshot] = ()  # The same states, with the rows that were set aside.

    def describe(self, difference: Difference) -> Difference:
        """Adds the facts `stale` and `holds`. Rows that differ in them form groups.

        A row whose copies are wrong in different ways is in the group of each.
        """
        part = difference.part
        if not (part and difference.keys):
            is_cast = part and self._has_another_dtype(part)
            return difference.model_copy(
                update={"stale": False, "holds": ("cast",) if is_cast else ()}
            )
        alike: defaultdict[tuple[bool, tuple[Holding, ...]], list[RowKey]] = defaultdict(list)
        for key in difference.keys:
            for holds in self._holds(part, key):
                alike[self._is_stale(part, key, difference.kind), holds].append(key)
        wanted = self.expected.parts.get(part)
        groups = [
            RowGroup(keys, wanted.lowest_rank(keys) if wanted else None, stale, holds)
            for (stale, holds), keys in alike.items()
        ]
        return difference.model_copy(
            update={
                "stale": all(group.stale for group in groups),
                "holds": tuple(x for x in HOLDINGS if all(x in group.holds for group in groups)),
                "groups": groups if len(groups) > 1 else [],
            }
        )

    def _has_another_dtype(self, part: Part) -> bool:
        """Tells whether the part came back in another dtype, with each value cast to that."""
        saved, found = (each.parts.get(part) for each in (self.expected, self.actual))
        if not (saved and found) or saved.copies.keys() != found.copies.keys():
            return False
        return saved.dtype != found.dtype and all(
            _is_cast(saved.copies[key][0].value, saved.dtype, copy.value, found.dtype)
            for key, copies in found.copies.items()
            for copy in copies
        )

    def _is_stale(self, part: Part, key: RowKey, kind: str) -> bool:
        """Tells whether another state has the row as it is, or lacks it too."""
        elsewhere = [other.values(part, key) for other in self.others]
        if kind == "extra-rows":  # Whatever its bits, it came from there.
            return any(elsewhere)
        found = self.actual.values(part, key)
        return found <= set().union(*elsewhere) if found else not all(elsewhere)

    def _holds(self, part: Part, key: RowKey) -> list[tuple[Holding, ...]]:
        found = self.actual.values(part, key)
        if not (wrong := found - self.expected.values(part, key)):
            return [("saved-value",) if found else ("nothing",)]
        fits = (self._descriptions(part, key, value) for value in wrong)
        return sorted({tuple(each for each in HOLDINGS if fit.get(each)) for fit in fits})

    def _descriptions(self, part: Part, key: RowKey, value: bytes) -> dict[Holding, bool]:
        dtype = self.actual.parts[part].dtype
        saved = self.expected.values(part, key)
        elsewhere = {each for other in self.others for each in other.values(part, key)}
        # A row of another length cannot be compared cell by cell.
        versions = [each for each in saved | elsewhere if len(each) == len(value)]
        previous = self.before.values(part, key) if self.before else set()
        # A job that had no such slot yet starts it from zeros. A narrower table rounds its cells.
        is_new_slot = self.before and part.role in SLOT_ROLES
        start = previous or ({bytes(len(value))} if is_new_slot else set())
        rounded = {_through_float16(each, dtype) for each in saved}
        saved_or_start = [each for each in saved | rounded | start if len(each) == len(value)]
        size = cell_size(dtype)
        count = len(value) // size
        is_repeated = count > 1 and value == value[:size] * count
        owners = self._saved_parts_by_value.get(value, set())
        neighbours = [each for each in versions if _differing_bits(each, value) == 1]
        damaged = self.damaged or DamagedBytes(b"", b"", frozenset())
        fits: dict[Holding, bool] = {
            "zeros": not any(value),
            "previous-value": value in previous,
            "another-save": value in elsewhere,
            "first-column": is_repeated and (part, value[:size]) in self._saved_first_cells,
            "float16": any(_is_cast(each, dtype, value, dtype, ["float16"]) for each in saved),
            "flipped-bit": any(has_flipped(damaged, each, value, size) for each in neighbours),
            "one-bit-off": not saved.isdisjoint(neighbours),
            "another-key": part in owners,
            "another-part": any(owner != part for owner in owners),
            "mixed-saves": len(versions) > 1 and _is_mixed(versions, value, count),
        }
        # A damaged file holds most saved values too, so that alone does not say what a row is.
        # Nor does it that no save had the row, that only its NaNs or its precision have
        # changed, or that some of its cells are from before the restore.
        return fits | {
            "damaged-bytes": value in damaged.after,
            "cast": any(_is_cast(each, dtype, value, dtype) for each in saved),
            "another-nan": any(_has_other_nans(each, value, dtype) for each in saved),
            "partly-previous": bool(start)
            and value not in start | rounded
            and _is_mixed(saved_or_start, value, count),
            "never-saved": not (saved or elsewhere),
            "other": not any(fits.values()),
        }

    @cached_property
    def _saved_parts_by_value(self) -> dict[bytes, set[Part]]:
        parts: defaultdict[bytes, set[Part]] = defaultdict(set)
        for state in self.origins or (self.expected, *self.others):
            for part, contents in state.parts.items():
                for copies in contents.copies.values():
                    parts[copies[0].value].add(part)
        return parts

    @cached_property
    def _saved_first_cells(self) -> set[tuple[Part, bytes]]:
        return {
            (part, value[: cell_size(self.actual.parts[part].dtype)])
            for value, parts in self._saved_parts_by_value.items()
            for part in parts & self.actual.parts.keys()
        }


def note_blank_slot(difference: Difference, saved: Snapshot) -> Difference:
    """A key that has no row of its own, or was never trained, is saved with such a slot."""
    part = difference.part
    if not (part and part.is_sharded and difference.keys):
        return difference
    slots = [each for each in saved.parts if each.role == "slot" and each.name == part.name]
    is_blank = all(
        any(not any(value) for slot in slots for value in saved.values(slot, key))
        for key in difference.keys
    )
    return difference.model_copy(update={"blank_slot": is_blank})


def note_shifts(differences: list[Difference]) -> list[Difference]:
    """Keys and values that are read out of step pair many rows wrongly, and leave some over."""
    mispaired = Counter(
        piece.part
        for whole in differences
        for piece in whole.pieces or [whole]
        if "another-key" in piece.holds and "another-save" not in piece.holds
        for _ in piece.keys
    )
    return [x.model_copy(update={"shifted": mispaired[x.part] > _SWAP}) for x in differences]


def note_whole_shards(
    differences: list[Difference], actual: Snapshot, states: Sequence[Snapshot], keys_a_block: int
) -> list[Difference]:
    """Notes whether each part has the keys of whole shards, as ranks held them in `states`.

    A row that no mix of the states explains is a difference of its own. So it does not count
    against the stale rows beside it.
    """
    unexplained: defaultdict[Part | None, set[RowKey]] = defaultdict(set)
    for each in (piece for whole in differences for piece in whole.pieces or [whole]):
        if each.kind == "missing-rows" and not each.stale:
            unexplained[each.part].update(each.keys)

    def noted(difference: Difference) -> Difference:
        part = difference.part
        if not (part and part.is_sharded and part in actual.parts):
            return difference
        held, shards = actual.parts[part].copies.keys(), list(_shards(part, states))
        by_staleness = {False: _is_union(held, shards, set())}
        by_staleness[True] = _is_union(held, shards, unexplained[part])
        groups = [x._replace(whole_shards=by_staleness[x.stale]) for x in difference.groups]
        whole = by_staleness[bool(difference.stale)]
        facts = {"whole_shards": whole, "cut_shard": _has_cut_shard(held, shards, keys_a_block)}
        return difference.model_copy(update={**facts, "groups": groups})

    return list(map(noted, differences))


def has_own_rows(actual: Snapshot, saved: Snapshot, others: Sequence[Snapshot]) -> bool:
    """Tells whether a row came back that no other state had, so that the save's files exist."""
    return any(
        (saved.values(part, key) & actual.values(part, key)).difference(
            *(other.values(part, key) for other in others)
        )
        for part, contents in saved.parts.items()
        if part.is_sharded
        for key in contents.copies
    )


def _shards(part: Part, states: Sequence[Snapshot]) -> Iterator[set[RowKey]]:
    for contents in (state.parts[part] for state in states if part in state.parts):
        by_rank: defaultdict[int, set[RowKey]] = defaultdict(set)
        for key, copies in contents.copies.items():
            for copy in copies:
                by_rank[copy.rank].add(key)
        yield from by_rank.values()


def _has_cut_shard(held: Set[RowKey], shards: list[set[RowKey]], keys_a_block: int) -> bool:
    """Tells whether the keys are those of whole shards, and of whole blocks of one more."""
    pieces = (shard & held for shard in shards if not shard <= held)
    return any(
        piece and len(piece) % keys_a_block == 0 and _is_union(held, [*shards, piece], set())
        for piece in pieces
    )


def _is_union(held: Set[RowKey], shards: list[set[RowKey]], excused: set[RowKey]) -> bool:
    covered = set().union(*(shard for shard in shards if shard - excused <= held))
    return all(shard & held <= covered for shard in shards)


def _differing_bits(one: bytes, other: bytes) -> int | None:
    difference = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return difference.bit_count() if len(one) == len(other) else None


def _is_mixed(versions: list[bytes], value: bytes, cells: int) -> bool:
    columns = zip(*(split_rows(each, cells) for each in [value, *versions]), strict=True)
    return all(cell in others for cell, *others in columns)


def _is_cast(
    saved: bytes, saved_dtype: str, value: bytes, dtype: str, through: Sequence[str] = _FLOATS
) -> bool:
    """Tells whether `value` is `saved`, cast to one of the dtypes `through` and then to its own."""
    if not (is_float(saved_dtype) and is_float(dtype)):
        return False
    before = np.frombuffer(saved, numpy_dtype(saved_dtype))
    after = np.frombuffer(value, numpy_dtype(dtype))
    with np.errstate(all="ignore"):
        casts = (before.astype(numpy_dtype(each)).astype(after.dtype) for each in through)
        found = after.astype("float64")
        return any(np.array_equal(x.astype("float64"), found, equal_nan=True) for x in casts)


def _through_float16(row: bytes, dtype: str) -> bytes:
    if not is_float(dtype):
        return row
    with np.errstate(all="ignore"):
        cells = np.frombuffer(row, numpy_dtype(dtype))
        return cells.astype("float16").astype(cells.dtype).tobytes()


def _has_other_nans(saved: bytes, value: bytes, dtype: str) -> bool:
    """Tells whether each cell that differs is a NaN in both."""
    if not is_float(dtype) or len(saved) != len(value):
        return False
    before, after = (np.frombuffer(each, numpy_dtype(dtype)) for each in (saved, value))
    bits = f"<u{before.itemsize}"
    with np.errstate(invalid="ignore"):
        still_nan = np.isnan(before) & np.isnan(after)
    return bool(np.all((before.view(bits) == after.view(bits)) | still_nan))
