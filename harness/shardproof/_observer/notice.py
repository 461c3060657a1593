"""Gives the job the notice of preemption, SIGTERM, before a chosen line of its training loop.

A step may be over in a millisecond, so a signal from outside would hit a line by chance. Instead
the loop is traced, and the process signals itself. The driver names a folder and a number N. In a
watched job, the notice comes before the Nth distinct line from the start of its first step. In any
other, a line counts when it runs for the second time since the job set a handler for the signal.
"""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from shardproof._observer.search import OWN_FOLDER, is_users
from shardproof._observer.variables import (
    NOTICE_GIVEN,
    NOTICE_RETURNED,
    NOTICE_VARIABLE,
)


class _Notice:
    def __init__(self) -> None:
        self.is_due = True
        self.before_it: Callable[[], None] = lambda: None
        self.counted_run = 1
        self._runs: Counter[tuple[CodeType, int]] = Counter()
        self._lines = 0

    def trace_the_stack(self, is_wanted: Callable[[str], bool]) -> None:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if is_wanted(frame.f_code.co_filename):
                frame.f_trace = self.trace

    def trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line" and self.is_due:
            line = frame.f_code, frame.f_lineno
            self._runs[line] += 1
            self._lines += self._runs[line] == self.counted_run
            number, _, folder = os.environ[NOTICE_VARIABLE].partition(" ")
            if self._lines == int(number):
                self._give(frame, folder)
        return self.trace if self.is_due else None

    def _give(self, frame: FrameType, folder: str) -> None:
        self.is_due = False
        self.before_it()
        with open(os.path.join(folder, NOTICE_GIVEN), "a") as file:
            fate = "handled" if callable(signal.getsignal(signal.SIGTERM)) else "fatal"
            name = os.path.basename(frame.f_code.co_filename)
            file.write(f"{fate} line {frame.f_lineno} of {name}\n")
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            # Python writes this copy of the variables back after tracing, which would undo what
            # the handler has set. To read it refreshes it.
            _ = frame.f_locals
        open(os.path.join(folder, NOTICE_RETURNED), "a").close()
        sys.settrace(None)


_notice = _Notice()


def trace_this_step(before_the_notice: Callable[[], None]) -> None:
    """The loop is among the functions that are running as a step begins."""
    if _notice.is_due:
        _notice.before_it = before_the_notice
        _notice.trace_the_stack(lambda path: not path.startswith(OWN_FOLDER))
        sys.settrace(lambda *_: None)


def trace_from_the_handler() -> None:
    """Prepares a process whose steps are not watched."""
    usual_signal, _notice.counted_run = signal.signal, 2

    def trace_if_users(frame: FrameType, *_: Any) -> Any:
        return _notice.trace if is_users(frame.f_code.co_filename) else None

    def set_handler(number: Any, handler: Any) -> Any:
        if number == signal.SIGTERM and callable(handler) and _notice.is_due:
            _notice.trace_the_stack(is_users)
            sys.settrace(trace_if_users)
        return usual_signal(number, handler)

    signal.signal = set_handler  # type: ignore[assignment]
