"""A run: one environment, what the suites have found in it so far, and the report at the end."""

import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardproof import _files
from shardproof._engine.coverage import Coverage
from shardproof._engine.lab import Lab
from shardproof._engine.results import Results
from shardproof._errors import UsageError
from shardproof._findings.ledger import Entry, load_ledger
from shardproof._jobs.launcher import Launcher
from shardproof._jobs.mpi import find_mpi
from shardproof._progress import say
from shardproof._reports.junit import junit_xml
from shardproof._reports.report import Report, SuiteResult, Verdict, fails_run
from shardproof._reports.text import printable
from shardproof._settings import Settings
from shardproof._systems.environments import interpreter


@dataclass
class Tally:
    cases: int = 0
    seconds: float = 0
    finished: bool = False


class Run:
    def __init__(
        self, settings: Settings, ledger: list[Entry], launcher: Launcher, scratch: Path
    ) -> None:
        self.settings = settings
        self.ledger = [entry for entry in ledger if entry.system == settings.system.name]
        self.launcher = launcher
        self.release = launcher.versions[settings.system.package]
        self.results = Results(settings.out, settings.replay_flags, settings.case_path)
        self.coverage = Coverage(settings.system.capabilities)
        self.suites = {name: Tally() for name in settings.suites}
        self.budget_left = settings.budget
        self.stopped = False
        self.undecided_in_a_row = 0
        self._scratch = scratch
        self._started = time.monotonic()

    def lab(self, plain: bool) -> Lab:
        return Lab(self.launcher, self.settings.system.capabilities, self._scratch, plain)

    def say(self, news: str) -> None:
        say(f"[{time.monotonic() - self._started:4.0f} s] {printable(news)}")

    def conclude(self) -> Report:
        """Make the report, and write it if the run has a folder for it."""
        unfinished = [name for name, tally in self.suites.items() if not tally.finished]
        if unfinished and not self.stopped:
            self.results.add_doubt(f"the run ended before finishing {', '.join(unfinished)}")
        cases = sum(tally.cases for tally in self.suites.values())
        if not cases and not self.results.doubts:
            self.results.add_doubt("no case ran")
        why_plain = f" ({self.launcher.why_plain})" if self.launcher.why_plain else ""
        report = Report(
            verdict=self._verdict(),
            system=self.settings.system.name,
            environment=str(self.settings.python or self.settings.environment.name),
            versions=self.launcher.versions,
            launch="fork" if self.launcher.forks else f"plain{why_plain}",
            seed=self.settings.seed,
            strict=self.settings.strict,
            cases=cases,
            seconds=round(time.monotonic() - self._started, 1),
            suites=[
                SuiteResult(name=name, cases=tally.cases, seconds=round(tally.seconds, 1))
                for name, tally in self.suites.items()
            ],
            coverage=self.coverage.counts(),
            findings=self.results.findings,
            undecided=self.results.doubts,
        )
        if out := self.settings.out:
            _files.write(out / "report.json", report)
            _files.write_text(out / "junit.xml", junit_xml(report))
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
        mpi = find_mpi(settings.launcher, settings.python)
        scratch = cleanup.enter_context(_temporary_folder(settings.scratch, "--scratch"))
        if settings.out:
            _temporary_folder(settings.out, "--out").cleanup()
        python = settings.python or interpreter(settings.environment)
        say(f"Loading {settings.system.name} in {python}")
        launcher = Launcher(settings.system, python, mpi, settings.limits, settings.fork)
        cleanup.enter_context(launcher)
        if launcher.why_plain:
            say(f"Launching plainly, which is slower: {launcher.why_plain}")
        yield Run(settings, ledger, launcher, Path(scratch).resolve())


def _temporary_folder(parent: Path | None, flag: str) -> "tempfile.TemporaryDirectory[str]":
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(
            prefix="shardproof", dir=parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise UsageError(f"cannot write in {parent} ({flag}): {error.strerror}") from None
