"""Watches a job's ranks for too much memory, and tells a hang from a slow machine."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._processes.limits import Limits

# A job that is starved for this many hang limits is given up, without blame.
_STARVED_LIMITS = 20
_HELD_UP = (psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class Watch:
    """Times one call on a clock that stands still while a rank is held up or is filling memory.

    CPU use is no sign of progress, because ranks that wait in a collective spin.
    """

    def __init__(self, pids: Sequence[int], limits: Limits, method: str) -> None:
        self.hang_seconds = limits.hang_seconds(method)
        self._method = method
        self._pids = pids
        self._limits = limits
        self._started = self._looked = time.monotonic()
        self._queued: dict[Path, float] = {}
        self._megabytes: dict[int, int] = {}
        self._spent = 0.0

    def has_hung(self) -> bool:
        now = time.monotonic()
        # A long gap between looks means that the driver itself was suspended.
        interval, self._looked = min(now - self._looked, 1.0), now
        lost = 0.0
        for rank, pid in enumerate(self._pids):
            with suppress(psutil.Error):  # The job notices a dead rank by its socket.
                process = psutil.Process(pid)
                excused = self._memory_grew(rank, process) or process.status() in _HELD_UP
                lost = max(lost, self._queue(pid), interval if excused else 0)
        self._spent += interval - min(lost, interval)
        if self._limits.must_stop(self._method, self._spent):
            raise OutOfTime(f"{self._method} had run for {now - self._started:.0f} s")
        if now - self._started > _STARVED_LIMITS * self.hang_seconds:
            raise Undecided(f"a step was still held up after {now - self._started:.0f} s")
        return self._spent > self.hang_seconds

    def _memory_grew(self, rank: int, process: psutil.Process) -> bool:
        used = process.memory_info().rss >> 20
        before, self._megabytes[rank] = self._megabytes.get(rank), used
        if before is None or used > before:
            self._limits.check_memory(rank, used)
        return before is not None and used > before

    def _queue(self, pid: int) -> float:
        """Returns the longest that any thread has waited for a core since the last look."""
        longest = 0.0
        with suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                queued = int((thread / "schedstat").read_text().split()[1]) / 1e9
                longest = max(longest, queued - self._queued.get(thread, queued))
                self._queued[thread] = queued
        return longest
