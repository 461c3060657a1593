"""Lets the ranks of a job find each other, and agree on a new folder to talk through."""

import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from contextlib import ExitStack
from pathlib import Path

from shardproof._core.errors import UsageError
from shardproof._core.json_files import digest
from shardproof._pytest_plugin.mpirun.files import JobFiles, polling, read_json, write_json

# Between them, these tell apart the jobs of Open MPI 4, of any PMIx launcher, and of Slurm.
_JOB_VARIABLES = ("OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")


def meet(rank: int, size: int, scratch: Path, seconds: float, cleanup: ExitStack) -> JobFiles:
    """A killed job may have left files behind, so each rank looks for a token of its own."""
    place = _meeting_place(scratch)
    absent = UsageError(
        f"not all {size} ranks came to {place} within {seconds:g} s; every rank must collect the "
        "same tests, and on several hosts --shardproof-scratch must name a folder that they share"
    )
    if rank == 0:
        try:
            return _welcome(place, size, seconds, cleanup, absent)
        finally:
            shutil.rmtree(place, ignore_errors=True)
    token = secrets.token_hex(8)
    write_json(place / f"hello-{rank}", token)
    for waited in polling():
        if (welcome := read_json(place / "welcome")) and token in welcome["tokens"]:
            break
        if waited > seconds:
            raise absent
    files = JobFiles(Path(welcome["folder"]))
    _hold_lock(files, rank, cleanup)
    return files


def _welcome(
    place: Path, size: int, seconds: float, cleanup: ExitStack, absent: UsageError
) -> JobFiles:
    files = JobFiles(Path(tempfile.mkdtemp(prefix="shardproof", dir=place.parent)))
    cleanup.callback(shutil.rmtree, files.folder, ignore_errors=True)
    _hold_lock(files, 0, cleanup)
    others = range(1, size)
    for waited in polling():
        if all(files.lock(rank).exists() for rank in others):
            break
        if waited > seconds:
            raise absent
        tokens = [read_json(place / f"hello-{rank}") for rank in others]
        write_json(place / "welcome", {"folder": str(files.folder), "tokens": tokens})
    return files


def _meeting_place(scratch: Path) -> Path:
    job = [os.environ[name] for name in _JOB_VARIABLES if name in os.environ] or [str(os.getppid())]
    place = scratch.absolute() / f"shardproof-ranks-{os.getuid()}-{digest(*job)}"
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The ranks unpickle what they find through this folder, and its name can be guessed.
    found = place.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise UsageError(f"others can write in {place}; remove it, or give --shardproof-scratch")
    return place


def _hold_lock(files: JobFiles, rank: int, cleanup: ExitStack) -> None:
    """The file gets its name only once it is locked, since an unlocked one means a dead rank."""
    unnamed = files.lock(rank).with_suffix(".partial")
    fcntl.lockf(cleanup.enter_context(unnamed.open("w")), fcntl.LOCK_EX)
    unnamed.replace(files.lock(rank))
