"""Runs the user's training command, and records what it does in its folder."""

import copy
import errno
import os
import re
import select
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from shardproof._core.progress import activity, show_status
from shardproof._core.redaction import Secrets
from shardproof._core.scratch import remove_folder
from shardproof._processes.gate import FileOperation, Gate, gate_variables
from shardproof._processes.launcher import temporary_parent
from shardproof._processes.preload import compile_library, find_compiler
from shardproof._processes.process import Process, tail
from shardproof._resume.folders import Stamps, changed_files, copy_folder, move_folder, stamps_of

_GRACE_SECONDS = 5
_MOST_LOG_BYTES = 4 << 20
_FULL_BYTES = 1 << 16  # A disk with less room counts as full.
_ERROR_LINE = re.compile(
    r"(?m)^(?:\[\w+\]: ?)*\s*([\w.]*(?:Error|Exception): (?!CheckpointException).*)"
)
_PLACEHOLDER = re.compile(r"\{(dir|steps|ranks|checkpoint)\}")


class DiskFull(Exception):
    """Nothing that the job did then says anything about it."""


class Stop(NamedTuple):
    """A folder from which the job can resume."""

    words: str
    folder: Path
    files: Set[str]  # Those that the save wrote.
    checkpoint: str = ""  # What `{checkpoint}` stands for, within the folder.
    build: Callable[[Path], object] | None = None  # If so, it makes the folder when it is needed.

    def copy_to(self, target: Path) -> None:
        if self.build:
            self.build(target)
        else:
            copy_folder(self.folder, target)


@dataclass
class CommandRun:
    """Says what came of running the command once."""

    folder: Path  # What it left in its folder.
    start: Stop | None
    began_with: Stamps
    words: list[str]
    steps: int  # What it was given for `{steps}`.
    status: int | None = None  # None if shardproof ended it.
    is_overdue: bool = False
    is_gated: bool = False  # Whether the job's file operations are seen, in this run or before.
    seconds: float = 0
    output: str = ""  # The end of it.
    error: str = ""  # The line that says why it failed.
    operations: list[FileOperation] = field(default_factory=list)  # Those that change something.
    read: set[str] = field(default_factory=set)  # Of the files that it started with.
    operations_before_reading: int = 0  # The first of those.
    appended: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)  # The files that are new or changed.

    @property
    def may_have_opened_its_save(self) -> bool:
        return not (self.is_gated and self.start and self.read.isdisjoint(self.start.files))

    @property
    def failure(self) -> str | None:
        if self.is_overdue:
            return f"had not ended after {self.seconds:.0f} s (--hang-limit)"
        # A launch script that ends with `kill 0` dies of its own signal. What it left still counts.
        has_failed = self.status and self.status != 128 + signal.SIGTERM
        return f"exited with status {self.status}" if has_failed else None


class Follower:
    """Follows a run as it goes on. These defaults let it run to its end."""

    patience = 0.03  # It is asked at least so often whether it wants to stop.
    fills_the_disk = False  # If so, a job that finds no space says nothing about the real disk.

    def variables(self) -> dict[str, str]:
        return {}

    def at_the_start(self) -> None:
        """It is called when the job's folder is ready."""

    def at_the_end(self) -> None:
        """It is called when the job has ended, while its folder is still in its place."""

    def hear(self, log: Path) -> None:
        """It is called then with the file that has the job's output."""

    def before(self, operation: FileOperation, run: CommandRun) -> None:
        """It is called while an operation that changes something is held."""

    def answer(self, operation: FileOperation, gate: Gate) -> None:
        """It is called next, and also for the sync of a file that it does not name."""
        gate.let_through()

    def wants_to_stop(self, run: CommandRun) -> bool:
        return False

    def bell(self) -> AbstractContextManager[int | None]:
        """Gives a pipe that becomes readable when the follower has news."""
        return nullcontext()


class Command:
    def __init__(
        self, first: Sequence[str], resumed: Sequence[str], scratch: Path, folder: Path
    ) -> None:
        """Every run gets the same `folder`, since a checkpoint may record where it was saved."""
        self.hang_limit = 0.0
        self.scratch = scratch
        self.folder = folder
        self.first, self.resumed = list(first), list(resumed)
        self.secrets = Secrets([*first, *resumed])
        self.variables = dict(os.environ)
        self._gate_address = scratch / "gate"
        self._has_seen_a_write = False
        self.end_helpers: Callable[[], None] = lambda: None  # Processes that it did not start.
        self.is_abandoned: Callable[[], bool] = lambda: False  # Another thread may say so.
        self._numbers: Iterator[int] = count(1)
        self._started: list[int] = []  # Its copies share these two.

    @property
    def sockets(self) -> Path:
        """A folder whose path is short enough for them."""
        return self._gate_address.parent

    @property
    def runs(self) -> int:
        return len(self._started)

    def varied(self, variables: dict[str, str], lane: int) -> "Command":
        """Returns a copy. That of each lane has its own folder, so that they can run at once."""
        other = copy.copy(self)
        other.variables = self.variables | variables
        if lane:
            other.folder = self.scratch / f"job-{lane}"
            other._gate_address = self._gate_address.with_name(f"gate-{lane}")
            other.variables |= gate_variables(other._gate_address, other.folder)
        return other

    def open_gate(self, cleanup: ExitStack) -> None:
        """Its socket needs a short path, and its library one with no space in it."""
        folder = tempfile.TemporaryDirectory(prefix="shardproof", dir=temporary_parent())
        own = Path(cleanup.enter_context(folder))
        self._gate_address = own / "gate"
        if find_compiler():
            libraries = [os.environ.get("LD_PRELOAD"), str(compile_library("gate", own))]
            self.variables["LD_PRELOAD"] = ":".join(filter(None, libraries))
            self.variables |= gate_variables(self._gate_address, self.folder)

    def takes(self, placeholder: str) -> bool:
        return any(placeholder in word for word in [*self.first, *self.resumed])

    def run(
        self,
        purpose: str,
        steps: int,
        ranks: int,
        start: Stop | None = None,
        follower: Follower | None = None,
        hang_limit: float | None = None,
    ) -> CommandRun:
        """The job's folder is empty at first, or a copy of that of `start`.

        A run with no `purpose` is one of many, and is not announced.
        """
        self._started.append(number := next(self._numbers))
        follower = follower or Follower()
        if purpose:
            show_status(status := f"Run {number}: {purpose}", line=status)
        remove_folder(self.folder)  # A run that was given up has left its files.
        if start:
            start.copy_to(self.folder)
        self.folder.mkdir(exist_ok=True)
        checkpoint = self.folder / (start.checkpoint if start else "")
        values = {"dir": self.folder, "steps": steps, "ranks": ranks, "checkpoint": checkpoint}
        words = [
            _PLACEHOLDER.sub(lambda match: str(values[match[1]]), word)
            for word in (self.resumed if start else self.first)
        ]
        before = stamps_of(self.folder)
        run = CommandRun(self.scratch / f"run-{number}", start, before, words, steps)
        log = run.folder.with_suffix(".log")
        with activity(f"run {number}"):
            follower.at_the_start()
            try:
                self._follow(run, log, follower, hang_limit or self.hang_limit)
            finally:
                self.end_helpers()
            follower.at_the_end()
            follower.hear(log)
        run.output = tail(log, self.secrets)
        if run.status:  # A launcher's own report can push the cause out of the end.
            run.error = _printed_error(tail(log, self.secrets, _MOST_LOG_BYTES // 64))
        log.unlink(missing_ok=True)
        room = min(shutil.disk_usage(each).free for each in (self.scratch, self.folder.parent))
        says_full = os.strerror(errno.ENOSPC) in run.output and not follower.fills_the_disk
        if room < _FULL_BYTES or says_full:
            raise DiskFull
        self.folder.mkdir(exist_ok=True)
        self._has_seen_a_write |= any(each.kind == "write" for each in run.operations)
        run.is_gated = self._has_seen_a_write
        run.read &= before.keys()
        run.written = changed_files(before, stamps_of(self.folder))
        move_folder(self.folder, run.folder)
        return run

    def _follow(self, run: CommandRun, log: Path, follower: Follower, hang_limit: float) -> None:
        started, changed = time.monotonic(), set[str]()
        variables = self.variables | follower.variables()
        with (
            Gate(self._gate_address) as gate,
            follower.bell() as bell,
            Process(run.words, variables, log, is_supervised=True) as process,
        ):
            while (status := process.status()) is None and not run.is_overdue:
                if operation := _next_operation(gate, bell, follower.patience):
                    operation = operation._replace(path=os.path.normpath(operation.path))
                    if operation.kind == "full" and not follower.fills_the_disk:
                        raise DiskFull
                    if operation.kind.startswith("sync-"):
                        follower.answer(operation, gate)
                    elif self._note(operation, run, changed):
                        follower.before(operation, run)
                        follower.answer(operation, gate)
                    else:
                        gate.let_through()
                else:
                    _shorten(log)
                if self.is_abandoned() or follower.wants_to_stop(run):
                    _end_gently(process, gate)
                    break
                run.is_overdue = time.monotonic() - started > hang_limit
            run.status = status
        run.seconds = time.monotonic() - started

    def _note(self, operation: FileOperation, run: CommandRun, changed: set[str]) -> bool:
        """Records the operation, and says whether it changes something."""
        kind, path = operation.kind, operation.path
        if kind in ("read", "update") and path not in changed:
            if not run.read and (run.start and path in run.start.files):
                run.operations_before_reading = len(run.operations)
            run.read.add(path)
        if kind in ("read", "full") or (kind == "mkdir" and (self.folder / path).exists()):
            return False
        if kind == "append":
            run.appended.add(path)
        if kind in ("open", "write", "rename"):
            changed.add(path)
        run.operations.append(operation)
        return True


def _next_operation(gate: Gate, bell: int | None, patience: float) -> FileOperation | None:
    waiter = select.poll()
    for each in filter(None, [gate.fileno(), bell]):
        waiter.register(each, select.POLLIN)
    ready = dict(waiter.poll(1000 * patience))
    if bell and bell in ready:
        os.read(bell, 1 << 16)
    return gate.next_operation(0)


def _end_gently(process: Process, gate: Gate) -> None:
    """A launcher needs a moment to end its ranks on other hosts, and to remove its own files."""
    process.terminate(0)
    deadline = time.monotonic() + _GRACE_SECONDS
    while process.status() is None and time.monotonic() < deadline:
        if gate.next_operation(0.003):
            gate.let_through()


def _printed_error(output: str) -> str:
    """Returns the first error after a traceback, or else the last line."""
    match = _ERROR_LINE.search(output, max(0, output.find("Traceback")))
    return match[1] if match else "".join(output.splitlines()[-1:])


def _shorten(log: Path) -> None:
    """Only its end is shown. The job appends to it, so it can be cut meanwhile."""
    if log.stat().st_size > _MOST_LOG_BYTES:
        with log.open("r+b") as file:
            file.seek(-_MOST_LOG_BYTES // 64, os.SEEK_END)
            end = file.read(_MOST_LOG_BYTES // 32)
            file.truncate(0)
        with log.open("ab") as file:
            file.write(end)
