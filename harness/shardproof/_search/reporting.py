"""These listeners show a search's progress, build its report, and save that as it grows."""

import time
from collections import Counter, defaultdict
from functools import partial

from shardproof._check.difference import Difference
from shardproof._core.budget import Budget
from shardproof._core.progress import printable, say, show_status
from shardproof._core.words import plural
from shardproof._report.findings import FindingsCollector, Known, Occurrence, by_entry, verdict_of
from shardproof._report.folder import ReportFolder
from shardproof._report.report import (
    UNFINISHED,
    BaseSide,
    Doubt,
    Report,
    SuiteResult,
    is_known_loss,
)
from shardproof._search.attachments import attachments_of
from shardproof._search.coverage import Coverage
from shardproof._search.events import (
    CaseExamined,
    DoubtRaised,
    Event,
    FailureCleared,
    FailureRepeated,
    FindingConfirmed,
    News,
    NotApplicable,
    Outstanding,
    Planned,
)
from shardproof._search.outcome import Outcome
from shardproof._search.pairs import Pairs
from shardproof._search.reached_code import ReachedCode
from shardproof._search.scripting import ScriptWriter
from shardproof._search.testbed import Testbed

_SAVE_SECONDS = 10


class ProgressTeller:
    """A log gets a line for each case. A terminal shows how many there have been."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._cases = self._known = self._failed = 0

    def handle(self, event: Event) -> None:
        match event:
            case News(text):
                say(self._timed(text))
            case CaseExamined(outcome, Planned(case=case, plain=plain)):
                self._cases += 1
                self._failed += bool(outcome.new)
                self._known += bool(outcome.known and not outcome.new)
                counts = f"{self._known} met a known finding, {self._failed} failed"
                line = f"{case.suite}: {case.summary()}{', plain' if plain else ''}: {outcome}"
                status = f"{plural(self._cases, 'case')}: {counts}"
                show_status(status, self._share_of_budget, self._timed(line))

    def _timed(self, line: str) -> str:
        return f"[{self._budget.elapsed:4.0f} s] {printable(line)}"

    def _share_of_budget(self) -> float | None:
        return self._budget.spent / self._budget.seconds if self._budget.seconds else None


class ReportBuilder:
    """Turns events into a report. The counters that it is given listen to the same events."""

    def __init__(
        self, testbed: Testbed, coverage: Coverage, pairs: Pairs, reached: ReachedCode
    ) -> None:
        self.collector = FindingsCollector(testbed.settings.replay_command)
        self._testbed = testbed
        self._coverage = coverage
        self._pairs = pairs
        self._reached = reached
        self._cases: Counter[str] = Counter()  # These two are by suite.
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._outstanding: defaultdict[str, list[str]] = defaultdict(list)
        self._not_applicable = testbed.not_applicable
        self._failures = 0  # Those that were seen, and not cleared.
        self._cases_on_base = self._races = 0

    def handle(self, event: Event) -> None:
        match event:
            case Outstanding(topic, name):
                self._outstanding[topic].append(name)
            case NotApplicable(what):
                self._not_applicable.append(what)
            case CaseExamined(outcome) if outcome.cut_short:
                case = outcome.case
                self._outstanding["cases cut short"].append(f"{case.suite}: {case.summary()}")
            case CaseExamined(outcome, planned):
                if not outcome.undecided:
                    self._add_known(outcome, outcome.known)
                    self._failures += len(outcome.by_step())
                if planned:
                    self._tick_off(planned, outcome)
            case FindingConfirmed():
                self._add_new(event)
            case FailureCleared(outcome, is_race):
                assert outcome.sides
                self._add_known(outcome, outcome.sides.named(outcome.new))
                self._failures -= 1
                self._races += is_race
            case FailureRepeated(name, outcome, is_lookalike=True):
                self.collector.add_lookalike(name, outcome.case)
            case FailureRepeated(name, outcome):
                self.collector.note_reach(name, outcome.new)
                self.collector.count_repeat(name, outcome.case)
            case DoubtRaised():
                self.collector.add_doubt(event.reason, event.case, event.suite, event.name)

    def finish(self, runs_scripts: bool) -> None:
        """Makes sure that neither an empty run nor a lost failure passes, and adds the scripts."""
        collector, settings = self.collector, self._testbed.settings
        if not (self._cases or collector.doubts):
            collector.add_doubt("no case ran")
        is_told = collector.doubts or any(each.status == "new" for each in collector.findings)
        if self._failures and not is_told:
            collector.add_doubt("a case failed, and shardproof lost track of its finding")
        to_run = settings.scripts_to_run if runs_scripts else ()
        scripts = ScriptWriter(self._testbed, to_run, may_play=runs_scripts and bool(settings.out))
        versions = self._testbed.versions
        collector.add_attachments(partial(attachments_of, scripts=scripts, versions=versions))

    def report(self, *more_doubts: Doubt) -> Report:
        testbed, coverage = self._testbed, self._coverage
        settings, budget, names = (
            testbed.settings,
            testbed.budget,
            testbed.settings.environment_names,
        )
        first, *others = testbed.launchers
        findings, doubts = self.collector.findings, [*self.collector.doubts, *more_doubts]
        untested = [name for name in settings.suites if not self._cases[name]]
        not_reached = {"suites": untested, **self._outstanding}
        why_plain = f" ({first.why_plain})" if first.why_plain else ""
        return Report(
            verdict=verdict_of(findings, doubts),
            system=settings.system.name,
            environment=names[0],
            releases=list(dict.fromkeys(testbed.releases)),
            versions=first.versions,
            build=first.build,
            base=self._base(),
            restore_build=others[0].build if others else None,
            restore_environment=names[1] if others else None,
            restore_versions=others[0].versions if others else None,
            shims=first.shims,
            launch="fork" if first.forks else f"plain{why_plain}",
            seed=settings.seed,
            strict=settings.strict,
            cases=self._cases.total(),
            seconds=round(budget.elapsed, 1),
            budget=budget.seconds,
            added_seconds={k: round(v, 1) for k, v in budget.added.items() if v >= 0.5},
            jobs=testbed.jobs,
            not_reached={topic: list(each) for topic, each in not_reached.items() if each},
            suites=[
                SuiteResult(name=x, cases=self._cases[x], seconds=round(self._seconds[x], 1))
                for x in settings.suites
            ],
            coverage=coverage.counts(),
            comparisons=coverage.comparisons.counts(),
            not_covered=coverage.gaps(),
            pairs=None if settings.case else self._pairs.summary(),
            library_code=self._reached.summary(),
            max_ranks=None if settings.case else testbed.max_ranks,
            rank_pairs=coverage.rank_pairs(),
            held=list(coverage.held),
            not_applicable=self._not_applicable,
            interruptions=coverage.interruptions,
            findings=findings,
            known_losses=sum(map(is_known_loss, findings)),
            undecided=doubts,
        )

    def _base(self) -> BaseSide | None:
        if not (base := self._testbed.base):
            return None
        return BaseSide(
            environment=self._testbed.settings.base_name,
            versions=base.versions,
            build=base.build,
            cases=self._cases_on_base,
            races=self._races,
        )

    def _tick_off(self, planned: Planned, outcome: Outcome) -> None:
        case = outcome.case
        self._cases_on_base += bool(outcome.sides and outcome.sides.bases)
        self._cases[case.suite] += 1
        self._seconds[case.suite] += outcome.seconds
        if planned.topic:
            self._outstanding[planned.topic].remove(planned.name)
        for entry in outcome.fixed:
            self.collector.add_fixed(entry, case)

    def _add_known(self, outcome: Outcome, known: Known) -> None:
        for entry, differences in by_entry(known):
            is_excused = self._testbed.catalogue.excuses(entry, outcome.is_drawn)
            self.collector.add_known(entry, _occurrence(outcome, differences), is_excused)

    def _add_new(self, event: FindingConfirmed) -> None:
        self.collector.add_new(
            event.name,
            _occurrence(event.outcome, event.outcome.new),
            twin=event.twin.id if event.twin else None,
            cause=event.advice.cause,
            workaround=event.advice.workaround,
            shrunk=event.is_shrunk,
            repeats=event.repeats,
            plays=event.plays,
            pattern=event.pattern,
            facts=event.facts,
        )
        self.collector.note_reach(event.name, event.seen_as)
        self.collector.note_case(event.name, event.first_case)
        if event.replaces:
            self.collector.replace(event.replaces, by=event.name)


class InterimSaver:
    """Writes the report as it grows, so that a run that is killed leaves what it had found."""

    def __init__(self, builder: ReportBuilder, folder: ReportFolder) -> None:
        self._builder = builder
        self._folder = folder
        self._saved_at = 0.0
        self._saved: object = None

    def handle(self, event: Event) -> None:
        match event:
            # A case with a new failure is saved once it is clear what becomes of that.
            case CaseExamined(outcome) if not outcome.new:
                self._save()
            case FindingConfirmed() | FailureRepeated() | DoubtRaised():
                self._save()

    def _save(self) -> None:
        collector = self._builder.collector
        found = [each.id for each in collector.findings], len(collector.doubts)
        if found != self._saved or time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._folder.write(self._builder.report(Doubt(reason=UNFINISHED)))
            self._saved_at, self._saved = time.monotonic(), found


def _occurrence(outcome: Outcome, differences: list[Difference]) -> Occurrence:
    case = outcome.case
    return Occurrence(case.suite, differences, case, outcome.cluster, outcome.is_drawn)
