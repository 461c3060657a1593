"""Keeps apart from a launcher that started shardproof itself: shardproof starts its own ranks."""

import os
import shlex

from shardproof._core.errors import UsageError
from shardproof._core.redaction import Secrets

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")


def outer_rank() -> str | None:
    """Returns this process's rank in an MPI job, if it is in one.

    Slurm gives a rank to an interactive shell too (`srun --pty bash`), though nothing else runs the
    commands that are typed there.
    """
    rank = _first_of(_RANK_VARIABLES)
    if rank is None and os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        rank = os.environ.get("SLURM_PROCID")  # By default, srun sets no variable of MPI's.
    is_alone = _first_of(_SIZE_VARIABLES) == "1" or "SLURM_PTY_PORT" in os.environ
    is_shell = rank == "0" and is_alone and "OMPI_COMM_WORLD_RANK" not in os.environ
    return None if is_shell else rank


def outer_size() -> int:
    if size := _first_of(_SIZE_VARIABLES):
        return int(size)
    raise UsageError(f"the launcher set none of {', '.join(_SIZE_VARIABLES)}")


def refuse_outer_launcher(command: str, max_ranks_flag: str | None) -> None:
    if outer_rank() is None:
        return
    command, size = Secrets(shlex.split(command)).command, _first_of(_SIZE_VARIABLES)
    if size and max_ranks_flag and max_ranks_flag not in command:
        command += f" {max_ranks_flag} {size}"
    raise UsageError(f"shardproof starts its own ranks. Run it without mpirun:\n  {command}")


def outer_variables(with_allocation: bool) -> list[str]:
    """Names the variables by which a new rank would try to join the shell's own job.

    `with_allocation` adds those by which Open MPI would spread a job over Slurm's other hosts.
    """
    prefixes = ("PMI_", "PMIX_", "SLURM_") if with_allocation else ("PMI_", "PMIX_")
    settings = ("PMIX_MCA_", "PMIX_INSTALL_PREFIX", "PMIX_PREFIX")
    return [x for x in os.environ if x.startswith(prefixes) and not x.startswith(settings)]


def _first_of(names: tuple[str, ...]) -> str | None:
    return next((os.environ[name] for name in names if name in os.environ), None)
