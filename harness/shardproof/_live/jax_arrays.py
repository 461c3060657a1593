"""Finds the pieces of a JAX array that this process holds."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import numpy as np

from shardproof._state.arrays import Box, DenseArray, Piece
from shardproof._state.dtypes import cell_type


def array_of_jax(array: Any) -> DenseArray:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    # Several devices may hold the same piece.
    shards = {
        tuple(x.start or 0 for x in each.index): each.data for each in array.addressable_shards
    }
    pieces = [
        Piece(start, x.shape, "", partial(_cells, x)) for start, x in shards.items() if x.size
    ]
    return DenseArray(array.dtype.name, array.shape, pieces, array.shape)


def _cells(shard: Any, box: Box) -> Any:
    # A large piece is cut on its device, since JAX would keep a whole copy on the host.
    is_whole = tuple(each.stop - each.start for each in box) == shard.shape
    cells = np.asarray(shard if is_whole else shard[box])
    return cells.view(cell_type(cells.itemsize))
