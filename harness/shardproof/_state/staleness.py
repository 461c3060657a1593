"""Tells rows that came from another save from rows that are wrong in some other way."""

from collections.abc import Sequence

from shardproof._state.difference import Difference, RowGroup
from shardproof._state.snapshot import RowKey, Snapshot


def note_staleness(
    difference: Difference, expected: Snapshot, actual: Snapshot, others: Sequence[Snapshot]
) -> Difference:
    """A row is stale if it is as one of `others` has it, or lacks it."""

    def values(state: Snapshot, key: RowKey) -> set[bytes | None]:
        contents = state.parts.get(difference.part) if difference.part else None
        copies = contents.copies.get(key, []) if contents else []
        return {copy.value for copy in copies} or {None}

    def is_stale(key: RowKey) -> bool:
        elsewhere = {value for other in others for value in values(other, key)}
        if difference.kind == "extra-rows":  # Whatever its bits, it came from there.
            return bool(elsewhere - {None})
        return values(actual, key) <= elsewhere

    by_staleness: dict[bool, list[RowKey]] = {}
    for key in difference.keys:
        by_staleness.setdefault(is_stale(key), []).append(key)
    if len(by_staleness) < 2:
        return difference.model_copy(update={"stale": True in by_staleness})
    wanted = expected.parts.get(difference.part) if difference.part else None
    groups = [
        RowGroup(keys, wanted.lowest_rank(keys) if wanted else None, stale)
        for stale, keys in by_staleness.items()
    ]
    return difference.model_copy(update={"stale": False, "groups": groups})
