"""One process of a job that trains a Keras model with `DynamicEmbeddingOptimizer`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._systems.tf_common import training
from shardproof._systems.tfra import tables
from shardproof._systems.tfra.models import Head, make_model
from shardproof._systems.tfra.save_paths import SAVE_PATHS, SavePath, make_checkpoint
from shardproof._worker.adapter import Shard
from shardproof._worker.arrays import replica


class KerasJob:
    def __init__(self, model: dict[str, Any], salt: int, place: tables.Place) -> None:
        self.place = place
        self.options = model["options"]
        self._salt = salt
        self._key_dtypes = {table["name"]: table["key_dtype"] for table in model["tables"]}
        self._embeddings: dict[str, Any] = {}
        self._heads: list[Head] = []
        self.model = make_model(model, place, salt, self._note_tower)
        self.optimizer = self._make_optimizer(model["optimizer"])
        save_path = SAVE_PATHS[self.options["save_path"]]
        fits = self.options["training"] == "fit"
        if fits or self.options.get("handing") == "compiled" or save_path.needs_compiling:
            self.model.compile(self.optimizer, loss=lambda _, losses: tf.reduce_sum(losses))
        self._train = self._step
        # The model has no control flow, and AutoGraph would spend 10 s rewriting the libraries.
        if fits:
            self.model.train_step = tf.autograph.experimental.do_not_convert(self.model.train_step)
            self._train = self._fit
        elif self.options["training"] == "function":
            specs = [tf.TensorSpec([None], dtype) for dtype in self._key_dtypes.values()]
            self._train = tf.function(self._step, [specs], autograph=False)
        self._save_paths = {self.options["save_path"]: save_path(self)}

    @cached_property
    def checkpoint(self) -> Any:
        """One for the whole job, whichever save paths it uses."""
        return make_checkpoint(self)

    def call_once(self) -> None:
        """A subclassed model has no shapes, and may have no layers, until it is called."""
        if not self.model.built:
            self.model(self._inputs({}))

    def build_slots(self) -> None:
        self._need_layers()
        # A step of zero gradients is the one public way to build slots in both families.
        variables = self.model.trainable_variables
        self.optimizer.apply_gradients([(tf.zeros_like(each), each) for each in variables])
        for variable in self._dense_slots():
            variable.assign_add(tf.ones_like(variable) * self._salt)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        self._need_layers()
        params = self._embeddings[table].params
        ids, values = tables.key_array(keys, params), tables.row_array(rows, params)
        mine = params.partition_fn(tf.constant(ids), self.place.size).numpy() == self.place.rank
        params.upsert(tf.constant(ids[mine], params.key_dtype), values[mine])

    def train(self, batch: dict[str, list[Any]]) -> None:
        self._need_layers()
        self._train(self._inputs(batch))

    def remove(self, table: str, keys: list[Any]) -> None:
        self._embeddings[table].params.remove(tf.constant(keys, self._key_dtypes[table]))

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        return self._save_path(save_path).save(prefix, keep)

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return self._save_path(save_path).next_checkpoint(prefix, keep)

    def restore(self, checkpoint: str, save_path: str) -> None:
        self._save_path(save_path).restore(checkpoint)

    def export(self) -> list[Shard]:
        self._need_layers()
        replicas = [replica(name, role, each.numpy()) for name, role, each in self.dense()]
        return [
            {
                "tables": [
                    tables.table_shard(
                        name,
                        slot,
                        params,
                        *(each.numpy() for each in params.tables[device].export()),
                    )
                    for name, slot, params in self.tables()
                ],
                "replicas": replicas,
            }
            for device in range(self.place.devices)
        ]

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ids = tf.constant(keys, self._key_dtypes[table])
        return tables.row_bytes(self._embeddings[table](ids).numpy())

    def tables(self) -> Iterator[tuple[str, str | None, Any]]:
        """Every `de.Variable`, with the names of its table and slot."""
        for name, layer in self._embeddings.items():
            for slot, params in tables.own_tables(layer.params).items():
                yield name, slot, params
            for variable in self.optimizer.variables():
                # A slot's window on its table shares the ids of the layer that it serves.
                if isinstance(variable, de.TrainableWrapper) and variable.ids is layer.shadow.ids:
                    yield name, tables.slot_name(variable.params), variable.params

    def dense(self) -> Iterator[tuple[str, str, tf.Variable]]:
        """Every other variable, with its name and role."""
        yield "iterations", "counter", self.optimizer.iterations
        yield "learning_rate", "hyperparameter", self.optimizer.learning_rate
        for head in self._heads:
            for variable in head.weights:
                yield _plain_name(variable), "weight", variable
        for variable in self._dense_slots():
            yield _plain_name(variable), "dense-slot", variable

    def _save_path(self, name: str) -> SavePath:
        if name not in self._save_paths:
            self._save_paths[name] = SAVE_PATHS[name](self)
        return self._save_paths[name]

    def _note_tower(self, embedding: Any, head: Head) -> None:
        self._embeddings[embedding.name] = embedding
        self._heads.append(head)

    def _need_layers(self) -> None:
        if not self._embeddings:
            self.call_once()

    def _make_optimizer(self, name: str) -> Any:
        inner = training.keras_optimizer(name, self.options["keras_optimizer"])
        optimizer = de.DynamicEmbeddingOptimizer(inner, synchronous=bool(self.place.hvd))
        training.salt_optimizer(optimizer, self._salt)
        return optimizer

    def _inputs(self, batch: dict[str, list[Any]]) -> list[tf.Tensor]:
        return [tf.constant(batch.get(name, []), dtype) for name, dtype in self._key_dtypes.items()]

    def _step(self, keys: list[tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_sum(each) for each in tf.nest.flatten(self.model(keys))])
        variables = self.model.trainable_variables
        self.optimizer.apply_gradients(list(zip(tape.gradient(loss, variables), variables)))

    def _fit(self, keys: list[tf.Tensor]) -> None:
        labels = tuple(tf.zeros([len(each), 1]) for each in keys)
        batch = tuple(keys), labels
        spec = tf.nest.map_structure(
            lambda each: tf.TensorSpec([None, *each.shape[1:]], each.dtype), batch
        )
        self.model.fit(
            tf.data.Dataset.from_generator(lambda: [batch], output_signature=spec), verbose=0
        )

    def _dense_slots(self) -> list[tf.Variable]:
        return [
            variable
            for variable in self.optimizer.variables()
            if not isinstance(variable, de.TrainableWrapper)
            and variable is not self.optimizer.iterations
        ]


def _plain_name(variable: tf.Variable) -> str:
    """Without its scopes, which depend on whether a step or a restore made the variable."""
    words = variable.name.removesuffix(":0").split("/")
    weight = [word for word in words if word.startswith(("kernel", "bias"))]
    return "/".join(weight + [word for word in words if word in training.SLOT_NAMES])
