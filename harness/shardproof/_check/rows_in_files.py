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

from shardproof._check.difference import Difference, OldDamage
from shardproof._core.capabilities import FileLayout
from shardproof._play.history import DamagedBytes, DamagedSave
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Contents, Part, RowKey

# A rank writes a part as a whole, so a few of its rows stand for the rest.
_ROWS_OF_A_SHARD = 8
_MISSING_ROWS_A_RANK = 4
_FEWEST_DISTINCT_BYTES = 4


def has_flipped(damaged: DamagedBytes, saved: bytes, found: bytes, cell_size: int) -> bool:
    """Tells whether the cell in which two rows differ is the one that changed in the files."""
    in_row, in_files = _first_change(saved, found), _first_change(damaged.before, damaged.after)
    if in_row is None or in_files is None:
        return False
    offset = in_row % cell_size
    return all(
        files[in_files - offset :][:cell_size] == row[in_row - offset :][:cell_size]
        for files, row in [(damaged.before, saved), (damaged.after, found)]
    )


def note_damage(
    damaged: DamagedBytes, difference: Difference, expected: Snapshot, actual: Snapshot
) -> Difference:
    """Adds the facts `in_damaged_file` and `flipped_key`."""
    part, keys = difference.part, difference.keys
    if not (part and part.is_sharded and keys):
        return difference
    rows = (expected if difference.kind == "missing-rows" else actual).parts[part]
    facts = {
        "in_damaged_file": _keys_in_files(damaged, part, keys, rows).issuperset(keys),
        "flipped_key": _flipped_keys(damaged, part, keys).issuperset(keys),
    }
    return difference.model_copy(update=facts)


def _keys_in_files(
    damaged: DamagedBytes, part: Part, keys: Sequence[RowKey], rows: Contents
) -> frozenset[RowKey]:
    """A row is in the files if its key or its value is there as raw bytes."""
    contents, key_size = damaged.before + damaged.after, _key_size(damaged, part)

    def is_there(key: RowKey) -> bool:
        if not isinstance(key, int) or rows.dtype == "string":
            return True  # Strings have no raw form to look for.
        raw_key = damaged.layout.raw_key(key, key_size)
        values = (copy.value for copy in rows.copies.get(key, []))
        return any(each in contents for each in [raw_key, *values])

    return frozenset(filter(is_there, keys))


def _flipped_keys(damaged: DamagedBytes, part: Part, keys: Sequence[RowKey]) -> frozenset[RowKey]:
    """Returns the keys at the place where the files changed, before or after the change."""
    at = _first_change(damaged.before, damaged.after) or 0
    changed = {
        damaged.layout.key_at(files, at, size)
        for files in (damaged.before, damaged.after)
        for size in (_key_size(damaged, part), 8)  # A file may hold 32-bit keys in 64 bits.
    }
    return frozenset(key for key in keys if not isinstance(key, int) or key in changed)


def _key_size(damaged: DamagedBytes, part: Part) -> int:
    return 4 if part.name in damaged.narrow_tables else 8


def note_old_damage(
    save: DamagedSave, differences: list[Difference], actual: Snapshot
) -> Iterator[Difference]:
    """Marks, in the restore of a later save, the differences that its files may account for."""
    held = {part for part in save.state.parts if _is_in_the_shards(save, part)}
    hit = {x.part for x in differences if not x.stale and x.kind != "misplaced-rows"} & held
    for each in differences:
        if not (each.part in held and each.part and each.keys):
            yield each
            continue
        rows = (save.state if each.kind == "missing-rows" else actual).parts[each.part]
        in_files = _keys_in_files(save.contents, each.part, each.keys, rows)
        flipped = _flipped_keys(save.contents, each.part, each.keys)
        old = OldDamage(save.how, save.file, save.other_file, len(hit), in_files, flipped)
        yield each.model_copy(update={"old_damage": old})


def _is_in_the_shards(save: DamagedSave, part: Part) -> bool:
    if not part.is_sharded:
        return False
    contents = save.state.parts[part]
    for rank in range(save.state.ranks):
        rows = [x.value for each in contents.copies.values() for x in each if x.rank == rank]
        for files in save.shards:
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
