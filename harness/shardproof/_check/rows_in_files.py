"""Traces wrong rows to the files that a case damaged, or that an interrupted save left.

A case knows which files it harmed, and what they held before and after. So a wrong row can be
looked for in them, as raw bytes. If its key or its value is there, the damage may account for it.
If not, the row went wrong elsewhere, and no entry about the damage should excuse it. A harmed file
can outlive its save, so the same search is made in the restore of any later save.

An interrupted save is the opposite case. A missing row that is in none of its finished files was
never written. One that is there was lost by the restore, which is another fault.

The system's `FileLayout` says how a key looks in a file. No file is parsed, so a format that
compresses or encodes its rows gives no evidence here.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardproof._check.difference import Difference, OldDamage
from shardproof._core.capabilities import FileLayout
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Contents, Part, RowKey

# A rank writes a part as a whole, so a few of its rows stand for the rest.
_ROWS_OF_A_SHARD = 8
_MISSING_ROWS_A_RANK = 4
_FEWEST_DISTINCT_BYTES = 4


class DamagedBytes(NamedTuple):
    """The contents of the files that a case harmed."""

    before: bytes
    after: bytes
    narrow_tables: frozenset[str]  # Those with 32-bit keys.
    layout: FileLayout = FileLayout()

    @property
    def is_unchanged(self) -> bool:
        """A file was replaced by an equal one, so the damage can account for nothing."""
        return bool(self.before) and self.before == self.after

    def has_flipped(self, saved: bytes, found: bytes, cell_size: int) -> bool:
        """Tells whether the cell in which two rows differ is the one that changed in the files."""
        in_row, in_files = _first_change(saved, found), _first_change(self.before, self.after)
        if in_row is None or in_files is None:
            return False
        offset = in_row % cell_size
        return all(
            files[in_files - offset :][:cell_size] == row[in_row - offset :][:cell_size]
            for files, row in [(self.before, saved), (self.after, found)]
        )

    def note(self, difference: Difference, expected: Snapshot, actual: Snapshot) -> Difference:
        """Adds the facts `in_damaged_file` and `flipped_key`."""
        part, keys = difference.part, difference.keys
        if not (part and part.is_sharded and keys):
            return difference
        rows = (expected if difference.kind == "missing-rows" else actual).parts[part]
        facts = {
            "in_damaged_file": self.keys_in_files(part, keys, rows).issuperset(keys),
            "flipped_key": self.flipped_keys(part, keys).issuperset(keys),
        }
        return difference.model_copy(update=facts)

    def keys_in_files(
        self, part: Part, keys: Sequence[RowKey], rows: Contents
    ) -> frozenset[RowKey]:
        """A row is in the files if its key or its value is there as raw bytes."""
        contents, key_size = self.before + self.after, self._key_size(part)

        def is_there(key: RowKey) -> bool:
            if not isinstance(key, int) or rows.dtype == "string":
                return True  # Strings have no raw form to look for.
            raw_key = self.layout.raw_key(key, key_size)
            values = (copy.value for copy in rows.copies.get(key, []))
            return any(each in contents for each in [raw_key, *values])

        return frozenset(filter(is_there, keys))

    def flipped_keys(self, part: Part, keys: Sequence[RowKey]) -> frozenset[RowKey]:
        """Returns the keys at the place where the files changed, before or after the change."""
        at = _first_change(self.before, self.after) or 0
        changed = {
            self.layout.key_at(files, at, size)
            for files in (self.before, self.after)
            for size in (self._key_size(part), 8)  # A file may hold 32-bit keys in 64 bits.
        }
        return frozenset(key for key in keys if not isinstance(key, int) or key in changed)

    def _key_size(self, part: Part) -> int:
        return 4 if part.name in self.narrow_tables else 8


class DamagedSave(NamedTuple):
    """A save with the harm that a case did to it."""

    state: Snapshot
    how: str
    file: str  # The kind of file that was harmed,
    other_file: str | None  # and of the one that it was swapped with, if that differs.
    contents: DamagedBytes
    shards: list[bytes]  # For each harmed file, all the files of its shard as they were written.

    def note_as_old(self, differences: list[Difference], actual: Snapshot) -> Iterator[Difference]:
        """Marks, in the restore of a later save, the differences that its files may account for."""
        held = set(filter(self._is_in_the_shards, self.state.parts))
        hit = {x.part for x in differences if not x.stale and x.kind != "misplaced-rows"} & held
        for each in differences:
            if not (each.part in held and each.part and each.keys):
                yield each
                continue
            rows = (self.state if each.kind == "missing-rows" else actual).parts[each.part]
            in_files = self.contents.keys_in_files(each.part, each.keys, rows)
            flipped = self.contents.flipped_keys(each.part, each.keys)
            old = OldDamage(self.how, self.file, self.other_file, len(hit), in_files, flipped)
            yield each.model_copy(update={"old_damage": old})

    def _is_in_the_shards(self, part: Part) -> bool:
        if not part.is_sharded:
            return False
        contents = self.state.parts[part]
        for rank in range(self.state.ranks):
            rows = [x.value for each in contents.copies.values() for x in each if x.rank == rank]
            for files in self.shards:
                # An empty shard can be any part that was empty on some rank.
                if not (rows and files):
                    is_there = not (rows or files)
                else:
                    sample = rows[:_ROWS_OF_A_SHARD]
                    is_there = contents.dtype == "string" or all(x in files for x in sample)
                if is_there:
                    return True
        return False


def note_written(
    difference: Difference, expected: Snapshot, files: Sequence[bytes], layout: FileLayout
) -> Difference:
    """Looks for the keys and values of missing rows, as raw bytes, in each shard's `files`."""
    if difference.kind != "missing-rows" or not difference.part:
        return difference
    saved = expected.parts[difference.part].copies
    all_values = b"".join(
        copies[0].value for part in expected.parts.values() for copies in part.copies.values()
    )

    def is_distinctive(value: bytes) -> bool:
        return len(set(value)) >= _FEWEST_DISTINCT_BYTES and all_values.count(value) == 1

    def was_written(rank: int) -> bool:
        lost = [key for key in difference.keys if saved[key][0].rank == rank][:_MISSING_ROWS_A_RANK]
        # The low half is there whether keys have 32 bits or 64.
        keys = [layout.raw_key(key, 4) for key in lost if isinstance(key, int)]
        values = list(filter(is_distinctive, (saved[key][0].value for key in lost)))
        return bool(keys and values) and any(
            all(x in each for x in keys + values) for each in files
        )

    return difference.model_copy(
        update={"was_written": any(map(was_written, range(expected.ranks)))}
    )


def _first_change(before: bytes, after: bytes) -> int | None:
    pairs = enumerate(zip(before, after, strict=False))
    return next((at for at, (old, new) in pairs if old != new), None)
