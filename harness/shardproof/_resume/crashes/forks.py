"""Starts a fork server for each Python process of the job. `_observer/fork_server.py` says why."""

import marshal
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from shardproof._observer.imports import machine
from shardproof._observer.variables import FORKS_VARIABLE, IMPORTS_VARIABLE, SERVERS_VARIABLE
from shardproof._processes.process import Process, tail
from shardproof._resume.command import Command
from shardproof._resume.watching.injection import site_variables

_SERVE = "import sys; from shardproof._observer.fork_server import serve; serve(*sys.argv[1:])"


class ForkServers(ExitStack):
    """Make it before the first run, in which each process notes what it imports."""

    def __init__(self, command: Command) -> None:
        super().__init__()
        self._command = command
        self._notes = command.scratch / "imports"
        self._notes.mkdir()
        self._servers: dict[str, Process] = {}
        command.variables[IMPORTS_VARIABLE] = str(self._notes)

    @property
    def notes(self) -> dict[str, list[dict[str, Any]]]:
        """Returns those of each run, by the name of the server for that process."""
        found = defaultdict(list)
        for path in sorted(self._notes.glob("*.notes")):
            with suppress(ValueError, EOFError):  # Another host may have another Python.
                found[path.name.partition("-")[0]].append(marshal.loads(path.read_bytes()))
        return found

    @property
    def obstacle(self) -> str | None:
        """Says why some process is launched plainly, if its server has given up."""
        ended = (each for each in self._servers.values() if each.status() is not None)
        return next((tail(each.log).rpartition("\n")[2] for each in ended), None)

    def __bool__(self) -> bool:
        return bool(self._servers)

    def start(self) -> None:
        """It returns at once, so that the servers can import while the job is resumed."""
        for name, (notes, *_) in self.notes.items():
            if name in self._servers or notes["machine"] != machine():
                continue
            own = {k: v for k, v in notes["variables"].items() if not k.startswith("SHARDPROOF_")}
            # Several runs share the cores, so idle threads must not spin.
            variables = {"OMP_WAIT_POLICY": "passive"} | own | site_variables(self._command)
            words = [
                notes["python"],
                "-c",
                _SERVE,
                self._command.sockets / name,
                self._notes / name,
            ]
            log = self._notes / f"{name}.log"
            self._servers[name] = self.enter_context(Process(words, variables, log, True))

    def serve(self, command: Command) -> None:
        """Lets each later run of the command be forked."""
        forks = command.scratch / f"forks-of-{command.folder.name}"
        forks.mkdir(exist_ok=True)
        command.variables |= {SERVERS_VARIABLE: str(command.sockets), FORKS_VARIABLE: str(forks)}
        command.end_helpers = lambda: self._end_forks(forks)

    def _end_forks(self, folder: Path) -> None:
        supervisors, processes = {each.pid for each in self._servers.values()}, []
        for path in folder.iterdir():
            with suppress(psutil.Error):
                fork = psutil.Process(int(path.name))
                server = fork.parent()
                if server and server.ppid() in supervisors:  # Its id may have been used again.
                    fork.send_signal(signal.SIGSTOP)
                    processes += [fork, *fork.children(recursive=True)]
            path.unlink()
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        for process in processes:
            with suppress(psutil.Error):
                while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.001)
