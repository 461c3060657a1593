"""The ways in which one group of wrong rows may have come about.

A file that a case damaged can stay in the folder, and be read by the restore of a much later save.
That takes two faults: the restore read a file that was not its own, and it did not notice the
damage. The ledger states each of them once, and need not list the pair. The rows are known only if
it knows both, so a library that begins to read old files is still reported.
"""

from collections.abc import Iterator

from shardproof._state.difference import Difference


def explanations(rows: Difference) -> Iterator[list[Difference]]:
    """Each is a list of differences, all of which the ledger must know."""
    yield [rows]
    if not (old := rows.old_damage):
        return
    # What is left of a damaged shard is no whole one, so that fact says nothing here.
    from_old_files = rows.model_copy(update={"whole_shards": True})
    if rows.stale:
        yield [from_old_files]
    if_undamaged = {"kind": "changed-bits", "stale": True, "holds": ("another-save",)}
    as_at_first = {
        "kind": "silent-damage",
        "setting": rows.setting.noting(damage=old.how, file=old.file, other_file=old.other_file),
        "count": len(rows.keys),
        "parts_hit": old.parts_hit,
        "in_damaged_file": old.keys_in_files.issuperset(rows.keys),
        "flipped_key": old.flipped_keys.issuperset(rows.keys),
    }
    yield [from_old_files.model_copy(update=each) for each in (if_undamaged, as_at_first)]
