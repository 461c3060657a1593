"""Tells rows that an interrupted save never wrote from rows that the restore did not read."""

from collections.abc import Sequence

from shardproof._state.difference import Difference
from shardproof._state.snapshot import Snapshot

_ROWS_A_RANK = 4  # A rank writes a part as a whole, so a few of its rows stand for the rest.
_FEWEST_DISTINCT_BYTES = 4


def note_written(difference: Difference, expected: Snapshot, files: Sequence[bytes]) -> Difference:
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
        lost = [key for key in difference.keys if saved[key][0].rank == rank][:_ROWS_A_RANK]
        # The low half is there whether keys have 32 bits or 64.
        keys = [(key % 2**32).to_bytes(4, "little") for key in lost if isinstance(key, int)]
        values = list(filter(is_distinctive, (saved[key][0].value for key in lost)))
        return bool(keys and values) and any(
            all(x in each for x in keys + values) for each in files
        )

    return difference.model_copy(
        update={"was_written": any(map(was_written, range(expected.ranks)))}
    )
