"""Runs the server programs that a case needs, on loopback, with made-up credentials."""

import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from shardproof._core.capabilities import Server
from shardproof._core.errors import Undecided
from shardproof._processes.limits import START_SECONDS
from shardproof._processes.process import Process, tail

_TRIES = 3  # Another process may take a free port before the server does.


class RunningServer:
    def __init__(self, server: Server, folder: Path) -> None:
        self.server = server
        self.port = 0
        self.secret = secrets.token_hex(12)
        folder.mkdir(parents=True, exist_ok=True)
        self._data = Path(tempfile.mkdtemp(prefix=server.program, dir=folder), "data")
        self._log = self._data.with_name("log")
        self._process: Process | None = None

    @property
    def variables(self) -> dict[str, str]:
        """With these, a rank reaches this server and no other."""
        return {name: self._filled(value) for name, value in self.server.variables.items()}

    def start(self, empty: bool) -> None:
        """If it runs, it is first asked to end, and has time to write its data."""
        if self._process and not empty:
            self._process.terminate(START_SECONDS)
        self.kill()
        if empty:
            shutil.rmtree(self._data, ignore_errors=True)
            (self._data / (self.server.bucket or "")).mkdir(parents=True)
        if not any(self._starts() for _ in range(_TRIES)):
            raise Undecided(f"{self.server.program} does not start:\n{tail(self._log)}")

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def _starts(self) -> bool:
        self.kill()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        command = [self.server.program, *map(self._filled, self.server.arguments)]
        # The user's own variables could configure it, or name another server.
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(self._data.parent)}
        self._process = process = Process(command, variables | self.variables, self._log)
        deadline = time.monotonic() + START_SECONDS
        while process.status(patience=0.01) is None and time.monotonic() < deadline:
            # To connect would not show whose the port is.
            with suppress(psutil.Error):
                sockets = psutil.Process(process.pid).net_connections("tcp")
                if any(x.status == "LISTEN" and x.laddr[1:] == (self.port,) for x in sockets):
                    return True
        return False

    def _filled(self, template: str) -> str:
        return template.format(port=self.port, folder=self._data, secret=self.secret)


def obstacle_to_using(package: str, versions: Sequence[Mapping[str, str]]) -> str | None:
    """Says why cases that need the package cannot run, if the ranks of any side lack it."""
    is_everywhere = all(package in each for each in versions)
    return None if is_everywhere else f"the tested environment lacks {package}"


def obstacle_to_serving(
    server: Server, versions: Sequence[Mapping[str, str]], spans_hosts: bool
) -> str | None:
    """Says why cases that need the server cannot run, if they cannot. `versions` are the ranks'."""
    if spans_hosts:
        return f"ranks on other hosts cannot reach a {server.program} on loopback"
    if server.package and (why := obstacle_to_using(server.package, versions)):
        return why
    if not shutil.which(server.program):
        return f"{server.program} is not installed; install it with: {server.install}"
    if server.bucket and not find_spec("minio"):
        return "shardproof has no S3 client; install it with: pip install 'minio>=7.2'"
    return None
