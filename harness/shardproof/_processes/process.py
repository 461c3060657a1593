"""Starts child processes that cannot outlive the driver.

The driver holds one end of a pipe, called the lifeline, and the child holds the other. The kernel
closes the driver's end when the driver ends, however it ends. As a rule, the kernel then also kills
the child's process group, which costs nothing and works even if the child is stuck.

That is not enough for a command that shardproof knows nothing about. Launchers such as torchrun put
their workers in sessions of their own, where a signal to the group would miss them. So such a
command is supervised: this module runs as its parent, adopts whatever is orphaned below it, and
kills all its descendants when the command exits or the lifeline closes. It passes SIGTERM on to the
command.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from shardproof._core.redaction import Secrets
from shardproof._rank.lifeline import kill_on_close

_TAIL_BYTES = 6000
_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 127
_SRUN_SECONDS = 5


class Process:
    """Stands for a command and what it starts. Leaving it as a context manager kills them."""

    def __init__(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str],
        log: Path,
        is_supervised: bool = False,
    ) -> None:
        self.log = log
        self._is_supervised = is_supervised
        held, self._lifeline = os.pipe()
        try:
            with log.open("ab") as output:
                self._child = subprocess.Popen(
                    [sys.executable, "-m", __name__, *command] if is_supervised else command,
                    env=variables,
                    stdin=held if is_supervised else subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[held],
                    start_new_session=True,
                )
            if not is_supervised:
                kill_on_close(held, -self._child.pid)
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(held)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._child.pid

    def status(self, patience: float | None = 0) -> int | None:
        """Returns the exit status, or None if the process still runs after `patience` seconds."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(patience)
        return self._child.returncode

    def terminate(self, patience: float) -> None:
        """Asks it to end, and waits."""
        self._child.terminate()
        self.status(patience)

    def kill(self) -> None:
        if self._lifeline < 0:
            return
        # A supervisor must live until it has killed the rest.
        if not self._is_supervised and self._child.poll() is None:
            os.killpg(self._child.pid, signal.SIGKILL)
        os.close(self._lifeline)
        self._lifeline = -1
        self._child.wait()


def tail(log: Path, secrets: Secrets | None = None, size: int = _TAIL_BYTES) -> str:
    """Returns the end of a log, without the `secrets` of its command or else the inherited ones."""
    secrets = secrets or Secrets()
    try:
        with log.open("rb") as file:
            cut = max(0, log.stat().st_size - size)
            start = file.seek(max(0, cut - secrets.margin))
            content = file.read()
    except FileNotFoundError:
        return ""
    left_out = len(content[: cut - start].decode(errors="replace"))
    return secrets.hidden_in(content.decode(errors="replace"), left_out).strip()


def _supervise(command: list[str]) -> int:
    """Runs the command, and returns its status as a shell would. Standard input is the lifeline."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        # In a group of its own, a launch script's `kill 0` does not reach this process.
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"cannot run {Secrets(command).words[0]}: {error.strerror}", file=sys.stderr)
        return _CANNOT_START
    signal.signal(signal.SIGTERM, lambda *_: _ask_to_end(child.pid))
    threading.Thread(target=lambda: (os.read(0, 1), _kill_descendants()), daemon=True).start()
    status = child.wait()
    while _kill_descendants():
        with suppress(ChildProcessError):
            os.wait()
    return status if status >= 0 else 128 - status


def _ask_to_end(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGTERM)


def _kill_descendants() -> bool:
    """All stop first, so that none can react to another's death. Returns whether there were any."""
    descendants = psutil.Process().children(recursive=True)
    # The tasks of an srun are children of Slurm's daemons, and go on unless it cancels them.
    sruns = list(filter(_is_live_srun, descendants))
    _send(signal.SIGSTOP, [each for each in descendants if each not in sruns])
    _send(signal.SIGTERM, sruns)
    deadline = time.monotonic() + _SRUN_SECONDS
    while any(map(_is_live_srun, sruns)) and time.monotonic() < deadline:
        time.sleep(0.02)
    _send(signal.SIGKILL, descendants)
    return bool(descendants)


def _is_live_srun(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.name() == "srun" and process.status() != psutil.STATUS_ZOMBIE
    return False


def _send(number: int, processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:]))
