"""Calls a native library in a process of its own, since a damaged file can make it crash or spin.

The process is forked when it is first needed, and ends with its workspace. It has no store of its
own: it opens a local file by its path, and asks for any other bytes through its pipe.
"""

import faulthandler
import gc
import os
import resource
import signal
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

from shardproof._core.signals import deferring_interrupts
from shardproof._files.regions import Region, open_ranges
from shardproof._state.arrays import Damaged

T = TypeVar("T")
PATIENCE = 5  # In seconds of processor time, between two calls of `carry_on`.


class GuardedFile(NamedTuple):
    """What the guarded function is given in place of a region."""

    key: object  # It is the same for every call on that region.
    path: str | None
    size: int

    def opened(self) -> str | BinaryIO:
        return self.path or open_ranges(self.size, _ask_for_bytes)


class _Wanted(NamedTuple):
    offset: int
    size: int


def carry_on(seconds: float = PATIENCE) -> None:
    """A guarded function calls this whenever it has made progress."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


class GuardedLibrary:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[int, Connection] | None = None

    def call(self, function: Callable[..., T], region: Region, *arguments: object) -> T:
        """Raises what the function does, or a ValueError if its process ends."""
        path = region.path
        is_whole = not region.offset and region.size == path.status().size
        local = path.store.local_path(path.key) if is_whole else None
        source = GuardedFile(
            (id(path.store), str(path), *region[1:3]), str(local) if local else None, region.size
        )
        with self._lock:
            _, pipe = self._child or self._start()
            try:
                pipe.send((function, source, *arguments))
                while isinstance(answer := pipe.recv(), _Wanted):
                    pipe.send_bytes(region._replace(listener=None).part(*answer).read())
            except (EOFError, ConnectionError):
                verb = "hangs" if self.close() == -signal.SIGPROF else "crashes"
                raise ValueError(f"its library {verb} on it") from None
            except BaseException:
                self.close()
                raise
        if isinstance(answer, Exception):
            raise answer
        return cast(T, answer)

    def close(self) -> int | None:
        """Returns the status with which the process ended."""
        if not self._child:
            return None
        (process, pipe), self._child = self._child, None
        pipe.close()
        os.kill(process, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])

    def _start(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        # Python warns of the other threads, none of whose locks the child takes.
        with deferring_interrupts(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not (process := os.fork()):
                try:
                    _serve(theirs)
                finally:
                    os._exit(0)
            self._child = process, ours
        theirs.close()
        return self._child


_pipe: Connection  # In the guarded process.


def _serve(pipe: Connection) -> None:
    global _pipe
    _pipe = pipe
    # It must not hold another job's lifeline, nor print what the C library says as it aborts.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.closerange(3, pipe.fileno())
    os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    gc.freeze()  # The files that it has inherited must not be closed a second time.
    while True:
        function, *arguments = pipe.recv()
        carry_on()
        try:
            answer: Any = function(*arguments)
        except Exception as error:
            answer = error if isinstance(error, Damaged) else ValueError(str(error) or repr(error))
        carry_on(0)
        pipe.send(answer)


def _ask_for_bytes(offset: int, size: int) -> bytes:
    _pipe.send(_Wanted(offset, size))
    return _pipe.recv_bytes()
