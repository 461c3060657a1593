"""A run: one environment, what the suites have found in it so far, and the report at the end."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardproof import _files
from shardproof._cases.support import unsupported
from shardproof._engine.backlog import Backlog
from shardproof._engine.coverage import Coverage
from shardproof._engine.exhibits import exhibits_of
from shardproof._engine.lab import Lab
from shardproof._engine.launchers import open_launcher, temporary_folder, with_own_tables
from shardproof._engine.results import Results
from shardproof._engine.self_check import check_it_can_fail
from shardproof._errors import UsageError
from shardproof._findings.catalogue import Catalogue
from shardproof._findings.hints import hints
from shardproof._findings.ledger import Entry, load_ledger
from shardproof._jobs.launcher import Launcher
from shardproof._progress import printable, say
from shardproof._reports.outputs import write_outputs
from shardproof._reports.report import Report, SuiteResult, Verdict, fails_run
from shardproof._settings import Settings
from shardproof._shipped import LEDGER_FOLDER


@dataclass
class Tally:
    cases: int = 0
    seconds: float = 0


class Run:
    def __init__(
        self, settings: Settings, ledger: list[Entry], launchers: list[Launcher], scratch: Path
    ) -> None:
        self.settings = settings
        self.ledger = [entry for entry in ledger if settings.system.name in entry.systems]
        self.launchers = launchers
        self.releases = [launcher.versions[settings.system.package] for launcher in launchers]
        self.offers = settings.system.capabilities.in_releases(self.releases)
        if self.offers.own_tables is not None:
            self.offers = with_own_tables(self.offers, launchers[0], scratch)
        if settings.import_paths:
            check_it_can_fail(settings.system, self.offers, launchers[0], scratch)
        lacked = settings.system.capabilities.lacked_by(self.releases)
        self.not_applicable = [exclusion.reason for exclusion in lacked] + settings.left_out
        self.not_applicable += self.offers.not_offered()
        base = settings.system.resembles
        hinted = hints(load_ledger([LEDGER_FOLDER]), base) if base else ()
        earlier = {each.id: each.pattern for each in settings.recheck if each.pattern}
        versions = [launcher.versions for launcher in launchers]
        self.catalogue = Catalogue(
            [*self.ledger, *hinted], settings.system, self.offers, versions, earlier
        )
        self.results = Results(settings.out, settings.replay_flags, settings.case_path)
        self.coverage = Coverage(self.offers)
        self.backlog = Backlog(self.offers)
        self.suites = {name: Tally() for name in settings.suites}
        self.stopped = False
        self.finished = False
        self._scratch = scratch
        self._started = time.monotonic()

    def lab(self, suite: str, plain: bool) -> Lab:
        launchers = self.launchers if suite == "upgrade" else self.launchers[:1]
        return Lab(launchers, self.offers, self._scratch, plain)

    def environments(self, suite: str) -> tuple[str, str] | None:
        """What a case records of where it ran. A path would not travel with the case."""
        if suite != "upgrade":
            return None
        saving, restoring = (
            f"own, release {release}" if isinstance(each, Path) else each.name
            for each, release in zip(self.settings.environments, self.releases, strict=True)
        )
        return saving, restoring

    def say(self, news: str) -> None:
        say(f"[{time.monotonic() - self._started:4.0f} s] {printable(news)}")

    def conclude(self) -> Report:
        """Make the report, and write it if the run has a folder for it."""
        self.backlog.abandon()
        if not (self.finished or self.stopped):
            self.results.add_doubt(f"the run ended before finishing {', '.join(self.suites)}")
        cases = sum(tally.cases for tally in self.suites.values())
        if not cases and not self.results.doubts:
            self.results.add_doubt("no case ran")
        first, *others = self.launchers
        self.results.add_exhibits(
            partial(exhibits_of, system=self.settings.system, adapter=first.adapter_file)
        )
        names = [
            str(each) if isinstance(each, Path) else each.name
            for each in self.settings.environments
        ]
        why_plain = f" ({first.why_plain})" if first.why_plain else ""
        report = Report(
            verdict=self._verdict(),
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
            cases=cases,
            seconds=round(time.monotonic() - self._started, 1),
            suites=[
                SuiteResult(name=name, cases=tally.cases, seconds=round(tally.seconds, 1))
                for name, tally in self.suites.items()
            ],
            coverage=self.coverage.counts(),
            not_covered=self.coverage.gaps(),
            max_ranks=None if self.settings.case else self.settings.max_ranks,
            rank_pairs=self.coverage.rank_pairs(),
            held=list(self.results.held),
            not_applicable=self.not_applicable,
            interruptions=self.coverage.interruptions,
            findings=self.results.findings,
            undecided=self.results.doubts,
        )
        if out := self.settings.out:
            _files.write(out / "report.json", report)
            write_outputs(report, out)
        return report

    def _verdict(self) -> Verdict:
        if any(fails_run(finding, self.settings.strict) for finding in self.results.findings):
            return "broken"
        return "undecided" if self.results.doubts else "holds"


@contextmanager
def open_run(settings: Settings) -> Iterator[Run]:
    """Check what is quick to check, then bring up the environment. Leaves no process or scratch."""
    with ExitStack() as cleanup:
        # SIGTERM then ends the run as Ctrl-C does, with its report.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        ledger = load_ledger(settings.ledgers)
        scratch = cleanup.enter_context(temporary_folder(settings.scratch, "--scratch"))
        if settings.out:
            temporary_folder(settings.out, "--out").cleanup()
        launchers = [open_launcher(settings, each, cleanup) for each in settings.environments]
        run = Run(settings, ledger, launchers, Path(scratch).resolve())
        if settings.case and (problem := unsupported(settings.case, run.offers)):
            raise UsageError(f"cannot replay {settings.case_path} on this release: {problem}")
        yield run
