"""Reads what `torch.save` writes: a pickle, with the bytes of its tensors stored beside it."""

import math
from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import (
    LARGEST_INDEX,
    Region,
    StoredPiece,
    Workspace,
    index_bytes,
    parsing,
    refuse_expansion,
    whole,
)
from shardproof._files.formats import archives
from shardproof._files.formats.numpy_files import from_numpy
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Box, Damaged, DenseArray, Piece, checked_shape
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.pickles import EXTERNAL, Object, unpickle
from shardproof._state.trees import Tree

# Before PyTorch 1.6 a file was no archive, and started with a pickle of this number.
_OLD_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "QInt32": "int32",
}
_REBUILD = "torch._utils._rebuild_"
_Storages = Callable[[str], Region]


def is_torch_file(path: StorePath) -> bool:
    head = Region(path, 0, 512).read() if path.is_file() else b""
    return (head.startswith(archives.MAGIC) and b"/data.pkl" in head) or _OLD_MAGIC in head[:32]


def read_torch_file(path: StorePath, workspace: Workspace) -> Checkpoint:
    """It also reads a pickle that has no tensors stored beside it."""
    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        add_saved("", whole(path), path.name, checkpoint, workspace)
    return checkpoint


def add_saved(
    name: str, saved: Region, what: str, checkpoint: Checkpoint, workspace: Workspace
) -> None:
    """Adds all that one call of `torch.save` wrote, with names that start with `name`."""
    if archives.MAGIC.startswith(saved.head(4)):
        root, size, storages = _from_archive(saved, what, checkpoint, workspace)
    else:
        checkpoint.not_read.append(NO_CHECKSUM.format(what))
        root, size, storages = _from_pickles(saved)

    def resolve(node: Any) -> Any:
        if not isinstance(node, Object):
            return node
        return _tensor(node, storages) or from_numpy(node, saved.path.name)

    checkpoint.add_tree(name, root, Tree(size, resolve))


def _from_archive(
    saved: Region, what: str, checkpoint: Checkpoint, workspace: Workspace
) -> tuple[Any, int, _Storages]:
    earlier = len(checkpoint.problems)
    members = archives.members_of(saved, what, checkpoint, workspace)
    folder = next(iter(members), "").partition("/")[0]

    def member(name: str) -> Region:
        if f"{folder}/{name}" not in members:
            raise Damaged(f"{what} lacks its member {name}")
        return members[f"{folder}/{name}"]

    if any("/data/" not in problem for problem in checkpoint.problems[earlier:]):
        raise Damaged(f"{what} cannot be read further")
    member(".data/version" if f"{folder}/.data/version" in members else "version")
    if f"{folder}/byteorder" in members and member("byteorder").head(6) != b"little":
        raise ValueError("it is big-endian, which shardproof does not read")
    pickle = member("data.pkl")
    root = unpickle(BytesIO(index_bytes(pickle)))
    return root, pickle.size, lambda key: member(f"data/{key}")


def _from_pickles(saved: Region) -> tuple[Any, int, _Storages]:
    if _OLD_MAGIC not in saved.head(32):
        return unpickle(BytesIO(index_bytes(saved))), saved.size, dict[str, Region]().__getitem__
    source, references = BytesIO(saved.head(LARGEST_INDEX)), list[Object]()
    _, version, _, root, keys = (unpickle(source, references) for _ in range(5))
    if version != 1001:
        raise ValueError("it has an unknown version")
    widths = {x.arguments[2]: cell_size(_storage_dtype(x)) for x in references if _has_key(x)}
    # The storages follow in the order of their keys, each after the count of its elements.
    storages, position = {}, source.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage's key is not a string")
        size = int.from_bytes(saved.part(position, 8).read(), "little") * widths[key]
        storages[key] = saved.part(position + 8, size)
        position += 8 + size
    return root, source.tell(), storages.__getitem__


def _has_key(node: Any) -> bool:
    match node:
        case Object(name, ("storage", Object(), str(), str(), int(), *_)):
            return name == EXTERNAL
    return False


def _storage_dtype(storage: Object) -> str:
    kind = storage.arguments[1].name.rpartition(".")[2].removesuffix("Storage")
    return _STORAGE_DTYPES.get(kind, "uint8")


def _storage_region(storage: Any, storages: _Storages) -> Region:
    if not _has_key(storage):
        raise ValueError("a tensor has no storage")
    _, _, key, _, count, *_ = storage.arguments
    if (region := storages(key)).size != count * cell_size(_storage_dtype(storage)):
        raise Damaged(f"the storage {key} in {region.path.name} has the wrong size")
    return region


def _tensor(node: Object, storages: _Storages) -> DenseArray | None:
    """Sparse and quantized tensors are not recognised here, so the tree lists their parts."""
    function, arguments = node.name, node.arguments
    if arguments and function.startswith(f"{_REBUILD}parameter"):
        function, arguments = arguments[0].name, arguments[0].arguments
    if arguments and function == "torch._tensor._rebuild_from_type_v2":
        function, arguments = arguments[0].name, arguments[2]
    if _has_key(node):
        region, dtype = _storage_region(node, storages), _storage_dtype(node)
        return DenseArray.whole(
            "", dtype, StoredPiece.at(region, (node.arguments[4],), cell_size(dtype))
        )
    version = function.removeprefix(f"{_REBUILD}tensor")
    # A further argument would say that the values are to be negated or conjugated.
    if not arguments or len(arguments) != {"": 4, "_v2": 6, "_v3": 7}.get(version):
        return None
    storage, offset, shape, strides = arguments[:4]
    region = _storage_region(storage, storages)
    dtype = dtype_of(arguments[6]) if version == "_v3" else _storage_dtype(storage)
    piece = _strided(region, cell_size(dtype), offset, checked_shape(shape), checked_shape(strides))
    return DenseArray.whole("", dtype, piece)


def dtype_of(named: Object) -> str:
    return named.name.removeprefix("torch.")


def _strided(
    storage: Region, width: int, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Piece:
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not math.prod(shape):
        return StoredPiece.at(storage.part(0, 0), shape, width)
    refuse_expansion(math.prod(shape) * width, storage.size)
    region = storage.part(offset * width, (last + 1) * width)
    usual = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if all(size == 1 or x == y for size, x, y in zip(shape, strides, usual, strict=True)):
        return StoredPiece.at(region, shape, width)
    steps = [stride * width * (size > 1) for size, stride in zip(shape, strides, strict=True)]

    def read(box: Box) -> Array:
        return np.asarray(np.ndarray(shape, cell_type(width), region.mapped(), 0, steps)[box])

    return Piece((0,) * len(shape), shape, storage.path.name, read)
