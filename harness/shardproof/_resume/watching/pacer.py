"""Keeps the ranks of one watched run in step, and notices when they have finished writing.

Each rank waits as it enters a step. When all are there, nothing is being written, so whatever has
changed in the folder since the last step is complete. A subclass decides what that means, when the
ranks look at their state, and when they stop.
"""

import tempfile
import textwrap
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardproof._observer.records import GO, LOOK, SETTLE, STOP, Arrival, Step
from shardproof._processes.gate import FileOperation
from shardproof._resume.command import Command, CommandRun, Follower
from shardproof._resume.folders import Stamps, changed_files, is_text, stamps_of
from shardproof._resume.watching.channel import Observers, Peer
from shardproof._resume.watching.injection import observer_variables
from shardproof._resume.watching.timeline import Moment, Timeline, trained_size

_QUIET_SECONDS = 0.02
_FIRST_PATIENCE, _LEAST_PATIENCE, _PATIENCE_FOR_A_RANK = 2.0, 0.1, 120


class CannotWatch(Exception):
    """Its text says why."""


@dataclass
class _Scan:
    stamps: Stamps = field(default_factory=dict)
    time: float = 0


class Pacer(Follower, ABC):
    def __init__(self, command: Command, first: int) -> None:
        """`first` is the step that the run should begin with, in a job that never stopped."""
        self.timeline = Timeline()
        self.exit: Moment = {}
        self.size = 1
        self.logs: set[str] = set()  # The files that stay open while the ranks wait.
        self.peers = Observers(Path(tempfile.mkdtemp(prefix="channel-", dir=command.scratch)))
        self._command, self._folder, self._first = command, command.folder, first
        self._seen: Stamps | None = None  # As of the last step.
        self._written: set[str] = set()  # Since then. A file's time may be too coarse to show it.
        self._scan = _Scan()
        self._patience = _FIRST_PATIENCE

    @property
    def has_arrivals(self) -> bool:
        return any(peer.step for peer in self.peers)

    @property
    def reached(self) -> int:
        """The last step that a rank came to, whether or not it took it."""
        return max((peer.step for peer in self.peers), default=0) + self._first - 1

    @property
    def have_all_exited(self) -> bool:
        return sum(each.has_exited for each in self.peers) == self.size

    @property
    def how_far(self) -> str:
        """Says where a run that has failed had come to."""
        return f": it fails in or after step {self.reached}" if self.has_arrivals else ""

    def variables(self) -> dict[str, str]:
        return observer_variables(self._command, self.peers.folder)

    def bell(self) -> AbstractContextManager[int | None]:
        return self.peers.bell()

    def before(self, operation: FileOperation, run: CommandRun) -> None:
        if operation.kind == "write":
            self._written.add(operation.path)

    def wants_to_stop(self, run: CommandRun) -> bool:
        self._listen()
        peers = [each for each in self.peers if each.step and not each.has_exited]
        waiting = [each for each in peers if each.waiting]
        if not waiting or any(each.is_settling for each in peers):
            return False
        has_all = sum(bool(each.step) for each in self.peers) >= self.size
        slowest = min(each.step for each in peers) if has_all else 0
        if not (here := [each for each in waiting if each.step == slowest]):
            self._release_early(waiting, slowest)
            return False
        step = slowest + self._first - 1
        is_together = all(each.step == slowest for each in peers)
        if is_together and not self._has_settled(step, here, run):
            return False
        answer = self._answer_at(step)
        for peer in waiting if answer == STOP else here:
            peer.answer(answer)
        return answer == STOP

    def finish(self, run: CommandRun) -> set[str]:
        """Takes the last messages. Returns the files that were written since the last entry."""
        self._listen()
        now = stamps_of(run.folder)
        # A move to another file system gives each file a new inode.
        seen = {
            k: v._replace(inode=now[k].inode) for k, v in (self._seen or {}).items() if k in now
        }
        written = changed_files(seen, now) | (self._written & now.keys())
        return written - self.logs - run.appended

    def _listen(self) -> None:
        for peer, kind, content in self.peers.messages():
            self._hear(peer, kind, content)

    def _hear(self, peer: Peer, kind: str, content: Any) -> None:
        if kind == "failure":
            raise CannotWatch(f"the observer failed with {textwrap.shorten(content, 200)}")
        if kind == "arrival":
            peer.arrive(arrival := Arrival(*content))
            self.size = arrival.size
            if any(x is not peer and x.rank == peer.rank for x in self.peers):
                raise CannotWatch(f"two processes train as rank {peer.rank}")
            return
        if kind == "ending":
            peer.has_exited = True
            peer.answer(LOOK if self._looks_at_exit() else GO)
            return
        assert peer.rank is not None
        step = Step.read(content)
        step = step._replace(number=step.number + self._first - 1)
        if kind == "exit":
            self.exit[peer.rank] = step
            return
        self.timeline.add(peer.rank, step)

    def _release_early(self, waiting: list[Peer], slowest: int) -> None:
        """In a pipeline, a rank enters a step only after another has begun it."""
        for peer in waiting:
            waited = time.monotonic() - peer.since
            if peer.step == slowest + 1 and (waited > self._patience or not slowest):
                peer.answer(LOOK)  # The others may yet turn out to have saved.
                self._patience = max(_LEAST_PATIENCE, self._patience * (0.7 if slowest else 1))
            elif not slowest and waited > _PATIENCE_FOR_A_RANK:
                raise CannotWatch("some of its ranks were not seen to train")

    def _has_settled(self, step: int, here: list[Peer], run: CommandRun) -> bool:
        """Tells whether nothing is being written any more. If so, it notes any save."""
        now = stamps_of(self._folder)
        seen = now if self._seen is None else self._seen
        written = self._written & now.keys() if self._seen is not None else set()
        files = (changed_files(seen, now) | written) - self.logs - run.appended
        has_new_folder = any(each.is_folder and path not in seen for path, each in now.items())
        if has_new_folder or any(self._may_hold_weights(path, now) for path in files):
            if unsettled := [x for x in here if x.waiting and x.waiting.open_files is None]:
                for peer in unsettled:
                    peer.answer(SETTLE)
                self._scan = _Scan()
                return False
            if now != self._scan.stamps:
                self._scan = _Scan(now, time.monotonic())
            if time.monotonic() - self._scan.time < _QUIET_SECONDS:
                return False
            held = {x for peer in here if peer.waiting for x in peer.waiting.open_files or ()}
            self.logs |= {path for path in files if str(self._folder / path) in held}
            self._note_save(step, files - self.logs, run)
        self._seen, self._written = now, set()
        return True

    def _may_hold_weights(self, path: str, stamps: Stamps) -> bool:
        """A short text is a log. It is not worth waiting for."""
        is_short = stamps[path].size < trained_size(self.timeline) // 4
        return not (is_short and is_text(self._folder / path))

    @abstractmethod
    def _note_save(self, step: int, files: set[str], run: CommandRun) -> None:
        """Takes the files that were written before the ranks entered the step."""

    @abstractmethod
    def _answer_at(self, step: int) -> str:
        """Returns GO, LOOK or STOP."""

    @abstractmethod
    def _looks_at_exit(self) -> bool: ...
