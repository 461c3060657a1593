"""What a save may hold if a step overlapped it."""

from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Copy, Part, contents_of


def closest_mixture(before: Snapshot, after: Snapshot, actual: Snapshot) -> Snapshot:
    """The state that takes each row from `before`, unless `actual` has it as it was `after`.

    A counter may have passed through any value between the two.
    """
    parts = {}
    for part, old in before.parts.items():
        new, found = (x.parts[part].copies if part in x.parts else {} for x in (after, actual))
        copies = dict(old.copies)
        for key in copies.keys() & new.keys() & found.keys():
            first, last, seen = (each[key][0].value for each in (old.copies, new, found))
            if seen == last or _was_passed(part, first, seen, last):
                copies[key] = [Copy(copy.rank, seen) for copy in old.copies[key]]
        parts[part] = contents_of(part, old.dtype, copies)
    return Snapshot(parts, before.ranks, before.moments + after.moments)


def _was_passed(part: Part, *values: bytes) -> bool:
    if part.role != "counter":
        return False
    first, seen, last = (int.from_bytes(value, "little") for value in values)
    return first <= seen <= last
