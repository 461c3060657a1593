"""One process of a job that trains a Keras model with `DynamicEmbeddingOptimizer`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._live.tfra_tables import row_bytes, table_shard
from shardproof._rank.adapter import Shard
from shardproof._rank.arrays import replica
from shardproof._systems.tf_common import training
from shardproof._systems.tfra import tables
from shardproof._systems.tfra.models import Head, make_model
from shardproof._systems.tfra.save_paths import SAVE_PATHS, SavePath, make_checkpoint


class KerasJob:
    def __init__(self, model: dict[str, Any], salt: int, place: tables.JobLayout) -> None:
        self.place = place
        self.options = model["options"]
        self._salt = salt
        self._key_dtypes = {table["name"]: table["key_dtype"] for table in model["tables"]}
        self._embeddings: dict[str, Any] = {}
        self._heads: list[Head] = []
        # The model has no control flow, and AutoGraph would spend seconds rewriting the libraries.
        unconverted = tf.autograph.experimental.do_not_convert
        self.model = unconverted(make_model)(model, place, salt, self._note_tower)
        self.optimizer = self._make_optimizer(model["optimizer"])
        self.optimizers = {"optimizer": self.optimizer}
        if self.options.get("optimizers") == "two":
            self.optimizers["dense_optimizer"] = self._make_optimizer(model["optimizer"])
        save_path = SAVE_PATHS[self.options["save_path"]]
        fits = self.options["training"] == "fit"
        if fits or self.options.get("handing") == "compiled" or save_path.needs_compiling:
            self.compile()
        self._train = self._step
        if fits:
            self.model.train_step = unconverted(self.model.train_step)
            self._train = self._fit
        elif self.options["training"] == "function":
            specs = [tf.TensorSpec([None], dtype) for dtype in self._key_dtypes.values()]
            self._train = tf.function(self._step, [specs], autograph=False)
        self._save_paths = {self.options["save_path"]: save_path(self)}

    @cached_property
    def checkpoint(self) -> Any:
        """One for the whole job, whichever save paths it uses."""
        return make_checkpoint(self)

    def compile(self) -> None:
        if not self.model.compiled_loss:
            self.model.compile(self.optimizer, loss=lambda _, losses: tf.reduce_sum(losses))

    def age(self, steps: int, saves: int) -> None:
        for optimizer in self.optimizers.values():
            optimizer.iterations.assign(steps)
        if "handing" in self.options:  # Otherwise no checkpoint object counts the saves.
            self.checkpoint.save_counter.assign(saves)

    def call_once(self) -> None:
        """A subclassed model has no shapes, and may have no layers, until it is called."""
        if not self.model.built:
            self.model(self._inputs({}))

    def build_slots(self) -> None:
        self._need_layers()
        # A step of zero gradients is the one public way to build slots in both families.
        self._apply([(tf.zeros_like(each), each) for each in self.model.trainable_variables])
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
        for head in self._heads:
            if head.untrained:
                head.untrained.update(head.kernel)

    def remove(self, table: str, keys: list[Any]) -> None:
        self._embeddings[table].params.remove(tf.constant(keys, self._key_dtypes[table]))

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        return self._save_path(save_path).save(prefix, keep)

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        return self._save_path(save_path).next_checkpoint(prefix, keep)

    def restore(self, checkpoint: str, save_path: str) -> None:
        self._save_path(save_path).restore(checkpoint)

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        if loader == "inference-mode":
            de.enable_inference_mode()
        if loader == "some-files":
            self._save_path(save_path).load_tables(checkpoint, tables)
        else:
            self._save_path(save_path).load_model(checkpoint)

    def export(self) -> list[Shard]:
        self._need_layers()
        replicas = [replica(name, role, each.numpy()) for name, role, each in self.dense()]
        replicas += [replica(k, "weight", v.numpy()) for k, v in self._untrained_values().items()]
        shards: list[Shard] = [
            {"tables": [], "replicas": replicas} for _ in range(self.place.devices)
        ]
        for name, slot, params in self.tables():
            for shard, (keys, rows) in zip(shards, tables.exported(params, self.place)):
                listed = table_shard(name, slot, params, keys.numpy(), rows.numpy())
                shard["tables"].append(listed)
        return shards

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        ids = tf.constant(keys, self._key_dtypes[table])
        return row_bytes(self._embeddings[table](ids).numpy())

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
        for name, optimizer in self.optimizers.items():
            owner = name.removesuffix("optimizer")
            yield f"{owner}iterations", "counter", optimizer.iterations
            if self.options["learning_rate"] == "constant":
                yield f"{owner}learning_rate", "hyperparameter", optimizer.learning_rate
        for head in self._heads:
            for variable in head.trainable_weights:
                yield _plain_name(variable), "weight", variable
        for variable in self._dense_slots():
            yield _plain_name(variable), "dense-slot", variable

    def untrained(self) -> dict[str, Any]:
        """Returns the objects that hold state which no gradient updates."""
        return {
            k: v for x in self._heads if x.untrained for k, v in x.untrained.trackables().items()
        }

    def signatures(self) -> dict[str, Any]:
        """A server can ask an exported model for each table's rows, and for the weights."""

        def look_up(layer: Any) -> Any:
            return lambda keys: {"rows": layer(keys)}

        def weights() -> dict[str, Any]:
            dense = {name: each for name, role, each in self.dense() if role == "weight"}
            return {**dense, **self._untrained_values()}

        signatures = {"weights": tf.function(weights, [], autograph=False)}
        for index, (name, dtype) in enumerate(self._key_dtypes.items()):
            if self.options["api"] == "variable":  # TFRA's own layers track this buffer themselves.
                self._embeddings[name].ids = self._embeddings[name].shadow.ids
            spec = tf.TensorSpec([None], dtype, "keys")
            signatures[f"table{index}"] = tf.function(
                look_up(self._embeddings[name]), [spec], autograph=False
            )
        return signatures

    def _untrained_values(self) -> dict[str, tf.Tensor]:
        return {k: v for x in self._heads if x.untrained for k, v in x.untrained.values().items()}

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
        has_schedule = self.options["learning_rate"] == "schedule"
        inner = training.keras_optimizer(name, self.options["keras_optimizer"], has_schedule)
        optimizer = de.DynamicEmbeddingOptimizer(inner, synchronous=bool(self.place.hvd))
        training.salt_optimizer(optimizer, self._salt, has_schedule)
        return optimizer

    def _inputs(self, batch: dict[str, list[Any]]) -> list[tf.Tensor]:
        return [tf.constant(batch.get(name, []), dtype) for name, dtype in self._key_dtypes.items()]

    def _step(self, keys: list[tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            loss = tf.add_n([tf.reduce_sum(each) for each in tf.nest.flatten(self.model(keys))])
        variables = self.model.trainable_variables
        self._apply(list(zip(tape.gradient(loss, variables), variables)))

    def _apply(self, gradients: list[tuple[Any, Any]]) -> None:
        if self.options.get("optimizers") == "two":
            of_dense = [x for x in gradients if not isinstance(x[1], de.TrainableWrapper)]
            self.optimizers["dense_optimizer"].apply_gradients(of_dense)
            gradients = [x for x in gradients if isinstance(x[1], de.TrainableWrapper)]
        if gradients:
            self.optimizer.apply_gradients(gradients)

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
            for optimizer in self.optimizers.values()
            for variable in optimizer.variables()
            if not isinstance(variable, de.TrainableWrapper)
            and variable is not optimizer.iterations
        ]


def _plain_name(variable: tf.Variable) -> str:
    """Leaves out its scopes, which depend on whether a step or a restore made the variable."""
    words = variable.name.removesuffix(":0").split("/")
    weight = [word for word in words if word.startswith(("kernel", "bias"))]
    return "/".join(weight + [word for word in words if word in training.SLOT_NAMES])
