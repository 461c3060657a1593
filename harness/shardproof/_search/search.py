"""The course of a run: it plays the cases of its agenda for as long as the budget lasts."""

import itertools
import runpy
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

from shardproof._cases.steps import Fault, Interruption
from shardproof._cases.support import applicable_options
from shardproof._core.errors import UsageError
from shardproof._core.shipped import SUITES_FOLDER
from shardproof._runner.cluster import Check
from shardproof._search.agenda import Agenda, Planned
from shardproof._search.mix import Cases
from shardproof._search.pace import Pace
from shardproof._search.parallel import in_order
from shardproof._search.run import Run
from shardproof._search.self_check import require_it_can_fail, simplest_round_trip
from shardproof._search.sufficiency import Sufficiency
from shardproof._search.triage import Outcome, Triage
from shardproof._strategies.sweep import sweep_case, sweep_ranks

_MOST_UNDECIDED_IN_A_ROW = 3
_MOST_TOO_LONG_IN_A_ROW = 12
_QUICK_SECONDS = 120


class Suite(NamedTuple):
    cases: Cases
    check: Check


def shipped_suite(name: str) -> Suite:
    module = runpy.run_path(str(SUITES_FOLDER / f"test_{name.replace('-', '_')}.py"))
    return Suite(module["cases"], module["check"])


class Search:
    def __init__(self, run: Run, suites: Mapping[str, Suite]) -> None:
        self._run = run
        self._settings = run.settings
        self._suites = suites
        plainest = Triage(run, suites["round-trip"].check) if "round-trip" in suites else None
        self._judges = {name: Triage(run, suite.check, plainest) for name, suite in suites.items()}
        self._pace = Pace()
        self._sufficiency = Sufficiency(run)
        self._undecided_in_a_row = 0
        self._too_long_in_a_row = 0

    def run(self) -> None:
        if self._settings.import_paths:
            self._check_own_code()
        if self._settings.case:
            self._play([Planned(self._settings.case, may_shrink=False)])
            self._sufficiency.doubt_a_replay()
        else:
            self._follow_agenda()
            self._sufficiency.doubt_a_search()
        self._clear_backlog()
        self._run.finished = True

    def _check_own_code(self) -> None:
        """One round trip shows that it can fail, measures it, and counts as the first case."""
        run = self._run
        case = simplest_round_trip(self._settings.system, run.capabilities, run.max_ranks)
        counts = case.suite in self._judges and not self._settings.case
        judge = self._judges[case.suite] if counts else Triage(run, shipped_suite(case.suite).check)
        run.say(f"Checking {self._settings.system.name} on its simplest case: {case.summary()}")
        outcome = judge.examine(case, run.first_cluster())
        if any(x.saves and x.failures and not x.unrestored for x in outcome.cluster.traces):
            # A job that cannot even be listed until it has restored will not pass on nothing.
            outcome = judge.examine(case, run.cluster(case.suite, plain=False))
        if outcome.undecided:
            name = self._settings.system.name
            raise UsageError(f"{name} fails its self-check: {outcome.undecided}")
        for trace in outcome.cluster.traces:
            require_it_can_fail(self._settings.system, trace)
        run.fit_to_memory()
        if counts or outcome.cut_short:
            self._record(Planned(case), outcome)

    def _follow_agenda(self) -> None:
        run, settings = self._run, self._settings
        # The user asked for a fixed amount of work with these.
        apart = {"scale", *["interruption"] * settings.every_point} & self._suites.keys()
        agenda = Agenda(run, {k: v.cases for k, v in self._suites.items() if k not in apart})
        if not run.stopped:
            run.say(run.describe_plan())
        self._play(agenda.earlier, agenda)
        if settings.quick:
            needed, optional = agenda.quick()
            self._play([each for each in needed if not run.suites[each.case.suite].cases])
            for each in optional:
                if run.budget.spent + self._pace.estimate(each.case) < _QUICK_SECONDS:
                    self._play([each])
        else:
            self._play(self._with_spares(agenda), agenda)
        while not (run.stopped or run.budget.is_over) and (spares := self._spares(agenda)):
            self._play(spares)
        if settings.whole_ledger:
            with run.budget.paused("the whole ledger"):
                self._play(agenda.ledger, agenda)
        if "scale" in apart:
            large = Agenda(run, {"scale": self._suites["scale"].cases})
            with run.budget.paused("the scale suite"):
                self._play([*large.earlier, *large.quick()[0], *large.ledger], large)
        if "interruption" in apart:
            with run.budget.paused("the sweep of every point"):
                self._sweep()

    def _with_spares(self, agenda: Agenda) -> Iterator[Planned]:
        for planned in agenda.in_turns():
            yield planned
            yield from self._spares(agenda)

    def _spares(self, agenda: Agenda) -> list[Planned]:
        """One more for each suite that has yet to compare anything, as after a known crash."""
        suites = self._run.suites
        stuck = [name for name, tally in suites.items() if tally.why_not and not tally.conclusive]
        return [planned for suite in stuck for planned in agenda.spare(suite)]

    def _sweep(self) -> None:
        trials, space = self._run.coverage.interruptions, self._run.space("interruption")
        capabilities = self._run.capabilities
        processes = capabilities.processes(sweep_ranks(space), applicable_options({}, capabilities))
        for fault, rank in itertools.product(get_args(Fault), range(processes)):
            for point in itertools.count(1):
                recorded = len(trials)
                plan = Interruption(fault=fault, rank=rank, point=point)
                self._play([Planned(sweep_case(space, plan))])
                if len(trials) == recorded and not self._run.stopped:
                    self._run.results.add_doubt("the sweep's case did not get as far as its fault")
                    return
                if len(trials) == recorded or trials[-1].operation is None:
                    break

    def _clear_backlog(self) -> None:
        for failure in self._run.shrink_queue.in_turn():
            if self._run.stopped:
                return
            self._run.shrink_queue.investigate(failure)
            self._run.save_progress()

    def _play(self, plans: Iterable[Planned], agenda: Agenda | None = None) -> None:
        """They are recorded in order, so that --jobs changes no verdict."""
        run = self._run
        self._too_long_in_a_row = 0

        def goes_on(_: Planned) -> bool:
            is_futile = self._too_long_in_a_row >= _MOST_TOO_LONG_IN_A_ROW
            return not (run.budget.is_over or run.stopped or is_futile)

        def examine(planned: Planned) -> tuple[Planned, Outcome | None]:
            case = planned.case
            grace = run.budget.grace if self._sufficiency.needs(case.suite) else 0
            if self._pace.estimate(case) > run.budget.left + grace:
                return planned, None
            cluster = run.cluster(case.suite, planned.plain)
            return planned, self._judges[case.suite].examine(case, cluster)

        # Looking into a new failure stops the budget's clock and changes the hang limit.
        for planned, outcome in in_order(
            examine, itertools.takewhile(goes_on, plans), run.jobs, lambda x: x[1] and x[1].new
        ):
            if run.stopped:
                return
            self._too_long_in_a_row = 0 if outcome else self._too_long_in_a_row + 1
            if outcome:
                self._record(planned, outcome)
            if outcome and not outcome.cut_short:
                if agenda:
                    agenda.tick_off(planned)
            else:
                estimate = self._pace.estimate(planned.case)
                estimate = max(estimate, 2 * outcome.seconds if outcome else 0)
                self._sufficiency.note_too_long(planned.case.suite, estimate)

    def _record(self, planned: Planned, outcome: Outcome) -> None:
        run, case = self._run, planned.case
        run.say(f"{case.suite}: {case.summary()}{', plain' * planned.plain}: {outcome}")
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
            self._judges[case.suite].record(outcome, planned.may_shrink)
            self._note_a_pass_of_the_ledger(planned, outcome)
            self._count_undecided(outcome)
        run.stopped |= is_too_short and bool(outcome.cut_short)
        run.save_progress()

    def _note_a_pass_of_the_ledger(self, planned: Planned, outcome: Outcome) -> None:
        entry = planned.entry
        if entry and entry.control and not (outcome.undecided or outcome.new or outcome.known):
            self._run.results.add_doubt(f"the control {entry.id} should have failed", outcome.case)
        elif entry and outcome.holds:
            self._run.results.add_fixed(entry, outcome.case)

    def _count_undecided(self, outcome: Outcome) -> None:
        self._undecided_in_a_row = self._undecided_in_a_row + 1 if outcome.undecided else 0
        if self._undecided_in_a_row >= _MOST_UNDECIDED_IN_A_ROW:
            reason = f"stopped after {self._undecided_in_a_row} undecided cases in a row"
            self._run.results.add_doubt(reason)
            self._run.stopped = True
