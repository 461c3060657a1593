"""The driver's end of the files through which it talks to the observers of one run."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from shardproof._core.repeating import repeating
from shardproof._observer.records import BELL, HEARS, HEARTBEAT, SAYS, SETTLE, Arrival


class Peer:
    """Stands for the observer in one process."""

    def __init__(self, says: Path) -> None:
        self.rank: int | None = None
        self.process = 0  # Its id, if it runs on this host.
        self.step = 0  # The last that it has come to.
        self.waiting: Arrival | None = None
        self.since = 0.0
        self.has_exited = False
        self.is_settling = False
        self._says = says
        self._offset = 0

    def messages(self) -> Iterator[tuple[str, Any]]:
        with self._says.open("rb") as file:
            file.seek(self._offset)
            *lines, _unfinished = file.read().split(b"\n")
        self._offset += sum(len(each) + 1 for each in lines)
        return map(json.loads, lines)

    def arrive(self, arrival: Arrival) -> None:
        self.rank, self.step, self.process = arrival.rank, arrival.step, arrival.process
        self.waiting, self.since, self.is_settling = arrival, time.monotonic(), False

    def answer(self, letter: str) -> None:
        with self._says.with_suffix(HEARS).open("a") as file:
            file.write(letter)
        self.waiting, self.is_settling = None, letter == SETTLE


class Observers:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._peers: dict[str, Peer] = {}

    @contextmanager
    def bell(self) -> Iterator[int | None]:
        """Frequent polling would take a core from the job's threads, and slow each step down."""
        try:
            os.mkfifo(self.folder / BELL)
        except OSError:  # Some shared file systems have no pipes.
            yield None
            return
        descriptor = os.open(self.folder / BELL, os.O_RDWR | os.O_NONBLOCK)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def __iter__(self) -> Iterator[Peer]:
        return iter(self._peers.values())

    def messages(self) -> Iterator[tuple[Peer, str, Any]]:
        for name in os.listdir(self.folder):
            if name.endswith(SAYS) and name not in self._peers:
                self._peers[name] = Peer(self.folder / name)
        for peer in self:
            if not peer.waiting:
                yield from ((peer, kind, content) for kind, content in peer.messages())


def heartbeat(scratch: Path) -> AbstractContextManager[None]:
    """Shows the observers that the driver lives, even while it copies a large checkpoint."""
    (path := scratch / HEARTBEAT).touch()

    def beat() -> None:
        with suppress(OSError):
            os.utime(path)

    return repeating(beat, seconds=1)
