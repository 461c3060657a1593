"""Creates pinned environments from their lock files, in a cache outside the checkout."""

import hashlib
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from uv import find_uv_bin

from shardproof._core.capabilities import Environment
from shardproof._core.errors import UsageError
from shardproof._core.progress import activity, say
from shardproof._processes.process import Process, tail
from shardproof._processes.toolchain import conda_prefix, mpi_identity, require_programs

_CONDA_PYTHON = Path(__file__).parent / "conda_python"


def folder_of(environment: Environment) -> Path:
    """The name changes with the locks and the MPI, so that a stale environment is never used."""
    locks = [environment.lock, *([environment.build.lock] if environment.build else [])]
    pins = environment.python.encode() + b"".join(lock.read_bytes() for lock in locks)
    pins += os.fsencode(mpi_identity()) if environment.build else b""
    cache = Path(os.environ.get("SHARDPROOF_CACHE") or user_cache_path("shardproof"))
    return cache.absolute() / f"{environment.name}-{hashlib.sha256(pins).hexdigest()[:12]}"


def is_ready(environment: Environment) -> bool:
    folder = folder_of(environment)
    return (folder / "ready").exists() and (folder / "bin" / "python").exists()


def interpreter(environment: Environment) -> Path:
    """Returns the environment's interpreter, after creating the environment if need be."""
    folder = folder_of(environment)
    if not is_ready(environment):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with _acquire(FileLock(f"{folder}.lock"), environment):
                if not is_ready(environment):
                    _create(environment, folder)
        except OSError as error:
            raise UsageError(f"cannot create {folder} (see SHARDPROOF_CACHE): {error}") from None
    return folder / "bin" / "python"


def _acquire(lock: FileLock, environment: Environment) -> AbstractContextManager[object]:
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process to create {environment.name}")
        with activity(f"waiting for {environment.name}"):
            return lock.acquire()


def _create(environment: Environment, folder: Path) -> None:
    build = environment.build
    if build:
        require_programs(build.programs, f"creating {environment.name}")
    say(f"Creating {environment.name} in {folder}")
    shutil.rmtree(folder, ignore_errors=True)  # What an interrupted creation left.
    Path(f"{folder}.log").unlink(missing_ok=True)
    _make_virtual_environment(environment, folder)
    # Without bytecode, every plainly launched rank would compile TensorFlow's sources again.
    install: list[str | Path] = ["pip", "install", "--python", folder, "--compile-bytecode"]
    install += ["--no-deps", "--require-hashes", "--requirements"]
    _uv(
        "installing the locked packages", folder, [*install, environment.lock, *_links(environment)]
    )
    if build:
        # uv's cache cannot tell which TensorFlow or MPI a wheel was built for.
        arguments = [*install, build.lock, "--no-build-isolation", "--no-cache"]
        jobs = {"MAKEFLAGS": f"-j{min(8, len(os.sched_getaffinity(0)))}"}
        _uv(f"building {build.description}", folder, arguments, {**build.variables, **jobs})
        _use_condas_cxx_library(folder)
    os.sync()  # The mark must not reach the disk before the files do.
    (folder / "ready").touch()


def _make_virtual_environment(environment: Environment, folder: Path) -> None:
    """Makes it on an interpreter that uv finds or downloads, or else on conda-forge's."""
    version = environment.python
    venv: list[str | Path] = ["venv", "--no-project", "--allow-existing", folder, "--python"]
    try:
        return _uv(f"finding Python {version}", folder, [*venv, version])
    except UsageError:
        say(f"  there is no Python {version} here, and uv cannot download one")
    home = folder / "conda"
    run: list[str | Path] = ["run", "--isolated", "--no-project", "--python", sys.executable]
    run += ["--with-requirements", _CONDA_PYTHON / "rattler.lock", _CONDA_PYTHON / "install.py"]
    _uv(f"installing Python {version} from conda-forge", folder, [*run, home, f"python={version}"])
    shutil.rmtree(home / "downloads")
    return _uv("making the virtual environment", folder, [*venv, home / "bin" / "python"])


def _use_condas_cxx_library(folder: Path) -> None:
    """What conda's compilers build needs this library, but TensorFlow would load an older one."""
    if (prefix := conda_prefix()) and (library := prefix / "lib" / "libstdc++.so.6").exists():
        for packages in folder.glob("lib/python*/site-packages"):
            line = f"import ctypes; ctypes.CDLL({str(library)!a})\n"
            (packages / "conda_cxx_library.pth").write_text(line)


def _links(environment: Environment) -> list[str]:
    """The user's own places come instead, since a machine with a mirror may reach no other."""
    if not environment.find_links or os.environ.get("UV_FIND_LINKS"):
        return []
    places = os.environ.get("PIP_FIND_LINKS", "").split() or [environment.find_links]
    return [f"--find-links={place}" for place in places]


def _uv(
    doing: str, folder: Path, arguments: list[str | Path], extra: Mapping[str, str] | None = None
) -> None:
    say(f"  {doing}")
    variables = {"UV_SYSTEM_CERTS": "1", **os.environ, **(extra or {})}
    if "PIP_INDEX_URL" in variables:
        variables.setdefault("UV_DEFAULT_INDEX", variables["PIP_INDEX_URL"])
    # uv sees only pyenv's active interpreter, unless the others are on PATH.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    others = map(str, sorted(pyenv.glob("versions/*/bin")))
    variables["PATH"] = os.pathsep.join([variables.get("PATH", os.defpath), *others])
    command = [find_uv_bin(), "--directory", folder.parent, *arguments]
    with Process(command, variables, Path(f"{folder}.log")) as process, activity(doing):
        status = process.status(patience=None)
    if status:
        ending = "\n".join(tail(process.log).splitlines()[-12:])
        raise UsageError(f"{doing} failed. The end of {process.log}:\n{ending}")
