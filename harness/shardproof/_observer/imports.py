"""Notes which libraries this process has imported, so that a fork server can import them too."""

from __future__ import annotations

import atexit
import marshal
import os
import sys
import zlib

from shardproof._observer.variables import IMPORTS_VARIABLE, RANK_VARIABLES

# A fork could not stand in for a process with other values of these.
_FIXED_AT_START = ("LOCAL_RANK", "LD_LIBRARY_PATH", "PYTHONHASHSEED", "OMP_NUM_THREADS")
_JOINS_MPI = "mpi4py"  # As it is imported, which only a rank can do.


def python_arguments() -> list[str] | None:
    """Returns what follows `python`, if that is a script or a module with no unusual option."""
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(each) for each in file.read().split(b"\0")[1:-1]]
    first = next((each for each in words if each != "-u"), "-")
    is_usual = first == "-m" or (first[:1] != "-" and os.path.isfile(first))
    # A task of Slurm must stay within the limits of its job step.
    return words if is_usual and "SLURM_STEP_ID" not in os.environ else None


def machine() -> str:
    """Names the host and the container of this process."""
    spaces = (os.readlink(f"/proc/self/ns/{each}") for each in ("mnt", "net", "pid"))
    return " ".join([os.uname().nodename, *spaces])


def server_name() -> str:
    """Each rank has its own server, since some libraries read the rank as they are imported."""
    names = [*(each for pair in RANK_VARIABLES for each in pair), *_FIXED_AT_START]
    words = [machine(), sys.executable, *(os.environ.get(each, "") for each in names)]
    return f"{zlib.crc32(os.fsencode(' '.join(words))):08x}"


class _ImportNotes:
    def __init__(self) -> None:
        self._path = ""
        self._process = self._count = 0

    def start(self) -> None:
        name = f"{server_name()}-{os.urandom(4).hex()}.notes"
        self._path, self._process = os.path.join(os.environ[IMPORTS_VARIABLE], name), os.getpid()
        atexit.register(self.update)
        usual_exit = os._exit

        def note_and_exit(status: int) -> None:
            self.update()
            usual_exit(status)

        os._exit = note_and_exit  # type: ignore[assignment]

    def update(self) -> None:
        if self._process != os.getpid() or self._count == len(sys.modules):
            return
        self._count = len(sys.modules)
        notes = {
            "machine": machine(),
            "has_gpu": _has_a_gpu_open(),
            "python": sys.executable,
            "variables": dict(os.environ),
            "path": [each for each in sys.path if isinstance(each, str)],
            "modules": [k for k, v in list(sys.modules.items()) if _is_of_a_library(k, v)],
        }
        try:
            with open(f"{self._path}.new", "wb") as file:
                marshal.dump(notes, file)
            os.rename(file.name, self._path)
        except OSError:  # The job is then launched plainly.
            self._process = 0


def _has_a_gpu_open() -> bool:
    files = (os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd"))
    return any(each.startswith(("/dev/nvidia", "/dev/kfd")) for each in files)


def _is_of_a_library(name: str, module: object) -> bool:
    """The user's own modules may do anything as they are imported, so each fork imports those."""
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")  # It may be lazy.
    except AttributeError:
        return False
    if not isinstance(path, str) or "__main__" in name or name.startswith(_JOINS_MPI):
        return False
    is_standard = path.startswith(os.path.dirname(os.__file__))
    return is_standard or "-packages/" in path or name.startswith("shardproof.")


IMPORT_NOTES = _ImportNotes()
