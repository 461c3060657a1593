"""Drives a user's own TFRA Keras model, with their own batches and save routine."""

from __future__ import annotations

import shardproof._systems.tf_common.keras2  # noqa: F401

# isort: split
import importlib
import os
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._live import tfra_tables
from shardproof._live.job import stored_in
from shardproof._live.keras_models import KerasModel, hyperparameters
from shardproof._rank.adapter import Refusal, Shard
from shardproof._state.exchange import Handed
from shardproof._systems.own_models.code import load_functions
from shardproof._systems.tfra import adapter as tfra
from shardproof._systems.tfra import tables

hvd: Any = os.environ["SHARDPROOF_HOROVOD"] and importlib.import_module("horovod.tensorflow")
OWN = load_functions(os.environ["SHARDPROOF_MODEL"])
_LOOKUPS_AT_ONCE = 1 << 16
_EXAMPLES = 3


def versions() -> dict[str, str]:
    horovod = {"horovod": importlib.import_module("horovod").__version__} if hvd else {}
    return tfra.versions() | horovod


class Adapter:
    rank: int
    size: int

    def __init__(self) -> None:
        if hvd:
            hvd.init()
        self.rank, self.size = (hvd.rank(), hvd.size()) if hvd else (0, 1)

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        if hasattr(self, "_model"):  # The job that listed the tables goes on to the first case.
            return
        tf.keras.utils.set_random_seed(0)
        self._model = OWN["build"]()
        self._optimizer: Any = getattr(self._model, "optimizer", None)
        if self._optimizer is None:
            raise TypeError("build() must return a Keras model that has been compiled")
        self._live = KerasModel(self._model, self._optimizer)
        # A traced step draws other random rows in a resumed job than in one that never stopped.
        self._model.run_eagerly = True
        self._optimizer.iterations.assign(1000 * salt)
        if rate := hyperparameters(self._optimizer).get("learning_rate"):
            self._optimizer.learning_rate.assign(rate / (1 + salt))
        self._has_trained = False  # Since it was built or restored.
        self._model(tf.nest.map_structure(tf.convert_to_tensor, self._batch()[0]))
        for role, _, variable in self._live.variables():
            if role == "weight" and variable.dtype.is_floating:
                variable.assign_add(tf.ones_like(variable) * salt / 8)
            elif role == "weight" and variable.dtype.is_integer and not variable.shape.rank:
                variable.assign(variable + 100 * salt)  # A counter. An array may hold indices.

    def describe(self) -> list[list[Any]]:
        return [
            [each.name, each.params.key_dtype.name, each.params.value_dtype.name, each.params.dim]
            for each in self._tables()
            if each.slot is None
        ]

    def build_slots(self) -> None:
        """Only a step builds them for any model. The rows that it trained are not the case's."""
        self.train({})
        for table in self._tables():
            table.params.clear()

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        own = self._table(table)
        ids, values = tables.key_array(keys, own.params), tables.row_array(rows, own.params)
        mine = self._owners(own, ids) == self.rank
        own.params.upsert(tf.constant(ids[mine], own.params.key_dtype), values[mine])

    def train(self, batch: dict[str, list[Any]]) -> None:
        self._has_trained = True
        tf.random.set_seed(int(self._optimizer.iterations))
        self._model.train_on_batch(*self._batch())

    def remove(self, table: str, keys: list[Any]) -> None:
        params = self._table(table).params
        params.remove(tf.constant(keys, params.key_dtype))

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        os.makedirs(prefix, exist_ok=True)
        if OWN["save"]:
            OWN["save"](self._model, prefix)
        else:
            self._checkpoint.save(f"{prefix}/ckpt")
        return prefix

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        self._has_trained = False
        if OWN["restore"]:
            OWN["restore"](self._model, checkpoint)
            return
        latest = tf.train.latest_checkpoint(checkpoint) if os.path.isdir(checkpoint) else checkpoint
        if latest is None:
            raise Refusal(f"there is no checkpoint in {checkpoint}")
        self._checkpoint.restore(latest)

    def export(self) -> list[Shard]:
        """Of a table that every rank holds, only rank 0 lists its copy. Lookups see the others."""
        return [self._live.shard(self._has_trained)]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        own = self._table(table)
        return tfra_tables.row_bytes(self._look_up(own, tables.key_array(keys, own.params)))

    def unreachable_rows(self) -> list[dict[str, Any]]:
        """Describes the rows that this rank holds, and that a lookup would not return."""
        faults = []
        for table in self._tables():
            for device, (keys, rows) in enumerate(tfra_tables.shards_of(table)):
                wrong = {
                    "are on the wrong rank": tfra_tables.misplaced(
                        table, device, keys, self.rank, self.size
                    ),
                    "are looked up as something else": self._misread(table, keys, rows),
                }
                faults += [
                    {"table": table.name, "slot": table.slot, "problem": problem}
                    | {"count": len(found), "keys": list(map(str, found[:_EXAMPLES]))}
                    for problem, found in wrong.items()
                    if len(found)
                ]
        return faults

    def store_state(self, folder: str) -> list[Handed]:
        return stored_in(folder, self._live)

    def leave(self) -> None:
        if hvd:
            hvd.shutdown()

    @cached_property
    def _checkpoint(self) -> Any:
        make = de.train.DECheckpoint if hvd else tf.train.Checkpoint
        return make(model=self._model, optimizer=self._optimizer)

    def _batch(self) -> tuple[Any, ...]:
        rng = np.random.default_rng([self.rank, int(self._optimizer.iterations)])
        batch = OWN["batch"](rng)
        if not isinstance(batch, tuple):
            raise TypeError("batch(rng) must return a tuple (features, labels)")
        return batch

    def _tables(self) -> list[tfra_tables.LiveTable]:
        return tfra_tables.live_tables(self._model, self._optimizer)

    def _table(self, name: str) -> tfra_tables.LiveTable:
        return next(each for each in self._tables() if (each.name, each.slot) == (name, None))

    def _owners(self, table: tfra_tables.LiveTable, keys: Any) -> Any:
        if not table.is_sharded:
            return np.full(len(keys), self.rank)
        return table.params.partition_fn(tf.constant(keys), self.size).numpy()

    def _look_up(self, table: tfra_tables.LiveTable, keys: Any) -> Any:
        ids = tf.constant(keys, table.params.key_dtype)
        for layer in tfra_tables.all_to_all_layers(self._model):
            if layer.params is table.params and layer.max_norm is None:
                # A subclass may hash its ids or combine its rows.
                return de.keras.layers.HvdAllToAllEmbedding.call(layer, ids).numpy()
        if not table.is_sharded or not hvd:
            return table.params.lookup(ids).numpy()
        asked = hvd.allgather_object(keys)
        answers = hvd.allgather_object([table.params.lookup(each).numpy() for each in asked])
        return np.stack([each[self.rank] for each in answers])[
            self._owners(table, keys), range(len(keys))
        ]

    def _misread(self, table: tfra_tables.LiveTable, keys: Any, rows: Any) -> Any:
        if table.slot:
            return keys[:0]
        most = max(hvd.allgather_object(len(keys))) if hvd else len(keys)
        wrong = [keys[:0]]
        for start in range(0, most, _LOOKUPS_AT_ONCE):
            some, held = keys[start:][:_LOOKUPS_AT_ONCE], rows[start:][:_LOOKUPS_AT_ONCE]
            read = self._look_up(table, some).reshape(held.shape)
            same = read == held
            if held.dtype.kind == "f":  # Adding rows to zeros flushes subnormals.
                flushed = (np.abs(held) < np.finfo(held.dtype).tiny) & (read == 0)
                same |= flushed | (np.isnan(read) & np.isnan(held))
            wrong.append(some[~same.all(axis=1)])
        return np.concatenate(wrong)
