"""A job is a number of fresh ranks that the driver calls in step."""

import os
import re
import selectors
import shutil
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from shardproof._core.budget import OutOfTime
from shardproof._core.errors import Undecided
from shardproof._core.progress import activity
from shardproof._core.redaction import Secrets
from shardproof._core.words import plural
from shardproof._processes.connections import LocalConnections, NetworkConnections
from shardproof._processes.limits import START_SECONDS, Limits
from shardproof._processes.process import Process, tail
from shardproof._processes.watch import Watch
from shardproof._rank import wire

Arc = tuple[str, int, int]  # In a module of the library, one line and the next that a rank ran.

_LOOK_SECONDS = 0.1
_OUT_OF_RESOURCES = re.compile(
    r"MemoryError|ResourceExhausted|bad_alloc|No space left|Too many open files|quota exceeded"
)
# A name with a dot is a module that an installed package lacks, which may well be its bug.
_MISSING_PACKAGE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")


@dataclass
class RankFailure(Exception):
    """A rank failed inside the system. Whether that is a finding depends on the step."""

    kind: Literal["crash", "hang"]
    rank: int
    error: str
    log: str
    raised: bool = False  # An exception that a caller could catch, not the end of the process.
    could_be_a_refusal: bool = True  # If not, the adapter raised it, and not about the data.


@dataclass
class _Rank:
    connection: socket.socket
    name: str = ""
    received: bytearray = field(default_factory=bytearray)


class Job:
    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        folder: Path,
        limits: Limits,
        connections: LocalConnections | NetworkConnections,
        secrets: Secrets,
    ) -> None:
        self.folder = folder
        self.limits = limits
        self.is_killed = False
        self.arcs: set[Arc] = set()  # A rank tells them as it leaves or fails, but not if killed.
        self._ranks: list[_Rank] = []
        self._connections = connections
        self._secrets = secrets
        self._mpirun = Process(command, variables, folder / "launcher.log")

    @property
    def size(self) -> int:
        return len(self._ranks)

    @property
    def pids(self) -> list[int]:
        """Lists the ranks on this machine. A rank that came over the network has only a name."""
        return [
            int(rank.name)
            for rank in self._ranks
            if isinstance(self._connections, LocalConnections)
        ]

    def join(self, size: int, workdir: Path) -> None:
        """Waits for the ranks, and learns which is which."""
        deadline = time.monotonic() + START_SECONDS
        while self.size < size:
            if connection := self._connections.admit(_LOOK_SECONDS):
                self._ranks.append(_Rank(connection))
                continue
            if self.limits.budget.is_over:
                raise OutOfTime("the ranks were starting")
            if self._mpirun.status() is not None or time.monotonic() > deadline:
                raise Undecided(
                    f"the launcher started {self.size} of {size} ranks:\n"
                    + self._tail(self._mpirun.log)
                )
        self._connections.stop_admitting()
        for rank in self._ranks:
            with suppress(OSError), rank.connection.makefile("rb") as greeting:
                rank.name = greeting.readline().decode().strip()
            if not rank.name:
                raise Undecided(f"a rank ended as it started:\n{self._tail(self._mpirun.log)}")
        places = self._exchange("join", [{"workdir": str(workdir)}] * size)
        if sorted(places) != [[rank, size] for rank in range(size)]:
            raise Undecided(
                f"the {size} ranks did not form one job: they report (rank, size) as {places}. "
                "The launcher must belong to the MPI that the system was built with (--launcher)."
            )
        self._ranks = [self._ranks[places.index([rank, size])] for rank in range(size)]

    def call(self, method: str, **arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * self.size)

    def call_each(self, method: str, arguments: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Calls the adapter on every rank and waits for them all. This is the only barrier."""
        if self.limits.budget.is_over and method != "leave":
            raise OutOfTime(f"{method} was next")
        try:
            return self._exchange(method, arguments)
        except (RankFailure, Undecided):
            # To the other ranks, the loss of a host looks like a crash or a hang.
            if host := self._connections.lost_host():
                raise Undecided(f"the host {host} was lost during {method}") from None
            raise

    def send(self, number: int, method: str, arguments: Mapping[str, Any]) -> socket.socket:
        """Starts a call on one rank, and returns the socket on which its reply will come."""
        connection = self._ranks[number].connection
        with suppress(OSError):  # Reading from the rank reports its death.
            connection.sendall(wire.encode([method, arguments]))
        return connection

    def receive(self, number: int) -> Any:
        """Returns the rank's reply, or None while part of it is still to come."""
        rank = self._ranks[number]
        try:
            chunk = rank.connection.recv(1 << 20)
        except OSError:
            chunk = b""
        if not chunk:
            raise self._death(number)
        rank.received += chunk
        if not chunk.endswith(b"\n"):
            return None
        line, rank.received = rank.received, bytearray()
        reply = wire.decode(bytes(line))
        for path, arcs in reply.get("arcs", {}).items():
            self.arcs.update((path, line, to) for line, to in arcs)
        if error := reply.get("error"):
            error |= {x: self._secrets.hidden_in(error[x]) for x in ("message", "traceback")}
        return reply

    def result(self, number: int, reply: dict[str, Any]) -> Any:
        if "error" not in reply:
            return reply["result"]
        error = reply["error"]
        summary = f"{error['type']}: {error['message']}"
        if _OUT_OF_RESOURCES.search(summary):
            raise Undecided(f"rank {number} ran out of memory, disk or open files:\n{summary}")
        if missing := _MISSING_PACKAGE.search(summary):
            raise Undecided(f"the tested environment lacks the package {missing[1]}:\n{summary}")
        if error["ours"]:
            raise Undecided(f"rank {number} could not go on:\n{error['traceback']}")
        raise RankFailure(
            "crash", number, summary, error["traceback"], True, error["could_be_a_refusal"]
        )

    def hang(self, stuck: list[int], watch: Watch) -> RankFailure:
        for number in stuck if self.pids else ():
            with suppress(ProcessLookupError):
                os.kill(self.pids[number], signal.SIGUSR2)
        time.sleep(0.3)  # For the stacks to reach the logs.
        logs = "\n".join(
            f"--- rank {number} ---\n{self._tail(self._log(number))}" for number in stuck
        )
        error = f"no answer in {watch.hang_seconds:.4g} s from ranks {stuck}"
        return RankFailure("hang", stuck[0], error, logs)

    def logs(self) -> list[str]:
        return [self._tail(self._log(number)) for number in range(self.size)]

    def kill(self) -> None:
        """Kills every rank, by closing its lifeline."""
        self.is_killed = True
        self._connections.kill_ranks()

    def close(self) -> None:
        self.kill()
        self._connections.stop_admitting()
        for rank in self._ranks:
            rank.connection.close()
        try:
            self._mpirun.status(patience=2)  # Lets it reap its children.
        finally:
            self._mpirun.kill()
            shutil.rmtree(self.folder, ignore_errors=True)

    def _exchange(self, method: str, arguments: Sequence[Mapping[str, Any]]) -> list[Any]:
        results: dict[int, Any] = {}
        watch, started = Watch(self.pids, self.limits, method), time.monotonic()
        doing = f"{method} on {plural(self.size, 'rank')}"
        with selectors.DefaultSelector() as waiting, activity(doing):
            for number in range(self.size):
                waiting.register(
                    self.send(number, method, arguments[number]), selectors.EVENT_READ, number
                )
            while len(results) < self.size:
                ready = waiting.select(_LOOK_SECONDS)
                replies = {key.data: self.receive(key.data) for key, _ in ready}
                for number, reply in replies.items():
                    if reply is not None:
                        results[number] = self.result(number, reply)
                        waiting.unregister(self._ranks[number].connection)
                if not ready and watch.has_hung():
                    raise self.hang(sorted(set(range(self.size)) - set(results)), watch)
        self.limits.note_call(method, time.monotonic() - started)
        return [results[number] for number in sorted(results)]

    def _death(self, first_seen: int) -> Exception:
        # The launcher ends the other ranks too, so look for the one that left a fatal error.
        for number in dict.fromkeys([first_seen, *range(self.size)]):
            log = (
                self._log(number).read_text(errors="replace") if self._log(number).exists() else ""
            )
            log = self._secrets.hidden_in(log)
            fatal = re.search(r"^Fatal Python error: (.*)", log, re.MULTILINE)
            if fatal and not _OUT_OF_RESOURCES.search(log):
                return RankFailure("crash", number, fatal[1], log[max(0, fatal.start() - 1000) :])
        return Undecided(
            f"rank {first_seen} was killed, exited or ran out of memory:\n"
            f"{self._tail(self._log(first_seen))}\n{self._tail(self._mpirun.log)}"
        )

    def _tail(self, log: Path) -> str:
        return tail(log, self._secrets)

    def _log(self, number: int) -> Path:
        return self.folder / f"{self._ranks[number].name}.log"
