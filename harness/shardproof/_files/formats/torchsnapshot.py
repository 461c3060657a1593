"""Reads a folder of TorchSnapshot.

Its manifest has an entry for each container, plain value and tensor of each rank, under a path that
starts with the rank. A replicated entry is listed for rank 0 alone.
"""

import base64
import math
import struct
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Workspace, index_bytes, named_by, parsing, whole
from shardproof._files.formats.marks import SNAPSHOT_MANIFEST
from shardproof._files.formats.text_files import parse_yaml
from shardproof._files.formats.torch_save import add_saved
from shardproof._files.regions import Region, as_bytes, in_order, placed_together
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray, checked_shape
from shardproof._state.dtypes import cell_size
from shardproof._state.trees import EMPTY

_FIELDS = {
    *("type", "keys", "location", "serializer", "dtype", "shape", "replicated", "byte_range"),
    *("serialized_value", "readable", "obj_type", "shards", "chunks", "mesh", "dim_map"),
}
_PLAIN: dict[str, Callable[[str], Any]] = {
    "int": int,
    "str": str,
    "bool": {"True": True, "False": False}.__getitem__,
    "bytes": base64.b64decode,
    "float": lambda text: struct.unpack("<d", base64.b64decode(text))[0],
}
_Entry = dict[str, Any]


def read_torchsnapshot(folder: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(f"the snapshot {folder}", files={folder / SNAPSHOT_MANIFEST})
    checkpoint.not_read.append(NO_CHECKSUM.format("TorchSnapshot's tensors"))
    with checkpoint.noting_damage(), parsing(folder / SNAPSHOT_MANIFEST):
        fields = parse_yaml(index_bytes(whole(folder / SNAPSHOT_MANIFEST)))
        _SnapshotReader(folder, fields, checkpoint, workspace).read()
    return checkpoint


class _SnapshotReader:
    def __init__(
        self, folder: StorePath, fields: _Entry, checkpoint: Checkpoint, workspace: Workspace
    ) -> None:
        if fields.keys() != {"version", "world_size", "manifest"}:
            raise ValueError("it should have a version, a world size and a manifest")
        self._folder, self._checkpoint, self._workspace = folder, checkpoint, workspace
        self._entries: dict[str, _Entry] = fields["manifest"]
        self._ranks = int(fields["world_size"])
        self._used_bytes: Counter[StorePath] = Counter()
        self._files: dict[str, Region] = {}

    def read(self) -> None:
        shards: defaultdict[str, list[_Entry]] = defaultdict(list)
        lists = self._plain_lists()
        for path, entry in self._entries.items():
            rank, _, below = path.partition("/")
            if int(rank) not in range(self._ranks) or not entry.keys() <= _FIELDS:
                raise ValueError(f"its entry {path!r} is not one that TorchSnapshot writes")
            name = ".".join(map(unquote, below.split("/")))
            is_sharded = entry["type"] in ("ShardedTensor", "DTensor")
            name = name if is_sharded or rank == "0" else f"rank {rank}/{name}"
            with self._checkpoint.noting_damage():
                if is_sharded or entry["type"] == "ChunkedTensor":
                    shards[name] += entry["shards" if is_sharded else "chunks"]
                elif path in lists:
                    self._checkpoint.add_value(name, repr(lists[path]))
                elif path.rpartition("/")[0] not in lists:
                    self._add(name, path, entry)
        for name, own in shards.items():
            with self._checkpoint.noting_damage():
                self._checkpoint.add(name, self._joined(name, own))
        self._checkpoint.leave_out_the_rest(self._used_bytes)

    def _plain_lists(self) -> dict[str, list[Any]]:
        """Each is one value, as it is in a pickle."""
        items: dict[str, dict[int, _Entry]] = {
            path: {} for path, entry in self._entries.items() if entry["type"] == "list"
        }
        for path, entry in self._entries.items():
            parent, _, label = path.rpartition("/")
            if parent in items:
                items[parent][int(label)] = entry
        return {
            path: [_plain(own[at]) for at in range(len(own))]
            for path, own in items.items()
            if all(each["type"] in _PLAIN for each in own.values())
        }

    def _add(self, name: str, path: str, entry: _Entry) -> None:
        if entry["type"] in _PLAIN:
            self._checkpoint.add_value(name, repr(_plain(entry)))
        elif entry["type"] == "Tensor":
            self._checkpoint.add(name, self._tensor(name, entry))
        elif entry["type"] == "object":
            region = self._region(entry)
            add_saved(name, region, region.path.name, self._checkpoint, self._workspace)
        elif entry["type"] in ("dict", "OrderedDict"):
            self._checkpoint.holders.add(f"{name}.")
            self._check_keys(path, entry["keys"])
            if not entry["keys"] and name == path.partition("/")[2].replace("/", "."):
                self._checkpoint.add_value(name, EMPTY)
        elif entry["type"] != "list":
            raise ValueError(f"its entry {path!r} has the unknown type {entry['type']!r}")

    def _check_keys(self, path: str, keys: list[Any]) -> None:
        """A restore passes over a key that has no entry."""
        below = path.partition("/")[2]
        for key in keys:
            own = f"{below}/{key}"
            if not any(f"{x}/{own}" in self._unquoted for x in (path.partition("/")[0], 0)):
                self._checkpoint.problems.append(f"the manifest has no entry for {own!r}")

    @cached_property
    def _unquoted(self) -> set[str]:
        return {*self._entries, *(_with_last_unquoted(path) for path in self._entries)}

    def _joined(self, name: str, shards: list[_Entry]) -> DenseArray:
        # Several ranks may list one shard of a DTensor.
        by_start = {checked_shape(x["offsets"]): x for x in shards}
        arrays = {start: self._tensor(name, each["tensor"]) for start, each in by_start.items()}
        if not arrays or any(x.shape != tuple(by_start[at]["sizes"]) for at, x in arrays.items()):
            raise Damaged(f"a shard of {name!r} is not as the manifest describes it")
        (dtype,) = {each.dtype for each in arrays.values()}
        return placed_together(name, dtype, arrays.items())

    def _tensor(self, name: str, entry: _Entry) -> DenseArray:
        region, shape = self._region(entry), checked_shape(entry["shape"])
        dtype = entry["dtype"].removeprefix("torch.")
        if entry["serializer"] == "buffer_protocol":
            if region.size < math.prod(shape) * cell_size(dtype):
                raise Damaged(f"{region.path.name} is truncated")
            return in_order(dtype, shape, region)
        if entry["serializer"].endswith("_qtensor") or "qint" in dtype or "quint" in dtype:
            return as_bytes(region)
        if entry["serializer"] != "torch_save":
            raise ValueError(f"it names the unknown serializer {entry['serializer']!r}")
        add_saved("tensor", region, region.path.name, loaded := Checkpoint(""), self._workspace)
        array = loaded.weights.pop("tensor")
        self._checkpoint.include(loaded, f"{name}." if loaded.values else "")
        if (array.dtype, array.shape) != (dtype, shape):
            raise Damaged(f"{name!r} is not as the manifest describes it")
        return array

    def _region(self, entry: _Entry) -> Region:
        if (location := entry["location"]) not in self._files:
            self._checkpoint.files.add(path := named_by(self._folder / SNAPSHOT_MANIFEST, location))
            self._files[location] = whole(path, may_be_empty=True)
        file = self._files[location]
        start, stop = entry.get("byte_range") or (0, file.size)
        self._used_bytes[file.path] += stop - start
        return file.part(start, stop - start)


def _plain(entry: _Entry) -> Any:
    return _PLAIN[entry["type"]](entry["serialized_value"])


def _with_last_unquoted(path: str) -> str:
    parent, _, label = path.rpartition("/")
    return f"{parent}/{unquote(label)}"
