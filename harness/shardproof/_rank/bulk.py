"""Makes and stores rows on a rank, when there are too many to send. It uses any adapter."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from shardproof._state.digest import mix
from shardproof._state.exchange import handed, in_file
from shardproof._state.state import HeldShard, KeyedRows, Part


def fill(adapter: Any, table: dict[str, Any], start: int, stop: int) -> None:
    """Stores these of the table's rows, under hashed keys, and trains each of them once."""
    keys = mix(np.arange(start, stop, dtype="u8"))
    noise = mix(keys[:, None] + np.arange(table["dim"], dtype="u8")).view("i8")
    listed = keys.view("i8").tolist()
    rows = (noise / 2.0**63).astype(table["dtype"]).tobytes()
    adapter.insert(table=table["name"], keys=listed, rows=rows)
    adapter.train(batch={table["name"]: listed[adapter.rank :: adapter.size]})


def export_to_files(adapter: Any, folder: str) -> list[dict[str, Any]]:
    """Does what `export` does, but leaves the tables in files, and lists where they are."""
    shards: list[dict[str, Any]] = adapter.export()
    for shard in shards:
        for place, table in enumerate(shard["tables"]):
            rows = KeyedRows(table["dtype"], [HeldShard.of(0, table["keys"], table["rows"])])
            part = Part.of_table(table["table"], table["slot"])
            shard["tables"][place] = handed(part, rows, partial(in_file, folder))
    return shards
