"""Keeps the folder of a job that cannot be watched as it was between its first two saves.

Where that is becomes clear only later. So before each operation that makes, moves or removes a
file, the folder is listed and each finished file that is new is copied. Any of those moments can
then be rebuilt. Going by the folder also shows what the gate misses, such as a bare system call.
"""

import os
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from shardproof._core.scratch import remove_folder
from shardproof._processes.gate import FileOperation
from shardproof._resume.by_files.cuts import Cut, MadeFile, first_cut
from shardproof._resume.command import CommandRun, Follower, Stop
from shardproof._resume.folders import Stamp, is_text, stamps_of
from shardproof._resume.job import ResumedJob

_REARRANGING = ("open", "update", "mkdir", "rename", "link", "unlink", "rmdir")
_MOST_FILES = 2000
_ENOUGH_SAVES = 4


@dataclass(eq=False)
class _Version:
    """The content of a file, until it is written again."""

    path: str
    stamp: Stamp
    copy: Path


class _Moment(NamedTuple):
    files: dict[str, _Version]
    folders: list[str]
    unfinished: dict[str, int]  # The sizes of the files that were open or being appended to.


class FirstSave(NamedTuple):
    stop: Stop
    cut: Cut


class SaveRecorder(Follower):
    def __init__(self, job: ResumedJob, known: Collection[str] = ()) -> None:
        self.held_open: set[str] = set()  # While another file was made, as a log is.
        self.once: set[str] = (
            set()
        )  # The files that were made before the first save, and not again.
        self._job, self._known = job, known
        self._store = Path(tempfile.mkdtemp(prefix="versions-", dir=job.command.scratch))
        self._made: list[_Version] = []
        self._moments: list[_Moment] = []
        self._kinds: dict[str, str] = {}  # Of the operation that last opened each path.
        self._written: set[str] = set()  # Since the last moment. Times are too coarse to show it.
        self._writers: set[int] = set()
        self._next_look = _ENOUGH_SAVES
        self._is_done = False

    def before(self, operation: FileOperation, run: CommandRun) -> None:
        kind, path, process, _ = operation
        if not self._is_done and (kind in _REARRANGING or not self._moments):
            self._record(self._job.command.folder, run)
            self._is_done = len(self._made) > _MOST_FILES or self._has_enough()
        self._writers.add(process)
        if kind == "write":
            self._written.add(path)
        elif kind in ("open", "update"):
            self._kinds[path] = kind

    def first_save(self, run: CommandRun) -> FirstSave | None:
        """Returns it if the run made another after it."""
        try:
            if self._moments and not self._is_done:
                self._record(run.folder, run)
            cut = self._cut()
            return cut and self._rebuilt(cut, run)
        finally:
            remove_folder(self._store)

    def _cut(self) -> Cut | None:
        files = [MadeFile(each.path, each.stamp.size) for each in self._made]
        return first_cut(files, self._job.plan.total, self._known)

    def _has_enough(self) -> bool:
        if len(self._made) < self._next_look:
            return False
        self._next_look = len(self._made) * 5 // 4 + 1
        cut = self._cut()
        main = cut and next(each for each in self._made if each.path == cut.main)
        # A text that recurs may be a record of progress, between two saves that have yet to come.
        return bool(cut and main and cut.saves >= _ENOUGH_SAVES and not is_text(main.copy))

    def _record(self, folder: Path, run: CommandRun) -> None:
        stamps, held = stamps_of(folder), self._open_files() | run.appended
        earlier = self._moments[-1].files if self._moments else {}
        moved = {x.stamp: x for path, x in earlier.items() if stamps.get(path) != x.stamp}
        files, unfinished = {}, {}
        for path, stamp in sorted(stamps.items(), key=lambda item: item[1].modified):
            old = earlier.get(path)
            if stamp.is_folder:
                continue
            if path in held:
                unfinished[path] = stamp.size
            elif (
                path not in self._written
                and old
                and old.stamp[1:] == stamp[1:]
                and stamp not in moved
            ):
                files[path] = old
            elif path not in self._written and stamp in moved:
                files[path], moved[stamp].path = moved[stamp], path
            else:
                with suppress(FileNotFoundError):  # Another rank has moved it meanwhile.
                    files[path] = self._new_version(folder, path, stamp, old)
        self._written &= held
        if self._moments:
            self.held_open |= unfinished.keys() & self._moments[-1].unfinished.keys()
        folders = [path for path, each in stamps.items() if each.is_folder]
        self._moments.append(_Moment(files, folders, unfinished))

    def _new_version(self, folder: Path, path: str, stamp: Stamp, old: _Version | None) -> _Version:
        version = _Version(path, stamp, self._store / os.urandom(8).hex())
        shutil.copy2(folder / path, version.copy, follow_symlinks=False)
        if old in self._made and self._kinds.get(path) == "update":  # As HDF5 adds to its file.
            self._made[self._made.index(old)] = version
        elif self._moments:  # Otherwise the run started with it.
            self._made.append(version)
        return version

    def _open_files(self) -> set[str]:
        start, paths = f"{self._job.command.folder}/", set()
        for process in list(self._writers):
            try:
                files = psutil.Process(process).open_files()
            except psutil.Error:
                self._writers.remove(process)
                continue
            paths |= {
                x.path.removeprefix(start) for x in files if x.flags & (os.O_WRONLY | os.O_RDWR)
            }
        return paths

    def _first_moment_with(self, versions: list[_Version]) -> _Moment | None:
        """Each has had its last name by then. A temporary one may be gone again.

        What comes later belongs to the next save, even the removal of this one.
        """
        awaited = set(versions)
        for moment in self._moments:
            awaited -= {each for path, each in moment.files.items() if each.path == path}
            if not awaited:
                return moment
        return None

    def _rebuilt(self, cut: Cut, run: CommandRun) -> FirstSave | None:
        made = [each for each in self._made[: cut.at] if each.path in cut.kinds]
        moment = self._first_moment_with(made)
        logs = self.held_open | run.appended
        if not moment or not all(
            x in logs and (run.folder / x).is_file() for x in moment.unfinished
        ):
            return None
        folder = self._job.command.scratch / f"save-{self._job.command.runs}"
        for path in ["", *moment.folders]:
            (folder / path).mkdir()
        for path, version in moment.files.items():
            shutil.copy2(version.copy, folder / path, follow_symlinks=False)
        for path, size in moment.unfinished.items():
            os.truncate(shutil.copy2(run.folder / path, folder / path), size)
        files = {path for path, each in moment.files.items() if each in self._made}
        self.once = files - cut.kinds.keys()
        return FirstSave(self._job.stop("save 1", folder, files - self.once), cut)
