"""Ties a process's life to the driver's, with no help from the process itself."""

from __future__ import annotations

import fcntl
import os
import signal


def kill_on_close(descriptor: int, victim: int) -> None:
    """Has the kernel kill `victim` when the far end of a silent pipe or socket closes.

    A negative `victim` is a process group. This works when the driver is killed outright,
    and when the victim is stuck in native code.
    """
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, victim)
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_ASYNC)
