"""Drives Keras 3 in one process."""

from __future__ import annotations

import os
from typing import Any

import keras
import tensorflow as tf

from shardproof._systems.keras.model import layers_of, make_model
from shardproof.adapter import Shard, replica, table_shard, with_rows

_ENDINGS = {"sharded": ".weights.json", "weights": ".weights.h5"}


def versions() -> dict[str, str]:
    return {"keras": keras.__version__, "tensorflow": tf.__version__}


class Adapter:
    rank = 0
    size = 1

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        self._names = [table["name"] for table in model["tables"]]
        self._options, self._salt = model["options"], salt
        self._model = make_model(model, salt)

    def age(self, steps: int, saves: int) -> None:
        self._model.optimizer.iterations.assign(steps)

    def build_slots(self) -> None:
        self._model.optimizer.build(self._model.trainable_variables)
        for variable in self._model.optimizer.variables[2:]:  # After the step and the rate.
            variable.assign(variable + self._salt)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        variable = self._layer(table).embeddings
        variable.assign(with_rows(variable.numpy(), range(variable.shape[0]), keys, rows))

    def train(self, batch: dict[str, list[Any]]) -> None:
        variables = self._model.trainable_variables
        with tf.GradientTape() as tape:
            scores = self._model([tf.constant(batch[name], "int64") for name in self._names])
            loss = sum(tf.reduce_sum(tf.sin(each)) for each in tf.nest.flatten(scores))
        self._model.optimizer.apply(tape.gradient(loss, variables), variables)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        path = self.next_checkpoint(prefix, save_path, keep)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if save_path == "sharded":
            self._model.save_weights(path, max_shard_size=self._shard_bytes() / 1024**3)
        elif save_path == "weights":
            self._model.save_weights(path)
        else:
            self._model.save(path)
        return path

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return prefix + _ENDINGS.get(save_path, ".keras")

    def restore(self, checkpoint: str, save_path: str) -> None:
        if save_path == "load-model":
            self._model = keras.saving.load_model(checkpoint)
        else:
            self._model.load_weights(checkpoint)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        if loader == "load-model-uncompiled":
            self._model = keras.saving.load_model(checkpoint, compile=False)
            return
        self._model = keras.Model(self._model.inputs, self._model.outputs)  # It has no optimizer.
        if loader == "skip-layers":
            others = [layer for layer in layers_of(self._model) if layer.name not in tables]
            self._model.load_weights(checkpoint, objects_to_skip=others)
        else:
            self._model.load_weights(checkpoint)

    def export(self) -> list[Shard]:
        tables, replicas = [], []
        if self._model.compiled:
            optimizer = self._model.optimizer
            replicas.append(replica("iterations", "counter", optimizer.iterations.numpy()))
            rate = optimizer.learning_rate.numpy()
            replicas.append(replica("learning_rate", "hyperparameter", rate))
        for layer in layers_of(self._model):
            for weight in layer.weights:
                for slot, variable in [(None, weight), *self._slots(weight).items()]:
                    value, name = variable.numpy(), f"{layer.name}/{weight.name}"
                    if layer.name in self._names:
                        tables.append(table_shard(layer.name, slot, range(len(value)), value))
                    elif slot:
                        replicas.append(replica(f"{name}/{slot}", "dense-slot", value))
                    else:
                        replicas.append(replica(name, "weight", value))
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        return bytes(self._layer(table)(tf.constant(keys, "int64")).numpy().tobytes())

    def leave(self) -> None:
        pass

    def _layer(self, name: str) -> Any:
        return next(layer for layer in layers_of(self._model) if layer.name == name)

    def _slots(self, weight: Any) -> dict[str, Any]:
        """An optimizer keeps a list for each slot, in the order of the weights."""
        if not self._model.compiled:
            return {}
        weights = self._model.trainable_variables
        place = [each is weight for each in weights].index(True)
        return {
            name.strip("_"): slots[place]
            for name, slots in vars(self._model.optimizer).items()
            if isinstance(slots, list)
            and "variables" not in name
            and len(slots) == len(weights)
            and isinstance(slots[place], keras.Variable)
        }

    def _shard_bytes(self) -> int:
        variables = [*self._model.weights, *self._model.optimizer.variables]
        sizes = [variable.numpy().nbytes for variable in variables]
        limits = {
            "below-a-weight": max(sizes) - 1,
            "largest-weight": max(sizes),
            "half": max(*sizes, sum(sizes) // 2),
            "above-model": 2 * sum(sizes),
        }
        return int(limits[self._options["shard_size"]])
