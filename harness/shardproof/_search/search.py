"""The course of a run: it plays the cases of its agenda for as long as the budget lasts."""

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
from shardproof._report.report import Report
from shardproof._search.agenda import Agenda, Planned, fraction_of
from shardproof._search.outcome import Outcome, examine
from shardproof._search.pace import Pace
from shardproof._search.parallel import InOrder
from shardproof._search.run import Run
from shardproof._search.self_check import check_own_code
from shardproof._search.sufficiency import Sufficiency
from shardproof._search.triage import Triage

_MOST_UNDECIDED_IN_A_ROW = 3
_MOST_TOO_LONG_IN_A_ROW = 12
_QUICK_SECONDS = 120
_SUITES_OF_ANY_LIFE = ("round-trip", "chain", "history")  # They compare each restore of any case.


class Search:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._settings = run.settings
        self._triage = Triage(run)
        self._pace = Pace()
        self._sufficiency = Sufficiency(run)
        self._undecided_in_a_row = 0
        self._too_long_in_a_row = 0
        self._turn_end = math.inf  # In seconds of the budget. Later suites get what comes after.

    def search(self, suites: Sequence[Suite]) -> None:
        """Searches some or all of the run's suites, for their share of the time that is left."""
        run = self.run
        if self._settings.import_paths and not run.searched:
            self._check_own_code()
            if run.capabilities.own_tables and not self._settings.case:
                self._play_usual_lives()
        if self._settings.case:
            self._play([Planned(self._settings.case, may_shrink=False)])
            self._sufficiency.doubt_a_replay()
        else:
            self._follow_agenda(suites)
            self._sufficiency.doubt_a_search(suites)
        self._triage.investigate_the_rest()
        run.searched |= {each.name for each in suites}

    def conclude(self, was_interrupted: bool = False) -> Report:
        self._triage.abandon_the_rest()
        return self.run.conclude(was_interrupted)

    def _check_own_code(self) -> None:
        """Its round trip counts as the first case, if the run has that suite."""
        outcome = check_own_code(self.run)
        if (self.run.round_trips and not self._settings.case) or outcome.cut_short:
            self._announce(Planned(outcome.case), outcome)
            self._record(Planned(outcome.case), outcome)

    def _play_usual_lives(self) -> None:
        """They come on top of the budget, so that neither the seed nor the clock can skip them."""
        run = self.run
        shipped = (each for each in self._settings.suites.values() if not each.source)
        if suite := next((each for each in shipped if each.name in _SUITES_OF_ANY_LIFE), None):
            with run.budget.paused("the fixed cases of a job's usual life"):
                self._play(map(Planned, usual_lives(run.space(suite))))
        else:
            suites = ", ".join(_SUITES_OF_ANY_LIFE)
            run.not_applicable.append(f"a job's usual life, which needs a suite of {suites}")

    def _follow_agenda(self, suites: Sequence[Suite]) -> None:
        run, settings = self.run, self._settings
        timed = [each for each in suites if settings.is_timed(each)]
        agenda = Agenda(run, timed)
        if not (run.stopped or run.searched):
            run.say(run.describe_plan())
        self._play(agenda.earlier, agenda)
        if (fraction := fraction_of(run, timed)) < 1:
            self._turn_end = run.budget.spent + fraction * run.budget.left
        if settings.quick:
            needed, optional = agenda.quick()
            self._play([each for each in needed if not run.suites[each.case.suite].cases])
            for each in optional:
                if run.budget.spent + self._pace.estimate(each.case) < _QUICK_SECONDS:
                    self._play([each])
        else:
            self._play(self._with_spares(agenda), agenda)
        self._turn_end = math.inf
        while not (run.stopped or run.budget.is_over) and (spares := self._spares(agenda)):
            self._play(spares)
        if settings.whole_ledger:
            with run.budget.paused("the whole ledger"):
                self._play(agenda.ledger, agenda)
        for suite in (each for each in suites if each not in timed and each.is_large):
            large = Agenda(run, [suite])
            with run.budget.paused(f"the {suite.name} suite"):
                self._play([*large.earlier, *large.quick()[0], *large.ledger], large)
        for suite in (each for each in suites if each not in timed and not each.is_large):
            with run.budget.paused("the sweep of every point"):
                self._sweep(suite)

    def _with_spares(self, agenda: Agenda) -> Iterator[Planned]:
        for planned in agenda.in_turns():
            yield planned
            yield from self._spares(agenda)

    def _spares(self, agenda: Agenda) -> list[Planned]:
        """One more for each suite that has yet to compare anything, as after a known crash."""
        suites = self.run.suites
        stuck = [name for name, tally in suites.items() if tally.why_not and not tally.conclusive]
        return [planned for suite in stuck for planned in agenda.spare(suite)]

    def _sweep(self, suite: Suite) -> None:
        trials, space = self.run.coverage.interruptions, self.run.space(suite)
        capabilities = self.run.capabilities
        ranks = saving_ranks(space.max_ranks)
        processes = capabilities.processes(ranks, applicable_options({}, capabilities))
        for fault, rank in itertools.product(get_args(Fault), range(processes)):
            for point in itertools.count(1):
                recorded = len(trials)
                plan = Interruption(fault=fault, rank=rank, point=point)
                self._play([Planned(sweep_case(space, plan))])
                if len(trials) == recorded and not self.run.stopped:
                    self.run.results.add_doubt("the sweep's case did not get as far as its fault")
                    return
                if len(trials) == recorded or trials[-1].operation is None:
                    break

    def _play(self, plans: Iterable[Planned], agenda: Agenda | None = None) -> None:
        """They are recorded in order, so that --jobs changes no verdict."""
        run = self.run
        self._too_long_in_a_row = 0
        wanted = itertools.takewhile(self._goes_on, plans)
        examining = InOrder(self._examine, run.jobs)
        for planned, outcome in examining.results(wanted):
            if run.stopped:
                return
            self._too_long_in_a_row = 0 if outcome else self._too_long_in_a_row + 1
            if outcome:
                self._announce(planned, outcome)
                # Looking into a new failure stops the budget's clock and changes the hang limit.
                with examining.paused() if outcome.new else nullcontext():
                    self._record(planned, outcome)
            if outcome and not outcome.cut_short:
                if agenda:
                    agenda.tick_off(planned)
            else:
                estimate = self._pace.estimate(planned.case)
                estimate = max(estimate, 2 * outcome.seconds if outcome else 0)
                self._sufficiency.note_too_long(planned.case.suite, estimate)

    def _goes_on(self, planned: Planned) -> bool:
        is_futile = self._too_long_in_a_row >= _MOST_TOO_LONG_IN_A_ROW
        is_over = self.run.budget.is_over or self._has_had_its_turn(planned.case.suite)
        return not (is_over or self.run.stopped or is_futile)

    def _has_had_its_turn(self, suite: str) -> bool:
        return self.run.budget.spent > self._turn_end and bool(self.run.suites[suite].cases)

    def _examine(self, planned: Planned) -> tuple[Planned, Outcome | None]:
        """There is no outcome if there is no time for the case."""
        run, case = self.run, planned.case
        grace = run.budget.grace if self._sufficiency.needs(case.suite) else 0
        is_too_long = self._pace.estimate(case) > run.budget.left + grace
        if run.stopped or is_too_long or self._has_had_its_turn(case.suite):
            return planned, None
        suite = self._settings.suites[case.suite]
        outcome = examine(suite, case, run.cluster(suite, planned.plain), run.catalogue)
        outcome.is_drawn = planned.was_drawn or is_drawn(case)
        return planned, outcome

    def _announce(self, planned: Planned, outcome: Outcome) -> None:
        case = planned.case
        self.run.say(f"{case.suite}: {case.summary()}{', plain' * planned.plain}: {outcome}")

    def _record(self, planned: Planned, outcome: Outcome) -> None:
        run, case = self.run, planned.case
        is_too_short = not run.budget.has_finished_a_case and run.budget.left < 0
        if is_too_short:
            needed = run.budget.too_short(run.budget.spent, is_measured=not outcome.cut_short)
            run.results.add_doubt(needed)
        if outcome.cut_short:
            run.unreached["cases cut short"].append(f"{case.suite}: {case.summary()}")
        else:
            self._sufficiency.note_played(outcome)
            if not planned.plain:
                self._pace.note(case, outcome.seconds)
            self._triage.record(outcome, planned.may_shrink)
            self._note_a_pass_of_the_ledger(planned, outcome)
            self._count_undecided(outcome)
        run.stopped |= is_too_short and bool(outcome.cut_short)
        run.save_progress()

    def _note_a_pass_of_the_ledger(self, planned: Planned, outcome: Outcome) -> None:
        entry = planned.entry
        if entry and entry.control and not (outcome.undecided or outcome.new or outcome.known):
            self.run.results.add_doubt(f"the control {entry.id} should have failed", outcome.case)
        elif entry and outcome.holds and not entry.race:
            self.run.results.add_fixed(entry, outcome.case)

    def _count_undecided(self, outcome: Outcome) -> None:
        self._undecided_in_a_row = self._undecided_in_a_row + 1 if outcome.undecided else 0
        if self._undecided_in_a_row >= _MOST_UNDECIDED_IN_A_ROW:
            reason = f"stopped after {self._undecided_in_a_row} undecided cases in a row"
            self.run.results.add_doubt(reason)
            self.run.stopped = True
