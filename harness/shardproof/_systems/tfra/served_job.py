"""A process that loads an exported model, and has none of the code that made it."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from shardproof._live.tfra_tables import row_bytes
from shardproof._rank.adapter import Shard, TableShard
from shardproof._rank.arrays import replica
from shardproof._systems.tfra.tables import io_device


class ServedJob:
    def __init__(
        self, folder: str, loader: str, model: dict[str, Any], keys: dict[str, list[Any]]
    ) -> None:
        self._tables = {table["name"]: table for table in model["tables"]}
        self._keys = keys
        self._loader = loader
        device = io_device(model["options"])
        options = tf.saved_model.LoadOptions(experimental_io_device=device) if device else None
        if loader == "session":
            self._session = tf.compat.v1.Session(graph=tf.Graph())
            with self._session.graph.as_default():
                self._loaded = tf.compat.v1.saved_model.load(self._session, ["serve"], folder)
        elif loader == "saved-model-load":
            self._loaded = tf.saved_model.load(folder, options=options)
        else:
            compiles = loader == "load-model-to-train"
            self._loaded = tf.keras.models.load_model(
                folder, {"<lambda>": "mse"}, compile=compiles, options=options
            )

    def export(self) -> list[Shard]:
        replicas = [replica(name, "weight", x) for name, x in self._call("weights").items()]
        if self._loader == "load-model-to-train":
            replicas.append(replica("iterations", "counter", self._loaded.optimizer.iterations))
        return [{"tables": list(map(self._list, self._tables)), "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        dtype = tf.as_dtype(self._tables[table]["key_dtype"]).as_numpy_dtype
        signature = f"table{list(self._tables).index(table)}"
        return row_bytes(self._call(signature, keys=np.array(keys, dtype))["rows"])

    def _list(self, table: str) -> TableShard:
        keys, dtype = self._keys[table], self._tables[table]["dtype"]
        rows = self.lookup(table, keys) if keys else b""
        return {"table": table, "slot": None, "dtype": dtype, "keys": keys, "rows": rows}

    def _call(self, signature: str, **inputs: Any) -> dict[str, Any]:
        if self._loader == "session":
            names = self._loaded.signature_def[signature]
            feed = {names.inputs[name].name: value for name, value in inputs.items()}
            return dict(self._session.run({k: v.name for k, v in names.outputs.items()}, feed))
        tensors = {name: tf.constant(value) for name, value in inputs.items()}
        return {k: v.numpy() for k, v in self._loaded.signatures[signature](**tensors).items()}
