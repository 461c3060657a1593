"""Keeps the checkpoint of a finding, for the user to look at.

It does not go into the report's folder, since that is often published, and a checkpoint may be
large or hold secrets. Each report has one place, so a check replaces what the last one kept.
"""

import os
import shlex
import stat
from pathlib import Path

from shardproof._core import json_files
from shardproof._core.redaction import Secrets
from shardproof._core.scratch import remove_folder
from shardproof._report.report import KeptCheckpoint
from shardproof._resume.command import CommandRun
from shardproof._resume.folders import move_folder


class KeptCheckpoints:
    def __init__(self, parent: Path, out: Path, job_folder: Path) -> None:
        name = json_files.digest(str(os.getuid()), str(out.resolve()))
        self._folder = parent / f"shardproof-kept-{name}"
        self._job_folder = job_folder
        self._kept: dict[Path, Path] = {}
        if self._is_ours():
            remove_folder(self._folder)

    def keep(self, run: CommandRun) -> KeptCheckpoint | None:
        if not run.start:
            return None
        try:
            path = self._take(run.start.folder, f"checkpoint-{len(self._kept) + 1}")
        except OSError:
            return None
        place, copy = shlex.quote(str(self._job_folder)), shlex.quote(f"{path}/.")
        command = f"mkdir -p {place} && cp -a {copy} {place} && {Secrets(run.words).command}"
        return KeptCheckpoint(path=str(path), command=command)

    def keep_record(self, record: Path, state: int) -> str | None:
        """Returns the command that rebuilds that crash state."""
        try:
            path = self._take(record, "record")
        except OSError:
            return None
        return f"shardproof rebuild {shlex.quote(str(path))} {state} state-{state}"

    def _take(self, source: Path, name: str) -> Path:
        if source in self._kept:
            return self._kept[source]
        if not self._kept:
            self._folder.mkdir(0o700)  # It fails if someone else has taken the name.
        move_folder(source, target := self._folder / name)
        self._kept[source] = target
        return target

    def _is_ours(self) -> bool:
        if not os.path.lexists(self._folder):
            return False
        status = self._folder.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
