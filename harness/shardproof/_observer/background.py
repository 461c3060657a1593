"""Finds out whether this process is still writing a save, as an asynchronous one does."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from contextlib import suppress
from types import CodeType

_PATIENCE_SECONDS = 30
_WAITING_MODULES = {"threading", "queue", "selectors", "connection", "queues", "thread", "pool"}
# Those that were at work before any save, or that outlasted the patience, are no writers.
_always_busy: set[threading.Thread] = set()


def wait_for_writers() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (busy := _busy_threads() - _always_busy) and time.monotonic() < deadline:
        time.sleep(0.005)
    _always_busy.update(busy)


def excuse_busy_threads() -> None:
    _always_busy.update(_busy_threads())


def files_being_written() -> list[str]:
    paths = []
    for number in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{number}"
        with suppress(OSError):  # It has been closed meanwhile.
            if os.lstat(link).st_mode & 0o200:
                paths.append(os.readlink(link))
    return paths


def _busy_threads() -> set[threading.Thread]:
    running, busy = _running_code(), set()
    for thread in threading.enumerate():
        if thread is threading.current_thread() or thread.ident not in running:
            continue
        codes = running[thread.ident]
        is_waiting = os.path.basename(codes[0].co_filename)[:-3] in _WAITING_MODULES
        # Any other thread that waits may be waiting for a native writer.
        has_no_task = thread.daemon or any(each.co_name in ("get", "_worker") for each in codes)
        if not (is_waiting and (has_no_task or thread is threading.main_thread())):
            busy.add(thread)
    return busy


def _running_code() -> dict[int, list[CodeType]]:
    """Returns the two innermost functions of each thread."""
    # In Python 3.11, a collection here can let another thread free the frames that are being read.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames().items()
        return {k: [each.f_code for each in (v, v.f_back) if each] for k, v in frames}
    finally:
        if was_collecting:
            gc.enable()
