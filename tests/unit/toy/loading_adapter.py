"""The store with an age and other ways to load. It is correct, but for TOY_FAULT."""

from pathlib import Path

import numpy as np
import store_adapter
from toy_adapter import FAULTS, versions  # noqa: F401


class Adapter(store_adapter.Adapter):
    served_keys = None

    def age(self, steps, saves):
        self.dense["counter"] = steps

    def restore(self, checkpoint, save_path):
        super().restore(checkpoint, save_path)
        if "counts-in-32-bits" in FAULTS:
            self.dense["counter"] %= 2**31

    def save(self, prefix, save_path, keep):
        folder = Path(prefix).parent
        is_littered = any(not shard.stat().st_size for shard in folder.glob("*.shard"))
        dense = self.dense
        if "trips-over-empty-files" in FAULTS and is_littered:
            self.dense = {**dense, "weight": 0}
        checkpoint = super().save(prefix, save_path, keep)
        self.dense = dense
        return checkpoint

    def load(self, checkpoint, save_path, loader, tables):
        rows, dense = self.rows, self.dense
        self.restore(checkpoint, save_path)
        wanted = tables or ([] if "evaluates-nothing" in FAULTS else list(self.dims))
        wanted = list(self.dims) if "warms-all" in FAULTS else wanted
        self.rows = rows | {(name, None): self.rows[name, None] for name in wanted}
        self.dense = dense if tables else {**dense, "weight": self.dense["weight"]}

    def serve(self, checkpoint, save_path, loader, model, keys):
        self.build(model, 99, self.size)
        self.restore(checkpoint, save_path)
        self.served_keys = keys
        if "serves-initial-rows" in FAULTS:
            self.rows = {part: {} for part in self.rows}

    def export(self):
        (shard,) = super().export()
        if self.served_keys is not None:
            shard["tables"] = [
                {"table": name, "slot": None, "dtype": "float32", "keys": keys}
                | {"rows": self.lookup(name, keys)}
                for name, keys in self.served_keys.items()
            ]
        return [shard]

    def lookup(self, table, keys):
        if self.served_keys is None:
            return super().lookup(table, keys)
        initial = np.ones(self.dims[table], "float32")
        return b"".join(self.rows[table, None].get(key, initial).tobytes() for key in keys)
