"""Implements one rank's side of a job whose ranks go through the same stages together."""

import ctypes
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from shardproof._core.scratch import scratch_folder
from shardproof._pytest_plugin.mpirun.files import (
    JobFiles,
    polling,
    read_json,
    write_json,
    write_whole,
)
from shardproof._pytest_plugin.mpirun.meeting import meet

_SECONDS_TO_REPORT = 5  # That a rank leaves the watchdog, after another has died.


class OuterRanks:
    def __init__(self, rank: int, size: int, files: JobFiles, is_watched: bool) -> None:
        self.rank = rank
        self.size = size
        self.files = files
        self.stages = 0  # How many have begun. All ranks count alike.
        self._is_watched = is_watched
        self._messages = 0  # All ranks count alike, so this names the next one.
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._stack = os.open(files.stack(rank), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    @classmethod
    def alone(cls, scratch: Path, cleanup: ExitStack) -> "OuterRanks":
        """Without a launcher, a crash or hang is left to pytest, as in any other test."""
        return cls(0, 1, JobFiles(cleanup.enter_context(scratch_folder(scratch))), False)

    @classmethod
    def of_job(
        cls, rank: int, size: int, scratch: Path, seconds: float, cleanup: ExitStack
    ) -> "OuterRanks":
        ranks = cls(rank, size, meet(rank, size, scratch, seconds, cleanup), True)
        _dump_stack_and_linger_on_a_crash(ranks._stack)
        return ranks

    def start_watchdog(self, junit: str | None) -> None:
        """It is a process, so that it can speak when rank 0 has crashed or holds Python's lock."""
        if self.rank or not self._is_watched:
            return
        answers, pipe = os.pipe()
        arguments = [str(self.files.folder), str(self.size), junit or "", str(pipe)]
        command = [sys.executable, "-m", "shardproof._pytest_plugin.mpirun.watchdog", *arguments]
        self._watchdog = subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[pipe], start_new_session=True
        )
        os.close(pipe)
        if not os.read(answers, 1):
            raise OSError("the watchdog did not start")
        threading.Thread(target=_exit_unless_answered, args=[answers], daemon=True).start()

    def stop_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin and not self._watchdog.stdin.closed:
            with suppress(BrokenPipeError), self._watchdog.stdin as pipe:
                pipe.write(b"stop")
            self._watchdog.wait()

    @contextmanager
    def stage(self, test: str, doing: str, limit: float | None, grace: float) -> Iterator[None]:
        """Begins work that ends with the next `exchange`. It may take `limit` seconds.

        Once a rank has failed, the others have `grace` seconds to end it too.
        """
        self.stages += 1
        if self.rank == 0:
            stage = {"test": test, "doing": doing, "limit": limit, "grace": grace}
            write_json(self.files.stage, stage | {"message": self._messages})
        if limit and self._is_watched:
            faulthandler.dump_traceback_later(limit, file=self._stack)
        try:
            yield
        finally:
            if limit and self._is_watched:
                faulthandler.cancel_dump_traceback_later()

    def exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns every rank's message.

        One with the key `failure` tells the watchdog of a failed stage.
        """
        number, self._messages = self._messages, self._messages + 1
        write_json(self.files.message(number, self.rank), message)
        paths = [self.files.message(number, rank) for rank in range(self.size)]
        for rank, path in enumerate(paths):
            self.wait_for(rank, path)
        return list(map(read_json, paths))

    def broadcast(self, value: Any = None) -> Any:
        """Returns rank 0's value.

        If that cannot be pickled, rank 0 raises and nothing has been sent.
        """
        if self.size == 1:
            return value
        path = self.files.message(self._messages, 0)
        if self.rank == 0:
            write_whole(path, pickle.dumps(value))
        self._messages += 1
        self.wait_for(0, path)
        return pickle.loads(path.read_bytes()) if self.rank else value

    def wait_for(self, rank: int, *any_of: Path) -> None:
        """Ends this process if that rank dies first, since not every launcher would."""
        for _ in polling():
            has_died = rank != self.rank and self.files.has_died(rank)
            if any(path.exists() for path in any_of):
                return
            if has_died:
                time.sleep(_SECONDS_TO_REPORT)
                os._exit(1)

    def wait_for_stage_end(self, rank: int, or_file: Path) -> None:
        self.wait_for(rank, self.files.message(self._messages, rank), or_file)

    def wait_until_rank_0_is_done(self) -> None:
        """A launcher ends the job when one rank exits with an error, so rank 0 must go first."""
        for _ in polling() if self.rank else ():
            if self.files.has_died(0):
                return

    def leave(self, why: str) -> None:
        """This rank is out of step with the others, so the watchdog has to end the job."""
        if self.rank == 0:
            self.stop_watchdog()
        else:
            os.write(self._stack, why.encode(errors="replace"))
            self.files.lock(self.rank).unlink(missing_ok=True)


def _dump_stack_and_linger_on_a_crash(stack: int) -> None:
    """A launcher may stop passing output on as soon as a rank dies, before the watchdog speaks.

    After its dump, faulthandler calls the previous handler. That is C's `sleep` here, which takes
    the signal's number for seconds. `sysv_signal` installs it for one call, so the rank then dies.
    """
    faulthandler.disable()
    libc = ctypes.CDLL(None)
    for number in signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL:
        libc.sysv_signal(number, libc.sleep)
    faulthandler.enable(stack)


def _exit_unless_answered(answers: int) -> None:
    """The watchdog answers once more when it is told to stop. It closes the pipe to end the job."""
    if not os.read(answers, 1):
        os._exit(1)
