"""Records what a case showed. A new failure is shrunk and confirmed before it is reported."""

from shardproof._report.report import Repeats
from shardproof._search.attachments import Occurrence
from shardproof._search.outcome import Outcome
from shardproof._search.reruns import failing_round_trip, plain_repeat, smallest_failure
from shardproof._search.run import Run
from shardproof._search.shrink_queue import Failure, ShrinkQueue

_PLAIN_TRIES = 3


class Triage:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._queue = ShrinkQueue(run.capabilities)

    def record(self, outcome: Outcome, may_shrink: bool) -> None:
        results = self._run.results
        if outcome.undecided:
            results.add_doubt(outcome.undecided, outcome.case)
            return
        known = [difference for _, difference in outcome.known]
        self._run.coverage.add(outcome.case, outcome.cluster, outcome.new, known)
        self._run.comparisons.add(outcome.comparisons)
        self._run.pairs.add(outcome.case, outcome.holds)
        self._run.has_failed |= bool(outcome.new)
        if outcome.holds:
            results.held[outcome.case.digest()] = None
        for entry in {entry.id: entry for entry, _ in outcome.known}.values():
            differences = [each for owner, each in outcome.known if owner is entry]
            is_excused = self._run.catalogue.excuses(entry, outcome.is_drawn)
            occurrence = Occurrence(outcome.case, differences, outcome.cluster.journal)
            results.add_known(entry, occurrence, is_excused, outcome.is_drawn)
            self._run.stopped |= self._run.settings.fail_fast and not is_excused
        outcome.cluster.traces.clear()  # A failure may wait for long, and snapshots are large.
        for part in outcome.by_step():
            if not self._count_repeat(part):
                failure = Failure(part, may_shrink)
                self._queue.waiting.append(failure)
                if not self._queue.has_taken_one_like(failure):
                    self._investigate(failure)

    def investigate_the_rest(self) -> None:
        while self._queue.waiting and not self._run.stopped:
            self._investigate(self._queue.most_promising())
            self._run.save_progress()

    def abandon_the_rest(self) -> None:
        while self._queue.waiting:
            outcome = self._queue.waiting.pop().outcome
            if not self._count_repeat(outcome):
                self._report_unconfirmed(outcome, 0, "the run ended before it was confirmed")

    def _count_repeat(self, outcome: Outcome) -> bool:
        if name := self._run.catalogue.met_before(outcome.case, outcome.new[0]):
            self._run.results.note_reach(name, outcome.new)
        return self._run.results.count_repeat(name)

    def _investigate(self, failure: Failure) -> None:
        self._queue.note_taken(failure)
        if not (self._run.stopped or self._count_repeat(failure.outcome)):
            with self._run.budget.paused("shrinking and confirming findings"):
                self._shrink_and_confirm(failure.outcome, failure.may_shrink)
        self._queue.waiting.remove(
            failure
        )  # Only now, so that an interrupted run still reports it.

    def _shrink_and_confirm(self, first: Outcome, may_shrink: bool) -> None:
        run = self._run
        if may_shrink and (round_trip := failing_round_trip(run, first)):
            self.record(round_trip, may_shrink=True)
            return
        group = run.results.group_of(first.new, is_cut_short=False)
        if group and not run.results.is_smaller(first.case, than=group):
            run.results.add_to_group(group, first.case)
            return
        run.say(f"{first.case.suite}: looking into {first.new[0].title}")
        twin = run.catalogue.twin(first.case, first.new[0])
        is_explained = twin and not twin.releases  # A hint says all that shrinking would.
        smallest = smallest_failure(run, first) if may_shrink and not is_explained else first
        # Shrinking may have strayed to a case that fails only by chance or only when forked.
        for seen in [smallest] if smallest is first else [smallest, first]:
            for runs in range(1, _PLAIN_TRIES + 1):
                run.say(f"  confirming with plainly launched ranks: {seen.case.summary()}")
                if outcome := plain_repeat(run, seen):
                    earlier = int(seen.cluster.plain)
                    repeats = Repeats(runs=runs + earlier, failed=1 + earlier)
                    outcome.is_drawn = first.is_drawn
                    run.results.note_reach(self._report(outcome, seen, repeats), first.new)
                    return
        why = f"{_PLAIN_TRIES} plainly launched runs did not repeat it"
        self._report_unconfirmed(first, _PLAIN_TRIES, why)

    def _report_unconfirmed(self, first: Outcome, runs: int, why: str) -> None:
        if first.cluster.plain:
            self._report(first, first, Repeats(runs=runs + 1, failed=1))
        else:
            name, _ = self._run.catalogue.add(first.case, first.new)
            details = "\n".join([first.new[0].title, *map(str, first.new[0].examples)])
            reason = f"a case failed under the fork server, but {why}\n{details}"
            self._run.results.add_doubt(reason, first.case, name)

    def _report(self, plain: Outcome, seen: Outcome, repeats: Repeats) -> str:
        """Returns its id, unless it joins a group.

        A fault may show otherwise when forked, so what was `seen` counts too.
        """
        run = self._run
        differences = plain.new + seen.new
        is_cut_short = seen.shrinking == "cut-short"
        group = run.results.group_of(plain.new, is_cut_short)
        if group and not run.results.is_smaller(plain.case, than=group):
            run.results.add_to_group(group, plain.case)
            return ""
        name, pattern = run.catalogue.add(plain.case, differences, seen.variations)
        twin = run.catalogue.twin(plain.case, plain.new[0])
        facts = run.catalogue.facts(plain.case, plain.new[0])
        occurrence = Occurrence(plain.case, plain.new, plain.cluster.journal)
        run.results.add_new(
            name,
            occurrence,
            twin,
            run.advise(plain.case, plain.new),
            shrunk=seen.shrinking == "finished",
            drawn=plain.is_drawn,
            repeats=repeats,
            pattern=pattern,
            facts=facts,
        )
        run.results.note_reach(name, differences)
        if is_cut_short:
            run.results.note_cut_short(name)
        if group and group != name:
            run.results.absorb(name, group)
        run.stopped |= run.settings.fail_fast
        run.limits.is_impatient |= plain.new[0].kind == "hang"
        return name
