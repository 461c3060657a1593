"""Tells a save from the other things that a job writes, by what the files hold."""

import os
from collections.abc import Collection
from pathlib import Path

from shardproof._resume.folders import NUMBER, is_text, kind_of
from shardproof._resume.job import ResumedJob


def holds_weights(job: ResumedJob, folder: Path, files: Collection[str], weights_size: int) -> bool:
    """A format that cannot be read counts if it has room for the weights, even in few bits."""
    items = job.items(folder, files)
    if any(each.has_arrays for each in items):
        return True
    room = 0
    for path in (folder / x.path for x in items if not (folder / x.path).is_symlink()):
        if is_text(path):
            room += len(NUMBER.findall(path.read_text(errors="replace")))
        else:
            room += path.stat().st_size
    return room > 0 and room >= weights_size // 8


def kinds_of(files: Collection[str]) -> frozenset[str]:
    """A resumed job may save into another folder, so only the files' own names count."""
    return frozenset(kind_of(os.path.basename(each)) for each in files)


def main_kind(resumed_from: Path, files: Collection[str]) -> str:
    """Returns the kind of the largest of a save's files."""
    existing = (each for each in files if os.path.lexists(resumed_from / each))
    (kind,) = kinds_of([max(existing, key=lambda each: (resumed_from / each).lstat().st_size)])
    return kind
