"""Tells rows that a damaged file accounts for from rows that went wrong elsewhere."""

from typing import NamedTuple

from shardproof._state.difference import Difference
from shardproof._state.snapshot import RowKey, Snapshot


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
        """A row is in the files if its key or its value is there as raw bytes."""
        part = difference.part
        if not (part and part.is_sharded and difference.keys):
            return difference
        rows = (expected if difference.kind == "missing-rows" else actual).parts[part]
        contents = self.before + self.after
        key_size = 4 if part.name in self.narrow_tables else 8

        at = _first_change(self.before, self.after) or 0
        changed_keys = {
            int.from_bytes(files[at // size * size :][:size], "little", signed=True)
            for files in (self.before, self.after)
            for size in (key_size, 8)  # A file may hold 32-bit keys in 64 bits.
        }

        def is_there(key: RowKey) -> bool:
            if not isinstance(key, int) or rows.dtype == "string":
                return True  # Strings have no raw form to look for.
            raw_key = (key % 256**key_size).to_bytes(key_size, "little")
            return any(x in contents for x in [raw_key, *(y.value for y in rows.copies[key])])

        flipped = all(not isinstance(x, int) or x in changed_keys for x in difference.keys)
        return difference.model_copy(
            update={"in_damaged_file": all(map(is_there, difference.keys)), "flipped_key": flipped}
        )


def _first_change(before: bytes, after: bytes) -> int | None:
    pairs = enumerate(zip(before, after, strict=False))
    return next((at for at, (old, new) in pairs if old != new), None)
