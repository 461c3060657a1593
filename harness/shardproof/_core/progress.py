"""Tells the user what is going on, on standard error, and prints a command's result.

A terminal gets one live display. Anywhere else, and in CI, progress comes as plain lines.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from shardproof._core.repeating import repeating

if TYPE_CHECKING:  # It is imported only for a terminal, since that takes as long as a small diff.
    from shardproof._core.terminal import LiveDisplay

QUIET_SECONDS = 10.0
_FRAME_SECONDS = 0.15

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class _Progress:
    """There is one for the process, as there is one standard error."""

    def __init__(self) -> None:
        self.last_said = time.monotonic()
        self.activities: dict[int, list[tuple[str, float]]] = {}  # By thread, with starting times.
        self.status = ""
        self.is_status_said = False
        self.share: Callable[[], float | None] = lambda: None
        self.is_reported = False
        self.display: LiveDisplay | None = None

    def doing(self) -> list[str]:
        now = time.monotonic()
        return [
            one_line(f"{': '.join(text for text, _ in each)} ({now - each[-1][1]:.0f} s)")
            for each in list(self.activities.values())
        ]


_progress = _Progress()


def printable(text: str) -> str:
    """Spells out what a terminal would obey or XML would refuse."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def is_terminal(stream: TextIO | None) -> bool:
    """Some CI services give a job a terminal, but keep all that is drawn on it in their log."""
    is_plain = os.environ.get("CI") or os.environ.get("TERM") == "dumb"
    return bool(stream and not stream.closed and stream.isatty() and not is_plain)


def say(news: str) -> None:
    """Prints a line that stays. A closed or full stream is no reason to lose the result."""
    _progress.last_said = time.monotonic()
    with suppress(OSError, ValueError):
        if display := _progress.display:
            display.say(news)
        elif sys.stderr:
            sys.stderr.write(f"{news}\n")
            sys.stderr.flush()


def show_status(
    status: str, share: Callable[[], float | None] = lambda: None, line: str | None = None
) -> None:
    """Replaces the live display's status. `share` says how much of the work is done.

    A log gets the `line` instead. With none, it gets the status when nothing else is said for long.
    """
    _progress.status, _progress.share = one_line(status), share
    _progress.is_status_said = bool(line)
    if line and not _progress.display:
        say(line)


def conclude(result: str, status: int, is_data: bool = False) -> int:
    """Prints a command's result. Returns its status, but never 0 if it could not be printed.

    A terminal gets it in colour and wrapped, unless it is data that the user may copy.
    """
    try:
        if sys.stdout is None:
            raise OSError("it is closed")
        if is_terminal(sys.stdout) and not is_data:
            from shardproof._core.terminal import print_result

            print_result(result, sys.stdout)
        else:
            print(result, flush=True)
    except OSError as error:
        say(f"shardproof: cannot write to standard output: {error.strerror or error}")
        return status or 2
    return status


@contextmanager
def activity(doing: str) -> Iterator[None]:
    """Names what this thread is doing, for `reporting_activity` to show."""
    thread, activities = threading.get_ident(), _progress.activities
    outer = activities.get(thread, [])
    activities[thread] = [*outer, (doing, time.monotonic())]
    try:
        yield
    finally:
        if outer:
            activities[thread] = outer
        else:
            del activities[thread]


@contextmanager
def reporting_activity() -> Iterator[None]:
    """Shows the status and the activities while the block runs. An inner block adds nothing."""
    if _progress.is_reported:
        yield
        return
    _progress.is_reported, _progress.last_said = True, time.monotonic()
    try:
        with _drawing() if is_terminal(sys.stderr) else repeating(_remind, QUIET_SECONDS / 20):
            yield
    finally:
        _progress.is_reported = False
        show_status("")


@contextmanager
def progress_bar(total_bytes: int) -> Iterator[Callable[[int], object]]:
    """Shows how many of the bytes have been read. Threads may advance it."""
    lock, done = threading.Lock(), 0

    def advance(size: int) -> None:
        nonlocal done
        with lock:
            done += size

    with reporting_activity():
        show_status(
            f"Reading {total_bytes / 1e6:,.0f} MB", lambda: done / max(total_bytes, done, 1)
        )
        yield advance


def _remind() -> None:
    if time.monotonic() - _progress.last_said < QUIET_SECONDS:
        return
    parts = _progress.doing()
    if _progress.status and not _progress.is_status_said:
        share = _progress.share()
        parts = [_progress.status + ("" if share is None else f" ({share:.0%})"), *parts]
    say(f"  ... {'; '.join(parts) or 'still working'}")


@contextmanager
def _drawing() -> Iterator[None]:
    from shardproof._core.terminal import LiveDisplay

    started, display = time.monotonic(), LiveDisplay(sys.stderr)

    def draw() -> None:
        with suppress(OSError):  # The terminal has gone.
            seconds = time.monotonic() - started
            display.show(_progress.status, _progress.share(), seconds, _progress.doing())

    _progress.display = display
    try:
        with repeating(draw, _FRAME_SECONDS):
            yield
    finally:
        _progress.display = None
        with suppress(OSError):
            display.close()
