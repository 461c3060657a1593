"""Reads the arrays and the attributes in an HDF5 file, such as Keras 2 and Keras 3 write.

Most arrays lie in one run of bytes, and are read from there, so the file need not stay open.
"""

import json
import math
from contextlib import suppress
from functools import partial

from shardproof._files.contents import NO_CHECKSUM, Checkpoint, Raw
from shardproof._files.files import Workspace, parsing, whole
from shardproof._files.formats.hdf5_library import list_contents, read_box
from shardproof._files.formats.keras_config import add_keras_config
from shardproof._files.regions import Region, StoredArray
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Box, Damaged, DenseArray, Piece
from shardproof._state.dtypes import Array, cell_size
from shardproof._state.trees import Tree

_CONFIGS = ("@model_config", "@training_config")  # Keras 2 keeps these as JSON.


def read_hdf5(path: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(str(path), not_read=[NO_CHECKSUM.format("HDF5 files")])
    with checkpoint.noting_damage():
        add_hdf5(whole(path), path, checkpoint, workspace)
    return checkpoint


def add_hdf5(region: Region, path: StorePath, checkpoint: Checkpoint, workspace: Workspace) -> None:
    """The region is all of `path`, or a member of that archive."""
    with parsing(path):
        found, tree = workspace.guarded.call(list_contents, region, path.name), Tree(region.size)
        names = [_without_scopes(name) if found.is_keras_2 else name for name in found.arrays]
        names = names if len(set(names)) == len(names) else list(found.arrays)
        for name, (dtype, shape, place) in zip(names, found.arrays.values(), strict=True):
            if isinstance(place, int):
                own = region.part(place, math.prod(shape) * cell_size(dtype))
                checkpoint.add(name, StoredArray(dtype, shape, own))
            elif isinstance(place, bytes):
                read = partial(_read_by_library, workspace, region, place)
                checkpoint.add(
                    name, DenseArray.whole(dtype, Piece((0,) * len(shape), shape, path.name, read))
                )
            else:
                checkpoint.add(name, DenseArray.whole(dtype, Piece.of(place, path.name)))
        for name, value in found.values:
            if name in _CONFIGS and isinstance(value, str):
                with suppress(json.JSONDecodeError):
                    add_keras_config(name, json.loads(value), tree, checkpoint)
                    continue
            checkpoint.add_tree(name, value, tree)
    for name, text in found.remarks.items():
        checkpoint.add_value(name, text)
    if found.user_block:
        checkpoint.add_raw("user block", Raw(region.part(0, found.user_block), "it is free text"))
    checkpoint.problems += found.problems


def _read_by_library(workspace: Workspace, region: Region, name: bytes, box: Box) -> Array:
    try:
        return workspace.guarded.call(read_box, region, name, box)
    except ValueError as error:
        shown = name.decode(errors="backslashreplace")
        raise Damaged(f"{shown!r} in {region.path.name} cannot be read: {error}") from None


def _without_scopes(name: str) -> str:
    """Keras 2 puts the names of a layer and of the model before a weight's. A shard does not."""
    layer, _, rest = name.partition("/")
    return rest.partition("/")[2] if f"/{layer}/" in f"/{rest.partition('/')[2]}" else name
