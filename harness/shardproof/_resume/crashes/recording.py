"""Follows one run of the job, records its file operations, and lets a fault strike it."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from shardproof._observer.records import LOOK, STOP
from shardproof._processes.gate import FileOperation, Gate, HeldCall
from shardproof._processes.process import tail
from shardproof._resume.command import Command, CommandRun, Follower
from shardproof._resume.crashes.faults import LiveFault, NoticeInAStep
from shardproof._resume.crashes.points import JobRanks, SavePoint
from shardproof._resume.crashes.recorder import WRITING, FolderRecorder
from shardproof._resume.crashes.tree import RecordedOperation
from shardproof._resume.folders import kind_of
from shardproof._resume.watching.channel import Peer
from shardproof._resume.watching.pacer import Pacer
from shardproof._resume.watching.timeline import Moment, Timeline

_MOST_OUTPUT = 1 << 22
_WORD = re.compile(r"\b[A-Za-z]{4,}\b")
_NEEDING_NO_SPACE = ("rename", "unlink", "rmdir", "truncate", "sync")


@dataclass
class RecordedSave:
    places: range  # Of the operations since the save before it.
    progress: int  # What a job that resumes from it has done: so many steps, or else saves.
    checkpoint: str  # What `{checkpoint}` stands for.
    count: int  # The value of `{steps}` with which a job makes it.
    is_complete: bool = True


@dataclass(eq=False)
class Recording:
    fault: LiveFault
    operations: list[RecordedOperation]
    run: CommandRun
    points: list[tuple[int, SavePoint]]  # Each with the count of operations before it.
    saves: list[RecordedSave] = field(default_factory=list)
    timeline: Timeline = field(default_factory=Timeline)
    at_exit: Moment = field(default_factory=dict)  # If every rank looked as it ended.
    origin: "Recording | None" = None  # The one from whose folder this run started.
    last_checkpoint: str = ""  # What `{checkpoint}` would stand for, among all that it wrote.
    vocabulary: set[str] = field(default_factory=set)  # The words of its output and its logs.
    struck_at: int = 0  # The count of operations before the fault.
    has_carried_on: bool = False  # Whether it trained on or ended well, after the fault.

    @property
    def has_saved_on_notice(self) -> bool:
        later = self.operations[self.struck_at :]
        return isinstance(self.fault, NoticeInAStep) and any(x.kind == "write" for x in later)

    def add_unfinished_save(self, begins: int, like: RecordedSave) -> None:
        """It takes the rest of the operations, and is never known to be complete."""
        # A fault may have left only a temporary file, from which no one would resume.
        is_named = kind_of(self.last_checkpoint) == kind_of(like.checkpoint) and self.origin
        checkpoint = self.last_checkpoint if is_named else like.checkpoint
        places = range(begins, len(self.operations))
        self.saves.append(replace(like, places=places, checkpoint=checkpoint, is_complete=False))

    def progress_before(self, point: int) -> int:
        """Returns that of the last save that was complete by then."""
        return max(
            (x.progress for x in self.saves if x.is_complete and x.places.stop <= point), default=0
        )

    def prunes(self, save: RecordedSave) -> bool:
        return prunes(self.operations, save.places)


def prunes(operations: Sequence[RecordedOperation], places: range) -> bool:
    """Tells whether these operations remove something that was there before them."""
    older = {each.node for each in operations[: places.start] if each.kind == "write"}
    changes = (operations[at].changes[0] for at in places)
    return any(x.kind == "name" and not x.new and x.node in older for x in changes)


class EveryStep(Pacer):
    """The ranks look at their state in each step, since any of them may come to be saved."""

    def __init__(self, command: Command, first: int) -> None:
        super().__init__(command, first)
        self.on_save: Callable[[int, set[str], CommandRun], None] = lambda *_: None
        self.is_over: Callable[[int], bool] = lambda step: step > first
        self.skips_settling: Callable[[int], bool] = lambda _: False
        self.is_writing: Callable[[], bool] = lambda: False

    def _has_settled(self, step: int, here: list[Peer], run: CommandRun) -> bool:
        if self.skips_settling(step):
            return True
        return not self.is_writing() and super()._has_settled(step, here, run)

    def _note_save(self, step: int, files: set[str], run: CommandRun) -> None:
        self.on_save(step, files, run)

    def _answer_at(self, step: int) -> str:
        return STOP if self.is_over(step) else LOOK

    def _looks_at_exit(self) -> bool:
        return True


class _Waiting(NamedTuple):
    operation: FileOperation
    call: HeldCall
    rank: int
    node: int | None  # That of an open file, which another rank may rename meanwhile.
    point: SavePoint | None  # None for what is no part of a save.


class RecordingFollower(Follower):
    patience = 0.005

    def __init__(
        self,
        recorder: FolderRecorder,
        fault: LiveFault,
        pacer: EveryStep | None,
        is_log: Callable[[str], bool],
    ) -> None:
        self.recorder, self.fault, self.pacer = recorder, fault, pacer
        self.points: list[tuple[int, SavePoint]] = []
        self.struck_at = self.struck_in = 0  # The count of operations, and the step.
        self.last_operation = sys.maxsize  # After the fault, the job is killed when it has so many.
        self.fills_the_disk = fault.kind == "disk-full"
        self._inner = pacer or Follower()
        self._ranks = JobRanks(pacer.peers if pacer else None)
        self._is_log = is_log
        self._waiting: list[_Waiting] = []
        self._counts: Counter[int] = Counter()
        self._last_paths: dict[int, str] = {}
        self._gate: Gate | None = None
        self._output = ""
        self._deadline: float | None = None
        self._has_stopped = self._has_gone_on = False
        if pacer:
            pacer.is_writing = lambda: bool(self._waiting)
            pacer.skips_settling = fault.keeps_training

    def variables(self) -> dict[str, str]:
        return self._inner.variables() | self.fault.variables()

    def at_the_start(self) -> None:
        self.recorder.begin()

    def bell(self) -> AbstractContextManager[int | None]:
        return self._inner.bell()

    def before(self, operation: FileOperation, run: CommandRun) -> None:
        self._inner.before(operation, run)

    def answer(self, operation: FileOperation, gate: Gate) -> None:
        self._gate, rank = gate, self._ranks.of(operation.process) or 0
        is_of_an_open_file = operation.kind in (*WRITING, "sync")
        node = self.recorder.node_at(operation.path) if is_of_an_open_file else None
        self._waiting.append(
            _Waiting(operation, gate.hold(), rank, node, self._point(operation, rank))
        )

    def wants_to_stop(self, run: CommandRun) -> bool:
        step = self.pacer.reached if self.pacer else 0
        for each in list(self._waiting):
            is_quiet = bool(self._gate and self._gate.is_quiet)
            if not (each.point and self.fault.holds(each.point, self._ranks, step, is_quiet)):
                self._perform(each, step)
        self._note_strike(step)
        is_killed = self._deadline is not None and time.monotonic() > self._deadline
        self._has_gone_on = (
            self.fault.has_struck and len(self.recorder.operations) >= self.last_operation
        )
        if self._inner.wants_to_stop(run) or is_killed or self._has_gone_on:
            self.at_the_end()
        return self._has_stopped

    def at_the_end(self) -> None:
        """What the job writes as shardproof ends it is not recorded."""
        if not self._has_stopped:
            self._has_stopped = True
            try:
                self.recorder.check()
            finally:
                for each in self._waiting:
                    each.call.let_through()

    def hear(self, log: Path) -> None:
        self._output = tail(log, size=_MOST_OUTPUT)

    def recording(self, run: CommandRun) -> Recording:
        made = Recording(self.fault, self.recorder.operations, run, self.points)
        if self.pacer:
            self.pacer.finish(run)
            made.timeline, at_exit = self.pacer.timeline, self.pacer.exit
            has_all = len(at_exit) == self.pacer.size and all(x.holders for x in at_exit.values())
            made.at_exit = at_exit if has_all else {}
        logs = [
            tail(run.folder / each, size=_MOST_OUTPUT) for each in run.written if self._is_log(each)
        ]
        made.vocabulary = {word for text in (self._output, *logs) for word in _WORD.findall(text)}
        has_stepped = self.pacer.reached > self.struck_in if self.pacer else self._has_gone_on
        made.struck_at, made.has_carried_on = self.struck_at, has_stepped or run.status == 0
        return made

    def _point(self, operation: FileOperation, rank: int) -> SavePoint | None:
        kind, path, process, is_background = operation
        has_begun = not self.pacer or self.pacer.has_arrivals
        if not has_begun or kind.startswith("sync-") or kind == "append" or self._is_log(path):
            return None
        self._counts[rank] += 1
        is_new_file = kind not in WRITING or self._last_paths.get(rank) != path
        self._last_paths[rank] = path
        is_background |= bool(self.pacer) and process not in self._ranks.trainers
        return SavePoint(rank, self._counts[rank], kind, path, process, is_background, is_new_file)

    def _perform(self, waiting: _Waiting, step: int) -> None:
        operation, call, rank, node, point = waiting
        is_full = bool(point and self.fault.strike(point, self._ranks))
        self._note_strike(step)
        self.points += [(len(self.recorder.operations), point)] if point else []
        if is_full and operation.kind not in _NEEDING_NO_SPACE:
            call.let_through(disk_is_full=True)
        else:
            self.recorder.perform(operation, call, rank, node)
        self._waiting.remove(waiting)

    def _note_strike(self, step: int) -> None:
        if self._deadline is None and self.fault.has_struck:
            self.struck_at, self.struck_in = len(self.recorder.operations), step
            self._deadline = time.monotonic() + self.fault.seconds
