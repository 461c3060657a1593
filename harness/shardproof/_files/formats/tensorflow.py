"""Reads a TensorFlow checkpoint or SavedModel: its variables, and its tables wherever they lie."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from shardproof._files import left_out, series
from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.files import Workspace
from shardproof._files.formats.bundle import VARIABLE_SUFFIX, Bundle
from shardproof._files.formats.saved_model import add_saved_model
from shardproof._files.formats.tensorflow_folders import (
    DATA_FILE,
    POINTER,
    TABLES,
    is_a_folder_of_saves,
    is_saved_model,
    locate,
    prefixes_in,
)
from shardproof._files.formats.tfra import add_tables
from shardproof._files.formats.tfra_folders import find_tables
from shardproof._files.formats.tfra_names import TableName, parts_of, table_of_entry
from shardproof._files.stores import StorePath
from shardproof._files.tables import KEY_BYTES, ShardPlace, StoredShard, StoredTable
from shardproof._state.arrays import DenseArray
from shardproof._state.dtypes import cell_size
from shardproof._state.strings import key_cell

_IN_FILES = "-shard_upsert_restore"  # TFRA leaves this entry for a table that has its own files.
# These say how the job was sharded, which is not part of its state.
_BOOKKEEPING = re.compile(rf".*({_IN_FILES}|-prev_global_shard_num|/py_state_de_var)", re.S)
_NUMBERED = re.compile(r"-\d+$")  # As TensorFlow's own savers number their saves.
_LEFT_OUT = {
    left_out.NEVER_LOADED: re.compile(r".+\.meta|graph\.pbtxt", re.S),  # A job builds its graph.
    left_out.UNFINISHED: re.compile(r".+_temp(_\w+)?|checkpoint\.tmp\w+", re.S),
    left_out.OLDER: re.compile(rf"{TABLES}-\d+"),
}


def read_tensorflow(path: StorePath, given: Assumptions, workspace: Workspace) -> Checkpoint:
    checkpoint, prefix = locate(path)
    is_folder = is_a_folder_of_saves(path)
    if not (is_folder and is_saved_model(path)) or add_saved_model(path, checkpoint):
        _add_prefix(prefix, given, checkpoint, workspace)
    if is_folder:
        _add_other_prefixes(path, prefix, given, checkpoint, workspace)
        used = {each.parent for each in checkpoint.files} | checkpoint.files
        for rule, pattern in _LEFT_OUT.items():
            own = (x for x in path.iterdir() if pattern.fullmatch(x.name) and x not in used)
            checkpoint.leave_out(rule, *own)
    return checkpoint


def _add_other_prefixes(
    folder: StorePath,
    chosen: StorePath,
    given: Assumptions,
    checkpoint: Checkpoint,
    workspace: Workspace,
) -> None:
    """A folder may hold several models, such as a generator and a discriminator."""

    def read(prefix: StorePath) -> Checkpoint:
        _add_prefix(prefix, replace(given, folder=None), other := Checkpoint(""), workspace)
        return other

    prefixes = prefixes_in(folder)
    # The pointer lists the saves that its manager keeps.
    pointer = (folder / POINTER).head(1 << 20).decode(errors="replace")
    listed = {each.rpartition("/")[2] for each in re.findall(r'_paths: *"(.*)"', pointer)}
    unread = {x.name for x in prefixes if x != chosen and x.name in listed}
    for label, members in series.grouped(
        [x for x in prefixes if x.name not in unread], _label
    ).items():
        is_series = (bool(pointer) and chosen in members) or series.is_series(members, read)
        kept = ([chosen] if chosen in members else members[-1:]) if is_series else members
        unread |= {each.name for each in members if each not in kept}
        for prefix in (each for each in kept if each != chosen):
            other = read(prefix)
            # The chosen prefix has been told whether it shares its tables.
            other.problems = [each for each in other.problems if f" share {TABLES}" not in each]
            checkpoint.include(other, f"{label if is_series else prefix.name}/")
            checkpoint.chosen += f", with {prefix.name}"
    for path in folder.iterdir():
        match = DATA_FILE.fullmatch(path.name) or re.fullmatch(r"(.+)\.index", path.name, re.S)
        if match and match[1] in unread:
            checkpoint.leave_out(left_out.OLDER, path)


def _label(name: str) -> str:
    return _NUMBERED.sub("-N", series.without_steps(name))


def _add_prefix(
    prefix: StorePath, given: Assumptions, checkpoint: Checkpoint, workspace: Workspace
) -> None:
    bundle = Bundle(prefix, checkpoint)
    entries = [x.removesuffix(_IN_FILES) for x in bundle.names if x.endswith(_IN_FILES)]
    in_files = [table[0] for entry in entries if (table := table_of_entry(entry))]
    if folder := find_tables(prefix, in_files, given, checkpoint):
        add_tables(folder, given, checkpoint, in_files)
    weights = {k: v for k, v in bundle.weights.items() if not _BOOKKEEPING.fullmatch(k)}
    _take_tables(weights, bundle.strings, checkpoint, workspace)
    has_tfra = any(map(table_of_entry, bundle.names))
    for name, weight in weights.items():
        # TFRA trains a batch's rows in a variable of its own, which it saves empty.
        if weight.size or not has_tfra:
            checkpoint.add(name.removesuffix(VARIABLE_SUFFIX), weight)


def _take_tables(
    weights: dict[str, DenseArray],
    strings: dict[str, list[bytes]],
    checkpoint: Checkpoint,
    workspace: Workspace,
) -> None:
    """A hash table in the bundle is a pair of tensors, whose rows are in no particular order."""
    shards: defaultdict[TableName, dict[int, str]] = defaultdict(dict)
    for stem in [name.removesuffix("-keys") for name in weights if name.endswith("-keys")]:
        keys, values = weights[f"{stem}-keys"], weights.get(f"{stem}-values")
        # The keys of a DenseHashTable have two axes, and include its empty buckets.
        if values and keys.dtype in KEY_BYTES and keys.shape == values.shape[:1] != ():
            plain = stem.removesuffix("/.ATTRIBUTES/table")
            name, device = table_of_entry(stem) or (TableName(plain), 0)
            # Two of TFRA's tables may have one name.
            name, device = (TableName(plain), 0) if device in shards[name] else (name, device)
            shards[name][device] = stem
    parts = parts_of(list(shards))
    taken = {table.part for table in checkpoint.tables}
    for name, stems in sorted(shards.items(), key=lambda item: item[0].in_files):
        pairs = {
            k: (weights.pop(f"{v}-keys"), weights.pop(f"{v}-values")) for k, v in stems.items()
        }
        part = parts[name]
        part = part._replace(name=f"{part.name} in the bundle") if part in taken else part
        keys, values = pairs[min(pairs)]
        row_bytes = math.prod(values.shape[1:]) * cell_size(values.dtype)
        checkpoint.tables.append(
            table := StoredTable(
                values.dtype,
                part=part,
                key_dtype=keys.dtype,
                in_files=name.in_files,
                shards=[],
                row_bytes=row_bytes,
            )
        )
        table.is_tfra = table_of_entry(f"{stems[min(stems)]}-keys") is not None
        for device, pair in sorted(pairs.items()):
            if (pair[0].dtype, pair[1].size) != (keys.dtype, pair[0].rows * row_bytes):
                checkpoint.problems.append(f"the shards of {part} differ in dtype or width")
                continue
            is_text = keys.dtype == "string"
            own = (
                workspace.store(map(key_cell, strings.get(f"{stems[device]}-keys", ())))
                if is_text
                else workspace.region_of(pair[0])
            )
            rows = workspace.region_of(pair[1])
            place = ShardPlace(1, max(pairs) + 1, 0, device)
            table.shards.append(StoredShard(place, keys.dtype, own, rows, pair[0].rows))
