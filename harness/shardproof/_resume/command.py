"""Runs the user's training command, and watches what it does to its folder."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from shardproof._core.progress import activity, say
from shardproof._core.redaction import Secrets
from shardproof._files.reading import NO_STATE
from shardproof._processes.gate import FileOperation, Gate, gate_variables
from shardproof._processes.launcher import temporary_parent
from shardproof._processes.preload import compile_library, find_compiler
from shardproof._processes.process import Process, tail

_LOOK_SECONDS = 0.05


# It is called with the operations so far, while the last one waits. True kills the job.
Watcher = Callable[[Sequence[FileOperation]], bool]


@dataclass
class CommandRun:
    """Says what came of running the command once."""

    folder: Path  # What it left in its folder.
    status: int | None = None  # None if shardproof ended it.
    is_overdue: bool = False
    seconds: float = 0
    output: str = ""  # The end of it.
    operations: list[FileOperation] = field(default_factory=list)
    written: set[Path] = field(default_factory=set)  # The files that are new or changed.

    @property
    def failure(self) -> str | None:
        if self.is_overdue:
            return f"had not ended after {self.seconds:.0f} s (--hang-limit)"
        return f"exited with status {self.status}" if self.status else None


class Command:
    def __init__(self, words: Sequence[str], scratch: Path, cleanup: ExitStack) -> None:
        self.runs = 0
        self.hang_limit = 0.0
        # Every run gets the same path, since a checkpoint may record where it was saved.
        self.folder = scratch / "job"
        self._words = words
        self._scratch = scratch
        self._variables = dict(os.environ)
        folder = tempfile.TemporaryDirectory(prefix="shardproof", dir=temporary_parent())
        own = Path(cleanup.enter_context(folder))
        self._gate_address = own / "gate"
        if find_compiler():
            libraries = [os.environ.get("LD_PRELOAD"), str(compile_library("gate", own))]
            self._variables["LD_PRELOAD"] = ":".join(filter(None, libraries))
            self._variables |= gate_variables(self._gate_address, self.folder)

    def run(
        self,
        purpose: str,
        steps: int,
        ranks: int,
        start: Path | None = None,
        watcher: Watcher = lambda _: False,
    ) -> CommandRun:
        """The job's folder is empty at first, or a copy of `start`."""
        self.runs += 1
        say(f"Run {self.runs}: {purpose}")
        if start:
            copy_folder(start, self.folder)
        self.folder.mkdir(exist_ok=True)
        values = {"dir": self.folder, "steps": steps, "ranks": ranks}
        words = [
            re.sub(r"\{(dir|steps|ranks)\}", lambda x: str(values[x[1]]), x) for x in self._words
        ]
        run, before = CommandRun(self._scratch / f"run-{self.runs}"), _stamps(self.folder)
        log = run.folder.with_suffix(".log")
        with activity(f"run {self.runs}"):
            self._watch(words, log, run, watcher)
        run.output = tail(log, Secrets(self._words))
        self.folder.mkdir(exist_ok=True)
        changed = (
            path for path, stamp in _stamps(self.folder).items() if before.get(path) != stamp
        )
        run.written = {run.folder / path for path in changed}
        self.folder.rename(run.folder)
        return run

    def _watch(self, words: list[str], log: Path, run: CommandRun, watcher: Watcher) -> None:
        started = time.monotonic()
        with (
            Gate(self._gate_address) as gate,
            Process(words, self._variables, log, is_supervised=True) as process,
        ):
            while process.status() is None and not run.is_overdue:
                if operation := gate.next_operation(_LOOK_SECONDS):
                    if self._note(operation, run) and watcher(run.operations):
                        break  # The job ends while the operation is still held.
                    gate.let_through()
                run.is_overdue = time.monotonic() - started > self.hang_limit
            run.status = process.status()
        run.seconds = time.monotonic() - started

    def _note(self, operation: FileOperation, run: CommandRun) -> bool:
        """Records the operation if it changes something that may be state, and says so."""
        path = Path(os.path.normpath(operation.path))
        is_idle = operation.kind == "mkdir" and (self.folder / path).exists()
        if is_idle or any(map(NO_STATE.fullmatch, path.parts)):
            return False
        run.operations.append(operation._replace(path=str(path)))
        return True


def copy_folder(source: Path, target: Path) -> Path:
    def special(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [x.name for x in paths if not (x.is_symlink() or x.is_file() or x.is_dir())]

    return Path(shutil.copytree(source, target, symlinks=True, ignore=special))


def _stamps(folder: Path) -> dict[Path, tuple[int, ...]]:
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    statuses = {path.relative_to(folder): path.lstat() for path in files}
    return {path: (x.st_ino, x.st_size, x.st_mtime_ns) for path, x in statuses.items()}
