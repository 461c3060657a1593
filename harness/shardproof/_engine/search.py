"""The course of a run: the search of all its suites in turn, then the ledger's cases."""

import itertools
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

from shardproof._cases.case import Case
from shardproof._cases.mix import Cases, Source, in_turns
from shardproof._cases.order import HISTORY_SUITES
from shardproof._cases.steps import Fault, Interruption
from shardproof._cases.strategies import Space
from shardproof._cases.support import applicable_options, unsupported
from shardproof._cases.sweep import sweep_case, sweep_ranks
from shardproof._engine.ahead import in_order
from shardproof._engine.judge import Judge, Outcome
from shardproof._engine.lab import Check
from shardproof._engine.run import Run

_MOST_UNDECIDED_IN_A_ROW = 3


class Suite(NamedTuple):
    cases: Cases
    check: Check


class Search:
    def __init__(self, run: Run, suites: Mapping[str, Suite]) -> None:
        self._run = run
        self._settings = run.settings
        self._suites = suites
        plainest = Judge(run, suites["round-trip"].check) if "round-trip" in suites else None
        self._judges = {name: Judge(run, suite.check, plainest) for name, suite in suites.items()}
        self._budget_left = run.settings.budget
        self._undecided_in_a_row = 0

    def run(self) -> None:
        try:
            if self._settings.case:
                self._try_each([self._settings.case], may_shrink=False)
            else:
                sweeps = ["interruption"] if self._settings.every_point else []
                searched = [name for name in self._suites if name not in sweeps]
                self._recheck(searched)
                self._search(searched)
                self._replay_ledger(searched)
                if self._suites.keys() & sweeps:
                    self._sweep()
            self._clear_backlog()
        except Exception:
            self._run.results.add_doubt(f"shardproof failed\n{traceback.format_exc()}")
            raise
        self._run.finished = True

    def _space(self, suite: str) -> Space:
        run, settings = self._run, self._settings
        return Space(
            settings.system.name,
            run.offers,
            suite,
            settings.max_ranks,
            run.environments(suite),
            rows=settings.rows,
        )

    def _belongs(self, case: Case) -> bool:
        return case.environments == self._run.environments(case.suite)

    def _search(self, suites: list[str]) -> None:
        settings = self._settings
        sources = {x: Source(self._space(x), self._suites[x].cases, settings.seed) for x in suites}
        opening = [sources[x] for x in suites[:1] if x not in (*HISTORY_SUITES, "scale")]
        streams = [source.opening() for source in opening]
        streams += [sources[x].opening_histories() for x in suites if x == "history"]
        plain = [source.plain() for source in opening]
        streams += [sources[x].at_random(1 if x == "scale" else settings.examples) for x in suites]
        self._budget_left = settings.budget
        self._try_each(in_turns(streams, lambda: self._budget_left > 0))
        self._try_each(plain, plain=True)

    def _replay_ledger(self, suites: list[str]) -> None:
        run = self._run
        entries, cases = [], []
        for entry in {entry.id: entry for entry in run.ledger}.values():
            case = self._on_this_system(entry.case)
            if case.suite not in suites or not self._belongs(case):
                continue
            if max(case.rank_counts) > self._settings.max_ranks or unsupported(case, run.offers):
                run.not_applicable.append(f"the case of {entry.id}")
                continue
            entries.append(entry)
            cases.append(case)
        for entry, outcome in zip(entries, self._outcomes(cases, may_shrink=False), strict=False):
            if not (outcome.undecided or outcome.new or outcome.known):
                if entry.control:
                    run.results.add_doubt(
                        f"the control {entry.id} should have failed", outcome.case
                    )
                else:
                    run.results.add_fixed(entry, outcome.case)

    def _on_this_system(self, case: Case) -> Case:
        """An entry may serve several systems. Its case runs on each that has its choices."""
        return case.model_copy(update={"system": self._settings.system.name})

    def _recheck(self, suites: list[str]) -> None:
        run = self._run
        in_ledger = {self._on_this_system(entry.case).digest() for entry in run.ledger}
        for finding in self._settings.recheck:
            case = finding.case_data
            if finding.suite not in suites or (case and case.digest() in in_ledger):
                continue
            if case and self._belongs(case) and not unsupported(case, run.offers):
                self._try_each([case], may_shrink=False)
            else:
                run.not_applicable.append(f"the earlier case of {finding.id}")

    def _sweep(self) -> None:
        trials, space = self._run.coverage.interruptions, self._space("interruption")
        offers = self._run.offers
        processes = offers.processes(sweep_ranks(space), applicable_options({}, offers))
        for fault, rank in itertools.product(get_args(Fault), range(processes)):
            for point in itertools.count(1):
                recorded = len(trials)
                plan = Interruption(fault=fault, rank=rank, point=point)
                self._try_each([sweep_case(space, plan)])
                if len(trials) == recorded and not self._run.stopped:
                    self._run.results.add_doubt("the sweep's case did not get as far as its fault")
                    return
                if len(trials) == recorded or trials[-1].operation is None:
                    break

    def _clear_backlog(self) -> None:
        run = self._run
        for failure in run.backlog.in_turn():
            if run.stopped:
                return
            started = time.monotonic()
            run.backlog.investigate(failure)
            run.suites[failure.case.suite].seconds += time.monotonic() - started

    def _try_each(
        self, cases: Iterable[Case], plain: bool = False, may_shrink: bool = True
    ) -> None:
        deque(self._outcomes(cases, plain, may_shrink), maxlen=0)

    def _outcomes(
        self, cases: Iterable[Case], plain: bool = False, may_shrink: bool = True
    ) -> Iterator[Outcome]:
        """They are recorded in order, so that --jobs changes no verdict."""
        run = self._run

        def examine(case: Case) -> Outcome:
            return self._judges[case.suite].examine(case, plain)

        wanted = itertools.takewhile(lambda _: not run.stopped, cases)
        started = time.monotonic()
        # Looking into a new failure changes the hang limit.
        for outcome in in_order(examine, wanted, self._settings.jobs, lambda each: each.new):
            if run.stopped:
                return
            suite = outcome.case.suite
            self._budget_left -= time.monotonic() - started
            run.suites[suite].cases += 1
            run.say(f"{suite}: {outcome.case.summary()}{', plain' * plain}: {outcome}")
            self._judges[suite].record(outcome, may_shrink)
            run.suites[suite].seconds += time.monotonic() - started
            self._count_undecided(outcome)
            yield outcome
            started = time.monotonic()

    def _count_undecided(self, outcome: Outcome) -> None:
        self._undecided_in_a_row = self._undecided_in_a_row + 1 if outcome.undecided else 0
        if self._undecided_in_a_row >= _MOST_UNDECIDED_IN_A_ROW:
            reason = f"stopped after {self._undecided_in_a_row} undecided cases in a row"
            self._run.results.add_doubt(reason)
            self._run.stopped = True
