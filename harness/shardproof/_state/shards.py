"""Tells a table that was put together from the wrong files from one that lost or gained rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from shardproof._state.difference import Difference
from shardproof._state.snapshot import Part, RowKey, Snapshot

_KEYS_A_BLOCK = 512  # Buffered files are written in blocks of 4 KiB or more, and a key has 8 bytes.


def note_whole_shards(
    differences: list[Difference], actual: Snapshot, states: Sequence[Snapshot]
) -> list[Difference]:
    """Whether each one's part has the keys of whole shards, as ranks held them in these `states`.

    A row that no mix of the states explains is a difference of its own. So it does not count
    against the stale rows beside it.
    """
    unexplained: defaultdict[Part | None, set[RowKey]] = defaultdict(set)
    for each in (piece for whole in differences for piece in whole.pieces or [whole]):
        if each.kind == "missing-rows" and not each.stale:
            unexplained[each.part].update(each.keys)

    def noted(difference: Difference) -> Difference:
        part = difference.part
        if not (part and part.is_sharded and part in actual.parts):
            return difference
        held, shards = actual.parts[part].copies.keys(), list(_shards(part, states))
        by_staleness = {False: _is_union(held, shards, set())}
        by_staleness[True] = _is_union(held, shards, unexplained[part])
        groups = [x._replace(whole_shards=by_staleness[x.stale]) for x in difference.groups]
        whole = by_staleness[bool(difference.stale)]
        facts = {"whole_shards": whole, "cut_shard": _has_cut_shard(held, shards)}
        return difference.model_copy(update={**facts, "groups": groups})

    return list(map(noted, differences))


def has_own_rows(actual: Snapshot, saved: Snapshot, others: Sequence[Snapshot]) -> bool:
    """Whether a row came back that no other state had, which shows that the save's files exist."""
    return any(
        (saved.values(part, key) & actual.values(part, key)).difference(
            *(other.values(part, key) for other in others)
        )
        for part, contents in saved.parts.items()
        if part.is_sharded
        for key in contents.copies
    )


def _shards(part: Part, states: Sequence[Snapshot]) -> Iterator[set[RowKey]]:
    for contents in (state.parts[part] for state in states if part in state.parts):
        by_rank: defaultdict[int, set[RowKey]] = defaultdict(set)
        for key, copies in contents.copies.items():
            for copy in copies:
                by_rank[copy.rank].add(key)
        yield from by_rank.values()


def _has_cut_shard(held: Set[RowKey], shards: list[set[RowKey]]) -> bool:
    """Whether the keys are those of whole shards, and whole blocks of a shard that is not whole."""
    pieces = (shard & held for shard in shards if not shard <= held)
    return any(
        piece and len(piece) % _KEYS_A_BLOCK == 0 and _is_union(held, [*shards, piece], set())
        for piece in pieces
    )


def _is_union(held: Set[RowKey], shards: list[set[RowKey]], excused: set[RowKey]) -> bool:
    covered = set().union(*(shard for shard in shards if shard - excused <= held))
    return all(shard & held <= covered for shard in shards)
