"""Reads the checkpoints that a user names, be they files, prefixes or folders."""

from dataclasses import replace
from pathlib import Path

from shardproof._core.errors import UsageError
from shardproof._core.threads import CORES
from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.files import Workspace
from shardproof._files.folders import FolderReader, read_file
from shardproof._files.format_table import PARTS_OF_FOLDERS, Reading
from shardproof._files.stores import StorePath


def read_checkpoints(
    paths: list[StorePath], given: Assumptions, workspace: Workspace, folders: list[StorePath]
) -> list[Checkpoint]:
    """`folders` hold the key and value files: there is one for each path, or none."""
    places: list[StorePath | None] = [*folders] or [None] * len(paths)

    def read_all(given: Assumptions) -> list[Checkpoint]:
        readers = (CheckpointReader(workspace, replace(given, folder=folder)) for folder in places)
        with workspace.remembering_indexes():
            return [reader.read(path) for path, reader in zip(paths, readers, strict=False)]

    checkpoints = read_all(given)
    names = sorted({table.part.name for each in checkpoints for table in each.tables})
    if unknown := {*given.key_dtypes, *given.dtypes, *given.dims} - {None, *names}:
        raise UsageError(f"there is no table {unknown.pop()!r}; there are {names}")
    # An even number of int32 keys reads as int64 too, so one checkpoint may know better.
    narrow = {x.part.name for each in checkpoints for x in each.tables if x.key_dtype == "int32"}
    if narrow and paths[1:] and None not in given.key_dtypes:
        key_dtypes: dict[str | None, str] = {**dict.fromkeys(narrow, "int32"), **given.key_dtypes}
        checkpoints = read_all(replace(given, key_dtypes=key_dtypes))
        for checkpoint in checkpoints:
            checkpoint.assumed.append(f"the tables {sorted(narrow)} have int32 keys (--key-dtype)")
    return checkpoints


class CheckpointReader:
    def __init__(self, workspace: Workspace, given: Assumptions | None = None) -> None:
        self._reading = Reading(workspace, given or Assumptions())

    def read(self, place: Path | StorePath) -> Checkpoint:
        path = StorePath.of(place)
        checkpoint = self._reading.read(path, PARTS_OF_FOLDERS) or self._file_or_folder(path)
        checkpoint.reads_at_once = max(CORES, path.store.at_once)
        could_be_weights = any(each.is_binary for each in checkpoint.raw.values())
        if not (checkpoint.kind or checkpoint.problems or could_be_weights):
            raise UsageError(
                f"{path} holds no TFRA checkpoint, nor any of TensorFlow, PyTorch, Keras, JAX or "
                "safetensors"
            )
        if checkpoint.is_empty:
            checkpoint.problems.append("it holds no weights")
        return checkpoint

    def _file_or_folder(self, path: StorePath) -> Checkpoint:
        if path.is_dir():
            return FolderReader(self._reading).read(path)
        if not path.is_file():
            raise UsageError(f"{path} does not exist, and is no checkpoint's prefix")
        checkpoint = read_file(path, self._reading)
        checkpoint.is_one_file = True
        checkpoint.take_whole_file("the file", checkpoint)
        return checkpoint
