"""Tells rows that a damaged file accounts for from rows that went wrong elsewhere."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardproof._state.difference import Difference, OldDamage
from shardproof._state.snapshot import Contents, Part, RowKey, Snapshot

_ROWS_OF_A_SHARD = 8  # A rank writes a part as a whole, so a few of its rows stand for the rest.


class DamagedBytes(NamedTuple):
    before: bytes  # The contents of the harmed files.
    after: bytes
    narrow_tables: frozenset[str]  # Those with 32-bit keys.

    @property
    def is_unchanged(self) -> bool:
        """A file was replaced by an equal one, so the damage can account for nothing."""
        return bool(self.before) and self.before == self.after

    def has_flipped(self, saved: bytes, found: bytes, cell_size: int) -> bool:
        """Whether the cell in which two rows differ is the one that changed in the files."""
        in_row, in_files = _first_change(saved, found), _first_change(self.before, self.after)
        if in_row is None or in_files is None:
            return False
        offset = in_row % cell_size
        return all(
            files[in_files - offset :][:cell_size] == row[in_row - offset :][:cell_size]
            for files, row in [(self.before, saved), (self.after, found)]
        )

    def note(self, difference: Difference, expected: Snapshot, actual: Snapshot) -> Difference:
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
            raw_key = (key % 256**key_size).to_bytes(key_size, "little")
            values = (copy.value for copy in rows.copies.get(key, []))
            return any(each in contents for each in [raw_key, *values])

        return frozenset(filter(is_there, keys))

    def flipped_keys(self, part: Part, keys: Sequence[RowKey]) -> frozenset[RowKey]:
        """Those at the place where the files changed, before or after the change."""
        at = _first_change(self.before, self.after) or 0
        changed = {
            int.from_bytes(files[at // size * size :][:size], "little", signed=True)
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


def _first_change(before: bytes, after: bytes) -> int | None:
    pairs = enumerate(zip(before, after, strict=False))
    return next((at for at, (old, new) in pairs if old != new), None)
