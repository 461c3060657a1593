"""Tells rows that a damaged file accounts for from rows that went wrong elsewhere."""

from typing import NamedTuple

from shardproof._state.difference import Difference
from shardproof._state.snapshot import RowKey, Snapshot


class DamagedBytes(NamedTuple):
    contents: bytes  # Of the harmed files, before and after.
    narrow_tables: frozenset[str]  # Those with 32-bit keys.

    def note(self, difference: Difference, expected: Snapshot, actual: Snapshot) -> Difference:
        """A row is in the files if its key or its value is there as raw bytes."""
        part = difference.part
        if not (part and part.is_sharded and difference.keys):
            return difference
        rows = (expected if difference.kind == "missing-rows" else actual).parts[part]
        key_size = 4 if part.name in self.narrow_tables else 8

        def is_there(key: RowKey) -> bool:
            if not isinstance(key, int) or rows.dtype == "string":
                return True  # Strings have no raw form to look for.
            raw_key = (key % 256**key_size).to_bytes(key_size, "little")
            return any(x in self.contents for x in [raw_key, *(y.value for y in rows.copies[key])])

        return difference.model_copy(
            update={"in_damaged_file": all(map(is_there, difference.keys))}
        )
