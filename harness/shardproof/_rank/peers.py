"""Lets the ranks of a job without MPI find and wait for each other."""

from __future__ import annotations

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedRWPair
from typing import Any

from shardproof._rank import wire


class Peers:
    """Connects the ranks of a job without MPI, and has their `rank` and `size`.

    Every rank makes one, and calls the same methods in the same order.
    """

    def __init__(self) -> None:
        self.rank = int(os.environ.get("SHARDPROOF_RANK", 0))
        self.size = int(os.environ.get("SHARDPROOF_RANKS", 1))
        self._links: list[BufferedRWPair] = []
        if self.size > 1:
            address = os.environ["SHARDPROOF_PEERS"]
            self._links = [_connect(address)] if self.rank else _accept(address, self.size - 1)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order of rank."""
        if self.rank:
            _send(self._links[0], [self.rank, value])
            return list(_receive(self._links[0]))
        by_rank = {0: value, **dict(map(_receive, self._links))}
        values = [by_rank[rank] for rank in range(self.size)]
        for link in self._links:
            _send(link, values)
        return values

    def wait(self) -> None:
        """Waits until every rank has called it."""
        self.gather(None)

    def merge(self, batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """Returns the keys of all ranks' batches."""
        batches = self.gather(batch)
        return {name: [key for each in batches for key in each[name]] for name in batch}

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """The ranks do the block one after another, and go on together."""
        for _ in range(self.rank):
            self.wait()
        yield
        for _ in range(self.size - self.rank):
            self.wait()


def _accept(address: str, count: int) -> list[BufferedRWPair]:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(count)
        return [listener.accept()[0].makefile("rwb") for _ in range(count)]


def _connect(address: str) -> BufferedRWPair:
    link = socket.socket(socket.AF_UNIX)
    while link.connect_ex(address):
        time.sleep(0.002)
    return link.makefile("rwb")


def _send(link: BufferedRWPair, message: Any) -> None:
    with suppress(ConnectionError):
        link.write(wire.encode(message))
        link.flush()


def _receive(link: BufferedRWPair) -> Any:
    with suppress(ConnectionError):
        if line := link.readline():
            return wire.decode(line)
    while True:  # A rank has died. An error from this one would hide that from the driver.
        signal.pause()
