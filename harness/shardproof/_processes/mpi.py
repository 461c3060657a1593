"""Finds the launcher that belongs to an environment, and builds its command line."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardproof._core.distributions import how_to_install
from shardproof._core.errors import UsageError
from shardproof._core.redaction import Secrets

# Shared memory only, with ranks that share the cores politely.
_ON_ONE_HOST = {"pml": "ob1", "btl": "self,vader", "mpi_yield_when_idle": "1"}
# Open MPI 5 finds "no network interfaces" if it is given loopback alone.
_BEFORE_VERSION_5 = {"oob_tcp_if_include": "lo", "odls_base_sigkill_timeout": "0"}
# The network is the user's to choose. A daemon that is cut off must end before its ranks do, or it
# goes on for a quarter of an hour trying to report their end.
_ACROSS_HOSTS = {
    "mpi_yield_when_idle": "1",
    "oob_tcp_keepalive_time": "1",
    "oob_tcp_keepalive_intvl": "1",
    "oob_tcp_keepalive_probes": "4",
}

# For a standalone script, which calls a bare `mpirun`. Open MPI 5 reads those that start with PRTE.
STANDALONE_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_orte_execute_quiet": "1",
    "PRTE_MCA_prte_execute_quiet": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    **{f"OMPI_MCA_{name}": value for name, value in _ON_ONE_HOST.items()},
}

_HOST_FLAGS = re.compile(r"(-H|-f|--?(hosts?|hostfile|machinefile))(=.*)?")
_BINDING_FLAG = re.compile(r"--?bind-to(-\w+|=.*)?")


@dataclass(frozen=True)
class Mpi:
    launcher: tuple[str, ...]
    version: str

    @property
    def is_open_mpi(self) -> bool:
        return "Open MPI" in self.version or "OpenRTE" in self.version

    @property
    def is_local_open_mpi(self) -> bool:
        return self.is_open_mpi and not names_hosts(self.launcher)

    def command(self, ranks: int | None, folder: Path, exported: Mapping[str, str]) -> list[str]:
        """The ranks get the `exported` variables in place of the launcher's own values.

        With no count of `ranks`, the launcher decides.
        """
        flags = []
        if self.is_open_mpi:
            flags = ["--oversubscribe"]
            if os.geteuid() == 0:
                flags.append("--allow-run-as-root")
            # Open MPI refuses a flag or a setting that is given twice.
            if not any(map(_BINDING_FLAG.fullmatch, self.launcher)):
                flags += ["--bind-to", "none"]
            for name, value in self._settings(folder).items():
                if name not in self.launcher:
                    flags += ["--mca", name, value]
            for name, value in exported.items():
                flags += ["-x", f"{name}={value}"]
        return [*self.launcher, *flags, *(["-n", str(ranks)] if ranks else [])]

    def _settings(self, folder: Path) -> dict[str, str]:
        if names_hosts(self.launcher):
            return _ACROSS_HOSTS
        # A killed mpirun leaves files. These, like TMPDIR, go where the job's clean-up finds them.
        settings = {**_ON_ONE_HOST, "btl_vader_backing_directory": str(folder)}
        if re.search(r"\) [1-4]\.", self.version):
            settings |= {**_BEFORE_VERSION_5, "orte_tmpdir_base": str(folder)}
        return settings


def names_hosts(launcher: Sequence[str]) -> bool:
    """Says whether it may start ranks on other machines."""
    return any(Path(word).name == "srun" or _HOST_FLAGS.fullmatch(word) for word in launcher)


def find_mpi(launcher: str | None, python: Path | None) -> Mpi:
    """Uses `launcher` if it is given, else an mpirun beside `python`, else the one on PATH."""
    try:
        program, *arguments = shlex.split("mpirun" if launcher is None else launcher)
    except ValueError:
        (shown,) = Secrets([launcher or ""]).words
        raise UsageError(f"--launcher {shown!r} is not a command") from None
    beside = shutil.which(program, path=python.parent) if python else None
    found = beside or shutil.which(program)
    if found is None:
        (shown,) = Secrets([program]).words
        raise UsageError(
            f"{shown} was not found. Name your MPI's launcher with --launcher. "
            f"To install Open MPI, {how_to_install(['mpi'])}."
        )
    return Mpi((os.path.abspath(found), *arguments), version_of(found))


def version_of(launcher: str) -> str:
    try:
        answer = subprocess.run(
            [launcher, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"{launcher} does not run: {error}") from None
    return " ".join(" ".join(answer.stdout.splitlines()[:2]).split()) or "unknown"
