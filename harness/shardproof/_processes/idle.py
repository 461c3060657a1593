"""Tells whether ranks are at work, or wait for another rank that a gate holds."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

LOOK_SECONDS = 0.02
_WORKING_SHARE = 0.25


class IdleRanks:
    def __init__(self, pids: Sequence[int]) -> None:
        self._pids = pids
        self._looked = time.monotonic()
        self._seconds: dict[Path, float] = {}
        self._pollers: set[Path] = set()
        self._running(0)

    def excuse_pollers(self) -> None:
        """Call it while the ranks are idle. Threads that run even then only poll."""
        looks = []
        for _ in range(2):
            time.sleep(LOOK_SECONDS)
            looks.append(self._running(0))
        self._pollers = looks[0] & looks[1]

    def is_still(self) -> bool:
        """Says whether no rank has worked since the last look."""
        return self._running(_WORKING_SHARE) <= self._pollers

    def _running(self, share: float) -> set[Path]:
        now = time.monotonic()
        least, self._looked = share * (now - self._looked), now
        running = set()
        for pid in self._pids:
            for thread in Path(f"/proc/{pid}/task").glob("*"):
                with suppress(OSError):  # It has ended.
                    if (thread / "stat").read_text().rpartition(") ")[2][0] in "RD":
                        running.add(thread)
                    seconds = int((thread / "schedstat").read_text().split()[0]) / 1e9
                    if seconds - self._seconds.get(thread, 0) > least:
                        running.add(thread)
                    self._seconds[thread] = seconds
        return running


def is_asleep(pid: int) -> bool:
    """Tells whether a process's main thread will wake by the clock, with no help from another."""
    with suppress(OSError):
        return "nanosleep" in Path(f"/proc/{pid}/wchan").read_text()
    return False
