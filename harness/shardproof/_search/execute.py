"""A whole run, from its settings to its report, for the command and for pytest alike."""

import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from shardproof._config.settings import Settings
from shardproof._core.budget import Budget, OutOfTime
from shardproof._core.errors import UsageError
from shardproof._core.progress import reporting_activity
from shardproof._core.signals import ending_on_signals
from shardproof._reports.folder import ReportFolder
from shardproof._reports.report import Report
from shardproof._search.claim import without_cases
from shardproof._search.run import open_run
from shardproof._search.search import Search, Suite


class Ending(NamedTuple):
    report: Report
    was_interrupted: bool


def execute(
    settings: Settings, suites: Mapping[str, Suite], folder: ReportFolder | None, budget: Budget
) -> Ending:
    """Raises UsageError or KeyboardInterrupt if the run does not come to its cases."""
    try:
        with ExitStack() as cleanup:
            cleanup.enter_context(ending_on_signals())
            cleanup.enter_context(reporting_activity())
            try:
                run = cleanup.enter_context(open_run(settings, budget, folder))
            except OutOfTime as stage:
                advice = budget.too_short(budget.spent, is_measured=False)
                raise UsageError(f"{advice} ({stage})") from None
            try:
                Search(run, suites).run()
            except KeyboardInterrupt:
                return Ending(run.conclude(), was_interrupted=True)
            except UsageError as error:
                if not run.case_count:
                    raise
                run.results.add_doubt(str(error))
            except Exception:
                run.results.add_doubt(f"shardproof failed\n{traceback.format_exc()}")
            return Ending(run.conclude(), was_interrupted=False)
    except (UsageError, OSError, KeyboardInterrupt) as error:
        # A folder with findings in it keeps them. It says already that the run is unfinished.
        if folder and not folder.has_findings:
            with suppress(UsageError):
                folder.write(without_cases(settings, str(error) or "the run was interrupted"))
        raise
