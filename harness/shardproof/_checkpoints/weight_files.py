"""Reads the arrays in one safetensors or h5 file."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from shardproof._checkpoints.contents import Array, Weight, mapped
from shardproof._core.errors import UsageError
from shardproof._state.dtypes import cell_size

_LARGEST_HEADER = 100_000_000  # The format's own limit.
_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
    "BOOL": "bool",
}


class Truncated(Exception):
    pass


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def read_weights(path: Path, open_files: ExitStack) -> list[Weight]:
    if not path.stat().st_size:
        raise Truncated
    try:
        return list(_safetensors(path) if path.suffix == ".safetensors" else _h5(path, open_files))
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        if "truncated file" in str(error):
            raise Truncated from None
        cause = " ".join(str(error).split()[:30])
        raise UsageError(f"{path} is malformed: {cause}") from None


def _safetensors(path: Path) -> Iterator[Weight]:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > _LARGEST_HEADER:
            raise ValueError("it does not start with the length of a header")
        if start > size:
            raise Truncated
        header = TypeAdapter(dict[str, Any]).validate_python(json.loads(file.read(start - 8)))
    entries = {k: _Entry.model_validate(v) for k, v in header.items() if k != "__metadata__"}
    position = start
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        if entry.dtype not in _DTYPES:
            raise ValueError(f"{name!r} has the unknown dtype {entry.dtype!r}")
        dtype = _DTYPES[entry.dtype]
        end = position + math.prod(entry.shape) * cell_size(dtype)
        if entry.data_offsets != (position - start, end - start):
            raise ValueError(f"the offsets of {name!r} do not fit its shape and its neighbours")
        if end > size:
            raise Truncated
        row_bytes = math.prod(entry.shape[1:]) * cell_size(dtype)
        read = partial(_mapped_rows, path, position, row_bytes)
        yield Weight(name, dtype, entry.shape, path.name, read, row_bytes)
        position = end
    if position < size:
        raise ValueError("it goes on after its last array")


def _mapped_rows(path: Path, offset: int, row_bytes: int, start: int, stop: int) -> Array:
    return mapped(path, stop - start, row_bytes, offset + start * row_bytes)


def _h5(path: Path, open_files: ExitStack) -> Iterator[Weight]:
    file = open_files.enter_context(h5py.File(path, "r", locking=False))
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise ValueError(f"{name!r} points outside the file")
    for name in links:
        if isinstance(array := file[name], h5py.Dataset):
            if array.external or array.is_virtual:
                raise ValueError(f"{name!r} points outside the file")
            if array.dtype.hasobject or array.shape is None:
                raise ValueError(f"{name!r} is not an array of numbers")
            row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
            if array.nbytes > 1000 * path.stat().st_size:
                raise ValueError(f"{name!r} is far larger than the file")
            # Keras stores bfloat16 as opaque pairs of bytes.
            dtype = "bfloat16" if array.dtype.str == "|V2" else array.dtype.name
            own_name = _without_scopes(name, file)
            yield Weight(
                own_name, dtype, array.shape, path.name, partial(_h5_rows, array), row_bytes
            )


def _without_scopes(name: str, file: Any) -> str:
    """Keras 2 puts the names of a layer and of the model before a weight's. A shard does not."""
    layer, _, rest = name.partition("/")
    scoped = "keras_version" in file.attrs and f"/{layer}/" in f"/{rest.partition('/')[2]}"
    return rest.partition("/")[2] if scoped else name


def _h5_rows(array: Any, start: int, stop: int) -> Array:
    try:
        rows = np.ascontiguousarray(array[start:stop] if array.shape else array[...])
    except OSError as error:
        raise UsageError(f"{array.file.filename} is malformed: {error}") from None
    return rows.reshape(stop - start, -1).view("u1")
