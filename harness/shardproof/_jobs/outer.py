"""Refuses to be one of a launcher's ranks: shardproof starts its own."""

import os
import time

from shardproof._errors import UsageError

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def refuse_outer_launcher(command: str, max_ranks_flag: str | None) -> None:
    """Raises UsageError under mpirun, with a message on rank 0 only."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), None)
    if rank is None:
        return
    if rank != "0":
        time.sleep(3)  # The launcher ends every rank when one exits, and rank 0 has yet to speak.
        raise UsageError("")
    size = next((os.environ[name] for name in _SIZE_VARIABLES if name in os.environ), None)
    if size and max_ranks_flag and max_ranks_flag not in command:
        command += f" {max_ranks_flag} {size}"
    raise UsageError(f"shardproof starts its own ranks. Run it without mpirun:\n  {command}")
