"""Compares the end of a case with the same training in a job that never saved or restored.

It finds state that no snapshot lists. Whatever a restore is already seen to have got wrong is left
out, with all that the next step computes from it, so that one loss is not reported twice.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Save, Train
from shardproof._cases.support import trains_alike_at_any_size
from shardproof._check.difference import Difference
from shardproof._check.restores import rows_of, with_slots
from shardproof._check.snapshots import differences_between
from shardproof._check.wrong_rows import WrongRows, note_blank_slot
from shardproof._core.capabilities import Capabilities
from shardproof._core.errors import Undecided
from shardproof._play.history import Play
from shardproof._play.location import Location
from shardproof._state.snapshot import Rows, Snapshot
from shardproof._state.state import Part

PlayOf = Callable[[Case], Play]  # It adds the play of a variant of the case to the history.


class NotCompared(Exception):
    """Its message says why the training shows nothing."""


def differences_in_training(
    play: Play, wrong: list[Difference], play_of: PlayOf
) -> list[Difference]:
    """`wrong` is what the play's restores got wrong."""
    if play.final is None or not play.saves:
        raise NotCompared("a rank failed")
    if not play.restores:
        return _divergence(play, play_of, play.saves[0].setting.at("train"))
    place = play.restores[0].setting.at("resume")
    if wrong:
        if len(play.restores) > 1 or not all(map(_is_of_slots, wrong)):
            raise NotCompared("a known finding changed what every step depends on")
        # A wrong slot changes no gradient of the next step, so all else must still agree.
        return _divergence(_up_to_the_first_step(play, play_of), play_of, place, rows_of(wrong))
    diverged = _divergence(play, play_of, place)
    # Later steps spread a wrong slot to every row. The first shows which were lost.
    if diverged and (first_step := _up_to_the_first_step(play, play_of)) is not play:
        with suppress(NotCompared):
            return _divergence(first_step, play_of, place) or diverged
    return diverged


def why_not_comparable(case: Case, capabilities: Capabilities) -> str | None:
    (first_ranks, _), *later_jobs = case.jobs()
    resumed = [(n, step) for n, steps in later_jobs for step in steps if isinstance(step, Train)]
    resized = [step for ranks, step in resumed if ranks != first_ranks]
    if case.is_history or any(isinstance(x, Save) and x.while_training for x in case.steps):
        return "each job must go on from the last save, and no step may overlap a save"
    if later_jobs and not resumed:
        return "the second job must train"
    if resized and not trains_alike_at_any_size(case.model, capabilities):
        return "the training of this model depends on the rank count"
    if not all(step.is_probe for step in resized):
        return 'at another rank count, each step needs the feed "first" and at most one key a table'
    return None


def _is_of_slots(difference: Difference) -> bool:
    role = difference.part and difference.part.role
    return role == "dense-slot" or (role == "slot" and bool(difference.keys))


def _up_to_the_first_step(play: Play, play_of: PlayOf) -> Play:
    """Plays the case as far as the first step after its restore."""
    steps = play.case.steps
    restore = next(at for at, step in enumerate(steps) if isinstance(step, Restore))
    end = next(at for at, step in enumerate(steps) if at > restore and isinstance(step, Train))
    if end + 1 == len(steps):
        return play
    return play_of(play.case.model_copy(update={"steps": steps[: end + 1]}))


def _divergence(
    play: Play, play_of: PlayOf, place: Location, wrong_slots: Rows = frozenset()
) -> list[Difference]:
    def uninterrupted() -> Snapshot:
        final = play_of(play.case.uninterrupted()).final
        assert final is not None  # A failure with no checkpoint involved is undecided.
        return final

    if (final := play.final) is None:
        raise NotCompared("a rank failed")
    left_out = _updated_by(wrong_slots, final)
    if wrong_slots and not _trains_another_row(play.case, left_out):
        raise NotCompared("a known finding changed the slots of every trained row")
    reference = uninterrupted()
    left_out = left_out | _updated_by(wrong_slots, reference)
    expected, actual = reference.without(left_out), final.without(left_out)
    rows = WrongRows(expected, actual, others=[], before=None, damaged=None)
    differences = list(map(rows.describe, differences_between(expected, actual, place)))
    if differences and (
        noise := next(differences_between(reference, uninterrupted(), place), None)
    ):
        raise Undecided(f"two uninterrupted runs disagree: {noise.description}")
    saved, wrong = play.saves[-1].before, rows_of(differences)
    return [
        note_blank_slot(_as_divergence(each, play.case, wrong), saved)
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


def _updated_by(slots: Rows, state: Snapshot) -> Rows:
    """Returns what a step computes from these slots: their keys' rows, or all dense weights."""
    has_dense = any(part.role == "dense-slot" for part, _ in slots)
    dense = [x for x in state.parts if has_dense and x.role in ("weight", "dense-slot")]
    return with_slots(slots, state) | {(part, None) for part in dense}


def _trains_another_row(case: Case, left_out: Rows) -> bool:
    last = [step for step in case.steps if isinstance(step, Train)][-1]
    rows = ((Part("table", name), key) for name, keys in last.keys.items() for key in keys)
    return any(row not in left_out for row in rows)
