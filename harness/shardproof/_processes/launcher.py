"""Starts jobs in one environment, from its fork server or plainly."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from shardproof import _rank
from shardproof._core.budget import OutOfTime
from shardproof._core.capabilities import System
from shardproof._core.errors import Undecided, UsageError
from shardproof._core.redaction import Secrets
from shardproof._processes.builds import Build
from shardproof._processes.connections import LocalConnections, NetworkConnections
from shardproof._processes.job import Job, RankFailure
from shardproof._processes.limits import Limits
from shardproof._processes.mpi import STANDALONE_VARIABLES, Mpi
from shardproof._processes.outer import outer_variables
from shardproof._processes.preload import compile_library
from shardproof._processes.process import Process, tail
from shardproof._rank import tracing, wire

_WORKER = Path(_rank.__file__).parent
_IMPORT_SECONDS = 600
_LONGEST_TEMP_PATH = 40  # A socket's whole path must fit in 108 bytes.


class Launcher:
    """Entering this context manager proves that the environment can import the system."""

    build: Build  # Whoever has entered it sets this, since it depends on what is being compared.

    def __init__(
        self,
        system: System,
        python: Path,
        mpi: Mpi | None,
        limits: Limits,
        fork: bool,
        gates: bool = False,
        import_paths: Sequence[Path] = (),
        shared: Path | None = None,
        trace: str | None = None,
    ) -> None:
        """With `gates`, its jobs' saves can be interrupted.

        With a `shared` folder, its ranks may run on other hosts. `trace` asks them to record the
        lines that they run.
        """
        self._trace = trace
        self._shared = shared
        self._gates = gates
        self._import_paths = import_paths
        self.limits = limits
        self.forks = fork
        self.why_plain: str | None = None
        self._system = system
        self.python = python
        self._mpi = mpi
        self._secrets = Secrets(mpi.launcher if mpi else ())
        # Several threads may start jobs.
        self._lock = threading.Lock()
        self._is_closed = False
        self._working: set[Job] = set()
        self._ending: Job | None = None
        self._kept: dict[tuple[int, Path], Job] = {}

    def __enter__(self) -> "Launcher":
        with ExitStack() as cleanup:
            self.folder = Path(tempfile.mkdtemp(prefix="shardproof", dir=temporary_parent()))
            cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._own_variables = _worker_variables(self._system, self._import_paths)
            self._own_variables[tracing.VARIABLE] = self._trace
            self._set_variables()
            server = self._start_server()
            cleanup.callback(server.kill)
            cleanup.callback(self._end_jobs)
            description = self._await_server(server)
            self.versions: dict[str, str] = description["versions"]
            self.shims: list[str] = description["shims"]
            self.methods: dict[str, list[str] | None] | None = description["methods"]
            self.packages = {name: Path(x) for name, x in description["packages"].items()}
            self.traced = {path: Path(x) for path, x in description["traced"].items()}
            self.why_not_traced: str | None = description["why_not_traced"]
            if self._mpi:
                self.versions["mpi"] = self._mpi.version
            if self.forks:
                self.why_plain = self._obstacle_to_forking(description["threads"])
                self.forks = self.why_plain is None
            if not self.forks:
                server.kill()
            if self.why_plain and not self._shared and (failure := self._try_job(plain=True)):
                raise UsageError(f"cannot start a job: {failure}")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def job(
        self,
        processes: int,
        workdir: Path,
        plain: bool,
        keep: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> Iterator[Job]:
        """With `keep` it lives on, for whoever next asks for such a job in the same folder."""
        job = self._kept.pop((processes, workdir), None)
        job = job or self._start(processes, plain, variables or {})
        done: Job | None = job
        try:
            if not job.size:
                job.join(processes, workdir)
            yield job
            if keep:
                done, self._kept[processes, workdir] = None, job
                return
            if not job.is_killed:
                job.call("leave")
            # Its ranks are done. mpirun takes a while to notice, so the next job need not wait.
            with self._lock:
                done, self._ending = self._ending, job
        finally:
            self._working.discard(job)
            if done:
                done.close()

    def script_variables(self) -> dict[str, str]:
        """Returns the variables for a standalone script, which starts its own ranks."""
        mpi = STANDALONE_VARIABLES if self._mpi else {}
        return {**self._variables, **self._mpirun_only, **mpi}

    def _set_variables(self) -> None:
        is_local_open_mpi = bool(self._mpi and self._mpi.is_local_open_mpi)
        outer = dict.fromkeys(outer_variables(with_allocation=is_local_open_mpi))
        variables = {**os.environ, **outer, **self._own_variables, "TMPDIR": str(self.folder)}
        self._variables = {k: v for k, v in variables.items() if v is not None}
        wanted = {"gate": self._gates, "loopback": self._system.listens_everywhere}
        self._variables |= self._preloading([name for name in wanted if wanted[name]])
        # mpirun listens on every address even for a job on one host, whatever it is told.
        self._mpirun_only = {}
        if is_local_open_mpi and not wanted["loopback"]:
            try:
                self._mpirun_only = self._preloading(["loopback"])
            except UsageError as error:
                raise UsageError(
                    "mpirun would listen on every address of this machine, "
                    f"without the library that keeps it on loopback: {error}"
                ) from None

    def _preloading(self, names: list[str]) -> dict[str, str]:
        libraries = [str(compile_library(name, self.folder)) for name in names]
        preloaded = ":".join(filter(None, [self._variables.get("LD_PRELOAD"), *libraries]))
        return {"LD_PRELOAD": preloaded} if libraries else {}

    def _start(self, processes: int, plain: bool, of_job: Mapping[str, str]) -> Job:
        folder = Path(tempfile.mkdtemp(dir=self._shared or self.folder))
        if plain or not self.forks:
            program = [
                _WORKER / "main.py",
                "remote" if self._shared else "rank",
                self._system.adapter,
                folder,
            ]
        else:
            program = ["-S", "-E", _WORKER / "stub.py", self.folder / "server", folder]
        command = [str(self.python), *map(str, program)]
        if self._mpi:
            for_ranks = {name: self._variables.get(name, "") for name in self._mpirun_only}
            command[:0] = self._mpi.command(processes, folder, for_ranks)
        elif processes > 1:
            spawn = [self.python, "-S", "-E", _WORKER / "spawn.py", processes, folder]
            command[:0] = map(str, spawn)
        with self._lock:
            if self._is_closed:
                raise Undecided("the run is over")
            connections = (
                NetworkConnections(folder, self._own_variables)
                if self._shared
                else LocalConnections(folder)
            )
            # Ranks end without running their exit handlers, so their files go with the job's.
            local = {**self._variables, **self._mpirun_only, **of_job, "TMPDIR": str(folder)}
            if plain and self.forks:  # It confirms a finding, so nothing may disturb it.
                local.pop(tracing.VARIABLE, None)
            outer = outer_variables(with_allocation=False)
            remote = {name: value for name, value in os.environ.items() if name not in outer}
            variables = remote if self._shared else local
            job = Job(command, variables, folder, self.limits, connections, self._secrets)
            self._working.add(job)
        return job

    def _end_jobs(self) -> None:
        with self._lock:
            self._is_closed = True
        for job in list(self._working):
            job.kill()
        for job in filter(None, [self._ending, *self._kept.values()]):
            job.close()

    def _start_server(self) -> Process:
        command = [self.python, _WORKER / "main.py", "server", self._system.adapter, self.folder]
        try:
            return Process(list(map(str, command)), self._variables, self.folder / "server.log")
        except OSError as error:
            raise UsageError(f"{self.python} does not run: {error.strerror}") from None

    def _await_server(self, server: Process) -> Any:
        ready = self.folder / "ready"
        deadline = time.monotonic() + _IMPORT_SECONDS
        while not ready.exists():
            status = server.status(patience=0.05)
            if self.limits.budget.is_over:
                raise OutOfTime(f"{self._system.name} was being imported")
            if status is not None or time.monotonic() > deadline:
                silence = "the import hangs" if status is None else f"it ended with status {status}"
                cause = tail(server.log).rpartition("\n")[2] if status == 1 else ""
                raise UsageError(
                    f"{self.python} cannot load {self._system.name}: {cause or silence}"
                )
        return wire.decode(ready.read_bytes())

    def _obstacle_to_forking(self, threads: int) -> str | None:
        if self._shared:
            return "the launcher names hosts"
        if self._mpi and not self._mpi.is_open_mpi:
            return "only Open MPI is known to accept a forked rank"
        if threads > 1:
            return "importing the system starts threads, which a fork would lose"
        if failure := self._try_job(plain=False):
            return f"a forked job failed: {failure.splitlines()[0]}"
        return None

    def _try_job(self, plain: bool) -> str | None:
        try:
            with self.job(2 if self._mpi else 1, self.folder, plain):
                return None
        except Undecided as failure:
            return str(failure)
        except RankFailure as failure:
            return failure.error


def temporary_parent() -> str:
    usual = tempfile.gettempdir()
    # LD_PRELOAD has no way to quote these.
    fit = len(os.fsencode(usual)) <= _LONGEST_TEMP_PATH and not {" ", ":"} & set(usual)
    return usual if fit else "/tmp"


def python_path(import_paths: Sequence[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, import_paths), os.environ.get("PYTHONPATH")]))


def _worker_variables(system: System, import_paths: Sequence[Path]) -> dict[str, str | None]:
    """Returns the variables that every rank gets. A value of None unsets one."""
    tunables = [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.hugetlb=1"]
    return {
        "PYTHONPATH": python_path(import_paths) or None,
        **dict.fromkeys(("SHARDPROOF_RANK", "SHARDPROOF_RANKS")),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",  # Nothing is written into a user's environment.
        "PYTHONHASHSEED": None,  # Plain ranks then order their sets differently, as real ones do.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # Huge pages make the gigabyte buffers of a save several times cheaper to fill.
        "GLIBC_TUNABLES": ":".join(filter(None, tunables)),
        "HWLOC_COMPONENTS": "-pci,-linuxio",  # mpirun would scan all devices for each job.
        **system.variables,
    }
