"""Runs a command, and ends every process that it started when it exits or the driver lets go.

Launchers such as torchrun put their workers in sessions of their own, so a signal to a process
group would miss them. This process adopts whatever is orphaned below it.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from shardproof._core.redaction import Secrets

_SET_CHILD_SUBREAPER = 36
CANNOT_START = 127


def main(command: list[str]) -> int:
    """Standard input is a pipe from the driver. It closes when the driver ends, however it ends."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"cannot run {Secrets(command).words[0]}: {error.strerror}", file=sys.stderr)
        return CANNOT_START
    threading.Thread(target=lambda: (os.read(0, 1), _kill_all()), daemon=True).start()
    status = child.wait()
    while _kill_all():
        with suppress(ChildProcessError):
            os.wait()
    return status if status >= 0 else 128 - status


def _kill_all() -> bool:
    """All stop first, so that none can react to another's death. Returns whether there were any."""
    descendants = psutil.Process().children(recursive=True)
    for number in signal.SIGSTOP, signal.SIGKILL:
        for process in descendants:
            with suppress(psutil.Error):
                process.send_signal(number)
    return bool(descendants)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
