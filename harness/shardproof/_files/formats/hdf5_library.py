"""All that is asked of the HDF5 library. It runs in a guarded process, and returns plain data.

It uses h5py's low-level interface, which is several times faster for many small arrays.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import h5py
import numpy as np

from shardproof._files.files import refuse_expansion
from shardproof._files.guarded import PATIENCE, GuardedFile, carry_on
from shardproof._state.arrays import CHUNK_BYTES, Box, Damaged, Shape, checked_shape
from shardproof._state.dtypes import Array, cell_size, cell_type, string_cells
from shardproof._state.trees import EMPTY

_DEEPEST = 100
_MOST_OPEN = 8
_SLOWEST_BYTES_A_SECOND = 1 << 20


@dataclass
class Hdf5Contents:
    # Each has a dtype and a shape. Then comes its offset if it lies in one run of bytes, or its
    # cells, or else the name by which the library reads it.
    arrays: dict[str, tuple[str, Shape, int | Array | bytes]] = field(default_factory=dict)
    values: list[tuple[str, Any]] = field(default_factory=list)
    remarks: dict[str, str] = field(default_factory=dict)  # Such as where a link leads.
    problems: list[str] = field(default_factory=list)
    user_block: int = 0
    is_keras_2: bool = False


def list_contents(source: GuardedFile, name: str) -> Hdf5Contents:
    with _truncation(name):
        return _Hdf5Reader(_opened(source), source.size).read()


def read_box(source: GuardedFile, name: bytes, box: Box) -> Array:
    array = _kept_open(source, name)
    _allow_for(math.prod(array.chunks or ()) * array.dtype.itemsize + CHUNK_BYTES)
    return _as_cells(array[box or ...])


@lru_cache(_MOST_OPEN)
def _kept_open(source: GuardedFile, name: bytes) -> Any:
    return _opened(source)[name]


def _opened(source: GuardedFile) -> Any:
    """The file closes when nothing refers to it, which is far faster than `close` is."""
    return h5py.File(source.opened(), "r", locking=False)


def _allow_for(size: int) -> None:
    carry_on(PATIENCE + size / _SLOWEST_BYTES_A_SECOND)


@contextmanager
def _truncation(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if "truncated file" in str(error):
            raise Damaged(f"{name} is truncated") from None
        raise


class _Hdf5Reader:
    def __init__(self, file: Any, size: int) -> None:
        self._file, self._size, self._found = file, size, Hdf5Contents()
        self._dtypes: dict[bytes, str | None] = {}  # By the encoded type.
        self._groups: dict[str, Any] = {"": h5py.h5o.open(file.id, b"/")}
        self._children: dict[str, set[str]] = {}
        self._addresses: dict[int, str] = {}

    def read(self) -> Hdf5Contents:
        links: list[tuple[bytes, int, int]] = []

        def note(name: bytes, link: Any) -> bool | None:
            carry_on()
            links.append((name, link.type, link.u))
            return name.count(b"/") >= _DEEPEST or None  # That ends the visit.

        if self._file.id.links.visit(note, info=True):
            raise ValueError(f"it is nested more than {_DEEPEST} deep")
        for link in links:
            carry_on()
            self._add_link(*link)
        # Keras 3 has a group `vars` in each layer, and splits a model over files by layers.
        is_keras_3 = any(name.rpartition("/")[2] == "vars" for name in self._groups)
        for name, group in self._groups.items():
            has_attributes = h5py.h5a.get_num_attrs(group)
            attributes = h5py.Group(group).attrs if has_attributes else {}
            self._check_lists(name, attributes)
            self._add_attributes(name, attributes, ["name"] if is_keras_3 else [])
            if name and not (is_keras_3 or name in self._children or len(attributes)):
                self._found.remarks[name] = EMPTY
        self._found.is_keras_2 = h5py.h5a.exists(self._file.id, b"keras_version")
        self._found.user_block = self._file.userblock_size
        return self._found

    def _add_link(self, stored: bytes, kind: int, address: int) -> None:
        name = stored.decode(errors="backslashreplace")
        parent, _, label = name.rpartition("/")
        self._children.setdefault(parent, set()).add(label)
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise ValueError(f"{name!r} points outside the file")
        if kind == h5py.h5l.TYPE_SOFT:
            self._found.remarks[name] = f"<a link to {self._file.id.links.get_val(stored)!r}>"
            return
        item = h5py.h5o.open(self._file.id, stored)
        if isinstance(item, h5py.h5d.DatasetID):
            self._add_array(name, stored, item)
            if h5py.h5a.get_num_attrs(item):
                self._add_attributes(name, h5py.Dataset(item).attrs, [])
        elif not isinstance(item, h5py.h5g.GroupID):
            self._found.remarks[name] = f"<the type {item.dtype}>"
            self._add_attributes(name, h5py.Datatype(item).attrs, [])
        elif (first := self._addresses.setdefault(address, name)) != name:
            self._found.remarks[name] = f"<a link to {first!r}>"
        else:
            self._groups[name] = item

    def _add_array(self, name: str, stored: bytes, item: Any) -> None:
        if (encoded := (kind := item.get_type()).encode()) not in self._dtypes:
            self._dtypes[encoded] = _plain_dtype(kind)
        dtype, shape, offset = self._dtypes[encoded], item.shape, item.get_offset()
        if dtype and shape is not None and offset is not None:
            size = math.prod(checked_shape(shape)) * cell_size(dtype)
            if size and item.get_storage_size() == size:
                self._found.arrays[name] = dtype, shape, offset
                return
        array = h5py.Dataset(item)
        if array.external or array.is_virtual:
            raise ValueError(f"{name!r} points outside the file")
        refuse_expansion(array.nbytes if shape else 0, self._size)
        _allow_for(min(array.nbytes, self._size) if shape else 0)
        if shape is not None and h5py.check_string_dtype(array.dtype):
            cells = string_cells(np.asarray(array[...], object).ravel()).reshape(shape)
            self._found.arrays[name] = "string", shape, cells
        elif shape is not None and (dtype := _dtype_name(array.dtype)):
            self._found.arrays[name] = dtype, checked_shape(shape), stored
        else:
            self._add_value(name, array[()])
        if h5py.check_enum_dtype(array.dtype):
            self._found.remarks[f"{name}@enum"] = repr(h5py.check_enum_dtype(array.dtype))

    def _add_attributes(self, owner: str, attributes: Any, unwanted: list[str]) -> None:
        for key in (each for each in attributes if each not in unwanted):
            carry_on()
            self._add_value(f"{owner}@{key}", attributes[key])

    def _add_value(self, name: str, value: Any) -> None:
        """Takes an attribute, or an array of records or of lists."""
        if isinstance(value, np.ndarray | np.void) and value.dtype.names:
            for column in value.dtype.names:
                self._add_value(f"{name}.{column}", value[column])
        elif (
            isinstance(value, np.ndarray)
            and (value.size > 64 or value.ndim > 1)
            and (dtype := _dtype_name(value.dtype))
        ):
            self._found.arrays[name] = dtype, value.shape, _as_cells(value)
        else:
            self._found.values.append((name, self._plain(value)))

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
            self._found.problems.append(f"the group {name or '/'!r} lacks {missing[0]!r}")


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


def _as_cells(values: Any) -> Array:
    return np.asarray(values, values.dtype.newbyteorder("<")).view(cell_type(values.itemsize))
