"""Finds the launcher that belongs to an environment, and builds its command line."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardproof._errors import UsageError

# Shared memory and loopback only, with ranks that share the cores politely.
_OPEN_MPI_SETTINGS = {
    "pml": "ob1",
    "btl": "self,vader",
    "oob_tcp_if_include": "lo",
    "mpi_yield_when_idle": "1",
    "odls_base_sigkill_timeout": "0",
}
# The network is the user's to choose. A daemon that is cut off must end before its ranks do, or it
# goes on for a quarter of an hour trying to report their end.
_ACROSS_HOSTS = {
    "mpi_yield_when_idle": "1",
    "oob_tcp_keepalive_time": "1",
    "oob_tcp_keepalive_intvl": "1",
    "oob_tcp_keepalive_probes": "4",
}

# For a standalone script, which calls a bare `mpirun`. Other launchers ignore these.
STANDALONE_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_orte_execute_quiet": "1",
    **{f"OMPI_MCA_{name}": value for name, value in _OPEN_MPI_SETTINGS.items()},
}

_HOST_FLAGS = re.compile(r"(-H|-f|--?(hosts?|hostfile|machinefile))(=.*)?")


@dataclass(frozen=True)
class Mpi:
    launcher: tuple[str, ...]
    version: str

    @property
    def is_open_mpi(self) -> bool:
        return "Open MPI" in self.version or "OpenRTE" in self.version

    def command(self, ranks: int, folder: Path) -> list[str]:
        flags = []
        if self.is_open_mpi:
            flags = ["--oversubscribe", "--bind-to", "none"]
            if os.geteuid() == 0:
                flags.append("--allow-run-as-root")
            # A killed mpirun leaves files, so keep them where the job's clean-up finds them.
            leftovers = {"btl_vader_backing_directory": folder, "orte_tmpdir_base": folder}
            local = {**_OPEN_MPI_SETTINGS, **leftovers}
            settings = _ACROSS_HOSTS if names_hosts(self.launcher) else local
            for name, value in settings.items():
                if name not in self.launcher:  # Open MPI refuses a setting given twice.
                    flags += ["--mca", name, str(value)]
        return [*self.launcher, *flags, "-n", str(ranks)]


def names_hosts(launcher: Sequence[str]) -> bool:
    """Whether it may start ranks on other machines."""
    return any(Path(word).name == "srun" or _HOST_FLAGS.fullmatch(word) for word in launcher)


def find_mpi(launcher: str | None, python: Path | None) -> Mpi:
    """Use `launcher` if given, else an mpirun beside `python`, else the one on PATH."""
    try:
        program, *arguments = shlex.split("mpirun" if launcher is None else launcher)
    except ValueError:
        raise UsageError(f"--launcher {launcher!r} is not a command") from None
    beside = shutil.which(program, path=python.parent) if python else None
    found = beside or shutil.which(program)
    if found is None:
        raise UsageError(
            f"{program} was not found. Install Open MPI (on Debian or Ubuntu: apt-get install "
            "openmpi-bin libopenmpi-dev), or name your MPI's launcher with --launcher."
        )
    try:
        answer = subprocess.run(
            [found, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"{found} does not run: {error}") from None
    version = " ".join(" ".join(answer.stdout.splitlines()[:2]).split())
    return Mpi((os.path.abspath(found), *arguments), version or "unknown")
