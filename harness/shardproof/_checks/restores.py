"""The judgements that the suites share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from shardproof._cases.case import Case
from shardproof._cases.steps import Train
from shardproof._core.errors import Undecided
from shardproof._runner.cluster import Cluster
from shardproof._runner.trace import Restored, Trace
from shardproof._state.compare import compare, compare_lookups
from shardproof._state.difference import Difference, Location
from shardproof._state.shards import note_whole_shards
from shardproof._state.snapshot import Part, RowKey, Rows, Snapshot
from shardproof._state.written_rows import note_written
from shardproof._state.wrong_rows import WrongRows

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
        counted: dict[str, object] = {"parts_hit": len(hit - {each.part for each in undamaged})}
        counted |= {"kind": "silent-damage"} if restore.setting.is_damaged else {}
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


def updated_by(slots: Rows, state: Snapshot) -> Rows:
    """What one step computes from these slots: their keys' rows, or all the dense weights."""
    has_dense = any(part.role == "dense-slot" for part, _ in slots)
    dense = [x for x in state.parts if has_dense and x.role in ("weight", "dense-slot")]
    return with_slots(slots, state) | {(part, None) for part in dense}


def _trains_another_row(case: Case, left_out: Rows) -> bool:
    last = [step for step in case.steps if isinstance(step, Train)][-1]
    rows = ((Part("table", name), key) for name, keys in last.keys.items() for key in keys)
    return any(row not in left_out for row in rows)


def divergence(
    case: Case, trace: Trace, cluster: Cluster, setting: Location, leaving_out: Rows = frozenset()
) -> list[Difference]:
    """How the end of the case differs from the same training with no save and no restore."""
    if trace.final is None:
        cluster.comparisons.miss(TRAINING, "a rank failed")  # The cluster reports that.
        return []
    reference = cluster.play(case.uninterrupted(), counts=False).final
    assert reference is not None  # A failure with no checkpoint involved is undecided.
    left_out = updated_by(leaving_out, reference)
    if leaving_out and not _trains_another_row(case, left_out):
        cluster.comparisons.miss(TRAINING, "a known finding changed the slots of every trained row")
        return []
    cluster.comparisons.made[TRAINING] += 1
    differences = list(compare(reference.without(left_out), trace.final.without(left_out), setting))
    if differences:
        again = cluster.play(case.uninterrupted(), counts=False).final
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
    nearest_state, nearest = min(zip(states, against, strict=True), key=lambda x: _distance(x[1]))
    expected = tuple(state.moments for state in states)
    wrong = {each.part for each in nearest}
    beside = tuple(part for part in restore.actual.parts if restore.or_else and part not in wrong)
    damaged = restore.damaged
    rows = WrongRows(nearest_state, restore.actual, others, restore.before, damaged)
    differences = [rows.describe(x).shown_by(expected=expected, beside=beside) for x in nearest]
    differences = note_whole_shards(differences, restore.actual, [*states, *others])
    for part, (moment, looked_up) in restore.lookups.items():
        found = compare_lookups(part, restore.actual.parts[part], looked_up, restore.setting)
        differences += [each.shown_by(moment=moment) for each in found]
    if restore.written:
        differences = [note_written(x, nearest_state, restore.written) for x in differences]
    if damaged:
        differences = [damaged.note(each, nearest_state, restore.actual) for each in differences]
    return "wrong" if differences else "older" if against[0] else "exact", differences


def _distance(differences: list[Difference]) -> tuple[int, int]:
    """Dense variables and counters say best which save a job came back to."""
    dense = [each for each in differences if each.part and not each.part.is_sharded]
    return len(dense), len(differences)
