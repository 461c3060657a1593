"""Reads a safetensors file: the length of a header, the header as JSON, and the arrays."""

import json
import math
from typing import Any

from pydantic import BaseModel, NonNegativeInt, StrictStr, TypeAdapter

from shardproof._files.contents import NO_CHECKSUM, Checkpoint
from shardproof._files.files import Region, StoredPiece, parsing, whole
from shardproof._files.stores import StorePath
from shardproof._state.arrays import DenseArray, checked_shape
from shardproof._state.dtypes import cell_size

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


class _Entry(BaseModel, strict=True):
    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: list[NonNegativeInt]


def read_safetensors(path: StorePath) -> Checkpoint:
    checkpoint = Checkpoint(str(path), not_read=[NO_CHECKSUM.format("safetensors files")])
    with checkpoint.noting_damage(), parsing(path):
        for weight in weights_in(whole(path)):
            checkpoint.add(weight)
    return checkpoint


def weights_in(file: Region) -> list[DenseArray]:
    size = int.from_bytes(file.head(8), "little")
    if size > _LARGEST_HEADER:
        raise ValueError("it does not start with the length of a header")
    header = json.loads(file.part(8, size).read().decode(), object_pairs_hook=_unique)
    TypeAdapter(dict[str, StrictStr] | None).validate_python(header.pop("__metadata__", None))
    entries = {name: _Entry.model_validate(fields) for name, fields in header.items()}
    data, position, weights = file.part(8 + size, file.size - 8 - size), 0, []
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        if entry.dtype not in _DTYPES:
            raise ValueError(f"{name!r} has the unknown dtype {entry.dtype!r}")
        dtype, shape = _DTYPES[entry.dtype], checked_shape(entry.shape)
        bits = _PACKED_BITS.get(entry.dtype, 8 * cell_size(dtype))
        length, odd_bits = divmod(math.prod(shape) * bits, 8)
        if odd_bits or entry.data_offsets != [position, position + length]:
            raise ValueError(f"the offsets of {name!r} do not fit its shape and its neighbours")
        grid = shape
        if entry.dtype in _PACKED_BITS:
            has_whole_rows = length and not length % shape[0]
            grid = (shape[0], length // shape[0]) if has_whole_rows else (length,)
        piece = StoredPiece.at(data.part(position, length), grid, cell_size(dtype))
        weights.append(DenseArray(name, dtype, shape, [piece], grid))
        position += length
    if position < data.size:
        raise ValueError("it goes on after its last array")
    return weights


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("its header gives a name twice")
    return fields
