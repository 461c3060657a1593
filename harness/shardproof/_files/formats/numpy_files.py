"""Reads NumPy's .npy and .npz files, and the arrays that a pickle holds."""

import math
from typing import Any

import numpy as np

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Region, StoredPiece, Workspace, as_bytes, parsing, whole
from shardproof._files.formats.archives import members_of
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Box, DenseArray, Piece, checked_shape
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.pickles import Object

_CODES = ("b1", "c8", "c16", "f2", "f4", "f8", *(x + y for x in "iu" for y in "1248"))


def read_numpy(path: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(str(path))
    with checkpoint.noting_damage(), parsing(path):
        if path.suffix.lower() == ".npy":
            checkpoint.not_read.append(NO_CHECKSUM.format(".npy files"))
            _add_array("value", whole(path), checkpoint)
        else:
            for name, member in members_of(whole(path), path.name, checkpoint, workspace).items():
                _add_array(name.removesuffix(".npy"), member, checkpoint)
    return checkpoint


def _add_array(name: str, region: Region, checkpoint: Checkpoint) -> None:
    formats: Any = np.lib.format
    with region.open() as file:
        is_first = formats.read_magic(file) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read_header(file)
        except Exception as error:  # It evaluates a Python literal, and lets any error through.
            raise ValueError(f"the header of {name!r} cannot be read: {error}") from None
        start = file.tell()
    if dtype.hasobject or not _is_plain(dtype):
        checkpoint.add(as_bytes(name, region))
        return
    data = region.part(start, math.prod(checked_shape(shape)) * dtype.itemsize)

    def read(box: Box) -> Array:
        cells = data.mapped().view(cell_type(dtype.itemsize))
        return np.asarray(cells.reshape(shape, order="F")[box])

    in_order = StoredPiece.at(data, shape, dtype.itemsize)
    piece = Piece(in_order.start, shape, region.path.name, read) if is_fortran else in_order
    checkpoint.add(DenseArray.whole(name, dtype.name, piece))


def from_numpy(node: Object, file: str) -> Any:
    """Returns the array or the number that a node stands for, or else the node itself.

    NumPy's scalars are taken for Python's, since jobs convert between the two freely.
    """
    if not node.name.startswith("numpy.") or not node.arguments:
        return node
    match node.name.rpartition(".")[2], node.arguments, node.state:
        case "_reconstruct", _, (_, shape, Object() as kind, bool(is_fortran), content):
            order = "F" if is_fortran else "C"
        case "_frombuffer", (content, Object() as kind, shape, "C" | "F" as order), _:
            pass
        case "scalar", (Object() as kind, content), _:
            shape, order = (), "C"
        case _:
            return node
    if kind.arguments[0] not in _CODES or kind.state[1] == ">":
        return node
    if isinstance(content, Object):  # Protocol 2 stores bytes as a call that encodes a string.
        content = content.arguments[0].encode("latin-1") if content.arguments else b""
    dtype = np.dtype(kind.arguments[0])
    cells = np.frombuffer(content, cell_type(dtype.itemsize))
    cells = cells.reshape(checked_shape(shape), order="F" if order == "F" else "C")
    if node.name.endswith(".scalar") and dtype.kind != "c":
        return cells.view(dtype).item()
    return DenseArray.whole("", dtype.name, Piece.of(cells, file))


def _is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.isnative and cell_size(dtype.name) == dtype.itemsize
