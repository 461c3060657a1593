"""Judges the restores of a play. These are pure functions of what was observed.

A restore is compared with what its job really held at the save, even if an earlier restore had
already made that wrong. A loss is therefore reported once, at the restore that caused it. The
layer's lookups are then compared with the rows that came back.

After a fault, an older state may do as well as the saved one, but only as a whole. If the restore
equals none of them, its differences are those from the nearest.

Two kinds of row are left out, since they have been reported already. Some are rows that an earlier
restore put on the wrong rank, which no later save can be expected to keep. The others were wrong
when the same checkpoint was restored before its files were damaged. Whatever still differs after
damage is `silent-damage`, because the system should have refused the files.

Last, each difference is given the facts that say where its wrong rows came from. The ledger needs
them to tell one bug from another, and they never change the outcome of a restore.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from shardproof._check.difference import Difference
from shardproof._check.rows_in_files import note_damage, note_old_damage, note_written
from shardproof._check.saves import index_errors
from shardproof._check.snapshots import compare_lookups, differences_between
from shardproof._check.wrong_rows import (
    WrongRows,
    has_own_rows,
    note_blank_slot,
    note_shifts,
    note_whole_shards,
)
from shardproof._play.history import Play, Restored, Sampled
from shardproof._state.snapshot import Rows, Snapshot
from shardproof._state.state import SLOT_ROLES, Part, RowKey


def restore_differences(play: Play) -> list[Difference]:
    """Lists how each restore differs from its save, in what is stored and what is looked up."""
    found = [each for _, differences in judge_restores(play) for each in differences]
    if play.of(Sampled):
        found = [_of_those_kept(x) if x.part and x.part.is_sharded else x for x in found]
    return index_errors(play) + found


def judge_restores(play: Play) -> list[tuple[str, list[Difference]]]:
    """Returns each restore's outcome and differences."""
    return _judge_restores(play)[0]


def masked_differences(play: Play) -> list[Difference]:
    """Lists the whole differences of each restore from which some rows are left out.

    Those rows have been reported already, but one build may do worse by them than another.
    """
    return _judge_restores(play)[1]


def _judge_restores(play: Play) -> tuple[list[tuple[str, list[Difference]]], list[Difference]]:
    judged: list[tuple[str, list[Difference]]] = []
    masked: list[Difference] = []
    for restore in play.restores:
        earlier = [each for number in restore.inherits_from for each in judged[number][1]]
        undamaged = [each for number in restore.undamaged for each in judged[number][1]]
        late = _misplaced_unseen(restore, play, earlier)
        reported = misplaced_rows(earlier, restore.saved) | rows_of([*undamaged, *late])
        origins = [restore.saved, *restore.or_else, *restore.other_states]
        outcome, differences = _judge_restore(restore, origins)
        if reported and differences:
            masked += differences
            outcome, differences = _judge_restore(_without(restore, reported), origins)
            outcome = outcome if differences else "no-worse"
        # One row on the wrong rank strands those of its slots, so misplaced rows do not count.
        hit = {each.part for each in differences if each.kind != "misplaced-rows"}
        counted: dict[str, object] = {"parts_hit": len(hit - {each.part for each in undamaged})}
        harm = restore.setting.past and restore.setting.past.damage
        if harm and not (restore.damaged and restore.damaged.is_unchanged_by(harm)):
            counted["kind"] = "silent-damage"
        judged.append((outcome, [*late, *(x.model_copy(update=counted) for x in differences)]))
    return judged, masked


def _misplaced_unseen(restore: Restored, play: Play, earlier: list[Difference]) -> list[Difference]:
    """Blames an earlier resharding for rows of a slot that were saved on the wrong rank.

    If a key was removed from its table, nothing shows where its slots belong until it is trained.
    """
    sources = [play.restores[number] for number in restore.inherits_from]
    resharded = [each for each in sources if each.saved.ranks != each.actual.ranks]
    if not resharded or any(each.kind == "misplaced-rows" for each in earlier):
        return []
    held = resharded[-1].actual.values
    return [
        each.model_copy(update={"holds": ("saved-value",)})
        for each in differences_between(restore.saved, restore.saved, resharded[-1].setting)
        if each.kind == "misplaced-rows" and (slot := each.part)
        if all(held(slot, key) and not held(Part.of_table(slot.name), key) for key in each.keys)
    ]


def rows_of(differences: Iterable[Difference]) -> Rows:
    """A difference without keys is of its whole part."""
    return {(each.part, key) for each in differences if each.part for key in each.keys or [None]}


def misplaced_rows(earlier: list[Difference], state: Snapshot) -> Rows:
    """Returns the rows that a restore left on the wrong rank, or that have two owners since."""
    if not (misplaced := [each for each in earlier if each.kind == "misplaced-rows"]):
        return set()
    return with_slots(
        rows_of([*misplaced, *differences_between(state, state, misplaced[0].setting)]), state
    )


def with_slots(rows: Rows, state: Snapshot) -> Rows:
    """Returns the same keys in the table and in every slot of it."""
    keys: defaultdict[str, set[RowKey]] = defaultdict(set)
    for part, key in rows:
        keys[part.name].add(key)
    return {(part, key) for part in state.parts if part.is_sharded for key in keys[part.name]}


def _of_those_kept(difference: Difference) -> Difference:
    return difference.model_copy(update={"problem": f"{difference.problem}, of those kept"})


def _without(restore: Restored, rows: Rows) -> Restored:
    actual = restore.actual.without(rows)
    return replace(
        restore,
        saved=restore.saved.without(rows),
        actual=actual,
        or_else=[each.without(rows) for each in restore.or_else],
        other_states=[each.without(rows) for each in restore.other_states],
        lookups={part: each for part, each in restore.lookups.items() if part in actual.parts},
    )


def _judge_restore(restore: Restored, origins: list[Snapshot]) -> tuple[str, list[Difference]]:
    """Says whether it is `exact`, wholly an `older` state that would do, or `wrong`, and how."""
    # An optimizer that has not stepped has no slots yet. The resume suite sees them arrive.
    lazy = SLOT_ROLES if restore.setting.slots == "after" else ()
    states = (restore.saved, *restore.or_else)
    against = [
        list(differences_between(state, restore.actual, restore.setting, lazy)) for state in states
    ]
    others = [restore.saved, *restore.other_states]
    nearest_state, nearest = min(zip(states, against, strict=True), key=lambda x: _distance(x[1]))
    expected = tuple(state.moments for state in states)
    wrong = {each.part for each in nearest}
    beside = tuple(part for part in restore.actual.parts if restore.or_else and part not in wrong)
    damaged, old = restore.damaged, restore.old_damage
    harmed_files = old.contents if old else damaged
    rows = WrongRows(nearest_state, restore.actual, others, restore.before, harmed_files, origins)
    differences = [rows.describe(x).shown_by(expected=expected, beside=beside) for x in nearest]
    if nearest_state is not restore.saved:
        differences = [each.shown_by(older_ranks=nearest_state.ranks) for each in differences]
    differences = note_whole_shards(
        note_shifts(differences), restore.actual, [*states, *others], restore.layout.keys_a_block
    )
    differences = [note_blank_slot(x, restore.saved_in_full or nearest_state) for x in differences]
    for part, (moment, looked_up) in restore.lookups.items():
        found = compare_lookups(part, restore.actual.parts[part], looked_up, restore.setting)
        differences += [rows.describe(each).shown_by(moment=moment) for each in found]
    if restore.untouched:
        differences += differences_between(*restore.untouched, restore.setting.at("untouched"))
    if not differences:
        return "older" if against[0] else "exact", []
    return "wrong", _traced_to_files(differences, restore, nearest_state)


def _traced_to_files(
    differences: list[Difference], restore: Restored, expected: Snapshot
) -> list[Difference]:
    """Adds what the rows show about the files of the save, and about those that were harmed."""
    if has_own_rows(restore.actual, restore.saved, restore.other_states):
        differences = [each.model_copy(update={"own_rows": True}) for each in differences]
    if written := restore.written:
        differences = [note_written(x, expected, written, restore.layout) for x in differences]
    if damaged := restore.damaged:
        differences = [note_damage(damaged, each, expected, restore.actual) for each in differences]
    if old := restore.old_damage:
        differences = list(note_old_damage(old, differences, restore.actual))
    return differences


def _distance(differences: list[Difference]) -> tuple[int, int]:
    """Dense variables and counters say best which save a job came back to."""
    dense = [each for each in differences if each.part and not each.part.is_sharded]
    return len(dense), len(differences)
