"""A case's folder: how its paths are spelt, and which save wrote each file in it."""

import os
import shutil
import stat
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from shardproof._cases.case import Spelling
from shardproof._cases.steps import Move
from shardproof._core.errors import Undecided

# The true absolute path would bring the characters of the scratch folder's name into the case.
_LEADS = {None: "", "dotted": "./", "absolute": "/proc/self/cwd/", "link": "link/"}

Stamps = dict[PurePosixPath, tuple[int, ...]]  # A file's changes when it is written.


class Disk:
    def __init__(self, workdir: Path, spelling: Spelling | None) -> None:
        self.root = workdir / "target" if spelling == "link" else workdir
        self.root.mkdir(parents=True, exist_ok=True)
        if spelling == "link":
            (workdir / "link").symlink_to("target")
        self._lead = _LEADS[spelling]
        self._stamps: Stamps = {}
        self._writers: dict[PurePosixPath, PurePosixPath] = {}
        self._checksums: dict[PurePosixPath, int] = {}

    def spell(self, path: str | PurePosixPath) -> str:
        return f"{self._lead}{path}"

    def unspell(self, checkpoint: str) -> PurePosixPath:
        return PurePosixPath(checkpoint.removeprefix(self._lead))

    def note_save(
        self, name: PurePosixPath, doomed: Collection[PurePosixPath] = ()
    ) -> list[PurePosixPath]:
        """Returns the files that are new or changed, which then count as this checkpoint's.

        The `doomed` files should have been deleted. One that was only put back keeps its writer.
        """
        before, self._stamps = self._stamps, self._list()
        written = sorted(path for path, stamp in self._stamps.items() if before.get(path) != stamp)
        for path in written:
            checksum = zlib.crc32(self.inside(path).read_bytes())
            if not (path in doomed and checksum and checksum == self._checksums.get(path)):
                self._writers[path] = name
            self._checksums[path] = checksum
        return written

    def files_of(self, name: PurePosixPath) -> list[PurePosixPath]:
        return sorted(path for path in self._stamps if self._writers.get(path) == name)

    def sizes(self) -> dict[PurePosixPath, int]:
        return {path: size for path, (_, size, _) in sorted(self._list().items())}

    def unlisted_files(self) -> list[PurePosixPath]:
        """Lists those that have appeared since the last save."""
        return [path for path in self._list() if path not in self._stamps]

    def changes(self) -> dict[PurePosixPath, int | None]:
        """Returns the size of each file that changed since the last save, or None if it is gone."""
        now = self._list()
        paths = sorted(x for x in {*now, *self._stamps} if now.get(x) != self._stamps.get(x))
        return {path: now[path][1] if path in now else None for path in paths}

    def move(self, step: Move) -> None:
        source, to = self.inside(step.folder), self.inside(step.to)
        if to.exists():
            raise Undecided(f"cannot {step.do} to {step.to!r}, where the system has written")
        to.parent.mkdir(parents=True, exist_ok=True)
        if step.do == "copy":
            shutil.copytree(source, to, symlinks=True)
        else:
            source.rename(to)
        for path, name in list(self._writers.items()):
            if shifted := step.shift(path):
                self._writers[shifted] = step.shift(name) or name
        self._stamps = self._list()

    def publish(self) -> None:
        """Makes the changes that went through `inside` visible to the system."""

    def inside(self, path: str | PurePosixPath) -> Path:
        """Every change that shardproof makes goes through here: the system may have made links."""
        whole = self.root / path
        if self.root.resolve() not in whole.resolve().parents:
            raise Undecided(f"{str(path)!r} leads outside the case's folder")
        return whole

    def _list(self) -> Stamps:
        stamps: Stamps = {}
        for folder, _, names in os.walk(self.root):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):  # A rank that was killed may not have ended yet.
                    if stat.S_ISREG((status := path.lstat()).st_mode):
                        stamp = status.st_ino, status.st_size, status.st_mtime_ns
                        stamps[PurePosixPath(path.relative_to(self.root))] = stamp
        return stamps
