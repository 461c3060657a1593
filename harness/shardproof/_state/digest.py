"""The digest of a part of a state, which does not depend on how the part is sharded.

Each cell is mixed with the key of its row and the number of its column, and the results are added
up modulo 2**64. So any rank or file can digest whatever rows or columns it holds, in any order, and
the sums can be added. The rows of an array have their numbers for keys.

Every step is one to one, so a change to one cell of up to 8 bytes always changes the digest. It
guards against accidents, not against an adversary.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardproof._state.arrays import Advance, DenseArray, Piece, Shape, boxes_of, chunks
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.state import KeyedRows
from shardproof._state.strings import KEY_BYTES, key_cell

_CELLS_AT_ONCE = 1 << 15  # The work on so many stays in the processor's cache.
_OF_COLUMNS = np.uint64(0xD1B54A32D192ED03)  # Row 1 in column 2 must not be row 2 in column 1.


def mix(words: Any) -> Any:
    """Applies the finaliser of SplitMix64 to each word."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words


def digest_of_rows(table: KeyedRows, advance: Advance = lambda _: None) -> int:
    digests = []
    for shard in table.shards:
        for run in chunks(shard.rows, shard.row_bytes):
            cells = shard.read_rows(*run).view(cell_type(cell_size(table.dtype)))
            digests.append(int(row_digests(shard.read_keys(*run), cells).sum(dtype="u8")))
            advance(cells.nbytes)
    return total(digests)


def digest_of_array(array: DenseArray, advance: Advance = lambda _: None) -> int:
    return total(digest_of_piece(piece, array.grid, array.dtype, advance) for piece in array.pieces)


def digest_of_piece(
    piece: Piece, grid: Shape, dtype: str, advance: Advance = lambda _: None
) -> int:
    """`grid` is the shape of the whole array."""
    digests = []
    for box in boxes_of(piece.shape, cell_size(dtype)):
        places = [start + np.arange(x.start, x.stop) for start, x in zip(piece.start, box)]
        keys, columns = places[0] if places else np.zeros(1, int), np.zeros((), int)
        for own, size in zip(places[1:], grid[1:]):
            columns = columns[..., None] * size + own
        cells = np.ascontiguousarray(piece.read(box)).reshape(len(keys), -1)
        digests.append(int(row_digests(keys, cells, columns.ravel()).sum(dtype="u8")))
        advance(cells.nbytes)
    return total(digests)


def total(digests: Iterable[int]) -> int:
    return sum(digests) % 2**64


def row_digests(keys: Array, cells: Array, columns: Array | None = None) -> Array:
    """Returns the sum for each row. `columns` has the number of each, if not all are there."""
    columns = np.arange(cells.shape[1]) if columns is None else columns
    if cells.dtype.kind == "V":  # A wide cell counts as several columns.
        words = cells.itemsize // 8
        cells, columns = cells.view("u8"), (columns[:, None] * words + np.arange(words)).ravel()
    of_rows, of_columns = _key_words(keys), mix(columns.astype("u8") ^ _OF_COLUMNS)
    digests = np.zeros(len(keys), "u8")
    height = math.ceil(_CELLS_AT_ONCE / max(1, len(columns)))
    for top in range(0, len(keys), height):
        for left in range(0, len(columns), _CELLS_AT_ONCE):
            rows, own = slice(top, top + height), slice(left, left + _CELLS_AT_ONCE)
            mixed = mix((of_rows[rows, None] + of_columns[own]) ^ cells[rows, own])
            digests[rows] += mixed.sum(axis=1, dtype="u8")
    return digests


def _key_words(keys: Array) -> Any:
    if keys.dtype.kind == "O":
        keys = np.array([key_cell(str(key).encode(errors="surrogatepass")) for key in keys], "S")
    if keys.dtype.kind != "S":
        return mix(keys.astype("i8").view("u8"))
    words = np.zeros(len(keys), "u8")
    for word in keys.astype(f"S{KEY_BYTES}").view("u8").reshape(len(keys), KEY_BYTES // 8).T:
        words = mix(words ^ word)
    return words
