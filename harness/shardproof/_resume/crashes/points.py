"""Tells which rank of a live job is about to do which file operation."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from shardproof._observer.variables import RANK_VARIABLES
from shardproof._resume.watching.channel import Observers


class SavePoint(NamedTuple):
    """A file operation that a rank is about to do."""

    rank: int
    number: int  # Among those of the rank. It counts from 1, and leaves out the logs.
    kind: str
    path: str
    process: int
    is_background: bool
    is_new_file: bool  # Whether it does more than go on writing the same file.


class JobRanks:
    """Tells to which rank each process of a run belongs."""

    def __init__(self, peers: Observers | None) -> None:
        self._peers = peers or ()
        self._ranks: dict[int, int | None] = {}

    @property
    def trainers(self) -> set[int]:
        return {each.process for each in self._peers if each.process}

    @property
    def waiting(self) -> set[int]:
        """Returns the processes that the observer holds."""
        return {each.process for each in self._peers if each.waiting or each.is_settling}

    def of(self, process: int) -> int | None:
        if self._ranks.get(process) is None:
            self._ranks[process] = self._find(process)
        return self._ranks[process]

    def processes(self) -> list[int]:
        """Returns those of shardproof's descendants that belong to some rank."""
        descendants = psutil.Process().children(recursive=True)
        return [each.pid for each in descendants if self.of(each.pid) is not None]

    def _find(self, process: int) -> int | None:
        ranks = {each.process: each.rank for each in self._peers}
        with suppress(psutil.Error):
            own = psutil.Process(process)
            if known := [ranks[x.pid] for x in [own, *own.parents()] if x.pid in ranks]:
                return known[0]
            values = map(own.environ().get, (rank for rank, _ in RANK_VARIABLES))
            return next((int(each) for each in values if each and each.isdecimal()), None)
        return None
