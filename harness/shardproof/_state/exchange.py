"""Hands what one rank holds of a state to another process, and joins what all ranks have handed.

A rank's part becomes plain data, in which each array is replaced by whatever `keep` returns: the
array itself if it is to travel in a message, or the name of a file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardproof._state.arrays import DenseArray, Piece
from shardproof._state.dtypes import Array
from shardproof._state.state import Contents, HeldShard, KeyedRows, Part, State, Variable

Handed = dict[str, Any]


def handed(part: Part, contents: Contents, keep: Callable[[Array], Any] = lambda x: x) -> Handed:
    about: Handed = {"part": list(part), "dtype": contents.dtype}
    if isinstance(contents, KeyedRows):
        pairs = ((x.read_keys(0, x.rows), x.read_rows(0, x.rows)) for x in contents.shards)
        shards = [[keep(keys), keep(rows)] for keys, rows in pairs]
        return about | {"key_dtype": contents.key_dtype, "shards": shards}
    assert isinstance(contents, Variable)
    if isinstance(array := contents.value, str):
        return about | {"text": array}
    cells = ((x, x.read(tuple(slice(0, size) for size in x.shape))) for x in array.pieces)
    return about | {"shape": array.shape, "pieces": [[x.start, keep(own)] for x, own in cells]}


def in_file(folder: str, array: Array) -> str:
    path = os.path.join(folder, f"{os.urandom(8).hex()}.npy")
    np.save(path, array, allow_pickle=False)
    return path


def from_file(path: str) -> Array:
    return np.asarray(np.load(path, "r", allow_pickle=False))


def joined(
    by_rank: Sequence[Sequence[Handed]], fetch: Callable[[Any], Array] = np.asarray
) -> State:
    """`fetch` undoes `keep`. A rank that only adds pieces of its own gets no copy of the array."""
    held: dict[Part, list[tuple[int, Handed]]] = {}
    for rank, own in enumerate(by_rank):
        for each in own:
            held.setdefault(Part(*each["part"]), []).append((rank, each))
    return State({part: _joined_part(part, own, fetch) for part, own in held.items()})


def _joined_part(
    part: Part, held: list[tuple[int, Handed]], fetch: Callable[..., Array]
) -> Contents:
    first = held[0][1]
    if "shards" in first:
        shards = [HeldShard(rank, *map(fetch, pair)) for rank, x in held for pair in x["shards"]]
        return KeyedRows(first["dtype"], shards, first["key_dtype"])
    copies = [(rank, x["text"] if "text" in x else _array(rank, x, fetch)) for rank, x in held]
    # A rank's copy of an array has its own pieces, and for the rest those of the first holder.
    pieces: dict[object, dict[object, Piece]] = {}
    for array in (each for _, each in copies if isinstance(each, DenseArray)):
        for piece in array.pieces:
            pieces.setdefault(array.shape, {}).setdefault(piece.start, piece)
    distinct = [x for at, x in enumerate(copies) if not at or _has_its_own(x[1], pieces)]
    return Variable(
        first["dtype"], [(rank, _completed(part.name, x, pieces)) for rank, x in distinct]
    )


def _array(rank: int, own: Handed, fetch: Callable[..., Array]) -> DenseArray:
    pieces = [
        replace(Piece.of(fetch(cells), f"rank {rank}"), start=tuple(start), rank=rank)
        for start, cells in own["pieces"]
    ]
    return DenseArray(own["dtype"], tuple(own["shape"]), pieces, tuple(own["shape"]))


def _has_its_own(own: DenseArray | str, pieces: dict[object, dict[object, Piece]]) -> bool:
    """Tells whether a rank's copy could differ from the first rank's."""
    if isinstance(own, str) or len(pieces) > 1 or not own.size:
        return True
    return any(piece is not pieces[own.shape][piece.start] for piece in own.pieces)


def _completed(
    name: str, own: DenseArray | str, pieces: dict[object, dict[object, Piece]]
) -> DenseArray | str:
    if isinstance(own, str):
        return own
    everything = pieces.get(own.shape, {}) | {piece.start: piece for piece in own.pieces}
    return DenseArray.in_pieces(name, own.dtype, own.shape, list(everything.values()))
