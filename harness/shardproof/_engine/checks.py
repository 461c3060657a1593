"""The judgements that the suites share."""

from shardproof._cases.case import Case
from shardproof._engine.lab import Lab
from shardproof._engine.trace import Restored, Trace
from shardproof._errors import Undecided
from shardproof._state.compare import compare, compare_lookups
from shardproof._state.difference import Difference, Setting
from shardproof._state.snapshot import Part
from shardproof._state.staleness import note_staleness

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

    A part that an earlier restore got wrong does not count again in those that follow from it.
    """
    judged: list[tuple[str, list[Difference]]] = []
    for restore in trace.restores:
        spoilt = {each.part for number in restore.inherits_from for each in judged[number][1]}
        outcome, differences = _judge_restore(restore)
        own = [each for each in differences if not _is_spoilt(each.part, spoilt)]
        judged.append(("no-worse" if differences and not own else outcome, own))
    return judged


def _is_spoilt(part: Part | None, spoilt: set[Part | None]) -> bool:
    """A slot's rows follow its table's."""
    return part in spoilt or bool(part and part.slot and Part("table", part.name) in spoilt)


def divergence(case: Case, trace: Trace, lab: Lab, setting: Setting) -> list[Difference]:
    """How the end of the case differs from the same training with no save and no restore."""
    if trace.final is None:
        return []  # A rank failed, and the lab reports that.
    reference = lab.play(case.uninterrupted()).final
    assert reference is not None  # A failure with no checkpoint involved is undecided.
    differences = list(compare(reference, trace.final, setting))
    if differences:
        again = lab.play(case.uninterrupted()).final
        assert again is not None
        if unrepeatable := next(compare(reference, again, setting), None):
            raise Undecided(f"two uninterrupted runs disagree: {unrepeatable.title}")
    return [
        each.model_copy(update={"kind": "diverged"}) if each.kind == "changed-bits" else each
        for each in differences
    ]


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
    for part, (moment, looked_up) in restore.lookups.items():
        found = compare_lookups(part, restore.actual.parts[part], looked_up, restore.setting)
        differences += [each.shown_by(moment=moment) for each in found]
    return "wrong" if differences else "older" if against[0] else "exact", differences
