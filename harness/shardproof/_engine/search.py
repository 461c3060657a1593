"""One suite's share of a run: the opening cases, the ledger's cases, then the random search."""

import itertools
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

from hypothesis.strategies import SearchStrategy

from shardproof._cases.case import Case
from shardproof._cases.drawing import draw_case
from shardproof._cases.order import HISTORY_SUITES
from shardproof._cases.steps import Fault, Interruption
from shardproof._cases.strategies import Space
from shardproof._cases.support import applicable_options, unsupported
from shardproof._cases.sweep import sweep_case, sweep_ranks
from shardproof._engine.ahead import in_order
from shardproof._engine.judge import Judge, Outcome
from shardproof._engine.lab import Check
from shardproof._engine.run import Run

Cases = Callable[[Space], SearchStrategy[Case]]

_OPENING_RANKS = 3
_MOST_UNDECIDED_IN_A_ROW = 3


class Search:
    def __init__(self, run: Run, suite: str, cases: Cases, check: Check) -> None:
        self._run = run
        self._settings = run.settings
        self._tally = run.suites[suite]
        self._space = Space(
            run.settings.system.name,
            run.offers,
            suite,
            run.settings.max_ranks,
            run.environments(suite),
            rows=run.settings.rows,
        )
        self._cases = cases
        self._judge = Judge(run, check)

    def run(self) -> None:
        try:
            self._run_cases()
        except Exception:
            self._run.results.add_doubt(f"shardproof failed\n{traceback.format_exc()}")
            raise
        self._tally.finished = True

    def _run_cases(self) -> None:
        if self._settings.case:
            self._try_each([self._settings.case], may_shrink=False)
        elif self._settings.every_point and self._space.suite == "interruption":
            self._sweep()
        else:
            is_first = not any(tally.finished for tally in self._run.suites.values())
            if is_first and self._space.suite not in (*HISTORY_SUITES, "scale"):
                self._open()
            self._replay_ledger()
            self._recheck()
            self._search()
        if sum(not tally.finished for tally in self._run.suites.values()) == 1:
            self._clear_backlog()

    def _clear_backlog(self) -> None:
        run = self._run
        for failure in run.backlog.in_turn():
            if run.stopped:
                return
            started = time.monotonic()
            run.backlog.investigate(failure)
            run.suites[failure.case.suite].seconds += time.monotonic() - started

    def _open(self) -> None:
        """What every run covers, however small its budget: each rank pair, and one wide table."""
        most = min(_OPENING_RANKS, self._settings.max_ranks)
        pairs = list(itertools.product(range(1, most + 1), repeat=2))
        # The cheapest pair that reshards shows that the system also works with no fork server.
        plain_pair = pairs[min(1, len(pairs) - 1)]
        spaces = {f"pair {pair}": replace(self._space, first_ranks=pair) for pair in pairs}
        plain = self._draw(spaces.pop(f"pair {plain_pair}"), f"pair {plain_pair}")
        self._try_each(self._draw(space, label) for label, space in spaces.items())
        self._try_each([plain], plain=True)
        if not self._run.offers.own_tables:
            wide = replace(self._space, first_ranks=(min(2, most),), wide=True)
            self._try_each([self._draw(wide, "wide")])

    def _replay_ledger(self) -> None:
        run, space = self._run, self._space
        entries, cases = [], []
        for entry in {entry.id: entry for entry in run.ledger}.values():
            # An entry may serve several systems. Its case runs on each that has its choices.
            case = entry.case.model_copy(update={"system": space.system})
            if (case.suite, case.environments) != (space.suite, space.environments):
                continue
            if max(case.rank_counts) > space.max_ranks or unsupported(case, run.offers):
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

    def _recheck(self) -> None:
        run, space = self._run, self._space
        in_ledger = {
            entry.case.model_copy(update={"system": space.system}).digest() for entry in run.ledger
        }
        for finding in self._settings.recheck:
            case = finding.case_data
            if finding.suite != space.suite or (case and case.digest() in in_ledger):
                continue
            if (
                case
                and case.environments == space.environments
                and not unsupported(case, run.offers)
            ):
                self._try_each([case], may_shrink=False)
            else:
                run.not_applicable.append(f"the earlier case of {finding.id}")

    def _search(self) -> None:
        waiting = sum(not tally.finished for tally in self._run.suites.values())
        # Round trips take half at least: they are the cheapest cases, and find the most.
        share = max(1 / waiting, 0.5) if self._space.suite == "round-trip" else 1 / waiting
        enough = self._run.budget_left * (1 - share)
        examples = 1 if self._space.suite == "scale" else self._settings.examples
        numbers = itertools.count() if examples is None else range(examples)
        # Each suite gets one case at least, so that none passes on nothing.
        in_time = itertools.takewhile(lambda at: not at or self._run.budget_left > enough, numbers)
        self._try_each(self._draw(self._space, str(number)) for number in in_time)

    def _sweep(self) -> None:
        trials = self._run.coverage.interruptions
        offers = self._run.offers
        processes = offers.processes(sweep_ranks(self._space), applicable_options({}, offers))
        for fault, rank in itertools.product(get_args(Fault), range(processes)):
            for point in itertools.count(1):
                recorded = len(trials)
                plan = Interruption(fault=fault, rank=rank, point=point)
                self._try_each([sweep_case(self._space, plan)])
                if len(trials) == recorded and not self._run.stopped:
                    self._run.results.add_doubt("the sweep's case did not get as far as its fault")
                    return
                if len(trials) == recorded or trials[-1].operation is None:
                    break

    def _draw(self, space: Space, label: str) -> Case:
        return draw_case(self._cases(space), f"{self._settings.seed} {space.suite} {label}")

    def _try_each(
        self, cases: Iterable[Case], plain: bool = False, may_shrink: bool = True
    ) -> None:
        deque(self._outcomes(cases, plain, may_shrink), maxlen=0)

    def _outcomes(
        self, cases: Iterable[Case], plain: bool = False, may_shrink: bool = True
    ) -> Iterator[Outcome]:
        """They are recorded in order, so that --jobs changes no verdict."""
        run = self._run
        wanted = itertools.takewhile(lambda _: not run.stopped, cases)
        examine = partial(self._judge.examine, plain=plain)
        started = time.monotonic()
        # Looking into a new failure changes the hang limit.
        for outcome in in_order(examine, wanted, self._settings.jobs, lambda each: each.new):
            if run.stopped:
                return
            run.budget_left -= time.monotonic() - started
            self._tally.cases += 1
            run.say(f"{outcome.case.suite}: {outcome.case.summary()}{', plain' * plain}: {outcome}")
            self._judge.record(outcome, may_shrink)
            self._tally.seconds += time.monotonic() - started
            self._count_undecided(outcome)
            yield outcome
            started = time.monotonic()

    def _count_undecided(self, outcome: Outcome) -> None:
        run = self._run
        run.undecided_in_a_row = run.undecided_in_a_row + 1 if outcome.undecided else 0
        if run.undecided_in_a_row >= _MOST_UNDECIDED_IN_A_ROW:
            run.results.add_doubt(
                f"stopped after {run.undecided_in_a_row} undecided cases in a row"
            )
            run.stopped = True
