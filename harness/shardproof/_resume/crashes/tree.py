"""Models a folder as a file system does, so that any subset of the recorded changes can be applied.

Names and contents are kept apart. A folder maps names to nodes, and a write goes to a node,
whatever its name is by then. So a rename can survive a power cut that loses the writes before it.
"""

import hashlib
import mmap
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Protocol

from shardproof._resume.folders import kind_of

ROOT, EVERY_NODE = 0, -1
_MOST_TRIES = 5000  # At making a time grow.
Name = tuple[int, str]  # The node of a folder, and a name in it.


class TreeNode(NamedTuple):
    form: Literal["file", "folder", "link"]
    target: str = ""  # Of a symbolic link.


class FolderChange(NamedTuple):
    """A change of kind "name" makes, moves or removes a node, as it has `new`, both, or `old`."""

    kind: Literal["name", "write", "resize", "sync"]
    node: int
    new: Name | None = None
    old: Name | None = None
    offset: int = 0
    size: int = 0
    stored: int = 0  # Where the archive has the data of a write.
    digest: str = ""


class RecordedOperation(NamedTuple):
    """Its changes happen at once, and are all of one kind."""

    words: str  # Such as "the creation of ckpt-2".
    path: str
    rank: int
    time: int
    changes: tuple[FolderChange, ...]

    @property
    def kind(self) -> str:
        return self.changes[0].kind

    @property
    def node(self) -> int:
        return self.changes[0].node


class RecordedData(Protocol):
    folder: Path
    nodes: list[TreeNode]

    def copy_data(self, change: FolderChange, file: BinaryIO) -> None: ...


class FolderTree:
    def __init__(self, contents: RecordedData) -> None:
        self.entries: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self.sizes: defaultdict[int, int] = defaultdict(int)
        self._contents = contents
        self._edits: defaultdict[int, list[FolderChange]] = defaultdict(list)
        self._times: defaultdict[int, int] = defaultdict(int)

    def apply(self, operation: RecordedOperation) -> None:
        for change in operation.changes:
            node = change.node
            if change.kind == "name":
                self._rename(change, operation.time)
            elif change.kind != "sync":
                end = change.offset + change.size
                self.sizes[node] = end if change.kind == "resize" else max(end, self.sizes[node])
                self._edits[node] = self._edits[node] if self.sizes[node] else []
                self._edits[node] += [change] if self.sizes[node] else []
                self._times[node] = operation.time

    def paths(self) -> dict[str, int]:
        """Returns the node at each path. A folder comes before what it holds."""
        return dict(self._walk("", (ROOT,)))

    def key(self) -> bytes:
        """Folders with one key have the same names and bytes."""
        listing = [
            (path, self._contents.nodes[node], [x._replace(node=0, stored=0) for x in edits])
            for path, node in sorted(self.paths().items())
            for edits in [self._edits[node]]
        ]
        return hashlib.sha256(ascii(listing).encode()).digest()

    def build(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        paths, files = self.paths(), dict[int, Path]()
        for path, node in paths.items():
            form, target = self._contents.nodes[node]
            if form == "folder":
                (folder / path).mkdir()
            elif form == "link":
                (folder / path).symlink_to(target)
            elif node in files:
                (folder / path).hardlink_to(files[node])
            else:
                with files.setdefault(node, folder / path).open("xb") as file:
                    self.write_content(node, file)
        self._set_times(folder, paths)

    def write_content(self, node: int, file: BinaryIO) -> None:
        for change in self._edits[node]:
            if change.kind == "resize":
                file.truncate(change.size)
            else:
                file.seek(change.offset)
                self._contents.copy_data(change, file)
        file.truncate(self.sizes[node])

    def holds(self, node: int, text: bytes) -> bool:
        if not self.sizes[node]:
            return False
        with tempfile.TemporaryFile(dir=self._contents.folder) as file:
            self.write_content(node, file)
            with mmap.mmap(file.fileno(), 0) as content:
                return content.find(text) >= 0

    def _rename(self, change: FolderChange, time: int) -> None:
        if change.old and self.entries[change.old[0]].get(change.old[1]) == change.node:
            del self.entries[change.old[0]][change.old[1]]
        if change.new:
            self.entries[change.new[0]][change.new[1]] = change.node
        for parent, _ in filter(None, [change.old, change.new]):
            self._times[parent] = time
        self._times[change.node] = self._times[change.node] or time

    def _walk(self, prefix: str, parents: tuple[int, ...]) -> Iterator[tuple[str, int]]:
        for name, node in self.entries[parents[-1]].items():
            if node not in parents:  # If a rename is lost, a folder may come to hold itself.
                yield prefix + name, node
                if self._contents.nodes[node].form == "folder":
                    yield from self._walk(f"{prefix}{name}/", (*parents, node))

    def _set_times(self, folder: Path, paths: dict[str, int]) -> None:
        """A job may take the newest save by its time.

        The time of the last change of status cannot be set. But it can be made to grow from one
        numbered file to the next, by waiting for the clock's next tick.
        """
        latest: dict[str, int] = {}
        for path, node in sorted(paths.items(), key=lambda item: self._times[item[1]]):
            changed = earlier = latest.get(kind := kind_of(path), 0)
            for _ in range(_MOST_TRIES):
                os.utime(folder / path, ns=(self._times[node],) * 2, follow_symlinks=False)
                if (changed := (folder / path).lstat().st_ctime_ns) > earlier:
                    break
            latest[kind] = changed
