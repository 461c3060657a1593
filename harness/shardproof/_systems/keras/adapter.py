"""Drives Keras 3 in one process."""

from __future__ import annotations

import os
from typing import Any

import keras
import tensorflow as tf

from shardproof._systems.keras.model import inner_optimizer, layers_of, make_model
from shardproof._systems.keras.names import checkpoint_name
from shardproof.adapter import Replica, Shard, replica, table_shard, with_rows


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
        self._steps.assign(steps)

    def build_slots(self) -> None:
        self._model.optimizer.build(self._model.trainable_variables)
        for weight in self._model.trainable_variables:
            for variable in self._slots(weight).values():
                variable.assign(variable + self._salt)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        variable = self._layer(table).embeddings
        variable.assign(with_rows(variable.numpy(), self._keys(table), keys, rows))

    def train(self, batch: dict[str, list[Any]]) -> None:
        variables = self._model.trainable_variables
        inputs = [tf.constant(batch[name], "int64") for name in self._names]
        with tf.GradientTape() as tape:
            # The statistics of an empty batch are NaN.
            scores = self._model(inputs, training=all(batch.values()))
            loss = sum(tf.reduce_sum(tf.sin(each)) for each in tf.nest.flatten(scores))
            loss = self._model.optimizer.scale_loss(loss)
        # Keras's Adagrad fails on a sparse gradient that names a row twice, with no checkpoint.
        gradients = [_summed_by_row(each) for each in tape.gradient(loss, variables)]
        self._model.optimizer.apply(gradients, variables)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        path = self.next_checkpoint(prefix, save_path, keep)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        if save_path == "sharded":
            self._model.save_weights(path, max_shard_size=self._shard_bytes() / 1024**3)
        elif save_path == "weights":
            self._model.save_weights(path)
        else:
            self._model.save(path, zipped=save_path != "folder")
        return path

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return checkpoint_name(prefix, save_path)

    def restore(self, checkpoint: str, save_path: str) -> None:
        if save_path in ("load-model", "folder"):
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
        tables, replicas = [], self._optimizer_variables() if self._model.compiled else []
        for layer in layers_of(self._model):
            for weight in layer.variables:
                for slot, variable in [(None, weight), *self._slots(weight).items()]:
                    value, name = variable.numpy(), f"{layer.name}/{weight.name}"
                    if layer.name in self._names:
                        keys = self._keys(layer.name)  # A vocabulary that was lost has none.
                        tables.append(table_shard(layer.name, slot, keys, value[: len(keys)]))
                    elif slot:
                        replicas.append(replica(f"{name}/{slot}", "dense-slot", value))
                    else:
                        replicas.append(replica(name, "weight", value))
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ids, vocabulary = tf.constant(keys, "int64"), self._vocabulary(table)
        return bytes(self._layer(table)(vocabulary(ids) if vocabulary else ids).numpy().tobytes())

    def leave(self) -> None:
        pass

    @property
    def _steps(self) -> Any:
        """`iterations` leaves out the steps that only accumulate gradients."""
        return inner_optimizer(self._model.optimizer).variables[0]

    def _optimizer_variables(self) -> list[Replica]:
        optimizer = self._model.optimizer
        listed = [replica("iterations", "counter", self._steps.numpy())]
        if self._options["learning_rate"] == "constant":
            listed.append(replica("learning_rate", "hyperparameter", optimizer.learning_rate))
        if self._options["optimizer_state"] == "loss-scale" and optimizer.built:
            for name in "dynamic_scale", "step_counter":
                listed.append(replica(name, "dense-slot", getattr(optimizer, name).numpy()))
        return listed

    def _vocabulary(self, table: str) -> Any:
        name = f"vocabulary>{self._names.index(table)}"
        return next((layer for layer in self._model.layers if layer.name == name), None)

    def _keys(self, table: str) -> list[int]:
        """Returns the id that reads each row."""
        vocabulary, rows = self._vocabulary(table), self._layer(table).input_dim
        return list(map(int, vocabulary.get_vocabulary() if vocabulary else range(rows)))

    def _layer(self, name: str) -> Any:
        return next(layer for layer in layers_of(self._model) if layer.name == name)

    def _slots(self, weight: Any) -> dict[str, Any]:
        """An optimizer keeps a list for each slot, in the order of the weights."""
        if not (self._model.compiled and weight.trainable):
            return {}
        weights = self._model.trainable_variables
        place = [each is weight for each in weights].index(True)
        return {
            name.strip("_"): slots[place]
            for name, slots in vars(inner_optimizer(self._model.optimizer)).items()
            if isinstance(slots, list)
            and not name.endswith("variables")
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


def _summed_by_row(gradient: Any) -> Any:
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, places = tf.unique(gradient.indices)
    sums = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
    return tf.IndexedSlices(sums, rows, gradient.dense_shape)
