"""Stores the recorded runs with their data, so that any crash state can be rebuilt."""

import hashlib
import os
import threading
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import model_validator

from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._core.json_files import Record
from shardproof._resume.crashes.states import CrashState, tree_of
from shardproof._resume.crashes.tree import FolderChange, RecordedOperation, TreeNode

BLOCK_BYTES = 1 << 20
_INDEX, _DATA = "record.json", "data"
_MOST_INDEX_BYTES = 1 << 28


class StoredRuns(Record):
    format: Literal[1] = 1
    nodes: list[TreeNode]
    runs: list[list[RecordedOperation]]
    states: list[tuple[int, CrashState]]  # Each with the place of its run. The first is state 1.

    @model_validator(mode="after")
    def _stays_within_its_folder(self) -> "StoredRuns":
        for change in (x for run in self.runs for each in run for x in each.changes):
            for _, name in filter(None, [change.new, change.old]):
                if "/" in name or "\0" in name or name in ("", ".", ".."):
                    raise ValueError(f"{name!r} is not the name of a file")
        return self


class CrashArchive:
    def __init__(self, folder: Path, nodes: list[TreeNode] | None = None) -> None:
        self.folder = folder
        self.nodes = nodes or [TreeNode("folder")]
        self._runs: list[list[RecordedOperation]] = []
        self._states: list[tuple[int, CrashState]] = []
        self._one_at_a_time = threading.Lock()

    def add_node(self, node: TreeNode) -> int:
        with self._one_at_a_time:
            self.nodes.append(node)
            return len(self.nodes) - 1

    def add_write(self, node: int, source: BinaryIO, start: int, end: int) -> FolderChange:
        digest = hashlib.sha256()
        source.seek(start)
        with self._one_at_a_time, (self.folder / _DATA).open("ab") as data:
            stored = data.tell()
            while block := source.read(min(BLOCK_BYTES, end - source.tell())):
                digest.update(block)
                data.write(block)
        size = source.tell() - start
        return FolderChange("write", node, None, None, start, size, stored, digest.hexdigest()[:16])

    def add_state(self, operations: list[RecordedOperation], state: CrashState) -> int:
        """Returns the number by which a user can name it."""
        if not any(each is operations for each in self._runs):
            self._runs.append(operations)
        run = next(at for at, each in enumerate(self._runs) if each is operations)
        self._states.append((run, state))
        return len(self._states)

    def copy_data(self, change: FolderChange, file: BinaryIO) -> None:
        with (self.folder / _DATA).open("rb") as data:
            data.seek(change.stored)
            for left in range(change.size, 0, -BLOCK_BYTES):
                if len(block := data.read(min(left, BLOCK_BYTES))) < min(left, BLOCK_BYTES):
                    raise UsageError(f"{data.name} is cut short")
                file.write(block)

    def write_index(self) -> None:
        stored = StoredRuns(nodes=self.nodes, runs=self._runs, states=self._states)
        json_files.write(self.folder / _INDEX, stored)


def rebuild(record: Path, number: int, target: Path) -> None:
    stored = json_files.read(record / _INDEX, StoredRuns, "record", _MOST_INDEX_BYTES)
    if not 1 <= number <= len(stored.states):
        raise UsageError(f"the record has the states 1 to {len(stored.states)}, and no {number}")
    if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} exists, and is not an empty folder")
    run, state = stored.states[number - 1]
    try:
        tree_of(CrashArchive(record, stored.nodes), stored.runs[run], state).build(target)
    except IndexError:
        raise UsageError(f"the record {record} names a run or a file that it lacks") from None
