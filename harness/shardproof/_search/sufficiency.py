"""Decides whether a run has compared enough to pass, and which suites it still needs a case of."""

import math
from collections.abc import Iterable

from shardproof._config.suites import Suite
from shardproof._search.outcome import Outcome
from shardproof._search.run import Run


class Sufficiency:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._estimates: dict[str, float] = {}  # By suite, of the shortest case that did not fit.

    def needs(self, suite: str) -> bool:
        """Whether the run would be undecided if it ended with no further case of the suite."""
        run, tally = self._run, self._run.suites[suite]
        is_owed = run.settings.names_suites or run.settings.suites[suite].source or tally.cases
        return bool(is_owed and not tally.conclusive) or not run.case_count

    def note_played(self, outcome: Outcome) -> None:
        run, tally = self._run, self._run.suites[outcome.case.suite]
        tally.cases += 1
        tally.seconds += outcome.seconds
        why_not = None if outcome.new else outcome.comparisons.why_inconclusive
        if not outcome.undecided:
            tally.conclusive += why_not is None
            tally.why_not = why_not or tally.why_not
        run.budget.has_finished_a_case = True
        run.budget.has_grace = any(map(self.needs, run.suites))

    def note_too_long(self, suite: str, seconds: float) -> None:
        self._estimates[suite] = min(seconds, self._estimates.get(suite, math.inf))

    def doubt_a_replay(self) -> None:
        """One that met a known finding has shown what it was replayed for."""
        run = self._run
        for tally in run.suites.values():
            if tally.why_not and not run.results.findings:
                reason = f"the case showed nothing: {tally.why_not}"
                run.results.add_doubt(reason, run.settings.case)

    def doubt_a_search(self, suites: Iterable[Suite]) -> None:
        run = self._run
        if run.stopped:
            return
        if not run.case_count and run.budget.seconds:
            run.results.add_doubt(run.budget.too_short(run.budget.spent, is_measured=False))
            return
        for suite in filter(self.needs, (each.name for each in suites)):
            tally, need = run.suites[suite], self._estimates.get(suite)
            if tally.why_not:
                reason = f"no case of the {suite} suite made its comparison: {tally.why_not}"
                run.results.add_doubt(reason, suite=suite)
            elif not tally.cases:
                advice = f"about {math.ceil(need)} s more" if need else "more"
                reason = f"the budget ended before a case of the {suite} suite: it needs {advice}"
                run.results.add_doubt(reason, suite=suite)
