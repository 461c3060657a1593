"""Compiles the small C libraries that are preloaded into ranks."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from shardproof import _worker
from shardproof._core.errors import UsageError

NEEDS_COMPILER = "needs a C compiler (install cc, or set CC)"


def find_compiler() -> list[str] | None:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    return command if shutil.which(command[0]) else None


def compile_library(name: str, folder: Path) -> Path:
    source, library = Path(_worker.__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    compiler = find_compiler()
    assert compiler  # The settings ask for none that cannot be built.
    flags = ["-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", str(library), str(source), "-ldl"]
    built = subprocess.run([*compiler, *flags], capture_output=True, text=True, errors="replace")
    if built.returncode:
        raise UsageError(f"{compiler[0]} cannot compile {source}:\n{built.stderr}")
    return library
