"""A run: one environment, what the suites have found in it so far, and the report at the end."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.strategies.space import UNNAMED_SUITE, Space
from shardproof._cases.support import unsupported
from shardproof._check.comparisons import Comparisons
from shardproof._config.settings import Settings
from shardproof._config.suites import Suite, plainest_suite
from shardproof._core.budget import Budget
from shardproof._core.capabilities import Exclusion, describe_choices
from shardproof._core.errors import UsageError
from shardproof._core.progress import printable, say
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.forecast import Forecast
from shardproof._ledger.hints import Hints
from shardproof._ledger.ledger import LedgerEntry, load_ledger
from shardproof._ledger.remedies import Advice, advice_for
from shardproof._play.cluster import CaseCluster
from shardproof._processes import machine
from shardproof._processes.launcher import Launcher
from shardproof._processes.servers import obstacle_to_serving
from shardproof._report.folder import ReportFolder
from shardproof._report.outputs import add_to_step_summary
from shardproof._report.report import Doubt, Report, SuiteResult, fails_run, is_known_loss
from shardproof._search.attachments import attachments_of
from shardproof._search.claim import UNFINISHED
from shardproof._search.coverage import Coverage
from shardproof._search.launchers import (
    limits_of,
    open_launcher,
    temporary_folder,
    with_own_tables,
)
from shardproof._search.pace import usual_jobs
from shardproof._search.pairs import Pairs, read_coverage
from shardproof._search.results import Results
from shardproof._search.scripts import Scripts
from shardproof._state.difference import Difference

_SAVE_SECONDS = 10
_MEMORY_MARGIN = 1.1  # A later case may take a little more than the first.


@dataclass
class Tally:
    cases: int = 0
    seconds: float = 0
    conclusive: int = 0  # The cases that made the suite's comparison, or had a new finding.
    why_not: str | None = None  # Of the last that did neither.


class Run:
    def __init__(
        self,
        settings: Settings,
        shipped: list[LedgerEntry],
        accepted: list[LedgerEntry],
        launchers: list[Launcher],
        scratch: Path,
        folder: ReportFolder | None,
    ) -> None:
        self.settings = settings
        shipped, accepted = (
            [entry for entry in each if settings.system.name in entry.systems]
            for each in (shipped, accepted)
        )
        self.ledger = shipped + accepted
        self.launchers = launchers
        self.limits = launchers[0].limits
        self.budget = self.limits.budget
        self.max_ranks = settings.max_ranks
        self._megabytes_a_rank = 0
        self._first_folder = scratch / "first" / "job"
        self.releases = [launcher.versions[settings.system.package] for launcher in launchers]
        versions = [launcher.versions for launcher in launchers]
        unserved = _lacking_servers(settings, versions)
        for exclusion in unserved if not settings.case else ():
            say(f"Leaving out {exclusion.reason}")
        offered = settings.system.capabilities.in_releases(self.releases).excluding(unserved)
        self.capabilities = offered.restricted_to(settings.options)
        if problem := self.capabilities.contradiction():
            raise UsageError(f"these values of --option cannot be drawn: {problem}")
        if self.capabilities.own_tables is not None:
            self.capabilities = with_own_tables(
                self.capabilities, launchers[0], self._first_folder, self.max_ranks
            )
            self.max_ranks = min(self.max_ranks, self.capabilities.most_ranks)
        lacked = settings.system.capabilities.lacked_by(self.releases) + unserved
        self.not_applicable = [exclusion.reason for exclusion in lacked] + settings.left_out
        self.not_applicable += self.capabilities.not_offered()
        self.not_applicable += [f"other values of {name}, by --option" for name in settings.options]
        base = settings.system.resembles
        self.hints = Hints(load_ledger([LEDGER_FOLDER]), base, self.releases[0]) if base else None
        shipped += self.hints.of_usual_code() if self.hints else ()
        earlier = {each.id: each.pattern for each in settings.recheck if each.pattern}
        self.catalogue = Catalogue(
            shipped,
            settings.system,
            self.capabilities,
            versions,
            earlier,
            accepted,
            settings.strict,
        )
        self.results = Results(settings)
        self.coverage = Coverage(self.capabilities)
        self.pairs = Pairs(settings.coverage_file, " ".join([settings.system.name, *self.releases]))
        applying = [entry for entry in self.ledger if self.releases[0] in entry.releases]
        self.forecast = Forecast(applying, self.capabilities)
        self.comparisons = Comparisons()
        self.has_failed = False
        self.suites = {name: Tally() for name in settings.suites}
        self.unreached: defaultdict[str, list[str]] = defaultdict(list)
        self.stopped = False
        self.searched: set[str] = set()  # The suites whose search has ended.
        self._scratch = scratch
        self._folder = folder
        self._saved: tuple[float, object] = (0, None)  # When, and with which findings and doubts.

    @property
    def case_count(self) -> int:
        return sum(tally.cases for tally in self.suites.values())

    @property
    def round_trips(self) -> Suite | None:
        """The shipped suite of round trips, if the run has it."""
        suite = self.settings.suites.get(plainest_suite().name)
        return None if suite is None or suite.source else suite

    @property
    def jobs(self) -> int:
        if self.settings.jobs or self.settings.spans_hosts or self.settings.case:
            return self.settings.jobs or 1
        need = self._megabytes_a_rank * self.max_ranks
        return usual_jobs(machine.cores(), self.limits.usable_megabytes, need)

    def fit_to_memory(self) -> None:
        """After a case of a user's code, which may need any amount."""
        need = self._megabytes_a_rank = int(self.limits.largest_rank_megabytes * _MEMORY_MARGIN)
        most = max(1, self.limits.usable_megabytes // max(1, need))
        # Where one process holds all the ranks, they need no more than it does.
        if (
            most < self.max_ranks
            and self.capabilities.one_process is None
            and not self.settings.case
        ):
            self.max_ranks = most
            self.unreached["rank counts"].append(
                f"more than {most}, since a rank needs about {need} MB "
                f"and {self.limits.usable_megabytes} MB are available"
            )

    def describe_plan(self) -> str:
        left = self.budget.left
        time_left = f", for the {max(0, left):.0f} s that are left" if self.budget.seconds else ""
        ranks = f"{self.max_ranks} rank{'s' * (self.max_ranks != 1)}"
        return f"Playing cases of up to {ranks}, {self.jobs} at a time{time_left}"

    def space(self, suite: Suite | None) -> Space:
        """Without a suite, it is for an ordinary test."""
        suite_name = suite.name if suite else UNNAMED_SUITE
        name, environments = self.settings.system.name, self.environments(suite)
        return Space(
            name,
            self.capabilities,
            suite_name,
            self.max_ranks,
            environments,
            rows=self.settings.rows,
        )

    def first_cluster(self) -> CaseCluster:
        """For the self-check. A job that has built the user's model may be waiting there."""
        return CaseCluster(
            self.launchers[:1], self.capabilities, self._scratch, False, self._first_folder
        )

    def cluster(self, suite: Suite | None, plain: bool) -> CaseCluster:
        launchers = self.launchers if suite and suite.upgrades else self.launchers[:1]
        return CaseCluster(launchers, self.capabilities, self._scratch, plain)

    def environments(self, suite: Suite | None) -> tuple[str, str] | None:
        """What a case records of where it ran. A path would not travel with the case."""
        if not (suite and suite.upgrades):
            return None
        saving, restoring = (
            f"own, release {release}" if isinstance(each, Path) else each.name
            for each, release in zip(self.settings.environments, self.releases, strict=True)
        )
        return saving, restoring

    def advise(self, case: Case, differences: list[Difference]) -> Advice:
        """What can be said of a failure that no entry of the ledger is listed for."""
        twin = self.catalogue.twin(case, differences[0])
        if not self.hints:
            return Advice(None, twin.workaround if twin else None)
        facts_of = partial(self.catalogue.facts, case)
        likely = [twin] if twin else self.hints.likely_causes(differences, facts_of)
        return advice_for(differences[0], likely)

    def say(self, news: str) -> None:
        say(f"[{self.budget.elapsed:4.0f} s] {printable(news)}")

    def save_progress(self) -> None:
        """So that a run that is killed leaves what it had found."""
        found = [x.id for x in self.results.findings], len(self.results.doubts)
        when, saved = self._saved
        if self._folder and (found != saved or time.monotonic() - when > _SAVE_SECONDS):
            self._folder.write(self.report(Doubt(reason=UNFINISHED)))
            self._saved = time.monotonic(), found

    def conclude(self, was_interrupted: bool) -> Report:
        """Make the report, and write it if the run has a folder for it."""
        if (left := [x for x in self.suites if x not in self.searched]) and not self.stopped:
            self.results.add_doubt(f"the run ended before finishing {', '.join(left)}")
        if not self.case_count and not self.results.doubts:
            self.results.add_doubt("no case ran")
        is_told = self.results.doubts or any(x.status == "new" for x in self.results.findings)
        if self.has_failed and not is_told:
            self.results.add_doubt("a case failed, and shardproof lost track of its finding")
        to_run = () if was_interrupted else self.settings.scripts_to_run
        scripts = Scripts(self.settings.system, self.launchers, to_run)
        self.results.add_attachments(partial(attachments_of, scripts=scripts))
        try:
            self.pairs.store()
        except (OSError, UsageError) as error:
            self.results.add_doubt(f"the coverage file could not be updated: {error}")
        report = self.report()
        if self._folder:
            self._folder.write(report)
            add_to_step_summary(report)
        return report

    def report(self, *more_doubts: Doubt) -> Report:
        first, *others = self.launchers
        names, doubts = self.settings.environment_names, [*self.results.doubts, *more_doubts]
        is_broken = any(map(fails_run, self.results.findings))
        untested = [name for name, tally in self.suites.items() if not tally.cases]
        unreached = {"suites": untested}
        why_plain = f" ({first.why_plain})" if first.why_plain else ""
        return Report(
            verdict="broken" if is_broken else "undecided" if doubts else "holds",
            system=self.settings.system.name,
            environment=names[0],
            releases=list(dict.fromkeys(self.releases)),
            versions=first.versions,
            restore_environment=names[1] if others else None,
            restore_versions=others[0].versions if others else None,
            shims=first.shims,
            launch="fork" if first.forks else f"plain{why_plain}",
            seed=self.settings.seed,
            strict=self.settings.strict,
            cases=self.case_count,
            seconds=round(self.budget.elapsed, 1),
            budget=self.budget.seconds,
            added_seconds={k: round(v, 1) for k, v in self.budget.added.items() if v >= 0.5},
            jobs=self.jobs,
            not_reached={k: list(v) for k, v in (unreached | self.unreached).items() if v},
            suites=[
                SuiteResult(name=name, cases=tally.cases, seconds=round(tally.seconds, 1))
                for name, tally in self.suites.items()
            ],
            coverage=self.coverage.counts(),
            comparisons=self.comparisons.counts(),
            not_covered=self.coverage.gaps(),
            pairs=None if self.settings.case else self.pairs.summary(),
            max_ranks=None if self.settings.case else self.max_ranks,
            rank_pairs=self.coverage.rank_pairs(),
            held=list(self.results.held),
            not_applicable=self.not_applicable,
            interruptions=self.coverage.interruptions,
            findings=self.results.findings,
            known_losses=len(list(filter(is_known_loss, self.results.findings))),
            undecided=doubts,
        )


def _lacking_servers(settings: Settings, versions: Sequence[Mapping[str, str]]) -> list[Exclusion]:
    return [
        Exclusion(server.when, f"{describe_choices(server.when)}, since {why}")
        for server in settings.system.capabilities.servers
        if (why := obstacle_to_serving(server, versions, settings.spans_hosts))
    ]


@contextmanager
def open_run(
    settings: Settings, budget: Budget | None = None, folder: ReportFolder | None = None
) -> Iterator[Run]:
    """Check what is quick to check, then bring up the environment. Leaves no process or scratch."""
    with ExitStack() as cleanup:
        shipped = load_ledger([settings.shipped_ledger] if settings.shipped_ledger else [])
        accepted = load_ledger(settings.own_ledgers, settings.system)
        read_coverage(settings.coverage_file)
        scratch = cleanup.enter_context(temporary_folder(settings.scratch, "--scratch"))
        limits = limits_of(settings, budget or Budget(None))
        launchers = [open_launcher(settings, x, limits, cleanup) for x in settings.environments]
        run = Run(settings, shipped, accepted, launchers, Path(scratch).resolve(), folder)
        if settings.case and (problem := unsupported(settings.case, run.capabilities)):
            raise UsageError(f"cannot replay {settings.case_path} on this release: {problem}")
        yield run
