"""Makes each background thread begin its task only when the job has taken another step.

A busy machine can do the same. It shows a save that reads the live tensors, in place of a copy.
"""

from __future__ import annotations

import queue
import re
import threading
import time
from concurrent.futures import thread as thread_pool
from functools import wraps
from typing import Any

_LEAST_PATIENCE = 0.5


class StepClock:
    """Says how long to wait for a step of the job, which may itself be waiting for the writer."""

    def __init__(self) -> None:
        self.step = 0
        self._entered = time.monotonic()
        self._seconds = 0.0  # Of the last whole step.

    def note(self, step: int) -> None:
        if step != self.step:
            now = time.monotonic()
            self._seconds = now - self._entered if self.step else 0
            self.step, self._entered = step, now

    @property
    def patience(self) -> float:
        return _LEAST_PATIENCE + 3 * (self._seconds or time.monotonic() - self._entered)


class _LateThreads:
    def __init__(self) -> None:
        self._clock = StepClock()
        self._has_stepped = threading.Condition()
        self._trainer: threading.Thread | None = None
        self._patience: dict[str, float] = {}  # By the name of a thread, without its number.

    def note_step(self, step: int) -> None:
        if not self._trainer:
            self._trainer = threading.current_thread()
            self._delay_before(threading.Thread, "run")
            self._delay_before(thread_pool._WorkItem, "run")
            self._delay_after(queue.Queue, "get")
        with self._has_stepped:
            self._clock.note(step)
            self._has_stepped.notify_all()

    def _wait(self) -> None:
        """The job may be waiting for this very thread, which then gets less patient."""
        if (thread := threading.current_thread()) is self._trainer:
            return
        name, awaited = re.sub(r"\d", "", thread.name), self._clock.step + 2
        patience = self._patience.setdefault(name, self._clock.patience)
        with self._has_stepped:
            if not self._has_stepped.wait_for(lambda: self._clock.step >= awaited, patience):
                self._patience[name] /= 2

    def _delay_before(self, owner: Any, name: str) -> None:
        usual = getattr(owner, name)

        @wraps(usual)
        def late(*arguments: Any, **keywords: Any) -> Any:
            self._wait()
            return usual(*arguments, **keywords)

        setattr(owner, name, late)

    def _delay_after(self, owner: Any, name: str) -> None:
        usual = getattr(owner, name)

        @wraps(usual)
        def late(*arguments: Any, **keywords: Any) -> Any:
            task = usual(*arguments, **keywords)
            self._wait()
            return task

        setattr(owner, name, late)


LATE_THREADS = _LateThreads()
