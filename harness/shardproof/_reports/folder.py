"""The folder that a run reports into. It always describes one run, and one run has it at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._reports.outputs import OVERVIEWS, add_to_step_summary, files_of_findings
from shardproof._reports.report import Doubt, Report, read_report

_REPORT = "report.json"


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: dict[str, bytes] = {}  # The files of findings.

    @property
    def has_findings(self) -> bool:
        return bool(self._written)

    def clear(self, but: Path | None = None) -> None:
        """Removes the files of the earlier report. One that someone has edited since is theirs."""
        with suppress(UsageError):  # There is no report, or none that says which files it has.
            self._written = files_of_findings(read_report(self.path))
        for name in *OVERVIEWS, _REPORT:
            (self.path / name).unlink(missing_ok=True)
        self._remove(
            [x for x in self._written if not but or (self.path / x).resolve() != but.resolve()]
        )
        self._written = {}

    def write(self, report: Report) -> None:
        """Replaces what this object wrote before."""
        own = files_of_findings(report)
        changed = {name: own[name] for name in own if own[name] != self._written.get(name)}
        self._replace({_REPORT: json_files.encoded(report), **_overviews(report), **changed})
        self._remove([name for name in self._written if name not in own])
        self._written = own

    def write_again(self, report: Report) -> None:
        """Everything that is made from the report. A case that is there may have been edited."""
        files = {
            name: content
            for name, content in files_of_findings(report).items()
            if not (name.startswith("cases/") and (self.path / name).exists())
        }
        self._replace({**_overviews(report), **files})
        add_to_step_summary(report)

    def _replace(self, files: dict[str, bytes]) -> None:
        try:
            json_files.replace_all({self.path / name: content for name, content in files.items()})
        except OSError as error:
            raise UsageError(f"cannot write in {self.path} (--out): {error.strerror}") from None

    def _remove(self, names: list[str]) -> None:
        for name in names:
            path = self.path / name
            with suppress(OSError):
                if path.read_bytes() == self._written[name]:
                    path.unlink()
                    path.parent.rmdir()  # Only if that was its last file.


@contextmanager
def locked_folder(path: Path) -> Iterator[ReportFolder]:
    """The kernel drops the lock when the process ends, however it ends."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UsageError(f"cannot write in {path} (--out): {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing in {path}; give another --out") from None
        yield ReportFolder(path)
    finally:
        os.close(descriptor)


def withdraw_pass(path: Path, reason: str) -> None:
    """For a run whose settings are refused. An earlier pass must not stand in for it.

    Any other report stays, so that a mistyped flag loses no finding.
    """
    with suppress(UsageError, OSError):
        if (earlier := read_report(path)).verdict == "holds":
            with locked_folder(path) as folder:
                folder.clear()
                folder.write(empty_report(earlier.system, earlier.environment, 0, reason))


def empty_report(system: str, environment: str, seed: int, reason: str) -> Report:
    """Of a run that has not come to its first case."""
    return Report(
        verdict="undecided",
        system=system,
        environment=environment,
        releases=[],
        versions={},
        launch="none",
        seed=seed,
        strict=False,
        cases=0,
        seconds=0,
        suites=[],
        coverage={},
        not_applicable=[],
        findings=[],
        undecided=[Doubt(reason=reason)],
    )


def _overviews(report: Report) -> dict[str, bytes]:
    return {name: json_files.encoded(make(report)) for name, make in OVERVIEWS.items()}
