"""Plays a failing case again: in smaller versions, as a round trip, and with plain launches."""

import time
from collections.abc import Iterator

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._config.suites import Suite
from shardproof._ledger.derive import Variations, symptom_of
from shardproof._search.outcome import Outcome, examine
from shardproof._search.run import Run
from shardproof._search.shrinking import edits
from shardproof._search.shrinking.history_passes import as_round_trip
from shardproof._search.shrinking.shrink import Shrinker
from shardproof._state.difference import Difference


def smallest_failure(run: Run, first: Outcome) -> Outcome:
    """Shrinks for as long as the shrink budget lasts."""
    was_impatient = run.limits.is_impatient
    run.limits.is_impatient |= first.new[0].kind == "hang"
    deadline = time.monotonic() + run.settings.shrink_budget
    try:
        smallest = _shrink(run, first, deadline)
        optimizers = tuple(_failing_optimizers(run, smallest, deadline))
        smallest.variations = Variations(_fails_unresharded(run, smallest), optimizers)
    finally:
        run.limits.is_impatient = was_impatient
    return smallest


def failing_round_trip(run: Run, first: Outcome) -> Outcome | None:
    """A round trip that suffers the same harm as a longer history, if there is one."""
    suite = run.round_trips
    case = as_round_trip(first.case, first.new[0], suite.name, run.capabilities) if suite else None
    if not suite or not case:
        return None
    outcome = _again(run, suite, case)
    outcome.is_drawn = first.is_drawn
    return outcome if any(_harm(each) == _harm(first.new[0]) for each in outcome.new) else None


def plain_repeat(run: Run, seen: Outcome) -> Outcome | None:
    """The failure with plainly launched ranks: at the same step, if perhaps in another way."""
    parts = _again(run, seen.suite, seen.case, plain=True).by_step()
    step = seen.new[0].setting.step_number
    same_step = [part for part in parts if part.new[0].setting.step_number == step]
    return max(same_step, key=lambda part: _look_alike(part, seen), default=None)


def _shrink(run: Run, first: Outcome, deadline: float) -> Outcome:
    shrinker, smallest = Shrinker(first.case, first.new[0], run.capabilities), first
    for case in shrinker.candidates():
        if time.monotonic() >= deadline:
            smallest.shrinking = "cut-short"
            return smallest
        for part in _again(run, first.suite, case).by_step():
            # One that was met before has slipped to another fault with this symptom.
            if _look_alike(part, first) and not run.catalogue.met_before(case, part.new[0]):
                run.say(f"  shrunk to {case.summary()}, {len(case.steps)} steps")
                shrinker.still_fails(case, part.new[0])
                smallest = part
                break
    smallest.shrinking = "finished"
    return smallest


def _fails_unresharded(run: Run, smallest: Outcome) -> bool:
    """Shrinking turns 2→2 into 2→1 if it can, which does not show that resharding matters."""
    counts = smallest.case.rank_counts
    setting = smallest.new[0].setting
    if setting.restored_ranks in (None, setting.saved_ranks) or setting.leftovers:
        return False
    return _still_fails(run, smallest, edits.set_in_steps("start", ranks=max(counts)))


def _failing_optimizers(run: Run, smallest: Outcome, deadline: float) -> Iterator[str]:
    """That a simpler optimizer passes does not show which of the others fail, so each is tried."""
    slots, own = run.capabilities.optimizers, smallest.case.model.optimizer
    for name in (each for each in slots if slots[own] and slots[each] and each != own):
        if time.monotonic() >= deadline:
            smallest.shrinking = "cut-short"
            return
        if _still_fails(run, smallest, edits.set_fields(["model"], optimizer=name)):
            yield name


def _still_fails(run: Run, smallest: Outcome, edit: edits.Edit) -> bool:
    case = edits.edited(smallest.case, edit)
    if not case or unsupported(case, run.capabilities):
        return False
    return any(_look_alike(x, smallest) for x in _again(run, smallest.suite, case).by_step())


def _again(run: Run, suite: Suite, case: Case, plain: bool = False) -> Outcome:
    return examine(suite, case, run.cluster(suite, plain), run.catalogue)


def _look_alike(one: Outcome, other: Outcome) -> bool:
    return symptom_of(one.new[0]) == symptom_of(other.new[0])


def _harm(difference: Difference) -> tuple[object, ...]:
    return difference.kind, difference.part, symptom_of(difference).get("error")
