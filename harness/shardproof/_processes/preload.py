"""Compiles the small C libraries that are preloaded into ranks."""

import ctypes
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from shardproof import _rank
from shardproof._core.errors import UsageError

NEEDS_COMPILER = "needs a C compiler (install cc, or set CC)"


def find_compiler() -> list[str] | None:
    try:
        command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise UsageError(f"the variable CC is not a command: {error}") from None
    return command if shutil.which(command[0]) else None


def compile_library(name: str, folder: Path) -> Path:
    source, library = Path(_rank.__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    if not (compiler := find_compiler()):
        raise UsageError(f"{source.name} {NEEDS_COMPILER}")
    flags = ["-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", str(library), str(source), "-ldl"]
    command = [*compiler, *flags]
    try:
        built = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if built.returncode:
            raise UsageError(f"{compiler[0]} cannot compile {source}:\n{built.stderr}".strip())
        # A program starts all the same if its preloaded library does not load.
        ctypes.CDLL(str(library))
    except OSError as error:
        raise UsageError(f"{compiler[0]} made no usable library of {source}: {error}") from None
    return library
