"""Keeps what a search must remember of its cases in order to spend its time well.

That is how long the next case will take, and which suites have yet to compare anything. A run that
ends while it still needs a case of some suite is undecided.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from shardproof._cases.case import Case
from shardproof._cases.strategies.novelty import cost
from shardproof._config.settings import Settings
from shardproof._config.suites import Suite
from shardproof._core.budget import Budget
from shardproof._search.events import DoubtRaised
from shardproof._search.outcome import Outcome


class SearchTally:
    def __init__(self, settings: Settings, budget: Budget) -> None:
        self.played: set[str] = set()  # The suites that have had a case.
        self._settings = settings
        self._budget = budget
        self._conclusive: set[str] = set()  # Those that made their comparison, or found something.
        # The rest are by suite.
        self._why_not: dict[str, str] = {}  # Why the last inconclusive case was so.
        self._rates: defaultdict[str, list[float]] = defaultdict(list)  # Seconds a unit of cost.
        self._seconds_needed: dict[str, float] = {}  # For the shortest case that did not fit.

    def note_played(self, outcome: Outcome, plain: bool) -> None:
        suite = outcome.case.suite
        self.played.add(suite)
        if not plain:
            self._rates[suite].append(outcome.seconds / cost(outcome.case))
        if not outcome.undecided:
            if not outcome.new and (why_not := outcome.comparisons.why_inconclusive):
                self._why_not[suite] = why_not
            else:
                self._conclusive.add(suite)
        self._budget.has_finished_a_case = True
        self._budget.has_grace = any(map(self.needs, self._settings.suites))

    def note_too_long(self, case: Case, seconds_until_cut: float) -> None:
        seconds = max(self.estimate(case), 2 * seconds_until_cut)
        shortest = self._seconds_needed.get(case.suite, math.inf)
        self._seconds_needed[case.suite] = min(seconds, shortest)

    def estimate(self, case: Case) -> float:
        """Estimates its seconds from its suite's cases, or else from all. At first it is 0."""
        rates = self._rates.get(case.suite) or [x for y in list(self._rates.values()) for x in y]
        return cost(case) * median(rates) if rates else 0

    def needs(self, suite: str) -> bool:
        """Says whether the run would be undecided if it had no further case of the suite."""
        is_owed = self._settings.needs_a_case(suite) or suite in self.played
        return bool(is_owed and suite not in self._conclusive) or not self.played

    def stuck(self) -> list[str]:
        """Lists the suites whose cases have all been inconclusive."""
        suites = self._settings.suites
        return [each for each in suites if each in self._why_not and each not in self._conclusive]

    def doubts_about_a_replay(self) -> list[DoubtRaised]:
        case = self._settings.case
        return [DoubtRaised(f"the case showed nothing: {x}", case) for x in self._why_not.values()]

    def doubts_about_a_search(self, suites: Iterable[Suite]) -> list[DoubtRaised]:
        budget, doubts = self._budget, []
        if not self.played and budget.seconds:
            return [DoubtRaised(budget.too_short(budget.spent, is_measured=False))]
        for suite in filter(self.needs, (each.name for each in suites)):
            if why_not := self._why_not.get(suite):
                reason = f"no case of the {suite} suite made its comparison: {why_not}"
                doubts.append(DoubtRaised(reason, suite=suite))
            elif suite not in self.played:
                need = self._seconds_needed.get(suite)
                advice = f"about {math.ceil(need)} s more" if need else "more"
                reason = f"the budget ended before a case of the {suite} suite: it needs {advice}"
                doubts.append(DoubtRaised(reason, suite=suite))
        return doubts
