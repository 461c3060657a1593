"""Works out what wrong rows hold instead, so that a ledger entry can predict its bug's damage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardproof._state.damaged_bytes import DamagedBytes
from shardproof._state.difference import HOLDINGS, Difference, Holding, RowGroup
from shardproof._state.dtypes import cell_size, is_float, numpy_dtype
from shardproof._state.snapshot import SLOT_ROLES, Part, RowKey, Snapshot, split_rows

_FLOATS = ("float64", "float32", "float16", "bfloat16")


@dataclass
class WrongRows:
    """Of one restore."""

    expected: Snapshot
    actual: Snapshot
    others: Sequence[Snapshot]  # Of every other save, and of a live job before it restored.
    before: Snapshot | None  # The job just before it restored, if it was listed then.
    damaged: DamagedBytes | None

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
        """Whether the part came back in another dtype, with each value cast to that."""
        saved, found = (each.parts.get(part) for each in (self.expected, self.actual))
        if not (saved and found) or saved.copies.keys() != found.copies.keys():
            return False
        return saved.dtype != found.dtype and all(
            _is_cast(saved.copies[key][0].value, saved.dtype, copy.value, found.dtype)
            for key, copies in found.copies.items()
            for copy in copies
        )

    def _is_stale(self, part: Part, key: RowKey, kind: str) -> bool:
        """Whether another state has the row as it is, or lacks it too."""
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
            "flipped-bit": any(damaged.has_flipped(each, value, size) for each in neighbours),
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
        for state in self.expected, *self.others:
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


def _differing_bits(one: bytes, other: bytes) -> int | None:
    difference = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return difference.bit_count() if len(one) == len(other) else None


def _is_mixed(versions: list[bytes], value: bytes, cells: int) -> bool:
    columns = zip(*(split_rows(each, cells) for each in [value, *versions]), strict=True)
    return all(cell in others for cell, *others in columns)


def _is_cast(
    saved: bytes, saved_dtype: str, value: bytes, dtype: str, through: Sequence[str] = _FLOATS
) -> bool:
    """Whether `value` is `saved`, cast to one of the dtypes `through` and then to its own."""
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
    """Whether each cell that differs is a NaN in both."""
    if not is_float(dtype) or len(saved) != len(value):
        return False
    before, after = (np.frombuffer(each, numpy_dtype(dtype)) for each in (saved, value))
    bits = f"<u{before.itemsize}"
    with np.errstate(invalid="ignore"):
        still_nan = np.isnan(before) & np.isnan(after)
    return bool(np.all((before.view(bits) == after.view(bits)) | still_nan))
