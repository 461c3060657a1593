"""Makes and digests rows on a rank, when there are too many to send. It uses any adapter."""

from __future__ import annotations

from typing import Any

import numpy as np

from shardproof._state.digest import mix, row_digests


def fill(adapter: Any, table: dict[str, Any], start: int, stop: int) -> None:
    """Stores these of the table's rows, under hashed keys, and trains each of them once."""
    keys = mix(np.arange(start, stop, dtype="u8"))
    noise = mix(keys[:, None] + np.arange(table["dim"], dtype="u8")).view("i8")
    listed = keys.view("i8").tolist()
    rows = (noise / 2.0**63).astype(table["dtype"]).tobytes()
    adapter.insert(table=table["name"], keys=listed, rows=rows)
    adapter.train(batch={table["name"]: listed[adapter.rank :: adapter.size]})


def digest(adapter: Any, buckets: int, folder: str) -> list[dict[str, Any]]:
    """As `export`, but with digests of buckets for rows. Those stay in files, bucket by bucket."""
    shards: list[dict[str, Any]] = adapter.export()
    for number, shard in enumerate(shards):
        for place, table in enumerate(shard["tables"]):
            keys = np.array(table.pop("keys"), "i8")
            rows = np.frombuffer(table.pop("rows"), "u1").reshape(len(keys), -1 if len(keys) else 0)
            bucket = (mix(keys.view("u8")) % np.uint64(buckets)).astype("u2")
            home = mix(mix(keys.view("u8")) + np.uint64(adapter.rank * len(shards) + number))
            for name, values in (
                ("counts", np.ones_like(home)),
                ("sums", row_digests(keys, rows)),
                ("homes", home),
            ):
                totals = np.zeros(buckets, "u8")
                np.add.at(totals, bucket, values)
                table[name] = totals.tobytes()
            order = np.argsort(bucket, kind="stable")
            table["file"] = f"{folder}/{adapter.rank}-{number}-{place}"
            np.save(f"{table['file']}-keys", keys[order])
            np.save(f"{table['file']}-rows", rows[order])
    return shards
