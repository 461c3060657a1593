"""Casts the wider of two arrays or tables to the dtype of the narrower, for --cast."""

from dataclasses import dataclass, replace

import numpy as np

from shardproof._state.arrays import DenseArray, Piece
from shardproof._state.dtypes import Array, cell_size, cell_type, is_float, is_number, numpy_dtype
from shardproof._state.state import KeyedRows, RowShard


def common_dtype(one: str, other: str) -> str | None:
    """Returns the dtype in which to compare two others, if one can be a cast of the other.

    Integers are compared in the wider dtype, since a cast that wraps around is not exact.
    """
    if cell_size(one) == cell_size(other) or not (is_number(one) and is_number(other)):
        return None
    narrower, wider = sorted((one, other), key=cell_size)
    if is_float(one) and is_float(other):
        return narrower
    are_integers = all(numpy_dtype(each).kind in "iub" for each in (one, other))
    return wider if are_integers and np.can_cast(narrower, wider) else None


def cast_array(array: DenseArray, dtype: str) -> DenseArray:
    def cast(piece: Piece) -> Piece:
        return Piece(
            piece.start,
            piece.shape,
            piece.place,
            lambda x: _cast(piece.read(x), array.dtype, dtype),
        )

    return DenseArray(dtype, array.shape, list(map(cast, array.pieces)), array.grid)


def cast_table(table: KeyedRows, dtype: str) -> KeyedRows:
    return replace(
        table, dtype=dtype, shards=[_CastShard(x, table.dtype, dtype) for x in table.shards]
    )


@dataclass(frozen=True)
class _CastShard:
    shard: RowShard
    stored: str
    dtype: str

    @property
    def rank(self) -> int:
        return self.shard.rank

    @property
    def place(self) -> object:
        return self.shard.place

    @property
    def rows(self) -> int:
        return self.shard.rows

    @property
    def row_bytes(self) -> int:
        return self.shard.row_bytes // cell_size(self.stored) * cell_size(self.dtype)

    def read_keys(self, start: int, stop: int) -> Array:
        return self.shard.read_keys(start, stop)

    def read_rows(self, start: int, stop: int) -> Array:
        return _cast(self.shard.read_rows(start, stop), self.stored, self.dtype).view("u1")


def _cast(cells: Array, stored: str, dtype: str) -> Array:
    """It rounds to the nearest, and to even in a tie. Frameworks differ in which NaN they give."""
    with np.errstate(all="ignore"):
        numbers = cells.view(numpy_dtype(stored)).astype(numpy_dtype(dtype))
        if is_float(dtype):
            numbers[np.isnan(numbers)] = np.nan
    return numbers.view(cell_type(cell_size(dtype)))
