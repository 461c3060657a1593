"""Opens a checkpoint of any known format."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from shardproof._checkpoints.contents import Assumptions, Checkpoint
from shardproof._checkpoints.tfra import read_tfra
from shardproof._checkpoints.tfra_folders import is_tfra
from shardproof._checkpoints.weights import holds_weights, read_weight_checkpoint
from shardproof._core.errors import UsageError


def read_checkpoints(
    paths: list[Path], given: Assumptions, open_files: ExitStack
) -> list[Checkpoint]:
    checkpoints = [_read(path, given, open_files) for path in paths]
    names = sorted({table.part.name for each in checkpoints for table in each.tables})
    if unknown := {*given.key_dtypes, *given.dtypes, *given.dims} - {None, *names}:
        raise UsageError(f"there is no table {unknown.pop()!r}; there are {names}")
    # An even number of int32 keys reads as int64 too, so one checkpoint may know better.
    narrow = {x.part.name for each in checkpoints for x in each.tables if x.key_dtype == "int32"}
    if narrow and paths[1:] and None not in given.key_dtypes:
        key_dtypes: dict[str | None, str] = {**dict.fromkeys(narrow, "int32"), **given.key_dtypes}
        again = [_read(x, replace(given, key_dtypes=key_dtypes), open_files) for x in paths]
        for checkpoint in again:
            checkpoint.assumed.append(f"the tables {sorted(narrow)} have int32 keys (--key-dtype)")
        return again
    return checkpoints


def _read(path: Path, given: Assumptions, open_files: ExitStack) -> Checkpoint:
    if is_tfra(path):
        return read_tfra(path, given)
    if holds_weights(path):
        return read_weight_checkpoint(path, open_files)
    if not path.exists():
        raise UsageError(f"{path} does not exist, and is no checkpoint's prefix")
    raise UsageError(f"{path} holds no TFRA checkpoint, SavedModel, safetensors or h5 file")
