"""The judgements that the suites share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from shardproof._cases.case import Case
from shardproof._engine.lab import Lab
from shardproof._engine.trace import Restored, Trace
from shardproof._errors import Undecided
from shardproof._state.compare import compare, compare_lookups
from shardproof._state.difference import Difference, Setting
from shardproof._state.shards import note_whole_shards
from shardproof._state.snapshot import RowKey, Rows, Snapshot
from shardproof._state.staleness import note_staleness

TRAINING = "training with a job that never stopped"

_LAZY_ROLES = ("slot", "dense-slot")


def require(condition: object, need: str) -> None:
    """Refuse a case that would pass on nothing, or on which a correct system would fail."""
    if not condition:
        raise Undecided(f"the case does not fit its suite: {need}")


def restore_differences(trace: Trace) -> list[Difference]:
    """How each restore differs from its save, in what is stored and in what the layer reads."""
    found = [each for _, differences in judge_restores(trace) for each in differences]
    return trace.index_errors + found


def judge_restores(trace: Trace) -> list[tuple[str, list[Difference]]]:
    """Each restore's outcome and differences.

    Each is compared with what its job really held at the save, even if an earlier restore had made
    that wrong. Only two kinds of row are left out, since they have been reported: those that an
    earlier restore put on the wrong rank, and after damage, those that were wrong without it.
    """
    judged: list[tuple[str, list[Difference]]] = []
    for restore in trace.restores:
        earlier = [each for number in restore.inherits_from for each in judged[number][1]]
        undamaged = [each for number in restore.undamaged for each in judged[number][1]]
        reported = misplaced_rows(earlier, restore.saved) | rows_of(undamaged)
        outcome, differences = _judge_restore(restore)
        if reported and differences:
            outcome, differences = _judge_restore(_without(restore, reported))
            outcome = outcome if differences else "no-worse"
        # One row on the wrong rank strands those of its slots, so misplaced rows do not count.
        hit = {each.part for each in differences if each.kind != "misplaced-rows"}
        counted = {"parts_hit": len(hit - {each.part for each in undamaged})}
        judged.append((outcome, [each.model_copy(update=counted) for each in differences]))
    return judged


def rows_of(differences: Iterable[Difference]) -> Rows:
    """A difference without keys is of its whole part."""
    return {(each.part, key) for each in differences if each.part for key in each.keys or [None]}


def misplaced_rows(earlier: list[Difference], state: Snapshot) -> Rows:
    """Those that a restore left on the wrong rank, and those that have had two owners since."""
    if not (misplaced := [each for each in earlier if each.kind == "misplaced-rows"]):
        return set()
    return with_slots(rows_of([*misplaced, *compare(state, state, misplaced[0].setting)]), state)


def with_slots(rows: Rows, state: Snapshot) -> Rows:
    """The same keys in the table and in every slot of it."""
    keys: defaultdict[str, set[RowKey]] = defaultdict(set)
    for part, key in rows:
        keys[part.name].add(key)
    return {(part, key) for part in state.parts if part.is_sharded for key in keys[part.name]}


def divergence(
    case: Case, trace: Trace, lab: Lab, setting: Setting, leaving_out: Rows = frozenset()
) -> list[Difference]:
    """How the end of the case differs from the same training with no save and no restore."""
    if trace.final is None:
        lab.comparisons.miss(TRAINING, "a rank failed")  # The lab reports that.
        return []
    reference = lab.play(case.uninterrupted(), counts=False).final
    assert reference is not None  # A failure with no checkpoint involved is undecided.
    lab.comparisons.made[TRAINING] += 1
    left_out = with_slots(leaving_out, reference)
    differences = list(compare(reference.without(left_out), trace.final.without(left_out), setting))
    if differences:
        again = lab.play(case.uninterrupted(), counts=False).final
        assert again is not None
        if unrepeatable := next(compare(reference, again, setting), None):
            raise Undecided(f"two uninterrupted runs disagree: {unrepeatable.title}")
    return [
        each.model_copy(update={"kind": "diverged"}) if each.kind == "changed-bits" else each
        for each in differences
    ]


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


def _judge_restore(restore: Restored) -> tuple[str, list[Difference]]:
    """Whether it is `exact`, wholly an `older` state that would do, or `wrong`, and how."""
    # An optimizer that has not stepped has no slots yet. The resume suite sees them arrive.
    lazy = _LAZY_ROLES if restore.setting.slots == "after" else ()
    states = (restore.saved, *restore.or_else)
    against = [list(compare(state, restore.actual, restore.setting, lazy)) for state in states]
    others = [restore.saved, *restore.other_states]
    nearest_state, nearest = min(zip(states, against, strict=True), key=lambda each: len(each[1]))
    expected = tuple(state.moments for state in states)
    wrong = {each.part for each in nearest}
    beside = tuple(part for part in restore.actual.parts if restore.or_else and part not in wrong)
    differences = [
        note_staleness(each, nearest_state, restore.actual, others).shown_by(
            expected=expected, beside=beside
        )
        for each in nearest
    ]
    differences = note_whole_shards(differences, restore.actual, [*states, *others])
    for part, (moment, looked_up) in restore.lookups.items():
        found = compare_lookups(part, restore.actual.parts[part], looked_up, restore.setting)
        differences += [each.shown_by(moment=moment) for each in found]
    if damaged := restore.damaged:
        differences = [damaged.note(each, nearest_state, restore.actual) for each in differences]
    return "wrong" if differences else "older" if against[0] else "exact", differences
