"""The digest of a part of a state, which does not depend on how the part is sharded.

Each cell's bits, plus one, are multiplied by two odd numbers that look random. One follows from the
key of its row, and the other from the number of its column. The products are added up modulo 2**64.
So any rank or file can digest whatever rows or columns it holds, in any order, and the sums can be
added. The rows of an array have their numbers for keys.

That is one multiplication for each cell, which is fast enough to digest a job between its steps.
A cell of more than 32 bits counts as several, since the highest bits of two products would cancel
too easily. A change to one such cell always changes the digest, and any other change escapes about
once in 2**32 times or less. It guards against accidents, not against an adversary.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardproof._state.arrays import Advance, DenseArray, Piece, Shape, boxes_of, chunks
from shardproof._state.dtypes import Array, cell_size, cell_type
from shardproof._state.state import KeyedRows
from shardproof._state.strings import KEY_BYTES, key_cell

_WORD_BYTES = 4
_ODD = np.uint64(1)
_OF_COLUMNS = np.uint64(0xD1B54A32D192ED03)  # Row 1 in column 2 must not be row 2 in column 1.


class DigestedRows(NamedTuple):
    keys: Array
    cells: Array
    digests: Array  # One for each row.

    @property
    def digest(self) -> int:
        return int(self.digests.sum(dtype="u8"))


def mix(words: Any) -> Any:
    """Applies the finaliser of SplitMix64 to each word."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    words ^= words >> np.uint64(31)
    return words


def digest_of_rows(table: KeyedRows, advance: Advance = lambda _: None) -> int:
    return _sum(runs_of_table(table, advance))


def runs_of_table(table: KeyedRows, advance: Advance = lambda _: None) -> Iterator[DigestedRows]:
    for shard in table.shards:
        for run in chunks(shard.rows, shard.row_bytes):
            keys = shard.read_keys(*run)
            cells = shard.read_rows(*run).view(cell_type(cell_size(table.dtype)))
            yield DigestedRows(keys, cells, row_digests(keys, cells))
            advance(cells.nbytes)


def digest_of_array(array: DenseArray, advance: Advance = lambda _: None) -> int:
    return total(digest_of_piece(piece, array.grid, array.dtype, advance) for piece in array.pieces)


def digest_of_piece(
    piece: Piece, grid: Shape, dtype: str, advance: Advance = lambda _: None
) -> int:
    return _sum(runs_of_piece(piece, grid, dtype, advance))


def runs_of_piece(
    piece: Piece, grid: Shape, dtype: str, advance: Advance = lambda _: None
) -> Iterator[DigestedRows]:
    """`grid` is the shape of the whole array."""
    for box in boxes_of(piece.shape, cell_size(dtype)):
        places = [start + np.arange(x.start, x.stop) for start, x in zip(piece.start, box)]
        keys, columns = places[0] if places else np.zeros(1, int), np.zeros((), int)
        for own, size in zip(places[1:], grid[1:]):
            columns = columns[..., None] * size + own
        cells = np.ascontiguousarray(piece.read(box)).reshape(len(keys), -1)
        yield DigestedRows(keys, cells, row_digests(keys, cells, columns.ravel()))
        advance(cells.nbytes)


def _sum(runs: Iterable[DigestedRows]) -> int:
    return total(each.digest for each in runs)


def total(digests: Iterable[int]) -> int:
    return sum(digests) % 2**64


def row_digests(keys: Array, cells: Array, columns: Array | None = None) -> Array:
    """Returns the sum for each row. `columns` has the number of each, if not all are there."""
    columns = np.arange(cells.shape[1]) if columns is None else columns
    if cells.itemsize > _WORD_BYTES:
        words = cells.itemsize // _WORD_BYTES
        cells = np.ascontiguousarray(cells).view("<u4")
        columns = (columns[:, None] * words + np.arange(words)).ravel()
    of_columns = mix(columns.astype("u8") ^ _OF_COLUMNS) | _ODD
    # Unlike a matrix product, einsum widens the cells a few at a time, and makes no copy of them.
    sums = np.einsum("ij,j->i", cells, of_columns) + of_columns.sum(dtype="u8")
    digests: Array = sums * (_key_words(keys) | _ODD)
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
