"""Creates pinned environments from their lock files, in a cache outside the checkout."""

import hashlib
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from uv import find_uv_bin

from shardproof._errors import UsageError
from shardproof._jobs.process import Process, tail
from shardproof._progress import say
from shardproof._systems.definition import Environment

_HEARTBEAT_SECONDS = 30


def folder_of(environment: Environment) -> Path:
    """The name changes with the locks, so that a stale environment is never used."""
    locks = [environment.lock, *([environment.build.lock] if environment.build else [])]
    pins = environment.python.encode() + b"".join(lock.read_bytes() for lock in locks)
    cache = Path(os.environ.get("SHARDPROOF_CACHE") or user_cache_path("shardproof"))
    return cache.absolute() / f"{environment.name}-{hashlib.sha256(pins).hexdigest()[:12]}"


def is_ready(environment: Environment) -> bool:
    folder = folder_of(environment)
    return (folder / "ready").exists() and (folder / "bin" / "python").exists()


def interpreter(environment: Environment) -> Path:
    """The environment's interpreter, after creating the environment if need be."""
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
        return lock.acquire()


def _create(environment: Environment, folder: Path) -> None:
    build = environment.build
    if build and (missing := [name for name in build.programs if not shutil.which(name)]):
        raise UsageError(
            f"creating {environment.name} needs {', '.join(missing)}. "
            f"On Debian or Ubuntu: apt-get install {build.debian_packages}"
        )
    say(f"Creating {environment.name} in {folder}")
    shutil.rmtree(folder, ignore_errors=True)  # What an interrupted creation left.
    Path(f"{folder}.log").unlink(missing_ok=True)
    python = f"Python {environment.python}"
    _uv(
        f"finding {python}",
        folder,
        ["venv", "--no-project", "--python", environment.python, folder],
    )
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
    os.sync()  # The mark must not reach the disk before the files do.
    (folder / "ready").touch()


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
    process = Process(command, variables, Path(f"{folder}.log"))
    started = time.monotonic()
    try:
        while (status := process.status(_HEARTBEAT_SECONDS)) is None:
            say(f"  ... {time.monotonic() - started:.0f} s")
    finally:
        process.kill()
    if status:
        ending = "\n".join(tail(process.log).splitlines()[-12:])
        raise UsageError(f"{doing} failed. The end of {process.log}:\n{ending}")
