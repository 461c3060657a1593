"""A report's folder always describes one run, and one run has it at a time."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._core.progress import printable, say
from shardproof._report.outputs import (
    OVERVIEWS,
    add_to_step_summary,
    files_of_findings,
    is_unedited,
    is_unsealed_bug_report,
    overviews,
)
from shardproof._report.report import MAX_REPORT_BYTES, Report, empty_report, read_report

_REPORT = "report.json"
_REPORT_FIELDS = {"format", "verdict", "system", "environment", "findings", "undecided"}


class ReportFolder:
    """It removes and replaces only files that shardproof wrote, and that no one has edited."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: dict[str, bytes] = {}  # The files of findings.
        self._replayed: str | None = None  # The case that is being replayed, if it lies here.
        self._earlier: dict[str, bytes] = {}  # The files of the earlier report's findings.

    @property
    def has_findings(self) -> bool:
        return bool(self._written)

    def clear(self, but: Path | None = None) -> None:
        """Removes the files of the earlier report. One that someone has edited since is theirs."""
        self._require_ours(dict.fromkeys([*OVERVIEWS, _REPORT]))
        with suppress(UsageError):  # There is no report, or none that says which files it has.
            self._earlier = files_of_findings(read_report(self.path))
        if but and but.resolve().parent == (self.path / "cases").resolve():
            self._replayed = f"cases/{but.resolve().name}"
        # The report goes last. If this run is killed, it tells the next one which files are ours.
        self._remove(self._earlier)
        for name in *OVERVIEWS, _REPORT:
            (self.path / name).unlink(missing_ok=True)

    def write(self, report: Report) -> None:
        """Replaces what this object wrote before."""
        own = files_of_findings(report)
        changed = {
            name: content
            for name, content in own.items()
            if content != self._written.get(name)
            and (name != self._replayed or self._is_ours(name, content))
        }
        files = {_REPORT: json_files.encoded(report), **overviews(report), **changed}
        files = self._without_unsealed(files)
        self._require_ours(files)
        # These go first too, since the new report no longer says that they are ours.
        self._remove({name: old for name, old in self._written.items() if old != own.get(name)})
        self._replace(files)
        self._written = own

    def write_again(self, report: Report) -> None:
        """Writes everything that is made from the report.

        A case that is there may have been edited.
        """
        files = overviews(report) | {
            name: content
            for name, content in files_of_findings(report).items()
            if content and not (name.startswith("cases/") and os.path.lexists(self.path / name))
        }
        files = self._without_unsealed(files)
        self._require_ours(files, f"copy {_REPORT} into another folder, and give that one")
        self._replace(files)
        add_to_step_summary(report)

    def _without_unsealed(self, files: dict[str, bytes]) -> dict[str, bytes]:
        """A bug report of an earlier release may hold someone's notes, and must not stop a run."""
        kept = [
            name
            for name, new in files.items()
            if name.startswith("findings/")
            and is_unsealed_bug_report(name, self._read(name) or b"")
            and not self._is_ours(name, new)
        ]
        for name in kept:
            advice = "someone may have edited it; delete it to get a new one"
            say(printable(f"Keeping {self.path / name} of an earlier release, since {advice}"))
        return {name: new for name, new in files.items() if name not in kept}

    def _require_ours(
        self, files: Mapping[str, bytes | None], remedy: str = "give another --out"
    ) -> None:
        """`files` has the new contents of each, if they are known yet."""
        taken = [name for name, content in files.items() if not self._is_ours(name, content)]
        taken += [
            name
            for name in ("cases", "findings")
            if os.path.lexists(self.path / name) and not (self.path / name).is_dir()
        ]
        if taken:
            raise UsageError(
                f"will not replace {', '.join(str(self.path / name) for name in taken)}, which "
                f"shardproof did not write or someone has edited; move it away, or {remedy}"
            )

    def _is_ours(self, name: str, new: bytes | None) -> bool:
        """A name that is free is ours too."""
        if not os.path.lexists(self.path / name):
            return True
        if (content := self._read(name)) is None:
            return False
        if name == _REPORT:
            return _is_report(content)
        return is_unedited(name, content, [new, self._written.get(name), self._earlier.get(name)])

    def _read(self, name: str) -> bytes | None:
        """Returns None for what cannot be a file of shardproof's, such as a link."""
        path = self.path / name
        with suppress(OSError):
            if path.is_file() and not path.is_symlink():
                return path.read_bytes() if path.stat().st_size <= MAX_REPORT_BYTES else None
        return None

    def _replace(self, files: dict[str, bytes]) -> None:
        try:
            json_files.replace_all({self.path / name: content for name, content in files.items()})
        except OSError as error:
            raise UsageError(f"cannot write in {self.path} (--out): {error.strerror}") from None

    def _remove(self, files: dict[str, bytes]) -> None:
        """Removes those of the files that no one has edited."""
        for name, written in files.items():
            content = self._read(name)
            if name != self._replayed and content and is_unedited(name, content, [written]):
                with suppress(OSError):
                    (self.path / name).unlink()
                    (self.path / name).parent.rmdir()  # Only if that was its last file.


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


@contextmanager
def claimed_folder(
    path: Path, unfinished: Report, but: Path | None = None
) -> Iterator[ReportFolder]:
    """Takes the folder over. From here on it describes this run, whatever becomes of that.

    Call it before the slow imports, so that no old verdict stays. `but` is a case being replayed.
    """
    with locked_folder(path) as folder:
        folder.clear(but)
        folder.write(unfinished)
        yield folder


def withdraw_pass(path: Path, reason: str) -> None:
    """Replaces an earlier pass, which must not stand in for a run whose settings are refused.

    Any other report stays, so that a mistyped flag loses no finding.
    """
    with suppress(UsageError, OSError):
        if (earlier := read_report(path)).verdict == "holds":
            refused = empty_report(earlier.system, earlier.environment, 0, reason)
            with locked_folder(path) as folder:
                folder.clear()
                folder.write(refused)


def _is_report(content: bytes) -> bool:
    """Recognises a report even if it is of a later release, which this one cannot read."""
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys() >= _REPORT_FIELDS
