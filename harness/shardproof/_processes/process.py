"""Child processes that cannot outlive the driver."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from shardproof._core.redaction import Secrets
from shardproof._rank.lifeline import kill_on_close

_TAIL_BYTES = 6000


class Process:
    """A process group that the kernel kills when the driver ends, however it ends."""

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str], log: Path):
        self.log = log
        held, self._lifeline = os.pipe()
        try:
            with log.open("ab") as output:
                self._child = subprocess.Popen(
                    command,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[held],
                    start_new_session=True,
                )
            kill_on_close(held, -self._child.pid)
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(held)

    @property
    def pid(self) -> int:
        return self._child.pid

    def status(self, patience: float | None = 0) -> int | None:
        """The exit status, or None if the process still runs after `patience` seconds."""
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
        if self._child.poll() is None:
            os.killpg(self._child.pid, signal.SIGKILL)
        os.close(self._lifeline)
        self._lifeline = -1
        self._child.wait()


def tail(log: Path, secrets: Secrets | None = None) -> str:
    """Without the `secrets` of the command that wrote it. The default is the inherited ones."""
    secrets = secrets or Secrets()
    try:
        with log.open("rb") as file:
            cut = max(0, log.stat().st_size - _TAIL_BYTES)
            start = file.seek(max(0, cut - secrets.margin))
            content = file.read()
    except FileNotFoundError:
        return ""
    left_out = len(content[: cut - start].decode(errors="replace"))
    return secrets.hidden_in(content.decode(errors="replace"), left_out).strip()
