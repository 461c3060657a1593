"""Reads the arrays in an HDF5 file, as Keras 2 and Keras 3 write them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Region, Workspace, parsing, refuse_expansion, whole
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Box, Damaged, DenseArray, Piece
from shardproof._state.dtypes import Array, cell_size, cell_type, string_cells


def read_hdf5(path: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(str(path), not_read=[NO_CHECKSUM.format("HDF5 files")])
    with checkpoint.noting_damage():
        add_hdf5(whole(path), path, checkpoint, workspace)
    return checkpoint


def add_hdf5(region: Region, path: StorePath, checkpoint: Checkpoint, workspace: Workspace) -> None:
    """The region is all of `path`, or a member of that archive."""
    with parsing(path), _library_errors(path):
        is_whole = region == Region(path, 0, path.status().size)
        local = path.store.local_path(path.key) if is_whole else None
        source = local or workspace.enter_context(region.open())
        file = workspace.enter_context(h5py.File(source, "r", locking=False))
        objects = _objects(file)
        arrays = {name: each for name, each in objects.items() if isinstance(each, h5py.Dataset)}
        names = {
            name: _without_scopes(name) if "keras_version" in file.attrs else name
            for name in arrays
        }
        is_unique = len(set(names.values())) == len(names)
        for name, array in arrays.items():
            if array.external or array.is_virtual:
                raise ValueError(f"{name!r} points outside the file")
            refuse_expansion(array.nbytes if array.shape else 0, region.size)
            _add(names[name] if is_unique else name, array, path.name, checkpoint)
        for name, group in {"": file, **objects}.items():
            _check_lists(name, group, checkpoint)


@contextmanager
def _library_errors(path: StorePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        if "truncated file" in str(error):
            raise Damaged(f"{path.name} is truncated") from None
        raise ValueError(error) from None


def _objects(file: Any) -> dict[str, Any]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise ValueError(f"{name!r} points outside the file")
    return {name: file[name] for name in links}


def _add(name: str, array: Any, file: str, checkpoint: Checkpoint) -> None:
    if array.shape is not None and h5py.check_string_dtype(array.dtype):
        cells = string_cells(np.asarray(array[...], object).ravel()).reshape(array.shape)
        checkpoint.add(DenseArray.whole(name, "string", Piece.of(cells, file)))
        return
    # Keras stores bfloat16 as opaque pairs of bytes.
    dtype = "bfloat16" if array.dtype.str == "|V2" else array.dtype.name
    if array.shape is None or array.dtype.hasobject or cell_size(dtype) != array.dtype.itemsize:
        checkpoint.skipped[name] = "it is not an array of numbers or strings"
        return

    def read(box: Box) -> Array:
        try:
            values = np.asarray(array[box or ...], array.dtype.newbyteorder("<"))
        except (OSError, RuntimeError, ValueError) as error:
            raise Damaged(f"{name!r} in {file} cannot be read: {error}") from None
        return values.view(cell_type(values.itemsize))

    checkpoint.add(DenseArray.whole(name, dtype, Piece((0,) * array.ndim, array.shape, file, read)))


def _without_scopes(name: str) -> str:
    """Keras 2 puts the names of a layer and of the model before a weight's. A shard does not."""
    layer, _, rest = name.partition("/")
    return rest.partition("/")[2] if f"/{layer}/" in f"/{rest.partition('/')[2]}" else name


def _check_lists(name: str, group: Any, checkpoint: Checkpoint) -> None:
    """Keras 2 loads what a group's attributes list. Keras 3 counts a layer's weights from 0."""
    if not isinstance(group, h5py.Group):
        return
    listed = [x for key in ("layer_names", "weight_names") for x in group.attrs.get(key, ())]
    if name.rpartition("/")[2] == "vars" and all(map(str.isdecimal, group)):
        first = min(map(int, group), default=0)  # A shard may start in the middle of a layer.
        listed += map(str, range(first, first + len(group)))
    if missing := [each for each in listed if each not in group]:
        checkpoint.problems.append(f"the group {name or '/'!r} lacks {missing[0]!r}")
