"""Drives TFRA on Horovod: `HvdAllToAllEmbedding`, `DynamicEmbeddingOptimizer`, `DECheckpoint`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import horovod
import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
import tensorflow_recommenders_addons as tfra
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._worker.adapter import Replica, Shard, TableShard

keras = tf.keras

# These settings keep trained rows from all turning into the same NaN: the default epsilon
# vanishes in float16, and Ftrl divides zero by zero without regularization.
_OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "adam": ("Adam", {"epsilon": 1e-3}),
    "adagrad": ("Adagrad", {"epsilon": 1e-3}),
    "ftrl": ("Ftrl", {"l2_regularization_strength": 0.01}),
    "rmsprop": ("RMSprop", {"epsilon": 1e-3}),
}


def versions() -> dict[str, str]:
    return {"tfra": tfra.__version__, "tensorflow": tf.__version__, "horovod": horovod.__version__}


class _Recommender(tf.keras.Model):  # type: ignore[misc]
    """Each table feeds a dense layer of its own, so that tables may differ in dim and keys."""

    def __init__(self, model: dict[str, Any], salt: int) -> None:
        super().__init__(name="recommender")
        self.embeddings = [_embedding(table, model["options"], salt) for table in model["tables"]]
        self.heads = [
            _head(index, table["dim"], salt) for index, table in enumerate(model["tables"])
        ]

    def call(self, keys: list[tf.Tensor]) -> tf.Tensor:
        """The loss. Its square term gives each row a gradient, and so slots, of its own."""
        losses = []
        for embedding, head, ids in zip(self.embeddings, self.heads, keys):
            rows = tf.cast(embedding(ids), tf.float32)
            losses.append(tf.reduce_sum(tf.tanh(head(rows))) + tf.reduce_sum(tf.square(rows)))
        return tf.add_n(losses)


def _embedding(table: dict[str, Any], options: dict[str, Any], salt: int) -> Any:
    saver = de.FileSystemSaver(
        proc_size=hvd.size(), proc_rank=hvd.rank(), buffer_size=options["buffer_size"]
    )
    return de.keras.layers.HvdAllToAllEmbedding(
        embedding_size=table["dim"],
        key_dtype=tf.as_dtype(table["key_dtype"]),
        value_dtype=tf.as_dtype(table["dtype"]),
        initializer=keras.initializers.Constant(salt + 2.0),
        devices=["CPU"],
        name=table["name"],
        kv_creator=de.CuckooHashTableCreator(saver=saver),
    )


def _head(index: int, dim: int, salt: int) -> Any:
    head = keras.layers.Dense(1, name=f"head{index}")
    with tf.name_scope(head.name):
        head.build([None, dim])
    random = np.random.default_rng([salt, index])
    head.set_weights([random.uniform(0.25, 1, weight.shape) / dim for weight in head.weights])
    return head


def _optimizer(name: str, family: str) -> Any:
    class_name, arguments = _OPTIMIZERS[name]
    module = keras.optimizers.legacy if family == "legacy" else keras.optimizers
    optimizer = getattr(module, class_name)(**arguments)
    return de.DynamicEmbeddingOptimizer(optimizer, synchronous=True)


class Adapter:
    def __init__(self) -> None:
        hvd.init()
        self.rank: int = hvd.rank()
        self.size: int = hvd.size()

    def build(self, model: dict[str, Any], salt: int) -> None:
        self._salt = salt
        self._model = _Recommender(model, salt)
        self._layers = {layer.name: layer for layer in self._model.embeddings}
        self._optimizer = _optimizer(model["optimizer"], model["options"]["keras_optimizer"])
        self._optimizer.iterations.assign(1000 * salt)
        self._optimizer.learning_rate.assign(0.05 / (1 + salt))
        self._checkpoint = de.train.DECheckpoint(model=self._model, optimizer=self._optimizer)

    def build_slots(self) -> None:
        # A step of zero gradients is the one public way to build slots in both families.
        variables = self._model.trainable_variables
        self._optimizer.apply_gradients([(tf.zeros_like(each), each) for each in variables])
        for variable in self._dense_slots():
            variable.assign_add(tf.ones_like(variable) * self._salt)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        params = self._layers[table].params
        ids = np.array(keys, params.key_dtype.as_numpy_dtype)
        values = np.frombuffer(rows, params.value_dtype.as_numpy_dtype).reshape(-1, params.dim)
        mine = params.partition_fn(ids, self.size).numpy() == self.rank
        params.upsert(ids[mine], values[mine])

    def train(self, batch: dict[str, list[Any]]) -> None:
        keys = [self._ids(name, batch[name]) for name in self._layers]
        with tf.GradientTape() as tape:
            loss = self._model(keys)
        variables = self._model.trainable_variables
        self._optimizer.apply_gradients(list(zip(tape.gradient(loss, variables), variables)))

    def save(self, prefix: str) -> str:
        return str(self._checkpoint.save(prefix))

    def restore(self, checkpoint: str) -> None:
        self._checkpoint.restore(checkpoint)

    def export(self) -> Shard:
        return {"tables": list(self._table_shards()), "replicas": list(self._replicas())}

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        return bytes(self._layers[table](self._ids(table, keys)).numpy().tobytes())

    def leave(self) -> None:
        hvd.shutdown()

    def _ids(self, table: str, keys: list[Any]) -> tf.Tensor:
        return tf.constant(keys, self._layers[table].params.key_dtype)

    def _table_shards(self) -> Iterator[TableShard]:
        for name, layer in self._layers.items():
            yield _table_shard(name, None, layer.params)
            for variable in self._optimizer.variables():
                # A slot's window on its table shares the ids of the layer that it serves.
                if isinstance(variable, de.TrainableWrapper) and variable.ids is layer.shadow.ids:
                    slot = variable.params.name.rpartition("/")[2]
                    yield _table_shard(name, slot, variable.params)

    def _dense_slots(self) -> list[tf.Variable]:
        return [
            variable
            for variable in self._optimizer.variables()
            if not isinstance(variable, de.TrainableWrapper)
            and variable is not self._optimizer.iterations
        ]

    def _replicas(self) -> Iterator[Replica]:
        yield _replica("iterations", "counter", self._optimizer.iterations)
        yield _replica("learning_rate", "hyperparameter", self._optimizer.learning_rate)
        for head in self._model.heads:
            for variable in head.weights:
                yield _replica(variable.name, "weight", variable)
        for variable in self._dense_slots():
            # A legacy slot has its optimizer's name in front, unless a restore made it.
            name = variable.name.removeprefix(f"{type(self._optimizer).__name__}/")
            yield _replica(name, "dense-slot", variable)


def _table_shard(table: str, slot: str | None, params: Any) -> TableShard:
    keys, rows = params.export()
    return {
        "table": table,
        "slot": slot,
        "dtype": rows.dtype.name,
        "keys": keys.numpy().tolist(),
        "rows": rows.numpy().tobytes(),
    }


def _replica(name: str, role: str, variable: tf.Variable) -> Replica:
    return {
        "name": name.removesuffix(":0"),
        "role": role,
        "dtype": variable.dtype.name,
        "value": variable.numpy().tobytes(),
    }
