"""The faults that strike a live run. The first three are those of the `interruption` suite."""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from shardproof._cases.steps import Fault
from shardproof._observer.late_threads import StepClock
from shardproof._observer.variables import (
    LATE_VARIABLE,
    NOTICE_GIVEN,
    NOTICE_RETURNED,
    NOTICE_VARIABLE,
)
from shardproof._processes.idle import LOOK_SECONDS, IdleRanks, is_asleep
from shardproof._resume.crashes.points import JobRanks, SavePoint

GRACE_SECONDS = 30  # From the notice of preemption to the kill.
_SECONDS_AFTER_A_DEATH = 3  # Ranks that outlive another mostly wait for it.
_FIRST_PATIENCE, _LEAST_PATIENCE = 2.0, 0.1
_STILL_LOOKS = 2


class LiveFault:
    """These defaults leave the run alone."""

    kind: Fault | Literal["none", "terminate", "late"] = "none"
    words = "no fault"
    order = ""  # Of the ranks, in words.
    has_struck = False
    seconds = float("inf")  # The job is killed so long after it has struck.

    def variables(self) -> dict[str, str]:
        return {}

    def holds(self, point: SavePoint, ranks: JobRanks, step: int, is_quiet: bool) -> bool:
        """It is asked again and again, until it lets the operation go on.

        `is_quiet` says that no other operation has yet to be heard.
        """
        return False

    def strike(self, point: SavePoint, ranks: JobRanks) -> bool:
        """It is called just before the operation. Returns whether that finds the disk full."""
        return False

    def steps(self, between_saves: int) -> int:
        """Returns for how many steps the job may train on, after it has struck."""
        return 2

    def keeps_training(self, step: int) -> bool:
        """Tells whether the ranks must go on without waiting for their background writers."""
        return False


class HeldRank(LiveFault):
    """Before each of a rank's operations, all others go as far as they can without it.

    So each state on the way is one in which that rank has died while the others finished.
    """

    kind = "hold"

    def __init__(self, rank: int) -> None:
        self.rank, self.order = rank, f", with rank {rank} last"
        self._patience = _FIRST_PATIENCE
        self._wait: Callable[[], bool] | None = None

    def holds(self, point: SavePoint, ranks: JobRanks, step: int, is_quiet: bool) -> bool:
        if point.rank != self.rank or not point.is_new_file:
            return False
        self._wait = self._wait or self._waiting_for_others(ranks)
        return not is_quiet or self._wait()  # A rank that waits at the gate looks idle too.

    def strike(self, point: SavePoint, ranks: JobRanks) -> bool:
        self._wait = None
        return False

    def _waiting_for_others(self, ranks: JobRanks) -> Callable[[], bool]:
        others = [each for each in ranks.processes() if ranks.of(each) != self.rank]
        idle, still_looks = IdleRanks(others), 0
        started = looked = time.monotonic()

        def goes_on() -> bool:
            nonlocal looked, still_looks
            if (now := time.monotonic()) - looked >= LOOK_SECONDS / 2:
                is_still = idle.is_still() and not any(map(is_asleep, {*others} - ranks.waiting))
                looked, still_looks = now, still_looks + 1 if is_still else 0
            if now - started > self._patience:  # A rank that spins as it waits is never still.
                self._patience = max(_LEAST_PATIENCE, self._patience / 2)
                return False
            return still_looks < _STILL_LOOKS

        return goes_on


class _AtAPoint(LiveFault):
    def __init__(self, point: SavePoint, words: str) -> None:
        self.point = point
        path = "the job's folder" if point.path == "." else point.path
        self.words = f"{words} at the {point.kind} of {path}"

    def _strikes_at(self, point: SavePoint) -> bool:
        is_there = point[:2] == self.point[:2]
        self.has_struck |= is_there
        return is_there


class KilledRank(_AtAPoint):
    """Unlike a rank that is held, it makes the others fail, and they may then go on to commit."""

    kind, seconds = "kill", _SECONDS_AFTER_A_DEATH

    def __init__(self, point: SavePoint) -> None:
        super().__init__(point, f"rank {point.rank} is killed")

    def strike(self, point: SavePoint, ranks: JobRanks) -> bool:
        if self._strikes_at(point):
            own = (each for each in ranks.trainers if ranks.of(each) == point.rank)
            _send(signal.SIGKILL, {point.process, *own})
        return False


class FullDisk(_AtAPoint):
    """If it is brief, only one file finds no space, as when a failed write frees some again."""

    kind = "disk-full"

    def __init__(self, point: SavePoint, is_brief: bool) -> None:
        super().__init__(point, "the disk is full for a moment" if is_brief else "the disk fills")
        self.is_brief = is_brief
        self._path = ""

    def strike(self, point: SavePoint, ranks: JobRanks) -> bool:
        self._path = point.path if self._strikes_at(point) else self._path
        is_spared = self.is_brief and point.path != self._path
        return self.has_struck and point.rank == self.point.rank and not is_spared

    def steps(self, between_saves: int) -> int:
        """A background writer's error may surface only at the next save.

        But if the disk has room again, that save would hide what this one has left.
        """
        return 0 if self.is_brief else between_saves + 1


class NoticeInASave(_AtAPoint):
    kind, seconds = "terminate", GRACE_SECONDS

    def __init__(self, point: SavePoint) -> None:
        super().__init__(point, "SIGTERM comes")

    def strike(self, point: SavePoint, ranks: JobRanks) -> bool:
        if self._strikes_at(point):
            _send(signal.SIGTERM, ranks.trainers or {point.process})
        return False


class NoticeInAStep(LiveFault):
    """The job's own process sends the signal, as `_observer/notice.py` describes."""

    kind, seconds = "terminate", GRACE_SECONDS

    def __init__(self, line: int, scratch: Path) -> None:
        self._line = line
        self._folder = Path(tempfile.mkdtemp(prefix="notice-", dir=scratch))
        self._has_written_at_once = False

    @property
    def has_struck(self) -> bool:  # type: ignore[override]
        return (self._folder / NOTICE_GIVEN).exists()

    @property
    def words(self) -> str:  # type: ignore[override]
        place = (self._folder / NOTICE_GIVEN).read_text().splitlines()[0].partition(" ")[2]
        return f"SIGTERM comes before {place}"

    @property
    def depends_on_the_line(self) -> bool:
        """It does not if the job has no handler, or one that only takes a note for later."""
        has_handler = (self._folder / NOTICE_GIVEN).read_text().startswith("handled")
        has_returned = (self._folder / NOTICE_RETURNED).exists()
        return has_handler and (self._has_written_at_once or not has_returned)

    def variables(self) -> dict[str, str]:
        return {NOTICE_VARIABLE: f"{self._line} {self._folder}"}

    def strike(self, point: SavePoint, ranks: JobRanks) -> bool:
        is_in_handler = self.has_struck and not (self._folder / NOTICE_RETURNED).exists()
        self._has_written_at_once |= is_in_handler
        return False


class LateWriter(LiveFault):
    """Whatever writes in the background waits until the job has taken another step."""

    kind, words = "late", "the background writer is one step late"

    def __init__(self) -> None:
        self._awaited = 0  # The step that the job must enter.
        self._clock = StepClock()
        self._deadline = 0.0

    def variables(self) -> dict[str, str]:
        return {LATE_VARIABLE: "1"}

    def holds(self, point: SavePoint, ranks: JobRanks, step: int, is_quiet: bool) -> bool:
        if point.is_background and not self.has_struck:
            self.has_struck, self._awaited = True, step + 2
            self._deadline = time.monotonic() + self._clock.patience
        return point.is_background and self.keeps_training(step)

    def keeps_training(self, step: int) -> bool:
        self._clock.note(step)
        return not self.has_struck or (step < self._awaited and time.monotonic() < self._deadline)


def _send(number: int, processes: set[int]) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, number)
