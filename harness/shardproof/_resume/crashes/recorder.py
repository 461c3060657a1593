"""Records what each of a job's file operations does to its folder, with the data.

The gate holds a call before it happens, and again after. Only one is under way at a time, so what
has changed in between is its effect. That is read from the folder and not from the call's
arguments, so it needs no knowledge of flags, buffers or links.

Some changes pass the gate by: safetensors makes and renames its file with bare system calls, and a
write to a mapped file is no call at all. They are found before the next call. If their order is
then plain, they are recorded too. Otherwise the states between them are unknown, and the record
fails.
"""

import os
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shardproof._processes.gate import FileOperation, HeldCall, WrittenRange
from shardproof._resume.crashes.archive import BLOCK_BYTES, CrashArchive
from shardproof._resume.crashes.states import CrashState, tree_of
from shardproof._resume.crashes.tree import (
    EVERY_NODE,
    ROOT,
    FolderChange,
    Name,
    RecordedOperation,
    TreeNode,
)
from shardproof._resume.folders import Stamp, Stamps, stamps_of

MOST_FILES = 5000
WRITING = ("write", "flush", "close")
_TRIES = 10


class Unrecordable(Exception):
    """Its text says what the record would lack."""


class FolderRecorder:
    def __init__(
        self, archive: CrashArchive, folder: Path, earlier: Sequence[RecordedOperation] = ()
    ) -> None:
        """The run starts with the folder that the `earlier` operations leave."""
        self.operations = list(earlier)
        self._archive, self._folder = archive, folder
        self._tree = tree_of(archive, earlier, CrashState(len(earlier)))
        self._nodes: dict[int, int] = {}  # By inode.
        self._stamps: dict[int, Stamp] = {}  # By node, as of the last record of its content.
        self._writers: dict[int, int] = {}  # The rank that last wrote to each node.
        self._unchecked: set[int] = set()  # The nodes written since they were last read whole.
        self._synced_elsewhere: set[int] = set()  # Inodes.
        self._processes: set[int] = set()
        self._checked = len(earlier)  # The count of operations at the last check.
        self._rank = 0
        self._last_written = ""

    def begin(self) -> None:
        """Call it when the folder has been built, before the job changes it."""
        stamps = stamps_of(self._folder)
        self._stamps = {node: stamps[path] for path, node in self._tree.paths().items()}
        self._nodes = {stamp.inode: node for node, stamp in self._stamps.items()}
        if self.operations:
            self._add("the start of the run", ".", FolderChange("sync", EVERY_NODE))

    def perform(
        self, operation: FileOperation, call: HeldCall, rank: int, node: int | None
    ) -> None:
        """`node` is that of the open file on which it works, if that is known."""
        kind, path, self._rank = operation.kind, operation.path, rank
        self._processes.add(operation.process)
        if node is not None and self.node_at(path) != node:
            path = next((k for k, v in self._tree.paths().items() if v == node), path)
        if kind == "sync-mapped":
            kind, path = "sync", self._mapped_file(operation)
        if kind in WRITING and path != self._last_written:
            self._update(is_thorough=False)
        elif kind not in WRITING:
            self._unchecked.add(self.node_at(path) or ROOT)
            self._update()
        try:
            written = call.carry_out()
        except TimeoutError:
            raise Unrecordable(f"the job's call to {operation} did not return") from None
        self._last_written = path if kind in WRITING else ""
        if kind in WRITING:
            self._note_write(path, written)
        elif kind.startswith("sync"):
            self._note_sync(kind, path)
        else:
            self._update(operation)
        call.let_through()

    def check(self) -> None:
        """Requires that the record gives the folder as it is. The job must not be writing."""
        self._update()
        touched = {each.node for each in self.operations[self._checked :]}
        # An older file can change with no trace only while it is mapped.
        mapped, self._checked = "".join(map(_maps_of, self._processes)), len(self.operations)
        for path, node in self._tree.paths().items():
            if self._is_file(node) and (node in touched or f"/{path}\n" in mapped):
                with self._opened(path, node) as file:
                    if self._difference(node, file):
                        raise Unrecordable(f"{path} was changed in a way that was not seen")

    def _update(self, cause: FileOperation | None = None, is_thorough: bool = True) -> None:
        """Records all that has changed. With no `cause`, that has passed the gate by."""
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):  # Another rank has just renamed it, unseen.
                return self._compare(self._listing(), cause, is_thorough)
        raise Unrecordable("its files keep changing in ways that are not seen")

    def _listing(self) -> Stamps:
        stamps = stamps_of(self._folder)
        if len(stamps) > MOST_FILES:
            raise Unrecordable(f"the folder has more than {MOST_FILES:,} files")
        if self._nodes.keys() - {each.inode for each in stamps.values()}:
            return stamps_of(self._folder)  # A listing can miss a file that is being renamed.
        return stamps

    def _compare(self, stamps: Stamps, cause: FileOperation | None, is_thorough: bool) -> None:
        before, kind = self._tree.paths(), cause.kind if cause else ""
        known = {node: path for path, node in before.items()}
        nodes, brought = {"": ROOT}, set[int]()
        for path, stamp in stamps.items():
            node = self._nodes.get(stamp.inode)
            has_moved = before.get(path) != node
            # A file system gives a new file the inode of one that has just gone.
            if node not in known or (has_moved and self._tree.sizes[node] and not stamp.size):
                node = self._nodes[stamp.inode] = self._new_node(path)
                brought |= {node} if stamp.size and self._is_file(node) else set()
            nodes[path] = node
        names = self._name_changes(before, nodes)
        moved = {x.node for _, x in names if x.new and x.old}
        if kind not in ("rename", "link"):
            self._require_an_order(names, brought, cause)
        for path, node in nodes.items():
            if self._is_file(node):
                is_suspect = node in moved or (is_thorough and node in self._unchecked)
                if is_suspect or stamps[path] != self._stamps.get(node):
                    count = len(self.operations)
                    self._note_content(path, node, kind, stamps[path])
                    if not cause and node in moved and self.operations[count:]:
                        raise Unrecordable(f"{path} was both written and renamed unseen")
        self._add_names(names, known, is_one_call=kind in ("rename", "link"))
        self._synced_elsewhere -= self._nodes.keys()
        alive = set(nodes.values())
        self._nodes = {k: v for k, v in self._nodes.items() if v in alive}

    def _name_changes(
        self, before: dict[str, int], after: dict[str, int]
    ) -> list[tuple[str, FolderChange]]:
        def names_in(nodes: dict[str, int]) -> dict[Name, tuple[str, int]]:
            parts = ((path, *path.rpartition("/")[::2]) for path in nodes if path)
            return {(nodes.get(up, ROOT), own): (path, nodes[path]) for path, up, own in parts}

        old, new, alive = names_in(before), names_in(after), set(after.values())
        gone = {k: v for k, v in old.items() if new.get(k, ("", None))[1] != v[1]}
        changes = []
        for name, (path, node) in new.items():
            if old.get(name, ("", None))[1] != node:
                source = next((k for k, v in gone.items() if v[1] == node), None)
                gone = {k: v for k, v in gone.items() if k != source}
                changes.append((path, FolderChange("name", node, name, source)))
        removed = ((k, v) for k, v in gone.items() if k not in new and k[0] in alive)
        return changes + [
            (path, FolderChange("name", node, None, k)) for k, (path, node) in removed
        ]

    def _require_an_order(
        self, names: list[tuple[str, FolderChange]], brought: set[int], cause: FileOperation | None
    ) -> None:
        """Each rank may have moved or removed one file, and made empty ones."""
        for path, change in names:
            if change.node in brought:
                raise Unrecordable(
                    f"{path} was written in a way that was not seen, such as on another host"
                )
        ranks = [self._writers.get(x.node) for _, x in names if x.old and (x.new or not cause)]
        if len(ranks) > len(set(ranks)):
            raise Unrecordable("several files were moved or removed in an order that was not seen")

    def _add_names(
        self, names: list[tuple[str, FolderChange]], known: dict[int, str], is_one_call: bool
    ) -> None:
        targets = {change.new for _, change in names}
        if is_one_call and names and all(x.old and x.old in targets for _, x in names):
            words = f"the exchange of {names[0][0]} and {names[-1][0]}"
            self._add(words, names[0][0], *(change for _, change in names))
            return
        # A folder that is moved in from elsewhere has its files before it has its name.
        synced = {self._nodes.get(each) for each in self._synced_elsewhere}
        for path, change in reversed(names) if is_one_call else names:
            if is_one_call and change.node in synced and change.node not in known:
                self._add(f"the sync of {path}", path, FolderChange("sync", change.node))
            if change.new and change.old:
                self._add(f"the rename of {known[change.node]} to {path}", path, change)
            else:
                self._add(f"the {'creation' if change.new else 'removal'} of {path}", path, change)

    def _note_content(self, path: str, node: int, kind: str, stamp: Stamp) -> None:
        with self._opened(path, node) as file:
            size, earlier = os.fstat(file.fileno()).st_size, self._tree.sizes[node]
            if size < earlier or (size > earlier and kind in ("truncate", "allocate")):
                words = f"the {'resizing' if size else 'truncation'} of {path}"
                self._add(words, path, FolderChange("resize", node, size=size))
            elif size > earlier:
                self._add_write(path, node, file, earlier, size)
            if earlier and (difference := self._difference(node, file)):
                self._add_write(path, node, file, *difference)
        self._stamps[node] = stamp
        self._unchecked -= {node}
        self._unchecked |= {node} if kind in ("truncate", "allocate", "update") else set()

    def _note_write(self, path: str, written: WrittenRange | None) -> None:
        """To read a large file whole after each of its writes would take far too long."""
        if (node := self.node_at(path)) is None:
            return
        self._writers[node] = self._rank
        with self._opened(path, node) as file:
            status = os.fstat(file.fileno())
            start, end, _ = written or (self._tree.sizes[node], status.st_size, False)
            self._add_write(path, node, file, start, end)
        if written and written.is_synced:
            self._note_sync("sync", path)
        if status.st_size == self._tree.sizes[node]:
            self._stamps[node] = Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
        self._unchecked.add(node)

    def _note_sync(self, kind: str, path: str) -> None:
        if kind == "sync-all":
            self._add("the sync of everything", ".", FolderChange("sync", EVERY_NODE))
        elif kind == "sync-elsewhere":
            self._synced_elsewhere.add(int(path))
        elif (node := self.node_at(path)) is not None:
            name = "the job's folder" if node == ROOT else path
            self._add(f"the sync of {name}", path, FolderChange("sync", node))

    def _add_write(self, path: str, node: int, file: BinaryIO, start: int, end: int) -> None:
        if end > start:
            self._add(f"the write to {path}", path, self._archive.add_write(node, file, start, end))

    def _add(self, words: str, path: str, *changes: FolderChange) -> None:
        is_anyones = changes[0].kind == "sync" or not changes[0].new
        rank = self._rank if is_anyones else self._writers.get(changes[0].node, self._rank)
        self.operations.append(RecordedOperation(words, path, rank, time.time_ns(), changes))
        self._tree.apply(self.operations[-1])

    def _difference(self, node: int, file: BinaryIO) -> tuple[int, int] | None:
        """Returns a range of the file outside of which the record has its bytes."""
        size = self._tree.sizes[node]  # A log may have grown since.
        with tempfile.TemporaryFile(dir=self._archive.folder) as recorded:
            self._tree.write_content(node, recorded)
            file.seek(recorded.seek(0))
            blocks = ((at, min(size, at + BLOCK_BYTES)) for at in range(0, size, BLOCK_BYTES))
            other = [(a, b) for a, b in blocks if recorded.read(b - a) != file.read(b - a)]
        return (other[0][0], other[-1][1]) if other else None

    @contextmanager
    def _opened(self, path: str, node: int) -> Iterator[BinaryIO]:
        with (self._folder / path).open("rb") as file:
            if self._nodes.get(os.fstat(file.fileno()).st_ino) != node:
                raise FileNotFoundError(path)
            yield file

    def _new_node(self, path: str) -> int:
        mode = (self._folder / path).lstat().st_mode
        if stat.S_ISLNK(mode):
            return self._archive.add_node(TreeNode("link", os.readlink(self._folder / path)))
        return self._archive.add_node(TreeNode("folder" if stat.S_ISDIR(mode) else "file"))

    def node_at(self, path: str) -> int | None:
        with suppress(OSError):
            return ROOT if path == "." else self._nodes.get((self._folder / path).stat().st_ino)
        return None

    def _is_file(self, node: int) -> bool:
        return self._archive.nodes[node].form == "file"

    def _mapped_file(self, operation: FileOperation) -> str:
        """The operation names an address."""
        for line in _maps_of(operation.process).split("\n"):
            addresses, _, path = line.partition(f" {self._folder}/")
            start, end = (int(x, 16) for x in addresses.split()[0].split("-")) if path else (0, 0)
            if start <= int(operation.path) < end:
                return path
        return operation.path


def _maps_of(process: int) -> str:
    with suppress(OSError):  # It has ended.
        return os.fsdecode(Path(f"/proc/{process}/maps").read_bytes())
    return ""
