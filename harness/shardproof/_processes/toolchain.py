"""Finds the MPI and the compilers with which packages are built: those on PATH, or in CXX."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from shardproof._core.distributions import how_to_install
from shardproof._core.errors import UsageError
from shardproof._processes.mpi import version_of

_NEEDS = {"mpicxx": "mpi", "g++": "compiler"}


def require_programs(programs: Iterable[str], purpose: str) -> None:
    if missing := [name for name in programs if not _find(name)]:
        advice = how_to_install([_NEEDS.get(name, name) for name in missing])
        raise UsageError(f"{purpose} needs {', '.join(missing)}: {advice}")


def mpi_identity() -> str:
    """What is built for one installation of MPI, or one major version, fails under another."""
    launcher = shutil.which("mpirun")
    if launcher is None:
        return ""
    name_and_major = re.split(r"(?<=\d)\.", version_of(launcher))[0]
    return f"{Path(launcher).resolve().parent} {name_and_major}"


def conda_prefix() -> Path | None:
    """Finds the conda environment that the MPI or else the compiler comes from, if either does."""
    prefixes = (Path(found).parents[1] for name in _NEEDS if (found := _find(name)))
    return next((each for each in prefixes if (each / "conda-meta").is_dir()), None)


def _find(program: str) -> str | None:
    # conda's compilers have long names, which activating their environment puts in CXX.
    chosen = shlex.split(os.environ.get("CXX", "")) if program == "g++" else []
    found = shutil.which(chosen[0] if chosen else program)
    return found and os.path.abspath(found)
