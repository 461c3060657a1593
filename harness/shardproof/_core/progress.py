"""Progress goes to standard error, a line at a time, so that it reads well in a CI log."""

import io
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from shardproof._core.repeating import repeating

QUIET_SECONDS = 10.0

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_last_said = time.monotonic()
_activities: dict[int, list[tuple[str, float]]] = {}  # By thread, each with its starting time.


def printable(text: str) -> str:
    """Spells out what a terminal would obey or XML would refuse."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def say(news: str) -> None:
    global _last_said
    _last_said = time.monotonic()
    _ErrorStream().write(f"{news}\n")


def conclude(result: str, status: int) -> int:
    """Prints a command's result. Returns its status, but never 0 if it could not be printed."""
    try:
        if sys.stdout is None:
            raise OSError("it is closed")
        print(result, flush=True)
    except OSError as error:
        say(f"shardproof: cannot write to standard output: {error.strerror or error}")
        return status or 2
    return status


@contextmanager
def activity(doing: str) -> Iterator[None]:
    """Names what this thread is doing, for `reporting_activity` to show if it takes long."""
    thread = threading.get_ident()
    outer = _activities.get(thread, [])
    _activities[thread] = [*outer, (doing, time.monotonic())]
    try:
        yield
    finally:
        if outer:
            _activities[thread] = outer
        else:
            del _activities[thread]


def reporting_activity() -> AbstractContextManager[None]:
    """Says what is going on whenever nothing has been said for a while."""

    def report() -> None:
        if (now := time.monotonic()) - _last_said >= QUIET_SECONDS:
            doing = [
                f"{': '.join(text for text, _ in each)} ({now - each[-1][1]:.0f} s)"
                for each in list(_activities.values())
            ]
            say(printable(f"  ... {'; '.join(doing) or 'still working'}"))

    return repeating(report, QUIET_SECONDS / 20)


@contextmanager
def progress_bar(total_bytes: int) -> Iterator[Callable[[int], object]]:
    """Shows a bar on a terminal, and elsewhere a line every few seconds. Threads may advance it."""
    started, lock, done, bar = time.monotonic(), threading.Lock(), 0, None

    def advance(size: int) -> None:
        nonlocal done, bar
        with lock:
            done = min(done + size, total_bytes)
            if bar is not None:
                bar.update(done - bar.n)
            elif time.monotonic() > started + 1:  # A short command does not even import tqdm.
                bar = _bar(total_bytes, done)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _bar(total_bytes: int, done: int) -> Any:
    from tqdm import tqdm

    lines: dict[str, Any] = {
        "mininterval": 5,
        "bar_format": "{percentage:3.0f}% of {total_fmt}B in {elapsed}\n",
        "file": _ErrorStream(),
    }
    style = {"leave": False} if sys.stderr and sys.stderr.isatty() else lines
    return tqdm(total=total_bytes, initial=done, unit="B", unit_scale=True, delay=0.1, **style)


class _ErrorStream(io.StringIO):
    """Writes to standard error. If it is closed or full, that is no reason to lose the result."""

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            if sys.stderr:
                sys.stderr.write(text)
                sys.stderr.flush()
        return len(text)
