"""Runs a standalone script once, to see whether it shows its bug."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from shardproof._check.difference import Difference
from shardproof._processes.launcher import Launcher
from shardproof._processes.process import Process

_MOST_SECONDS = 600


def shows_bug(source: str, difference: Difference, launchers: Sequence[Launcher]) -> bool:
    """A script for an error must also meet an error of that class."""
    first = launchers[0]
    with tempfile.TemporaryDirectory(dir=first.folder) as folder:
        script, log = Path(folder, "script.py"), Path(folder, "log")
        script.write_bytes(source.encode())
        command = [first.python, script, *(_python_of(x, Path(folder)) for x in launchers[1:])]
        with Process(command, first.script_variables(), log, is_supervised=True) as process:
            status = process.status(_MOST_SECONDS)
        printed = log.read_text(errors="replace")
    error = re.match(r"\w+(?=: )", difference.error or "")
    # The adapter raises this one, where the library only returns a value.
    has_error = not error or error[0] in printed or error[0] == "Refusal"
    return status == 1 and "BUG: " in printed and has_error


def _python_of(launcher: Launcher, folder: Path) -> Path:
    """Makes a program that starts the second side's interpreter, with its overlay if it has one."""
    path = shlex.quote(launcher.script_variables().get("PYTHONPATH", ""))
    program = folder / "python"
    program.write_text(
        f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(str(launcher.python))} "$@"\n'
    )
    program.chmod(0o700)
    return program
