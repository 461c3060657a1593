"""Makes the bytes of new rows. They depend on table and key alone, so they survive shrinking."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardproof._cases.case import Table
from shardproof._cases.steps import Key
from shardproof._state.dtypes import cell_size, float_info, is_float, numpy_dtype
from shardproof._state.strings import VALUE_BYTES, pack_strings


def seeded_rows(table: Table, keys: Sequence[Key]) -> bytes:
    """Makes rows between -1 and 1 that train without overflow."""
    return (_noise(table, keys, "value") / 2.0**63 - 1).astype(numpy_dtype(table.dtype)).tobytes()


def awkward_rows(table: Table, keys: Sequence[Key]) -> bytes:
    """Makes rows that any arithmetic, cast or text form on the way would alter."""
    noise = _noise(table, keys, "value")
    if table.dtype == "string":
        return pack_strings((cell.tobytes() * 8)[: int(cell) % VALUE_BYTES] for cell in noise)
    if table.dtype == "bool":
        return (noise % np.uint64(2)).astype(bool).tobytes()
    bits = noise.astype(f"<u{cell_size(table.dtype)}")
    if not is_float(table.dtype):
        return bits.tobytes()
    info = float_info(table.dtype)
    sign = 1 << (info.bits - 1)
    fraction = (1 << info.nmant) - 1
    exponent = sign - 1 - fraction
    quiet = 1 << (info.nmant - 1)
    # Each pattern keeps some of the noise, so that rows differ, and sets other bits.
    kept_and_set = np.array(
        [
            (0, sign),  # -0.0
            (0, 0),  # A zero row is easily mistaken for an absent one.
            (sign, exponent),  # Infinities
            (sign | fraction, exponent | quiet),  # Quiet NaNs with payloads
            (sign | (quiet - 1), exponent | 1),  # Signalling NaNs
            (sign | fraction, 1),  # Subnormals
            (sign, exponent - 1),  # The largest finite numbers
            (sign | exponent | fraction, 0),  # Anything
        ],
        bits.dtype,
    )
    patterns = kept_and_set[_noise(table, keys, "pattern") % np.uint64(len(kept_and_set))]
    return bytes((bits & patterns[..., 0] | patterns[..., 1]).tobytes())


def _noise(table: Table, keys: Sequence[Key], purpose: str) -> NDArray[np.uint64]:
    streams = (hashlib.shake_128(f"{purpose} {table.name} {key}".encode()) for key in keys)
    return np.frombuffer(b"".join(stream.digest(8 * table.dim) for stream in streams), "<u8")
