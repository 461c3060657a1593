"""Keeps a job's folder as it is at one moment, while its ranks wait.

To copy a large save would hold them up for as long as it took to write. So a file is only linked if
the gate has seen it being made. The gate then also sees the job come back to change it, and it is
copied just before that.
"""

import os
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from shardproof._processes.gate import FileOperation
from shardproof._resume.command import CommandRun
from shardproof._resume.folders import copy_folder, stamps_of

_CHANGING = ("open", "update", "append", "write", "truncate", "allocate")


class SaveKeeper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._linked: defaultdict[int, list[Path]] = defaultdict(list)  # By inode.

    def keep(self, run: CommandRun, target: Path) -> Path:
        stamps = stamps_of(self._folder)
        made = {each.path for each in run.operations if each.kind in ("write", "rename")}

        def twin_of(path: str) -> Path | None:
            if run.start and run.began_with.get(path) == stamps.get(path):
                return run.start.folder / path
            if path in made and path in stamps:
                self._linked[stamps[path].inode].append(target / path)
                return self._folder / path
            return None

        return copy_folder(self._folder, target, twin_of)

    def before(self, operation: FileOperation) -> None:
        if not (self._linked and operation.kind in _CHANGING):
            return
        with suppress(FileNotFoundError):
            for path in self._linked.pop((self._folder / operation.path).stat().st_ino, ()):
                mode = path.parent.stat().st_mode
                path.parent.chmod(0o700)  # The job may have made it read-only.
                os.replace(shutil.copy2(path, path.with_name(os.urandom(8).hex())), path)
                path.parent.chmod(mode)
