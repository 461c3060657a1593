"""Keeps track of the time that a run may take."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 20


class OutOfTime(Exception):
    """The budget ended during a case. That is neither a pass nor a failure."""


class Budget:
    def __init__(self, seconds: float | None, started: float | None = None) -> None:
        """Without `seconds`, there is no limit."""
        self.seconds = seconds
        self.added: defaultdict[str, float] = defaultdict(float)  # By what it went to.
        self.has_finished_a_case = False
        self.has_grace = True  # While the run lacks a case without which it would be undecided.
        self._started = started or time.monotonic()
        self._is_paused = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def spent(self) -> float:
        return self.elapsed - sum(self.added.values())

    @property
    def left(self) -> float:
        return math.inf if self.seconds is None or self._is_paused else self.seconds - self.spent

    @property
    def grace(self) -> float:
        return _GRACE_SECONDS if self.has_grace else 0

    @property
    def is_over(self) -> bool:
        return self.left + self.grace < 0

    @contextmanager
    def paused(self, purpose: str) -> Iterator[None]:
        """The block's time comes on top of the budget, and is reported under `purpose`."""
        was_paused, spent = self._is_paused, self.spent
        self._is_paused = True
        try:
            yield
        finally:
            self.added[purpose] += self.spent - spent
            self._is_paused = was_paused

    def too_short(self, needed: float, is_measured: bool = True) -> str:
        """`needed` is the time to load the system and play one case, or the least it can be."""
        advice = 10 * math.ceil(needed * (1.25 if is_measured else 2) / 10)
        return (
            f"the budget of {self.seconds:g} s is too short for one case, which needs "
            f"{'about' if is_measured else 'more than'} {math.ceil(needed)} s with loading: "
            f"give --budget {advice} or more"
            + ("" if is_measured else ", or run --quick, which has no limit, to measure it")
        )
