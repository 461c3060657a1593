"""Drives a user's own Keras model that has no TFRA table, in one process."""

from __future__ import annotations

import os
from typing import Any

import keras
import numpy as np

from shardproof._live.job import stored_in
from shardproof._live.keras_models import KerasModel
from shardproof._rank.adapter import Shard
from shardproof._rank.arrays import with_rows
from shardproof._state.exchange import Handed
from shardproof._systems.own_models.code import (
    MOST_TABLES,
    is_within_limits,
    load_functions,
    seed_of,
)

OWN = load_functions(os.environ["SHARDPROOF_MODEL"])
_FILE = "model.weights.h5"


def versions() -> dict[str, str]:
    return {"keras": keras.__version__}


class Adapter:
    rank = 0
    size = 1

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        if hasattr(self, "_model"):  # The job that listed the tables goes on to the first case.
            return
        keras.utils.set_random_seed(0)
        self._model = OWN["build"]()
        self._optimizer: Any = getattr(self._model, "optimizer", None)
        if self._optimizer is None:
            raise TypeError("build() must return a Keras model that has been compiled")
        self._live = KerasModel(self._model, self._optimizer)
        self._model.run_eagerly = True
        self._model(self._batch(0)[0])
        self._optimizer.iterations.assign(1000 * salt)
        weights = {name: x for role, name, x in self._live.variables() if role == "weight"}
        arrays = {name: np.asarray(each.numpy()) for name, each in weights.items()}
        for name, array in arrays.items():
            if "float" in array.dtype.name:
                weights[name].assign(array + array.dtype.type(salt / 8))
        fitting = [k for k, v in arrays.items() if is_within_limits(v.shape, v.dtype.name)]
        # If the model has no embedding, its first weight matrix is compared row by row.
        names = [name for name in fitting if name.endswith("embeddings")] or fitting[:1]
        self._tables = {name: weights[name] for name in names[:MOST_TABLES]}

    def describe(self) -> list[list[Any]]:
        arrays = {name: weight.numpy() for name, weight in self._tables.items()}
        return [[name, "int64", x.dtype.name, x.shape[1], x.shape[0]] for name, x in arrays.items()]

    def is_distributed(self) -> bool:
        return False

    def build_slots(self) -> None:
        self.train({})

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        weight = self._tables[table]
        weight.assign(with_rows(weight.numpy(), range(weight.shape[0]), keys, rows))

    def train(self, batch: dict[str, list[Any]]) -> None:
        # Keras saves no random state, so each step starts from one of its own.
        keras.utils.set_random_seed(seed := seed_of(batch, 0))
        for variable in self._model.variables:
            if variable.name == "seed_generator_state":
                variable.assign([seed, 0])
        self._model.train_on_batch(*self._batch(seed))

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        os.makedirs(prefix, exist_ok=True)
        if OWN["save"]:
            OWN["save"](self._model, prefix)
        else:
            self._model.save_weights(f"{prefix}/{_FILE}")
        return prefix

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return prefix

    def restore(self, checkpoint: str, save_path: str) -> None:
        if OWN["restore"]:
            OWN["restore"](self._model, checkpoint)
        else:
            self._model.load_weights(
                f"{checkpoint}/{_FILE}" if os.path.isdir(checkpoint) else checkpoint
            )

    def export(self) -> list[Shard]:
        return [self._live.shard(has_trained=False, as_tables=list(self._tables))]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        return bytes(self._tables[table].numpy()[keys].tobytes())

    def unreachable_rows(self) -> list[dict[str, Any]]:
        """Such a model has no keyed rows."""
        return []

    def store_state(self, folder: str) -> list[Handed]:
        return stored_in(folder, self._live)

    def leave(self) -> None:
        pass

    def _batch(self, seed: int) -> tuple[Any, ...]:
        batch = OWN["batch"](np.random.default_rng(seed))
        if not isinstance(batch, tuple):
            raise TypeError("batch(rng) must return a tuple (features, labels)")
        return batch
