"""Takes over a run's report folder, before the slow imports, so that no old verdict stays there."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardproof._config.settings import Settings
from shardproof._report.folder import ReportFolder, empty_report, locked_folder
from shardproof._report.report import Report

UNFINISHED = "the run has not finished: it is still going on, or it was killed"


@contextmanager
def claimed_folder(settings: Settings) -> Iterator[ReportFolder | None]:
    """The run's report folder. From here on it describes this run, whatever becomes of it."""
    if settings.out is None:
        yield None
        return
    with locked_folder(settings.out) as folder:
        folder.clear(but=settings.case_path)
        folder.write(without_cases(settings, UNFINISHED))
        yield folder


def without_cases(settings: Settings, reason: str) -> Report:
    return empty_report(settings.system.name, settings.environment_names[0], settings.seed, reason)
