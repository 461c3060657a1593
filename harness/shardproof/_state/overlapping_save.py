"""What a save may hold if a step overlapped it."""

from shardproof._state.snapshot import Contents, Copy, Part, Snapshot


def closest_mixture(before: Snapshot, after: Snapshot, actual: Snapshot) -> Snapshot:
    """The state that takes each row from `before`, unless `actual` has it as it was `after`.

    A counter may have passed through any value between the two.
    """
    parts = {}
    for part, old in before.parts.items():
        new, found = (each.parts.get(part, Contents(old.dtype)) for each in (after, actual))
        parts[part] = Contents(old.dtype, dict(old.copies))
        for key in old.copies.keys() & new.copies.keys() & found.copies.keys():
            first, last, seen = (each.copies[key][0].value for each in (old, new, found))
            if seen == last or _was_passed(part, first, seen, last):
                parts[part].copies[key] = [Copy(copy.rank, seen) for copy in old.copies[key]]
    return Snapshot(before.ranks, parts, before.moments + after.moments)


def _was_passed(part: Part, *values: bytes) -> bool:
    if part.role != "counter":
        return False
    first, seen, last = (int.from_bytes(value, "little") for value in values)
    return first <= seen <= last
