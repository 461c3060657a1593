"""Reads a safetensors file: the length of a header, the header as JSON, and the arrays."""

import json
import math
import re
from typing import Any, NamedTuple

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Workspace, parsing, whole
from shardproof._files.regions import Region, StoredArray
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged, DenseArray, Shape, checked_shape
from shardproof._state.dtypes import cell_size

METADATA = "__metadata__"
_LARGEST_HEADER = 100_000_000  # The format's own limit.
_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
    "C64": "complex64",
    "BOOL": "bool",
}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
# These say which framework wrote the file, and that DCP's writer did not split any array.
_OF_THE_WRITER = {
    "format": re.compile("pt|tf|flax|np|mlx"),
    "DCP_VERSION": re.compile(r"1\.0"),
    "DCP_SHARDING_INFO": re.compile(r"(?!.*\[[\d, ]*[1-9]).*", re.DOTALL),
}


class _Layout(NamedTuple):
    dtype: str
    shape: Shape
    grid: Shape
    size: int


class _Header(NamedTuple):
    metadata: dict[str, str]
    entries: list[tuple[int, str, _Layout]]  # By their offsets.
    size: int  # Of all arrays.


def read_safetensors(path: StorePath, workspace: Workspace) -> Checkpoint:
    checkpoint = Checkpoint(str(path), not_read=[NO_CHECKSUM.format("safetensors files")])
    with checkpoint.noting_damage(), parsing(path):
        checkpoint.weights, metadata = contents_of(whole(path), workspace)
        add_metadata(metadata, checkpoint)
    return checkpoint


def add_metadata(metadata: dict[str, str], checkpoint: Checkpoint) -> None:
    for key, text in metadata.items():
        # `save_model` stores a shared tensor once, and notes its other names here.
        if text in checkpoint.weights and key not in checkpoint.weights:
            checkpoint.ties[key] = text
        if not (key in _OF_THE_WRITER and _OF_THE_WRITER[key].fullmatch(text)):
            checkpoint.add_value(f"{METADATA}.{key}", repr(text))


def contents_of(file: Region, workspace: Workspace) -> tuple[dict[str, DenseArray], dict[str, str]]:
    """Returns the arrays and the metadata."""
    size = int.from_bytes(file.head(8), "little")
    if size > _LARGEST_HEADER:
        raise ValueError("it does not start with the length of a header")
    header = workspace.parsed(_header, file.part(8, size).read())
    path, start = file.path, file.offset + 8 + size
    if 8 + size + header.size > file.size:
        raise Damaged(f"{path.name} is truncated")
    if 8 + size + header.size < file.size:
        raise ValueError("it goes on after its last array")
    weights: dict[str, DenseArray] = {}
    for offset, name, (dtype, shape, grid, size) in header.entries:
        weights[name] = array = StoredArray(dtype, shape, Region(path, start + offset, size))
        array.grid = grid
    return weights, header.metadata


def _header(content: bytes) -> _Header:
    fields = json.loads(content.decode(), object_pairs_hook=_unique, parse_float=_no_fraction)
    metadata = fields.pop(METADATA, None) or {}
    if not all(isinstance(each, str) for each in metadata.values()):
        raise ValueError("its metadata has something else than strings")
    layouts: dict[tuple[object, ...], _Layout] = {}
    entries, position = [], 0
    for name, entry in sorted(fields.items(), key=lambda item: item[1]["data_offsets"]):
        key = entry["dtype"], *entry["shape"]
        layout = layouts.get(key) or layouts.setdefault(key, _layout(name, entry))
        if entry["data_offsets"] != [position, position + layout.size]:
            raise ValueError(f"the offsets of {name!r} do not fit its shape and its neighbours")
        entries.append((position, name, layout))
        position += layout.size
    return _Header(metadata, entries, position)


def _layout(name: str, entry: dict[str, Any]) -> _Layout:
    code, shape = entry["dtype"], checked_shape(entry["shape"])
    if code not in _DTYPES:
        raise ValueError(f"{name!r} has the unknown dtype {code!r}")
    size, odd_bits = divmod(
        math.prod(shape) * _PACKED_BITS.get(code, 8 * cell_size(_DTYPES[code])), 8
    )
    if odd_bits:
        raise ValueError(f"the values of {name!r} do not fill whole bytes")
    grid = shape
    if code in _PACKED_BITS:
        grid = (shape[0], size // shape[0]) if size and not size % shape[0] else (size,)
    return _Layout(_DTYPES[code], shape, grid, size)


def _no_fraction(text: str) -> float:
    raise ValueError(f"its header has {text} where a whole number should stand")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("its header gives a name twice")
    return fields
