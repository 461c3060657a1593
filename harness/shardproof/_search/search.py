"""The search plays the cases of its agenda for as long as the budget lasts, and emits events."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import get_args

from shardproof._cases.steps import Fault, Interruption
from shardproof._cases.strategies.fixed_cases import saving_ranks, sweep_case, usual_lives
from shardproof._cases.strategies.provenance import is_drawn
from shardproof._cases.support import applicable_options
from shardproof._config.suites import Suite
from shardproof._core.threads import InOrder
from shardproof._core.words import plural
from shardproof._play.history import Strike
from shardproof._search.agenda import Agenda, fraction_of
from shardproof._search.both_sides import examine_sides
from shardproof._search.events import CaseExamined, DoubtRaised, Emit, News, NotApplicable, Planned
from shardproof._search.outcome import Outcome
from shardproof._search.pairs import Explored
from shardproof._search.self_check import check_own_code
from shardproof._search.steering import Steering
from shardproof._search.tally import SearchTally
from shardproof._search.testbed import Testbed
from shardproof._search.triage import Triage

_MOST_UNDECIDED_IN_A_ROW = 3
_MOST_TOO_LONG_IN_A_ROW = 12
_QUICK_SECONDS = 120
_SUITES_OF_ANY_LIFE = ("round-trip", "chain", "history")  # They compare each restore of any case.


class Search:
    def __init__(self, testbed: Testbed, explored: Explored, emit: Emit) -> None:
        """`explored` is what earlier runs have covered, which this one need not prefer."""
        self._testbed = testbed
        self._settings = testbed.settings
        self._budget = testbed.budget
        self._explored = explored
        self._emit = emit
        self._triage = Triage(testbed, emit)
        self._steering = Steering(testbed.library_code)
        self._tally = SearchTally(testbed.settings, testbed.budget)
        self._searched: set[str] = set()  # The suites whose search has ended.
        self._has_given_up = False
        self._undecided_in_a_row = 0
        self._too_long_in_a_row = 0
        self._turn_end = math.inf  # In seconds of the budget. Later suites get what comes after.

    @property
    def has_played(self) -> bool:
        return bool(self._tally.played)

    @property
    def is_stopped(self) -> bool:
        return self._has_given_up or self._triage.has_failed_fast

    def search(self, suites: Sequence[Suite]) -> None:
        """Searches some or all of the run's suites, for their share of the time that is left."""
        if self._settings.import_paths and not self._searched:
            self._check_own_code()
            if self._testbed.capabilities.own_tables and not self._settings.case:
                self._play_usual_lives()
        if self._settings.case:
            self._play([Planned(self._settings.case, is_stored=True)])
            # A replay that met a finding has shown what it was replayed for.
            doubts = [] if self._triage.has_findings else self._tally.doubts_about_a_replay()
        else:
            self._follow_agenda(suites)
            doubts = [] if self.is_stopped else self._tally.doubts_about_a_search(suites)
        for doubt in doubts:
            self._emit(doubt)
        if not self.is_stopped:
            self._triage.investigate_the_rest()
        self._searched |= {each.name for each in suites}

    def abandon(self) -> None:
        """Accounts for the failures and the suites that are left when the run ends."""
        self._triage.abandon_the_rest()
        left = [name for name in self._settings.suites if name not in self._searched]
        if left and not self.is_stopped:
            self._emit(DoubtRaised(f"the run ended before finishing {', '.join(left)}"))

    def _check_own_code(self) -> None:
        """The self-check's round trip counts as the first case, if the run has that suite."""
        outcome = check_own_code(self._testbed, self._emit)
        if (self._testbed.round_trips and not self._settings.case) or outcome.cut_short:
            self._record(Planned(outcome.case), outcome)

    def _play_usual_lives(self) -> None:
        """They come on top of the budget, so that neither the seed nor the clock can skip them."""
        shipped = (each for each in self._settings.suites.values() if not each.source)
        if suite := next((each for each in shipped if each.name in _SUITES_OF_ANY_LIFE), None):
            with self._budget.paused("the fixed cases of a job's usual life"):
                self._play(map(Planned, usual_lives(self._testbed.space(suite))))
        else:
            suites = ", ".join(_SUITES_OF_ANY_LIFE)
            self._emit(NotApplicable(f"a job's usual life, which needs a suite of {suites}"))

    def _follow_agenda(self, suites: Sequence[Suite]) -> None:
        settings, budget = self._settings, self._budget
        timed = [each for each in suites if settings.is_timed(each)]
        agenda = Agenda(self._testbed, timed, self._explored, self._steering, self._emit)
        if not (self.is_stopped or self._searched):
            self._emit(News(self._describe_plan()))
        self._play(agenda.earlier)
        if settings.base and not settings.quick:
            self._play(agenda.take_cases_of_changes())
        if settings.base:  # A change is most likely to mend a known bug, or to make one worse.
            self._play_whole_ledger(agenda)
        if (fraction := fraction_of(settings, timed, self._searched)) < 1:
            self._turn_end = budget.spent + fraction * budget.left
        if settings.quick:
            needed, optional = agenda.quick()
            self._play([each for each in needed if each.case.suite not in self._tally.played])
            for each in optional:
                if budget.spent + self._tally.estimate(each.case) < _QUICK_SECONDS:
                    self._play([each])
        else:
            self._play(self._with_spares(agenda))
        self._turn_end = math.inf
        while not (self.is_stopped or budget.is_over) and (spares := self._spares(agenda)):
            self._play(spares)
        if not settings.base:
            self._play_whole_ledger(agenda)
        for suite in (each for each in suites if each not in timed and each.is_large):
            large = Agenda(self._testbed, [suite], self._explored, self._steering, self._emit)
            with budget.paused(f"the {suite.name} suite"):
                self._play([*large.earlier, *large.quick()[0], *large.ledger])
        for suite in (each for each in suites if each not in timed and not each.is_large):
            with budget.paused("the sweep of every point"):
                self._sweep(suite)

    def _play_whole_ledger(self, agenda: Agenda) -> None:
        if self._settings.whole_ledger:
            fuller = agenda.fuller_ledger() if self._testbed.base else ()
            with self._budget.paused("the whole ledger"):
                self._play([*agenda.ledger, *fuller])

    def _describe_plan(self) -> str:
        budget, most = self._budget, self._testbed.max_ranks
        time_left = f", for the {max(0, budget.left):.0f} s that are left" if budget.seconds else ""
        ranks = plural(most, "rank")
        return f"Playing cases of up to {ranks}, {self._testbed.jobs} at a time{time_left}"

    def _with_spares(self, agenda: Agenda) -> Iterator[Planned]:
        for planned in agenda.in_turns(self._tally.played):
            yield planned
            yield from self._spares(agenda)

    def _spares(self, agenda: Agenda) -> list[Planned]:
        """Draws one more case for each suite that has compared nothing, as after a known crash."""
        return [planned for suite in self._tally.stuck() for planned in agenda.spare(suite)]

    def _sweep(self, suite: Suite) -> None:
        """Interrupts a save at each point of each rank, until the rank has no further point."""
        space, capabilities = self._testbed.space(suite), self._testbed.capabilities
        ranks = saving_ranks(space.max_ranks)
        processes = capabilities.processes(ranks, applicable_options({}, capabilities))
        for fault, rank in itertools.product(get_args(Fault), range(processes)):
            for point in itertools.count(1):
                plan = Interruption(fault=fault, rank=rank, point=point)
                strikes = self._play([Planned(sweep_case(space, plan))])
                if not strikes and not self.is_stopped:
                    self._emit(DoubtRaised("the sweep's case did not get as far as its fault"))
                    return
                if not strikes or strikes[-1].operation is None:
                    break

    def _play(self, plans: Iterable[Planned]) -> list[Strike]:
        """Plays the cases, and returns the faults that struck their saves.

        Outcomes are recorded in the order of the cases, so that --jobs changes no verdict.
        """
        strikes: list[Strike] = []
        self._too_long_in_a_row = 0
        examining = InOrder(self._examine, self._testbed.jobs)
        for planned, outcome in examining.results(self._while_there_is_time(plans)):
            if self.is_stopped:
                break
            self._too_long_in_a_row = 0 if outcome else self._too_long_in_a_row + 1
            if outcome and outcome.play:
                strikes += outcome.play.strikes.values()
            if outcome:
                self._steering.note_ended(planned.case, outcome)
                # Looking into a new failure stops the budget's clock and changes the hang limit.
                with examining.paused() if outcome.new else nullcontext():
                    self._record(planned, outcome)
            if not outcome or outcome.cut_short:
                self._tally.note_too_long(planned.case, outcome.seconds if outcome else 0)
        return strikes

    def _while_there_is_time(self, plans: Iterable[Planned]) -> Iterator[Planned]:
        for planned in itertools.takewhile(self._goes_on, plans):
            self._steering.note_planned(planned.case)
            yield planned

    def _goes_on(self, planned: Planned) -> bool:
        is_futile = self._too_long_in_a_row >= _MOST_TOO_LONG_IN_A_ROW
        is_over = self._budget.is_over or self._has_had_its_turn(planned.case.suite)
        return not (is_over or self.is_stopped or is_futile)

    def _has_had_its_turn(self, suite: str) -> bool:
        return self._budget.spent > self._turn_end and suite in self._tally.played

    def _examine(self, planned: Planned) -> tuple[Planned, Outcome | None]:
        """Runs in a thread of its own. There is no outcome if there is no time for the case."""
        testbed, case = self._testbed, planned.case
        grace = self._budget.grace if self._tally.needs(case.suite) else 0
        is_too_long = self._tally.estimate(case) > self._budget.left + grace
        if self.is_stopped or is_too_long or self._has_had_its_turn(case.suite):
            return planned, None
        suite = self._settings.suites[case.suite]
        cluster, entry = testbed.cluster(suite, planned.plain), planned.entry
        seeks_fix = planned.is_stored and not (entry and entry.race)
        outcome = examine_sides(testbed, suite, case, cluster, seeks_fix)
        if entry and outcome.holds and not (testbed.base or entry.control or entry.race):
            outcome.fixed = [entry]
        outcome.is_drawn = planned.was_drawn or is_drawn(case)
        return planned, outcome

    def _record(self, planned: Planned, outcome: Outcome) -> None:
        budget = self._budget
        is_too_short = not budget.has_finished_a_case and budget.left < 0
        if not outcome.cut_short:
            self._tally.note_played(outcome, planned.plain)
        self._emit(CaseExamined(outcome, planned))
        if is_too_short:
            needed = budget.too_short(budget.spent, is_measured=not outcome.cut_short)
            self._emit(DoubtRaised(needed))
        if outcome.cut_short:
            self._has_given_up |= is_too_short
            return
        self._triage.take(outcome, may_shrink=not planned.is_stored)
        entry = planned.entry
        if (
            entry
            and entry.control
            and not (outcome.undecided or outcome.differences or outcome.fixed)
        ):
            self._emit(DoubtRaised(f"the control {entry.id} should have failed", outcome.case))
        self._undecided_in_a_row = self._undecided_in_a_row + 1 if outcome.undecided else 0
        if self._undecided_in_a_row >= _MOST_UNDECIDED_IN_A_ROW:
            self._has_given_up = True
            reason = f"stopped after {self._undecided_in_a_row} undecided cases in a row"
            self._emit(DoubtRaised(reason))
