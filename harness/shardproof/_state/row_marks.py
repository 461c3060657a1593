"""Stands 16 bytes in for each row of a table that is too large to read in the order of its keys.

A mark is two sums of the row's words of 32 bits, each times a random number of 64 bits, modulo
2**64. The numbers are drawn anew for each comparison. So whatever two rows hold, the chance that
they differ and have the same mark is at most 2**-66.
"""

import secrets
from functools import cache

import numpy as np

from shardproof._state.dtypes import Array
from shardproof._state.state import KeyedRows, RowShard

LARGEST_HELD = 64 << 20  # Up to this size, a table is read into memory and compared by its bytes.
_CACHED_BYTES = 1 << 19


def needs_marks(table: KeyedRows) -> bool:
    return table.is_in_files and table.size > LARGEST_HELD


class RowMarks:
    def __init__(self, seed: int | None = None) -> None:
        self.seed = secrets.randbits(128) if seed is None else seed
        self._multipliers = cache(self._drawn)

    def of(self, shard: RowShard, start: int, stop: int) -> Array:
        """Returns two integers for each of these rows."""
        rows, width = shard.read_rows(start, stop), shard.row_bytes
        words = np.pad(rows, [(0, 0), (0, -width % 4)]) if width % 4 else rows
        words, multipliers = np.ascontiguousarray(words).view("<u4"), self._multipliers(width)
        marks, step = np.empty((2, len(rows)), "u8"), max(1, _CACHED_BYTES // max(1, width))
        for at in range(0, len(rows), step):
            wide = words[at : at + step].astype("u8")
            np.einsum("kj,ij->ki", multipliers[:, 1:], wide, out=marks[:, at : at + step])
        # Rows of zeros with two widths must differ too.
        return np.asarray((marks + multipliers[:, :1]).T.view("i8"))

    def _drawn(self, width: int) -> Array:
        source = np.random.default_rng([self.seed, width])
        return source.integers(2**64, size=(2, 1 + -(-width // 4)), dtype="u8")
