"""Reads what `torch.save` writes: a pickle, with the bytes of its tensors stored beside it."""

import math
import re
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from shardproof._core.errors import Malformed
from shardproof._files.contents import NO_CHECKSUM, Checkpoint, Raw
from shardproof._files.files import (
    LARGEST_INDEX,
    Unsupported,
    Workspace,
    index_bytes,
    parsing,
    refuse_expansion,
    whole,
)
from shardproof._files.formats.marks import OLD_TORCH, ZIP, is_old_torch
from shardproof._files.formats.numpy_files import from_numpy
from shardproof._files.regions import Region, StoredArray, in_order, strides_in_order
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray, Shape, checked_shape
from shardproof._state.dtypes import cell_size
from shardproof._state.pickles import EXTERNAL, Object, unpickle
from shardproof._state.trees import Tree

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
    **dict.fromkeys(["QInt8", "QUInt8", "QUInt4x2", "QUInt2x4", "Untyped"], "uint8"),
}
_REBUILD = "torch._utils._rebuild_"
_STORAGE_CLASS = re.compile(r"torch\.(?:storage\.|cuda\.)?(\w+)Storage")
# Versions and random numbers, and TorchScript's notes on where its source code lay.
_OWN_MEMBERS = re.compile(
    r"version|byteorder|\.format_version|\.storage_alignment|\.data/(version|serialization_id)"
    r"|code/.*\.debug_pkl"
)
_Storages = Callable[[str], Region]


class _Saved(NamedTuple):
    roots: list[Any]  # A program may write several pickles into one file.
    size: int  # Of those.
    storages: _Storages
    rest: dict[str, Region]  # What no pickle accounts for, once every storage has been asked for.


def read_torch_file(path: StorePath, workspace: Workspace) -> Checkpoint:
    """It also reads a pickle that has no tensors stored beside it."""
    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        add_saved("", whole(path), path.name, checkpoint, workspace)
    return checkpoint


def add_saved(
    name: str, region: Region, what: str, checkpoint: Checkpoint, workspace: Workspace
) -> None:
    """Adds all that one call of `torch.save` wrote, with names that start with `name`."""
    if ZIP.startswith(region.head(4)):
        saved = _from_archive(region, what, checkpoint, workspace)
    else:
        checkpoint.not_read.append(NO_CHECKSUM.format(what))
        is_old = is_old_torch(region.head(32))
        saved = _from_old_format(region) if is_old else _from_pickles(region, workspace)

    def resolve(node: Any) -> Any:
        if not isinstance(node, Object):
            return node
        return _tensor(node, saved.storages) or from_numpy(node, region.path.name)

    tree, start = Tree(saved.size, resolve), name and f"{name}."
    for number, root in enumerate(saved.roots, 1):
        checkpoint.add_tree(name if number == 1 else f"{start}pickle {number}", root, tree)
    for label, rest in saved.rest.items():
        checkpoint.add_raw(start + label, Raw(rest, "no pickle accounts for it"))


def _from_archive(
    region: Region, what: str, checkpoint: Checkpoint, workspace: Workspace
) -> _Saved:
    from shardproof._files.formats.archives import members_of  # It takes a while to import.

    earlier = len(checkpoint.problems)
    members = members_of(region, what, checkpoint, workspace)
    folder = next(iter(members), "").partition("/")[0]
    is_sound = len(checkpoint.problems) == earlier
    if is_sound and not any(x.endswith(("/data.pkl", "/version")) for x in members):
        raise Unsupported("a zip archive that torch.save did not write")
    own = {name.removeprefix(f"{folder}/"): each for name, each in members.items()}
    rest = {name: each for name, each in own.items() if not _OWN_MEMBERS.fullmatch(name)}

    def member(name: str) -> Region:
        if f"{folder}/{name}" not in members:
            raise Damaged(f"{what} lacks its member {name}")
        rest.pop(name, None)
        return own[name]

    if any("/data/" not in problem for problem in checkpoint.problems[earlier:]):
        raise Damaged(f"{what} cannot be read further")
    member(".data/version" if ".data/version" in own else "version")
    if "byteorder" in own and member("byteorder").head(6) != b"little":
        raise Unsupported("a big-endian file of PyTorch")
    pickle = member("data.pkl")
    roots, _ = workspace.parsed(_pickles, index_bytes(pickle))
    return _Saved(roots[:1], pickle.size, lambda key: member(f"data/{key}"), rest)


def _from_pickles(region: Region, workspace: Workspace) -> _Saved:
    if region.size > LARGEST_INDEX:
        raise Unsupported(f"a pickle of more than {LARGEST_INDEX >> 20} MiB")
    if b"joblib.numpy_pickle" in (content := region.read()):  # Its arrays interrupt the pickle.
        raise Unsupported("joblib's format")
    roots, end = workspace.parsed(_pickles, content)
    return _Saved(roots, end, dict[str, Region]().__getitem__, _after(end, region))


def _pickles(content: bytes) -> tuple[list[Any], int]:
    """Returns the pickles that follow each other from the start, and where the last one ends."""
    source = BytesIO(content)
    roots = [unpickle(source, folds=True)]
    while (end := source.tell()) < len(content):
        try:
            with parsing(""):
                roots.append(unpickle(source, folds=True))
        except Malformed:
            break
    return roots, end


def _after(end: int, region: Region) -> dict[str, Region]:
    return {"further bytes": region.part(end, region.size - end)} if end < region.size else {}


def _from_old_format(region: Region) -> _Saved:
    source, references = BytesIO(region.head(LARGEST_INDEX)), list[Object]()
    magic, version, _, root, keys = (unpickle(source, references) for _ in range(5))
    if (magic, version) != (OLD_TORCH, 1001):
        raise ValueError("it has an unknown version")
    widths = {x.arguments[2]: cell_size(_storage_dtype(x)) for x in references if _has_key(x)}
    # The storages follow in the order of their keys, each after the count of its elements.
    storages, position = {}, source.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage's key is not a string")
        size = int.from_bytes(region.part(position, 8).read(), "little") * widths[key]
        storages[key] = region.part(position + 8, size)
        position += 8 + size
    return _Saved([root], source.tell(), storages.__getitem__, _after(position, region))


def _has_key(node: Any) -> bool:
    match node:
        case Object(name, ("storage", Object(), str(), str(), int(), *_)):
            return name == EXTERNAL
    return False


def _storage_dtype(storage: Object) -> str:
    return _dtype_of_class(storage.arguments[1].name)


@cache
def _dtype_of_class(name: str) -> str:
    if not (match := _STORAGE_CLASS.fullmatch(name)) or match[1] not in _STORAGE_DTYPES:
        raise ValueError(f"it has a storage of the unknown class {name}")
    return _STORAGE_DTYPES[match[1]]


def _storage_region(storage: Any, storages: _Storages) -> Region:
    if not _has_key(storage):
        raise ValueError("a tensor has no storage")
    _, _, key, _, count, *_ = storage.arguments
    if (region := storages(key)).size != count * cell_size(_storage_dtype(storage)):
        raise Damaged(f"the storage {key} in {region.path.name} has the wrong size")
    return region


def _tensor(node: Object, storages: _Storages) -> DenseArray | Object | None:
    """Sparse and quantized tensors are not recognised here, so the tree lists their parts."""
    function, arguments, attributes = node.name, node.arguments, None
    if arguments and function in (f"{_REBUILD}parameter", f"{_REBUILD}parameter_with_state"):
        attributes = arguments[3] if arguments[3:] else None
        function, arguments = arguments[0].name, arguments[0].arguments
    if arguments and function == "torch._tensor._rebuild_from_type_v2":
        function, arguments, attributes = arguments[0].name, arguments[2], arguments[3]
    if function == EXTERNAL and _has_key(node):
        return in_order(_storage_dtype(node), (node.arguments[4],), _storage_region(node, storages))
    version = function.removeprefix(f"{_REBUILD}tensor")
    # A further argument would say that the values are to be negated or conjugated.
    if not arguments or len(arguments) != {"": 4, "_v2": 6, "_v3": 7}.get(version):
        return None
    storage, offset, shape, strides, *others = arguments
    if others and others[1] is not None and others[1].name != "collections.OrderedDict":
        return None
    region = _storage_region(storage, storages)
    dtype = dtype_of(arguments[6]) if version == "_v3" else _storage_dtype(storage)
    array = _strided(region, dtype, offset, checked_shape(shape), checked_shape(strides))
    if attributes is None or (isinstance(attributes, Object) and not attributes.pairs):
        return array
    return Object("dict", (), pairs=[("attributes", attributes)], inline=(array,))


def dtype_of(named: Object) -> str:
    return named.name.removeprefix("torch.")


def _strided(storage: Region, dtype: str, offset: int, shape: Shape, strides: Shape) -> DenseArray:
    width, count = cell_size(dtype), math.prod(shape)
    if not count:
        return StoredArray(dtype, shape, storage.part(0, 0))
    refuse_expansion(count * width, storage.size)
    steps = zip(shape, strides, strides_in_order(shape), strict=True)
    if all(size == 1 or own == usual for size, own, usual in steps):
        return StoredArray(dtype, shape, storage.part(offset * width, count * width))
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return StoredArray(dtype, shape, storage.part(offset * width, (last + 1) * width), strides)
