"""The gate holds a process before each of its file operations, until the driver lets it through.

A save is over in milliseconds, so a kill that goes by the clock would seldom hit a chosen point,
and never twice. The library `_rank/gate.c` is therefore preloaded into the process. It stands in
for libc's functions that open, write, rename or remove a file. Before such a call changes anything
in the watched folder, the library sends its kind and path to the driver, and waits. The driver can
look at the folder meanwhile. Then it lets the call go on, makes it fail as on a full disk, or kills
the job. A process whose driver hangs up without an answer kills itself.

A rank is told when to turn the library on, and asks all its questions over one connection. A user's
own command finds the gate in two variables, and connects anew for each question, because it may
fork or close descriptors that it does not know. It also says more than a rank does. It names each
file that it reads ("read"), tells a file that it writes anew ("open") from one that it adds to
("append") or changes in place ("update"), and says when a call has found no space ("full"). The
driver can hold several of a command's calls at once, and can have one wait again after it has
returned, to see what it did.

The gate sees only calls that go through those functions. It misses a write to a mapped file, for
example, and anything that a statically linked program does.
"""

import os
import selectors
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shardproof._processes.connections import listen

_CREDENTIALS = struct.Struct("3i")  # The process, user and group at the far end of a socket.
_LONGEST_CALL_SECONDS = 600


class FileOperation(NamedTuple):
    """Describes something that a process is about to do to a file in the watched folder."""

    kind: str
    path: str  # It is relative to the folder.
    process: int
    is_background: bool = False  # Whether another thread than the main one does it.

    def __str__(self) -> str:
        return os.fsencode(f"{self.kind} {self.path}").decode(errors="backslashreplace")


class WrittenRange(NamedTuple):
    start: int
    end: int
    is_synced: bool  # Whether the file was opened so that each write waits for the disk.


class HeldCall:
    """Stands for a command's call, which waits until it is let through."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def carry_out(self) -> WrittenRange | None:
        """Lets the call happen, after which it waits again. Returns what it wrote, if anything.

        It raises TimeoutError if the call does not return.
        """
        self._connection.settimeout(_LONGEST_CALL_SECONDS)
        with suppress(ConnectionError):  # Whoever started the process notices its death.
            self._connection.sendall(b"r")
            if report := self._connection.recv(1 << 8).rstrip(b"\0"):
                end, count, is_synced = map(int, report.split())
                return WrittenRange(end - count, end, bool(is_synced)) if count > 0 else None
        return None

    def let_through(self, disk_is_full: bool = False) -> None:
        with self._connection:
            _answer(self._connection, disk_is_full)


class Gate:
    """This context manager is the driver's end of the gate, and listens on a socket file."""

    def __init__(self, address: Path) -> None:
        self._address = address
        self._listener = listen(address)
        self._sockets = selectors.EpollSelector()
        self._sockets.register(self._listener, selectors.EVENT_READ, self._listener)
        self._asker: socket.socket | None = None

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *_: object) -> None:
        for key in self._sockets.get_map().values():
            key.data.close()
        self._sockets.close()
        self._address.unlink(missing_ok=True)

    def fileno(self) -> int:
        """Lets a selector wait for this gate together with other things."""
        return self._sockets.fileno()

    @property
    def is_quiet(self) -> bool:
        """Tells whether no process is waiting to be heard."""
        return not self._sockets.select(0)

    def next_operation(self, patience: float) -> FileOperation | None:
        """Returns an operation that is now held, or None if none has arrived yet."""
        for key, _ in self._sockets.select(patience):
            if key.data is self._listener:
                connection = self._listener.accept()[0]
                self._sockets.register(connection, selectors.EVENT_READ, connection)
            elif operation := self._read(key.data):
                return operation
        return None

    def let_through(self, disk_is_full: bool = False) -> None:
        """Answers the operation that is held."""
        assert self._asker
        _answer(self._asker, disk_is_full)
        self._asker = None

    def hold(self) -> HeldCall:
        """Hands over the command's operation that is held, so that the gate can take others."""
        assert self._asker
        self._sockets.unregister(self._asker)
        call, self._asker = HeldCall(self._asker), None
        return call

    def _read(self, connection: socket.socket) -> FileOperation | None:
        question = b""
        with suppress(ConnectionError):
            question = connection.recv(1 << 16)
        if not question:
            self._sockets.unregister(connection)
            connection.close()
            return None
        self._asker = connection
        kind, _, path = os.fsdecode(question.rstrip(b"\0")).partition(" ")
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return FileOperation(kind.rstrip("&"), path, _CREDENTIALS.unpack(peer)[0], "&" in kind)


def _answer(connection: socket.socket, disk_is_full: bool) -> None:
    with suppress(OSError):  # Whoever started the process notices its death.
        connection.sendall(b"f" if disk_is_full else b"g")


def gate_variables(address: Path, folder: Path) -> dict[str, str]:
    """Returns the variables that make a command with the library ask about `folder`."""
    return {"SHARDPROOF_GATE": str(address), "SHARDPROOF_GATED": f"{folder}/"}
