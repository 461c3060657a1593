"""Steps a job's ranks through a save, one file operation and one rank at a time.

Each rank has a gate of its own, so the driver decides the order of all operations, and a case can
name the point at which its fault strikes. The difficulty is a rank that neither comes to its gate
nor returns, because it waits for another rank that is being held. Nothing announces that. If the
threads of all ranks have been idle for a quarter of a second, the driver takes it to be so, and
gives the next rank its turn.
"""

import selectors
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from shardproof._core.errors import Undecided
from shardproof._processes.gate import Gate
from shardproof._processes.idle import LOOK_SECONDS, IdleRanks
from shardproof._processes.job import Job, RankFailure
from shardproof._processes.watch import Watch

# To give up on a rank too soon only picks another order that real ranks could take.
_STILL_LOOKS = 12


@dataclass
class GatedRank:
    gate: Gate
    operation: str | None = None  # What it waits to do.
    done: int = 0  # Operations so far.
    disk_is_full: bool = False
    reply: dict[str, Any] | None = None


class SaveStepper:
    """Entering this context manager starts the save, and leaving it kills the job."""

    def __init__(self, job: Job, arguments: Mapping[str, Any]) -> None:
        self.ranks: list[GatedRank] = []
        self.turns: list[tuple[int, bool]] = []  # Each operation's rank, and if its disk was full.
        self.operations: list[str] = []
        self._job = job
        self._arguments = arguments
        self._is_still = False
        self._died_of_full_disk = False

    def __enter__(self) -> "SaveStepper":
        job = self._job
        with ExitStack() as cleanup:
            names = [f"gate{number}" for number in range(job.size)]
            gates = [cleanup.enter_context(Gate(job.folder / name)) for name in names]
            if not all(job.call_each("gate", [{"name": name} for name in names])):
                raise Undecided("the ranks did not load the library that LD_PRELOAD names")
            self._idle_ranks = IdleRanks(job.pids)
            self._idle_ranks.excuse_pollers()
            self._events = cleanup.enter_context(selectors.DefaultSelector())
            for number, gate in enumerate(gates):
                self.ranks.append(GatedRank(gate))
                for source in gate, job.send(number, "save", self._arguments):
                    self._events.register(source, selectors.EVENT_READ, number)
            cleanup.callback(job.kill)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def advance(self, stops: Sequence[int | None], last: int) -> None:
        """Lets each rank in turn go as far as it can, up to its stop, until none can move."""
        turns = cycle(sorted(range(len(self.ranks)), key=lambda number: number == last))
        idle_turns = 0
        while idle_turns < len(self.ranks):
            number = next(turns)
            rank = self.ranks[number]
            idle_turns += 1
            while self._arrives(rank) and rank.done + 1 != stops[number]:
                self.operations.append(str(rank.operation))
                self._let_through(rank)
                self.turns.append((number, rank.disk_is_full))
                idle_turns = 0

    def finish(self, last: int) -> None:
        """Runs on until every rank has returned, or one has raised and the rest wait for it."""
        watch = Watch(self._job.pids, self._job.limits, "save")
        while True:
            self._is_still = False
            self.advance([None] * len(self.ranks), last)
            stuck = [number for number, rank in enumerate(self.ranks) if rank.reply is None]
            if not stuck or any("error" in (rank.reply or {}) for rank in self.ranks):
                return
            if watch.has_hung():
                raise self._job.hang(stuck, watch)

    def _let_through(self, rank: GatedRank) -> None:
        rank.operation, self._is_still = None, False
        rank.done += 1
        rank.gate.let_through(rank.disk_is_full)

    def _arrives(self, rank: GatedRank) -> bool:
        """Waits for the rank to reach its gate.

        It may return, or wait for another rank, instead.
        """
        watch = Watch(self._job.pids, self._job.limits, "save")
        still_looks = 0
        while not (rank.operation or rank.reply or self._is_still):
            if events := self._events.select(LOOK_SECONDS):
                still_looks = 0
                for key, _ in sorted(events, key=lambda x: not self.ranks[x[0].data].disk_is_full):
                    self._read(key)
            else:
                still_looks += self._idle_ranks.is_still()
                # A rank that spins as it waits is never still.
                self._is_still = watch.has_hung() or still_looks >= _STILL_LOOKS
        return rank.operation is not None

    def _read(self, key: selectors.SelectorKey) -> None:
        rank = self.ranks[key.data]
        if key.fd != rank.gate.fileno():
            try:
                rank.reply = self._job.receive(key.data)
            except (RankFailure, Undecided):
                # To die of a full disk is one way to fail a save. The launcher then ends the rest.
                self._died_of_full_disk |= rank.disk_is_full
                if not self._died_of_full_disk:
                    raise
                rank.reply = rank.reply or {"error": {}}
                self._events.unregister(key.fileobj)
        elif operation := rank.gate.next_operation(patience=0):
            rank.operation = str(operation)
