"""How a rank reaches the driver: by sockets in the job's folder, or from another host by TCP."""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any

CONTACT_FILE = "contact.json"
LOST_SECONDS = 8
_ADOPTED = "SHARDPROOF_CONTACT"


def notice_loss(connection: socket.socket) -> None:
    """A host that has gone closes nothing, so the kernel must keep asking."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_NODELAY:
        connection.setsockopt(socket.IPPROTO_TCP, option, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, LOST_SECONDS - 2)


def adopt_variables(folder: str) -> None:
    """Launchers pass on few variables, and some are read only as a process starts."""
    if os.environ.get(_ADOPTED) != folder:
        variables = {**os.environ, **_read(folder)["variables"], _ADOPTED: folder}
        own = {name: value for name, value in variables.items() if value is not None}
        os.execve(sys.executable, [sys.executable, *sys.argv], own)


def is_remote(folder: str) -> bool:
    return os.environ.get(_ADOPTED) == folder


def connect(folder: str, name: str) -> socket.socket:
    if not is_remote(folder):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.path.join(folder, name))
        return connection
    contact = _read(folder)
    for address in contact["addresses"]:
        try:
            connection = socket.create_connection((address, contact["port"]), timeout=3)
        except OSError:
            continue
        connection.settimeout(None)
        notice_loss(connection)
        connection.sendall(contact["secrets"][name].encode())
        return connection
    raise SystemExit(f"{socket.gethostname()} reaches the driver at none of {contact['addresses']}")


def _read(folder: str) -> Any:
    try:
        with open(os.path.join(folder, CONTACT_FILE)) as file:
            return json.load(file)
    except OSError:
        raise SystemExit(
            f"{socket.gethostname()} cannot read {folder}: --scratch must be a folder that is "
            "shared by every host"
        ) from None
