"""A whole run, from its settings to its report, for the command and for pytest alike."""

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
from shardproof._report.report import Report
from shardproof._search.claim import without_cases
from shardproof._search.run import open_run
from shardproof._search.search import Search


class Execution:
    """The command searches all suites in one call of `search`. Each pytest test makes its own."""

    def __init__(self, settings: Settings, folder: ReportFolder | None, budget: Budget) -> None:
        self.was_interrupted = False
        self.can_go_on = True
        self._settings = settings
        self._folder = folder
        self._budget = budget
        self._search: Search | None = None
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
        return self._search.run.report() if self._search else None

    def end(self) -> Report:
        """Writes the report, and ends the run's processes."""
        if self._search is None:
            raise UsageError("the run was interrupted")
        try:
            with ending_on_signals(), reporting_activity(), self._processes:
                self._pause.close()
                return self._search.conclude(self.was_interrupted)
        except (UsageError, OSError, KeyboardInterrupt) as error:
            self._give_up(error)
            raise

    def _open(self) -> Search:
        opening = open_run(self._settings, self._budget, self._folder)
        try:
            return Search(self._processes.enter_context(opening))
        except OutOfTime as stage:
            advice = self._budget.too_short(self._budget.spent, is_measured=False)
            raise UsageError(f"{advice} ({stage})") from None

    def _try(self, search: Search, suites: Sequence[Suite]) -> None:
        try:
            search.search(suites)
        except KeyboardInterrupt:
            self.was_interrupted = True
        except UsageError as error:
            if not search.run.case_count:
                raise
            search.run.results.add_doubt(str(error))
        except Exception:
            search.run.results.add_doubt(f"shardproof failed\n{traceback.format_exc()}")
        else:
            self.can_go_on = not search.run.stopped

    def _give_up(self, error: BaseException) -> None:
        self._search = None
        self._processes.close()
        # A folder with findings in it keeps them. It says already that the run is unfinished.
        if self._folder and not self._folder.has_findings:
            with suppress(UsageError):
                reason = str(error) or "the run was interrupted"
                self._folder.write(without_cases(self._settings, reason))
