"""Reads what DCP's `HuggingFaceStorageWriter` leaves when each rank writes its own shards.

There is no index. Each file's metadata says where its arrays lie in the whole ones.
"""

import json
from collections import defaultdict

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Workspace, parsing, whole
from shardproof._files.formats.marks import DCP_SHARD
from shardproof._files.formats.safetensors import METADATA, add_metadata, contents_of
from shardproof._files.regions import placed_together
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray, Shape, checked_shape

_PLACES = "DCP_SHARDING_INFO"


def read_shards_of_ranks(folder: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(f"DCP's safetensors files in {folder}")
    checkpoint.not_read += [
        NO_CHECKSUM.format("safetensors files"),
        "whether the last rank's files are there: nothing records the whole shapes",
    ]
    files = {x: match for x in folder.iterdir() if (match := DCP_SHARD.fullmatch(x.name))}
    checkpoint.files = set(files)
    arrays: defaultdict[str, list[tuple[Shape, DenseArray]]] = defaultdict(list)
    for path in files:
        with checkpoint.noting_damage(), parsing(path):
            weights, metadata = contents_of(whole(path), workspace)
            places = json.loads(metadata[_PLACES])
            for name, array in weights.items():
                arrays[name].append((checked_shape(places[name]["saved_offsets"]), array))
            known = {_PLACES, *(k for k, v in metadata.items() if _has(checkpoint, k, v))}
            add_metadata({k: v for k, v in metadata.items() if k not in known}, checkpoint)
    for name, own in arrays.items():
        with checkpoint.noting_damage(), parsing(folder):
            if len({array.dtype for _, array in own}) > 1:
                raise Damaged(f"the pieces of {name!r} differ in dtype")
            checkpoint.add(name, placed_together(name, own[0][1].dtype, own))
    count = max(int(match[2]) for match in files.values())
    if missing := set(range(1, count + 1)) - {int(match[1]) for match in files.values()}:
        checkpoint.problems.append(f"no rank has the file {min(missing)} of {count}")
    return checkpoint


def _has(checkpoint: Checkpoint, key: str, text: str) -> bool:
    return checkpoint.values.get(f"{METADATA}.{key}") == repr(text)
