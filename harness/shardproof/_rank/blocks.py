"""Lists a table whose rows are cut across ranks, or held by several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shardproof._rank.adapter import TableShard
from shardproof._rank.peers import Peers


def whole_rows(
    peers: Peers, table: str, slot: str | None, dtype: str, blocks: Sequence[tuple[int, int, Any]]
) -> TableShard:
    """Every rank gives its blocks, each as its first row, its first column and its array.

    A row is listed by the first rank that holds its start, and by any whose copy of it differs.
    """
    own = [
        [first + at, column, row.tobytes()]
        for first, column, values in blocks
        for at, row in enumerate(values)
    ]
    copies: dict[int, dict[int, dict[int, bytes]]] = {}
    for rank, pieces in enumerate(peers.gather(own)):
        for key, column, piece in pieces:
            copies.setdefault(key, {}).setdefault(column, {})[rank] = piece
    listed = {}
    for key, by_column in copies.items():
        columns = [by_column[column] for column in sorted(by_column)]
        usual = b"".join(each[min(each)] for each in columns)
        here = b"".join(each.get(peers.rank, each[min(each)]) for each in columns)
        if min(columns[0]) == peers.rank or here != usual:
            listed[key] = here
    rows = b"".join(listed.values())
    return {"table": table, "slot": slot, "dtype": dtype, "keys": list(listed), "rows": rows}
