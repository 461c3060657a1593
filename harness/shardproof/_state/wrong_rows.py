"""Works out what wrong rows hold instead, so that a ledger entry can predict its bug's damage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardproof._state.damaged_bytes import DamagedBytes
from shardproof._state.difference import HOLDINGS, Difference, Holding, RowGroup
from shardproof._state.dtypes import cell_size, is_float, numpy_dtype
from shardproof._state.snapshot import Part, RowKey, Snapshot, split_rows


@dataclass
class WrongRows:
    """Of one restore."""

    expected: Snapshot
    actual: Snapshot
    others: Sequence[Snapshot]  # Of every other save, and of a live job before it restored.
    before: Snapshot | None  # The job just before it restored, if it was listed then.
    damaged: DamagedBytes | None

    def describe(self, difference: Difference) -> Difference:
        """Adds the facts `stale` and `holds`. Rows that differ in them form groups."""
        part = difference.part
        if not (part and difference.keys):
            return difference.model_copy(update={"stale": False})
        alike: defaultdict[tuple[bool, tuple[Holding, ...]], list[RowKey]] = defaultdict(list)
        for key in difference.keys:
            alike[self._is_stale(part, key, difference.kind), self._holds(part, key)].append(key)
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

    def _is_stale(self, part: Part, key: RowKey, kind: str) -> bool:
        """Whether another state has the row as it is, or lacks it too."""
        elsewhere = [other.values(part, key) for other in self.others]
        if kind == "extra-rows":  # Whatever its bits, it came from there.
            return any(elsewhere)
        found = self.actual.values(part, key)
        return found <= set().union(*elsewhere) if found else not all(elsewhere)

    def _holds(self, part: Part, key: RowKey) -> tuple[Holding, ...]:
        found = self.actual.values(part, key)
        if not (wrong := found - self.expected.values(part, key)):
            return ("saved-value",) if found else ("nothing",)
        fits = [self._descriptions(part, key, value) for value in wrong]
        return tuple(each for each in HOLDINGS if all(fit.get(each) for fit in fits))

    def _descriptions(self, part: Part, key: RowKey, value: bytes) -> dict[Holding, bool]:
        dtype = self.actual.parts[part].dtype
        saved = self.expected.values(part, key)
        elsewhere = {each for other in self.others for each in other.values(part, key)}
        # A row of another length cannot be compared cell by cell.
        versions = [each for each in saved | elsewhere if len(each) == len(value)]
        previous = self.before.values(part, key) if self.before else set()
        saved_or_previous = [each for each in saved | previous if len(each) == len(value)]
        size = cell_size(dtype)
        count = len(value) // size
        is_repeated = count > 1 and value == value[:size] * count
        owners = self._saved_parts_by_value.get(value, set())
        neighbours = [each for each in saved if _differing_bits(each, value) == 1]
        damaged = self.damaged or DamagedBytes(b"", b"", frozenset())
        fits: dict[Holding, bool] = {
            "zeros": not any(value),
            "previous-value": value in previous,
            "another-save": value in elsewhere,
            "first-column": is_repeated and (part, value[:size]) in self._saved_first_cells,
            "float16": any(_is_rounded(each, value, dtype) for each in saved),
            "flipped-bit": any(damaged.has_flipped(each, value, size) for each in neighbours),
            "one-bit-off": bool(neighbours),
            "another-key": part in owners,
            "another-part": any(owner != part for owner in owners),
            "mixed-saves": len(versions) > 1 and _is_mixed(versions, value, count),
        }
        # A damaged file holds most saved values too, so that alone does not say what a row is.
        # Nor does it that no save had the row, that only its NaNs have changed, or that some
        # of its cells are from before the restore.
        return fits | {
            "damaged-bytes": value in damaged.after,
            "another-nan": any(_has_other_nans(each, value, dtype) for each in saved),
            "partly-previous": value not in previous
            and bool(previous)
            and _is_mixed(saved_or_previous, value, count),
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


def _differing_bits(one: bytes, other: bytes) -> int | None:
    difference = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return difference.bit_count() if len(one) == len(other) else None


def _is_mixed(versions: list[bytes], value: bytes, cells: int) -> bool:
    columns = zip(*(split_rows(each, cells) for each in [value, *versions]), strict=True)
    return all(cell in others for cell, *others in columns)


def _is_rounded(saved: bytes, value: bytes, dtype: str) -> bool:
    if not is_float(dtype) or len(saved) != len(value):
        return False
    before, after = (np.frombuffer(each, numpy_dtype(dtype)) for each in (saved, value))
    with np.errstate(all="ignore"):
        rounded = before.astype("float16").astype("float64")
        return np.array_equal(rounded, after.astype("float64"), equal_nan=True)


def _has_other_nans(saved: bytes, value: bytes, dtype: str) -> bool:
    """Whether each cell that differs is a NaN in both."""
    if not is_float(dtype) or len(saved) != len(value):
        return False
    before, after = (np.frombuffer(each, numpy_dtype(dtype)) for each in (saved, value))
    bits = f"<u{before.itemsize}"
    with np.errstate(invalid="ignore"):
        still_nan = np.isnan(before) & np.isnan(after)
    return bool(np.all((before.view(bits) == after.view(bits)) | still_nan))
