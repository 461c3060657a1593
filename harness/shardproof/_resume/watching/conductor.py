"""Follows one watched run. It decides when the ranks look, which save is kept, and when they stop.

Each rank waits as it enters a step. When all are there, nothing is being written, so whatever has
changed in the folder since the last step is complete. If that is a save, the ranks summarise their
state and the folder is copied. So the copy and the summaries belong to one moment.
"""

import tempfile
import textwrap
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shardproof._observer.records import GO, LOOK, SETTLE, STOP, Arrival, Step
from shardproof._processes.gate import FileOperation
from shardproof._resume.command import CommandRun, Follower, Stop
from shardproof._resume.folders import Stamps, changed_files, is_text, stamps_of
from shardproof._resume.job import USUAL_STEPS, ResumedJob
from shardproof._resume.watching.channel import Observers, Peer
from shardproof._resume.watching.injection import observer_variables
from shardproof._resume.watching.keeping import SaveKeeper
from shardproof._resume.watching.saves import holds_weights, kinds_of, main_kind
from shardproof._resume.watching.timeline import Moment, Timeline, trained_size

MOST_STEPS = 5000  # Before a save.
# A state below both limits is looked at in each of so many steps after the start and after a save.
_SMALL_BYTES, _SMALL_COUNT, _CLOSE_STEPS = 32 << 20, 2000, 32
_QUIET_SECONDS = 0.02
_FIRST_PATIENCE, _LEAST_PATIENCE, _PATIENCE_FOR_A_RANK = 2.0, 0.1, 120


class CannotWatch(Exception):
    """Its text says why."""


@dataclass(frozen=True)
class WatchSchedule:
    """Steps are numbered as in a job that never stopped."""

    first: int = 1  # The step that the run should begin with.
    last: int = 0  # It goes on at least until it has taken this one.
    looks: frozenset[int] = frozenset()
    looks_until_saved: frozenset[int] = frozenset()
    looks_always: bool = False  # Until it has saved.
    save_by: int = 0  # It goes on until it has saved, but not past this step.
    is_last: bool = False  # Whether nothing is needed of it after its last step.
    unwanted_kinds: frozenset[str] = frozenset()  # A save must write a file of another kind.


class KeptSave(NamedTuple):
    step: int  # The one that the job entered next.
    stop: Stop
    operations: int  # How many the run had made by then.


@dataclass
class _Scan:
    stamps: Stamps = field(default_factory=dict)
    time: float = 0


class Conductor(Follower):
    def __init__(self, job: ResumedJob, schedule: WatchSchedule) -> None:
        self.timeline = Timeline()
        self.exit: Moment = {}
        self.save: KeptSave | None = None
        self.later_saves: list[int] = []  # The steps that it entered after them.
        self.size = 1
        self._job, self._schedule = job, schedule
        self._folder = job.command.folder
        self._peers = Observers(Path(tempfile.mkdtemp(prefix="channel-", dir=job.command.scratch)))
        self._keeper = SaveKeeper(self._folder)
        self._last = schedule.last
        self._looks_always = schedule.looks_always
        self._is_small = False
        self._seen: Stamps | None = None  # As of the last step.
        self._written: set[str] = set()  # Since then. A file's time may be too coarse to show it.
        self._logs: set[str] = set()
        self._scan = _Scan()
        self._unseen: set[int] = set()  # The steps that some rank entered with no look.
        self._patience = _FIRST_PATIENCE

    @property
    def has_arrivals(self) -> bool:
        return any(peer.step for peer in self._peers)

    @property
    def reached(self) -> int:
        """The last step that a rank came to, whether or not it took it."""
        return max((peer.step for peer in self._peers), default=0) + self._schedule.first - 1

    @property
    def how_far(self) -> str:
        """Says where a run that has failed had come to."""
        return f": it fails in or after step {self.reached}" if self.has_arrivals else ""

    def variables(self) -> dict[str, str]:
        return observer_variables(self._job.command, self._peers.folder)

    def bell(self) -> AbstractContextManager[int | None]:
        return self._peers.bell()

    def kills_before(self, operation: FileOperation, run: CommandRun) -> bool:
        self._keeper.before(operation)
        if operation.kind == "write":
            self._written.add(operation.path)
        return False

    def wants_to_stop(self, run: CommandRun) -> bool:
        self._listen()
        if self._schedule.is_last and sum(each.has_exited for each in self._peers) == self.size:
            return self.timeline.last >= self._last
        peers = [each for each in self._peers if each.step and not each.has_exited]
        waiting = [each for each in peers if each.waiting]
        if not waiting or any(each.is_settling for each in peers):
            return False
        has_all = sum(bool(each.step) for each in self._peers) >= self.size
        slowest = min(each.step for each in peers) if has_all else 0
        if not (here := [each for each in waiting if each.step == slowest]):
            self._release_early(waiting, slowest)
            return False
        step = slowest + self._schedule.first - 1
        is_together = all(each.step == slowest for each in peers)
        if is_together and not self._has_settled(step, here, run):
            return False
        answer = STOP if self._is_over(step) else LOOK if self._looks_at(step) else GO
        if answer == GO:
            self._unseen.add(step)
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
        return written - self._logs - run.appended

    def _listen(self) -> None:
        for peer, kind, content in self._peers.messages():
            self._hear(peer, kind, content)

    def _hear(self, peer: Peer, kind: str, content: Any) -> None:
        if kind == "failure":
            raise CannotWatch(f"the observer failed with {textwrap.shorten(content, 200)}")
        if kind == "arrival":
            peer.arrive(arrival := Arrival(*content))
            self.size = arrival.size
            if any(x is not peer and x.rank == peer.rank for x in self._peers):
                raise CannotWatch(f"two processes train as rank {peer.rank}")
            return
        if kind == "ending":
            peer.has_exited = True
            peer.answer(GO if self.save or self._schedule.is_last else LOOK)
            return
        assert peer.rank is not None
        step = Step.read(content)
        step = step._replace(number=step.number + self._schedule.first - 1)
        if kind == "exit":
            self.exit[peer.rank] = step
            return
        self.timeline.add(peer.rank, step)
        if values := [value for holder in step.holders or () for value in holder.values]:
            size = sum(each.size for each in values)
            self._is_small = size <= _SMALL_BYTES and len(values) <= _SMALL_COUNT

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
        files = (changed_files(seen, now) | written) - self._logs - run.appended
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
            self._logs |= {path for path in files if str(self._folder / path) in held}
            self._note_save(step, files - self._logs, run)
        self._seen, self._written = now, set()
        return True

    def _may_hold_weights(self, path: str, stamps: Stamps) -> bool:
        """A short text is a log. It is not worth waiting for."""
        is_short = stamps[path].size < trained_size(self.timeline) // 4
        return not (is_short and is_text(self._folder / path))

    def _note_save(self, step: int, files: set[str], run: CommandRun) -> None:
        job, schedule, kinds = self._job, self._schedule, kinds_of(files)
        if step == schedule.first or kinds <= schedule.unwanted_kinds:
            return
        # An export may come between two saves, so another save must have what the job resumes from.
        earlier = run.start or (self.save and self.save.stop)
        if (
            earlier
            and main_kind(earlier.folder, run.read & earlier.files or earlier.files) not in kinds
        ):
            return
        if self.save or not schedule.save_by:
            self.later_saves.append(step)
        elif holds_weights(job, self._folder, files, trained_size(self.timeline)):
            if step in self._unseen:  # A rank had gone on, since another seemed to enter the step.
                self._looks_always = True
                return
            copy = self._keeper.keep(run, job.command.scratch / f"save-{job.command.runs}")
            stop = job.stop(f"the save after step {step - 1}", copy, files)
            self.save = KeptSave(step, stop, len(run.operations))
            # What `{steps}` counts may be epochs, and the job then ends by itself.
            is_limited = job.plan.steps and not job.command.takes("{steps}")
            usual = step + 1 if is_limited else step + USUAL_STEPS - 1
            self._last = max(self._last, usual, job.plan.steps or 0)

    def _looks_at(self, step: int) -> bool:
        schedule = self._schedule
        since = step - (self.save.step if self.save else schedule.first)
        is_close = since < (_CLOSE_STEPS if self._is_small else 2 if self.save else 1)
        is_early = not self.save and (self._looks_always or step in schedule.looks_until_saved)
        return is_close or is_early or step in schedule.looks or step == self._last

    def _is_over(self, step: int) -> bool:
        return step > self._last and bool(self.save or step > self._schedule.save_by)
