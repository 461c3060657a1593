"""Makes sure that a candidate is really worse than its base, before a regression is reported.

One play of each side can mislead in two ways. The base may not have had the same task, such as when
it failed at an earlier step. The case is then cut down until the two can be compared. Or the loss
may be a race that both sides have, and that struck only one. So both are played again, until the
base shows the loss too, or the candidate has shown it so often that chance is no explanation.
"""

import time
from dataclasses import dataclass
from typing import Literal

from shardproof._check.regressions import UNSETTLED
from shardproof._ledger.new_findings import symptom_of
from shardproof._report.report import Repeats
from shardproof._search.both_sides import BothSides, examine_sides
from shardproof._search.events import Emit, News
from shardproof._search.outcome import Outcome
from shardproof._search.shrinking.shrink import Shrinker
from shardproof._search.testbed import Testbed

# Whatever its odds, a race that both sides have strikes the candidate three more times, and spares
# the base in all four plays, less than once in a hundred.
_WORSE_PLAYS = 4
_MOST_PLAYS = 20


@dataclass(frozen=True)
class Settled:
    verdict: Literal["regression", "same", "race", "undecided"]
    outcome: Outcome  # Of a regression, it has only the step that is worse.
    reason: str = ""  # Why it is undecided.
    plays: Repeats | None = None  # Of a regression: the candidate's, and how many were worse.


def settle(testbed: Testbed, suspect: Outcome, emit: Emit) -> Settled:
    assert suspect.sides
    if not suspect.sides.bases:  # The budget ended before the base had its turn.
        repeated = _repeat(testbed, suspect, emit)
        if repeated.verdict != "regression":
            return repeated
        suspect = repeated.outcome
    if suspect.new[0].in_base in UNSETTLED:
        emit(News("  looking for a smaller case, in which BASE has the same task"))
        if (smaller := _comparable(testbed, suspect)) is None:
            return Settled("same", suspect)
        suspect = smaller
    if suspect.new[0].in_base == "unreached":
        reason = "the candidate has a loss at a step that BASE does not reach"
        return Settled("undecided", suspect, f"{reason}\n{suspect.new[0].description}")
    return _repeat(testbed, suspect, emit)


def _comparable(testbed: Testbed, suspect: Outcome) -> Outcome | None:
    """Shrinks the candidate's failure. It returns None if the base turns out to share that."""
    symptom = symptom_of(suspect.new[0])
    # A shared loss of the same look may be all that is left of the failure in a smaller case.
    is_distinct = all(symptom_of(each) != symptom for _, each in suspect.known)
    shrinker = Shrinker(suspect.case, suspect.new[0], testbed.capabilities)
    deadline = time.monotonic() + testbed.settings.shrink_budget
    for case in shrinker.candidates():
        if time.monotonic() >= deadline or suspect.new[0].in_base not in UNSETTLED:
            break
        outcome = examine_sides(testbed, suspect.suite, case, testbed.cluster(suspect.suite, False))
        outcome.is_drawn = suspect.is_drawn
        if alike := [x for x in outcome.by_step() if symptom_of(x.new[0]) == symptom]:
            suspect = alike[0]
            shrinker.still_fails(case, suspect.new[0])
        elif is_distinct and any(symptom_of(each) == symptom for _, each in outcome.known):
            return None
    return suspect


def _repeat(testbed: Testbed, suspect: Outcome, emit: Emit) -> Settled:
    sides = suspect.sides
    assert sides
    emit(News(f"  repeating on both sides, in case it is a race: {suspect.case.summary()}"))
    had_base, worse = bool(sides.bases), _worse_plays(sides, suspect)
    while 0 < len(worse) < _WORSE_PLAYS and len(sides.candidates) < _MOST_PLAYS:
        # Forks share their addresses, so stray memory looks repeatable, and unlike on each side.
        is_plain = len(worse) == _WORSE_PLAYS - 1 and any(each.by_spot for each in sides.bases)
        outcome = sides.play(testbed.cluster(suspect.suite, is_plain), needs_base=True)
        if outcome.undecided:
            return Settled("undecided", suspect, outcome.undecided)
        worse = _worse_plays(sides, suspect)
    if len(worse) >= _WORSE_PLAYS:
        worse[0].is_drawn = suspect.is_drawn
        plays = Repeats(runs=len(sides.candidates), failed=len(worse))
        return Settled("regression", worse[0], plays=plays)
    if not worse or _is_a_known_race(testbed, worse[0]):
        return Settled("race" if had_base else "same", suspect)
    reason = (
        f"the candidate had a loss in {len(worse)} of {len(sides.candidates)} plays and BASE in "
        f"none, which is too seldom to tell a regression from a race that both have"
    )
    return Settled("undecided", suspect, f"{reason}\n{worse[0].new[0].description}")


def _worse_plays(sides: BothSides, suspect: Outcome) -> list[Outcome]:
    """Returns each play of the candidate that is worse at the suspect's step."""
    parts = (part for each in sides.candidates for part in sides.judged(*each).by_step())
    return [part for part in parts if part.step == suspect.step]


def _is_a_known_race(testbed: Testbed, outcome: Outcome) -> bool:
    entries = [testbed.catalogue.known(outcome.case, each) for each in outcome.new]
    return all(any(entry.race for entry in each) for each in entries)
