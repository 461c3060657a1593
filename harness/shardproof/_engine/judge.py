"""Judges cases: sorts their differences into known and new, then shrinks and confirms the new."""

import time
import traceback
from dataclasses import dataclass, field, replace

from shardproof._cases.case import Case
from shardproof._cases.shrink import shrink
from shardproof._cases.support import options_of
from shardproof._engine.lab import Check, Lab
from shardproof._engine.results import finding_id
from shardproof._engine.run import Run
from shardproof._errors import Undecided
from shardproof._findings.ledger import Entry
from shardproof._reports.report import Repeats
from shardproof._state.difference import Difference

_PLAIN_TRIES = 3
# Once a hang is established, waiting out the full limit again and again would tell nothing new.
_IMPATIENT_SECONDS = 5


@dataclass
class Outcome:
    case: Case
    lab: Lab
    known: list[tuple[Entry, Difference]] = field(default_factory=list)
    new: list[Difference] = field(default_factory=list)
    undecided: str | None = None

    def __str__(self) -> str:
        if self.undecided:
            return "undecided"
        if self.new:
            return f"BROKEN ({self.new[0].kind})"
        return f"known ({self.known[0][0].id})" if self.known else "holds"


class Judge:
    def __init__(self, run: Run, check: Check) -> None:
        self._run = run
        self._check = check
        self._offers = run.settings.system.capabilities

    def examine(self, case: Case, plain: bool) -> Outcome:
        outcome = Outcome(case, self._run.lab(plain))
        try:
            differences = outcome.lab.examine(case, self._check)
        except Undecided as reason:
            return replace(outcome, undecided=str(reason))
        except Exception as error:
            return replace(
                outcome, undecided=f"shardproof failed: {error!r}\n{traceback.format_exc()}"
            )
        for difference in differences:
            fitting = self._entries_for(case, difference)
            if entry := next(
                (each for each in fitting if self._run.release in each.releases), None
            ):
                outcome.known.append((entry, difference))
            else:
                outcome.new.append(difference)
        return outcome

    def record(self, outcome: Outcome, may_shrink: bool) -> None:
        results = self._run.results
        if outcome.undecided:
            results.add_doubt(outcome.undecided, outcome.case)
            return
        self._run.coverage.add(outcome.case, outcome.lab)
        for entry in {entry.id: entry for entry, _ in outcome.known}.values():
            differences = [each for owner, each in outcome.known if owner is entry]
            results.add_known(entry, outcome.case, differences)
        if outcome.new and not results.count_repeat(self._id(outcome)):
            try:
                self._investigate(outcome, may_shrink)
            except KeyboardInterrupt:
                self._report_unconfirmed(outcome, 0, "the run ended before it was confirmed")
                raise

    def _investigate(self, first: Outcome, may_shrink: bool) -> None:
        self._run.say(f"  {first.new[0].title}")
        smallest = self._shrink(first) if may_shrink else first.case
        runs = 0
        # Shrinking may have strayed to a case that fails only by chance or only when forked.
        for case in [smallest] if smallest is first.case else [smallest, first.case]:
            for runs in range(1, _PLAIN_TRIES + 1):
                self._run.say(f"  confirming with plainly launched ranks: {case.summary()}")
                outcome = self.examine(case, plain=True)
                if outcome.new:
                    earlier = int(first.lab.plain and case is first.case)
                    self._report(outcome, Repeats(runs=runs + earlier, failed=1 + earlier))
                    return
        self._report_unconfirmed(first, runs, f"{runs} plainly launched runs did not repeat it")

    def _report_unconfirmed(self, first: Outcome, runs: int, why: str) -> None:
        if first.lab.plain:
            self._report(first, Repeats(runs=runs + 1, failed=1))
        else:
            difference = first.new[0]
            details = "\n".join([difference.title, *map(str, difference.examples)])
            reason = f"a case failed under the fork server, but {why}\n{details}"
            self._run.results.add_doubt(reason, first.case, self._id(first))

    def _report(self, outcome: Outcome, repeats: Repeats) -> None:
        self._run.results.add_new(outcome.case, outcome.new, repeats, self._twin(outcome))
        self._run.stopped |= self._run.settings.fail_fast
        if outcome.new[0].kind == "hang":
            self._become_impatient()

    def _shrink(self, first: Outcome) -> Case:
        deadline = time.monotonic() + self._run.settings.shrink_budget

        def fails_alike(case: Case) -> Difference | None:
            outcome = self.examine(case, plain=False)
            if not outcome.new or self._id(outcome) != self._id(first):
                return None
            self._run.say(f"  shrunk to {case.summary()}, {len(case.steps)} steps")
            return outcome.new[0]

        limits = self._run.launcher.limits
        if first.new[0].kind == "hang":
            self._become_impatient()
        try:
            return shrink(
                first.case,
                first.new[0],
                self._offers,
                fails_alike,
                lambda: time.monotonic() < deadline,
            )
        finally:
            self._run.launcher.limits = limits

    def _become_impatient(self) -> None:
        limits = self._run.launcher.limits
        seconds = min(limits.hang_seconds, _IMPATIENT_SECONDS)
        self._run.launcher.limits = replace(limits, hang_seconds=seconds)

    def _id(self, outcome: Outcome) -> str:
        return finding_id(outcome.case, outcome.new[0], self._twin(outcome))

    def _twin(self, outcome: Outcome) -> Entry | None:
        return next(iter(self._entries_for(outcome.case, outcome.new[0])), None)

    def _entries_for(self, case: Case, difference: Difference) -> list[Entry]:
        options = options_of(case, self._offers)
        return [entry for entry in self._run.ledger if entry.describes(case, difference, options)]
