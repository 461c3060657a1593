"""The assertions that suites are written with.

Each one counts what it compared, and reports each difference to the case's examination. That raises
an AssertionError, or notes a known finding and lets the body go on.
"""

from collections.abc import Set
from itertools import pairwise

from shardproof._assertions.examination import Result, StateDiffers
from shardproof._cases.case import Case
from shardproof._cases.steps import Plant, Restore, Save, Train, fault_of
from shardproof._check import training
from shardproof._check.difference import Difference
from shardproof._check.failures import lost_too_early
from shardproof._check.restores import (
    judge_restores,
    misplaced_rows,
    restore_differences,
    rows_of,
)
from shardproof._check.saves import leaks
from shardproof._check.snapshots import compare_strays, differences_between
from shardproof._check.wrong_rows import WrongRows
from shardproof._core.errors import Undecided
from shardproof._play.history import Indexed, Pruned, Refused, Restored, Saved
from shardproof._play.location import Location
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Part

_RESTORES = "restored state with saved state"
_INDEXES = "an index with its files"
_TRAINING = "training with a job that never stopped"
_PRUNED = "pruned checkpoints with the files left"
_INTERRUPTIONS = "what an interrupted save left with the old and the new state"


def require(condition: object, need: str) -> None:
    """Makes the case undecided unless `condition` is true. `need` says in words what it lacks.

    Shrinking and hand-written files can give a suite a case that its strategy would never draw.
    Use this to turn away one that would compare nothing, or on which a correct system would fail.
    """
    __tracebackhide__ = True
    if not condition:
        raise Undecided(f"the case does not fit its suite: {need}")


def assert_restored(result: Result) -> None:
    """Asserts that each restore gave exactly what had been saved.

    That covers every table, slot, dense weight, counter and hyperparameter. Each key must have
    one owner, and the layer must look up the row that is stored. After damage or an interrupted
    save, a restore may raise an error instead.
    """
    __tracebackhide__ = True
    _count_restores(result)
    differences = restore_differences(result.play) + lost_too_early(result.play)
    result.examination.report(differences, result.case)
    if planned := sum(step.do == "save" and bool(fault_of(step)) for step in result.case.steps):
        _count_interruptions(result, planned)
    _require_a_restore(result)


def assert_same_state(
    expected: Snapshot, actual: Snapshot, at: Saved | Restored | None = None
) -> None:
    """Asserts that two snapshots are equal, bit for bit, whatever their rank counts.

    The message names the table, slot, key and rank of what differs. In a suite, `at` may be the
    save or restore at which the two must be equal, and the finding then says so. Rows that differ
    because a known finding damaged them in a restore are reported as that finding.
    """
    __tracebackhide__ = True
    if not (isinstance(expected, Snapshot) and isinstance(actual, Snapshot)):
        raise TypeError(
            "assert_same_state compares two snapshots, such as shardproof.snapshot gives"
        )
    if not any(contents.copies for contents in expected.parts.values()):
        raise Undecided("the expected snapshot is empty, so there is nothing to compare")
    place = Location(step="check", saved_ranks=expected.ranks, restored_ranks=actual.ranks)
    place = at.setting if at else place
    result: Result | None = actual.result or expected.result
    differing = {each.part for each in differences_between(expected, actual, place)}
    if known := _known_damage(expected, differing) + _known_damage(actual, differing):
        expected, actual = expected.without(rows_of(known)), actual.without(rows_of(known))
    rows = WrongRows(expected, actual, others=[], before=None, damaged=None)
    differences = [*map(rows.describe, differences_between(expected, actual, place))]
    differences += compare_strays(actual, place)
    if result:
        result.examination.comparisons.count("one state with another")
        result.examination.report(differences, result.case)
    elif differences:
        raise StateDiffers(differences)


def assert_trains_alike(result: Result) -> None:
    """Asserts that the case ends as it would have with the same training, but no save or restore.

    This plays the case again in one job. It finds state that no snapshot lists, and slots that
    are restored only at the first step. At another rank count, the training must be `probes`.
    """
    __tracebackhide__ = True
    case, examination = result.case, result.examination
    problem = training.why_not_comparable(case, examination.cluster.capabilities)
    require(not problem, problem or "")
    wrong = restore_differences(result.play)
    try:  # The comparison leaves out what the restore got wrong, so that must be known.
        examination.report(wrong, case)
    except StateDiffers:
        examination.comparisons.skip(_TRAINING, "the restore was wrong")
        raise
    try:
        differences = training.differences_in_training(
            result.play, wrong, lambda variant: examination.run(variant).play
        )
    except training.NotCompared as reason:
        examination.miss(_TRAINING, str(reason))
    else:
        examination.comparisons.count(_TRAINING)
        examination.report(differences, case)


def assert_kept_until_next_save(result: Result) -> None:
    """Asserts that a job saves what it restored, if it has not trained since."""
    __tracebackhide__ = True
    case, play = result.case, result.play
    later_steps = [step for _, steps in list(case.jobs())[1:] for step in steps]
    is_changed = any(isinstance(step, Plant | Train) for step in later_steps)
    overlaps = any(isinstance(step, Save) and step.while_training for step in later_steps)
    if case.is_history or is_changed or overlaps:
        return
    earlier = restore_differences(play)
    for restored, next_one in pairwise(play.restores):
        left_out = misplaced_rows(earlier, next_one.saved)
        held, saved = restored.actual.without(left_out), next_one.saved.without(left_out)
        result.examination.comparisons.count("what a job saves with what it restored")
        result.examination.report(
            list(differences_between(held, saved, next_one.setting.at("chain"))), case
        )


def assert_pruned(result: Result) -> None:
    """Asserts that no file remains of a checkpoint that the system was to prune."""
    __tracebackhide__ = True
    comparisons, pruned = result.examination.comparisons, result.play.of(Pruned)
    comparisons.count(_PRUNED, sum(each.count for each in pruned))
    comparisons.skip(
        _PRUNED, "a fault had struck since", sum(each.after_a_fault for each in pruned)
    )
    result.examination.report(leaks(result.play), result.case)


def _known_damage(state: Snapshot, parts: Set[Part | None]) -> list[Difference]:
    """Reports what known findings did to these parts in the restore that gave this state."""
    __tracebackhide__ = True
    result: Result | None = state.result
    if result is None:
        return []
    judged = zip(result.play.restores, judge_restores(result.play), strict=True)
    found = [each for restore, (_, all_) in judged if restore.actual is state for each in all_]
    known = [each for each in found if each.part in parts and result.examination.is_known(each)]
    result.examination.report(known, result.case)
    return known


def _count_restores(result: Result) -> None:
    play, comparisons = result.play, result.examination.comparisons
    made, superseded = len(play.restores) + len(play.of(Refused)), len(play.detours("superseded"))
    planned = sum(isinstance(x, Restore) for x in play.case.steps) + len(play.detours("fallback"))
    comparisons.count(_RESTORES, made)
    comparisons.skip(_RESTORES, "the checkpoint had been pruned or saved over", superseded)
    why = next((each.reason for each in reversed(play.detours("ended"))), "a rank failed")
    comparisons.skip(_RESTORES, why, planned - made - superseded)
    are_listed = [bool(each.index["listed"]) for each in play.of(Indexed)]
    comparisons.count(_INDEXES, are_listed.count(True))
    comparisons.skip(_INDEXES, "the checkpoint has no index", are_listed.count(False))


def _count_interruptions(result: Result, planned: int) -> None:
    play, comparisons = result.play, result.examination.comparisons
    reasons = ["a rank failed"] * (planned - len(play.strikes))
    for strike in play.strikes.values():
        if strike.operation is None and strike.is_finished:
            reasons.append("the save ended before the point of its fault")
        # An error is a refusal only if the fault caused it.
        elif play.of(Refused) and not play.restores and _fails_after_a_whole_save(result):
            reasons.append("the restore fails after a whole save too")
        else:
            comparisons.count(_INTERRUPTIONS)
    for why in reasons:
        (comparisons.miss if len(reasons) == planned else comparisons.skip)(_INTERRUPTIONS, why)


def _fails_after_a_whole_save(result: Result) -> bool:
    steps = result.case.steps
    at = next(at for at, step in enumerate(steps) if fault_of(step))
    whole = [*steps[:at], steps[at].model_copy(update={"interrupt": None}), *steps[at + 1 :][:2]]
    case: Case = result.case.model_copy(update={"steps": whole})
    return bool(result.examination.run(case).play.failures)


def _require_a_restore(result: Result) -> None:
    """In a case with damage, only a restore from the damaged files shows anything."""
    play = result.play
    places = [x.setting for x in play.restores] + [x.failure.setting for x in play.of(Refused)]
    if result.case.has_damage and not any(each.is_damaged for each in places):
        why = "no restore from damaged files returned or was refused"
        result.examination.miss("damaged files with what they restore to", why)
