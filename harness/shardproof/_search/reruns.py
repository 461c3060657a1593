"""Plays a failing case again: in smaller versions, as a round trip, and with plain launches."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from shardproof._cases.case import Case
from shardproof._cases.support import unsupported
from shardproof._check.difference import Difference
from shardproof._config.suites import Suite
from shardproof._ledger.new_findings import NOT_VARIED, Variations, symptom_of
from shardproof._search.both_sides import examine_sides
from shardproof._search.events import Emit, News
from shardproof._search.outcome import Outcome
from shardproof._search.shrinking import edits
from shardproof._search.shrinking.history_passes import as_round_trip
from shardproof._search.shrinking.shrink import Shrinker
from shardproof._search.testbed import Testbed


@dataclass
class Shrunk:
    """Holds the smallest failure that was found, and what the search for it has shown."""

    outcome: Outcome
    shrinking: Literal["none", "cut-short", "finished"] = "none"
    variations: Variations = NOT_VARIED


def smallest_failure(testbed: Testbed, first: Outcome, emit: Emit) -> Shrunk:
    """Shrinks for as long as the shrink budget lasts."""
    limits = testbed.limits
    was_impatient = limits.is_impatient
    limits.is_impatient |= first.new[0].kind == "hang"
    deadline = time.monotonic() + testbed.settings.shrink_budget
    try:
        shrunk = _shrink(testbed, first, deadline, emit)
        optimizers = tuple(_failing_optimizers(testbed, shrunk, deadline))
        shrunk.variations = Variations(_fails_unresharded(testbed, shrunk.outcome), optimizers)
    finally:
        limits.is_impatient = was_impatient
    return shrunk


def failing_round_trip(testbed: Testbed, first: Outcome) -> Outcome | None:
    """Finds a round trip that suffers the same harm as a longer history, if there is one."""
    suite = testbed.round_trips
    case = (
        as_round_trip(first.case, first.new[0], suite.name, testbed.capabilities) if suite else None
    )
    if not suite or not case:
        return None
    outcome = _again(testbed, suite, case)
    outcome.is_drawn = first.is_drawn
    clear = (each for each in outcome.new if each.in_base in (None, "right"))
    return outcome if any(_harm(each) == _harm(first.new[0]) for each in clear) else None


def plain_repeat(testbed: Testbed, seen: Outcome) -> Outcome | None:
    """Repeats the failure with plainly launched ranks. The same step must fail, in any way."""
    parts = _again(testbed, seen.suite, seen.case, plain=True).by_step()
    step = seen.new[0].setting.step_number
    same_step = [part for part in parts if part.new[0].setting.step_number == step]
    return max(same_step, key=lambda part: _look_alike(part, seen), default=None)


def _shrink(testbed: Testbed, first: Outcome, deadline: float, emit: Emit) -> Shrunk:
    shrinker, smallest = Shrinker(first.case, first.new[0], testbed.capabilities), first
    for case in shrinker.candidates():
        if time.monotonic() >= deadline:
            return Shrunk(smallest, "cut-short")
        for part in _again(testbed, first.suite, case).by_step():
            # One that was met before has slipped to another fault with this symptom.
            if _look_alike(part, first) and not testbed.catalogue.met_before(case, part.new[0]):
                emit(News(f"  shrunk to {case.summary()}, {len(case.steps)} steps"))
                shrinker.still_fails(case, part.new[0])
                smallest = part
                break
    return Shrunk(smallest, "finished")


def _fails_unresharded(testbed: Testbed, smallest: Outcome) -> bool:
    """Shrinking turns 2→2 into 2→1 if it can, which does not show that resharding matters."""
    counts = smallest.case.rank_counts
    setting = smallest.new[0].setting
    if setting.restored_ranks in (None, setting.saved_ranks) or setting.leftovers:
        return False
    return _still_fails(testbed, smallest, edits.set_in_steps("start", ranks=max(counts)))


def _failing_optimizers(testbed: Testbed, shrunk: Shrunk, deadline: float) -> Iterator[str]:
    """That a simpler optimizer passes does not show which of the others fail, so each is tried."""
    slots, own = testbed.capabilities.optimizers, shrunk.outcome.case.model.optimizer
    for name in (each for each in slots if slots[own] and slots[each] and each != own):
        if time.monotonic() >= deadline:
            shrunk.shrinking = "cut-short"
            return
        if _still_fails(testbed, shrunk.outcome, edits.set_fields(["model"], optimizer=name)):
            yield name


def _still_fails(testbed: Testbed, smallest: Outcome, edit: edits.Edit) -> bool:
    case = edits.edited(smallest.case, edit)
    if not case or unsupported(case, testbed.capabilities):
        return False
    return any(_look_alike(x, smallest) for x in _again(testbed, smallest.suite, case).by_step())


def _again(testbed: Testbed, suite: Suite, case: Case, plain: bool = False) -> Outcome:
    return examine_sides(testbed, suite, case, testbed.cluster(suite, plain))


def _look_alike(one: Outcome, other: Outcome) -> bool:
    """A regression must not shrink to a case in which the base can be compared less well."""
    is_as_clear = one.new[0].in_base in ("right", other.new[0].in_base)
    return is_as_clear and symptom_of(one.new[0]) == symptom_of(other.new[0])


def _harm(difference: Difference) -> tuple[object, ...]:
    return difference.kind, difference.part, symptom_of(difference).get("error")
