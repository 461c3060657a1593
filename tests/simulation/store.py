"""The live state of all ranks of a job. Training is a hash, so any wrong input shows."""

import hashlib

from shardproof._state.dtypes import cell_size
from shardproof._state.state import split_rows
from shardproof._systems.tfra import releases


def mixed(size, *inputs):
    return hashlib.shake_128(repr(inputs).encode()).digest(size)


class Store:
    def __init__(self, model, salt, ranks):
        self.ranks = ranks
        self.options = model["options"]
        self.tables = {table["name"]: table for table in model["tables"]}
        self.slots = [f"s{number}" for number in range(releases.OPTIMIZERS[model["optimizer"]])]
        self.parts = [(name, slot) for name in self.tables for slot in [None, *self.slots]]
        self.shards = [{part: {} for part in self.parts} for _ in range(ranks)]
        self.dense = {"weight": salt, "dense-slot": salt, "counter": 700 * salt}
        self.saves = 0
        self.has_slots = False
        self.is_for_training = True

    def width(self, table):
        return self.tables[table]["dim"] * cell_size(self.tables[table]["dtype"])

    def shard_of(self, part, key):
        return self.shards[key % self.ranks][part]

    def row(self, part, key):
        return self.shard_of(part, key).get(key) or bytes(self.width(part[0]))

    def insert(self, table, keys, rows):
        for key, row in zip(keys, split_rows(rows, len(keys)), strict=True):
            self.shard_of((table, None), key)[key] = row

    def remove(self, table, keys):
        for key in keys:
            self.shard_of((table, None), key).pop(key, None)

    def train(self, batches):
        """As in a real model, gradients depend on rows and weights, and not on slots."""
        self.has_slots, gradients = True, []
        for table in self.tables:
            for key in sorted({key for batch in batches for key in batch[table]}):
                gradients.append(mixed(8, self.row((table, None), key), self.dense["weight"]))
                parts = [(table, slot) for slot in [None, *self.slots]]
                rows = b"".join(self.row(each, key) for each in parts)
                inputs = gradients[-1], self.dense["counter"], hashlib.sha1(rows).digest()
                for part in parts:
                    self.shard_of(part, key)[key] = mixed(self.width(table), part, inputs)
        for role in "dense-slot", "weight":
            self.dense[role] = int.from_bytes(mixed(7, self.dense, gradients), "little")
        self.dense["counter"] += 1

    def export(self, rank):
        tables = [
            {"table": name, "slot": slot, "dtype": self.tables[name]["dtype"]}
            | {"keys": list(rows), "rows": b"".join(rows.values())}
            for (name, slot), rows in self.shards[rank].items()
            if self.has_slots or not slot
        ]
        replicas = [
            {"name": role, "role": role, "dtype": "int64", "value": value.to_bytes(8, "little")}
            for role, value in self.dense.items()
        ]
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table, keys):
        return b"".join(self.row((table, None), key) for key in keys)
