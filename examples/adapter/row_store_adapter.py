"""Runs in each rank, and calls the library as a user would."""

from pathlib import Path
from typing import Any

import numpy as np
import row_store

from shardproof.adapter import Peers, Shard, replica, table_shard


def versions() -> dict[str, str]:
    return {"row-store": row_store.__version__}


class Adapter:
    def __init__(self) -> None:
        self.peers = Peers()
        self.rank, self.size = self.peers.rank, self.peers.size

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        self.dims = {table["name"]: table["dim"] for table in model["tables"]}
        self.shard = row_store.Shard(list(self.dims), self.rank, self.size)
        self.shard.steps = 1000 * salt

    def build_slots(self) -> None:
        """They are there from the start."""

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        values = np.frombuffer(rows, "float32").reshape(-1, self.dims[table])
        pairs = zip(keys, values, strict=True)
        self.shard.rows[table].update((key, row) for key, row in pairs if self.shard.owns(key))

    def train(self, batch: dict[str, list[Any]]) -> None:
        self.shard.step(self.peers.merge(batch))

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        self.shard.save(Path(prefix))
        return prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        self.shard.load(Path(checkpoint))

    def export(self) -> list[Shard]:
        tables = [
            table_shard(name, slot, list(rows), np.array(list(rows.values()), "float32"))
            for slot, part in [(None, self.shard.rows), ("squares", self.shard.squares)]
            for name, rows in part.items()
        ]
        return [{"tables": tables, "replicas": [replica("steps", "counter", self.shard.steps)]}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        own = self.shard.rows[table]
        answers = self.peers.gather([own[key].tobytes() if key in own else b"" for key in keys])
        return b"".join(answers[key % self.size][at] for at, key in enumerate(keys))

    def leave(self) -> None:
        self.peers.wait()
