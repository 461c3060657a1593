"""Accepts the connections of a job's ranks: one for calls, and a lifeline, from each."""

import hmac
import json
import secrets
import select
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from shardproof._rank.contact import CONTACT_FILE, LOST_SECONDS, notice_loss

_SECRET_CHARACTERS = 32
_GREETING_SECONDS = 2


class LocalConnections:
    def __init__(self, folder: Path) -> None:
        # Lifelines are never accepted: closing the listener is what kills the ranks.
        self._lifelines = listen(folder / "lifeline")
        self._listener = listen(folder / "driver")

    def admit(self, patience: float) -> socket.socket | None:
        return self._listener.accept()[0] if _is_readable(self._listener, patience) else None

    def stop_admitting(self) -> None:
        self._listener.close()

    def lost_host(self) -> str | None:
        return None

    def kill_ranks(self) -> None:
        self._lifelines.close()


class NetworkConnections:
    """It admits only those who know a secret, from a folder that no other user can read."""

    def __init__(self, folder: Path, variables: Mapping[str, str | None]) -> None:
        self._listener = socket.create_server(("", 0), backlog=socket.SOMAXCONN)
        self._lifelines: dict[socket.socket, str] = {}
        self._secrets = {
            x: secrets.token_hex(_SECRET_CHARACTERS // 2) for x in ("driver", "lifeline")
        }
        interfaces = psutil.net_if_addrs().values()
        addresses = [x.address for each in interfaces for x in each if x.family == socket.AF_INET]
        contact = {
            "addresses": sorted(addresses, key=lambda address: address.startswith("127.")),
            "port": self._listener.getsockname()[1],
            "secrets": self._secrets,
            "variables": variables,
        }
        (folder / CONTACT_FILE).write_text(json.dumps(contact))

    def admit(self, patience: float) -> socket.socket | None:
        if not _is_readable(self._listener, patience):
            return None
        connection, (address, _) = self._listener.accept()
        said = b""
        with suppress(OSError):
            connection.settimeout(_GREETING_SECONDS)
            said = connection.recv(_SECRET_CHARACTERS)
            connection.settimeout(None)
            notice_loss(connection)
        if hmac.compare_digest(said, self._secrets["driver"].encode()):
            return connection
        if hmac.compare_digest(said, self._secrets["lifeline"].encode()):
            self._lifelines[connection] = address
        else:
            connection.close()
        return None

    def stop_admitting(self) -> None:
        while self._listener.fileno() >= 0 and _is_readable(self._listener, 0):
            self.admit(0)
        self._listener.close()

    def lost_host(self) -> str | None:
        """A rank that ends closes its lifeline. That of a lost host times out, after a while."""
        deadline, open_ones = time.monotonic() + LOST_SECONDS, list(self._lifelines)
        while open_ones and (left := deadline - time.monotonic()) > 0:
            for lifeline in select.select(open_ones, [], [], left)[0]:
                open_ones.remove(lifeline)
                try:
                    lifeline.recv(1)
                except ConnectionResetError:
                    continue
                except OSError:
                    return self._lifelines[lifeline]
        return None

    def kill_ranks(self) -> None:
        self._listener.close()
        for lifeline in self._lifelines:
            lifeline.close()


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(socket.SOMAXCONN)
    return listener


def _is_readable(source: socket.socket, patience: float) -> bool:
    poller = select.poll()
    poller.register(source, select.POLLIN)
    return bool(poller.poll(1000 * patience))
