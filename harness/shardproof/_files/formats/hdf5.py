"""Reads the arrays and the attributes in an HDF5 file, such as Keras 2 and Keras 3 write.

It uses h5py's low-level interface, which is several times faster for many small arrays. Most arrays
lie in one run of bytes, and are read from there, so the file need not stay open.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import h5py
import numpy as np

from shardproof._files.contents import NO_CHECKSUM, Checkpoint, Raw
from shardproof._files.files import Workspace, parsing, refuse_expansion, whole
from shardproof._files.formats.keras_config import add_keras_config
from shardproof._files.regions import Region, StoredArray
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Box, Damaged, DenseArray, Piece, checked_shape
from shardproof._state.dtypes import Array, cell_size, cell_type, string_cells
from shardproof._state.trees import EMPTY, Tree

_DEEPEST = 100
_MOST_OPEN = 8


def read_hdf5(path: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(str(path), not_read=[NO_CHECKSUM.format("HDF5 files")])
    with checkpoint.noting_damage():
        add_hdf5(whole(path), path, checkpoint, workspace)
    return checkpoint


def add_hdf5(region: Region, path: StorePath, checkpoint: Checkpoint, workspace: Workspace) -> None:
    """The region is all of `path`, or a member of that archive."""
    workspace.callback(_kept_open.cache_clear)
    with parsing(path), _library_errors(path), _opened(region) as file:
        _Hdf5Reader(file, region, checkpoint).read()


def _opened(region: Region) -> Any:
    path = region.path
    is_whole = not region.offset and region.size == path.status().size
    local = path.store.local_path(path.key) if is_whole else None
    return h5py.File(local or region.open(), "r", locking=False)


@lru_cache(_MOST_OPEN)
def _kept_open(region: Region, store: int, name: bytes) -> Any:
    """Returns an array that only the library can read. Its file closes when it is dropped.

    Paths in two stores may be equal, so the `store` is a part of the key.
    """
    return _opened(region)[name]


@contextmanager
def _library_errors(path: StorePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        if "truncated file" in str(error):
            raise Damaged(f"{path.name} is truncated") from None
        raise ValueError(error) from None


class _Hdf5Reader:
    def __init__(self, file: Any, region: Region, checkpoint: Checkpoint) -> None:
        self._file, self._region, self._checkpoint = file, region, checkpoint
        self._tree = Tree(region.size)
        self._dtypes: dict[bytes, str | None] = {}  # By the encoded type.
        self._arrays: dict[str, DenseArray] = {}
        self._groups: dict[str, Any] = {"": file.id}
        self._children: dict[str, set[str]] = {}
        self._addresses: dict[int, str] = {}

    def read(self) -> None:
        links: list[tuple[bytes, int, int]] = []

        def note(name: bytes, link: Any) -> bool | None:
            links.append((name, link.type, link.u))
            return name.count(b"/") >= _DEEPEST or None  # That ends the visit.

        if self._file.id.links.visit(note, info=True):
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        for link in links:
            self._add_link(*link)
        # Keras 3 has a group `vars` in each layer, and splits a model over files by layers.
        is_keras_3 = any(name.rpartition("/")[2] == "vars" for name in self._groups)
        for name, group in self._groups.items():
            attributes = h5py.Group(group).attrs if name else self._file.attrs
            self._check_lists(name, attributes)
            self._add_attributes(name, attributes, ["name"] if is_keras_3 else [])
            if name and not (is_keras_3 or name in self._children or len(attributes)):
                self._checkpoint.add_value(name, EMPTY)
        is_keras_2 = "keras_version" in self._file.attrs
        names = [_without_scopes(name) if is_keras_2 else name for name in self._arrays]
        names = names if len(set(names)) == len(names) else list(self._arrays)
        for name, array in zip(names, self._arrays.values(), strict=True):
            self._checkpoint.add(name, array)
        if size := self._file.userblock_size:
            self._checkpoint.add_raw(
                "user block", Raw(self._region.part(0, size), "it is free text")
            )

    def _add_link(self, stored: bytes, kind: int, address: int) -> None:
        name = stored.decode(errors="backslashreplace")
        parent, _, label = name.rpartition("/")
        self._children.setdefault(parent, set()).add(label)
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise ValueError(f"{name!r} points outside the file")
        if kind == h5py.h5l.TYPE_SOFT:
            self._checkpoint.add_value(name, f"<a link to {self._file.id.links.get_val(stored)!r}>")
            return
        item = h5py.h5o.open(self._file.id, stored)
        if isinstance(item, h5py.h5d.DatasetID):
            self._add_array(name, stored, item)
            if h5py.h5a.get_num_attrs(item):
                self._add_attributes(name, h5py.Dataset(item).attrs, [])
        elif not isinstance(item, h5py.h5g.GroupID):
            self._checkpoint.add_value(name, f"<the type {item.dtype}>")
            self._add_attributes(name, h5py.Datatype(item).attrs, [])
        elif (first := self._addresses.setdefault(address, name)) != name:
            self._checkpoint.add_value(name, f"<a link to {first!r}>")
        else:
            self._groups[name] = item

    def _add_array(self, name: str, stored: bytes, item: Any) -> None:
        if (encoded := (kind := item.get_type()).encode()) not in self._dtypes:
            self._dtypes[encoded] = _plain_dtype(kind)
        dtype, shape, offset = self._dtypes[encoded], item.shape, item.get_offset()
        if dtype and shape is not None and offset is not None:
            size = math.prod(checked_shape(shape)) * cell_size(dtype)
            if size and item.get_storage_size() == size:
                self._arrays[name] = StoredArray(dtype, shape, self._region.part(offset, size))
                return
        array = h5py.Dataset(item)
        if array.external or array.is_virtual:
            raise ValueError(f"{name!r} points outside the file")
        refuse_expansion(array.nbytes if shape else 0, self._region.size)
        place, dtype = self._region.path.name, _dtype_name(array.dtype)
        if shape is not None and h5py.check_string_dtype(array.dtype):
            cells = string_cells(np.asarray(array[...], object).ravel()).reshape(shape)
            self._arrays[name] = DenseArray.whole("string", Piece.of(cells, place))
        elif shape is not None and dtype:
            read = partial(_read_by_library, self._region, stored)
            self._arrays[name] = DenseArray.whole(
                dtype, Piece((0,) * len(shape), shape, place, read)
            )
        else:
            self._add_value(name, array[()])
        if h5py.check_enum_dtype(array.dtype):
            self._checkpoint.add_value(f"{name}@enum", repr(h5py.check_enum_dtype(array.dtype)))

    def _add_attributes(self, owner: str, attributes: Any, unwanted: list[str]) -> None:
        for key in (each for each in attributes if each not in unwanted):
            name, value = f"{owner}@{key}", attributes[key]
            if key in ("model_config", "training_config") and isinstance(value, str | bytes):
                with suppress(json.JSONDecodeError):
                    add_keras_config(name, json.loads(value), self._tree, self._checkpoint)
                    continue
            self._add_value(name, value)

    def _add_value(self, name: str, value: Any) -> None:
        """Takes an attribute, or an array of records or of lists."""
        if isinstance(value, np.ndarray | np.void) and value.dtype.names:
            for field in value.dtype.names:
                self._add_value(f"{name}.{field}", value[field])
        elif (
            isinstance(value, np.ndarray)
            and value.size > 64
            and (dtype := _dtype_name(value.dtype))
        ):
            piece = Piece.of(_as_cells(value), self._region.path.name)
            self._checkpoint.add(name, DenseArray.whole(dtype, piece))
        else:
            self._checkpoint.add_tree(name, self._plain(value), self._tree)

    def _plain(self, value: Any) -> Any:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, list | tuple):
            return list(map(self._plain, value))
        if isinstance(value, h5py.Reference):
            target = self._file[value] if value else None
            is_region = target is not None and isinstance(value, h5py.RegionReference)
            cells = self._plain(target[value]) if target and is_region else None
            return [getattr(target, "name", None), cells]
        if isinstance(value, bytes):  # Releases of h5py differ in which they give for a string.
            return value.decode(errors="surrogateescape")
        return value if isinstance(value, str | int | float) else repr(value)

    def _check_lists(self, name: str, attributes: Any) -> None:
        """Keras 2 loads what a group's attributes list. Keras 3 counts a layer's weights from 0."""
        children = self._children.get(name, set())
        listed = [x for key in ("layer_names", "weight_names") for x in attributes.get(key, ())]
        if name.rpartition("/")[2] == "vars" and all(map(str.isdecimal, children)):
            first = min(
                map(int, children), default=0
            )  # A shard may start in the middle of a layer.
            listed += map(str, range(first, first + len(children)))
        if missing := [each for each in listed if each not in self._file[name or "/"]]:
            self._checkpoint.problems.append(f"the group {name or '/'!r} lacks {missing[0]!r}")


def _dtype_name(dtype: np.dtype[Any]) -> str | None:
    """Returns None unless it is of numbers. Keras stores bfloat16 as opaque pairs of bytes."""
    name = "bfloat16" if dtype.str == "|V2" and not dtype.names else dtype.name
    is_number = dtype.kind in "biufc" or name == "bfloat16"
    return name if is_number and cell_size(name) == dtype.itemsize else None


def _plain_dtype(kind: Any) -> str | None:
    """Returns None unless the library would give the bytes as they are stored."""
    dtype = kind.dtype
    is_plain = dtype.isnative and not dtype.metadata and _dtype_name(dtype)
    return _dtype_name(dtype) if is_plain and kind == h5py.h5t.py_create(dtype) else None


def _read_by_library(region: Region, name: bytes, box: Box) -> Array:
    try:
        return _as_cells(_kept_open(region, id(region.path.store), name)[box or ...])
    except (OSError, RuntimeError, ValueError) as error:
        shown = name.decode(errors="backslashreplace")
        raise Damaged(f"{shown!r} in {region.path.name} cannot be read: {error}") from None


def _as_cells(values: Any) -> Array:
    return np.asarray(values, values.dtype.newbyteorder("<")).view(cell_type(values.itemsize))


def _without_scopes(name: str) -> str:
    """Keras 2 puts the names of a layer and of the model before a weight's. A shard does not."""
    layer, _, rest = name.partition("/")
    return rest.partition("/")[2] if f"/{layer}/" in f"/{rest.partition('/')[2]}" else name
