"""Follows a page of the manual as its reader would: saves its files, and runs its commands.

A block of code is a file if the text before it ends with "as `NAME`:". A `diff` block changes the
file that was saved last. A `text` block after a command has lines that the command must print, in
which `...` stands for anything.
"""

import os
import re
import sys
from pathlib import Path

from launchers import ONLY_LOOPBACK
from support import ON_LOOPBACK, Shell

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"(?:as\s`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Reader:
    def __init__(self, folder, **variables):
        self.folder = folder
        programs = f"{folder / '.venv/bin'}{os.pathsep}{os.environ['PATH']}"
        self._variables = {**ON_LOOPBACK, "PATH": programs, **variables}
        self._last_file = None

    def use_this_environment(self):
        """Stands in for the installation, which takes long."""
        (self.folder / ".venv").symlink_to(sys.prefix)
        return self

    def follow(self, page, start="", end=None, runs=True):
        """Returns the status of each block of commands between the two pieces of text."""
        text, statuses = (ROOT / page).read_text(), []
        text = text[text.index(start) : text.index(end) if end else None]
        for name, language, code in _BLOCK.findall(text):
            if name:
                self._last_file = self.folder / name
                self._last_file.write_text(code)
            elif language == "diff":
                self._apply(code)
            elif language == "sh" and runs:
                result = self.run(code)
                statuses.append(result.status)
            elif language == "text" and runs:
                pattern = ".*?".join(_line_pattern(x) for x in code.splitlines() if x.strip(" ."))
                assert re.search(pattern, result.stdout, re.M | re.S), (code, result)
        return statuses

    def run(self, commands):
        isolation = ONLY_LOOPBACK if "torchrun" in commands else []
        return Shell(self.folder, [*isolation, "bash", "-ec"], **self._variables).run(commands)

    def _apply(self, change):
        for hunk in change.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            old, new = ("".join(x[1:] for x in lines if x[0] in side) for side in (" -", " +"))
            assert self._last_file.read_text().count(old) == 1, old
            self._last_file.write_text(self._last_file.read_text().replace(old, new))


def _line_pattern(line):
    pieces = re.split(r"\.\.\.|\d+(?= s$)", line)  # Times differ too.
    return "^" + "[^\n]*".join(map(re.escape, pieces)) + "$"
