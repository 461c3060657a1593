"""Plays a case on the candidate and on its base, for a run with --against.

Only what is worse than on the base counts as new. The ledger gives names to the losses that both
sides have, and it excuses nothing that the two can be compared on.
"""

from dataclasses import replace
from difflib import SequenceMatcher

from shardproof._cases.case import Case
from shardproof._cases.steps import Interruption, Save
from shardproof._check.difference import Difference
from shardproof._check.losses import Losses, operations_by_rank, without_random_parts
from shardproof._check.regressions import UNSETTLED, worse_than_base
from shardproof._config.suites import Suite
from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._core.json_files import digest
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.new_findings import symptom_of
from shardproof._play.cluster import CaseCluster
from shardproof._play.history import Interrupted
from shardproof._report.findings import Known, severity_of
from shardproof._report.patterns import describe_pattern
from shardproof._search.fuller_cases import fuller_case
from shardproof._search.outcome import Outcome, examine
from shardproof._search.testbed import Testbed

_PLAYS_OF_A_FIX = 3
_PAST_THE_END = 10**9  # No save has so many points, so the fault never strikes.
_MOST_POINTS = 4


def examine_sides(
    testbed: Testbed, suite: Suite, case: Case, cluster: CaseCluster, seeks_fix: bool = False
) -> Outcome:
    """Examines the case on each side that the run has. Even if it holds, it may show a fix."""
    if not testbed.base:
        return examine(suite, case, cluster, testbed.catalogue)
    sides = BothSides(testbed, suite, case)
    return sides.look_for_fix(cluster) if seeks_fix else sides.play(cluster)


class BothSides:
    """Keeps every play of one case, so that a side that does not repeat itself can be seen to."""

    def __init__(self, testbed: Testbed, suite: Suite, case: Case) -> None:
        self.candidates: list[tuple[Outcome, Losses]] = []
        self.bases: list[Losses] = []
        self._testbed, self._suite, self._case = testbed, suite, case
        # What the base plays in place of the case, if anything. It is None until that is known.
        self._base_cases: list[Case] | None = None

    def play(self, cluster: CaseCluster, needs_base: bool = False) -> Outcome:
        """Plays the case on the candidate's cluster, and on the base unless it holds."""
        outcome, losses = self._examine(self._case, cluster)
        if not outcome.is_decided:
            return outcome
        self.candidates.append((outcome, losses))
        try:
            if outcome.differences or needs_base:
                self._play_base(outcome)
                if self._base_cases is None and self.judged(outcome, losses).new:
                    self._base_cases = self._with_same_faults(outcome)
                    if self._base_cases:
                        self._play_base(outcome)
        except (Undecided, OSError) as reason:
            return replace(outcome, known=[], new=[], undecided=f"on BASE, {reason}")
        except OutOfTime:
            pass  # The failure then counts as new, and the base gets its turn when that is settled.
        return self.judged(outcome, losses)

    def look_for_fix(self, cluster: CaseCluster) -> Outcome:
        """A race can hold by chance, so a fix must show in several plays of each side."""
        outcome = first = self.play(cluster, needs_base=True)
        while outcome.holds and self.bases and all(each.by_spot for each in self.bases):
            if len(self.candidates) == _PLAYS_OF_A_FIX:
                if self._is_worse_when_fuller(cluster.plain):
                    return first
                lost = {id(x.difference): x.difference for x in self.bases[0].by_spot.values()}
                return replace(first, fixed=[entry for entry, _ in self.named([*lost.values()])])
            outcome = self.play(self._testbed.cluster(self._suite, cluster.plain), needs_base=True)
        return outcome

    def judged(self, outcome: Outcome, losses: Losses) -> Outcome:
        """Sorts the differences of one of the candidate's plays, by all plays so far."""
        worse = worse_than_base(losses, self.bases, [each for _, each in self.candidates])
        unsettled, is_known = UNSETTLED if self.bases else (), self._testbed.catalogue.known
        new = [x for x in worse if not (x.in_base in unsettled and is_known(self._case, x))]
        places = {(each.evidence.moment, each.part) for each in new}
        shared = [x for x in outcome.differences if (x.evidence.moment, x.part) not in places]
        return replace(outcome, known=self.named(shared), new=new, sides=self)

    def named(self, differences: list[Difference]) -> Known:
        """Gives entries to differences that are no regression, whether a ledger has any or not."""
        catalogue, known = self._testbed.catalogue, Known()
        for each in differences:
            entries = catalogue.known(self._case, each)
            entries = entries or [catalogue.twin(self._case, each) or _entry_for(self._case, each)]
            known += [(entry, each) for entry in entries]
        return known

    def _is_worse_when_fuller(self, plain: bool) -> bool:
        testbed = self._testbed
        if fuller := fuller_case(self._case, testbed.capabilities):
            cluster = testbed.cluster(self._suite, plain)
            return bool(BothSides(testbed, self._suite, fuller).play(cluster).new)
        return False

    def _examine(self, case: Case, cluster: CaseCluster) -> tuple[Outcome, Losses]:
        outcome = examine(self._suite, case, cluster, self._testbed.catalogue, goes_on=True)
        return outcome, Losses(cluster.history, outcome.differences)

    def _play_base(self, candidate: Outcome) -> None:
        for case in self._base_cases or [self._case]:
            outcome, losses = self._examine(case, self._base_cluster(candidate))
            candidate.seconds += outcome.seconds
            if not outcome.is_decided:
                raise OutOfTime if outcome.cut_short else Undecided(outcome.undecided)
            self.bases.append(losses)

    def _base_cluster(self, candidate: Outcome) -> CaseCluster:
        return self._testbed.cluster(self._suite, candidate.cluster.plain, on_base=True)

    def _with_same_faults(self, candidate: Outcome) -> list[Case]:
        """Returns the case with its faults moved to where the base does what the candidate did.

        A point is the number of a file operation, so a change that adds one moves all the others.
        """
        cases = [self._case]
        for save in candidate.play.of(Interrupted) if candidate.play else ():
            if not save.strike:
                continue
            plan, number = save.strike.plan, save.step_number
            whole = _with_fault(cases[0], number, Interruption(fault="kill", point=_PAST_THE_END))
            cluster = self._base_cluster(candidate)
            cluster.play(whole)
            for on_base in cluster.history.plays[0].of(Interrupted):
                if on_base.step_number == number:
                    plans = _equivalents(plan, save, on_base)
                    cases = [_with_fault(x, number, y) for x in cases for y in plans][:_MOST_POINTS]
        return cases if cases != [self._case] else []


def _equivalents(plan: Interruption, save: Interrupted, on_base: Interrupted) -> list[Interruption]:
    own, base = operations_by_rank(save), operations_by_rank(on_base)
    victim = plan.rank % (1 + max(base, default=0))
    next_one = without_random_parts(str(save.strike and save.strike.operation))
    others = plan.others
    if others and (other := min(base.keys() - {victim}, default=None)) is not None:
        others = _points_after(own[other], None, base[other])[0]
    points = _points_after(own[victim], next_one, base[victim])
    return [plan.model_copy(update={"point": point, "others": others}) for point in points]


def _points_after(done: list[str], next_one: str | None, whole: list[str]) -> range:
    """Returns the points of a `whole` save at which as much is done as in a part of another."""
    blocks = SequenceMatcher(None, done, whole, autojunk=False).get_matching_blocks()[:-1]
    start = blocks[-1].b + blocks[-1].size if blocks else 0
    # The base may do something in between that the candidate leaves out or does in another way.
    stop = whole.index(next_one, start) if next_one in whole[start:] else start + 1
    return range(start + 1, stop + 2)


def _with_fault(case: Case, step_number: int, plan: Interruption) -> Case:
    steps = list(case.steps)
    assert isinstance(steps[step_number - 1], Save)
    steps[step_number - 1] = steps[step_number - 1].model_copy(update={"interrupt": plan})
    return case.model_copy(update={"steps": steps})


def _entry_for(case: Case, difference: Difference) -> LedgerEntry:
    """Stands in for an entry, so that losses that no ledger knows are reported once a symptom."""
    return LedgerEntry(
        id=f"unlisted-{digest(case.system, str(symptom_of(difference)))}",
        title=describe_pattern([difference]),
        systems=[case.system],
        releases=["none"],
        severity=severity_of(difference),
        symptoms=[{"kind": difference.kind}],
        trigger={"suite": case.suite},
        case=case,
    ).model_copy(update={"releases": []})
