"""Compares the end of a case with the same training in a job that never saved or restored."""

from itertools import dropwhile

from shardproof._assertions.examination import Result
from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Save, Train
from shardproof._cases.support import trains_alike_at_any_size
from shardproof._check.difference import Difference, Location
from shardproof._check.restores import restore_differences, rows_of, with_slots
from shardproof._check.snapshots import compare
from shardproof._check.wrong_rows import WrongRows, note_blank_slot
from shardproof._core.errors import Undecided
from shardproof._state.snapshot import Rows, Snapshot
from shardproof._state.state import Part

_TRAINING = "training with a job that never stopped"


def differences_in_training(result: Result) -> list[Difference]:
    trace, examination = result.trace, result.examination
    if problem := _why_not_comparable(result):
        raise Undecided(f"the case does not fit its suite: {problem}")
    if trace.final is None or not trace.saves:
        examination.miss(_TRAINING, "a rank failed")
        return []
    if not trace.restores:
        return _divergence(result, trace.saves[0].setting.at("train"))
    place, wrong = trace.restores[0].setting.at("resume"), restore_differences(trace)
    if not wrong:
        diverged = _divergence(result, place)
        # Later steps spread a wrong slot to every row. The first shows which were lost.
        first_step = diverged and _up_to_the_first_step(result)
        return (
            first_step and first_step is not result and _divergence(first_step, place)
        ) or diverged
    if new := [each for each in wrong if not examination.is_known(each)]:
        examination.comparisons.skip(_TRAINING, "the restore was wrong")
        return new
    examination.report(wrong, result.case)  # What they changed is left out below.
    if len(trace.restores) > 1 or not all(map(_is_of_slots, wrong)):
        examination.miss(_TRAINING, "a known finding changed what every step depends on")
        return []
    # A wrong slot changes no gradient of the next step, so all that it does not update must agree.
    return _divergence(_up_to_the_first_step(result), place, rows_of(wrong))


def _why_not_comparable(result: Result) -> str | None:
    case = result.case
    (first_ranks, _), *later_jobs = case.jobs()
    resumed = [(n, step) for n, steps in later_jobs for step in steps if isinstance(step, Train)]
    resized = [step for ranks, step in resumed if ranks != first_ranks]
    if case.is_history or any(isinstance(x, Save) and x.while_training for x in case.steps):
        return "each job must go on from the last save, and no step may overlap a save"
    if later_jobs and not resumed:
        return "the second job must train"
    if resized and not trains_alike_at_any_size(
        case.model, result.examination.cluster.capabilities
    ):
        return "the training of this model depends on the rank count"
    if not all(step.is_probe for step in resized):
        return 'at another rank count, each step needs the feed "first" and at most one key a table'
    return None


def _is_of_slots(difference: Difference) -> bool:
    role = difference.part and difference.part.role
    return role == "dense-slot" or (role == "slot" and bool(difference.keys))


def _up_to_the_first_step(result: Result) -> Result:
    """Plays the case as far as the first step after its restore."""
    steps = result.case.steps
    restore = next(at for at, step in enumerate(steps) if isinstance(step, Restore))
    end = next(at for at, step in enumerate(steps) if at > restore and isinstance(step, Train))
    shorter = result.case.model_copy(update={"steps": steps[: end + 1]})
    return result if shorter == result.case else result.examination.run(shorter)


def _divergence(
    result: Result, place: Location, wrong_slots: Rows = frozenset()
) -> list[Difference]:
    final, examination = result.trace.final, result.examination
    if final is None:
        examination.miss(_TRAINING, "a rank failed")
        return []
    left_out = _updated_by(wrong_slots, final)
    if wrong_slots and not _trains_another_row(result, left_out):
        examination.miss(_TRAINING, "a known finding changed the slots of every trained row")
        return []
    reference = _uninterrupted(result)
    examination.comparisons.count(_TRAINING)
    left_out = left_out | _updated_by(wrong_slots, reference)
    expected, actual = reference.without(left_out), final.without(left_out)
    rows = WrongRows(expected, actual, others=[], before=None, damaged=None)
    differences = list(map(rows.describe, compare(expected, actual, place)))
    if differences and (noise := next(compare(reference, _uninterrupted(result), place), None)):
        raise Undecided(f"two uninterrupted runs disagree: {noise.title}")
    saved, wrong = result.trace.saves[-1].before, rows_of(differences)
    return [
        note_blank_slot(_as_divergence(each, result.case, wrong), saved)
        if each.kind == "changed-bits"
        else each
        for each in differences
    ]


def _as_divergence(difference: Difference, case: Case, all_wrong: Rows) -> Difference:
    """Adds the facts by which an entry predicts which rows its bug can reach."""
    facts: dict[str, object] = {"kind": "diverged"}
    if (part := difference.part) and part.is_sharded:
        keys = set(difference.keys)
        later = dropwhile(lambda step: not isinstance(step, Restore), case.steps)
        batches = (step.keys.get(part.name, []) for step in later if isinstance(step, Train))
        facts["trained"] = keys <= set().union(*batches)
        facts["ever_trained"] = keys <= set(case.keys(part.name, (Train,)))
        facts["slot_differs"] = keys <= {
            key for x, key in all_wrong if x[:2] == ("slot", part.name)
        }
    return difference.model_copy(update=facts)


def _uninterrupted(result: Result) -> Snapshot:
    final = result.examination.cluster.play(result.case.uninterrupted()).final
    assert final is not None  # A failure with no checkpoint involved is undecided.
    return final


def _updated_by(slots: Rows, state: Snapshot) -> Rows:
    """Returns what a step computes from these slots: their keys' rows, or all dense weights."""
    has_dense = any(part.role == "dense-slot" for part, _ in slots)
    dense = [x for x in state.parts if has_dense and x.role in ("weight", "dense-slot")]
    return with_slots(slots, state) | {(part, None) for part in dense}


def _trains_another_row(result: Result, left_out: Rows) -> bool:
    last = [step for step in result.case.steps if isinstance(step, Train)][-1]
    rows = ((Part("table", name), key) for name, keys in last.keys.items() for key in keys)
    return any(row not in left_out for row in rows)
