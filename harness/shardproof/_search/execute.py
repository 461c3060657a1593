"""Takes a run from its settings to its report, for the command and for pytest alike.

It opens a testbed, lets a search play cases on it, and passes the search's events to the listeners.
"""

import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from shardproof._config.settings import Settings
from shardproof._config.suites import Suite
from shardproof._core.budget import Budget, OutOfTime
from shardproof._core.errors import UsageError
from shardproof._core.progress import reporting_activity
from shardproof._core.signals import ending_on_signals
from shardproof._report.folder import ReportFolder
from shardproof._report.outputs import add_to_step_summary
from shardproof._report.report import Report
from shardproof._search.coverage import Coverage
from shardproof._search.events import Emit, Event
from shardproof._search.pairs import Pairs, read_coverage
from shardproof._search.reached_code import ReachedCode
from shardproof._search.reporting import InterimSaver, ProgressTeller, ReportBuilder
from shardproof._search.search import Search
from shardproof._search.testbed import open_testbed


class Execution:
    """The command searches all suites in one call of `search`. Each pytest test makes its own."""

    def __init__(self, settings: Settings, folder: ReportFolder | None, budget: Budget) -> None:
        self.was_interrupted = False
        self.can_go_on = True
        self._settings = settings
        self._folder = folder
        self._budget = budget
        self._listeners: list[Emit] = []
        self._saver: InterimSaver | None = None
        self._search: Search | None = None
        self._pairs: Pairs  # These two are made together with the search.
        self._builder: ReportBuilder
        self._processes = ExitStack()
        self._pause = ExitStack()

    def search(self, suites: Sequence[Suite]) -> None:
        """Raises UsageError or KeyboardInterrupt if the run does not come to its cases."""
        self._pause.close()
        self.can_go_on = False
        try:
            with ending_on_signals(), reporting_activity():
                self._search = self._search or self._open()
                self._try(self._search, suites)
        except (UsageError, OSError, KeyboardInterrupt) as error:
            self._give_up(error)
            raise
        self._pause.enter_context(self._budget.paused("other tests"))

    def report_so_far(self) -> Report | None:
        return self._builder.report() if self._search else None

    def end(self) -> Report:
        """Writes the report, and ends the run's processes."""
        if self._search is None:
            raise UsageError("the run was interrupted")
        try:
            with ending_on_signals(), reporting_activity(), self._processes:
                self._pause.close()
                return self._conclude(self._search)
        except (UsageError, OSError, KeyboardInterrupt) as error:
            self._give_up(error)
            raise

    def _open(self) -> Search:
        settings = self._settings
        explored = read_coverage(settings.coverage_file)  # Before the system takes long to load.
        try:
            testbed = self._processes.enter_context(open_testbed(settings, self._budget))
        except OutOfTime as stage:
            advice = self._budget.too_short(self._budget.spent, is_measured=False)
            raise UsageError(f"{advice} ({stage})") from None
        coverage = Coverage(testbed.capabilities)
        self._pairs = Pairs(explored, " ".join([settings.system.name, *testbed.releases]))
        reached = ReachedCode(testbed.library_code, testbed.launchers[0].why_not_traced)
        self._builder = ReportBuilder(testbed, coverage, self._pairs, reached)
        self._listeners = [
            ProgressTeller(self._budget).handle,
            coverage.handle,
            self._pairs.handle,
            reached.handle,
            self._builder.handle,
        ]
        self._saver = InterimSaver(self._builder, self._folder) if self._folder else None
        return Search(testbed, self._pairs.earlier, self._emit)

    def _emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)
        if self._saver:
            self._saver.handle(event)

    def _try(self, search: Search, suites: Sequence[Suite]) -> None:
        try:
            search.search(suites)
        except KeyboardInterrupt:
            self.was_interrupted = True
        except UsageError as error:
            if not search.has_played:
                raise
            self._builder.collector.add_doubt(str(error))
        except Exception:
            self._builder.collector.add_doubt(f"shardproof failed\n{traceback.format_exc()}")
        else:
            self.can_go_on = not search.is_stopped

    def _conclude(self, search: Search) -> Report:
        self._saver = None  # The final report follows.
        search.abandon()
        self._builder.finish(runs_scripts=not self.was_interrupted)
        try:
            if path := self._settings.coverage_file:
                self._pairs.store(path)
        except (OSError, UsageError) as error:
            self._builder.collector.add_doubt(f"the coverage file could not be updated: {error}")
        report = self._builder.report()
        if self._folder:
            self._folder.write(report)
            add_to_step_summary(report)
        return report

    def _give_up(self, error: BaseException) -> None:
        self._search = None
        self._processes.close()
        # A folder with findings in it keeps them. It says already that the run is unfinished.
        if self._folder and not self._folder.has_findings:
            with suppress(UsageError):
                reason = str(error) or "the run was interrupted"
                self._folder.write(self._settings.empty_report(reason))
