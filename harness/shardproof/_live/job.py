"""What a reader gives: this rank's share of each part of a job's state."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from shardproof._state.arrays import DenseArray, Piece
from shardproof._state.dtypes import cell_type, string_cells
from shardproof._state.exchange import Handed, handed, in_file
from shardproof._state.state import Address, Contents, Part

# How the ranks hold a part:
# - "split": each has some of the table's rows.
# - "same": whatever rows or pieces several of them hold must be the same.
# - "any", "first": each may keep its own, as of a moving average. A checkpoint has any rank's, or
#   the first one's.
Sharing = Literal["split", "same", "any", "first"]


class LivePart(NamedTuple):
    part: Part
    contents: Contents
    sharing: Sharing
    row_bytes: int = 0  # Of a table, which may have no row to show it.
    misplaced: int = 0  # How many of its rows lie where their table would not look for them.


class LiveJob(Protocol):
    """Every rank must make the same calls."""

    rank: int
    size: int

    def gather(self, value: Any) -> list[Any]:
        """Returns each rank's value."""

    def parts(self) -> Iterator[LivePart]:
        """Yields them one at a time, since a table must be copied in order to be read."""

    def addresses(self) -> dict[Part, Address]:
        """Leaves out each part that the framework does not save."""

    def for_a_snapshot(self) -> tuple[Any, list[tuple[str, str | None, Any]]]:
        """Returns this rank's shard, and the table, slot and key of each row that it misplaces."""

    def old_summaries(self) -> dict[str, str]:
        """Returns the parts of a fingerprint of format 2."""


def stored_in(folder: str, job: LiveJob) -> list[Handed]:
    """Writes this rank's share into files, and returns their index, with each part's address."""
    addresses, keep = job.addresses(), partial(in_file, folder)
    return [
        handed(each.part, each.contents, keep) | {"address": addresses.get(each.part)}
        for each in job.parts()
        if job.rank == 0 or each.sharing == "split" or not each.part.is_sharded
    ]


def whole_array(value: Any) -> DenseArray:
    """Takes anything that NumPy can make an array of numbers or of bytes from."""
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    if array.dtype.kind in "OS":
        dtype, cells = "string", string_cells(array.ravel()).reshape(array.shape)
    else:
        dtype, cells = array.dtype.name, array.view(cell_type(array.itemsize))
    return DenseArray.whole(dtype, Piece.of(cells, ""))
