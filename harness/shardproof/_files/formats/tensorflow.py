"""Reads a TensorFlow checkpoint or SavedModel: its variables, and its tables wherever they lie."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.files import Workspace, as_bytes, whole
from shardproof._files.formats.bundle import VARIABLE_SUFFIX, Bundle
from shardproof._files.formats.tensorflow_folders import is_saved_model, locate
from shardproof._files.formats.tensorflow_messages import decode
from shardproof._files.formats.tfra import add_tables
from shardproof._files.formats.tfra_folders import find_tables
from shardproof._files.formats.tfra_names import TableName, parts_of, table_of_entry
from shardproof._files.stores import StorePath
from shardproof._files.tables import KEY_BYTES, ShardPlace, StoredShard, StoredTable
from shardproof._state.arrays import Damaged, DenseArray
from shardproof._state.dtypes import cell_size
from shardproof._state.strings import key_cell

_IN_FILES = "-shard_upsert_restore"  # TFRA leaves this entry for a table that has its own files.
# These say how the job was sharded, which is not part of its state.
_BOOKKEEPING = re.compile(rf".*({_IN_FILES}|-prev_global_shard_num|/py_state_de_var)", re.S)
_LARGEST_GRAPH = 2 << 30  # The limit of a protocol buffer.


def read_tensorflow(path: StorePath, given: Assumptions, workspace: Workspace) -> Checkpoint:
    checkpoint, prefix = locate(path)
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
            checkpoint.add(replace(weight, name=name.removesuffix(VARIABLE_SUFFIX)))
    if is_saved_model(path):
        _add_saved_model(path, checkpoint)
    return checkpoint


def _take_tables(
    weights: dict[str, DenseArray],
    strings: dict[str, list[bytes]],
    checkpoint: Checkpoint,
    workspace: Workspace,
) -> None:
    """A hash table in the bundle is a pair of tensors, whose rows are in no particular order."""
    shards: defaultdict[TableName, dict[int, tuple[DenseArray, DenseArray]]] = defaultdict(dict)
    for stem in [name.removesuffix("-keys") for name in weights if name.endswith("-keys")]:
        keys, values = weights[f"{stem}-keys"], weights.get(f"{stem}-values")
        # The keys of a DenseHashTable have two axes, and include its empty buckets.
        if values and keys.dtype in KEY_BYTES and keys.shape == values.shape[:1] != ():
            plain = stem.removesuffix("/.ATTRIBUTES/table")
            name, device = table_of_entry(stem) or (TableName(plain), 0)
            # Two of TFRA's tables may have one name.
            name, device = (TableName(plain), 0) if device in shards[name] else (name, device)
            shards[name][device] = weights.pop(f"{stem}-keys"), weights.pop(f"{stem}-values")
    parts = parts_of(list(shards))
    taken = {table.part for table in checkpoint.tables}
    for name, pairs in sorted(shards.items(), key=lambda item: item[0].in_files):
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
        table.is_tfra = table_of_entry(keys.name) is not None
        for device, pair in sorted(pairs.items()):
            if (pair[0].dtype, pair[1].size) != (keys.dtype, pair[0].rows * row_bytes):
                checkpoint.problems.append(f"the shards of {part} differ in dtype or width")
                continue
            is_text = keys.dtype == "string"
            own = (
                workspace.store(map(key_cell, strings.get(pair[0].name, ())))
                if is_text
                else workspace.region_of(pair[0])
            )
            rows = workspace.region_of(pair[1])
            place = ShardPlace(1, max(pairs) + 1, 0, device)
            table.shards.append(StoredShard(place, keys.dtype, own, rows, pair[0].rows))


def _add_saved_model(folder: StorePath, checkpoint: Checkpoint) -> None:
    checkpoint.not_read.append("what the SavedModel's graph computes")
    for asset in sorted(each for each in (folder / "assets").glob("[!.]*") if each.is_file()):
        with checkpoint.noting_damage():
            checkpoint.add(as_bytes(f"assets/{asset.name}", whole(asset, may_be_empty=True)))
    if (folder / "saved_model.pbtxt").is_file():
        return
    with checkpoint.noting_damage():
        graph = whole(folder / "saved_model.pb", may_be_empty=True)
        try:
            if not decode("SavedModel", graph.head(_LARGEST_GRAPH)).meta_graphs:
                checkpoint.warnings.append("saved_model.pb holds no graph")
        except ValueError:
            raise Damaged("saved_model.pb is truncated or damaged") from None
