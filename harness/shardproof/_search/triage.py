"""Judges cases: sorts their differences into known and new, then shrinks and confirms the new."""

import time
import traceback
from dataclasses import dataclass, field, replace
from functools import partial

from shardproof._cases.case import Case
from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._core.progress import activity
from shardproof._findings.derive import symptom_of
from shardproof._findings.ledger import Entry
from shardproof._reports.report import Repeats
from shardproof._runner.cluster import Check, Cluster
from shardproof._search.attachments import Occurrence
from shardproof._search.run import Run
from shardproof._search.shrink_queue import Failure
from shardproof._shrinking import edits
from shardproof._shrinking.history_passes import as_round_trip
from shardproof._shrinking.shrink import shrink
from shardproof._state.difference import Difference

_PLAIN_TRIES = 3


@dataclass
class Outcome:
    case: Case
    cluster: Cluster
    known: list[tuple[Entry, Difference]] = field(default_factory=list)
    new: list[Difference] = field(default_factory=list)
    undecided: str | None = None
    cut_short: str | None = None  # What was going on when the budget ended.
    seconds: float = 0
    fails_unresharded: bool = False

    def by_step(self) -> list["Outcome"]:
        """The steps of a history or chain can break for different reasons, so each stands alone."""
        groups: dict[object, list[Difference]] = {}
        for each in self.new:
            step = each.setting.step_number
            groups.setdefault(
                (step, each.setting.step) if step else each.setting.resaved, []
            ).append(each)
        return [replace(self, new=group) for group in groups.values()]

    def __str__(self) -> str:
        if self.cut_short:
            return f"cut short by the budget ({self.cut_short})"
        if self.undecided:
            return "undecided"
        if self.new:
            return f"BROKEN ({self.new[0].kind})"
        if self.known:
            return f"known ({self.known[0][0].id})"
        why = self.cluster.comparisons.why_inconclusive
        return f"skipped ({why})" if why else "holds"

    @property
    def holds(self) -> bool:
        is_conclusive = not (self.cut_short or self.cluster.comparisons.why_inconclusive)
        return is_conclusive and not (self.undecided or self.new or self.known)


class Triage:
    def __init__(self, run: Run, check: Check, of_round_trips: "Triage | None" = None) -> None:
        self._run = run
        self._of_round_trips = of_round_trips
        self._check = check

    def examine(self, case: Case, cluster: Cluster) -> Outcome:
        started = time.monotonic()
        with activity(f"{case.suite}, {case.summary()}"):
            outcome = self._examine(case, cluster)
        return replace(outcome, seconds=time.monotonic() - started)

    def _again(self, case: Case, plain: bool = False) -> Outcome:
        return self.examine(case, self._run.cluster(case.suite, plain))

    def _examine(self, case: Case, cluster: Cluster) -> Outcome:
        outcome = Outcome(case, cluster)
        try:
            differences = cluster.examine(
                case, self._check, partial(self._run.catalogue.known, case)
            )
        except OutOfTime as stage:
            return replace(outcome, cut_short=str(stage))
        except (Undecided, OSError) as reason:
            return replace(outcome, undecided=str(reason))
        except Exception as error:
            trouble = f"shardproof failed: {error!r}\n{traceback.format_exc()}"
            return replace(outcome, undecided=trouble)
        for difference in differences:
            if entries := self._run.catalogue.known(case, difference):
                outcome.known += [(entry, difference) for entry in entries]
            else:
                outcome.new.append(difference)
        return outcome

    def record(self, outcome: Outcome, may_shrink: bool) -> None:
        results = self._run.results
        if outcome.undecided:
            results.add_doubt(outcome.undecided, outcome.case)
            return
        known = [difference for _, difference in outcome.known]
        self._run.coverage.add(outcome.case, outcome.cluster, outcome.new, known)
        self._run.comparisons.add(outcome.cluster.comparisons)
        self._run.has_failed |= bool(outcome.new)
        if outcome.holds:
            results.held[outcome.case.digest()] = None
        for entry in {entry.id: entry for entry, _ in outcome.known}.values():
            differences = [each for owner, each in outcome.known if owner is entry]
            results.add_known(entry, Occurrence(outcome.case, differences, outcome.cluster.journal))
        outcome.cluster.traces.clear()  # A failure may wait for long, and snapshots are large.
        for part in outcome.by_step():
            if not self._count_repeat(part):
                investigate = partial(self._investigate, part, may_shrink)
                abandon = partial(self._abandon, part)
                self._run.shrink_queue.add(Failure(part.case, part.new[0], investigate, abandon))

    def _count_repeat(self, outcome: Outcome) -> bool:
        if name := self._met_before(outcome):
            self._run.results.note_reach(name, outcome.new)
        return self._run.results.count_repeat(name)

    def _abandon(self, outcome: Outcome) -> None:
        if not self._count_repeat(outcome):
            self._report_unconfirmed(outcome, 0, "the run ended before it was confirmed")

    def _investigate(self, first: Outcome, may_shrink: bool) -> None:
        if self._run.stopped or self._count_repeat(first):
            return
        with self._run.budget.paused("shrinking and confirming findings"):
            self._shrink_and_confirm(first, may_shrink)

    def _shrink_and_confirm(self, first: Outcome, may_shrink: bool) -> None:
        if may_shrink and self._needs_no_history(first):
            return
        self._run.say(f"{first.case.suite}: looking into {first.new[0].title}")
        twin = self._run.catalogue.twin(first.case, first.new[0])
        is_explained = twin and not twin.releases  # A hint says all that shrinking would.
        smallest = self._shrink(first) if may_shrink and not is_explained else first
        # Shrinking may have strayed to a case that fails only by chance or only when forked.
        for seen in [smallest] if smallest is first else [smallest, first]:
            for runs in range(1, _PLAIN_TRIES + 1):
                self._run.say(f"  confirming with plainly launched ranks: {seen.case.summary()}")
                parts = self._again(seen.case, plain=True).by_step()
                if outcome := self._likest(parts, seen):
                    earlier = int(seen.cluster.plain)
                    repeats = Repeats(runs=runs + earlier, failed=1 + earlier)
                    self._run.results.note_reach(self._report(outcome, seen, repeats), first.new)
                    return
        why = f"{_PLAIN_TRIES} plainly launched runs did not repeat it"
        self._report_unconfirmed(first, _PLAIN_TRIES, why)

    def _needs_no_history(self, first: Outcome) -> bool:
        """A fault that a round trip shows too is reported as a round trip's."""
        judge, case = self._of_round_trips, as_round_trip(first.case, first.new[0])
        if not judge or not case:
            return False
        outcome = judge._again(case)
        if alike := any(_harm(each) == _harm(first.new[0]) for each in outcome.new):
            judge.record(outcome, may_shrink=True)
        return alike

    def _likest(self, parts: list[Outcome], seen: Outcome) -> Outcome | None:
        """The part that repeats what was seen: at the same step, if perhaps in another way."""
        step = seen.new[0].setting.step_number
        same_step = [part for part in parts if part.new[0].setting.step_number == step]
        return max(same_step, key=lambda part: _look_alike(part, seen), default=None)

    def _report_unconfirmed(self, first: Outcome, runs: int, why: str) -> None:
        if first.cluster.plain:
            self._report(first, first, Repeats(runs=runs + 1, failed=1))
        else:
            name, _ = self._run.catalogue.add(first.case, first.new)
            details = "\n".join([first.new[0].title, *map(str, first.new[0].examples)])
            reason = f"a case failed under the fork server, but {why}\n{details}"
            self._run.results.add_doubt(reason, first.case, name)

    def _report(self, plain: Outcome, seen: Outcome, repeats: Repeats) -> str:
        """Returns its id. A fault may show otherwise when forked, so what was `seen` counts too."""
        run = self._run
        differences = plain.new + seen.new
        name, pattern = run.catalogue.add(plain.case, differences, seen.fails_unresharded)
        twin = run.catalogue.twin(plain.case, plain.new[0])
        facts = run.catalogue.facts(plain.case, plain.new[0])
        occurrence = Occurrence(plain.case, plain.new, plain.cluster.journal)
        run.results.add_new(name, occurrence, twin, repeats=repeats, pattern=pattern, facts=facts)
        run.results.note_reach(name, differences)
        run.stopped |= run.settings.fail_fast
        run.limits.is_impatient |= plain.new[0].kind == "hang"
        return name

    def _shrink(self, first: Outcome) -> Outcome:
        deadline = time.monotonic() + self._run.settings.shrink_budget
        smallest = first

        def fails_alike(case: Case) -> Difference | None:
            nonlocal smallest
            parts = self._again(case).by_step()
            # One that was met before has slipped to another fault with this symptom.
            alike = (each for each in parts if _look_alike(each, first))
            outcome = next((each for each in alike if not self._met_before(each)), None)
            if outcome is None:
                return None
            self._run.say(f"  shrunk to {case.summary()}, {len(case.steps)} steps")
            smallest = outcome
            return outcome.new[0]

        limits = self._run.limits
        was_impatient = limits.is_impatient
        limits.is_impatient |= first.new[0].kind == "hang"
        try:
            shrink(
                first.case,
                first.new[0],
                self._run.capabilities,
                fails_alike,
                lambda: time.monotonic() < deadline,
            )
            smallest.fails_unresharded = self._fails_unresharded(smallest)
        finally:
            limits.is_impatient = was_impatient
        return smallest

    def _fails_unresharded(self, smallest: Outcome) -> bool:
        """Shrinking turns 2→2 into 2→1 if it can, which does not show that resharding matters."""
        counts = smallest.case.rank_counts
        setting = smallest.new[0].setting
        if setting.restored_ranks in (None, setting.saved_ranks) or setting.leftovers:
            return False
        level = edits.edited(smallest.case, edits.set_in_steps("start", ranks=max(counts)))
        parts = self._again(level).by_step() if level else []
        return any(_look_alike(part, smallest) for part in parts)

    def _met_before(self, outcome: Outcome) -> str:
        return self._run.catalogue.met_before(outcome.case, outcome.new[0])


def _look_alike(one: Outcome, other: Outcome) -> bool:
    return symptom_of(one.new[0]) == symptom_of(other.new[0])


def _harm(difference: Difference) -> tuple[object, ...]:
    return difference.kind, difference.part, symptom_of(difference).get("error")
