"""Reads NumPy's .npy and .npz files, and the arrays that a pickle holds."""

import math
import re
from typing import Any

import numpy as np

from shardproof._files.contents import NO_CHECKSUM, Checkpoint, Raw
from shardproof._files.files import Workspace, parsing, whole
from shardproof._files.formats.marks import NPY, is_npy
from shardproof._files.regions import Region, StoredArray, as_bytes, strides_in_order
from shardproof._files.stores import StorePath
from shardproof._state.arrays import DenseArray, Piece, checked_shape
from shardproof._state.dtypes import cell_size, cell_type
from shardproof._state.pickles import Object
from shardproof._state.trees import unwrapped

_FUNCTION = re.compile(
    r"numpy\._?core\.(?:multiarray\.(_reconstruct|scalar)|numeric\.(_frombuffer))"
)
_CODES = ("b1", "c8", "c16", "f2", "f4", "f8", *(x + y for x in "iu" for y in "1248"))


def read_numpy(path: StorePath, workspace: Workspace) -> Checkpoint:
    from shardproof._files.formats.archives import members_of  # It takes a while to import.

    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        if path.suffix.lower() == ".npy" or is_npy(path):
            checkpoint.not_read.append(NO_CHECKSUM.format(".npy files"))
            _add_arrays("value", whole(path), checkpoint)
            return checkpoint
        for name, member in members_of(whole(path), path.name, checkpoint, workspace).items():
            if name.endswith(".npy"):
                _add_arrays(name.removesuffix(".npy"), member, checkpoint)
            else:
                checkpoint.add_raw(name, Raw(member, "it is no array"))
    return checkpoint


def _add_arrays(name: str, region: Region, checkpoint: Checkpoint) -> None:
    """A program may write several into one file."""
    while True:
        array, end = _first_array(name, region)
        checkpoint.add(name, array)
        region = region.part(end, region.size - end)
        if region.head(len(NPY)) != NPY:
            break
    if region.size:
        checkpoint.add_raw(f"{name}.further bytes", Raw(region, "it follows the last array"))


def _first_array(name: str, region: Region) -> tuple[DenseArray, int]:
    """Also returns where it ends."""
    formats: Any = np.lib.format
    with region.open() as file:
        if (version := formats.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"it has the unknown version {version}")
        is_first = version == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read_header(file)
        except Exception as error:  # It evaluates a Python literal, and lets any error through.
            raise ValueError(f"the header of {name!r} cannot be read: {error}") from None
        start = file.tell()
    if dtype.hasobject or not _is_plain(dtype):
        return as_bytes(region), region.size
    data = region.part(start, math.prod(checked_shape(shape)) * dtype.itemsize)
    strides = strides_in_order(shape[::-1])[::-1] if is_fortran else None
    return StoredArray(dtype.name, shape, data, strides), start + data.size


def from_numpy(node: Object, file: str) -> Any:
    """Returns the array or the number that a node stands for, or else the node itself.

    NumPy's scalars are taken for Python's, since jobs convert between the two freely.
    """
    if not node.arguments or not (function := _FUNCTION.fullmatch(node.name)):
        return node
    match function[1] or function[2], node.arguments, node.state:
        case (
            "_reconstruct",
            (Object("numpy.ndarray"), (0,), code),
            (1, shape, Object("numpy.dtype") as kind, bool(is_fortran), content),
        ) if unwrapped(code) == b"b":
            order = "F" if is_fortran else "C"
        case "_frombuffer", (content, Object("numpy.dtype") as kind, shape, "C" | "F" as order), _:
            pass
        case "scalar", (Object("numpy.dtype") as kind, content), _:
            shape, order = (), "C"
        case _:
            return node
    match kind.arguments[0] in _CODES and kind.arguments[1:] == (False, True), kind.state:
        case True, (3, "<" | "|" | "=", None, None, None, -1, -1, 0):
            pass
        case _:
            return node
    if not isinstance(content := unwrapped(content), bytes | bytearray):
        return node
    dtype = np.dtype(kind.arguments[0])
    cells = np.frombuffer(content, cell_type(dtype.itemsize))
    cells = cells.reshape(checked_shape(shape), order="F" if order == "F" else "C")
    if node.name.endswith(".scalar") and dtype.kind != "c":
        return cells.view(dtype).item()
    return DenseArray.whole(dtype.name, Piece.of(cells, file))


def _is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.isnative and cell_size(dtype.name) == dtype.itemsize
