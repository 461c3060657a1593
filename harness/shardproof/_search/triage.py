"""Decides what a failing case amounts to: a repeat, a new finding, or a doubt.

A new failure is shrunk, and then confirmed with plainly launched ranks. That takes as long as
dozens of cases. So a failure that looks like one that was already taken up waits until the search
has ended, and does not keep it from the faults that it has yet to meet.
"""

from collections import Counter
from dataclasses import dataclass

from shardproof._cases.case import Case
from shardproof._check.difference import Difference
from shardproof._ledger.new_findings import look_alike, symptom_of
from shardproof._report.report import Repeats
from shardproof._search.events import (
    CaseExamined,
    DoubtRaised,
    Emit,
    FailureCleared,
    FailureRepeated,
    FindingConfirmed,
    News,
)
from shardproof._search.outcome import Outcome
from shardproof._search.reruns import Shrunk, failing_round_trip, plain_repeat, smallest_failure
from shardproof._search.settling import Settled, settle
from shardproof._search.shrinking.shrink import oddities
from shardproof._search.testbed import Testbed

_PLAIN_TRIES = 3


@dataclass(eq=False)
class _Suspect:
    """Holds a failure that has yet to be shrunk and confirmed."""

    outcome: Outcome
    may_shrink: bool

    @property
    def look(self) -> str:
        difference = self.outcome.new[0]
        symptom, past = symptom_of(difference), difference.setting.past
        return str(
            [symptom.get(name) for name in ("kind", "step", "error", "damage", "acknowledged")]
            + [past and (past.live, past.overtaken, bool(past.fault_rank))]
        )


class Triage:
    def __init__(self, testbed: Testbed, emit: Emit) -> None:
        self.has_findings = False  # Known ones count too.
        self._has_failed = False  # Whether a finding fails the run.
        self._testbed = testbed
        self._catalogue = testbed.catalogue
        self._emit = emit
        self._waiting: list[_Suspect] = []
        self._taken_up: Counter[str] = Counter()  # By look.
        self._retired: set[str] = set()  # The ids of doubts, and of findings that were replaced.
        # These are the new findings that may stand for others, with their cases and differences.
        self._groupable: dict[str, tuple[Case, list[Difference]]] = {}
        self._cut_short: set[str] = set()  # The new findings whose shrinking did not finish.

    @property
    def has_failed_fast(self) -> bool:
        return self._has_failed and self._testbed.settings.fail_fast

    def take(self, outcome: Outcome, may_shrink: bool) -> None:
        if outcome.undecided:
            self._emit(DoubtRaised(outcome.undecided, outcome.case))
            return
        for entry, _ in outcome.known:
            self.has_findings = True
            self._has_failed |= not self._catalogue.excuses(entry, outcome.is_drawn)
        if outcome.new or outcome.known:
            outcome.cluster.set_aside()
        for part in outcome.by_step():
            if not self._count_repeat(part):
                suspect = _Suspect(part, may_shrink)
                self._waiting.append(suspect)
                if not self._taken_up[suspect.look]:
                    self._investigate(suspect)

    def investigate_the_rest(self) -> None:
        """The rarest symptoms go first, and of those the plainest cases, which shrink fastest."""
        capabilities = self._testbed.capabilities

        def promise(suspect: _Suspect) -> tuple[int, int]:
            return self._taken_up[suspect.look], oddities(suspect.outcome.case, capabilities)

        while self._waiting and not self.has_failed_fast:
            self._investigate(min(self._waiting, key=promise))

    def abandon_the_rest(self) -> None:
        while self._waiting:
            outcome = self._waiting.pop().outcome
            if self._count_repeat(outcome):
                continue
            if outcome.sides:
                reason = "a case seemed worse than on BASE, but the run ended before a repeat"
                self._emit(DoubtRaised(f"{reason}\n{outcome.new[0].description}", outcome.case))
            else:
                self._report_unconfirmed(outcome, 0, "the run ended before it was confirmed")

    def _count_repeat(self, outcome: Outcome) -> bool:
        if name := self._catalogue.met_before(outcome.case, outcome.new[0]):
            self._emit(FailureRepeated(name, outcome))
        return bool(name)

    def _investigate(self, suspect: _Suspect) -> None:
        self._taken_up[suspect.look] += 1
        if not (self.has_failed_fast or self._count_repeat(suspect.outcome)):
            with self._testbed.budget.paused("shrinking and confirming findings"):
                self._shrink_and_confirm(suspect.outcome, suspect.may_shrink)
        # It is removed only now, so that an interrupted run still reports it.
        self._waiting.remove(suspect)

    def _shrink_and_confirm(self, first: Outcome, may_shrink: bool) -> None:
        testbed, plays = self._testbed, None
        if first.sides:
            if not (settled := self._settle(first)):
                return
            first, plays = settled.outcome, settled.plays
        if may_shrink and (round_trip := failing_round_trip(testbed, first)):
            self._emit(CaseExamined(round_trip, planned=None))
            self.take(round_trip, may_shrink=True)
            return
        if self._join(self._group_of(first, is_cut_short=False), first):
            return
        self._emit(News(f"{first.case.suite}: looking into {first.new[0].description}"))
        twin = self._catalogue.twin(first.case, first.new[0])
        # A hint says all that shrinking would, but not what makes a regression worse.
        is_explained = twin and not twin.releases and not first.sides
        whole = smallest = Shrunk(first)
        if may_shrink and not is_explained:
            smallest = smallest_failure(testbed, first, self._emit)
        # Shrinking may have strayed to a case that fails only by chance or only when forked.
        for shrunk in [smallest] if smallest.outcome is first else [smallest, whole]:
            seen = shrunk.outcome
            for runs in range(1, _PLAIN_TRIES + 1):
                self._emit(News(f"  confirming with plainly launched ranks: {seen.case.summary()}"))
                if plain := plain_repeat(testbed, seen):
                    earlier = int(seen.cluster.plain)
                    plain.is_drawn = first.is_drawn
                    repeats = Repeats(runs=runs + earlier, failed=1 + earlier)
                    self._report(plain, shrunk, first, repeats, plays)
                    return
        why = f"{_PLAIN_TRIES} plainly launched runs did not repeat it"
        self._report_unconfirmed(first, _PLAIN_TRIES, why)

    def _settle(self, suspect: Outcome) -> Settled | None:
        """Returns the regression, if the suspect is one."""
        settled = settle(self._testbed, suspect, self._emit)
        if settled.verdict == "regression":
            return settled
        if settled.verdict == "undecided":
            self._emit(DoubtRaised(settled.reason, settled.outcome.case))
        else:
            self.has_findings = True
            self._emit(FailureCleared(suspect, is_race=settled.verdict == "race"))
        return None

    def _report_unconfirmed(self, first: Outcome, runs: int, why: str) -> None:
        if first.cluster.plain:
            self._report(first, Shrunk(first), first, Repeats(runs=runs + 1, failed=1))
        else:
            name, _ = self._catalogue.add(first.case, first.new)
            if name not in self._groupable:
                self._retired.add(name)
            details = "\n".join([first.new[0].description, *map(str, first.new[0].examples)])
            reason = f"a case failed under the fork server, but {why}\n{details}"
            self._emit(DoubtRaised(reason, first.case, name=name))

    def _report(
        self,
        plain: Outcome,
        shrunk: Shrunk,
        first: Outcome,
        repeats: Repeats,
        plays: Repeats | None = None,
    ) -> None:
        """A fault may show otherwise when forked, so what shrinking saw goes into its pattern."""
        case, differences = plain.case, plain.new + shrunk.outcome.new
        is_cut_short = shrunk.shrinking == "cut-short"
        group = self._group_of(plain, is_cut_short)
        if self._join(group, plain):
            return
        name, pattern = self._catalogue.add(case, differences, shrunk.variations)
        twin = self._catalogue.twin(case, plain.new[0])
        if not ((twin and twin.id == name) or name in self._retired):
            self._groupable.setdefault(name, (case, plain.new))
        if is_cut_short:
            self._cut_short.add(name)
        larger = None if name == group or name in self._retired else group
        if larger:
            del self._groupable[larger]
            self._retired.add(larger)
        self.has_findings = self._has_failed = True
        self._testbed.limits.is_impatient |= plain.new[0].kind == "hang"
        self._emit(
            FindingConfirmed(
                name=name,
                outcome=plain,
                seen_as=differences + first.new,
                first_case=first.case,
                pattern=pattern,
                facts=self._catalogue.facts(case, plain.new[0]),
                repeats=repeats,
                is_shrunk=shrunk.shrinking == "finished",
                twin=twin,
                advice=self._testbed.advise(case, plain.new),
                replaces=larger,
                plays=plays,
            )
        )

    def _group_of(self, outcome: Outcome, is_cut_short: bool) -> str | None:
        """Finds the new finding that likely has the same cause. Shrunk cases are not guessed at."""
        for name, (_, differences) in self._groupable.items():
            may_differ_by_chance = is_cut_short or name in self._cut_short
            if may_differ_by_chance and look_alike(differences, outcome.new):
                return name
        return None

    def _join(self, group: str | None, outcome: Outcome) -> bool:
        """Counts a failure to its group, unless it is smaller than the case that stands for it."""
        if group is None or outcome.case.size < self._groupable[group][0].size:
            return False
        self._emit(FailureRepeated(group, outcome, is_lookalike=True))
        return True
