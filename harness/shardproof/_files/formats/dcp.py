"""Reads a folder of torch.distributed.checkpoint (DCP).

Its pickle `.metadata` lists each tensor's chunks, and says where each lies in the `.distcp` files.
A chunk or a plain value is stored there as a whole `torch.save` archive.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import (
    Workspace,
    in_number_order,
    index_bytes,
    named_by,
    parsing,
    refuse_expansion,
    whole,
)
from shardproof._files.formats import safetensors
from shardproof._files.formats.marks import DCP_FILE
from shardproof._files.formats.torch_save import add_saved, dtype_of
from shardproof._files.left_out import NEVER_LOADED
from shardproof._files.regions import Region, read_ahead
from shardproof._files.stores import StorePath
from shardproof._state.arrays import CHUNK_BYTES, Damaged, DenseArray, Shape, checked_shape
from shardproof._state.compare import have_equal_cells
from shardproof._state.pickles import Object, unpickle

_CLASSES = "torch.distributed.checkpoint."
_PATH_CLASS = r"(pathlib(\._local)?|upath[\w.]*|etils[\w.]*)\.\w*Path"
_PROPERTIES = (
    "TensorProperties",
    "_MEM_FORMAT_ENCODING",
    "torch.serialization._get_layout",
    "torch.strided",
)
_END = 2048
_MEMORY_FORMATS = ("TORCH_CONTIGUOUS_FORMAT", "TORCH_CHANNELS_LAST", "TORCH_PRESERVE_FORMAT")
_Locations = dict[tuple[str, Shape | None], dict[str, Any]]  # By a name and a chunk's start.


def read_dcp(folder: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(f"the DCP checkpoint {folder}")
    checkpoint.files = {each for each in folder.iterdir() if DCP_FILE.fullmatch(each.name)}
    reader = _Reader(checkpoint, workspace)
    for metadata in _metadata_files(folder):
        with checkpoint.noting_damage(), parsing(metadata):
            reader.read(metadata)
    with parsing(folder / ".metadata"):
        reader.assemble()
    if not checkpoint.problems:
        unused = checkpoint.files - {*reader.data_files, *_metadata_files(folder)}
        checkpoint.leave_out(NEVER_LOADED, *sorted(unused))
        checkpoint.leave_out_the_rest(reader.used_bytes)
    checkpoint.files.update(reader.data_files)
    return checkpoint


def _metadata_files(folder: StorePath) -> list[StorePath]:
    """As `dcp.load` does, it takes each rank's own only if there is none for all."""
    of_ranks = [x.name for x in folder.glob("__*.metadata") if DCP_FILE.fullmatch(x.name)]
    if (folder / ".metadata").exists() or not of_ranks:
        return [folder / ".metadata"]
    writers = {x.name[2:].split("_")[0] for x in folder.glob("__*_*.distcp")}
    ranks = {*filter(str.isdecimal, writers), *map(str, range(len(of_ranks)))}
    names = {*of_ranks, *(f"__{rank}.metadata" for rank in ranks)}
    return [folder / name for name in sorted(names, key=in_number_order)]


@dataclass
class _Tensor:
    dtype: str
    shape: Shape
    chunks: list[tuple[Shape, DenseArray]]
    is_damaged: bool = False


class _Reader:
    def __init__(self, checkpoint: Checkpoint, workspace: Workspace) -> None:
        self.data_files: dict[StorePath, Region] = {}
        self.used_bytes: Counter[StorePath] = Counter()
        self._checkpoint = checkpoint
        self._workspace = workspace
        self._heads: dict[StorePath, bytes] = {}
        self._tensors: dict[str, _Tensor] = {}
        self._safetensors: dict[StorePath, dict[str, DenseArray]] = {}

    def read(self, metadata: StorePath) -> None:
        root = self._workspace.parsed(_unpickled, index_bytes(whole(metadata)))
        fields = _fields(root, "metadata.Metadata")
        self._checkpoint.holders |= _holders(fields)
        locations: _Locations = {}
        for index, info in fields["storage_data"].pairs:
            key = _fields(index, "metadata.MetadataIndex")
            start = None if key.get("offset") is None else _size(key["offset"])
            locations[_text(key["fqn"]), start] = _fields(info, "filesystem._StorageInfo")
        ends = defaultdict[str, list[Region]](list)  # An archive is read from its two ends.
        for (name, _), each in locations.items() if not metadata.is_local else ():
            path, start, size = (
                named_by(metadata, each["relative_path"]),
                each["offset"],
                each["length"],
            )
            ends[name] += (Region(path, at, _END) for at in (start, max(0, start + size - _END)))
        for name, entry in read_ahead(fields["state_dict_metadata"].pairs, lambda x: ends[x[0]]):
            if entry.name == f"{_CLASSES}metadata.BytesStorageMetadata":
                with self._checkpoint.noting_damage():
                    self._add_value(self._load((_text(name), None), locations, metadata))
            else:
                tensor = _fields(entry, "metadata.TensorStorageMetadata")
                self._add_chunks(_text(name), tensor, locations, metadata)

    def assemble(self) -> None:
        for name, tensor in self._tensors.items():
            if not tensor.is_damaged:
                pieces = [replace(x.pieces[0], start=start) for start, x in tensor.chunks]
                with self._checkpoint.noting_damage():
                    array = DenseArray.in_pieces(name, tensor.dtype, tensor.shape, pieces)
                    self._checkpoint.add(name, array)

    def _add_value(self, loaded: Checkpoint) -> None:
        held = self._checkpoint.values
        # With one metadata file for each rank, every rank stores the values that they share.
        loaded.values = {k: v for k, v in loaded.values.items() if held.get(k) != v}
        self._checkpoint.include(loaded)

    def _add_chunks(
        self, name: str, fields: dict[str, Any], locations: _Locations, metadata: StorePath
    ) -> None:
        dtype, shape = _dtype(fields["properties"]), _size(fields["size"])
        tensor = self._tensors.setdefault(name, _Tensor(dtype, shape, []))
        of_earlier_ranks = dict(tensor.chunks)
        for chunk in (_fields(each, "metadata.ChunkStorageMetadata") for each in fields["chunks"]):
            start, size = _size(chunk["offsets"]), _size(chunk["sizes"])
            if not math.prod(size):
                continue
            try:
                weight = self._load_chunk((name, start), locations, metadata)
                if (weight.dtype, weight.shape) != (dtype, size):
                    raise Damaged(f"a chunk of {name!r} is not as {metadata.name} describes it")
            except Damaged as damage:
                self._checkpoint.problems.append(str(damage))
                tensor.is_damaged = True
                continue
            if start not in of_earlier_ranks:
                tensor.chunks.append((start, weight))
            elif not have_equal_cells(of_earlier_ranks[start], weight):
                self._checkpoint.add(f"{name} in {metadata.name}", weight)

    def _load_chunk(
        self, key: tuple[str, Shape], locations: _Locations, metadata: StorePath
    ) -> DenseArray:
        loaded = self._load(key, locations, metadata)
        weight = loaded.weights.pop(key[0] or "value", None)
        if weight is None or loaded.weights or loaded.values:
            raise Damaged(f"a chunk of {key[0]!r} is not one tensor")
        loaded.holders.clear()
        self._checkpoint.include(loaded)
        return weight

    def _load(
        self, key: tuple[str, Shape | None], locations: _Locations, metadata: StorePath
    ) -> Checkpoint:
        name, start = key
        if key not in locations:
            raise Damaged(f"{metadata.name} does not say where {name!r} is stored")
        location, loaded = locations[key], Checkpoint("")
        path = named_by(metadata, _text(location["relative_path"]))
        file = self.data_files[path] = self.data_files.get(path) or whole(path)
        if start is not None and self._is_safetensors(file):
            loaded.add(name, self._from_safetensors(name, file))
            return loaded
        stored = file.part(*checked_shape([location["offset"], location["length"]]))
        self.used_bytes[path] += stored.size
        for transform in reversed(location.get("transform_descriptors") or ()):
            stored = self._workspace.store(_decompressed(stored, transform))
        try:
            with parsing(path):
                add_saved(name, stored, f"{name!r} in {path.name}", loaded, self._workspace)
        except Damaged as damage:
            raise Damaged(next(iter(loaded.problems), str(damage))) from None
        return loaded

    def _is_safetensors(self, file: Region) -> bool:
        if file.path not in self._heads:
            self._heads[file.path] = file.head(10)
        return self._heads[file.path][8:] == b'{"'

    def _from_safetensors(self, name: str, file: Region) -> DenseArray:
        if file.path not in self._safetensors:
            self._safetensors[file.path] = safetensors.contents_of(file, self._workspace)[0]
            self._checkpoint.not_read.append(NO_CHECKSUM.format("safetensors files"))
        return self._safetensors[file.path][name]


def _decompressed(stored: Region, transform: str) -> Iterator[bytes]:
    import zstandard

    if not transform.startswith("stream.zstd/1"):
        raise ValueError(f"its data has the unknown transform {transform!r}")
    size = 0
    try:
        with stored.open() as file:
            for chunk in zstandard.ZstdDecompressor().read_to_iter(file, write_size=CHUNK_BYTES):
                size += len(chunk)
                refuse_expansion(size // 100, stored.size)  # Zeros shrink 30,000 times.
                yield chunk
    except zstandard.ZstdError as error:
        raise Damaged(f"{stored.path.name} is damaged: {error}") from None


def _unpickled(content: bytes) -> Any:
    return unpickle(BytesIO(content))


def _holders(fields: dict[str, Any]) -> set[str]:
    """Returns the nesting of the state, and checks what is left of the metadata.

    That has no checksum, and `dcp.load` raises if it cannot unpickle any part of it.
    """
    holders = set()
    if (about := fields.get("storage_meta")) is not None:
        path = _fields(about, "metadata.StorageMeta").get("checkpoint_id")
        if isinstance(path, Object) and not re.fullmatch(_PATH_CLASS, path.name):
            raise ValueError(f"it names {path.name!r} where a path should stand")
    match fields["planner_data"]:
        case Object("dict", pairs=[(str(), tuple()), *_] as nesting):
            for name, path in nesting:
                labels = [str(each) for each in path if isinstance(each, str | int)]
                if len(labels) == len(path) and ".".join(labels) != name:
                    raise ValueError(f"it gives {_text(name)!r} the place of another name")
                holders.add("".join(f"{label}." for label in labels[:-1]))
    return holders


def _dtype(properties: Any) -> str:
    match properties:
        case Object(
            name,
            _,
            (
                Object() as dtype,
                Object(layout, (kind,)),
                bool(),
                memory,
                bool(),
            ),
        ):
            names = name, _class_of_memory_format(memory), layout
            classes = (each.removeprefix(f"{_CLASSES}metadata.") for each in names)
            if (*classes, kind) == _PROPERTIES:
                return dtype_of(dtype)
    raise ValueError("the properties of a tensor are not those that PyTorch writes")


def _class_of_memory_format(node: Any) -> str:
    """Python pickles a member of an enum by its value, or in a few releases by its name."""
    match node:
        case Object("builtins.getattr", (Object(name), member)) if member in _MEMORY_FORMATS:
            return name
        case Object(name, (0 | 1 | 2,)):
            return name
    return ""


def _fields(node: Any, class_name: str) -> dict[str, Any]:
    if not isinstance(node, Object) or node.name != _CLASSES + class_name:
        raise ValueError(f"something else stands where a {class_name} should")
    return node.fields()


def _size(node: Any) -> Shape:
    is_size = isinstance(node, Object) and node.name == "torch.Size"
    return checked_shape(node.arguments[0] if is_size else node)


def _text(node: Any) -> str:
    if not isinstance(node, str):
        raise ValueError("a name is not a string")
    return node
